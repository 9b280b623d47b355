"""/openapi.json against the server that it describes. A test in Rust compares its paths with the router's."""

import base64
import json
import re
import shutil

import jsonschema
import openapi_spec_validator
import pytest
from conftest import FIXTURES, TINY, serving, write_config
from wire import call, connect, wait_until

MESSAGES = [{"role": "user", "content": "Hi"}]
SCHEMA = {"type": "object", "properties": {}, "additionalProperties": False}
FUNCTION = {"name": "f", "parameters": SCHEMA, "strict": True}
SHORT = {"model": "chat", "max_tokens": 4, "seed": 1}
OLLAMA = {"model": "chat", "options": {"num_predict": 4, "seed": 1}}
RANKING = {"model": "rank", "query": "a", "documents": ["b", {"text": "c"}]}
# A sound request for each route that takes one.
BODIES = {
    "/v1/chat/completions": SHORT | {"messages": MESSAGES},
    "/v1/completions": SHORT | {"prompt": "Hi"},
    "/v1/responses": SHORT | {"input": "Hi"},
    "/v1/embeddings": {"model": "embed", "input": "Hi"},
    "/v1/messages": SHORT | {"messages": MESSAGES},
    "/v1/messages/count_tokens": {"model": "chat", "messages": MESSAGES},
    "/v1/rerank": RANKING,
    "/v2/rerank": RANKING,
    "/rerank": RANKING,
    "/api/chat": OLLAMA | {"messages": MESSAGES},
    "/api/generate": OLLAMA | {"prompt": "Hi"},
    "/api/embed": {"model": "embed", "input": ["Hi"]},
    "/api/embeddings": {"model": "embed", "prompt": "Hi"},
    "/api/show": {"model": "chat"},
    "/api/pull": {"model": "chat"},
    "/api/delete": {"model": "chat"},
    "/infill": SHORT | {"input_prefix": "a", "input_suffix": "b"},
    "/tokenize": {"model": "chat", "prompt": "Hi"},
    "/detokenize": {"model": "chat", "tokens": [40]},
    "/apply-template": {"model": "chat", "messages": MESSAGES},
    "/verify": {"model": "chat", "receipt": json.loads((FIXTURES / "version-1.receipt.json").read_text())},
}
# What else changes the shape of a reply.
FORCED = {"max_tokens": 200, "parallel_tool_calls": False, "tool_choice": "required", "return_token_ids": True}
FORCED |= {"return_receipt": True}
VARIANTS = {
    "/v1/chat/completions": FORCED | {"tools": [{"function": FUNCTION}], "stream_options": {"include_usage": True}},
    "/v1/completions": {"logprobs": 1, "echo": True, "n": 2, "return_receipt": True},
    "/v1/responses": FORCED | {"tools": [FUNCTION | {"type": "function"}]},
    "/v1/messages": FORCED | {"tools": [{"name": "f", "input_schema": SCHEMA}], "tool_choice": {"type": "any"}},
    "/v1/embeddings": {"encoding_format": "base64"},
    "/api/chat": {"messages": []},
    "/api/generate": {"logprobs": True, "return_receipt": True},
    "/tokenize": {"with_pieces": True, "return_token_strs": True},
}


def write_code_model(folder):
    """The tiny model, with the markers for infill in place of its last three tokens."""
    file = shutil.copytree(TINY, folder, ignore=shutil.ignore_patterns("*.gguf", "expected.*")) / "tokenizer.json"
    tokenizer = json.loads(file.read_text(encoding="utf-8"))
    model, added = tokenizer["model"], tokenizer["added_tokens"]
    model |= {"vocab": {text: id for text, id in model["vocab"].items() if id < 317}, "merges": model["merges"][:-3]}
    for id, part in enumerate(["prefix", "suffix", "middle"], 317):
        added.append(added[0] | {"id": id, "content": f"<|fim_{part}|>"})
    file.write_text(json.dumps(tokenizer))
    return folder


class Described:
    """A server with a key, and its document."""

    def __init__(self, url, log):
        self.url, self.log = url, log
        self.document = json.loads(call(url, "/openapi.json", headers={"x-api-key": "key"})[1])
        paths = self.document["paths"].items()
        self.operations = [(method.upper(), path, it) for path, item in paths for method, it in item.items()]

    def send(self, method, path, body=None, headers=(("Authorization", "Bearer key"),)):
        with connect(self.url) as connection:
            connection.request(method, path, body and json.dumps(body), dict(headers))
            response = connection.getresponse()
            return response, response.read().decode()

    def validator(self, schema):
        return jsonschema.Draft202012Validator(schema | {"components": self.document["components"]})

    def resolve(self, schema):
        return self.document["components"]["schemas"][schema["$ref"].split("/")[-1]] if "$ref" in schema else schema

    def fields(self, schema):
        schema = self.resolve(schema)
        inherited = [field for part in schema.get("allOf", []) for field in self.fields(part).items()]
        return dict(inherited) | schema.get("properties", {})

    def check_reply(self, operation, response, text):
        status, media = response.status, response.headers.get_content_type()
        content = operation["responses"]["200" if status == 200 else f"{status // 100}XX"]["content"]
        if media == "text/event-stream":
            values = [json.loads(data) for data in re.findall(r"^data: (.*)", text, re.MULTILINE) if data != "[DONE]"]
        else:
            values = [json.loads(line) for line in text.split("\n") if line] if "json" in media else [text]
        assert values
        for value in values:
            self.validator((content.get("*/*") or content[media])["schema"]).validate(value)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, retrieval = tmp_path_factory.mktemp("openapi"), FIXTURES / "retrieval"
    models = {"chat": write_code_model(folder / "code"), "embed": retrieval / "bert", "rank": retrieval / "bert-ranker"}
    models["eye"] = FIXTURES / "vision/gemma3"
    config = write_config(folder, {name: {"model": model} for name, model in models.items()})
    with serving("--config", config, "--api-key", "key", "--allow-management", log=folder / "log") as (url, _):
        yield Described(url, folder / "log")


