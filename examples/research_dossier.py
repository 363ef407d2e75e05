"""A workflow that gives each question to a researcher with a budget of its own, and keeps the answers as a dossier.

It reads the Markdown files in DOCUMENTS, which by default are this project's own manual.
"""

import math
import os
import re
from collections import Counter
from pathlib import Path

from stand_in import model_or

from agentruntime import Agent, App, Budget, Context, ToolError, ToolRequest, WorkflowError, tool, workflow

DOCUMENTS = Path(os.environ.get("DOCUMENTS") or Path(__file__).parents[1] / "docs").expanduser()
MAX_QUESTIONS = 10
PASSAGE_CHARACTERS = 1200


def stems(text):
    return {word[:6] for word in re.findall(r"[^\W_]{3,}", text.casefold())}


@tool(read_only=True)
def search(query: str) -> str:
    """Find the three passages of the documents that best match the query, each with its source."""
    passages = [
        (path.relative_to(DOCUMENTS), re.sub(r"\n(?=\w)", " ", text[:PASSAGE_CHARACTERS].strip()))
        for path in sorted(DOCUMENTS.rglob("*.md"))
        for text in path.read_text("utf-8", "replace").split("\n\n")
        if not text.startswith(("#", "```"))
    ]
    wanted = stems(query)
    matches = [wanted & stems(text) for _, text in passages]
    spread = Counter(stem for match in matches for stem in match)
    scores = [sum(math.log(1 + len(passages) / spread[stem]) for stem in match) for match in matches]
    best = sorted((pair for pair in zip(scores, passages, strict=True) if pair[0]), reverse=True)[:3]
    if not best:
        raise ToolError("No document mentions that.")
    return "\n\n---\n\n".join(f"{text}\n\nSource: `{name}`" for _, (name, text) in best)


def script(messages):
    """Quotes the best passage."""
    last = messages[-1]
    return ToolRequest("search", {"query": last.text}) if last.role == "user" else last.text.split("\n\n---\n\n")[0]


researcher = Agent(
    "researcher",
    model=model_or(script),
    instructions="Answer in a paragraph, from what `search` finds and nothing else. Name your sources.",
    tools=[search],
)


@workflow(budget=Budget(tokens=1_000_000))
async def dossier(ctx: Context, text: str) -> str:
    """Researches your questions, one on each line, and keeps a dossier."""
    questions = [line.strip() for line in text.splitlines() if line.strip()]
    if not 1 <= len(questions) <= MAX_QUESTIONS:
        raise WorkflowError(f"Ask from 1 to {MAX_QUESTIONS} questions, one on each line.")

    async def section(question):
        try:
            answer = await ctx.ask(researcher, question, budget=Budget(tokens=20_000, steps=6))
        except ToolError as error:  # A researcher that runs out of budget costs only its own section.
            answer = f"*Unanswered. {error}*"
        ctx.progress(f"Researched: {question}")
        return f"## {question}\n\n{answer}"

    sections = await ctx.gather(*map(section, questions), limit=4)
    number = ctx.state["dossiers"] = ctx.state.get("dossiers", 0) + 1
    document = "\n\n".join([f"# Dossier {number}", *sections])
    await ctx.artifact(document, "text/markdown")
    return document


app = App(workflows=[dossier])
