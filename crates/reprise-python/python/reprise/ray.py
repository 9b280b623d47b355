"""Stages for Ray Data. The extra `reprise[ray]` installs what they need.

>>> answers = reprise.ray.chat(ray.data.read_parquet("chats"), "HuggingFaceTB/SmolLM2-135M-Instruct", max_tokens=50)
"""

import logging
import os
from collections.abc import Mapping
from typing import Any, Unpack

try:
    import pyarrow  # noqa: F401
    import ray.data
except ImportError as cause:
    raise ImportError("reprise.ray needs Ray Data; install it with: pip install 'reprise[ray]'") from cause

from ._errors import InvalidArgumentError
from ._options import ChatOptions, EmbedOptions, EngineOptions, LoadOptions, StrPath, checked
from ._ray_actors import Actor, ChatActor, EmbedActor, one_answer
from ._ray_rows import SORT_KEY, Columns, as_json, as_table
from ._schemas import Schema

__all__ = ["chat", "embed"]

# The keywords of `map_batches` that say where an actor runs. The stage sets the others.
_RAY_OPTIONS = (
    "accelerator_type",
    "fallback_strategy",
    "label_selector",
    "memory",
    "num_gpus",
    "resources",
    "runtime_env",
)


def chat(
    dataset: ray.data.Dataset,
    model: StrPath,
    *,
    messages_column: str | None = None,
    prompt_column: str | None = None,
    options_column: str | None = None,
    output_prefix: str = "",
    group_prefixes: bool = True,
    batch_size: int = 64,
    concurrency: int | tuple[int, int] = 1,
    num_cpus: int = 1,
    load_options: LoadOptions | None = None,
    engine_options: EngineOptions | None = None,
    ray_options: Mapping[str, Any] | None = None,
    schema: Schema[Any] = None,
    **options: Unpack[ChatOptions],
) -> ray.data.Dataset:
    """Answers each row, and adds the answer's columns. A bad row gets an `error`, and nulls in the other new columns.

    A chat is in `messages_column`, by default "messages", as a list or as JSON text. With `prompt_column`, it is that
    text from the user. `schema` and `options` are those of `Model.chat`, and a row's `options_column` overrides them.

    Each of `concurrency` actors loads the model once, and runs `batch_size` rows together on `num_cpus` threads.
    `group_prefixes` sorts the rows first, so that those with a shared prefix meet in a batch.
    """
    if messages_column is not None and prompt_column is not None:
        raise TypeError("chat() takes `messages_column` or `prompt_column`; leave one out")
    defaults = as_json(checked("chat", options, ChatOptions, schema))
    one_answer(defaults)
    source = next(it for it in (prompt_column, messages_column, "messages") if it is not None)
    columns = Columns(source, options_column, output_prefix, holds_messages=prompt_column is None)
    resources = _resources(batch_size, concurrency, num_cpus, ray_options)
    arguments = _actor_arguments(model, num_cpus, load_options, engine_options) | {"defaults": defaults}
    return _add_stage(dataset, ChatActor, columns, arguments, resources, group_prefixes)


def embed(
    dataset: ray.data.Dataset,
    model: StrPath,
    *,
    text_column: str = "text",
    options_column: str | None = None,
    output_prefix: str = "",
    group_prefixes: bool = True,
    batch_size: int = 64,
    concurrency: int | tuple[int, int] = 1,
    num_cpus: int = 1,
    load_options: LoadOptions | None = None,
    engine_options: EngineOptions | None = None,
    ray_options: Mapping[str, Any] | None = None,
    **options: Unpack[EmbedOptions],
) -> ray.data.Dataset:
    """Adds the `embedding` of each row's text or token ids. A bad row gets an `error` instead.

    `options` are those of `Model.embed`. The other keywords are as for `chat`.
    """
    defaults = as_json(checked("embed", options, EmbedOptions))
    columns = Columns(text_column, options_column, output_prefix, holds_messages=False)
    resources = _resources(batch_size, concurrency, num_cpus, ray_options)
    arguments = _actor_arguments(model, num_cpus, load_options, engine_options) | {"defaults": defaults}
    return _add_stage(dataset, EmbedActor, columns, arguments, resources, group_prefixes)


