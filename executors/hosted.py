"""The adapter for every provider that Pydantic AI knows. It uses Pydantic AI's requests, and none of its agent loop."""

import asyncio
import json
import math
from typing import Any, cast

import anyio.to_thread
from pydantic_ai import direct, exceptions, messages
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from agentruntime.errors import AgentRuntimeError
from agentruntime.executors.completion import Completion, ModelError, ModelRequest, OnText, ReplyText
from agentruntime.executors.hosted_messages import history_for, message_of
from agentruntime.executors.openai_errors import MAX_RETRY_AFTER_SECONDS, Refusal
from agentruntime.executors.openai_request import wire_name
from agentruntime.executors.place import report
from agentruntime.executors.providers import provider_class
from agentruntime.models import HostedModel


def _as_http(error: exceptions.ModelAPIError) -> tuple[int, object] | None:
    """The status and body that say the same. One from inside a stream may have only its category."""
    status = error.status_code if isinstance(error, exceptions.ModelHTTPError) and error.status_code >= 300 else 0
    if isinstance(error, exceptions.ModelContextWindowExceededError):
        return 400, "context length"
    if isinstance(error, exceptions.ModelQuotaExceededError):
        return status or 402, "insufficient quota"
    if isinstance(error, exceptions.ModelRateLimitError):
        return 429, error.body
    if isinstance(error, exceptions.ModelUnavailableError) and status < 500:
        return 503, error.body
    return (status, error.body) if status else None


class HostedProvider:
    """Making one may block, since it imports the provider's SDK and that looks for credentials."""

    def __init__(self, model: HostedModel) -> None:
        self._description, self._label = model, f"the model {model.reference!r}"
        given = {"base_url": model.base_url, "api_key": model.api_key}
        options = {name: value.strip() for name, value in given.items() if value} | dict(model.options)
        # An SDK's own timeout would cut short a model that is given longer to think.
        timeout_seconds, is_bedrock = model.timeout.total_seconds(), model.provider == "bedrock"
        if is_bedrock:
            options.setdefault("aws_read_timeout", timeout_seconds)
        try:
            factory = provider_class(model)
            provider = factory(**options)
            self._model: Model = infer_model(model.reference, lambda name: provider)
        except (AgentRuntimeError, exceptions.UserError) as error:
            raise ModelError(f"{self._label} cannot be used: {error}") from None
        except Exception as error:
            raise ModelError(f"{report(f'setting up {self._label}', error)}: check its options") from None
        self._key_variable = next(iter(factory.credential_env_vars), "the provider's credentials")
        ours: dict[str, Any] = {"cache": True, "timeout": timeout_seconds, "max_retries": 0}
        ours = {name: value for name, value in ours.items() if name not in self._model.unsupported_settings}
        self._settings = ours | {name: value for name, value in model.settings.items() if name != "max_retries"}
        if is_bedrock:
            # botocore takes no setting for retries, and goes by the first handler that answers.
            provider.client.meta.events.register_first("needs-retry.bedrock-runtime", lambda **_: False)

    async def complete(self, request: ModelRequest, on_text: OnText) -> Completion:
        if self._description.provider == "bedrock":
            # Each call holds one of this loop's threads, which number 40 by default. The scheduler bounds the calls.
            anyio.to_thread.current_default_thread_limiter().total_tokens = math.inf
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

    async def _relay(self, stream: StreamedResponse, on_text: OnText) -> str:
        text = ReplyText(self._label, on_text)
        async for event in stream:
            if isinstance(event, messages.PartStartEvent) and isinstance(event.part, messages.TextPart):
                text.add(event.part.content)
            elif isinstance(event, messages.PartDeltaEvent) and isinstance(event.delta, messages.TextPartDelta):
                text.add(event.delta.content_delta)
        return text.whole()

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
        if isinstance(error, exceptions.ModelAPIError) and (meaning := _as_http(error)):
            status, complaint = meaning
            failure = Refusal(complaint, self._key_variable).with_status(label, status, {})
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