def taken_by(operation):
    return operation["requestBody"]["content"]["application/json"]["schema"] if "requestBody" in operation else None


def test_it_is_valid(server):
    openapi_spec_validator.validate(server.document, cls=openapi_spec_validator.OpenAPIV31SpecValidator)
    assert {path for _, path, operation in server.operations if taken_by(operation)} == set(BODIES)


def test_each_path_has_its_methods_and_no_others(server):
    for path, item in server.document["paths"].items():
        response, _ = server.send("PATCH", path.format(id="chat", file="api.js"))
        assert set(response.headers["Allow"].lower().split(",")) - {"head"} == set(item), path


def test_a_key_is_needed_where_it_says_so(server):
    for method, path, operation in server.operations:
        response, text = server.send(method, path.format(id="chat", file="api.js"), headers={})
        assert response.status == (200 if operation.get("security") == [] else 401), path
        server.check_reply(operation, response, text)


def test_replies_have_their_schemas(server):
    for method, path, operation in server.operations:
        bodies, schema = [None], taken_by(operation)
        if schema:
            streams = [{"stream": False}, {"stream": True}] if "stream" in server.fields(schema) else [{}]
            bodies = [BODIES[path] | variant | stream for variant in [{}, VARIANTS.get(path, {})] for stream in streams]
        for body in bodies:
            name = "chat"
            if schema:
                server.validator(schema).validate(body)
            elif path == "/v1/responses/{id}":
                name = json.loads(server.send("POST", "/v1/responses", BODIES["/v1/responses"])[1])["id"]
            query = "?model=chat" if path in ("/tokenizer_info", "/props") else ""
            response, text = server.send(method, path.format(id=name, file="api.js") + query, body)
            # The models of a config file cannot be deleted.
            assert response.status == (400 if path == "/api/delete" else 200), (path, text)
            server.check_reply(operation, response, text)


def test_pictures_are_described_as_they_are_taken(server):
    data = base64.b64encode((FIXTURES / "vision/wide.png").read_bytes()).decode()
    url = f"data:image/png;base64,{data}"

    def asking(part):
        return [{"role": "user", "content": [part]}]

    def bodies(url, data):
        nested = {"type": "image_url", "image_url": {"url": url, "detail": "low"}}
        block = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
        return {
            "/v1/chat/completions": {"messages": asking(nested)},
            "/v1/responses": {"input": asking({"type": "input_image", "image_url": url, "detail": "low"})},
            "/v1/messages": {"messages": asking({"type": "tool_result", "tool_use_id": "a", "content": [block]})},
            "/api/chat": {"messages": [{"role": "user", "images": [data]}]},
            "/api/generate": {"images": [data]},
        }

    for pictures, is_sound in [(bodies(url, data), True), (bodies(7, 7), False)]:
        for path, fields in pictures.items():
            body, schema = BODIES[path] | fields | {"model": "eye"}, taken_by(server.document["paths"][path]["post"])
            assert server.validator(schema).is_valid(body) == is_sound, path
            assert server.send("POST", path, body)[0].status == (200 if is_sound else 400), path


def test_the_server_reads_every_field_that_is_described(server):
    """It refuses a value of the wrong type by name only if it reads the field."""
    for method, path, operation in server.operations:
        fields = server.fields(taken_by(operation) or {})
        cases = [(name, schema, lambda body, wrong: body | wrong) for name, schema in fields.items()]
        for name, schema in server.fields(fields.get("options", {})).items():
            cases.append((name, schema, lambda body, wrong: body | {"options": wrong}))
        for name, schema, put in cases:
            # On most routes any value names a model, since a server with one model answers to all.
            if name != "model":
                wrong = next(value for value in [0.5, [[[0.5]]]] if not server.validator(schema).is_valid(value))
                response, text = server.send(method, path, put(BODIES[path], {name: wrong}))
                # A request that is only counted or shown never has its schema compiled.
                assert (response.status == 400 and name in text) or name == "schema", (path, name, text)

    # The log is written in order, so this comes after any other warning.
    server.send("POST", "/tokenize", BODIES["/tokenize"] | {"made_up": 1})
    wait_until(lambda: "made_up is unknown" in server.log.read_text())
    assert re.findall(r"field (\S+) is unknown", server.log.read_text()) == ["made_up"]


def test_the_shared_options_take_each_of_their_types(server):
    samples = {"boolean": False, "number": 1.0, "integer": 2, "string": "a", "object": {}, "array": []}
    for group, path in [
        *((f"{name}Options", "/v1/chat/completions") for name in ["Sampling", "Stop", "Guidance", "Format", "Chat"]),
        ("ChoiceOptions", "/v1/completions"),
        ("LogprobOptions", "/v1/completions"),
        ("EmbedOptions", "/v1/embeddings"),
        ("RerankOptions", "/v1/rerank"),
    ]:
        for name, schema in server.fields({"$ref": group}).items():
            for kind in schema.get("anyOf", [schema]):
                value = (
                    {"type": "disabled"} if (name, kind["type"]) == ("thinking", "object") else samples[kind["type"]]
                )
                body = BODIES[path] | ({"max_tokens": 2} if "max_tokens" in BODIES[path] else {}) | {name: value}
                # A sample may be refused for what it means, but not for its type.
                assert f"{name} must be" not in server.send("POST", path, body)[1]
