"""The README's app, with the tools that the other pages' calls need."""

from types import SimpleNamespace

from agentruntime import Agent, App, ApprovalRule, Artifact, ToolContext, tool
from tests.support.manual import run_example

readme = run_example("README.md", "Your own agent")
accounts = SimpleNamespace(delete=lambda user: f"{user} is gone")
guarded = run_example("approvals.md", "Approvals", tool=tool, ApprovalRule=ApprovalRule, accounts=accounts)
rows = {"rows_as_csv": lambda query: "a,b\n", "rows_as_png": lambda query: b"\x89PNG"}
charts = run_example(
    "artifacts.md", "Making artifacts in a tool", tool=tool, ToolContext=ToolContext, Artifact=Artifact, **rows
)


@tool
async def wire() -> str:
    """Send money, and lose the bank's answer."""
    raise ConnectionResetError


tools = [readme["refund"], guarded["delete_account"], charts["plot"], wire]
app = App(agents=[Agent("support", model=readme["support"].model, tools=tools)])
