"""Descriptions of models. Their behaviour is in `agentruntime.executors`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any

from agentruntime.errors import DefinitionError
from agentruntime.messages import Message, ToolRequest

FunctionReply = str | Sequence[ToolRequest]


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float

    def __post_init__(self) -> None:
        if not (0 <= self.input < 1e6 and 0 <= self.output < 1e6):
            raise DefinitionError("a Price is dollars for a million tokens, from 0 to 1,000,000")


@dataclass(frozen=True, kw_only=True, eq=False)
class Model:
    """What all models share. A price and a context window left out are looked up by the model's name."""

    price: Price | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    timeout: timedelta = timedelta(minutes=10)
    max_attempts: int = 5
    max_concurrency: int | None = None

    def __post_init__(self) -> None:
        for name in ("context_window", "max_output_tokens", "max_attempts", "max_concurrency"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise DefinitionError(f"a model's {name} must be a whole number above 0, not {value!r}")
        if not isinstance(self.timeout, timedelta) or self.timeout <= timedelta(0):
            raise DefinitionError("a model's timeout must be a positive timedelta")

    @property
    def reference(self) -> str:
        """`PROVIDER:NAME`: what an Agent revision pins."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class OpenAIModel(Model):
    """A model behind any OpenAI-compatible server.

    `base_url` and `api_key` default to `OPENAI_BASE_URL` and `OPENAI_API_KEY`. `settings` go into each request's body.
    """

    name: str
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def reference(self) -> str:
        return f"openai:{self.name}"


@dataclass(frozen=True, eq=False)
class FunctionModel(Model):
    """A model that is a Python function of the messages. An async generator of strings streams its reply."""

    function: Callable[[list[Message]], FunctionReply | Awaitable[FunctionReply] | Any]

    @property
    def reference(self) -> str:
        return f"function:{getattr(self.function, '__name__', type(self.function).__name__)}"


def as_model(model: Model | str) -> Model:
    if isinstance(model, Model):
        return model
    provider, _, name = model.strip().partition(":") if isinstance(model, str) else ("", "", "")
    if provider == "openai" and name:
        return OpenAIModel(name)
    raise DefinitionError(f'{model!r} is not a model: write "openai:NAME", OpenAIModel(...) or FunctionModel(...)')
