"""From Arrow's rows to requests, for `reprise.ray`."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from ray.data.block import BlockAccessor
from ray.data.extensions import TensorDtype

from ._errors import InvalidArgumentError
from ._options import dumps

SORT_KEY = "__reprise_sort_key"
# What a bad row raises. Any other exception is the machine's or the engine's, and fails the job.
ROW_ERRORS = (ValueError, TypeError, RecursionError)
# The options whose values Arrow may be unable to type, so that a struct holds them as JSON text.
JSON_OPTIONS = ("schema", "tools", "logit_bias", "chat_template_kwargs")
# The options that decide what comes before the first message, or whose cache a row uses.
PREFIX_OPTIONS = ("adapter", "prompt_name", "tools", "thinking", "reasoning_effort", "chat_template_kwargs")
# The bytes of a prompt for each checksum in its sort key. Shorter prefixes are not worth grouping.
KEY_STEP = 32


@dataclass
class Columns:
    """The columns that a stage reads, and how it names those that it adds."""

    source: str
    options: str | None
    output_prefix: str
    holds_messages: bool
    are_known: bool = False
    """The dataset has the columns that are read. A block may still lack one, if none of its rows has a value."""

    def check(self, present: Sequence[str], added: Sequence[str]) -> None:
        for name in (self.source, self.options):
            if name is not None and name not in present and not self.are_known:
                others = [it for it in present if it != SORT_KEY]
                raise InvalidArgumentError(f"the rows have no column {name!r}; add it, or name one of {others}")
        if clashes := [self.output_prefix + it for it in added if self.output_prefix + it in present]:
            raise InvalidArgumentError(f"the rows already have {clashes}; rename that, or give an `output_prefix`")

    def read(self, table: pa.Table, row: int) -> tuple[Any, dict[str, Any]]:
        """A row's input, and its own options."""
        source = _cell(table, self.source, row)
        if source is None:
            raise InvalidArgumentError(f"`{self.source}` is missing; give it a value, or filter the row out")
        if self.holds_messages:
            source = _parsed(source, self.source, "give a list of messages, or plain text as the `prompt_column`")
        return source, _options(_cell(table, self.options, row), self.options) if self.options is not None else {}

    def with_sort_key(self, table: pa.Table) -> pa.Table:
        keys = [self._sort_key(table, row) for row in range(table.num_rows)]
        return table.append_column(SORT_KEY, pa.array(keys, pa.large_string()))

    def _sort_key(self, table: pa.Table, row: int) -> str:
        """Keys share a prefix where prompts do, at a quarter of their size."""
        try:
            source, options = self.read(table, row)
            if self.holds_messages:
                # A message's pictures come before its content.
                source = [(it.get("role"), it.get("images"), it) if isinstance(it, Mapping) else it for it in source]
            prompt = [*map(options.get, PREFIX_OPTIONS), source]
            text = json.dumps(prompt, sort_keys=True, ensure_ascii=False, default=_fingerprint).encode(errors="replace")
        except ROW_ERRORS:
            return ""  # The actor reports it.
        return "".join(f"{zlib.crc32(text[start : start + KEY_STEP]):08x}" for start in range(0, len(text), KEY_STEP))


def as_table(block: Any) -> pa.Table:
    """Ray's own conversion fails on the arrays of dicts that pandas has for a Parquet file's lists."""
    if not isinstance(block, pa.Table):
        block = block.copy(deep=False)
        for name, column in block.items():
            if isinstance(column.dtype, TensorDtype) and column.dtype.element_dtype == object:
                block[name] = [np.asarray(cell).tolist() for cell in column]
    return BlockAccessor.for_block(block).to_arrow()


def as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are set, as values that an actor can unpickle without the caller's own classes."""
    return {name: value for name, value in json.loads(dumps(options)).items() if value is not None}


def _fingerprint(picture: Any) -> object:
    content = picture.tobytes() if hasattr(picture, "tobytes") else picture
    return zlib.crc32(content) if isinstance(content, bytes) else str(picture)


def _cell(table: pa.Table, name: str, row: int) -> Any:
    if name not in table.column_names:
        return None
    column = table.column(name)
    return _plain(column[row].as_py(), column.type)


def _plain(value: Any, kind: pa.DataType) -> Any:
    """Undoes what Arrow, NumPy and pandas do to a value. Inside a pickled object, the `kind` stays the column's."""
    # An array of numbers with more dimensions is a picture.
    if isinstance(value, np.generic) or isinstance(value, np.ndarray) and (value.ndim < 2 or value.dtype == object):
        value = value.tolist()
    if isinstance(value, float) and math.isnan(value):
        return None
    if value is not None and pa.types.is_map(kind):
        return {key: _plain(item, kind.item_type) for key, item in value}
    if value is not None and pa.types.is_struct(kind):
        # A struct has the fields of all rows, and pads those that this row lacks.
        fields = {field.name: _plain(value[field.name], field.type) for field in kind}
        return {name: item for name, item in fields.items() if item is not None}
    if isinstance(value, Mapping):
        return {key: _plain(item, kind) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, getattr(kind, "value_type", kind)) for item in value]
    return value


def _parsed(value: Any, name: str, remedy: str) -> Any:
    try:
        return json.loads(value) if isinstance(value, str | bytes) else value
    except ValueError as cause:
        raise InvalidArgumentError(f"`{name}` is text that is not JSON ({cause}); {remedy}") from None


def _options(cell: Any, name: str) -> dict[str, Any]:
    # An empty string is how CSV spells a missing value.
    given = None if isinstance(cell, str) and not cell else _parsed(cell, name, "correct it")
    if not isinstance(given, Mapping | None):
        raise InvalidArgumentError(f"`{name}` is a {type(given).__name__}; give a dict of options, or its JSON text")
    options = {}
    for key, value in (given or {}).items():
        if key in JSON_OPTIONS or key == "tool_choice" and isinstance(value, str) and value.startswith("{"):
            value = _parsed(value, key, "correct it")
        # pandas turns integers into floats if some are missing. Beyond 2**53 that has changed them.
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
            value = int(value)
        if value is not None:
            options[key] = value
    return options
