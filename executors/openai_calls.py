"""Tool calls from the fragments of a streamed reply. What is unambiguous works; the rest gets a `problem`."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agentruntime.executors.completion import MAX_CALLS
from agentruntime.kernel.records import encode
from agentruntime.messages import Call
from agentruntime.names import SAFE_NAME
from agentruntime.text import byte_length, clean_value

MAX_ARGUMENTS_BYTES = 1024 * 1024
MAX_DEPTH = 32
UNNAMED = "invalid_tool_call"
_MAX_NAME_LENGTH = 256
_KNOWN_FIELDS = ("index", "id", "type", "function")
_TOO_LARGE = f"its arguments are larger than {MAX_ARGUMENTS_BYTES} bytes"
_TOO_DEEP = f"its arguments are nested more than {MAX_DEPTH} levels deep"
_STRUCTURE = re.compile(r'\\.?|["{}]', re.DOTALL)


@dataclass(slots=True)
class _Scan:
    """How far the search for the brace that ends a call's arguments has got."""

    pieces_read: int = 0
    depth: int = 0
    in_string: bool = False
    in_escape: bool = False
    is_json: bool | None = None
    """Known once that brace has come."""

    def finds_end(self, piece: str) -> bool:
        start, self.in_escape = int(self.in_escape), False
        for token in _STRUCTURE.findall(piece, start):
            if token[0] == "\\":
                self.in_escape = len(token) == 1
            elif token == '"':
                self.in_string = not self.in_string
            elif not self.in_string:
                self.depth += 1 if token == "{" else -1
                if self.depth <= 0:
                    return True
        return False


@dataclass(slots=True)
class _Draft:
    index: int | None
    id: Any = None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    opaque: dict[str, Any] = field(default_factory=dict)
    scan: _Scan = field(default_factory=_Scan)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def whole(self) -> bool:
        """Whether the arguments are one JSON object. It may be asked for each fragment, so it parses only once."""
        scan = self.scan
        for piece in self.pieces[scan.pieces_read :]:
            scan.pieces_read += 1
            if scan.is_json is not None:
                scan.is_json &= piece.isspace()
            elif scan.finds_end(piece):
                scan.is_json = _is_json("".join(self.pieces[: scan.pieces_read]))
        return bool(scan.is_json)


class CallAssembler:
    """Indexes and ids may be missing, constant or new on each fragment, so neither alone says where a call starts."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self._names = names
        """The offered tools' own names, by the names that the provider was given."""
        self._drafts: list[_Draft] = []

    def add(self, fragment: dict[str, Any]) -> dict[str, Any]:
        """Returns the provider's own fields in the fragment, which are kept with the call."""
        if len(self._drafts) > MAX_CALLS:
            return {}
        function = fragment.get("function")
        function = function if isinstance(function, dict) else {}
        index = fragment["index"] if isinstance(fragment.get("index"), int) else None
        call_id = fragment.get("id") or None
        name = str(function.get("name") or "")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        opaque = {key: value for key, value in fragment.items() if value and key not in _KNOWN_FIELDS}
        if not (call_id or name or arguments or opaque):
            return {}

        draft = self._latest(index, call_id, name)
        if draft and (not name or (call_id and (call_id, name) == (draft.id, draft.name))):
            arguments = _without_repeat(draft, arguments)
        if draft is None or (name and draft.name and self._starts_another(draft, call_id, name, arguments)):
            draft = _Draft(index)
            self._drafts.append(draft)
        draft.id = draft.id or call_id
        draft.opaque.update(opaque)
        if name and name != draft.name:
            draft.name = (name if name.startswith(draft.name) else draft.name + name)[:_MAX_NAME_LENGTH]
        if arguments:
            _extend(draft, arguments)
        return opaque

    def finish(self, *, cut_short: bool) -> tuple[Call, ...]:
        if len(self._drafts) > MAX_CALLS:
            problem = f"the reply has more than {MAX_CALLS} tool calls, so none of them ran"
            return (self._call(self._drafts[0], problem),)
        calls = [self._call(draft) for draft in self._drafts]
        if cut_short:
            problem = "the reply was cut off before the call was complete"
            calls = [
                call if draft.whole else self._call(draft, problem)
                for draft, call in zip(self._drafts, calls, strict=True)
            ]
        return tuple(calls)

    def _latest(self, index: int | None, call_id: Any, name: str) -> _Draft | None:
        """The call that a fragment would continue."""
        candidates = [draft for draft in reversed(self._drafts) if index is None or draft.index == index]
        if not candidates:
            # Some servers count fragments instead of calls.
            last = self._drafts[-1] if self._drafts else None
            return last if last and not name and call_id in (None, last.id) and not last.whole else None
        return next((draft for draft in candidates if call_id and draft.id == call_id), candidates[0])

    def _starts_another(self, draft: _Draft, call_id: Any, name: str, arguments: str) -> bool:
        """For a fragment that has a name, which may also be a repeat, or the next part of the name."""
        new_id = bool(call_id and draft.id and call_id != draft.id)
        if name != draft.name:
            two_tools = name in self._names and draft.name in self._names and draft.name + name not in self._names
            return new_id or two_tools or bool(draft.pieces)
        if draft.whole:
            fills_placeholder = draft.pieces == ["{}"] and call_id is not None
            return new_id or (bool(arguments.strip()) and not fills_placeholder)
        return new_id and (not arguments or (not draft.pieces and _is_json(arguments)))

    def _call(self, draft: _Draft, problem: str = "") -> Call:
        given = draft.name.strip()
        name = self._names.get(given) or self._names.get(given.removeprefix("functions.")) or given
        if not SAFE_NAME.fullmatch(name):
            name, problem = UNNAMED, problem or "it does not name a tool"
        arguments_json = "{}"
        if not problem:
            try:
                arguments_json = _arguments_json(draft)
            except ValueError as error:
                problem = str(error)
        return Call("", name, arguments_json, problem and not_run(problem), opaque=storable(draft.opaque))


