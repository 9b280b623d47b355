"""Embedding and reranking."""

import json
import logging
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

from . import _native
from ._closing import Closing
from ._options import EmbedOptions, RerankOptions, checked, dumps
from ._tokenizer import Tokens

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Ranked:
    """A document's index in the request, its score from 0 to 1, and whether it was cut to fit."""

    index: int
    score: float
    truncated: bool


class Retrieval(Closing):
    @abstractmethod
    def _engine(self) -> _native.Engine: ...

    def embed(self, texts: "str | Iterable[str | Tokens]", **options: Unpack[EmbedOptions]) -> "NDArray[np.float32]":
        """The vector of one text, or a row for each of several texts or lists of token ids.

        With `truncate=True`, the logger `reprise` gets a warning that says which texts were cut.
        """
        import numpy as np

        items = [texts] if isinstance(texts, str) else _listed("texts", texts)
        request = dumps({"input": items, **checked("embed", options, EmbedOptions)})
        values, usage = self._engine().embed(request)
        if truncated := json.loads(usage)["truncated"]:
            logging.getLogger("reprise").warning("%d texts were cut to fit, from %s on", len(truncated), truncated[:10])
        vectors = np.frombuffer(values, dtype=np.float32)
        return vectors if isinstance(texts, str) else vectors.reshape(len(items), -1)

    def rerank(self, query: str, documents: Iterable[str], **options: Unpack[RerankOptions]) -> list[Ranked]:
        """Scores each document for the query, and lists the best first."""
        fields = checked("rerank", options, RerankOptions)
        request = dumps({"query": query, "documents": _listed("documents", documents), **fields})
        ranking = json.loads(self._engine().rerank(request))
        truncated = set(ranking["usage"]["truncated"])
        return [Ranked(**result, truncated=result["index"] in truncated) for result in ranking["results"]]


def _listed(name: str, items: Iterable[Any]) -> list[Any]:
    if isinstance(items, str | bytes | Mapping):
        raise TypeError(f"{name} must be a list of texts, not a {type(items).__name__}")
    return list(items)
