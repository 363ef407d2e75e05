"""Writing a JSON Schema out in full, since the contract allows no references."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

REFERRING_KEYWORDS = ("$schema", "$ref", "$dynamicRef")
NAMING_KEYWORDS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
"""Each holds schemas under names, which are not keywords."""
LITERAL_KEYWORDS = ("const", "enum", "default", "examples")
MAX_NODES = 20_000
MAX_DEPTH = 32
_LEFT_OUT = (*REFERRING_KEYWORDS, "$defs", "definitions")


def _target(schema: Any, reference: str) -> Any:
    """Nothing, unless the reference is a pointer into this schema."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    try:
        for step in unquote(reference).split("/")[1:]:
            schema = schema[int(step) if isinstance(schema, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, TypeError, ValueError):
        return None
    return schema


def inlined(schema: dict[str, Any], on_cut: Callable[[str], None] = lambda reference: None) -> dict[str, Any]:
    """A reference that is recursive, points elsewhere or would make the schema huge is cut: anything fits there."""
    nodes = 0

    def written(node: Any, within: tuple[str, ...]) -> Any:
        nonlocal nodes
        nodes += 1
        if isinstance(node, list):
            return [written(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        if isinstance(reference := node.get("$ref"), str):
            target = _target(schema, reference)
            if isinstance(target, dict) and reference not in within and len(within) < MAX_DEPTH and nodes < MAX_NODES:
                siblings = {key: value for key, value in node.items() if key != "$ref"}
                return written(target | siblings, (*within, reference))
            on_cut(reference)
        full = {}
        for key, value in node.items():
            # A discriminator's mapping holds references too, and only repeats what the alternatives say.
            if key in _LEFT_OUT or key == "discriminator":
                continue
            if key in NAMING_KEYWORDS and isinstance(value, dict):
                full[key] = {name: written(each, within) for name, each in value.items()}
            else:
                full[key] = value if key in LITERAL_KEYWORDS else written(value, within)
        return full

    result: dict[str, Any] = written(schema, ("#",))
    return result
