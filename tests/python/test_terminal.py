"""The real binary, with a terminal for its stderr."""

import os
import re
import subprocess

import pytest
from conftest import REPRISE, TINY

pty = pytest.importorskip("pty")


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
