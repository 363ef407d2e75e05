"""A tool's signature as a JSON Schema for the model, and as a validator of what the model sends."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, get_type_hints

import docstring_parser
import pydantic
from pydantic.json_schema import GenerateJsonSchema

from agentruntime.errors import DefinitionError
from agentruntime.executors.references import inlined
from agentruntime.parameters import parameters_of
from agentruntime.text import clean, clip
from agentruntime.tools import Tool, ToolContext

MAX_PROBLEMS = 8


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(adapter: pydantic.TypeAdapter[Any], owner: str) -> dict[str, Any]:
    def refuse(reference: str) -> None:
        name = reference.rpartition("/")[2]
        raise DefinitionError(f"{owner} uses the type {name}, which is recursive or too large for a model's schema")

    return inlined(adapter.json_schema(schema_generator=_WithoutTitles), refuse)


def explain(error: pydantic.ValidationError) -> str:
    """What is wrong and where, without the values."""
    problems = error.errors(include_url=False, include_input=False)[:MAX_PROBLEMS]
    lines = (f"{'.'.join(map(str, each['loc'])) or 'the value'}: {each['msg']}" for each in problems)
    return clip(clean("; ".join(lines)), 900)


def hints_of(function: Callable[..., Any], owner: str) -> dict[str, Any]:
    try:
        return get_type_hints(function, include_extras=True)
    except (NameError, TypeError) as error:
        raise DefinitionError(f"{owner} has an annotation that cannot be resolved: {error}") from None


def _is_context(name: str, hints: dict[str, Any]) -> bool:
    return hints.get(name, ToolContext if name == "ctx" else None) in (ToolContext, ToolContext | None)


class Subset:
    """Calls a function with those of a tool's arguments that it names."""

    def __init__(self, function: Callable[..., Any], names: list[str], owner: str, context: bool) -> None:
        self.function = function
        parameters = parameters_of(function)
        hints = hints_of(function, owner)
        named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        self._contexts = [each.name for each in named if context and _is_context(each.name, hints)]
        self.takes_context = bool(self._contexts)
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters)
        self._names = names if takes_all else [each.name for each in named if each.name in names]
        for each in named:
            if each.name not in (*names, *self._contexts) and each.default is each.empty:
                raise DefinitionError(f"{owner} takes {each.name}, and the tool has only: {', '.join(names)}")

    def arguments(self, values: dict[str, Any], ctx: ToolContext | None = None) -> dict[str, Any]:
        return {name: values[name] for name in self._names} | dict.fromkeys(self._contexts, ctx)

    def __call__(self, values: dict[str, Any]) -> Any:
        return self.function(**self.arguments(values))


class Signature:
    def __init__(self, tool: Tool[..., Any]) -> None:
        self.tool = tool
        owner = self._owner = f"the tool {tool.name}"
        self.hints = hints_of(tool.function, owner)
        self._docstring = docstring_parser.parse(inspect.getdoc(tool.function) or "")
        described = {each.arg_name: each.description for each in self._docstring.params}
        fields: dict[str, Any] = {}
        self.names: list[str] = []
        for parameter in parameters_of(tool.function):
            name = parameter.name
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise DefinitionError(f"{owner} has the parameter {parameter}, which a model cannot fill in by name")
            if not _is_context(name, self.hints):
                # Under an alias, so that a parameter may have any name, even one that pydantic uses itself.
                notes: dict[str, Any] = {"description": described[name]} if described.get(name) else {}
                annotation: Any = Annotated[self.hints.get(name, Any), pydantic.Field(alias=name, **notes)]
                default = ... if parameter.default is parameter.empty else parameter.default
                fields[f"field_{len(fields)}"] = (annotation, default)
                self.names.append(name)
        try:
            self._model = pydantic.create_model(tool.name, __config__=pydantic.ConfigDict(extra="forbid"), **fields)
        except pydantic.PydanticUserError as error:
            raise DefinitionError(f"{owner} has a parameter that JSON cannot carry: {error.message}") from None
        self.run = Subset(tool.function, self.names, owner, context=True)
        self._bind_helpers(owner)

    def _bind_helpers(self, owner: str) -> None:
        tool, rule = self.tool, self.tool.approval
        self.reconcile = Subset(tool.reconcile, self.names, f"{owner}'s reconciler", True) if tool.reconcile else None
        self.when = Subset(rule.when, self.names, f"{owner}'s approval rule", False) if rule and rule.when else None
        summary = rule.summary if rule else None
        self.summary = Subset(summary, self.names, f"{owner}'s summary", False) if callable(summary) else None

    @property
    def description(self) -> str:
        text = self.tool.description or self._docstring.description or self.tool.name
        return clip(clean(text.strip()), 4096)

    @cached_property
    def schema(self) -> dict[str, Any]:
        try:
            schema = json_schema(pydantic.TypeAdapter(self._model), self._owner)
        except pydantic.PydanticUserError as error:
            raise DefinitionError(f"{self._owner} has a parameter that JSON cannot carry: {error.message}") from None
        del schema["title"]
        return schema

    @cached_property
    def has_secrets(self) -> bool:
        return "writeOnly" in repr(self.schema)

    def validate(self, arguments_json: str) -> dict[str, Any]:
        """Raises `pydantic.ValidationError`."""
        return dict(zip(self.names, vars(self._model.model_validate_json(arguments_json)).values(), strict=True))
