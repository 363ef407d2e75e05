"""What the tests of the OpenAI-compatible adapter share."""

from types import SimpleNamespace

import pytest

from agentruntime.executors.completion import ModelError
from agentruntime.messages import Message

KEY = "sk-test-0123456789"
PRIVATE = "the patient is called Ada"
HELLO = [Message("user", PRIVATE)]
A, B = '{"a":1}', '{"b":2}'


def offered(*names):
    return [SimpleNamespace(name=name, description="A tool.", schema_json='{"type":"object"}') for name in names]


async def failure(ask, **options):
    with pytest.raises(ModelError) as caught:
        await ask(**options)
    assert KEY not in str(caught.value) and "Ada" not in str(caught.value)
    return caught.value


def flags(error):
    return {name for name, value in vars(error).items() if value is True}


def answered(message):
    """A history in which the runtime has minted ids for the reply's calls, and run them."""
    for number, call in enumerate(message.calls):
        call.id = f"minted-{number}"
    return [*HELLO, message, *(Message("tool", "done", call_id=call.id, name=call.name) for call in message.calls)]
