#!/usr/bin/env python3
"""Measures costs that must stay level under load, and what must survive it. Needs Linux and Python 3.10.

The models are tiny, so that the engine's own work shows. Each case sets a figure under load against its usual
value, and time is the server's CPU time. REPRISE names the binary, if it is not the release build.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import resource
import shutil
import socket
import string
import sys
import tempfile
import time
import urllib.error
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import Json, Server, serve

ROOT = Path(__file__).resolve().parents[2]
REPRISE = os.environ.get("REPRISE", str(ROOT / "target/release/reprise"))
FIXTURES = ROOT / "tests/fixtures"
# Linux counts CPU time in ticks of 10 ms, so less than this cannot be told apart.
LEAST_SECONDS = 0.02
# Every layer has a window, so a token's arithmetic is the same at any depth.
WINDOWED: Json = {
    "model_type": "mistral",
    "architectures": ["MistralForCausalLM"],
    "sliding_window": 20,
    "max_position_embeddings": 140_000,
}


@dataclass
class Row:
    """A figure under load, which holds if it is at most `bound` times the usual one."""

    label: str
    usual: float
    loaded: float
    unit: str = "s"
    bound: float = 2

    @property
    def ratio(self) -> float:
        return self.loaded / self.usual

    @property
    def holds(self) -> bool:
        return self.ratio <= self.bound


def tokens(seed: int, count: int) -> list[int]:
    return random.Random(seed).choices(range(10, 320), k=count)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextlib.contextmanager
def serving(
    cache: str, *flags: str, fixture: str = "llama", config: Json | None = None, home: Path | None = None
) -> Iterator[Server]:
    """Serves a fixture on one thread, with the keys of `config` set in its config.json."""
    with scratch() as folder:
        model = shutil.copytree(FIXTURES / fixture, folder / "model", ignore=shutil.ignore_patterns("*.gguf"))
        file = model / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | (config or {})))
        command = [REPRISE, "serve", str(model), "--cache-size", cache, "--no-speculation", *flags]
        with serve(command, threads=1, home=home) as server:
            yield server


def cost(server: Server, work: Callable[[], object]) -> float:
    """The server's CPU seconds for `work`, until it is idle again."""
    start, last = server.cpu_seconds(), None
    work()
    while (now := server.cpu_seconds()) != last:
        last = now
        time.sleep(0.2)
    return max(now - start, LEAST_SECONDS)


def ask(server: Server, prompt: str | list[int] | list[list[int]], count: int = 1, **more: Any) -> Json:
    body = {"prompt": prompt, "max_tokens": count, "temperature": 0, "ignore_eos": True}
    return server.post("/v1/completions", body | more)


def computed(reply: Json) -> int:
    """The prompt's tokens that did not come from the cache."""
    return int(reply["usage"]["prompt_tokens"] - reply["usage"]["prompt_tokens_details"]["cached_tokens"])


def fill(server: Server, batches: int) -> None:
    """Caches 50 prompts for each batch, as a bushy tree in which no node has many children."""
    for batch in range(batches):
        head = tokens(batch % 40, 16) + tokens(100 + batch // 40, 16)
        ask(server, [[*head, last] for last in range(10, 60)], 0)


def connect(server: Server) -> http.client.HTTPConnection:
    return http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)


def many_cached_prompts() -> Iterator[Row]:
    def probe(batches: range) -> float:
        for batch in batches:
            ask(server, [tokens(250 * batch + i, 4) for i in range(250)], 0)
        fresh = [tokens(10**6 * batches.stop + i, 4) for i in range(20)]
        return cost(server, lambda: [ask(server, prompt, 100) for prompt in fresh])

    with serving("1GiB") as server:
        yield Row("tokens with 25,000 prompts cached, against 1,000", probe(range(4)), probe(range(4, 100)))


def eviction_from_a_large_cache() -> Iterator[Row]:
    def probe(seed: int) -> float:
        return cost(server, lambda: ask(server, [tokens(seed + i, 256) for i in range(48)]))

    with serving("600MiB") as server:
        empty = probe(10**6)
        fill(server, 1100)
        yield Row("prompts into a full cache of 50,000 pages, against an empty one", empty, probe(2 * 10**6))


def snapshots_fill_their_half() -> Iterator[Row]:
    def probe(seed: int) -> float:
        return cost(server, lambda: [ask(server, tokens(seed + i, 24)) for i in range(300)])

    with serving("400MiB", fixture="qwen3_5") as server:
        empty = probe(10**6)
        # Each prompt leaves a snapshot of 18 KiB, so half the cache holds about 11,400.
        fill(server, 240)
        yield Row("requests once snapshots fill their half of 400 MiB, against none", empty, probe(2 * 10**6))


def decode_in_a_long_context() -> Iterator[Row]:
    def probe(length: int) -> float:
        with serving("500MiB", config=WINDOWED) as server:
            ask(server, prompt := tokens(1, length))
            return cost(server, lambda: ask(server, prompt, 4000))

    yield Row("tokens at depth 128k, against 4k, with all layers windowed", probe(4096), probe(131_072))


def concurrent_prompts_on_a_long_prefix() -> Iterator[Row]:
    prompts = [tokens(1, 30_000) + tokens(10 + i, 40) for i in range(64)]
    with serving("1GiB", config=WINDOWED) as server:
        in_turn = cost(server, lambda: [ask(server, prompt) for prompt in prompts])
    with serving("1GiB", config=WINDOWED) as server, ThreadPoolExecutor(2) as pool:
        # All of them in one body would pass the server's limit on its size.
        together = cost(server, lambda: list(pool.map(ask, [server] * 2, [prompts[:32], prompts[32:]])))
    yield Row("64 prompts on one prefix of 30,000 tokens together, against in turn", in_turn, together)


