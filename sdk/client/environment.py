"""The settings that `from_env` fills in."""

import os
import ssl
from pathlib import Path
from typing import Any

import httpx

from agentruntime.errors import NotConfigured

DEFAULT_URL = "http://127.0.0.1:8088"


def locate(url: str | None, token: str | None, data_dir: str | Path | None, admin: bool) -> tuple[str, str]:
    """The URL and the token: from the argument, else the environment, else the files that `serve` writes."""
    folder = Path(data_dir or _variable("DATA_DIR") or ".agentruntime").expanduser()
    principal = "admin" if admin else "developer"
    token_file = folder / f"{principal}.token"
    if token is None:
        token = _variable("TOKEN") or _variable(f"{principal.upper()}_TOKEN") or _file(token_file) or None
    if token is None:
        raise NotConfigured(
            f"no token in AGENT_RUNTIME_TOKEN or {token_file}: start the runtime here with "
            "`agentruntime serve app.py`, or name its data folder in AGENT_RUNTIME_DATA_DIR"
        )
    return url or _variable("URL") or _file(folder / "url") or DEFAULT_URL, token


def _variable(name: str) -> str:
    return os.environ.get(f"AGENT_RUNTIME_{name}", "").strip()


def _file(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig").strip()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise NotConfigured(f"{file} is not UTF-8 text: save it as UTF-8") from None
    except OSError as error:
        raise NotConfigured(f"cannot read {file}: {error.strerror}") from None


def transport_options(url: str) -> dict[str, Any]:
    # Loading the trusted certificates is most of a command's start. Plain HTTP gets a context that trusts nobody.
    verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if url.startswith("http://") else True
    # Servers commonly drop an idle connection at 5 seconds, and nothing here retries a request that races with that.
    limits = httpx.Limits(max_connections=1000, max_keepalive_connections=100, keepalive_expiry=4)
    return {"verify": verify, "limits": limits}
