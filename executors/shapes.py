"""The values that enter and leave a workflow, as text: its input, its result, its state and its calls' arguments."""

import inspect
import json
import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NoReturn

import pydantic
from pydantic_core import PydanticSerializationError, to_jsonable_python

from agentruntime.errors import DefinitionError, WorkflowError
from agentruntime.executors.signatures import explain, hints_of
from agentruntime.messages import Artifact
from agentruntime.parameters import parameters_of
from agentruntime.text import byte_length, clean, clean_value, clip
from agentruntime.workflows import Entry, Workflow

MAX_ARGUMENTS_BYTES = 1024 * 1024
MAX_RESULT_BYTES = 4 * 1024 * 1024
MAX_STATE_BYTES = 1024 * 1024
MAX_KEY_LENGTH = 256
VERSION_KEY = ""
"""Where stored state names the version that wrote it, unless that is 1. The workflow's own keys are never empty."""

Adapter = pydantic.TypeAdapter[Any]
_cached_adapter = lru_cache(256)(pydantic.TypeAdapter)


def adapter_for(kind: Any) -> Adapter:
    try:
        hash(kind)
    except TypeError:
        return pydantic.TypeAdapter(kind)
    return _cached_adapter(kind)


def result_adapter(kind: Any) -> Adapter | None:
    """None where a tool's result is read back as plain JSON. Bytes were written as base64."""
    if kind is bytes:
        return pydantic.TypeAdapter(bytes, config=pydantic.ConfigDict(val_json_bytes="base64"))
    try:
        return None if kind in (Any, Artifact) else adapter_for(kind)
    except pydantic.PydanticUserError:
        return None


def _declared(kind: Any, owner: str) -> Adapter:
    try:
        return adapter_for(kind)
    except pydantic.PydanticUserError as error:
        raise DefinitionError(f"{owner} is not a type that JSON can carry: {error.message}") from None


def _compact(value: Any, sort_keys: bool = False) -> str:
    return json.dumps(clean_value(value), ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)


class Shape:
    """The types of one entry of a workflow. Its methods run users' validators, and raise `WorkflowError`."""

    def __init__(self, function: Entry, owner: str, takes_input: bool = True) -> None:
        hints, self._owner = hints_of(function, owner), owner
        parameters = parameters_of(function)[1:]
        self._parameter = parameters[0] if parameters and takes_input else None
        kind = hints.get(self._parameter.name, str) if self._parameter else str
        self.input = None if kind in (str, Any) else _declared(kind, f"{owner}'s input")
        self.needs_text = bool(self._parameter and not self.input and self._parameter.default is self._parameter.empty)
        kind = hints.get("return", Any)
        self.output = None if kind is Any else _declared(kind, f"{owner}'s result")
        self.returns_text = kind in (str, Any, type(None))

    def arguments(self, text: str) -> tuple[Any, ...]:
        """What follows `ctx`. A date or the like may be typed without its quotes."""
        if self._parameter is None or (text == "null" and self._parameter.default is not self._parameter.empty):
            return ()
        if self.input is None:
            return (text,)
        try:
            return (self.input.validate_json(text.removeprefix("\ufeff")),)
        except pydantic.ValidationError as error:
            problem = explain(error)
        try:
            return (self.input.validate_json(json.dumps(text.strip())),)
        except pydantic.ValidationError:
            raise WorkflowError(f"the Input does not fit {self._owner}'s input type: {problem}") from None

    def result(self, value: Any) -> tuple[str, bool]:
        """Its text, and whether that is JSON."""
        try:
            if self.output:
                value = self.output.validate_python(clean(value) if isinstance(value, str) else value)
            typed = not (self.returns_text and isinstance(value, str | None))
            text = _compact(_plain(value)) if typed else clean(value or "")
        except pydantic.ValidationError as error:
            raise WorkflowError(f"what {self._owner} returned does not fit its return type: {explain(error)}") from None
        if byte_length(text) > MAX_RESULT_BYTES:
            raise WorkflowError(f"{self._owner}'s result is over {MAX_RESULT_BYTES >> 20} MiB: keep it as an artifact")
        return text, typed


def signal_types(workflow: Workflow) -> dict[str, Adapter]:
    return {name: _declared(kind, f"{workflow.name}'s signal {name}") for name, kind in workflow.signals.items()}


def _plain(value: Any) -> Any:
    """JSON's own types, the same in every process."""
    if isinstance(value, bytes):
        _refuse(value)
    if isinstance(value, str):
        return clean(str.__str__(value))
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=_compact)
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Mapping):
        value = {clean(key) if isinstance(key, str) else key: _plain(item) for key, item in value.items()}
    try:
        written = to_jsonable_python(value, inf_nan_mode="null", fallback=_unfold)
    except (PydanticSerializationError, ValueError):
        _refuse(value)
    return written if isinstance(value, dict) else _steady(value, written)


