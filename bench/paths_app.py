"""The app of `bench.paths`. Each Input names a tool to call, how many times, and with what size."""

from agentruntime import Agent, App, Context, FunctionModel, ToolRequest, tool, workflow


async def obey(messages):
    last = messages[-1]
    if last.role == "tool" or not last.text.startswith("call "):
        return "done"
    _, name, times, size = last.text.split()
    return [ToolRequest(name, {"input": "hello"} if name == "helper" else {"size": int(size)})] * int(times)


async def _produce(size: int) -> str:
    """Give that many characters."""
    return "x" * size


produce = tool(_produce, name="produce", read_only=True)
guarded = tool(_produce, name="guarded", approval=True)
model = FunctionModel(obey)
helper = Agent("helper", model=model)


@workflow
async def chain(ctx: Context, count: int) -> str:
    for _ in range(count):
        await ctx.call(produce, size=10)
    return "done"


def with_tools(count):
    spare = [tool(_produce, name=f"spare{index}", read_only=True) for index in range(count - 1)]
    return Agent(f"tools{count}", model=model, tools=[produce, *spare])


agent = Agent("agent", model=model, tools=[produce, guarded, helper.as_tool()])
app = App(agents=[agent, *map(with_tools, (1, 6, 64))], workflows=[chain])
