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

ROOT = Path(__file__).parents[2]
REPRISE = os.environ.get("REPRISE", str(ROOT / "target/debug/reprise"))
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
FIXTURES = ROOT / "tests/fixtures"
TINY = str(FIXTURES / "llama")

# A shell's background job starts with Ctrl-C ignored, and Python would leave it so.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def no_ollama_store(tmp_path_factory):
    """Keeps every test, and every process that it starts, out of the developer's ~/.ollama."""
    os.environ["OLLAMA_MODELS"] = str(tmp_path_factory.mktemp("ollama"))


@contextlib.contextmanager
def serving(*arguments, program=(REPRISE,), log=None):
    """Yields the server's URL and its process."""
    with tempfile.TemporaryDirectory() as home:
        log = log or Path(home, "log")
        with log.open("w") as out:
            command = [*program, "serve", "--port", "0", *arguments]
            process = subprocess.Popen(command, stderr=out, env=os.environ | {"REPRISE_HOME": home})
        try:
            while not (found := re.search(r"listening on (http://\S+)\s", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield found[1], process
        finally:
            process.kill()
            process.wait()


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
