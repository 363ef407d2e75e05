"""An agent that reads one folder freely, and writes in it only with your approval. WORKSPACE names the folder."""

import os
import re
import shutil
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

from stand_in import model_or

from agentruntime import Agent, App, ApprovalRule, Budget, ToolContext, ToolError, ToolRequest, tool

ROOT = Path(os.environ.get("WORKSPACE") or Path(__file__).with_name("workspace")).expanduser().resolve(strict=True)
MAX_LISTED = 200
MAX_READ_CHARACTERS = 20_000
MAX_WRITTEN_BYTES = 3000  # An approval's summary is bounded, and nobody should approve what they cannot read.


@contextmanager
def confined(path):
    """The path with its links followed. Hidden files are out of bounds too: they hold secrets, and Git's hooks."""
    try:
        target = (ROOT / path.strip()).resolve()
        if not target.is_relative_to(ROOT) or any(part.startswith(".") for part in target.relative_to(ROOT).parts):
            raise ToolError(f"{path} is outside the workspace, or hidden.")
        yield target
    except (OSError, ValueError) as error:
        raise ToolError(f"Cannot use {path}: {getattr(error, 'strerror', 'it is not text')}.") from None


@tool(read_only=True)
def list_files(folder: str = ".") -> str:
    """List a folder of the workspace."""
    with confined(folder) as target:
        names = sorted(each.name + "/" * each.is_dir() for each in target.iterdir() if not each.name.startswith("."))
    rest = [f"... and {len(names) - MAX_LISTED} more"] * (len(names) > MAX_LISTED)
    return "\n".join([*islice(names, MAX_LISTED), *rest]) or "It is empty."


@tool(read_only=True)
def read_file(path: str) -> str:
    """Read a text file."""
    with confined(path) as target, target.open(encoding="utf-8") as file:
        return file.read(MAX_READ_CHARACTERS) + ("\n[The rest is cut off.]" if file.read(1) else "")


@tool(approval=ApprovalRule(verb="write", summary=lambda path, text: f"Write {path!r}, to hold only this:\n\n{text}"))
def write_file(path: str, text: str, ctx: ToolContext) -> str:
    """Create a text file of under 3,000 bytes, or replace one whole."""
    if len(f"{path!r}{text}".encode()) > MAX_WRITTEN_BYTES:
        raise ToolError(f"A file and its path hold up to {MAX_WRITTEN_BYTES} bytes.")
    with confined(path) as target:
        if target.is_dir():
            raise ToolError(f"{path} is a folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{ctx.operation_id}")  # So that a crash leaves the old file or the new, whole.
        partial.write_text(text, "utf-8")
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    return f"Wrote {path}."


def script(messages):
    last = messages[-1]
    if last.role == "tool":
        return last.text if last.failed or last.name == "write_file" else f"````\n{last.text.rstrip()}\n````"
    if found := re.match(r"\s*write\s+(\S+?):?\s+(.+)", last.text, re.I | re.S):
        return ToolRequest("write_file", {"path": found[1], "text": found[2] + "\n"})
    if found := re.match(r"\s*read\s+(.+)", last.text, re.I):
        return ToolRequest("read_file", {"path": found[1]})
    if found := re.match(r"\s*list\b(.*)", last.text, re.I):
        return ToolRequest("list_files", {"folder": found[1].strip() or "."})
    return "I am a script that stands in for a model. Try `list`, `read todo.md` or `write notes.md: Buy beans`."


workspace = Agent(
    "workspace",
    description="Reads one folder freely, and asks before it writes. Try “read todo.md”.",
    model=model_or(script),
    instructions="You work on the files of one folder. Read a file before you replace it.",
    tools=[list_files, read_file, write_file],
    budget=Budget(tokens=500_000),
)
app = App(agents=[workspace])
