"""Choosing a model's adapter. Each is imported only when it is first needed."""

import asyncio
from typing import Any

from agentruntime import extras
from agentruntime.errors import DefinitionError
from agentruntime.executors.completion import Provider
from agentruntime.models import HostedModel, Model, OpenAIModel

_OUR_EXTRAS = ("anthropic", "bedrock", "google")
_THEIR_EXTRAS = ("cohere", "groq", "huggingface", "mistral", "xai")


def provider_class(model: HostedModel) -> Any:
    """Pydantic AI's class for the model's provider. Raises if there is none, or its SDK is not installed."""
    family = model.provider.partition("-")[0]
    if family in _THEIR_EXTRAS:
        requirement = f"pydantic-ai-slim[{family}]"
    else:
        requirement = f"agentruntime[{family if family in _OUR_EXTRAS else 'providers'}]"
    try:
        from pydantic_ai.providers import infer_provider_class

        return infer_provider_class(model.provider)
    except ImportError as error:
        raise extras.missing(f"The model {model.reference}", requirement) from error
    except ValueError:
        raise DefinitionError(
            f"{model.reference} names no provider that Pydantic AI knows: try openai, anthropic, google or bedrock"
        ) from None


async def provider_for(model: Model) -> Provider:
    if isinstance(model, OpenAIModel):
        from agentruntime.executors.openai import OpenAIProvider

        return OpenAIProvider(model)
    assert isinstance(model, HostedModel)
    # These imports take seconds, and the caller's loop has a lease to keep.
    return await asyncio.to_thread(_hosted, model)


def _hosted(model: HostedModel) -> Provider:
    from agentruntime.executors.hosted import HostedProvider

    return HostedProvider(model)
