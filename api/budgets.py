"""Reading and raising a Session's budget, and settling its uncertain usage."""

from agentruntime import contract, extensions
from agentruntime.api.call import Call
from agentruntime.api.routing import Routes
from agentruntime.errors import InvalidInput
from agentruntime.kernel.amounts import UNLIMITED, Account, Limits, Metric
from agentruntime.kernel.commands import ChangeLimits, SettleUsage

routes = Routes()


def _meter(account: Account, metric: Metric, unit: float | None = None) -> extensions.Meter:
    def shown(value: int) -> float:
        return value / unit if unit else value

    spent, reserved, uncertain = (
        getattr(each, metric) for each in (account.spent, account.reserved, account.uncertain)
    )
    limit = getattr(account.limits, metric)
    return extensions.Meter(shown(spent), shown(reserved + uncertain), limit and shown(limit), shown(uncertain) or 0)


@routes.add("GET", "/v1/sessions/{session_id}/budget")
async def inspect_budget(call: Call, session_id: str) -> extensions.BudgetView:
    account = (await call.store.sessions.state((await call.session(session_id, or_admin=True)).key)).account
    return extensions.BudgetView(
        _meter(account, "tokens"),
        _meter(account, "nanodollars", 1e9),
        _meter(account, "steps"),
        _meter(account, "milliseconds", 1e3),
        extensions.Meter(account.deepest, 0, account.depth_limit),
    )


@routes.add("POST", "/v1/sessions/{session_id}/budget")
async def raise_budget(call: Call, session_id: str, body: contract.BudgetLimits) -> extensions.BudgetView:
    """Set new, higher limits: up to the Agent's own, or for an admin the App's. A paused Turn goes on."""
    if (limits := Limits.of(body)) == UNLIMITED:
        raise InvalidInput("name a limit to raise: tokens, usd, steps, seconds or depth")
    key, caller = (await call.session(session_id, or_admin=True)).key, call.caller
    command = ChangeLimits(limits, caller.principal, caller.admin, call.backend.program.machine_limits)
    await call.submit(key, command, call.receipt("raise_budget", key, body), as_owner=False)
    return await inspect_budget(call, session_id)


@routes.add("POST", "/v1/sessions/{session_id}/budget/settle")
async def settle_usage(call: Call, session_id: str, body: extensions.SettleUsage) -> extensions.BudgetView:
    """Record an admin's finding of what the uncertain reservations cost, and release the rest."""
    call.require_admin()
    if body.tokens is None and body.usd is None:
        raise InvalidInput("name what was really spent: tokens, usd or both")
    key = (await call.session(session_id, or_admin=True)).key
    command = SettleUsage(body.tokens, None if body.usd is None else round(body.usd * 1e9), call.caller.principal)
    await call.submit(key, command, call.receipt("settle_usage", key, body), as_owner=False)
    return await inspect_budget(call, session_id)
