"""A virtual object for each conversation, which keeps the messages as its state."""

import restate

from bench.peers import steps

conversation = restate.VirtualObject("conversations")


@conversation.handler()
async def ask(ctx: restate.ObjectContext, question: dict) -> dict:
    messages = await ctx.get("messages") or []
    answer = await steps.converse(
        messages,
        question["text"],
        lambda messages: ctx.run_typed("think", steps.think, messages=messages),
        lambda key: ctx.run_typed("find", steps.find, key=key),
    )
    ctx.set("messages", messages)
    return answer


app = restate.app([conversation])
