"""Many requests on one cache."""

import json
import weakref
from dataclasses import dataclass
from typing import Unpack

from . import _native
from ._answer import record
from ._model import Model, native_models
from ._options import EngineOptions, checked, dumps
from ._requests import Requests


@dataclass(frozen=True, kw_only=True)
class Stats:
    """An engine's requests and cache after its latest step, and its totals of tokens."""

    waiting: int
    running: int
    cache_bytes: int
    cache_size: int
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    computed_tokens: int
    encoded_tokens: int = 0
    """Tokens of pictures that the vision encoder has made."""
    expert_hits: int = 0
    """If the model's experts stream from disk, the times that a step found one in memory."""
    expert_misses: int = 0


class Engine(Requests):
    """Batches requests from any thread or task, on a cache of its own. Each gets what it would get alone.

    It has the calls of `Model`, and adds limits, a disk cache, and a smaller `draft` model that drafts tokens.
    """

    def __init__(self, model: Model, *, draft: Model | None = None, **options: Unpack[EngineOptions]) -> None:
        target, drafter = native_models(model, draft, options)
        self._native = _native.Engine(target, dumps(checked("Engine", options, EngineOptions)), drafter)
        self._model = model
        self._tokenizer = model.tokenizer._share()
        self._limit = self._native.limit()
        if options.get("disk_cache"):
            # Dropping it would not wait for the last writes, and nor would the interpreter's exit.
            weakref.finalize(self, self._native.close)

    @property
    def model(self) -> Model:
        """The model that it runs."""
        return self._model

    @property
    def limit(self) -> int:
        """The most tokens in a prompt and its answer."""
        return self._limit

    def stats(self) -> Stats:
        """Its load and totals."""
        return record(Stats, json.loads(self._native.stats()))

    def close(self) -> None:
        """Ends its requests with `ClosedError`, writes the disk cache and frees its memory."""
        self._native.close()
        self._tokenizer._native.close()

    def __repr__(self) -> str:
        return f"<reprise.Engine of {self._model._name!r}, up to {self._limit} tokens>"

    def _engine(self) -> _native.Engine:
        return self._native
