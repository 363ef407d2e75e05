"""Whether to trace. A process that does not never imports the SDK, or runs any of the code for it."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from agentruntime import extras
from agentruntime.actors.config import ActorConfig
from agentruntime.errors import SetupError
from agentruntime.store.parts import Store

if TYPE_CHECKING:
    from agentruntime.actors.trace_export import TurnExporter
    from agentruntime.executors.place import Places
    from agentruntime.executors.program import Program
    from agentruntime.executors.workbench import Workbench


def variables() -> tuple[tuple[str, str], ...]:
    """OpenTelemetry's variables, for workers on any node, if they name somewhere to send traces."""
    given = {name: text.strip() for name, text in os.environ.items() if name.startswith("OTEL_") and text.strip()}

    def setting(name: str) -> str:
        return given.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or given.get(f"OTEL_EXPORTER_OTLP_{name}", "")

    off = given.get("OTEL_SDK_DISABLED", "").lower() == "true" or given.get("OTEL_TRACES_EXPORTER") == "none"
    if off or not setting("ENDPOINT"):
        return ()
    if setting("PROTOCOL") not in ("", "http/protobuf") or not setting("ENDPOINT").startswith(("http://", "https://")):
        raise SetupError(
            "Traces are sent as OTLP over http/protobuf. Unset OTEL_EXPORTER_OTLP_PROTOCOL, and set "
            "OTEL_EXPORTER_OTLP_ENDPOINT to an address like http://localhost:4318."
        )
    extras.require("opentelemetry.exporter.otlp.proto.http.trace_exporter", "tracing", "OTEL_EXPORTER_OTLP_ENDPOINT")
    return tuple(sorted(given.items()))


def exporter(config: ActorConfig, store: Store) -> "TurnExporter | None":
    if not config.tracing:
        return None
    from agentruntime.actors.trace_export import TurnExporter

    return TurnExporter(config, store)


def workbench(
    config: ActorConfig,
    program: "Program",
    store: Store,
    places: "Places",
    *on_rate_limit: Callable[[str, float], None],
) -> "Workbench":
    if not config.tracing:
        from agentruntime.executors.workbench import Workbench  # Session actors import this module, and do no work.

        return Workbench(program, store.artifacts, places, *on_rate_limit)
    from agentruntime.actors.trace_export import TracedWorkbench

    return TracedWorkbench(config, program, store, places, *on_rate_limit)