def _steady(value: Any, written: Any) -> Any:
    """Mend what pydantic has `written` for a value: it gives a set in the process's own order, and masks a secret."""
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes | pydantic.Secret):
        _refuse(value)
    if isinstance(value, pydantic.RootModel):
        return _steady(value.root, written)
    if isinstance(value, set | frozenset | list | tuple) and isinstance(written, list) and len(value) == len(written):
        items = list(map(_steady, value, written))
        return sorted(items, key=_compact) if isinstance(value, set | frozenset) else items
    if not isinstance(written, dict):
        return written
    if isinstance(value, Mapping) and len(value) == len(written):
        return dict(zip(written, map(_steady, value.values(), written.values()), strict=True))
    fields = getattr(type(value), "__pydantic_fields__", {})
    names = {field.serialization_alias: name for name, field in fields.items()}
    return {key: _steady(getattr(value, names.get(key) or key, None), item) for key, item in written.items()}


def _unfold(value: Any) -> Any:
    fields = getattr(value, "__struct_fields__", None)
    return {name: getattr(value, name) for name in fields} if fields else _refuse(value)


def _refuse(value: Any) -> NoReturn:
    advice = ": is an await missing?" if inspect.isawaitable(value) else ""
    raise WorkflowError(f"a value of type {type(value).__name__} cannot be recorded as JSON{advice}")


def named_arguments(names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any], tool: str) -> dict[str, Any]:
    arguments = dict(zip(names, args, strict=False))
    if len(args) > len(names) or arguments.keys() & kwargs.keys():
        raise WorkflowError(f"{tool} was given too many arguments: it takes {', '.join(names) or 'none'}")
    return arguments | kwargs


def arguments_json(arguments: dict[str, Any], name: str) -> tuple[str, str]:
    """As they are sent, and in a form that ignores the order of keys."""
    plain = _plain(arguments)
    text = _compact(plain)
    if byte_length(text) > MAX_ARGUMENTS_BYTES:
        raise WorkflowError(f"the arguments of {name} are over {MAX_ARGUMENTS_BYTES >> 20} MiB")
    return text, _compact(plain, sort_keys=True)


def input_text(value: Any) -> str:
    """An Input for a child Session or a Schedule's run."""
    return clean(value) if isinstance(value, str) else _compact(_plain(value))


def _misfit(value: Any) -> str:
    """What in a value would not come back from JSON as it went in, if anything."""
    if isinstance(value, dict):
        keys = (f"a key of type {type(key).__name__}" for key in value if not isinstance(key, str))
        return next(keys, "") or next(filter(None, map(_misfit, value.values())), "")
    if isinstance(value, list | tuple):
        return next(filter(None, map(_misfit, value)), "")
    if isinstance(value, float):
        return "" if math.isfinite(value) else f"the number {value}"
    return "" if isinstance(value, str | int | None) else f"a value of type {type(value).__name__}"


def stored_state(state: dict[str, Any], version: int) -> dict[str, str]:
    stored, size = {}, 0
    for key, value in state.items():
        place = f"ctx.state[{clip(ascii(key), 80)}] cannot be stored"
        if not isinstance(key, str) or not 0 < len(key) <= MAX_KEY_LENGTH or key != clean(key):
            raise WorkflowError(f"{place}: a key is text of 1 to {MAX_KEY_LENGTH} characters")
        try:
            if misfit := _misfit(value):
                raise WorkflowError(f"{place}: it holds {misfit}, and state holds only JSON values")
            stored[key] = _compact(value)
        except (RecursionError, ValueError):
            raise WorkflowError(f"{place}: it holds itself, is nested too deeply or has too long a number") from None
        size += byte_length(key) + byte_length(stored[key])
    if size > MAX_STATE_BYTES:
        largest = clip(ascii(max(stored, key=lambda key: len(stored[key]))), 80)
        raise WorkflowError(
            f"ctx.state[{largest}] cannot be stored: it takes the state over {MAX_STATE_BYTES >> 20} MiB"
        )
    return stored | {VERSION_KEY: str(version)} if stored and version != 1 else stored


class Mismatch(Exception):
    """The code does not fit what was recorded. The message names the place."""


def loaded_state(workflow: Workflow, stored: Mapping[str, str]) -> dict[str, Any]:
    """Stored state as the present version has it. This runs a migration's code."""
    state = {key: json.loads(text) for key, text in stored.items()}
    version = state.pop(VERSION_KEY, 1)
    if not state or version == workflow.version:
        return state
    if (migration := workflow.migrations.get(version)) is None:
        raise Mismatch(
            f"ctx.state was written by version {version}, and the code is version {workflow.version} "
            f"with no Migration({version})"
        )
    try:
        return dict(migration.state(state)) if migration.state else state
    except Exception as error:
        raise Mismatch(f"the state function of Migration({version}) failed with {type(error).__name__}") from error


def _read_only(*_: Any, **__: Any) -> NoReturn:
    raise WorkflowError("a view cannot change the state")


class _FrozenDict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _read_only


class _FrozenList(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _read_only
    append = clear = extend = insert = pop = remove = reverse = sort = _read_only


def frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return _FrozenDict({key: frozen(item) for key, item in value.items()})
    return _FrozenList(map(frozen, value)) if isinstance(value, list) else value


def view_json(value: Any) -> str:
    text = _compact(_plain(value))
    if byte_length(text) > MAX_RESULT_BYTES:
        raise WorkflowError(f"its value is over {MAX_RESULT_BYTES >> 20} MiB")
    return text
