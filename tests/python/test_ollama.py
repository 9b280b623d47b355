"""Ollama's Python package and LangChain's Ollama classes, on one server with the real 135M model and MiniLM."""

import asyncio
import contextlib
import hashlib
import json
import re
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

import numpy as np
import ollama
import pydantic
import pytest
from conftest import FIXTURES, SMOLLM2, serving, write_config
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from wire import wait_until

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
# transformers' greedy answer of 24 tokens at most, and sentence-transformers' vectors.
CHAT = json.loads((FIXTURES / "smollm2.jsonl").read_text(encoding="utf-8").splitlines()[0])
TEXTS = json.loads((FIXTURES / "retrieval/texts.json").read_text(encoding="utf-8"))["texts"][:3]
VECTORS = np.array(json.loads((FIXTURES / "retrieval/real.json").read_text())[EMBEDDER]["plain"][:3])
GREEDY = {"temperature": 0, "num_predict": 24}
QUESTION = "What is the capital of France?"


class Place(pydantic.BaseModel, extra="forbid"):
    city: Literal["Paris", "Rome"]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    models = {"smol": {"model": SMOLLM2, "context": 2048}, "mini": {"model": EMBEDDER}}
    with serving("--config", write_config(tmp_path_factory.mktemp("config"), models)) as (url, _):
        yield url


@pytest.fixture
def client(url):
    return ollama.Client(url)


def get_weather(city: str) -> str:
    """Gives the weather in a city.

    Args:
        city: The city's name
    """
    return {"Rome": "sunny", "Oslo": "snowy", "Paris": "rainy"}[city]


def weather_chat():
    """Two whole exchanges without ids, as Home Assistant keeps them. After them even this model knows what to do."""
    messages = []
    for city in ["Rome", "Oslo", "Paris"]:
        call = {"function": {"name": "get_weather", "arguments": {"city": city}}}
        messages += [
            {"role": "user", "content": f"What is the weather in {city}?"},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_name": "get_weather", "content": get_weather(city)},
            {"role": "assistant", "content": f"It is {get_weather(city)} in {city}."},
        ]
    return messages[:-3]


def assert_embeds(vectors):
    assert np.abs(np.array(vectors)[:, : VECTORS.shape[1]] - VECTORS).max() < 1e-5


def running(client):
    return {model.model: model for model in client.ps().models}


def test_list_and_show(client):
    listed = {model.model: model for model in client.list().models}
    assert [(name, it.details.family) for name, it in listed.items()] == [("smol", "llama"), ("mini", "bert")]
    assert listed["smol"].size > 2 * 134e6 and listed["smol"].details.parameter_size == "134.5M"
    shown = client.show("smol:latest")
    assert (shown.capabilities, shown.modelinfo["llama.context_length"]) == (["completion", "tools"], 2048)
    assert "<|im_start|>" in shown.template
    assert client.show("mini").capabilities == ["embedding"]


def test_chat(client):
    whole = client.chat("smol", CHAT["messages"], options=GREEDY, logprobs=True)
    assert (whole.message.content, whole.done_reason) == (CHAT["text"], "length")
    assert (whole.prompt_eval_count, whole.eval_count) == (len(CHAT["prompt"]), 24)
    assert [token.logprob for token in whole.logprobs] == pytest.approx(CHAT["logprobs"], abs=0.05)
    parts = list(client.chat("smol", CHAT["messages"], options=GREEDY, stream=True))
    assert "".join(part.message.content for part in parts) == CHAT["text"]
    assert len(parts) > 2 and [part for part in parts if part.done] == parts[-1:]


def test_generate(client):
    question = CHAT["messages"][0]["content"]
    whole = client.generate("smol", question, options=GREEDY)
    assert (whole.response, whole.context) == (CHAT["text"], CHAT["prompt"] + CHAT["tokens"])
    parts = client.generate("smol", question, options=GREEDY | {"stop": [" of"]}, stream=True)
    assert "".join(part.response for part in parts) == "The sky is blue because"
    assert client.generate("smol", "1, 2, 3,", raw=True, options=GREEDY | {"num_predict": 2}).response == " 4"


