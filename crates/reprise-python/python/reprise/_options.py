"""The keyword arguments, and their way into JSON.

The schema in `reprise-surface` declares the options and judges their values. These classes only give them types, and a
test holds their names to the schema's.
"""

import difflib
import json
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

from . import _schemas
from ._errors import InvalidArgumentError
from ._pictures import inlined

Message: TypeAlias = Mapping[str, Any]
Chat: TypeAlias = str | Sequence[Message]
StrPath: TypeAlias = str | os.PathLike[str]


class LoadOptions(TypedDict, total=False):
    """The options of `Model`."""

    device: str | None
    threads: int | None
    kv: Literal["f16", "q8_0"] | None
    chat_template: str | None
    mmproj: StrPath | Literal[False] | None
    image_tokens: int | None
    draft_head: StrPath | Literal[False] | None
    adapters: Mapping[str, StrPath] | None


class ContextOptions(TypedDict, total=False):
    """The options of `Context`. Sizes are in bytes."""

    context: int | None
    cache_size: int | None
    batch_size: int | None
    speculation: bool | None


class EngineOptions(ContextOptions, total=False):
    """The options of `Engine`."""

    disk_cache: StrPath | None
    disk_cache_size: int | None


class GenerateOptions(TypedDict, total=False):
    """What to generate. An option that is absent or `None` has the model's own value."""

    adapter: str | None
    max_tokens: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    ignore_eos: bool | None
    n: int | None
    logprobs: int | None
    post_sampling_probs: bool | None
    return_receipt: bool | None
    regex: str | None
    grammar: str | None
    seed: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    typical_p: float | None
    top_n_sigma: float | None
    logit_bias: Mapping[int, float] | Sequence[tuple[int, float]] | None
    repetition_penalty: float | None
    frequency_penalty: float | None
    presence_penalty: float | None
    repeat_last_n: int | None
    dry_multiplier: float | None
    dry_base: float | None
    dry_allowed_length: int | None
    dry_sequence_breakers: Sequence[str] | None
    dry_penalty_last_n: int | None
    xtc_probability: float | None
    xtc_threshold: float | None
    mirostat: Literal[0, 2] | None
    mirostat_tau: float | None
    mirostat_eta: float | None
    negative_prompt: str | Sequence[int] | None
    guidance_scale: float | None


class TemplateOptions(TypedDict, total=False):
    """The options that change a chat's prompt."""

    tools: Sequence[Mapping[str, Any] | Callable[..., object]] | None
    thinking: bool | Mapping[str, Any] | None
    reasoning_effort: str | None
    chat_template_kwargs: Mapping[str, Any] | None


class ChatOptions(GenerateOptions, TemplateOptions, total=False):
    """The options of a chat."""

    tool_choice: Literal["auto", "none", "required"] | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    thinking_budget_tokens: int | None


class EmbedOptions(TypedDict, total=False):
    """The options of `embed`."""

    prompt_name: str | None
    dimensions: int | None
    truncate: bool | None


class RerankOptions(TypedDict, total=False):
    """The options of `rerank`."""

    top_n: int | None
    instruction: str | None
    truncate: bool | None
    max_tokens_per_doc: int | None


def checked(function: str, options: Mapping[str, Any], known: type, schema: object = None) -> dict[str, Any]:
    """Refuses an unknown keyword as Python does, and gives the options the form that the engine reads."""
    for name in options:
        if name not in known.__annotations__:
            close = difflib.get_close_matches(name, known.__annotations__, n=1)
            hint = f". Did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}{hint}")
    fields = dict(options)
    if schema is not None:
        fields["schema"] = _schemas.json_schema(schema)
    if isinstance(tools := fields.get("tools"), Sequence):
        fields["tools"] = [_schemas.tool(tool) for tool in tools]
    if isinstance(biases := fields.get("logit_bias"), Mapping):
        fields["logit_bias"] = {str(token): _bias(bias) for token, bias in biases.items()}
    elif isinstance(biases, list | tuple) and all(isinstance(pair, Sequence) and len(pair) == 2 for pair in biases):
        fields["logit_bias"] = [(token, _bias(bias)) for token, bias in biases]
    return fields


def _bias(bias: object) -> object:
    """JSON has no infinity, so a ban is false."""
    return False if bias == -math.inf else bias


def chat_request(chat: Chat, fields: Mapping[str, Any]) -> str:
    if isinstance(chat, Mapping):
        raise TypeError("a chat is a list of messages, not one message; put it in a list")
    messages = [{"role": "user", "content": chat}] if isinstance(chat, str) else inlined(chat)
    return dumps({"messages": messages, **fields})


def dumps(fields: Mapping[str, Any]) -> str:
    try:
        return json.dumps(fields, default=_plain, allow_nan=False)
    except ValueError as cause:
        raise InvalidArgumentError(f"an argument is wrong: {cause}") from None


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers
        return value.tolist()
    if hasattr(value, "model_dump"):  # the messages of OpenAI's SDK
        return value.model_dump(mode="json", exclude_none=True)
    if isinstance(value, Sequence) and not isinstance(value, bytes | bytearray):
        return list(value)
    raise TypeError(f"an argument holds a {type(value).__name__}, which has no JSON form")
