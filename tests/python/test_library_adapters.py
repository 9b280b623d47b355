"""LoRA adapters, from folders and from a hub on loopback."""

import hashlib
import http.server
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reprise
from conftest import TINY
from library import FIXTURES, expected, tiny

ADAPTERS = FIXTURES / "adapters"
BOTH = {"one": ADAPTERS / "llama", "other": ADAPTERS / "llama.patterns"}
SHORT = {"seed": 1, "max_tokens": 12, "ignore_eos": True}
PEFT = ["adapter_config.json", "adapter_model.safetensors"]
# Each repository's files. Those of `owner/peft` include a GGUF adapter.
REPOSITORIES = {
    "peft": sorted((ADAPTERS / "llama").iterdir()),
    "gguf": [ADAPTERS / "llama/adapter.gguf", FIXTURES / "llama/model.gguf"],
    "unfit": [ADAPTERS / "phi3" / name for name in PEFT],
    "model": [FIXTURES / "llama/model.gguf"],
    "both": [*(FIXTURES / "llama").glob("*.json"), FIXTURES / "llama/model.safetensors", ADAPTERS / "llama" / PEFT[0]],
}


def assert_matches_peft(model, adapter, fixture="llama"):
    tokens, positions, logits = expected(f"adapters/{fixture}")
    context = reprise.Context(model)
    context.set_adapter(adapter)
    assert np.abs(context.feed(tokens)[positions] - logits).max() < 0.02


def test_a_context_gives_pefts_logits():
    model = tiny(adapters=BOTH)
    assert model.info.adapters == ["one", "other"] and model.info.adapter_bytes > 0
    assert_matches_peft(model, "one")
    assert_matches_peft(model, "other", "llama.patterns")


def test_each_request_picks_its_own():
    model, names = tiny(adapters=BOTH), [None, "one", "other"]
    with ThreadPoolExecutor() as clients:
        together = list(clients.map(lambda name: model.generate("Hi", adapter=name, **SHORT).tokens, names))
    assert len({tuple(tokens) for tokens in together}) == 3
    for name, tokens in zip(names, together, strict=True):
        context = reprise.Context(model)
        context.set_adapter(name)
        context.append("Hi")
        assert context.generate(**SHORT).tokens == tokens
        answer = model.chat("Hi", adapter=name, **SHORT).tokens
        assert context.chat("Hi", **SHORT).tokens == answer
        assert reprise.Context(model).chat("Hi", adapter=name, **SHORT).tokens == answer


def test_mistakes_are_named():
    model = tiny(adapters=BOTH)
    for call, words in [
        (lambda: model.chat("Hi", adapter="third"), "one, other"),
        (lambda: reprise.Context(model).set_adapter("third"), "one, other"),
        (lambda: reprise.Context(model).generate(adapter="one"), "set the context's adapter"),
        (lambda: tiny(adapters={"one": 1}), "a path or a hub id"),
        (lambda: tiny(adapters=["one"]), "`adapters`"),
    ]:
        with pytest.raises(reprise.InvalidArgumentError, match=words):
            call()


def test_an_adapter_beside_the_weights_gets_a_warning(tmp_path, caplog):
    folder = shutil.copytree(TINY, tmp_path / "model")
    for name in PEFT:
        shutil.copy(ADAPTERS / "llama" / name, folder)
    reprise.Model(folder, threads=1, adapters={"one": folder})
    assert not caplog.text
    assert reprise.Model(folder, threads=1, adapters=BOTH).info.adapters == list(BOTH)
    assert "not applied" in caplog.text and "--lora" in caplog.text


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.split("/owner/")[1].split("/")[0]
        files = {path.name: path.read_bytes() for path in REPOSITORIES[name]}
        if "/revision/" in self.path:
            body = json.dumps({"sha": "a" * 40}).encode()
        elif "/tree/" in self.path:
            blobs = {path: {"oid": hashlib.sha256(data).hexdigest(), "size": len(data)} for path, data in files.items()}
            entries = [{"type": "file", "path": path, "lfs": it} | it | {"oid": "0" * 40} for path, it in blobs.items()]
            body = json.dumps(entries).encode()
        else:
            body = files[self.path.rsplit("/", 1)[1]]
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def downloaded(monkeypatch, tmp_path):
    """Starts the hub, and yields a function that names the files in the cache."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (variables | {"no_proxy": "*", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield lambda: sorted(path.name for path in tmp_path.glob("*/snapshots/*/*"))
        server.shutdown()


@pytest.mark.parametrize(
    ("source", "files"),
    [("owner/peft", PEFT), ("owner/peft:adapter.gguf", ["adapter.gguf"]), ("owner/gguf", ["adapter.gguf"])],
)
def test_only_the_adapter_is_downloaded_and_then_needs_no_hub(downloaded, monkeypatch, source, files):
    assert_matches_peft(tiny(adapters={"one": source}), "one")
    assert downloaded() == files
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_matches_peft(tiny(adapters={"one": source}), "one")


def test_weights_that_are_of_no_use_are_not_downloaded(downloaded):
    for call, words in [
        (lambda: tiny(adapters={"one": "owner/unfit"}), "does not fit"),
        (lambda: tiny(adapters={"one": "owner/model"}), "is not an adapter"),
        (lambda: reprise.Model("owner/peft"), "--lora"),
    ]:
        with pytest.raises(reprise.Error, match=words):
            call()
    assert downloaded() == PEFT[:1]


def test_an_adapter_beside_a_repositorys_weights_gets_a_warning_each_time(downloaded, caplog):
    for _ in range(2):
        caplog.clear()
        reprise.Model("owner/both", threads=1)
        assert caplog.text.count("--lora") == 1
    assert PEFT[0] not in downloaded()
