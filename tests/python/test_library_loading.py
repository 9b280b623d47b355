"""Loading, from a hub on loopback too."""

import _thread
import hashlib
import http.server
import json
import shutil
import sys
import threading
from pathlib import Path

import pytest
import reprise
from conftest import TINY
from library import PATIENCE, tiny

WEIGHTS = Path(TINY, "model.gguf").read_bytes()
BLOB = {"oid": hashlib.sha256(WEIGHTS).hexdigest(), "size": len(WEIGHTS)}
LISTING = [{"type": "file", "path": "tiny-F16.gguf", "oid": "0" * 40, "size": len(WEIGHTS), "lfs": BLOB}]


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves one file, and stops half way through it while the server's `is_open` is not set."""

    def do_GET(self):
        start = int(self.headers.get("range", "bytes=0-")[len("bytes=") : -1])
        if "/revision/" in self.path:
            body = json.dumps({"sha": "a" * 40}).encode()
        elif "/tree/" in self.path:
            body = json.dumps(LISTING).encode()
        else:
            body = WEIGHTS[start:]
        self.send_response(206 if start else 200)
        if start:
            self.send_header("content-range", f"bytes {start}-{len(WEIGHTS) - 1}/{len(WEIGHTS)}")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2])
        if self.path.endswith(".gguf"):
            self.server.is_open.wait(PATIENCE)
        self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.is_open, server.handle_error = threading.Event(), lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        for name, value in (variables | {"no_proxy": "*", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield server
        server.is_open.set()
        server.shutdown()


def test_ctrl_c_ends_a_stalled_download_and_the_next_load_completes(hub):
    def press(progress):
        if progress.done:
            _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        reprise.Model("owner/tiny:F16", progress=press)
    hub.is_open.set()
    seen = []
    assert reprise.Model("owner/tiny:F16", progress=seen.append).info.parameters == tiny().info.parameters
    size = len(WEIGHTS)
    assert seen[-1] == reprise.Progress(activity="downloading", file="tiny-F16.gguf", done=size, total=size)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_drawn_only_on_a_terminal(hub, capsys, monkeypatch, is_terminal):
    hub.is_open.set()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    reprise.Model("owner/tiny:F16")
    out, error = capsys.readouterr()
    assert (out, "tiny-F16.gguf: " in error, error.endswith(" \r")) == ("", is_terminal, is_terminal)


def test_a_missing_or_damaged_model_has_its_own_error(tmp_path):
    with pytest.raises(reprise.DownloadError, match="absent"):
        reprise.Model(tmp_path / "absent")
    shutil.copytree(TINY, tmp_path / "cut")
    (tmp_path / "cut/model.safetensors").write_bytes(b"short")
    with pytest.raises(reprise.ModelError, match="model.safetensors"):
        reprise.Model(tmp_path / "cut")


def test_contexts_and_engines_outlive_a_closed_model():
    with tiny() as model:
        assert (model.info.path, model.info.architecture) == (Path(TINY), "llama") and "llama" in repr(model)
        wanted = model.generate("Hi", temperature=0, max_tokens=3).tokens
        context, engine = reprise.Context(model), reprise.Engine(model)
    context.append("Hi")
    assert context.generate(temperature=0, max_tokens=3).tokens == wanted
    assert engine.generate("Hi", temperature=0, max_tokens=3).tokens == wanted
    for closed in (model, context, engine):
        closed.close()
        closed.close()
    for call in (lambda: model.chat("Hi"), context.logits, engine.stats, lambda: reprise.Context(model)):
        with pytest.raises(reprise.ClosedError, match="is closed"):
            call()
    assert "closed" in repr(context)
