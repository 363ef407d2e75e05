"""The commands that inspect and decide: Sessions, budgets, approvals, unknown outcomes, tokens and sign-in links."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import msgspec

from agentruntime.budget import Budget
from agentruntime.client import Client
from agentruntime.cluster.client_commands import BUDGET_METRICS
from agentruntime.cluster.display import Exit, note, say, say_json, say_table, say_transcript
from agentruntime.contract import Approval
from agentruntime.errors import Conflict
from agentruntime.extensions import TranscriptMessage
from agentruntime.text import clean, clip

T = TypeVar("T")


def paged(fetch: Callable[..., Any], field: str) -> Iterator[Any]:
    page = fetch()
    yield from getattr(page, field)
    while page.next:
        page = fetch(after=page.next)
        yield from getattr(page, field)


def recent_messages(client: Client, session_id: str, count: int) -> list[TranscriptMessage]:
    return list(islice(paged(partial(client.list_messages, session_id, order="desc"), "messages"), count))[::-1]


def _list(args: Namespace, items: Iterable[T], nothing: str, columns: Mapping[str, Callable[[T], object]]) -> Exit:
    found = list(islice(items, args.limit + 1))
    shown = found[: args.limit]
    if args.json:
        say_json(shown)
    elif shown:
        say_table(list(columns), ([cell(item) for cell in columns.values()] for item in shown))
    else:
        note(nothing)
    if len(found) > len(shown):
        note(f"There are more than {args.limit}: raise --limit to see them.")
    return Exit.OK


def _report(args: Namespace, value: object, line: str) -> Exit:
    if args.json:
        say_json(value)
    else:
        say(line)
    return Exit.OK


def list_sessions(client: Client, args: Namespace) -> Exit:
    return _list(
        args,
        paged(partial(client.list_sessions, agent=args.agent, state=args.state), "sessions"),
        "No Sessions.",
        {
            "ID": lambda session: session.id,
            "AGENT": lambda session: session.agent,
            "STATE": lambda session: session.state,
            "UPDATED": lambda session: session.updated_at,
            "TITLE": lambda session: clip(session.title or "", 80),
        },
    )


def show_session(client: Client, args: Namespace) -> Exit:
    view = client.inspect_session(args.id)
    messages = recent_messages(client, args.id, args.limit)
    if args.json:
        say_json(msgspec.to_builtins(view) | {"messages": messages})
        return Exit.OK
    session, turn = view.session, view.active_turn
    row = (session.id, session.state, session.updated_at, turn and f"{turn.id} ({turn.state})", view.queued_turn_count)
    say_table(("ID", "STATE", "UPDATED", "ACTIVE TURN", "QUEUED"), [row])
    say()
    say_transcript(messages)
    return Exit.OK


def cancel_session(client: Client, args: Namespace) -> Exit:
    if args.turn is not None:
        turn = client.cancel_turn(args.id, args.turn)
        return _report(args, turn, f"{turn.id} {turn.state}")
    view = client.inspect_session(args.id)
    # The queue goes first, so that cancelling the active Turn does not start the next. A view shows only its head.
    for _ in range(view.queued_turn_count + 1):
        active = [view.active_turn] if view.active_turn and not view.queued_turns_truncated else []
        unfinished = [*(view.queued_turns or ()), *active]
        if not unfinished:
            break
        for turn in unfinished:
            with suppress(Conflict):
                client.cancel_turn(args.id, turn.id)
        view = client.inspect_session(args.id)
    session = client.cancel_session(args.id) if view.session.state in ("open", "closing") else view.session
    return _report(args, session, f"{session.id} {session.state}")


def budget(client: Client, args: Namespace) -> Exit:
    limits = {metric: getattr(args, metric) for metric in BUDGET_METRICS if getattr(args, metric) is not None}
    view = client.raise_budget(args.id, Budget(**limits)) if limits else client.get_budget(args.id)
    if args.json:
        say_json(view)
        return Exit.OK
    meters = {metric: getattr(view, metric) for metric in BUDGET_METRICS}
    say_table(
        ("METRIC", "SPENT", "RESERVED", "LIMIT"),
        [
            (
                metric,
                *(None if each is None else f"{each:,.12g}" for each in (meter.spent, meter.reserved, meter.limit)),
            )
            for metric, meter in meters.items()
        ],
    )
    return Exit.OK


def list_approvals(client: Client, args: Namespace) -> Exit:
    inbox = paged(partial(client.list_inbox, session_id=args.session), "items")
    return _list(
        args,
        (item for item in inbox if item.need == "approval"),
        "No approvals await you.",
        {
            "ID": lambda item: item.id,
            "TOOL": lambda item: item.name,
            "FROM": lambda item: item.principal,
            "EXPIRES": lambda item: item.expires_at,
            "SUMMARY": lambda item: item.summary,
        },
    )


def approve(client: Client, args: Namespace) -> Exit:
    return _decided(args, client.approve(args.id))


def deny(client: Client, args: Namespace) -> Exit:
    return _decided(args, client.deny(args.id))


def _decided(args: Namespace, approval: Approval) -> Exit:
    return _report(args, approval, f"{approval.id} {approval.state}")


def settle(client: Client, args: Namespace) -> Exit:
    has_finding = args.succeeded is not None or args.failed is not None
    if has_finding != (args.id is not None):
        note("agentruntime: to record a finding, write `settle ID --succeeded [VALUE]` or `settle ID --failed [WHY]`")
        return Exit.USAGE
    if not has_finding:
        return _list(
            args,
            paged(client.list_operations, "operations"),
            "No outcomes are unknown.",
            {
                "ID": lambda operation: operation.id,
                "TOOL": lambda operation: operation.name,
                "SESSION": lambda operation: operation.session_id,
                "CREATED": lambda operation: operation.created_at,
                "SUMMARY": lambda operation: operation.summary,
            },
        )
    if args.failed is not None:
        operation = client.settle(args.id, "failed_definite", args.failed or None)
    else:
        operation = client.settle(args.id, "succeeded", _json_or_text(args.succeeded))
    return _report(args, operation, f"{operation.id} {operation.disposition or operation.stage}")


def _json_or_text(text: str) -> Any:
    try:
        return msgspec.json.decode(clean(text))
    except msgspec.DecodeError:
        return text or None


def create_token(client: Client, args: Namespace) -> Exit:
    token = client.create_token(args.principal, roles=args.role, ttl_seconds=args.ttl, tenant=args.tenant)
    note(f"Token {token.id} for {token.principal} expires on {token.expires_at:%Y-%m-%d}. It is shown only this once.")
    return _report(args, token, token.token or "")


def list_tokens(client: Client, args: Namespace) -> Exit:
    return _list(
        args,
        paged(client.list_tokens, "tokens"),
        "No tokens have been created.",
        {
            "ID": lambda token: token.id,
            "TENANT": lambda token: token.tenant,
            "PRINCIPAL": lambda token: token.principal,
            "ROLES": lambda token: ",".join(token.roles),
            "EXPIRES": lambda token: token.expires_at,
            "REVOKED": lambda token: token.revoked_at,
        },
    )


def revoke_token(client: Client, args: Namespace) -> Exit:
    token = client.revoke_token(args.id)
    return _report(args, token, f"{token.id} revoked")


def console_link(client: Client, args: Namespace) -> Exit:
    link = f"{client.base_url}/#code={client.create_sign_in_code().code}"
    note("This link works once, within 15 minutes.")
    return _report(args, {"url": link}, link)
