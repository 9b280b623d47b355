"""What the tests of the `reprise` package share."""

import functools
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import reprise
from conftest import ROOT, SMOLLM2, TINY

FIXTURES = ROOT / "tests/fixtures"
# transformers' greedy answers, of 24 tokens at most.
CHATS = [json.loads(line) for line in (FIXTURES / "smollm2.jsonl").read_text(encoding="utf-8").splitlines()]
GREEDY = {"temperature": 0, "max_tokens": 24}
# On the real model this takes minutes, so it is still running when a test ends it.
ENDLESS = {"ignore_eos": True, "seed": 1}
PATIENCE = 120


@functools.cache
def smol():
    return reprise.Model(SMOLLM2)


def tiny(**options):
    return reprise.Model(TINY, threads=1, **options)


def expected(name):
    """transformers' tokens, some positions, and the logits after each."""
    data = Path(FIXTURES, name, "expected.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:start])

    def tensor(key, dtype):
        first, last = header[key]["data_offsets"]
        return np.frombuffer(data[start + first : start + last], dtype).reshape(header[key]["shape"])

    return tensor("tokens", "<u4"), tensor("positions", "<u4"), tensor("logits", "<f4")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def run_python(*arguments, **options):
    """Returns what a fresh interpreter prints. It must succeed, and print no error."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout + done.stderr
    return done.stdout
