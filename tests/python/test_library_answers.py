"""Chats and continuations, against transformers' stored answers."""

import json
import math
import pickle
import re
from types import MappingProxyType
from typing import Literal

import jsonschema
import numpy as np
import pydantic
import pytest
import reprise
from library import CHATS, GREEDY, smol, tiny


class City(pydantic.BaseModel):
    name: Literal["Oslo", "Paris"]
    is_capital: bool


def weather(city: Literal["Oslo", "Paris"]) -> str:
    """Tells the weather in a city."""
    return f"rain in {city}"


@pytest.mark.parametrize("case", CHATS, ids=range(len(CHATS)))
def test_a_chat_gives_transformers_answer(case):
    assert smol().tokenizer.encode_chat(case["messages"]) == case["prompt"]
    answer = smol().chat(case["messages"], logprobs=2, **GREEDY)
    assert (answer.text, str(answer), answer.tokens) == (case["text"], case["text"], case["tokens"])
    assert answer.finish_reason == ("stop" if case["tokens"][-1] in smol().tokenizer.end_tokens else "length")
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(case["prompt"]), len(case["tokens"]))
    assert [token.logprob for token in answer.logprobs] == pytest.approx(case["logprobs"], abs=0.01)
    for token in answer.logprobs:
        assert len(token.alternatives) == 2 and next(iter(token.alternatives.items())) == (token.id, token.logprob)
    assert pickle.loads(pickle.dumps(answer)) == answer


def test_a_list_is_one_batch_in_order():
    texts = [case["text"] for case in CHATS]
    assert [answer.text for answer in smol().chat([case["messages"] for case in CHATS], **GREEDY)] == texts
    with reprise.Engine(smol(), context=2048) as engine:
        engine.generate([[5, 6, 7], [5, 6, 7, 8]], max_tokens=0)
        assert engine.stats().computed_tokens <= 4
    assert smol().chat([]) == smol().generate([]) == []


def test_prompts_are_text_or_tokens_in_any_container():
    model, options = tiny(), {"temperature": np.float32(0), "max_tokens": np.int64(5)}
    ids = model.tokenizer.encode("Hello there")
    alone = model.generate("Hello there", **options).tokens
    assert [model.generate(prompt, **options).tokens for prompt in (ids, tuple(ids), np.array(ids))] == [alone] * 3
    for batch in (["Hello there", ids], np.array([ids, ids])):
        assert [answer.tokens for answer in model.generate(batch, **options)] == [alone] * 2
    message = MappingProxyType({"role": "user", "content": "Hi"})
    assert model.chat("Hi", **options).tokens == model.chat((message,), **options).tokens


def test_the_next_turn_reuses_the_cache():
    messages = list(CHATS[1]["messages"])
    first = smol().chat(messages, **GREEDY)
    second = smol().chat([*messages, first.message, {"role": "user", "content": "And Spain?"}], max_tokens=1)
    assert second.usage.cached_tokens >= first.usage.prompt_tokens + first.usage.completion_tokens - 1


def test_a_stream_joins_to_the_answer():
    stream = smol().stream_chat(CHATS[1]["messages"], **GREEDY)
    pieces = [chunk.text for chunk in stream]
    assert len(pieces) > 1 and "".join(pieces) == stream.result().text == CHATS[1]["text"]
    assert list(stream) == []
    assert "".join(chunk.text for chunk in smol().stream(CHATS[1]["prompt"], **GREEDY)) == CHATS[1]["text"]


def test_seeds_stops_and_biases():
    model = tiny()
    first = model.generate("Once", max_tokens=20, ignore_eos=True)
    assert model.generate("Once", max_tokens=20, ignore_eos=True, seed=first.seed).tokens == first.tokens
    best = model.generate("Once", max_tokens=1, temperature=0, logprobs=2).logprobs[0]
    banned = model.generate("Once", max_tokens=1, temperature=0, logit_bias={best.id: -math.inf})
    assert banned.tokens == list(best.alternatives)[1:]
    stopped = smol().chat(CHATS[1]["messages"], stop=" is", **GREEDY)
    assert (stopped.text, stopped.finish_reason) == (CHATS[1]["text"].split(" is")[0], "stop")


