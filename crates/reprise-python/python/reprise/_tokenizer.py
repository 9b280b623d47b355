"""Between text and token ids."""

import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, SupportsIndex, TypeAlias, Unpack

from . import _native
from ._errors import InvalidArgumentError
from ._options import Chat, TemplateOptions, chat_request, checked

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Tokens: TypeAlias = "Sequence[int] | NDArray[np.integer]"


def well_formed(text: str) -> str:
    """The text with U+FFFD for each half of a surrogate pair, which UTF-8 cannot hold."""
    return text if str.isascii(text) else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class Tokenizer:
    """A model's tokenizer and chat template: `Model.tokenizer`. Its `len` is the number of token ids."""

    def __init__(self, native: _native.Model, size: int, end_tokens: Iterable[int]) -> None:
        self._native = native
        self._size = size
        self._end_tokens = tuple(end_tokens)

    @property
    def end_tokens(self) -> tuple[int, ...]:
        """Every token that ends the model's turn."""
        return self._end_tokens

    def encode(self, text: str) -> list[int]:
        """Encodes a raw prompt: BOS is added if the model wants it, and special tokens' spellings become those."""
        return self._native.encode(well_formed(text))

    def encode_fragment(self, text: str) -> list[int]:
        """Encodes text that continues other text, so with no BOS."""
        return self._native.encode_fragment(well_formed(text))

    def encode_plain(self, text: str) -> list[int]:
        """The same for untrusted text: special tokens' spellings stay text."""
        return self._native.encode_plain(well_formed(text))

    def encode_chat(self, messages: Chat, **options: Unpack[TemplateOptions]) -> list[int]:
        """The tokens that a chat's answer continues. A picture's are placeholders, which serve for counting only."""
        return self._native.encode_chat(chat_request(messages, checked("encode_chat", options, TemplateOptions)))

    def render_chat(self, messages: Chat, **options: Unpack[TemplateOptions]) -> str:
        """Their text, for display."""
        return self._native.render_chat(chat_request(messages, checked("render_chat", options, TemplateOptions)))

    def decode(self, tokens: Tokens) -> str:
        """Decodes a whole text, with special tokens spelt out and invalid bytes as U+FFFD."""
        return self._native.decode(self._ids(tokens))

    def token_bytes(self, token: SupportsIndex) -> bytes:
        """The bytes that a token stands for, which may be part of a character."""
        return self._native.token_bytes(*self._ids([token]))

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"<reprise.Tokenizer of {self._size} tokens>"

    def _share(self) -> "Tokenizer":
        """A copy that goes on working when the model is closed."""
        return Tokenizer(self._native.share(), self._size, self._end_tokens)

    def _ids(self, tokens: Iterable[SupportsIndex]) -> list[int]:
        if isinstance(tokens, bytes | bytearray):
            raise TypeError("bytes are neither text nor token ids; decode them first")
        ids = [operator.index(token) for token in tokens]
        for token in ids:
            if not 0 <= token < self._size:
                problem = f"token {token} is not in the vocabulary of {self._size}"
                raise InvalidArgumentError(f"{problem}; use this model's tokenizer")
        return ids
