"""Runs the real binary on loopback. REPRISE names it, if it is not the debug build."""

import contextlib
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
TINY = str(ROOT / "tests/fixtures/llama")

# A shell's background job starts with Ctrl-C ignored, and Python would leave it so.
signal.signal(signal.SIGINT, signal.default_int_handler)


@contextlib.contextmanager
def serving(model, *flags):
    """Yields the server's URL and its process."""
    with tempfile.TemporaryDirectory() as home:
        log = Path(home, "log")
        with log.open("w") as out:
            command = [REPRISE, "serve", model, "--port", "0", *flags]
            process = subprocess.Popen(command, stderr=out, env=os.environ | {"REPRISE_HOME": home})
        try:
            while not (found := re.search(r"listening on (http://\S+)\s", log.read_text())):
                assert process.poll() is None, log.read_text()
                time.sleep(0.02)
            yield found[1], process
        finally:
            process.kill()
            process.wait()


@pytest.fixture(scope="session")
def smollm2():
    """The URL of a server with the real 135M model."""
    with serving(SMOLLM2, "--alias", "smol") as (url, _):
        yield url
