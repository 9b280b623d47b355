"""One sequence, step by step."""

import contextlib
import json
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack

from . import _native
from ._answer import Answer
from ._closing import Closing
from ._errors import ClosedError, InvalidArgumentError
from ._model import Model, native_models
from ._options import Chat, ChatOptions, ContextOptions, GenerateOptions, Message, StrPath, chat_request, checked, dumps
from ._pictures import inlined
from ._requests import Prompt
from ._schemas import Schema, T
from ._stream import Stream
from ._tokenizer import Tokenizer, well_formed

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Context(Closing):
    """A sequence of tokens, and a cache of all that was computed for it and its forks. Its `len` is in tokens.

    Work is lazy: `append` only records, and whatever needs a result computes just the tokens that the cache
    lacks. Calls from several threads take turns.
    """

    def __init__(self, model: Model, *, draft: Model | None = None, **options: Unpack[ContextOptions]) -> None:
        target, drafter = native_models(model, draft, options)
        self._model = model
        fields = dumps(checked("Context", options, ContextOptions))
        self._adopt(_native.Context(target, fields, drafter), model.tokenizer)

    def _adopt(self, native: _native.Context, tokenizer: Tokenizer) -> None:
        self._native = native
        self._tokenizer = tokenizer._share()
        self._lock = threading.RLock()

    @property
    def model(self) -> Model:
        """The model that it runs."""
        return self._model

    @property
    def limit(self) -> int:
        """The most tokens that it can hold."""
        return self._native.limit

    @property
    def tokens(self) -> list[int]:
        """A copy of the tokens recorded."""
        with self._turn():
            return self._native.tokens()

    def append(self, prompt: Prompt) -> None:
        """Records text or token ids, and computes nothing. Text gets a BOS only in an empty context."""
        with self._turn():
            self._native.append(self._encode(prompt))

    def rewind(self, length: int = 0) -> None:
        """Goes back to the first `length` tokens. The rest stay cached."""
        if length < 0:
            raise InvalidArgumentError(f"cannot rewind to {length} tokens; count from the start, with len(context)")
        with self._turn():
            self._native.rewind(length)

    def fork(self) -> Self:
        """A second context with the same tokens. The two share their cache, and copy a page only to write to it."""
        fork = object.__new__(type(self))
        with self._turn():
            vars(fork).update(vars(self))
            fork._adopt(self._native.fork(), self._tokenizer)
        return fork

    __copy__ = fork

    def set_adapter(self, name: str | None) -> None:
        """Runs with one of the model's adapters from now on, or with `None` as the base model. The tokens stay."""
        with self._turn():
            self._native.set_adapter(name)

    def process(self) -> int:
        """Computes the state of the pending tokens, and returns how many of them the cache lacked."""
        return self.process_all([self])

    @staticmethod
    def process_all(contexts: Iterable["Context"]) -> int:
        """Processes forks of one context together, which reads the weights once for all of them."""
        contexts = sorted(contexts, key=id)
        with contextlib.ExitStack() as turns:
            for context in contexts:
                turns.enter_context(context._turn())
            return _native.Context.process([context._native for context in contexts])

    def logits(self) -> "NDArray[np.float32]":
        """The logits of the next token, in a new array."""
        with self._turn():
            return _array(self._native.logits())

    def feed(self, prompt: Prompt) -> "NDArray[np.float32]":
        """Appends text or token ids, and returns a row of logits after each token. These tokens always run."""
        with self._turn():
            return _array(self._native.feed(self._encode(prompt))).reshape(-1, len(self._tokenizer))

    def score(self, continuation: Prompt) -> "NDArray[np.float32]":
        """The log-probability of each token of `continuation`, if it came next. The context stays as it is."""
        with self._turn():
            return _array(self._native.score(self._encode(continuation)))

    def generate(self, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]) -> Answer[T]:
        """Generates tokens and records them. Those before a Ctrl-C stay."""
        return self._result(self._stream(dumps(checked("generate", options, GenerateOptions, schema)), schema))

    def stream(self, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]) -> Stream[T]:
        """`generate`, piece by piece. The context holds exactly the tokens that have been read.

        Any other call on the context, except `len` and `tokens`, closes the stream.
        """
        return self._stream(dumps(checked("stream", options, GenerateOptions, schema)), schema)

    def chat(self, messages: Chat, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]) -> Answer[T]:
        """Replaces the tokens with a chat's prompt, and answers it as `Model.chat` does.

        Only what the cache lacks is computed, so send the whole conversation each time.
        """
        request = chat_request(messages, checked("chat", options, ChatOptions, schema))
        return self._result(self._stream(request, schema))

    def stream_chat(self, messages: Chat, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]) -> Stream[T]:
        """`chat`, piece by piece, on the same terms as `stream`."""
        return self._stream(chat_request(messages, checked("stream_chat", options, ChatOptions, schema)), schema)

    def save(self, path: StrPath, messages: Sequence[Message] = ()) -> None:
        """Writes the tokens and their state to a file, with the messages that they stand for."""
        with self._turn():
            self._native.save(path, dumps({"messages": inlined(messages)}))

    def load(self, path: StrPath) -> list[dict[str, Any]]:
        """Replaces the tokens with those of a saved file, and returns its messages."""
        with self._turn():
            return list(json.loads(self._native.load(path)))

    def close(self) -> None:
        """Frees its pages, and with its last fork the cache."""
        self._native.close()
        self._tokenizer._native.close()

    def __len__(self) -> int:
        with self._turn():
            return self._native.length()

    def __repr__(self) -> str:
        try:
            return f"<reprise.Context of {self._model._name!r}, {len(self)} of {self.limit} tokens>"
        except ClosedError:
            return f"<reprise.Context of {self._model._name!r}, closed>"

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        # First, since a forked process may have inherited the lock held.
        self._native.check()
        with self._lock:
            yield

    def _encode(self, prompt: Prompt) -> list[int]:
        if not isinstance(prompt, str):
            return self._tokenizer._ids(prompt)
        return self._tokenizer._native.encode_prompt(well_formed(prompt), len(self), self.limit)

    def _stream(self, request: str, schema: Schema[T]) -> Stream[T]:
        def submit() -> _native.Stream:
            with self._turn():
                return self._native.generate(request)

        return Stream(submit, schema)

    def _result(self, stream: Stream[T]) -> Answer[T]:
        with self._turn():
            answer = stream.result()
        if answer.finish_reason == "cancelled":
            raise ClosedError("the context was closed while it generated; make a new one")
        return answer


def _array(buffer: bytearray) -> "NDArray[np.float32]":
    # NumPy is slow to import and starts threads, and a chat does not need it.
    import numpy as np

    return np.frombuffer(buffer, dtype=np.float32)