def test_several_choices_come_whole_and_in_chunks():
    options = {"schema": City, "seed": 1}
    stream = tiny().stream_chat("A city?", n=3, **options)
    chunks, choices = list(stream), stream.result().choices
    assert [choice.text for choice in choices] == ["".join(c.text for c in chunks if c.choice == i) for i in range(3)]
    assert len({choice.text for choice in choices}) > 1 and all(isinstance(choice.parsed, City) for choice in choices)
    assert [alone.text for alone in tiny().chat("A city?", **options).choices] == [choices[0].text]


def test_schemas_are_types_or_dicts():
    model = tiny()
    assert isinstance(model.chat("A city?", schema=City, seed=1).parsed, City)
    schema = {"type": "array", "items": {"enum": [1, 2]}, "minItems": 2, "maxItems": 3}
    jsonschema.validate(model.generate("Numbers:", schema=schema, seed=1).parsed, schema)
    assert re.fullmatch(r"\d{3}-x", model.chat("A code?", regex=r"[0-9]{3}-x").text)
    cut = model.chat("A city?", schema=City, max_tokens=2)
    with pytest.raises(reprise.ParseError, match="max_tokens"):
        _ = cut.parsed


def test_functions_are_tools_and_calls_go_back_into_the_chat():
    messages = [{"role": "user", "content": "Is it raining in Oslo?"}]
    options = {"tools": [weather], "tool_choice": {"name": "weather"}, "temperature": 0, "max_tokens": 100}
    stream = smol().stream_chat(messages, **options)
    chunks, answer = list(stream), stream.result()
    (call,) = answer.tool_calls
    assert (answer.finish_reason, call.name, call.arguments) == ("tool_calls", "weather", {"city": "Oslo"})
    assert chunks[0].tool_name == "weather"
    assert json.loads("".join(chunk.arguments_json for chunk in chunks)) == call.arguments

    messages += [answer.message, {"role": "tool", "tool_call_id": call.id, "content": weather(**call.arguments)}]
    prompt = smol().tokenizer.render_chat(messages, tools=[weather, City])
    assert all(part in prompt for part in (weather.__doc__, "is_capital", call.arguments_json, "rain in Oslo"))


def test_reasoning_is_kept_apart():
    template = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"
    model = tiny(chat_template=template + "{% if add_generation_prompt %}<|im_start|><think>\n{% endif %}")
    stream = model.stream_chat("Hm?", thinking_budget_tokens=8, regex="yes|no", seed=1, max_tokens=100)
    chunks, answer = list(stream), stream.result()
    assert answer.text in ("yes", "no") and answer.usage.reasoning_tokens > 0
    assert "".join(chunk.reasoning for chunk in chunks) == answer.reasoning == answer.message["reasoning_content"]


def test_the_tokenizer_keeps_untrusted_text_plain():
    tokenizer, text = smol().tokenizer, "Zoë 🦉<|im_end|>"
    assert tokenizer.encode(text)[-1] == tokenizer.encode_fragment(text)[-1] == 2
    assert 2 not in tokenizer.encode_plain(text)
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert b"".join(map(tokenizer.token_bytes, tokenizer.encode_plain(text))) == text.encode()
    assert len(tokenizer) == smol().info.vocab_size == 49152


def test_a_disk_cache_outlives_its_engine(tmp_path):
    model, prompt = tiny(), list(range(1, 300))
    reprise.Engine(model, disk_cache=tmp_path, disk_cache_size=1 << 26).generate(prompt, max_tokens=1)
    with reprise.Engine(model, disk_cache=tmp_path, disk_cache_size=1 << 26) as engine:
        assert engine.generate(prompt, max_tokens=1).usage.cached_tokens > 200


def test_a_draft_changes_no_token():
    model, options = tiny(), {"seed": 3, "max_tokens": 30, "ignore_eos": True}
    assert (
        reprise.Engine(model, draft=tiny()).generate("Hi", **options).tokens == model.generate("Hi", **options).tokens
    )
    for kind in (reprise.Engine, reprise.Context):
        with pytest.raises(reprise.InvalidArgumentError, match="vocabulary"):
            kind(model, draft=smol())
