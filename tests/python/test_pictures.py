"""The official SDKs show a word to the real SmolVLM, which reads it."""

import base64
import json

import anthropic
import ollama
import openai
import pytest
from conftest import FIXTURES, serving

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
WORD = FIXTURES / "vision/word.png"
DATA = base64.b64encode(WORD.read_bytes()).decode()
URL = f"data:image/png;base64,{DATA}"
QUESTION = "What is written in the picture?"
# transformers' prompt and its greedy answer of 12 tokens, with the picture as one tile.
EXPECTED = json.loads((FIXTURES / "vision/smolvlm.json").read_text(encoding="utf-8"))
STRICT = {"api_key": "-", "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("pictures") / "log"


@pytest.fixture(scope="module")
def url(log):
    """Only OpenAI's protocols can ask for one tile, and nine would be slow."""
    with serving(SMOLVLM, "--alias", "eye", "--image-tokens", "64", log=log) as (url, _):
        yield url


def check(answer, prompt_tokens):
    assert "HARBOUR" in answer
    assert (answer.strip(), prompt_tokens) == (EXPECTED["answer"].strip(), len(EXPECTED["tokens"]))


def test_openai_chat(url):
    client = openai.OpenAI(base_url=f"{url}/v1", **STRICT)
    parts = [{"type": "image_url", "image_url": {"url": URL, "detail": "low"}}, {"type": "text", "text": QUESTION}]
    request = {"model": "eye", "messages": [{"role": "user", "content": parts}], "max_tokens": 12, "temperature": 0}
    reply = client.chat.completions.create(**request)
    check(reply.choices[0].message.content, reply.usage.prompt_tokens)

    *chunks, last = client.chat.completions.create(**request, stream=True, stream_options={"include_usage": True})
    check("".join(chunk.choices[0].delta.content or "" for chunk in chunks), last.usage.prompt_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens > 64


def test_openai_responses(url):
    client = openai.OpenAI(base_url=f"{url}/v1", **STRICT)
    parts = [{"type": "input_image", "image_url": URL, "detail": "low"}, {"type": "input_text", "text": QUESTION}]
    settings = {"model": "eye", "max_output_tokens": 12, "temperature": 0}
    first = client.responses.create(**settings, input=[{"role": "user", "content": parts}])
    check(first.output_text, first.usage.input_tokens)

    second = client.responses.create(**settings, previous_response_id=first.id, input="In which colour?")
    assert second.usage.input_tokens_details.cached_tokens > 64


def test_anthropic(url):
    client = anthropic.Anthropic(base_url=url, **STRICT)
    # The SDK reads the file. The media type is wrong.
    picture = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": WORD}}
    request = {"model": "eye", "messages": [{"role": "user", "content": [picture, {"type": "text", "text": QUESTION}]}]}
    reply = client.messages.create(**request, max_tokens=12, extra_body={"temperature": 0})
    count = client.messages.count_tokens(**request).input_tokens
    assert reply.usage.input_tokens + reply.usage.cache_read_input_tokens == count
    check(reply.content[0].text, count)


def test_ollama(url):
    client, options = ollama.Client(url), {"num_predict": 12, "temperature": 0}
    assert "vision" in client.show("eye").capabilities
    reply = client.chat("eye", [{"role": "user", "content": QUESTION, "images": [WORD]}], options=options)
    generated = client.generate("eye", QUESTION, images=[WORD.read_bytes()], options=options)
    with pytest.raises(ollama.ResponseError, match="comes from a prompt with pictures"):
        client.generate("eye", "In which colour?", context=generated.context)
    assert generated.response == reply.message.content
    check(reply.message.content, reply.prompt_eval_count)


def test_each_sdk_raises_for_a_damaged_picture_and_the_log_holds_none(url, log):
    half, named = DATA[: len(DATA) // 8 * 4], r"picture 1 of messages\[0\] is cut off"

    def asking(part):
        return {"model": "eye", "max_tokens": 1, "messages": [{"role": "user", "content": [part]}]}

    with pytest.raises(openai.BadRequestError, match=named):
        part = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{half}"}}
        openai.OpenAI(base_url=f"{url}/v1", **STRICT).chat.completions.create(**asking(part))
    with pytest.raises(anthropic.BadRequestError, match=named):
        part = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": half}}
        anthropic.Anthropic(base_url=url, **STRICT).messages.create(**asking(part))
    with pytest.raises(ollama.ResponseError, match=named):
        ollama.Client(url).chat("eye", [{"role": "user", "images": [base64.b64decode(half)]}])
    assert "sees pictures" in log.read_text() and DATA[:16] not in log.read_text()
