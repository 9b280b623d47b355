"""Has a released binary store all that it can, and today's binary open it. tools/check_release runs this.

Tokens, messages and results must always be kept, and answers must not change. K and V must be kept too, unless the
two binaries give the model different fingerprints. Then they are computed again.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from servers import Json, serve

# Full attention in both KV types, windows, and recurrent layers. GGUF and safetensors have readers of their own.
MODELS = ["llama", "llama --kv q8_0", "llama-yarn", "gemma3", "gemma4/model.gguf", "gpt_oss", "phi3", "qwen3_5"]


@dataclass
class Binary:
    """One version of reprise, which works in the current folder."""

    path: str

    def run(self, line: str, stdin: str = "", allowed_warning: str | None = None) -> subprocess.CompletedProcess[str]:
        variables = os.environ | {"REPRISE_HOME": str(Path("home").resolve()), "HF_HUB_CACHE": "hub"}
        command = [self.path, *line.split()]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, errors="replace", env=variables, check=False
        )
        warnings = [text for text in done.stderr.splitlines() if "WARN" in text]
        unexpected = [text for text in warnings if allowed_warning is None or allowed_warning not in text]
        assert done.returncode == 0 and not unexpected, f"{line}: {done.stderr}"
        return done

    def complete(self, model: str) -> Json:
        """Starts a server with a disk cache, and asks it to continue 300 tokens."""
        command = [self.path, "serve", *model.split(), "--disk-cache", "64MiB"]
        with serve(command, threads=1, home=Path("home").resolve()) as server:
            return server.post("/v1/completions", {"prompt": list(range(10, 310)), "seed": 1, "logprobs": 2})


def messages_in(file: str) -> list[Json]:
    """The second section of a state file, as docs/state-files.md describes it."""
    data = Path(file).read_bytes()
    start = 12 + 8 + int.from_bytes(data[12:20], "little") + 8
    length = int.from_bytes(data[start : start + 8], "little")
    return list(json.loads(data[start + 8 : start + 8 + length]))


def state_files(released: Binary, today: Binary, model: str) -> None:
    keeps_pages = released.complete(model)["system_fingerprint"] == today.complete(model)["system_fingerprint"]

    def turn(binary: Binary, file: str, message: str) -> subprocess.CompletedProcess[str]:
        warning = None if keeps_pages else "by another version, so the state is computed again"
        return binary.run(f"chat {model} --state {file} -t 1 -n 8 --seed 1", message + "\n", warning)

    def reused(done: subprocess.CompletedProcess[str]) -> int:
        found = re.search(r"(\d+) reused", done.stderr)
        assert found, f"no count of reused tokens in {done.stderr!r}"
        return int(found[1])

    turn(released, "chat.state", "one two three " * 10)
    shutil.copy("chat.state", "copy.state")
    saved = messages_in("chat.state")
    expected, found = turn(released, "copy.state", "four"), turn(today, "chat.state", "four")
    assert len(saved) == 2 and messages_in("chat.state")[:2] == saved, "the messages have changed"
    assert found.stdout == expected.stdout, "the next answer has changed"
    if keeps_pages:
        assert reused(found) >= reused(expected) > 0, f"{reused(found)} tokens are reused, not {reused(expected)}"


def disk_cache(released: Binary, today: Binary, model: str) -> None:
    first, again = released.complete(model), today.complete(model)
    cached = again["usage"]["prompt_tokens_details"]["cached_tokens"]
    if again["system_fingerprint"] == first["system_fingerprint"]:
        assert cached >= 299, f"{cached} of 300 tokens are found"
    else:
        assert cached == 0, f"{cached} tokens of another fingerprint are used"
    for field in ["text", "logprobs"]:
        assert again["choices"][0][field] == first["choices"][0][field], f"the answer's {field} has changed"


def batch_results(released: Binary, today: Binary, model: str) -> None:
    messages = [{"role": "user", "content": "one"}]
    bodies: dict[str, Json] = {
        "/v1/chat/completions": {"messages": messages},
        "/v1/messages": {"messages": messages},
        "/v1/responses": {"input": messages},
        "/v1/completions": {"prompt": "one"},
    }
    requests = [
        json.dumps({"custom_id": str(number), "url": url, "body": body | {"max_tokens": 4}}) + "\n"
        for number, (url, body) in enumerate([*bodies.items()] * 2)
    ]

    def results(binary: Binary, count: int) -> list[str]:
        Path("in.jsonl").write_text("".join(requests[:count]))
        binary.run(f"batch {model} in.jsonl out.jsonl -t 1")
        return Path("out.jsonl").read_text(encoding="utf-8").strip().split("\n")

    before, after = results(released, len(bodies)), results(today, len(requests))
    assert after[: len(before)] == before, "finished requests were run again"
    assert len(after) == len(requests), f"{len(after)} results for {len(requests)} requests"


def quantised_models(released: Binary, today: Binary, model: str) -> None:
    name = f"{model}:Q4_K_M"
    path = released.run(f"pull -t 1 {name}").stdout
    pulled = today.run(f"pull -t 1 {name}")
    assert pulled.stdout == path and "quantising" not in pulled.stderr, "it was quantised again"
    assert len(json.loads(today.run("list --json").stdout)) == 1, "it is not listed"
    line = f"run {name} one --raw -t 1 -n 8 --seed 1"
    assert today.run(line).stdout == released.run(line).stdout, "its answer has changed"


CHECKS: dict[Callable[[Binary, Binary, str], None], list[str]] = {
    state_files: MODELS,
    disk_cache: MODELS,
    batch_results: ["llama"],
    quantised_models: ["llama", "llama/model.gguf"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ["released", "today", "fixtures"]:
        parser.add_argument(name, type=os.path.abspath)
    args = parser.parse_args()

    failures = 0
    for check, models in CHECKS.items():
        for model in models:
            with tempfile.TemporaryDirectory() as folder:
                os.chdir(folder)
                # A link keeps the fixtures' path, which may have spaces, out of the command lines.
                Path("fixtures").symlink_to(args.fixtures)
                try:
                    check(Binary(args.released), Binary(args.today), f"fixtures/{model}")
                    print(f"{check.__name__} of {model}: ok")
                except AssertionError as failure:
                    print(f"{check.__name__} of {model}: {failure}")
                    failures += 1
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
