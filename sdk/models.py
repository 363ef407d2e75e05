"""Descriptions of models. Their behaviour is in `agentruntime.executors`."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any

from agentruntime.errors import DefinitionError
from agentruntime.messages import Message, ToolRequest
from agentruntime.names import checked_duration

FunctionReply = str | Sequence[ToolRequest]
MAX_CHAIN = 4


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
    """What all models share. A price and a context window left out are looked up by the model's name.

    `fallback` is asked in its place once it is rate limited, refuses, or has used up its `max_attempts`.
    """

    price: Price | None = None
    context_window: int | None = None
    max_output_tokens: int | None = None
    timeout: timedelta = timedelta(minutes=10)
    max_attempts: int = 5
    max_concurrency: int | None = None
    fallback: "Model | str | None" = None

    def __post_init__(self) -> None:
        if self.fallback is not None:
            object.__setattr__(self, "fallback", as_model(self.fallback))
        if not isinstance(self.price, Price | None):
            raise DefinitionError("a model's price is a Price(input=..., output=...)")
        if len(self.chain) > MAX_CHAIN:
            raise DefinitionError(f"a model may have at most {MAX_CHAIN - 1} fallbacks behind it")
        for name in ("context_window", "max_output_tokens", "max_attempts", "max_concurrency"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < 1):
                raise DefinitionError(f"a model's {name} must be a whole number above 0, not {value!r}")
        object.__setattr__(self, "timeout", checked_duration(self.timeout, "a model's timeout"))

    @property
    def reference(self) -> str:
        """`PROVIDER:NAME`: what an Agent revision pins."""
        raise NotImplementedError

    @property
    def chain(self) -> "list[Model]":
        """This model and its fallbacks, in the order that they are asked."""
        return [self, *(self.fallback.chain if isinstance(self.fallback, Model) else ())]

    @property
    def portable(self) -> bool:
        """Its reference is enough to reach it."""
        return False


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

    @property
    def portable(self) -> bool:
        return not (self.base_url or self.api_key or self.settings)


@dataclass(frozen=True, eq=False)
class HostedModel(Model):
    """A model of any provider that Pydantic AI knows, named as there: `PROVIDER:NAME`.

    `settings` are Pydantic AI's model settings. `options` go to its provider's class, as `base_url` and `api_key` do.
    """

    name: str
    _: KW_ONLY
    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(_split(self.name)):
            raise DefinitionError(f'{self.name!r} does not name a model: write "PROVIDER:NAME"')
        if self.provider == "openai":
            raise DefinitionError('use OpenAIModel for "openai:NAME", or "openai-responses:NAME" for that API')

    @property
    def provider(self) -> str:
        return _split(self.name)[0]

    @property
    def reference(self) -> str:
        return ":".join(_split(self.name))

    @property
    def portable(self) -> bool:
        return not (self.base_url or self.api_key or self.settings or self.options)


@dataclass(frozen=True, eq=False)
class FunctionModel(Model):
    """A model that is a Python function of the messages. An async generator of strings streams its reply."""

    function: Callable[[list[Message]], FunctionReply | Awaitable[FunctionReply] | Any]

    @property
    def reference(self) -> str:
        return f"function:{getattr(self.function, '__name__', type(self.function).__name__)}"


def _split(reference: object) -> tuple[str, str]:
    provider, _, name = reference.partition(":") if isinstance(reference, str) else ("", "", "")
    return provider.strip().lower(), name.strip()


def as_model(model: Model | str) -> Model:
    if isinstance(model, Model):
        return model
    provider, name = _split(model)
    if provider and name:
        return OpenAIModel(name) if provider == "openai" else HostedModel(model)
    raise DefinitionError(
        f'{model!r} is not a model: write "PROVIDER:NAME", as in "openai:gpt-5", or FunctionModel(...)'
    )
