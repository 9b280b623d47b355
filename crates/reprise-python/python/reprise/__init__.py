"""A local LLM engine that never computes a token twice, and never lets that change the answer.

>>> model = reprise.Model("HuggingFaceTB/SmolLM2-135M-Instruct")
>>> print(model.chat("Why is the sky blue?", temperature=0).text)
"""

from . import _native
from ._answer import Answer, Chunk, Logprob, ToolCall, Usage, Verdict
from ._context import Context
from ._engine import Engine, Stats
from ._errors import (
    ClosedError,
    ContextFullError,
    DeviceError,
    DownloadError,
    Error,
    InvalidArgumentError,
    ModelError,
    ParseError,
    PictureError,
    StateError,
)
from ._model import Model, ModelInfo
from ._options import (
    ChatOptions,
    ContextOptions,
    EmbedOptions,
    EngineOptions,
    GenerateOptions,
    LoadOptions,
    RerankOptions,
)
from ._pictures import Picture
from ._progress import Progress
from ._retrieval import Ranked
from ._stream import Stream
from ._tokenizer import Tokenizer

__version__: str = _native.VERSION

__all__ = [
    "Answer",
    "ChatOptions",
    "Chunk",
    "ClosedError",
    "Context",
    "ContextFullError",
    "ContextOptions",
    "DeviceError",
    "DownloadError",
    "EmbedOptions",
    "Engine",
    "EngineOptions",
    "Error",
    "GenerateOptions",
    "InvalidArgumentError",
    "LoadOptions",
    "Logprob",
    "Model",
    "ModelError",
    "ModelInfo",
    "ParseError",
    "Picture",
    "PictureError",
    "Progress",
    "Ranked",
    "RerankOptions",
    "StateError",
    "Stats",
    "Stream",
    "Tokenizer",
    "ToolCall",
    "Usage",
    "Verdict",
]

# Tracebacks and pickles should name the public module. Dataclasses and TypedDicts resolve their annotations
# through this attribute, so they keep their own.
for _type in (Error, *Error.__subclasses__(), ContextFullError, PictureError):
    _type.__module__ = __name__
