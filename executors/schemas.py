"""Tool schemas that are given as JSON, not derived from a signature.

A call is checked on an event loop that other tenants share. So patterns run on an engine that never backtracks, which
makes the worst case the schema's weight times the length of the arguments, and that product is bounded.
"""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import jsonschema_rs

from agentruntime.errors import InvalidInput
from agentruntime.executors.references import LITERAL_KEYWORDS, NAMING_KEYWORDS, REFERRING_KEYWORDS
from agentruntime.text import byte_length, clean, clip

MAX_WEIGHT = 1024 * 1024
MAX_WEIGHT_TIMES_BYTES = 2**32
MAX_PATTERNS = 32
MAX_UNEVALUATED = 4
"""Each of these keywords doubles the cost of what is inside it."""
KEYWORD_WEIGHT = 8

_ERROR_BYTES = 1024
_EXPLANATION_BYTES = 32 * 1024 * 1024
_PATTERN_WEIGHTS = [1 << power for power in range(10, 20)]
_BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)

Keywords = list[tuple[str, Any]]


def check_schema(schema: dict[str, Any]) -> None:
    """Refuse one that is not a self-contained JSON Schema of an object, or that could be costly to apply."""
    keywords = list(_keywords(schema))
    if refused := [key for key, _ in keywords if key in REFERRING_KEYWORDS]:
        raise InvalidInput(f"an input_schema may not use {refused[0]}: write it out in full")
    if schema.get("type") != "object":
        raise InvalidInput('an input_schema must have "type": "object"')
    if sum(key.startswith("unevaluated") for key, _ in keywords) > MAX_UNEVALUATED:
        raise InvalidInput(f"an input_schema may have at most {MAX_UNEVALUATED} unevaluated... keywords")
    if len(patterns := _patterns(keywords)) > MAX_PATTERNS:
        raise InvalidInput(f"an input_schema may have at most {MAX_PATTERNS} patterns")
    weight = KEYWORD_WEIGHT * len(keywords)
    for pattern in patterns:
        if not _pattern_weight(pattern):
            raise InvalidInput(
                "an input_schema has a pattern that is not valid, or has a lookaround, a backreference or too large"
                " a repeat count: bound lengths with maxLength"
            )
        if (weight := weight + _pattern_weight(pattern)) > MAX_WEIGHT:
            raise InvalidInput("an input_schema's patterns are too large together: bound lengths with maxLength")
    try:
        _compile(schema, jsonschema_rs.RegexOptions())
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise InvalidInput(f"an input_schema is not a valid JSON Schema, at {_place(error)}") from None


def _keywords(node: Any) -> Iterator[tuple[str, Any]]:
    """Each keyword with its value, and each item of a list of schemas or names."""
    if isinstance(node, list):
        for item in node:
            yield "", item
            yield from _keywords(item)
    elif isinstance(node, dict):
        for key, value in node.items():
            yield key, value
            if key not in LITERAL_KEYWORDS:
                is_named = key in NAMING_KEYWORDS and isinstance(value, dict)
                yield from _keywords(list(value.values()) if is_named else value)


def _patterns(keywords: Keywords) -> list[str]:
    named = [name for key, value in keywords if key == "patternProperties" and type(value) is dict for name in value]
    return named + [value for key, value in keywords if key == "pattern" and isinstance(value, str)]


@lru_cache(maxsize=256)
def _pattern_weight(pattern: str) -> int:
    """The bytes that it compiles into, rounded up. 0 if it cannot run in linear time."""
    for size in _PATTERN_WEIGHTS:
        try:
            _compile({"pattern": pattern}, jsonschema_rs.RegexOptions(size_limit=size))
        except ValueError:
            continue
        return size
    return 0


def _compile(schema: Any, engine: Any) -> Any:
    return jsonschema_rs.validator_for(schema, validate_formats=False, pattern_options=engine, offline=True)


def _place(error: Exception) -> str:
    steps = getattr(error, "instance_path", ())
    return "$" + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)


@lru_cache(maxsize=256)
def _validator(schema_json: str) -> tuple[Any, int, int]:
    """It, its weight and its count of keywords. An MCP server's schema may ask what only that server can check."""
    schema = json.loads(schema_json)
    keywords = list(_keywords(schema))
    weights = [_pattern_weight(pattern) for pattern in _patterns(keywords)]
    try:
        validator = _compile(schema, jsonschema_rs.RegexOptions() if all(weights) else _BACKTRACKING)
    except (ValueError, jsonschema_rs.ReferencingError):
        validator = _compile({}, _BACKTRACKING)
    return validator, 1 + KEYWORD_WEIGHT * len(keywords) + sum(weights), len(keywords)


def schema_problem(schema_json: str, arguments_json: str) -> str:
    """The first way in which the arguments do not fit, or nothing."""
    validator, weight, keyword_count = _validator(schema_json)
    size_bytes, longest_bytes = byte_length(arguments_json), MAX_WEIGHT_TIMES_BYTES // weight
    if size_bytes > longest_bytes:
        return f"They are over {longest_bytes} bytes, the most that this tool's schema can check."
    if validator.is_valid(arguments := json.loads(arguments_json)):
        return ""
    # To explain an anyOf, the library makes an error, with a copy of the value, for each keyword and each value.
    if keyword_count * (size_bytes + _ERROR_BYTES * arguments_json.count(",")) <= _EXPLANATION_BYTES:
        try:
            validator.validate(arguments)
        except jsonschema_rs.ValidationError as error:
            return clip(clean(f"{_place(error)}: {error.message}"), 900)
    return "They do not fit the tool's schema."