def _resources(
    batch_size: int, concurrency: int | tuple[int, int], num_cpus: int, ray_options: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The keywords for `map_batches`."""
    is_range = isinstance(concurrency, tuple | list) and len(concurrency) == 2
    bounds: Any = concurrency if is_range else (concurrency, concurrency)
    for name, count in [("batch_size", batch_size), ("num_cpus", num_cpus), *(("concurrency", it) for it in bounds)]:
        if type(count) is not int or count < 1:
            raise InvalidArgumentError(f"`{name}` is {count!r}; give a whole number of at least 1")
    if bounds[0] > bounds[1]:
        raise InvalidArgumentError(f"`concurrency` is {concurrency!r}; give the least number of actors first")
    for name in ray_options or {}:
        if name not in _RAY_OPTIONS:
            raise TypeError(f"`ray_options` has {name!r}; it takes only {', '.join(_RAY_OPTIONS)}")
    pool = ray.data.ActorPoolStrategy(min_size=bounds[0], max_size=bounds[1])
    return {"batch_size": batch_size, "compute": pool, "num_cpus": num_cpus, **(ray_options or {})}


def _actor_arguments(
    model: StrPath, num_cpus: int, load_options: LoadOptions | None, engine_options: EngineOptions | None
) -> dict[str, Any]:
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"each actor loads the model, so give its name or path, not a {type(model).__name__}")
    return {
        "model": os.fspath(model),
        # A model's own default is every core of the machine, which the actors would fight over.
        "load_options": {"threads": num_cpus} | as_json(checked("Model", load_options or {}, LoadOptions)),
        "engine_options": as_json(checked("Engine", engine_options or {}, EngineOptions)),
    }


def _add_stage(
    dataset: ray.data.Dataset,
    actor: type[Actor],
    columns: Columns,
    arguments: dict[str, Any],
    resources: dict[str, Any],
    group_prefixes: bool,
) -> ray.data.Dataset:
    if not isinstance(dataset, ray.data.Dataset):
        raise TypeError(f"expected a Ray Dataset, not a {type(dataset).__name__}; make one with ray.data.from_items")
    # To fetch a schema would run the stages before this one, so without one each block is checked instead.
    if (known := dataset.schema(fetch_if_missing=False)) is not None and known.names:
        columns.check(known.names, actor.OUTPUT.names)
        columns.are_known = True
    if group_prefixes:
        dataset = _grouped(dataset, actor, columns, resources["batch_size"])
        if _leaves_no_cpu(resources):
            # Ray starts the actors with the job, and the sort would then wait for a CPU for ever.
            logging.getLogger("reprise").warning("the actors will take every CPU, so the rows are sorted now")
            dataset = dataset.materialize()
    return dataset.map_batches(
        actor,
        fn_constructor_kwargs=arguments | {"columns": columns},
        batch_format=None,
        udf_modifying_row_count=False,
        **resources,
    )


def _grouped(dataset: ray.data.Dataset, actor: type[Actor], columns: Columns, batch_size: int) -> ray.data.Dataset:
    def add_sort_key(block: Any) -> Any:
        table = as_table(block)
        columns.check(table.column_names, actor.OUTPUT.names)
        return columns.with_sort_key(table)

    keyed = dataset.map_batches(add_sort_key, batch_size=None, batch_format=None, udf_modifying_row_count=False)
    # A block is what one actor gets, and what is done again if it dies.
    return keyed.sort(SORT_KEY).repartition(target_num_rows_per_block=batch_size, strict=True)


def _leaves_no_cpu(resources: Mapping[str, Any]) -> bool:
    taken = resources["compute"].min_size * resources["num_cpus"]
    return bool(ray.is_initialized() and ray.cluster_resources().get("CPU", 0) < taken + 1)
