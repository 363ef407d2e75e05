import pytest

from agentruntime.executors.completion import ModelRequest
from agentruntime.executors.openai import OpenAIProvider
from agentruntime.models import OpenAIModel
from tests.openai_compatible.adapter import HELLO, KEY, offered


@pytest.fixture
async def connect(model_server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    providers = []

    def connect(*replies, window=None, **options):
        script = model_server.script(*replies, context_window=window)
        provider = OpenAIProvider(OpenAIModel(script.key, **{"base_url": model_server.url, "api_key": KEY, **options}))
        providers.append(provider)

        async def ask(messages=HELLO, tools=("add", "log"), pieces=None, **fields):
            pieces = [] if pieces is None else pieces
            completion = await provider.complete(
                ModelRequest("Help.", messages, offered(*tools), **fields), pieces.append
            )
            assert "".join(pieces) == completion.message.text
            return completion

        ask.requests = script.requests
        return ask

    yield connect
    for provider in providers:
        await provider.close()
