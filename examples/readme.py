from agentruntime import Agent, App, ToolContext, tool


@tool(approval=True)
def refund(order_id: str, cents: int, ctx: ToolContext) -> str:
    """Refund an order."""
    return f"Refunded {cents} cents of order {order_id}, with the reference {ctx.operation_id}."


support = Agent("support", model="openai:gpt-5-mini", instructions="You help a shop's customers.", tools=[refund])
app = App(agents=[support])
