"""A loaded model."""

import json
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from . import _native
from ._answer import record
from ._errors import InvalidArgumentError
from ._options import ContextOptions, LoadOptions, StrPath, checked, dumps
from ._progress import Progress, reporting
from ._requests import Requests
from ._tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    """Facts about a loaded model."""

    path: Path
    format: str
    architecture: str
    generates: bool = True
    embedding_size: int | None = None
    reranks: bool = False
    vision_encoder: Path | None = None
    """If the model reads pictures, the folder or mmproj file with its encoder."""
    parameters: int
    tensor_bytes: dict[str, int]
    resident_bytes: int = 0
    expert_cache_bytes: int | None = None
    """If its experts stream from disk, the part of `resident_bytes` that caches them."""
    draft_head: Path | None = None
    adapters: list[str] = field(default_factory=list)
    adapter_bytes: int = 0
    cache_bytes_per_token: int
    vocab_size: int
    max_context: int
    layers: int
    hidden_size: int
    device: str


class Model(Requests):
    """Weights and a tokenizer, from a hub id, `owner/repo:Q4_K_M`, a folder or a `.gguf` file.

    Its requests run on an engine of its own, so they share one cache. Any thread may use it.

    `progress` is a function to call as files are downloaded or quantised, or says whether to draw that on stderr.
    The default draws if stderr is a terminal.
    """

    def __init__(
        self,
        model: StrPath,
        *,
        progress: Callable[[Progress], object] | bool | None = None,
        **options: Unpack[LoadOptions],
    ) -> None:
        self._name = os.fspath(model)
        fields = dumps(checked("Model", options, LoadOptions))
        with reporting(progress) as report:
            self._native = _native.Model(self._name, fields, report)
        info = json.loads(self._native.info())
        paths = {key: Path(info[key]) for key in ("path", "vision_encoder", "draft_head") if info[key] is not None}
        self._info = record(ModelInfo, info | paths)
        self._tokenizer = Tokenizer(self._native, info["vocab_size"], info["end_tokens"])
        self._own_engine: _native.Engine | None = None
        self._lock = threading.Lock()

    @property
    def info(self) -> ModelInfo:
        """Its sizes and number types."""
        return self._info

    @property
    def tokenizer(self) -> Tokenizer:
        """Its tokenizer and chat template."""
        return self._tokenizer

    def close(self) -> None:
        """Ends its requests and frees its memory. Open contexts and engines keep the weights, and go on working."""
        self._native.close()
        if self._own_engine:
            self._own_engine.close()

    def __repr__(self) -> str:
        return f"<reprise.Model {self._name!r}: {self._info.architecture}, {self._info.parameters:,} parameters>"

    def _engine(self) -> _native.Engine:
        # First, since a forked process may have inherited the lock held.
        self._native.check()
        with self._lock:
            self._own_engine = self._own_engine or _native.Engine(self._native, "{}", None)
            return self._own_engine


def native_models(
    model: Model, draft: Model | None, options: ContextOptions
) -> tuple[_native.Model, _native.Model | None]:
    if draft and options.get("speculation") is False:
        raise InvalidArgumentError("a draft is for speculation; leave out `draft` or `speculation=False`")
    for given in (model, draft) if draft else (model,):
        if not isinstance(given, Model):
            raise TypeError(f"expected a Model, not a {type(given).__name__}; load one with reprise.Model")
    return model._native, draft._native if draft else None
