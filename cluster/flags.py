"""Reading `Settings` from the command line and the environment. A flag wins over its variable."""

import argparse
import dataclasses
import math
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from agentruntime.cluster.settings import Settings
from agentruntime.errors import SetupError


def _number(kind: type[int] | type[float], low: float, high: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        number = kind(text)
        if not (low <= number <= high and math.isfinite(number)):
            raise ValueError
        return number

    return parse


def _matching(pattern: str, tidy: Callable[[str], str] = str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, tidy(text)):
            raise ValueError
        return tidy(text)

    return parse


def _folder(text: str) -> Path:
    return Path(text).expanduser().absolute()


def _blob_url(text: str) -> str:
    return _matching(r"s3://[^/\s]+(/.*)?")(text).rstrip("/") if "://" in text else str(_folder(text))


class Flag(NamedTuple):
    help: str
    expected: str
    parse: Callable[[str], Any]


def _bound(text: str) -> Flag:
    return Flag(text, "a whole number from 1", _number(int, 1))


FLAGS = {
    "app": Flag("the App to serve: app.py, app.py:NAME or MODULE:NAME", "a file or a module", str),
    "port": Flag("the API's port; 0 picks a free one", "a whole number from 0 to 65535", _number(int, 0, 65535)),
    "host": Flag("the address to listen on", "a host name or an IP address", lambda text: text.strip("[]")),
    "data_dir": Flag("where the embedded database, artifacts and tokens are kept", "a folder", _folder),
    "placement": Flag(
        "when no session actor is free, share one (elastic) or wait (dedicated)",
        "elastic or dedicated",
        _matching("elastic|dedicated", str.lower),
    ),
    "session_actors": Flag("the most session actors (default: four a core)", "a whole number from 1", _number(int, 1)),
    "cors_origin": Flag(
        "a web origin that may call the API; repeat it, or separate several with commas",
        "an origin such as https://example.com, with no path",
        _matching(r"\*|[a-z][a-z0-9+.-]*://[^/\s]+", lambda text: text.rstrip("/").lower()),
    ),
    "database_url": Flag(
        "use this Postgres instead of the embedded one",
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with any @ or / in the password percent-encoded",
        # libpq would take the rest of such a password for the host, and print it.
        _matching(r"postgres(ql)?://([^@/]*@)?[^@]*"),
    ),
    "blob_url": Flag("where large artifacts go (default: DATA_DIR/blobs)", "s3://BUCKET/PREFIX or a folder", _blob_url),
    "redis_url": Flag(
        "carries live updates between several API processes",
        "redis://HOST:PORT, rediss://HOST:PORT or unix://PATH",
        _matching(r"(rediss?|unix)://.+"),
    ),
    "ray_address": Flag(
        "join this Ray cluster, from one of its nodes, instead of starting one",
        "the HOST:PORT of the cluster's head, or auto",
        _matching(r"auto|[^/\s]+:\d{1,5}"),
    ),
    "event_retention_days": Flag("how long events stay readable (default: always)", "0 or more", _number(float, 0)),
    "lease_seconds": Flag("how long a silent owner keeps its Sessions", "a number from 0.1", _number(float, 0.1)),
    "grace_seconds": Flag("how long work may go on after Ctrl-C or SIGTERM", "0 or more", _number(float, 0)),
    "max_requests_per_second": _bound("the most requests that this process takes from one token in a second"),
    "max_running": _bound("the most model calls, tool calls and workflow steps that one runner has under way"),
    "max_running_for_tenant": _bound("the same, for one tenant"),
    "max_running_for_model": _bound("the same, for one model that sets no max_concurrency"),
    "max_processes_for_each_core": _bound("the most plain tools that one runner has under way, for each core"),
    "max_backlog": _bound("how much unfinished work one session actor takes on before it refuses Inputs"),
    "max_backlog_for_tenant": _bound("the same, for one tenant"),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for field in dataclasses.fields(Settings):
        text = FLAGS[field.name].help
        if field.name == "app":
            parser.add_argument("app", nargs="?", help=text)
        else:
            default = f" (default: {field.default})" if field.default else ""
            action = "append" if field.default == () else "store"
            parser.add_argument(_flag_name(field.name), action=action, help=text + default)


def read_settings(arguments: argparse.Namespace) -> Settings:
    values: dict[str, Any] = {}
    for field in dataclasses.fields(Settings):
        source, given = _flag_name(field.name), getattr(arguments, field.name)
        if given is None:
            source = f"AGENT_RUNTIME_{field.name.upper()}"
            given = os.environ.get(source, "")
        text = (",".join(given) if isinstance(given, list) else given).strip()
        if field.default == ():
            values[field.name] = tuple(_parse(field, source, item) for item in text.replace(",", " ").split())
        elif text:
            values[field.name] = _parse(field, source, text)
    if "app" not in values:
        raise SetupError("Name the app to serve, as in `agentruntime serve app.py`.")
    settings = Settings(**values)
    if settings.ray_address and not (settings.database_url and (settings.blob_url or "").startswith("s3://")):
        raise SetupError(
            "--ray-address needs storage that every node can reach. Add --database-url and an s3:// --blob-url."
        )
    return dataclasses.replace(settings, data_dir=settings.data_dir.absolute())


def _flag_name(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def _parse(field: dataclasses.Field[Any], source: str, text: str) -> Any:
    flag = FLAGS[field.name]
    try:
        return flag.parse(text)
    except ValueError:
        shown = "" if field.name.endswith("_url") else f", not {text!r}"  # A URL may hold a password.
        raise SetupError(f"{source} must be {flag.expected}{shown}.") from None