def test_the_async_client(url):
    async def converse():
        client = ollama.AsyncClient(url)
        parts = await client.chat("smol", CHAT["messages"], options=GREEDY, stream=True)
        return "".join([part.message.content async for part in parts]), await client.embed("mini", TEXTS)

    text, embedded = asyncio.run(converse())
    assert text == CHAT["text"]
    assert_embeds(embedded.embeddings)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_round_trip_through_a_tool(client, is_streamed):
    def chat(messages):
        reply = client.chat("smol", messages, tools=[get_weather], options={"temperature": 0}, stream=is_streamed)
        return [part.message for part in (reply if is_streamed else [reply])]

    [calling] = [message for message in chat(weather_chat()) if message.tool_calls or message.content]
    [call] = calling.tool_calls
    assert (call.function.name, call.function.arguments) == ("get_weather", {"city": "Paris"})
    result = {"role": "tool", "tool_name": call.function.name, "content": get_weather(**call.function.arguments)}
    assert "".join(it.content for it in chat([*weather_chat(), calling, result])) == "It is rainy in Paris."


def test_formats(client):
    request = {"model": "smol", "format": Place.model_json_schema(), "options": GREEDY}
    whole = client.chat(messages=[{"role": "user", "content": QUESTION}], **request).message.content
    assert Place.model_validate_json(whole).city == "Paris"
    assert "".join(part.response for part in client.generate(prompt=QUESTION, stream=True, **request)) == whole
    assert client.generate("smol", QUESTION, format="json", options=GREEDY).response.startswith("{")


def test_embeddings(client):
    assert_embeds(client.embed("mini", TEXTS).embeddings)
    assert_embeds([client.embeddings("mini", text).embedding for text in TEXTS])
    assert np.shape(client.embed("mini", "ferry " * 600, dimensions=64).embeddings) == (1, 64)


def test_keep_alive_and_ps(client):
    assert client.generate("smol", keep_alive="1h").done_reason == "load"
    client.embed("mini", "ferry", keep_alive=-1)
    smol, mini = running(client)["smol"], running(client)["mini"]
    assert (smol.context_length, smol.size_vram) == (2048, 0) and smol.size > 2 * 134e6
    assert timedelta(minutes=30) < smol.expires_at - datetime.now(UTC) <= timedelta(hours=1)
    assert mini.expires_at > datetime.now(UTC) + timedelta(days=36500)
    assert client.chat("mini", keep_alive=0).done_reason == "unload"
    wait_until(lambda: list(running(client)) == ["smol"])


def test_errors(client):
    for status, words, request in [
        (404, "smol, mini", lambda: client.chat("other", CHAT["messages"])),
        (404, "not found", lambda: list(client.generate("other", "Hi", stream=True))),
        (404, "not found", lambda: client.embed("other", "Hi")),
        (404, "not found", lambda: client.show("other")),
        (400, "does not support thinking", lambda: client.chat("smol", CHAT["messages"], think=True)),
        (400, "num_ctx", lambda: list(client.chat("smol", CHAT["messages"], options={"num_ctx": 8}, stream=True))),
        (400, "256", lambda: client.embed("mini", "ferry " * 600, truncate=False)),
        (400, "no --config", lambda: client.delete("smol")),
    ]:
        with pytest.raises(ollama.ResponseError, match=words) as refusal:
            request()
        assert refusal.value.status_code == status


def test_langchain_chat(url):
    model, question = ChatOllama(model="smol", base_url=url, validate_model_on_init=True, **GREEDY), CHAT["messages"]
    whole = model.invoke(question)
    assert (whole.content, whole.usage_metadata["input_tokens"]) == (CHAT["text"], len(CHAT["prompt"]))
    assert "".join(chunk.content for chunk in model.stream(question)) == CHAT["text"]
    assert model.invoke(question, stream=False).content == CHAT["text"]
    assert model.with_structured_output(Place).invoke(QUESTION) == Place(city="Paris")
    assert list(model.with_structured_output(Place).stream(QUESTION))[-1] == Place(city="Paris")


