"""The real binary, on a terminal."""

import contextlib
import os
import re
import select
import shutil
import signal
import subprocess

import pytest
import reprise
from conftest import FIXTURES, REPRISE, TINY

pty = pytest.importorskip("pty")
VISION = FIXTURES / "vision"


def reasoning_shown(folder, **variables):
    """What reaches the terminal before the statistics, from a model that thinks "aa" until its cap."""
    template = folder / "template.jinja"
    template.write_text("{{ messages[0].content }}<think>")
    command = [REPRISE, "run", TINY, "hi", "--chat-template", template, "--logit-bias", "67=99", "-n", "2"]
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    screen, terminal = pty.openpty()
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=terminal, env=inherited | {"TERM": "xterm"} | variables, check=True
    )
    assert done.stdout == b"\n"
    shown = b""
    with open(screen, "rb", buffering=0) as reader:
        while b"[prompt: " not in shown:
            shown += reader.read(4096)
    os.close(terminal)
    # A slow prompt draws a progress bar, and clears its line again.
    return re.split(rb"\x1b\[2K\r?", shown.split(b"[prompt: ")[0])[-1]


def test_reasoning_is_dimmed_unless_no_color_is_set(tmp_path):
    assert reasoning_shown(tmp_path) == b"\x1b[2ma\x1b[0m" * 2 + b"\r\n"
    assert reasoning_shown(tmp_path, NO_COLOR="1") == b"aa\r\n"


class Chat:
    """Someone who types in `reprise chat`."""

    def __init__(self, process, screen):
        self.process, self.screen, self.unread = process, screen, b""

    def wait_for(self, pattern):
        while not (found := re.search(pattern.encode(), self.unread)):
            assert select.select([self.screen], [], [], 60)[0], (pattern, self.unread)
            self.unread += os.read(self.screen, 4096)
        self.unread = self.unread[found.end() :]

    def type(self, line):
        # The editor turns on bracketed paste when it is ready.
        self.wait_for(r"\[\?2004h")
        os.write(self.screen, line.encode() + b"\r")


@contextlib.contextmanager
def chatting(folder, *arguments):
    screen, terminal = pty.openpty()
    variables = os.environ | {"TERM": "xterm", "REPRISE_HOME": str(folder)}
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    # In a session of its own, it cannot reach the terminal that the tests were started in.
    process = subprocess.Popen([REPRISE, "chat", *arguments], env=variables, start_new_session=True, **streams)
    try:
        yield Chat(process, screen)
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(terminal)


def test_a_dropped_picture_outlasts_a_message_that_fails(tmp_path):
    dropped = shutil.copy(VISION / "wide.png", tmp_path / "my cat.png")
    flags = [VISION / "qwen3_vl", "--seed=3", "-n12", "--context=256"]
    with chatting(tmp_path, *flags, "--state", tmp_path / "chat") as chat:
        chat.wait_for("the model sees pictures, with the encoder in .*qwen3_vl")
        chat.type("/image absent.png")
        chat.wait_for("error: cannot read 'absent.png'")
        chat.type(f"/image '{dropped}' ")
        chat.wait_for("154 tokens attached")
        chat.type("x" * 200)
        chat.wait_for("the pictures stay attached")
        chat.type("Hm?")
        chat.wait_for(r"\[prompt: ")
    question, answer = reprise.Context(model := reprise.Model(flags[0])).load(tmp_path / "chat")
    wanted = [{"role": "user", "content": "Hm?", "images": [VISION / "wide.png"]}]
    assert model.tokenizer.encode_chat([question]) == model.tokenizer.encode_chat(wanted)
    assert answer["content"] == model.chat(wanted, seed=3, max_tokens=12).text


def test_a_long_encoding_shows_progress_and_stops_on_ctrl_c(tmp_path):
    with chatting(tmp_path, "HuggingFaceTB/SmolVLM-256M-Instruct", "--threads=1") as chat:
        chat.type(f"/image {VISION / 'word.png'}")
        chat.type("What is written in the picture?")
        chat.wait_for(r"reading the prompt .* tokens \d+s")
        chat.process.send_signal(signal.SIGINT)
        chat.wait_for("0 generated, interrupted")
        chat.type("/undo")
        chat.wait_for("taken back")
