"""The calls that `Model` and `Engine` share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, Unpack, overload

from . import _native
from ._answer import Answer, Verdict, read_verdict
from ._options import Chat, ChatOptions, GenerateOptions, chat_request, checked, dumps
from ._retrieval import Retrieval
from ._schemas import Schema, T
from ._stream import Stream, agather, gather
from ._tokenizer import Tokenizer, Tokens, well_formed

Prompt: TypeAlias = "str | Tokens"
# Not `Sequence`, since a string is a sequence of strings.
Prompts: TypeAlias = "list[str] | tuple[str, ...] | Sequence[Sequence[int]]"
Chats: TypeAlias = list[str] | tuple[str, ...] | Sequence[Sequence[Mapping[str, Any]]]


class Requests(Retrieval):
    _tokenizer: Tokenizer

    @overload
    def chat(self, messages: Chat, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]) -> Answer[T]: ...
    @overload
    def chat(self, messages: Chats, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]) -> list[Answer[T]]: ...
    def chat(
        self, messages: Any, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]
    ) -> Answer[T] | list[Answer[T]]:
        """Answers a list of messages in OpenAI's shape, or a string from the user. A list of chats is one batch.

        `schema` holds the text to a JSON Schema or a Pydantic type, and `Answer.parsed` is then the object.
        """
        start = self._chats("chat", schema, options)
        return gather([*map(start, messages)]) if _is_batch(messages) else start(messages).result()

    @overload
    async def achat(self, messages: Chat, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]) -> Answer[T]: ...
    @overload
    async def achat(
        self, messages: Chats, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]
    ) -> list[Answer[T]]: ...
    async def achat(
        self, messages: Any, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]
    ) -> Answer[T] | list[Answer[T]]:
        """`chat`, for a coroutine."""
        start = self._chats("achat", schema, options)
        return await agather([*map(start, messages)]) if _is_batch(messages) else await start(messages).aresult()

    @overload
    def generate(
        self, prompt: Prompt, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]
    ) -> Answer[T]: ...
    @overload
    def generate(
        self, prompt: Prompts, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]
    ) -> list[Answer[T]]: ...
    def generate(
        self, prompt: Any, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]
    ) -> Answer[T] | list[Answer[T]]:
        """Continues raw text or token ids. A list of prompts is one batch."""
        start = self._prompts("generate", schema, options)
        return gather([*map(start, prompt)]) if _is_batch(prompt) else start(prompt).result()

    @overload
    async def agenerate(
        self, prompt: Prompt, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]
    ) -> Answer[T]: ...
    @overload
    async def agenerate(
        self, prompt: Prompts, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]
    ) -> list[Answer[T]]: ...
    async def agenerate(
        self, prompt: Any, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]
    ) -> Answer[T] | list[Answer[T]]:
        """`generate`, for a coroutine."""
        start = self._prompts("agenerate", schema, options)
        return await agather([*map(start, prompt)]) if _is_batch(prompt) else await start(prompt).aresult()

    def stream_chat(self, messages: Chat, *, schema: Schema[T] = None, **options: Unpack[ChatOptions]) -> Stream[T]:
        """`chat`, piece by piece."""
        return self._chats("stream_chat", schema, options)(messages)

    def stream(self, prompt: Prompt, *, schema: Schema[T] = None, **options: Unpack[GenerateOptions]) -> Stream[T]:
        """`generate`, piece by piece."""
        return self._prompts("stream", schema, options)(prompt)

    def verify(self, receipt: Mapping[str, Any] | str) -> Verdict:
        """Checks in one pass that the model chooses the tokens of a receipt, which is an object or its JSON."""
        text = well_formed(receipt) if isinstance(receipt, str) else dumps(receipt)
        return read_verdict(self._engine().verify(text))

    def _chats(self, function: str, schema: Schema[T], options: ChatOptions) -> Callable[[Chat], Stream[T]]:
        fields = checked(function, options, ChatOptions, schema)

        def stream(chat: Chat) -> Stream[T]:
            request = chat_request(chat, fields)
            return Stream(lambda: self._engine().chat(request), schema)

        return stream

    def _prompts(self, function: str, schema: Schema[T], options: GenerateOptions) -> Callable[[Prompt], Stream[T]]:
        fields = dumps(checked(function, options, GenerateOptions, schema))

        def submit(text: str) -> _native.Stream:
            engine = self._engine()
            tokens = self._tokenizer._native.encode_prompt(well_formed(text), 0, engine.limit())
            return engine.generate(tokens, fields)

        def stream(prompt: Prompt) -> Stream[T]:
            if isinstance(prompt, str):
                return Stream(lambda: submit(prompt), schema)
            tokens = self._tokenizer._ids(prompt)
            return Stream(lambda: self._engine().generate(tokens, fields), schema)

        return stream


def _is_batch(value: Any) -> bool:
    """Whether its items are whole requests, not messages or token ids. An empty list is an empty batch."""
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__getitem__"):
        return False
    return len(value) == 0 or isinstance(value[0], Sequence) or getattr(value[0], "ndim", 0) > 0
