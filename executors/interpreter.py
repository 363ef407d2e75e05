"""A script in Monty, an interpreter that runs in a process of its own and reaches the world only through us."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import pydantic_monty as monty

from agentruntime.errors import WorkflowError
from agentruntime.executors import shapes
from agentruntime.kernel.definitions import ToolSpec
from agentruntime.messages import Call
from agentruntime.sandbox import Sandbox, function_name
from agentruntime.text import clean, clip

MAX_PRINTED_BYTES = 16 * 1024
MAX_VALUE_BYTES = 16 * 1024
MAX_SUSPENSIONS = 100_000
MAX_WRITTEN_OUT = 4 * 1024 * 1024
"""The most characters that a value may take to write out, once it has left the interpreter and its limits."""

ScriptError = monty.MontyError


@dataclass
class Progress:
    """All that there is to know of a script that has stopped, apart from its interpreter's state."""

    printed: str = ""
    made: int = 0
    """How many calls have been given their results."""
    calls: dict[int, Call] = field(default_factory=dict)
    """Those that it has begun since."""

    @property
    def output(self) -> str:
        return clip(self.printed, MAX_PRINTED_BYTES, "…\n")


class Interpreter:
    def __init__(self, session: monty.MontySession, sandbox: Sandbox, tools: Mapping[str, ToolSpec]) -> None:
        self._session, self._sandbox = session, sandbox
        self._tools = {function_name(name): spec for name, spec in tools.items()}
        self._snapshot: Any = None
        self.progress = Progress()

    @property
    def waiting(self) -> bool:
        return isinstance(self._snapshot, monty.FutureSnapshot)

    def _print(self, stream: str, text: str) -> None:
        if len(self.progress.printed) <= MAX_PRINTED_BYTES:
            self.progress.printed += clean(text[: MAX_PRINTED_BYTES + 1])

    def start(self, code: str) -> None:
        # As inputs, so that a tool may have the name of a builtin.
        functions = {name: _stand_in(name) for name in self._tools}
        self._run(self._session.feed_start(code, inputs=functions, print_callback=self._print))

    def dump(self) -> bytes:
        return self._session.dump()

    def load(self, dump: bytes, progress: Progress) -> None:
        self.progress = progress
        self._snapshot = self._session.load_snapshot(dump, print_callback=self._print)

    def resume(self, results: Mapping[int, Any]) -> None:
        """Each is a value, or an exception to raise."""
        self.progress.made += len(results)
        self.progress.calls = {}
        settled = {
            number: {"exception" if isinstance(value, Exception) else "return_value": value}
            for number, value in results.items()
        }
        self._run(self._snapshot.resume(settled))

    def _run(self, snapshot: monty.SyncSnapshot) -> None:
        """Go on until the script ends, or can do nothing more without a call's result."""
        while isinstance(snapshot, monty.FunctionSnapshot | monty.NameLookupSnapshot):
            if isinstance(snapshot, monty.NameLookupSnapshot):
                snapshot = snapshot.resume()
            elif snapshot.is_os_function:
                snapshot = snapshot.resume_not_handled()
            else:
                try:
                    self.progress.calls[snapshot.call_id] = self._call(snapshot)
                except (NameError, TypeError, ValueError, RuntimeError) as error:
                    snapshot = snapshot.resume({"exception": error})
                else:
                    snapshot = snapshot.resume({"future": ...})
        self._snapshot = snapshot

    def _call(self, snapshot: monty.FunctionSnapshot) -> Call:
        name, limit = snapshot.function_name, self._sandbox.max_calls
        if (spec := self._tools.get(name)) is None:
            raise NameError(f"name {name!r} is not defined")
        if self.progress.made + len(self.progress.calls) >= limit:
            raise RuntimeError(f"a script may make at most {limit} tool calls")
        if _is_huge([snapshot.args, snapshot.kwargs]):
            raise TypeError(f"the arguments of {name} are over {shapes.MAX_ARGUMENTS_BYTES >> 20} MiB")
        names = list(json.loads(spec.schema_json).get("properties", ()))
        try:
            arguments = shapes.named_arguments(names, snapshot.args, snapshot.kwargs, name)
            return Call(str(snapshot.call_id), spec.name, shapes.arguments_json(arguments, name)[0])
        except WorkflowError as error:
            raise TypeError(str(error)) from None

    def result(self) -> str:
        value = self._snapshot.output
        if isinstance(value, str | None):
            return clip(clean(value or ""), MAX_VALUE_BYTES)
        with suppress(RecursionError, ValueError):  # It is nested too deeply, or holds too long a number.
            if not _is_huge(value):
                return clip(clean(repr(value)), MAX_VALUE_BYTES)
        return "The script ended with a value that is too large to show."


def _is_huge(value: Any) -> bool:
    """A value that holds one list many times is small in the interpreter, and may be any size once written out."""
    room, waiting = MAX_WRITTEN_OUT, [value]
    while waiting and room >= 0:
        item = waiting.pop()
        if isinstance(item, monty.MontyClassProxy | monty.MontyClassTypeProxy):
            item = item.attributes
        if isinstance(item, dict):
            item = [*item, *item.values()]
        if isinstance(item, list | tuple | set | frozenset):
            room -= 2 * len(item)  # Each takes a character at least, and a comma.
            waiting += item
        elif isinstance(item, str | bytes):
            room -= len(item)
        elif isinstance(item, int):
            room -= item.bit_length() // 4
    return room < 0


def _stand_in(name: str) -> Callable[[], None]:
    """Monty hands each call of it back to us by name, and never runs it."""

    def function() -> None: ...

    function.__name__ = name
    return function


def explain(error: monty.MontyError) -> str:
    text = error.display() if isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError) else str(error)
    return clean(text)[-MAX_VALUE_BYTES // 4 :]


@contextmanager
def interpreter(
    sandbox: Sandbox, tools: Mapping[str, ToolSpec], now: datetime, seed: int, timeout_seconds: float
) -> Iterator[Interpreter]:
    """Its clock stands at `now` and its random numbers follow from `seed`, so that it does the same on every run."""
    limits = monty.ResourceLimits(
        max_feed_duration_secs=sandbox.cpu_seconds, max_memory=sandbox.memory, max_suspensions=MAX_SUSPENSIONS
    )
    policy = monty.OSPolicy(datetime=now, sleep="call_host", random_start={"seed": seed})
    with (
        monty.Monty(max_processes=1, execution_clock="cpu", request_timeout=timeout_seconds) as pool,
        pool.checkout(limits=limits, os_policy=policy) as session,
    ):
        yield Interpreter(session, sandbox, tools)
