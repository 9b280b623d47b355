"""The actors of `reprise.ray`. Each loads the model once, and answers batches on one engine."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyarrow as pa

from ._answer import Answer
from ._engine import Engine
from ._errors import InvalidArgumentError
from ._model import Model
from ._options import EmbedOptions, checked, dumps
from ._ray_rows import ROW_ERRORS, SORT_KEY, Columns, as_table
from ._tokenizer import well_formed

# Waits for a request that has started, and gives its values for the new columns.
Pending: TypeAlias = Callable[[], dict[str, Any]]

FORMATS = {"schema", "regex", "grammar"}
TOOL_CALL = pa.struct({"id": pa.string(), "name": pa.string(), "arguments_json": pa.string()})
ALTERNATIVE = pa.struct({"id": pa.int32(), "logprob": pa.float64()})
LOGPROB = pa.struct(
    {"id": pa.int32(), "text": pa.string(), "logprob": pa.float64(), "alternatives": pa.list_(ALTERNATIVE)}
)
# The most texts that wait in the engine at once, which is plenty to fill its steps.
EMBEDDING_THREADS = 128


class Actor(ABC):
    OUTPUT: ClassVar[pa.Schema]
    """The new columns. Their types are declared, since a block of errors would give Arrow nothing to infer from."""

    def __init__(
        self,
        model: str,
        load_options: dict[str, Any],
        engine_options: dict[str, Any],
        defaults: dict[str, Any],
        columns: Columns,
    ) -> None:
        self._engine = Engine(Model(model, progress=False, **load_options), **engine_options)
        self._defaults = defaults
        self._columns = columns
        try:
            self._try_defaults()
        except InvalidArgumentError as cause:
            # Otherwise the job would run to its end, with this error in every row.
            raise InvalidArgumentError(f"the stage cannot run {model} with its options: {cause}") from None

    def __call__(self, block: Any) -> pa.Table:
        batch = as_table(block)
        if SORT_KEY in batch.column_names:
            batch = batch.drop_columns(SORT_KEY)
        self._columns.check(batch.column_names, self.OUTPUT.names)
        started = [self._start_row(batch, row) for row in range(batch.num_rows)]
        results = [_outcome(pending) for pending in started]
        for field in self.OUTPUT:
            values = pa.array([result.get(field.name) for result in results], field.type)
            batch = batch.append_column(self._columns.output_prefix + field.name, values)
        return batch

    def _start_row(self, batch: pa.Table, row: int) -> Pending:
        try:
            return self._start(*self._columns.read(batch, row))
        except ROW_ERRORS as error:
            failure = _failure(error)
            return lambda: failure

    @abstractmethod
    def _try_defaults(self) -> None:
        """Has the engine judge the stage's options, and whether the model serves this stage."""

    @abstractmethod
    def _start(self, source: Any, options: dict[str, Any]) -> Pending: ...


class ChatActor(Actor):
    OUTPUT = pa.schema(
        {
            "generated_text": pa.string(),
            "generated_tokens": pa.list_(pa.int32()),
            "reasoning": pa.string(),
            "tool_calls": pa.list_(TOOL_CALL),
            "logprobs": pa.list_(LOGPROB),
            "finish_reason": pa.string(),
            "seed": pa.int64(),
            "receipt": pa.large_string(),
            "prompt_tokens": pa.int64(),
            "cached_tokens": pa.int64(),
            "completion_tokens": pa.int64(),
            "reasoning_tokens": pa.int64(),
            "error": pa.string(),
        }
    )

    def _try_defaults(self) -> None:
        options = dict(self._defaults)
        if self._columns.options is not None and "tools" not in options:
            # It is about tools that only the rows have.
            choice = options.get("tool_choice")
            if choice == "required" or isinstance(choice, Mapping):
                del options["tool_choice"]
        with self._engine.stream_chat("Hi", **options) as stream:
            stream._start()

    def _start(self, source: Any, options: dict[str, Any]) -> Pending:
        if self._columns.holds_messages and not isinstance(source, list):
            raise TypeError(f"`{self._columns.source}` is a {type(source).__name__}; give a list of messages")
        if not self._columns.holds_messages and not isinstance(source, str):
            raise TypeError(f"`{self._columns.source}` is a {type(source).__name__}; give a string")
        one_answer(options)
        # A request has one format, so the row's replaces the stage's.
        replaced = FORMATS if FORMATS & options.keys() else set()
        defaults = {name: value for name, value in self._defaults.items() if name not in replaced}
        stream = self._engine.stream_chat(source, **(defaults | options))
        stream._start()
        return lambda: _answer_columns(stream.result())


class EmbedActor(Actor):
    OUTPUT = pa.schema(
        {
            "embedding": pa.list_(pa.float32()),
            "truncated": pa.bool_(),
            "prompt_tokens": pa.int64(),
            "cached_tokens": pa.int64(),
            "error": pa.string(),
        }
    )

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        # A call for each row gives each its own error and usage. The engine batches calls from all threads.
        self._threads = ThreadPoolExecutor(EMBEDDING_THREADS, "reprise-embed")

    def _try_defaults(self) -> None:
        self._embed("a", {})

    def _start(self, source: Any, options: dict[str, Any]) -> Pending:
        return self._threads.submit(self._embed, source, options).result

    def _embed(self, source: Any, options: dict[str, Any]) -> dict[str, Any]:
        fields = checked("embed", self._defaults | options, EmbedOptions)
        values, usage_json = self._engine._engine().embed(dumps({"input": [source], **fields}))
        usage: dict[str, Any] = json.loads(usage_json)
        return usage | {"embedding": np.frombuffer(values, np.float32), "truncated": bool(usage["truncated"])}


def one_answer(options: Mapping[str, Any]) -> None:
    if options.get("n", 1) != 1:
        raise InvalidArgumentError("a row has one answer, so `n` must be 1; repeat the row with other seeds instead")


def _outcome(pending: Pending) -> dict[str, Any]:
    try:
        return pending()
    except ROW_ERRORS as error:
        return _failure(error)


def _failure(error: Exception) -> dict[str, Any]:
    return {"error": well_formed(f"{type(error).__name__}: {error}")}


def _answer_columns(answer: Answer[Any]) -> dict[str, Any]:
    return asdict(answer.usage) | {
        "generated_text": answer.text,
        "generated_tokens": answer.tokens,
        "reasoning": answer.reasoning,
        "tool_calls": [asdict(call) for call in answer.tool_calls],
        "logprobs": [vars(it) | {"alternatives": list(it.alternatives.items())} for it in answer.logprobs],
        "finish_reason": answer.finish_reason,
        "receipt": answer.receipt and json.dumps(answer.receipt),
        # Signed, since Ray and many file formats cannot carry a larger integer. The engine takes either spelling.
        "seed": (answer.seed + 2**63) % 2**64 - 2**63,
    }
