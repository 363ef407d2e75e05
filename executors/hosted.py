"""The adapter for every provider that Pydantic AI knows. It uses Pydantic AI's requests, and none of its agent loop."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, cast

from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from agentruntime.errors import AgentRuntimeError
from agentruntime.executors.completion import Completion, ModelError, ModelRequest
from agentruntime.executors.hosted_messages import history_for, message_of
from agentruntime.executors.models import MAX_REPLY_BYTES
from agentruntime.executors.openai_errors import MAX_RETRY_AFTER_SECONDS, Refusal
from agentruntime.executors.openai_request import wire_name
from agentruntime.executors.place import report
from agentruntime.executors.providers import provider_class
from agentruntime.models import HostedModel
from agentruntime.text import clean


class HostedProvider:
    """Making one may block, since it imports the provider's SDK and that looks for credentials."""

    def __init__(self, model: HostedModel) -> None:
        self._description, self._label = model, f"the model {model.reference!r}"
        given = {"base_url": model.base_url, "api_key": model.api_key}
        options = {name: value.strip() for name, value in given.items() if value} | dict(model.options)
        try:
            factory = provider_class(model)
            provider = factory(**options)
            self._model: Model = infer_model(model.reference, lambda name: provider)
        except (AgentRuntimeError, exceptions.UserError) as error:
            raise ModelError(f"{self._label} cannot be used: {error}") from None
        except Exception as error:
            raise ModelError(f"{report(f'setting up {self._label}', error)}: check its options") from None
        self._key_variable = next(iter(factory.credential_env_vars), "the provider's credentials")
        self._settings: dict[str, Any] = {"cache": True, **model.settings, "max_retries": 0}
        if model.provider == "bedrock":
            # botocore takes no such setting, and goes by the first handler that answers.
            provider.client.meta.events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
            del self._settings["max_retries"]

    async def complete(self, request: ModelRequest, on_text: Callable[[str], Any]) -> Completion:
        settings = dict(self._settings)
        caps = (request.max_output_tokens, self._description.max_output_tokens, settings.get("max_tokens"))
        if cap := min(filter(None, caps), default=None):
            settings["max_tokens"] = cap
        tools = [
            ToolDefinition(
                name=wire_name(tool.name),
                description=tool.description,
                parameters_json_schema=json.loads(tool.schema_json),
            )
            for tool in request.tools
        ]
        answering = False
        try:
            async with direct.model_request_stream(
                self._model,
                history_for(request, self._description.provider),
                model_settings=cast(ModelSettings, settings),
                model_request_parameters=ModelRequestParameters(function_tools=tools),
                instrument=False,
            ) as stream:
                answering = True
                text = await self._relay(stream, on_text)
                response = stream.get()
        except ModelError:
            raise
        except Exception as error:
            raise self._failure(error, answering) from None
        return self._completion(request, response, text)

    async def _relay(self, stream: StreamedResponse, on_text: Callable[[str], Any]) -> str:
        pieces, size = [], 0
        async for event in stream:
            piece = ""
            if isinstance(event, messages.PartStartEvent) and isinstance(event.part, messages.TextPart):
                piece = event.part.content
            elif isinstance(event, messages.PartDeltaEvent) and isinstance(event.delta, messages.TextPartDelta):
                piece = event.delta.content_delta
            if (size := size + len(piece)) > MAX_REPLY_BYTES:
                raise ModelError(f"{self._label} sent a reply of over {MAX_REPLY_BYTES >> 20} MiB", maybe_billed=True)
            if piece:
                pieces.append(clean(piece))
                on_text(pieces[-1])
        return "".join(pieces)

    def _completion(self, request: ModelRequest, response: messages.ModelResponse, text: str) -> Completion:
        if response.finish_reason in (None, "error") or response.state != "complete":
            raise ModelError(f"{self._label} did not finish its reply: try again", retryable=True, maybe_billed=True)
        if response.finish_reason == "content_filter" and not text:
            raise ModelError(f"{self._label} declined to answer (its content filter)", maybe_billed=True)
        names = {wire_name(tool.name): tool.name for tool in request.tools}
        message, usage = message_of(response, text, names, self._description.provider), response.usage
        if not usage.input_tokens:
            return Completion(message)
        return Completion(message, usage.input_tokens, usage.output_tokens, usage.cache_read_tokens)

    def _failure(self, error: Exception, answering: bool) -> ModelError:
        """As for OpenAI, the provider's own words are never repeated."""
        label = self._label
        if isinstance(error, exceptions.ModelHTTPError) and error.status_code >= 300:
            complaint: object = error.body
            if isinstance(error, exceptions.ModelContextWindowExceededError):
                complaint = "context length"
            elif isinstance(error, exceptions.ModelQuotaExceededError):
                complaint = "insufficient quota"
            failure = Refusal(complaint, self._key_variable).with_status(label, error.status_code, {})
            failure.retry_after_seconds = min(error.retry_after or 0, MAX_RETRY_AFTER_SECONDS)
            failure.maybe_billed |= answering or error.in_stream
            return failure
        if isinstance(error, exceptions.ModelConnectionError) and error.phase in ("pool", "connect"):
            return ModelError(f"cannot connect to {label}: check the base URL and any proxy", retryable=True)
        if isinstance(error, exceptions.ModelAuthenticationError):
            return ModelError(f"{label} has no valid credentials: set {self._key_variable}")
        if isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError):
            return ModelError(
                f"{label} cannot take this request ({type(error).__name__}): check its settings", maybe_billed=answering
            )
        return ModelError(f"{report(label, error)}: try again", retryable=True, maybe_billed=True)

    async def close(self) -> None:
        async with asyncio.timeout(5), self._model:
            pass  # Leaving it closes the HTTP client that it owns.
