"""OpenAI's SDK drives each of its routes on the real 135M model, and checks every reply's shape."""

import json
from typing import Literal

import openai
import pydantic
import pytest

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
GREEDY = {"model": "smol", "temperature": 0}


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]


@pytest.fixture(scope="module")
def client(smollm2):
    url = f"{smollm2}/v1"
    return openai.OpenAI(base_url=url, api_key="-", max_retries=0, _strict_response_validation=True)


def test_models(client):
    [model] = client.models.list()
    assert (model.id, client.models.retrieve("smol")) == ("smol", model)
    assert model.max_model_len >= 2048


@pytest.mark.filterwarnings("ignore:deprecated")
def test_completions(client):
    # The SDK's type has no null for the reason in a chunk, although OpenAI sends that.
    client = openai.OpenAI(base_url=client.base_url, api_key="-")
    request = GREEDY | {"prompt": ["The capital of France is", "1, 2, 3,"], "max_tokens": 2}
    whole = client.completions.create(**request, echo=True, logprobs=1)
    assert "Paris" in whole.choices[0].text
    assert whole.choices[0].logprobs.token_logprobs[0] is None
    texts = ["", ""]
    for chunk in client.completions.create(**request, echo=True, stream=True):
        texts[chunk.choices[0].index] += chunk.choices[0].text
    assert texts == [choice.text for choice in whole.choices]


def test_chat(client):
    request = GREEDY | {"messages": QUESTION, "max_completion_tokens": 12, "logprobs": True}
    whole = client.chat.completions.create(**request)
    assert "Paris" in whole.choices[0].message.content
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as s:
        joined = s.get_final_completion()
    assert joined.choices[0].message.content == whole.choices[0].message.content
    assert joined.choices[0].logprobs.content == whole.choices[0].logprobs.content
    assert joined.usage.prompt_tokens_details.cached_tokens >= whole.usage.prompt_tokens - 1
    assert joined.system_fingerprint == whole.system_fingerprint


def test_chat_seed_repeats_its_choices(client):
    request = {"model": "smol", "messages": QUESTION, "max_tokens": 6, "n": 3}
    # The server's filters would leave only the obvious answer.
    request |= {"temperature": 2, "top_p": 1, "extra_body": {"top_k": 0, "min_p": 0}}
    first = client.chat.completions.create(**request)
    assert len({choice.message.content for choice in first.choices}) > 1
    assert client.chat.completions.create(**request, seed=first.seed).choices == first.choices


def test_chat_format_and_tools(client):
    reply = client.chat.completions.parse(**GREEDY, messages=QUESTION, response_format=Place)
    assert isinstance(reply.choices[0].message.parsed, Place)

    request = GREEDY | {"tools": [openai.pydantic_function_tool(Place)], "max_tokens": 60}
    forced = {"tool_choice": "required", "parallel_tool_calls": False}
    with client.chat.completions.stream(**request, **forced, messages=QUESTION) as stream:
        [choice] = stream.get_final_completion().choices
    [call] = choice.message.tool_calls
    assert choice.finish_reason == "tool_calls"
    assert isinstance(call.function.parsed_arguments, Place)

    result = {"role": "tool", "tool_call_id": call.id, "content": "It is sunny."}
    request |= {"messages": [*QUESTION, choice.message, result], "max_tokens": 4}
    assert client.chat.completions.create(**request, tool_choice="none").choices[0].message.content


def test_responses(client):
    whole = client.responses.create(**GREEDY, input=QUESTION, max_output_tokens=30)
    assert "Paris" in whole.output_text
    with client.responses.stream(**GREEDY, input=QUESTION, max_output_tokens=30) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        assert "".join(deltas) == stream.get_final_response().output_text == whole.output_text

    request = GREEDY | {"input": "And of Italy?", "previous_response_id": whole.id}
    second = client.responses.parse(**request, text_format=Place)
    assert isinstance(second.output_parsed, Place)
    assert second.usage.input_tokens_details.cached_tokens >= whole.usage.total_tokens - 1

    assert client.responses.retrieve(whole.id) == whole
    client.responses.delete(whole.id)
    with pytest.raises(openai.NotFoundError):
        client.responses.create(**request)


def test_responses_tools(client):
    schema = Place.model_json_schema() | {"additionalProperties": False}
    function = {"type": "function", "name": "visit", "parameters": schema, "strict": True}
    syntax = {"type": "grammar", "syntax": "regex", "definition": "[0-9]{3}"}
    tools = [function, {"type": "custom", "name": "dial", "format": syntax}]
    request = GREEDY | {"input": QUESTION, "tools": tools, "parallel_tool_calls": False}
    choice = {"type": "function", "name": "visit"}
    with client.responses.stream(**request, tool_choice=choice) as stream:
        call = stream.get_final_response().output[-1]
    assert json.loads(call.arguments)["city"] in ("Paris", "Rome")
    with client.responses.stream(**request, tool_choice={"type": "custom", "name": "dial"}) as s:
        call = s.get_final_response().output[-1]
    assert (call.type, len(call.input), call.input.isdigit()) == ("custom_tool_call", 3, True)


def test_tokenizer_routes(client, smollm2):
    def post(route, **body):
        return client.post(f"{smollm2}/{route}", body=body, cast_to=object)

    prompt = post("apply-template", messages=QUESTION)["prompt"]
    tokens = post("tokenize", prompt=prompt)["tokens"]
    assert tokens == post("tokenize", messages=QUESTION)["tokens"]
    assert post("detokenize", tokens=tokens)["prompt"] == prompt
    end = client.get(f"{smollm2}/tokenizer_info", cast_to=object)["eos_token"]
    assert post("tokenize", prompt=end)["count"] == 1


def test_a_long_prompt_is_refused(client):
    with pytest.raises(openai.BadRequestError) as refusal:
        client.responses.create(model="smol", input="1" * 10_000)
    assert refusal.value.code == "context_length_exceeded"