def test_langchain_tools(url):
    model, messages = ChatOllama(model="smol", base_url=url, temperature=0).bind_tools([get_weather]), []
    for city in ["Rome", "Oslo"]:
        messages += [
            HumanMessage(f"What is the weather in {city}?"),
            AIMessage("", tool_calls=[{"id": city, "name": "get_weather", "args": {"city": city}}]),
            ToolMessage(get_weather(city), tool_call_id=city),
            AIMessage(f"It is {get_weather(city)} in {city}."),
        ]
    messages.append(HumanMessage("What is the weather in Paris?"))
    calling = model.invoke(messages)
    [call] = calling.tool_calls
    assert (call["name"], call["args"]) == ("get_weather", {"city": "Paris"})
    messages += [calling, ToolMessage(get_weather(**call["args"]), tool_call_id=call["id"])]
    assert "".join(chunk.content for chunk in model.stream(messages)) == "It is rainy in Paris."


def test_langchain_text_and_embeddings(url):
    model, question = OllamaLLM(model="smol", base_url=url, **GREEDY), CHAT["messages"][0]["content"]
    assert model.invoke(question) == "".join(model.stream(question)) == CHAT["text"]
    embedder = OllamaEmbeddings(model="mini", base_url=url, validate_model_on_init=True)
    assert_embeds(embedder.embed_documents(TEXTS))
    assert_embeds([embedder.embed_query(text) for text in TEXTS])


class Hub(BaseHTTPRequestHandler):
    """Has one repository, `owner/repo`, which holds the tiny model."""

    FILE = (FIXTURES / "llama/model.gguf").read_bytes()

    def do_GET(self):
        size, digest, status, headers = len(self.FILE), hashlib.sha256(self.FILE).hexdigest(), 200, {}
        if "/owner/repo/" not in self.path:
            status, body = 404, b""
        elif "/revision/" in self.path:
            body = json.dumps({"sha": "1" * 40}).encode()
        elif "/tree/" in self.path:
            file = {"type": "file", "path": "tiny-F16.gguf", "oid": "", "size": size}
            body = json.dumps([file | {"lfs": {"oid": digest, "size": size}}]).encode()
        elif wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first, last = int(wanted[1]), int(wanted[2] or size - 1)
            status, body = 206, self.FILE[first : last + 1]
            headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        else:
            body = self.FILE
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if status == 200 and body is self.FILE:
            self.wfile.write(body[: size // 2])
            self.server.may_finish.wait()
            body = body[size // 2 :]
        # The reader of a header hangs up once it has enough.
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.may_finish = threading.Event()
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("no_proxy", "*")
        yield hub
        hub.may_finish.set()
        hub.shutdown()


def test_pull_and_delete(hub):
    name = "hf.co/owner/repo:F16"
    with serving() as (url, _):
        client = ollama.Client(url)
        assert client.list().models == []
        for progress in client.pull(name, stream=True):
            # The hub holds half of the file back until the client has been told of the download.
            if progress.total == len(Hub.FILE):
                hub.may_finish.set()
        assert progress.status == "success" and hub.may_finish.is_set()
        assert [model.model for model in client.list().models] == ["owner/repo:F16"]
        assert client.generate(name, "Hi", options={"num_predict": 3, "seed": 1}).eval_count == 3

        assert client.delete(name).status == "success"
        assert client.list().models == []
        with pytest.raises(ollama.ResponseError) as refusal:
            client.delete(name)
        assert refusal.value.status_code == 404
        assert client.pull(name).status == "success" and client.show(name).details.family == "llama"
        with pytest.raises(ollama.ResponseError, match="owner/other"):
            list(client.pull("hf.co/owner/other", stream=True))