def short_turns_with_a_disk_cache() -> Iterator[Row]:
    history = tokens(1, 128_000)

    def probe(*flags: str) -> float:
        with scratch() as home, serving("500MiB", *flags, config=WINDOWED, home=home) as server:
            cost(server, lambda: ask(server, history))
            return cost(server, lambda: [ask(server, history + tokens(i, 5)) for i in range(50)])

    label = "turns of 5 tokens on a long history with the disk cache, against without"
    yield Row(label, probe(), probe("--disk-cache", "2G"))


def long_forced_text() -> Iterator[Row]:
    def probe(words: int) -> float:
        with serving("50MiB") as server:
            body = {"prompt": "x", "json_schema": {"const": "ab " * words}}
            compiling = cost(server, lambda: server.post("/v1/completions", body | {"max_tokens": 1}))
            return cost(server, lambda: server.post("/v1/completions", body | {"max_tokens": 500})) - compiling

    # A difference of two costs is less exact than either.
    yield Row("tokens forced by a constant of 30 kB, against 1 kB", max(probe(330), 0.05), max(probe(10_000), 0))


def choices_share_their_grammar() -> Iterator[Row]:
    words = ["".join(random.Random(i).choices(string.ascii_lowercase, k=10)) for i in range(50_000)]
    with serving("20MiB") as server:
        server.post("/v1/completions", {"prompt": "x", "n": 64, "max_tokens": 20, "json_schema": {"enum": words}})
        yield Row(
            "peak memory of 64 choices under one large grammar, against 400 MiB", 400, server.peak_mib(), "MiB", 1
        )


def overlong_prompt_is_refused_quickly() -> Iterator[Row]:
    def refuse() -> None:
        try:
            server.post("/v1/chat/completions", {"messages": [{"role": "user", "content": "a" * 8_000_000}]})
        except urllib.error.HTTPError as refusal:
            if json.load(refusal)["error"]["code"] == "context_length_exceeded":
                return
        raise SystemExit("the message was not refused as too long")

    with serving("200MiB", config={"max_position_embeddings": 8192}) as server:
        before = server.peak_mib()
        yield Row("refusing a message of 8 MB, against 0.5 s", 0.5, cost(server, refuse), bound=1)
        yield Row("memory for that refusal, against 100 MiB", 100, server.peak_mib() - before, "MiB", 1)


def lack_of_descriptors_loses_no_saved_state() -> Iterator[Row]:
    prompts = [tokens(i, 200) for i in range(40)]
    with scratch() as home:
        with serving("50MiB", "--disk-cache", "1G", home=home) as server:
            ask(server, prompts)
        with serving("50MiB", "--disk-cache", "1G", home=home) as server, contextlib.ExitStack() as sockets:
            link = sockets.enter_context(contextlib.closing(connect(server)))
            link.request("GET", "/health")
            link.getresponse().read()
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (64, 64))
            for _ in range(80):
                sockets.enter_context(socket.create_connection((link.host, link.port)))
            time.sleep(1)
            link.request("POST", "/v1/completions", json.dumps({"prompt": prompts, "max_tokens": 1}))
            link.getresponse().read()
        with serving("50MiB", "--disk-cache", "1G", home=home) as server:
            lost = computed(ask(server, prompts))
    yield Row("saved tokens lost to a lack of file descriptors, against all", 8000, lost, "tokens", 100 / 8000)


def cache_folder_deleted_while_serving() -> Iterator[Row]:
    with scratch() as home:
        with serving("50MiB", "--disk-cache", "1G", home=home) as server:
            shutil.rmtree(home / "kv")
            cost(server, lambda: ask(server, tokens(1, 200)))
            ask(server, tokens(2, 200))
        with serving("50MiB", "--disk-cache", "1G", home=home) as server:
            lost = computed(ask(server, tokens(2, 200)))
    yield Row("tokens not saved once the cache's folder was removed, against all", 200, lost, "tokens", 10 / 200)


def connection_is_usable_after_a_404() -> Iterator[Row]:
    def breaks() -> bool:
        with contextlib.closing(connect(server)) as link:
            try:
                for _ in range(2):
                    link.request("POST", "/v1/nothing", b"{")
                    link.getresponse().read()
            except (OSError, http.client.HTTPException):
                return True
        return False

    with serving("20MiB") as server:
        yield Row("connections that a 404 breaks, against all", 20, sum(breaks() for _ in range(20)), "connections", 0)


CASES: dict[str, Callable[[], Iterator[Row]]] = {
    case.__name__: case
    for case in [
        many_cached_prompts,
        eviction_from_a_large_cache,
        snapshots_fill_their_half,
        decode_in_a_long_context,
        concurrent_prompts_on_a_long_prefix,
        short_turns_with_a_disk_cache,
        long_forced_text,
        choices_share_their_grammar,
        overlong_prompt_is_refused_quickly,
        lack_of_descriptors_loses_no_saved_state,
        cache_folder_deleted_while_serving,
        connection_is_usable_after_a_404,
    ]
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"the default is all: {', '.join(CASES)}")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}; --help lists them")

    print("| case | measured | against | unit | ratio | bound | holds |\n" + "| --- " * 7 + "|")
    all_hold = True
    for row in (row for name in names for row in CASES[name]()):
        figures = f"{round(row.loaded, 2):g} | {round(row.usual, 2):g} | {row.unit} | {row.ratio:.2f} | {row.bound:g}"
        print(f"| {row.label} | {figures} | {'yes' if row.holds else 'NO'} |", flush=True)
        all_hold &= row.holds
    sys.exit(not all_hold)


if __name__ == "__main__":
    main()