def not_run(reason: str) -> str:
    return f"This call did not run: {reason}."


def storable(opaque: dict[str, Any]) -> dict[str, Any] | None:
    kept = clean_value({key: value for key, value in opaque.items() if not _too_deep(value)})
    return {key: value for key, value in kept.items() if _fits_a_record(value)} or None


def _fits_a_record(value: Any) -> bool:
    """JSON has integers of any size, and a record only those of 64 bits."""
    try:
        encode(value)
    except OverflowError:
        return False
    return True


def _without_repeat(draft: _Draft, arguments: str) -> str:
    """Some servers end a call by sending all of its arguments again."""
    return "" if len(arguments) == draft.length and arguments == draft.text and draft.whole else arguments


def _extend(draft: _Draft, arguments: str) -> None:
    if draft.pieces == ["{}"] and arguments.startswith("{"):
        # Some gateways open each call with empty arguments.
        draft.pieces, draft.length, draft.scan = [], 0, _Scan()
    draft.length += len(arguments)
    if draft.length <= MAX_ARGUMENTS_BYTES:
        draft.pieces.append(arguments)


def _arguments_json(draft: _Draft) -> str:
    """Raises `ValueError` with a reason for the model."""
    if draft.length > MAX_ARGUMENTS_BYTES:
        raise ValueError(_TOO_LARGE)
    value = _decode(draft.text)
    if isinstance(value, str):
        value = _decode(value)
    if value is None:
        return "{}"
    if not isinstance(value, dict):
        raise ValueError("its arguments must be a JSON object")
    if _too_deep(value):
        raise ValueError(_TOO_DEEP)
    try:
        text = json.dumps(clean_value(value), ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except ValueError:
        raise ValueError("its arguments hold a number that is not finite") from None
    if byte_length(text) > MAX_ARGUMENTS_BYTES:
        raise ValueError(_TOO_LARGE)
    return text


def _decode(text: str) -> Any:
    try:
        # Not strict: a raw line break inside a string has only one meaning.
        return json.loads(text.strip() or "null", strict=False, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise ValueError(f"its arguments are not valid JSON ({error})") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs) and any(value[key] != item for key, item in pairs):
        raise ValueError("its arguments give one key two different values")
    return value


def _is_json(text: str) -> bool:
    try:
        _decode(text)
    except ValueError:
        return False
    return True


def _too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_too_deep(item, levels - 1) for item in items)
