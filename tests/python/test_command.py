"""The Python package's `reprise` command behaves as the binary does."""

import json
import os
import signal
import subprocess
import sys
import tomllib

import pytest
from conftest import REPRISE, ROOT, TINY, serving
from wire import call, connect, wait_until

MODULE = (sys.executable, "-m", "reprise")
ENDLESS = ["run", TINY, "Hi", "--ignore-eos", "--seed", "1"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, a shell, and arguments that are bytes")


def outcome(*command):
    done = subprocess.run(command, input=b"", capture_output=True, timeout=120, check=False)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize(
    "status, arguments",
    [
        (0, ["--version"]),
        (0, ["run", "--help"]),
        (0, ["tokenize", TINY, "Grüße 🦉"]),
        (1, ["run", "./absent.gguf", "Hi"]),
        (2, []),
        (2, ["run", "--no-such-flag"]),
        pytest.param(1, ["info", b"./caf\xe9.gguf"], marks=posix),
        pytest.param(2, ["tokenize", TINY, b"caf\xe9"], marks=posix),
    ],
)
def test_its_output_and_status_are_the_binarys(status, arguments):
    found = outcome(*MODULE, *arguments)
    assert found == outcome(REPRISE, *arguments) and found[0] == status


def test_the_wheels_script_answers_and_imports_no_numpy():
    module, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["reprise"].split(":")
    script = f"import sys; sys.modules['numpy'] = None; from {module} import {function}; sys.exit({function}())"
    status, text, _ = outcome(sys.executable, "-c", script, *ENDLESS, "-n", "16")
    assert text and (status, text) == outcome(REPRISE, *ENDLESS, "-n", "16")[:2]


@posix
@pytest.mark.parametrize("program", [MODULE, [REPRISE]])
def test_ctrl_c_ends_it_at_once(program, tmp_path):
    os.mkfifo(tmp_path / "input")
    command = [*program, "perplexity", TINY, tmp_path / "input"]
    # Opening the pipe waits until the command reads it.
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process, open(tmp_path / "input", "w"):
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (-signal.SIGINT, b"")


@posix
@pytest.mark.parametrize("program", [MODULE, [REPRISE]])
def test_a_closed_pipe_is_no_error(program):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*program, *ENDLESS], input=b"", stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


@posix
def test_no_file_takes_the_place_of_a_closed_stream(tmp_path):
    request = {"custom_id": "a", "url": "/v1/completions", "method": "POST", "body": {"prompt": "Hi", "max_tokens": 2}}
    (tmp_path / "in").write_text(json.dumps(request))
    command = [*MODULE, "batch", TINY, tmp_path / "in", tmp_path / "out"]
    assert outcome("sh", "-c", '"$@" <&- >&- 2>&-', "sh", *command)[0] == 0
    assert json.loads((tmp_path / "out").read_text())["custom_id"] == "a"


@posix
def test_its_server_logs_and_drains(tmp_path):
    endless = {"prompt": ["a", "b", "c", "d"], "n": 64, "max_tokens": -1, "ignore_eos": True, "stream": True}
    server = serving(TINY, "--drain-time", "3600", program=MODULE, log=tmp_path / "log")
    with server as (url, process), connect(url) as connection:
        connection.request("POST", "/v1/completions", json.dumps(endless))
        assert connection.getresponse().status == 200
        process.send_signal(signal.SIGTERM)
        wait_until(lambda: call(url, "/health")[0] == 503)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert "INFO draining" in (tmp_path / "log").read_text()
