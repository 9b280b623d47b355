"""Python's types and functions as JSON Schema. Only these need Pydantic."""

import inspect
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from ._errors import ParseError

if TYPE_CHECKING:
    from pydantic import TypeAdapter
    from typing_extensions import TypeVar

    # What a schema that is no type gives.
    T = TypeVar("T", default=Any)
else:
    from typing import TypeVar

    T = TypeVar("T")

Schema: TypeAlias = type[T] | Mapping[str, Any] | None


def _adapter(annotation: Any) -> "TypeAdapter[Any]":
    if isinstance(annotation, str):
        raise TypeError("a schema or a tool is a dict or a type, not a string; parse it with json.loads")
    try:
        from pydantic import TypeAdapter
    except ImportError as cause:
        raise ImportError(f"{annotation!r} needs Pydantic 2; install it, or give a JSON Schema as a dict") from cause
    return TypeAdapter(annotation)


def json_schema(schema: object) -> object:
    return schema if isinstance(schema, Mapping) else _adapter(schema).json_schema()


def tool(definition: Any) -> object:
    """A function or a model is a tool with its name and docstring."""
    if not callable(definition):
        return definition
    parameters = _adapter(definition).json_schema()
    for key in ("title", "description"):
        parameters.pop(key, None)
    description = definition.__doc__ and inspect.cleandoc(definition.__doc__)
    return {"name": definition.__name__, "description": description, "parameters": parameters}


def parse(text: str, schema: object = None) -> Any:
    try:
        if schema is None or isinstance(schema, Mapping):
            return json.loads(text)
        return _adapter(schema).validate_json(text)
    except ValueError as cause:
        raise ParseError(f"cannot parse what the model wrote; if it was cut off, raise max_tokens: {cause}") from cause
