"""Where an `OpenAIModel` is served, from its own fields and the environment."""

import os
import re
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from agentruntime.executors.completion import ModelError
from agentruntime.models import OpenAIModel

_PATH = "/chat/completions"


class Endpoint:
    """Raises `ModelError` for a base URL that cannot work."""

    def __init__(self, model: OpenAIModel) -> None:
        self.url = _completions_url(model)
        self.host = self.url.host or ""
        self.is_openai = self.host == "api.openai.com" or self.host.endswith(".api.openai.com")
        self.label = f"the model {model.name.strip()!r} at {self.url.host_port_subcomponent}"
        """For messages. The rest of the URL may hold a secret."""
        self._key = (os.environ.get("OPENAI_API_KEY", "") if model.api_key is None else model.api_key).strip()

    def headers(self) -> dict[str, str]:
        if self.is_openai and not self._key:
            raise ModelError(f"{self.label} needs a key: set OPENAI_API_KEY, or OPENAI_BASE_URL for a local server")
        if not re.fullmatch(r"[ -~]*", self._key):
            raise ModelError(f"the key for {self.label} holds a line break or a character outside ASCII: copy it again")
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity", "User-Agent": "agentruntime"}
        # A user and password in the URL take the same header.
        if self._key and self.url.user is None:
            headers["Authorization"] = f"Bearer {self._key}"
        return headers

    def proxy(self) -> str | None:
        """Read once: aiohttp's `trust_env` would start a thread for each request."""
        if self.host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(self.host):
            return None
        return getproxies().get(self.url.scheme)


def _completions_url(model: OpenAIModel) -> URL:
    given = (model.base_url or "").strip() or os.environ.get("OPENAI_BASE_URL", "").strip()
    try:
        url = URL(given or "https://api.openai.com/v1")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise ModelError(
            f"the base URL of the model {model.name!r} is not an http:// or https:// address: "
            "set base_url or OPENAI_BASE_URL to one like http://localhost:11434/v1"
        )
    return url.with_path(url.path.rstrip("/").removesuffix(_PATH) + _PATH, keep_query=True)
