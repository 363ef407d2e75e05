"""The arguments of the commands that talk to a running runtime. Their code is loaded only when one runs."""

import argparse
import io
import os
import re
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, get_args

from agentruntime.cluster.display import Exit, note
from agentruntime.contract import SessionState
from agentruntime.errors import NotConfigured, TransportError, Unauthorized

if TYPE_CHECKING:
    from agentruntime.client import Client

Subparsers: TypeAlias = "argparse._SubParsersAction[Any]"
BUDGET_METRICS: dict[str, type[float]] = {"tokens": int, "usd": float, "steps": int, "seconds": float, "depth": int}
_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def register(subparsers: Subparsers) -> None:
    ask = _command(subparsers, "ask", "chat:ask", "send one message and print the reply")
    _add_addressee(ask)
    ask.add_argument("text", nargs="+", metavar="TEXT", help="the message, or - to read it from standard input")
    ask.add_argument("--attach", action="append", default=[], type=Path, metavar="FILE", help="send a file too")
    ask.add_argument("--wait", type=_seconds, default=600, metavar="TIME", help="how long to wait (default: 10m)")

    _add_addressee(_command(subparsers, "chat", "chat:chat", "hold a streaming conversation", prints_data=False))
    _register_sessions(subparsers)

    approvals = _command(subparsers, "approvals", "manage:list_approvals", "list the approvals that await you")
    approvals.add_argument("--session", type=str.strip, metavar="ID", help="only this Session's")
    _add_limit(approvals)
    for name in ("approve", "deny"):
        _add_id(_command(subparsers, name, f"manage:{name}", f"{name} a tool call"), "the Approval")

    summary = "list the tool calls whose outcome is unknown, or record what became of one"
    settle = _command(subparsers, "settle", "manage:settle", summary, admin=True)
    _add_id(settle, "the Operation", nargs="?")
    finding = settle.add_mutually_exclusive_group()
    finding.add_argument(
        "--succeeded", nargs="?", const="", metavar="VALUE", help="it happened; VALUE is its result, as JSON or text"
    )
    finding.add_argument("--failed", nargs="?", const="", metavar="WHY", help="it definitely did not happen")
    _add_limit(settle)
    _register_tokens(subparsers)
    _command(subparsers, "console", "manage:console_link", "print a link that signs you in to the console", admin=True)

    replay = _command(
        subparsers, "replay", "replay:run", "run the app's code against recorded Sessions, with no effects"
    )
    replay.add_argument("ids", nargs="+", type=str.strip, metavar="SESSION", help="a Session's ID")
    replay.add_argument("--app", default="app.py", help="the code to check, as `serve` takes it (default: app.py)")


def _register_sessions(subparsers: Subparsers) -> None:
    sessions = _command(
        subparsers, "sessions", "manage:list_sessions", "list, show, follow or cancel Sessions, or raise a budget"
    )
    actions = sessions.add_subparsers(metavar="ACTION")
    for parser in (sessions, _action(actions, "list", "manage:list_sessions", "list Sessions, newest first")):
        parser.add_argument("--agent", type=str.strip, metavar="NAME", help="only this Agent's")
        parser.add_argument("--state", type=str.lower, choices=get_args(SessionState), help="only in this state")
        _add_limit(parser)
    show = _action(actions, "show", "manage:show_session", "print a Session's state and its latest messages")
    _add_limit(show)
    follow = _action(actions, "follow", "chat:follow", "print a Session's events and text until it ends")
    follow.add_argument("--after", type=str.strip, default=None, metavar="CURSOR", help="start after this cursor")
    cancel = _action(actions, "cancel", "manage:cancel_session", "cancel a Session and its unfinished Turns")
    cancel.add_argument("--turn", type=str.strip, default=None, metavar="ID", help="cancel only this Turn")
    budget = _action(actions, "budget", "manage:budget", "print a Session's budget, or raise it")
    for metric, kind in BUDGET_METRICS.items():
        budget.add_argument(f"--{metric}", type=_amount(kind), default=None, metavar="N", help="the new limit")
    budget.add_argument("--admin", action="store_true", help="use the admin token, to go beyond the Agent's own limits")
    for parser in (show, follow, cancel, budget):
        _add_id(parser, "the Session")


