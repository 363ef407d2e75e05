"""The parameters of users' functions."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

# From 3.14, `inspect` would evaluate annotations, which may name what is defined later or only for a type checker.
_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):
    import annotationlib

    _OPTIONS["annotation_format"] = annotationlib.Format.FORWARDREF


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function, **_OPTIONS).parameters.values())
