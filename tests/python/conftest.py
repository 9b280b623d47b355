"""Runs the real binary on loopback. REPRISE names it, if it is not the debug build."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from browsing import browser, page, profile  # noqa: F401

ROOT = Path(__file__).parents[2]
REPRISE = os.environ.get("REPRISE", str(ROOT / "target/debug/reprise"))
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIXTURES = ROOT / "tests/fixtures"
TINY = str(FIXTURES / "llama")
# With these flags a tiny model takes the token "a" once, and then its end token.
SAYS_A = ["--temperature=0", "--logit-bias=67=200", "--logit-bias=0=100", "--presence-penalty=150"]

# A shell's background job starts with Ctrl-C ignored, and Python would leave it so.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def no_ollama_store(tmp_path_factory):
    """Keeps every test, and every process that it starts, out of the developer's ~/.ollama and disk cache."""
    os.environ.pop("REPRISE_DISK_CACHE", None)
    os.environ.pop("REPRISE_DISK_CACHE_DIR", None)
    os.environ["OLLAMA_MODELS"] = str(tmp_path_factory.mktemp("ollama"))


@contextlib.contextmanager
def serving(*arguments, program=(REPRISE,), log=None, port=0):
    """Yields the server's URL and its process."""
    with tempfile.TemporaryDirectory() as home:
        log = log or Path(home, "log")
        with log.open("w") as out:
            command = [*program, "serve", "--port", str(port), *arguments]
            process = subprocess.Popen(command, stderr=out, env=os.environ | {"REPRISE_HOME": home})
        try:
            while not (found := re.search(r"listening on (http://\S+)\s", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield found[1], process
        finally:
            process.kill()
            process.wait()


def write_thinking_template(folder):
    """Gives the path of a template under which any model reasons, unless that is switched off."""
    path = folder / "thinking.jinja"
    turns = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    path.write_text(turns + "<think>{% if enable_thinking is false %}</think>{% endif %}")
    return path


def write_config(folder, models):
    """Gives the path of a file for --config. `models` has the settings of each name."""
    lines = []
    for name, settings in models.items():
        lines += [
            f'[models."{name}"]',
            *(f"{key} = {json.dumps(value, default=str)}" for key, value in settings.items()),
        ]
    path = folder / "models.toml"
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def smollm2():
    """The URL of a server with the real 135M model."""
    with serving(SMOLLM2, "--alias", "smol") as (url, _):
        yield url


@pytest.fixture(scope="session")
def tiny():
    """The URL of a server whose model answers "a" to everything."""
    with serving(TINY, "--alias", "<i>tiny</i>", *SAYS_A) as (url, _):
        yield url