def _register_tokens(subparsers: Subparsers) -> None:
    tokens = _command(subparsers, "tokens", "manage:list_tokens", "create, list or revoke tokens", admin=True)
    actions = tokens.add_subparsers(metavar="ACTION")
    create = _action(actions, "create", "manage:create_token", "create a token and print it, once")
    create.add_argument("principal", type=str.strip, metavar="PRINCIPAL", help="whom it stands for")
    create.add_argument("--role", action="append", default=[], type=str.strip, help="a role to give; may repeat")
    create.add_argument("--ttl", type=_seconds, default=None, metavar="TIME", help="its lifetime (default: 30d)")
    create.add_argument("--tenant", type=str.strip, default=None, help="another tenant than the admin's")
    for parser in (tokens, _action(actions, "list", "manage:list_tokens", "list tokens, without their secrets")):
        _add_limit(parser)
    _add_id(_action(actions, "revoke", "manage:revoke_token", "revoke a token"), "the token's ID, not its secret")


def _add_connection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="the runtime (default: AGENT_RUNTIME_URL, else the data folder's)")
    parser.add_argument("--token", help="the credential (default: AGENT_RUNTIME_TOKEN, else the data folder's)")
    parser.add_argument("--data-dir", type=Path, metavar="DIR", help="the data folder (default: .agentruntime)")


def _connect(args: argparse.Namespace) -> "Client":
    # httpx loads a command line of its own whenever rich and click are installed, which doubles our start-up time.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    from agentruntime.client import Client

    return Client.from_env(admin=args.admin, url=args.url, token=args.token, data_dir=args.data_dir)


def _command(
    subparsers: Subparsers, name: str, target: str, summary: str, *, admin: bool = False, prints_data: bool = True
) -> argparse.ArgumentParser:
    parser = _parser(subparsers, name, target, summary, prints_data, None)
    parser.set_defaults(admin=admin, limit=50)
    return parser


def _action(actions: Subparsers, name: str, target: str, summary: str) -> argparse.ArgumentParser:
    # An action's own defaults would overwrite the options that were typed before its name.
    return _parser(actions, name, target, summary, True, argparse.SUPPRESS)


def _parser(
    subparsers: Subparsers, name: str, target: str, summary: str, prints_data: bool, default: str | None
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        name, help=summary, description=summary, argument_default=default
    )
    _add_connection_options(parser)
    if prints_data:
        parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run=_runner(target))
    return parser


def _runner(target: str) -> Callable[[argparse.Namespace], int]:
    module, _, function = target.partition(":")

    def run(args: argparse.Namespace) -> int:
        if isinstance(sys.stdin, io.TextIOWrapper):
            # A terminal writes in the locale's encoding, and a piped file does not.
            sys.stdin.reconfigure(encoding=None if sys.stdin.isatty() else "utf-8", errors="surrogateescape")
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with _connect(args) as client:
                return int(getattr(import_module(f"agentruntime.cluster.{module}"), function)(client, args))
        except (TransportError, NotConfigured) as error:
            note(f"agentruntime: {error}")
            return Exit.UNREACHABLE
        except Unauthorized as error:
            note(f"agentruntime: the token was refused ({error}): check --token, --data-dir and AGENT_RUNTIME_TOKEN")
            return Exit.ERROR
        except KeyboardInterrupt:
            return Exit.INTERRUPTED
        except BrokenPipeError:
            # Python flushes the output again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return Exit.PIPE_CLOSED

    return run


def _add_addressee(parser: argparse.ArgumentParser) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--agent", type=str.strip, metavar="NAME", help="open a Session on it (default: the only Agent)")
    group.add_argument("--session", type=str.strip, metavar="ID", help="continue this Session")


def _add_id(parser: argparse.ArgumentParser, summary: str, **options: Any) -> None:
    parser.add_argument("id", type=str.strip, metavar="ID", help=summary, **options)


def _add_limit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", type=_count, metavar="N", help="print at most this many (default: 50)")


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number from 1 to 999999")
    return int(text)


def _amount(kind: type[float]) -> Callable[[str], float]:
    def amount(text: str) -> float:
        # Commas only in threes, so that a decimal comma is refused and not read as many times more.
        number = text.strip().removeprefix("$")
        return kind(number.replace(",", "") if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?", number) else number)

    return amount


def _seconds(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,10}) ?([smhd]?)", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 90, 90s, 15m, 12h or 30d")
    return int(match[1]) * _UNIT_SECONDS[match[2]]
