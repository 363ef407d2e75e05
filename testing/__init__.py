"""Running an app inside a test, with no Ray and no Postgres."""

from agentruntime.testing.runtime import LocalRuntime

__all__ = ["LocalRuntime"]
