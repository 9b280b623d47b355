"""What a request gives."""

import json
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar, cast

from . import _schemas
from ._schemas import T

R = TypeVar("R")


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Counts of tokens. The cached ones are among the prompt's, and the reasoning's among the completion's."""

    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int


@dataclass(frozen=True, kw_only=True)
class ToolCall:
    """A call of a tool. Its result is a message with the role `tool`, and `id` as its `tool_call_id`."""

    id: str
    name: str
    arguments_json: str

    @property
    def arguments(self) -> dict[str, Any]:
        """Raises `ParseError` if the call was cut off."""
        return cast(dict[str, Any], _schemas.parse(self.arguments_json))


@dataclass(frozen=True, kw_only=True)
class Logprob:
    """A generated token, with the model's own log-probability, and the likeliest ids in its place, best first."""

    id: int
    text: str
    logprob: float
    alternatives: dict[int, float]


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """A piece of an answer. One of its texts is set, and the pieces of each text join to the whole."""

    text: str = ""
    reasoning: str = ""
    tool_name: str = ""
    """A call begins."""
    arguments_json: str = ""
    """More of the latest call's arguments."""
    choice: int = field(default=0, repr=False)
    """Which of the `n` answers it belongs to."""


@dataclass(frozen=True, kw_only=True)
class Answer(Generic[T]):
    """A chat's answer or a prompt's continuation. If `n` asked for several, this is the first of them."""

    text: str
    reasoning: str
    tool_calls: list[ToolCall]
    finish_reason: Literal["stop", "length", "tool_calls", "cancelled"]
    usage: Usage
    seed: int = field(compare=False)
    tokens: list[int] = field(repr=False)
    logprobs: list[Logprob] = field(repr=False)
    """Empty unless they were asked for."""
    message: dict[str, Any] = field(repr=False)
    """The assistant's turn, to append to the messages."""
    receipt: dict[str, Any] | None = field(default=None, repr=False, compare=False)
    """All that decided it, for `verify`, if `return_receipt` asked for that and it has ended."""
    _schema: object = field(repr=False, compare=False)
    _other_choices: "tuple[Answer[T], ...]" = field(default=(), repr=False)

    @property
    def choices(self) -> "list[Answer[T]]":
        """All `n` answers, starting with this one."""
        return [self, *self._other_choices]

    @cached_property
    def parsed(self) -> T:
        """The text as an instance of the schema's type, or else as JSON. Raises `ParseError` if it is not."""
        return cast(T, _schemas.parse(self.text, self._schema))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What `verify` found. It is true if the model chooses each of the receipt's tokens."""

    verified: bool
    message: str
    text: str | None = None
    """If it is verified, the tokens' text, with any reasoning and calls as the model wrote them."""
    complete: bool = False
    """Whether the model also ends the answer there."""
    index: int | None = None
    """The first token of the answer that the model does not choose."""
    part: str | None = None
    """The part of the fingerprint that differs."""

    def __bool__(self) -> bool:
        return self.verified

    def __str__(self) -> str:
        return self.message


def read_verdict(text: str) -> Verdict:
    verdict = json.loads(text)
    return Verdict(**{wanted.name: verdict[wanted.name] for wanted in fields(Verdict) if wanted.name in verdict})


def record(kind: type[R], values: dict[str, Any]) -> R:
    """A dataclass, from JSON that may have more fields."""
    return kind(**{wanted.name: values[wanted.name] for wanted in fields(cast(Any, kind))})


def read_chunk(text: str) -> Chunk:
    piece = json.loads(text)
    return Chunk(choice=piece["choice"], **{piece["kind"]: piece["text"]})


def read_answer(text: str, schema: object) -> Answer[Any]:
    return _read_choice(json.loads(text), schema)


def _read_choice(answer: dict[str, Any], schema: object) -> Answer[Any]:
    answer.update(
        tool_calls=[record(ToolCall, call | {"arguments_json": call["arguments"]}) for call in answer["tool_calls"]],
        logprobs=[record(Logprob, it | {"alternatives": dict(it["alternatives"])}) for it in answer["logprobs"]],
        finish_reason=answer["finish_reason"] or "cancelled",
        usage=record(Usage, answer["usage"]),
        receipt=answer.get("receipt"),
        _schema=schema,
        _other_choices=tuple(_read_choice(other, schema) for other in answer.get("choices", [])[1:]),
    )
    return record(Answer, answer)
