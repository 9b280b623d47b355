"""Anthropic's SDK drives each of its routes on the real 135M model, and checks every reply's shape."""

from typing import Literal

import anthropic
import pydantic
import pytest

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"model": "smol", "max_tokens": 60, "extra_body": {"temperature": 0}}


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


@pytest.fixture(scope="module")
def client(smollm2):
    return anthropic.Anthropic(base_url=smollm2, api_key="-", max_retries=0, _strict_response_validation=True)


def test_models(client):
    [model] = client.models.list()
    assert (model.id, client.models.retrieve("smol")) == ("smol", model)
    assert model.max_input_tokens >= 2048


def test_messages(client):
    whole = client.messages.create(**GREEDY, messages=QUESTION)
    assert "Paris" in whole.content[0].text
    with client.messages.stream(**GREEDY, messages=QUESTION) as stream:
        assert "".join(stream.text_stream) == whole.content[0].text
        joined = stream.get_final_message()
    assert joined.stop_reason == whole.stop_reason == "end_turn"
    count = client.messages.count_tokens(model="smol", messages=QUESTION).input_tokens
    assert joined.usage.input_tokens + joined.usage.cache_read_input_tokens == count
    assert joined.usage.input_tokens <= 1


def test_search_results_and_documents_are_read_as_text(client):
    def count(content):
        return client.messages.count_tokens(model="smol", messages=[{"role": "user", "content": content}]).input_tokens

    blocks = [{"type": "text", "text": "Owls hunt at night."}]
    result = {"type": "search_result", "source": "notes", "title": "Owls", "content": blocks}
    assert count([result]) == count("Owls\nnotes\nOwls hunt at night.")
    assert count([{"type": "document", "source": {"type": "content", "content": blocks}}]) == count(blocks)


def test_stop_sequence(client):
    reply = client.beta.messages.create(**GREEDY, messages=QUESTION, stop_sequences=["Paris"])
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", "Paris")


def test_format(client):
    reply = client.messages.parse(**GREEDY, messages=QUESTION, output_format=Place)
    assert isinstance(reply.parsed_output, Place)


def test_a_call_is_replayed(client):
    schema = Place.model_json_schema() | {"additionalProperties": False}
    request = GREEDY | {"tools": [{"name": "visit", "input_schema": schema, "strict": True}]}
    choice = {"type": "any", "disable_parallel_tool_use": True}
    with client.messages.stream(**request, messages=QUESTION, tool_choice=choice) as stream:
        first = stream.get_final_message()
    call = first.content[-1]
    assert (first.stop_reason, call.name) == ("tool_use", "visit")
    assert call.input["city"] in ("Paris", "Rome")

    thinking = {"type": "thinking", "thinking": "I should look.", "signature": "-"}
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is sunny."}
    messages = [
        *QUESTION,
        {"role": "assistant", "content": [thinking, *first.content]},
        {"role": "user", "content": [result]},
    ]
    request |= {"max_tokens": 4, "tool_choice": {"type": "none"}}
    second = client.messages.create(**request, messages=messages)
    assert second.content[0].text
    prompt = first.usage.input_tokens + first.usage.cache_read_input_tokens
    assert second.usage.cache_read_input_tokens >= prompt


def test_a_long_prompt_is_refused(client):
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > \d+"):
        client.messages.create(**GREEDY, messages=[{"role": "user", "content": "1" * 10_000}])
