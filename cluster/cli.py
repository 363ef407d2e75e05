"""The `agentruntime` command. Client commands must start quickly, so the server is imported only when needed."""

import argparse
from collections.abc import Sequence

from agentruntime.cluster import client_commands
from agentruntime.cluster.display import Exit, note
from agentruntime.cluster.flags import add_flags, read_settings
from agentruntime.errors import AgentRuntimeError


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        status: int = arguments.run(arguments)
    except AgentRuntimeError as error:
        note(" ".join(["agentruntime:", *(line.strip() for line in str(error).splitlines())]))
        return Exit.ERROR
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="agentruntime", description="A durable runtime for LLM agents.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    serve = commands.add_parser(
        "serve",
        help="run an app",
        description="Run an app. With no flags, this starts a Postgres and a Ray of its own.",
        epilog="Each flag is also a variable: --database-url is AGENT_RUNTIME_DATABASE_URL, and so on.",
    )
    add_flags(serve)
    serve.add_argument(
        "--reload", action="store_true", help="restart the runtime when a Python file of the app changes"
    )
    serve.set_defaults(run=_serve)
    commands.add_parser("setup", help="fetch the embedded Postgres now, not at first start").set_defaults(run=_setup)
    client_commands.register(commands)
    return parser


def _serve(arguments: argparse.Namespace) -> int:
    from agentruntime.cluster.serve import serve

    serve(read_settings(arguments), arguments.reload)
    return 0


def _setup(_: argparse.Namespace) -> int:
    from agentruntime.cluster.serve import fetch_postgres

    print(f"Postgres is ready in {fetch_postgres().parent}")
    return 0
