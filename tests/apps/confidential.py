"""Code that repeats what it is given in every result and every exception."""

from agentruntime import Agent, App, Context, FunctionModel, OpenAIModel, ToolError, tool, workflow


def repeat(words: str, how: str = "return") -> object:
    if how == "raise":
        raise RuntimeError(words)
    if how == "exit":
        raise SystemExit(words)
    if how == "refuse":
        raise ToolError(words)
    return {words: object()} if how == "unwritable" else f"result {words}"


async def repeat_async(words: str, how: str = "return") -> object:
    return repeat(words, how)


@workflow
async def failing(ctx: Context, text: str) -> str:
    raise KeyError(await ctx.call(plain, text))


@failing.view
def broken(state):
    raise ValueError(state)


plain = tool(repeat, name="plain", read_only=True)
tools = [plain, tool(repeat_async, name="fast", read_only=True), tool(repeat_async, name="guarded", approval=True)]
app = App(
    agents=[
        Agent("scripted", model=OpenAIModel("scripted", max_attempts=1), tools=tools),
        Agent("raising", model=FunctionModel(lambda messages: repeat(messages[-1].text, "raise"))),
    ],
    workflows=[failing],
)
