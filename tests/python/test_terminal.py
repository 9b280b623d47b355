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
from conftest import FIXTURES, REPRISE, SMOLLM2, TINY, write_thinking_template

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
        passed, self.unread = self.unread[: found.end()], self.unread[found.end() :]
        return passed.decode(errors="replace")

    def reply(self, prompt, line):
        self.wait_for(prompt)
        os.write(self.screen, line.encode() + b"\r")

    def type(self, line):
        # The editor turns on bracketed paste when it is ready.
        self.reply(r"\[\?2004h", line)

    def ask(self, line):
        """Gives what is shown up to the end of the statistics."""
        self.type(line)
        return self.wait_for(r"\[prompt: .*\]")


@contextlib.contextmanager
def chatting(folder, *arguments):
    screen, terminal = pty.openpty()
    inherited = {name: value for name, value in os.environ.items() if "COLOR" not in name}
    variables = inherited | {"TERM": "xterm", "REPRISE_HOME": str(folder)}
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    # In a session of its own, it cannot reach the terminal that the tests were started in.
    process = subprocess.Popen(
        [REPRISE, "chat", *arguments], env=variables, cwd=folder, start_new_session=True, **streams
    )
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
        chat.wait_for("the attachments stay")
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


def saved(path, role=None):
    messages = reprise.Context(reprise.Model(TINY)).load(path)
    return [message["content"] for message in messages if role in (None, message["role"])]


def test_a_message_has_several_lines(tmp_path):
    with chatting(tmp_path, TINY, "-n2", "--state", tmp_path / "chat") as chat:
        chat.ask("one\x1b\rtwo")
        for line in ['"""/three', "", "  four"]:
            chat.type(line)
        chat.ask('"""')
        chat.ask("\x1b[200~five\nsix\x1b[201~")
        chat.type('"""given up')
        chat.wait_for(r"\[\?2004h")
        os.write(chat.screen, b"\x03")
        chat.wait_for("nothing was sent")
        # The up arrow brings it back.
        chat.ask('\x1b[A"""')
        chat.type("/bye")
        assert chat.process.wait(60) == 0
    assert saved(tmp_path / "chat", "user") == ["one\ntwo", "/three\n\n  four", "five\nsix", "given up"]


def test_the_commands_of_a_chat_that_is_kept(tmp_path):
    notes, first, second = tmp_path / "my notes.txt", tmp_path / "first", tmp_path / "second"
    notes.write_text("The password of the boat house is walnut.\n")
    with chatting(tmp_path, TINY, "-n24") as chat:
        chat.type(f"/model {SMOLLM2}")
        chat.wait_for("SmolLM2-135M-Instruct . context: ")
        chat.type("/system Answer in one sentence.")
        chat.type("/set temperature 0")
        chat.type(f"/file '{notes}'")
        chat.wait_for("files for the next message: 1")
        assert "walnut" in chat.ask("What is the password of the boat house?")
        for line in ["/save first", "/save", "/clear"]:
            chat.type(line)
        chat.ask("Hello")
        chat.type("/save first")
        chat.reply(r"Replace it\? \[y/N\]", "")
        chat.wait_for("the chat is not saved")
        chat.type("/load first")
        chat.reply(r"not saved. Load the other in its place\?", "n")
        chat.type(f"/save {second}")
        chat.type("/load first")
        chat.wait_for("messages loaded: 3")
        assert int(re.search(r"prompt: (\d+) reused", chat.ask("Again?"))[1]) > 50
        chat.type(f"/save {second}")
        chat.reply(r'holds the chat "Hello". Replace it\?', "y")
        chat.wait_for("messages saved")
    assert len(saved(first)) == 3 and saved(second)[:4] == [*saved(first), "Again?"]


def test_a_full_context_offers_to_drop_the_oldest_turns(tmp_path):
    flags = ["--context=300", "-n8", "--ignore-eos", "--logit-bias=67=99", "--system=rules"]
    with chatting(tmp_path, TINY, *flags, "--state", tmp_path / "chat") as chat:
        for turn in range(1, 20):
            chat.type(f"turn {turn}")
            if "Drop?" in chat.wait_for(r"\[prompt: |Drop\?"):
                break
        chat.reply(r"\[y/N\]", "y")
        dropped = int(re.search(r"\d+", chat.wait_for(r"\[dropped the oldest \d+ turns").split("dropped")[-1])[0])
        chat.wait_for(f', from "turn 1" to "turn {dropped}": .* tokens')
        chat.wait_for(r"\[prompt: ")
        reused, computed = map(int, re.search(r"prompt: (\d+) reused, (\d+)", chat.ask("next")).groups())
        assert dropped >= turn // 2 and reused > computed

        chat.type("x" * 200)
        chat.reply(r"Drop\? \[y/N\]", "n")
        chat.wait_for("the chat is as it was")
        chat.type("x" * 400)
        chat.wait_for("shorten the message")
    assert saved(tmp_path / "chat", "user") == [f"turn {it}" for it in range(dropped + 1, turn + 1)] + ["next"]
    assert saved(tmp_path / "chat", "system") == ["rules"]


def test_reasoning_is_capped_hidden_and_switched_off(tmp_path):
    flags = ["--chat-template", write_thinking_template(tmp_path), "--logit-bias=67=99", "-n16"]
    dimmed = "\x1b[2ma\x1b[0m"
    with chatting(tmp_path, TINY, *flags, "--thinking-budget=3") as chat:
        assert chat.ask("1").count(dimmed) == 3
        chat.type("/set hide-thinking")
        shown = chat.ask("2")
        assert dimmed not in shown and "a" * 16 not in shown
        chat.type("/set thinking off")
        assert "a" * 16 in chat.ask("3")
