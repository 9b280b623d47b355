"""What is timed, and the settings that llama.cpp gets for it."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from servers import Server

# At this temperature, guessing tokens from the context gains nothing.
HOT: dict[str, Any] = {"temperature": 2, "top_k": 40}
CODE = "".join(
    f"def {verb}_{noun}(store, key):\n"
    f'    """{verb.title()} one {noun} record."""\n'
    f'    record = store.table("{noun}").find(key)\n'
    f"    return record.{verb}() if record else None\n\n"
    for verb, noun in [
        ("load", "invoice"),
        ("archive", "ticket"),
        ("print", "label"),
        ("lock", "user"),
    ]
)


@dataclass
class Workload:
    measure: Callable[[Server], float]
    unit: str
    # llama.cpp counts with the better of these.
    peer_flags: list[str]

    def advantage(self, ours: float, theirs: float) -> float:
        return theirs / ours if self.unit == "MiB" else ours / theirs


def random_tokens(seed: int, count: int) -> list[int]:
    rng = random.Random(seed)
    return [rng.randrange(300, 49152) for _ in range(count)]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def side_by_side(count: int, work: Callable[[int], None]) -> float:
    with ThreadPoolExecutor(count) as pool:
        return seconds(lambda: list(pool.map(work, range(count))))


def prefill(length: int) -> Callable[[Server], float]:
    return lambda server: length / seconds(lambda: server.complete(random_tokens(1, length), 1))


def decode(depth: int) -> Callable[[Server], float]:
    def run(server: Server) -> float:
        prompt = random_tokens(2, depth)
        server.complete(prompt, 1)
        return 64 / seconds(lambda: server.complete(prompt, 64, seed=1, **HOT))

    return run


def batch8(server: Server) -> float:
    def stream(i: int) -> None:
        server.complete(random_tokens(10 + i, 8), 64, seed=i, **HOT)

    return 8 * 64 / side_by_side(8, stream)


def shared8(server: Server) -> float:
    prefix = random_tokens(5, 4096)
    server.complete(prefix, 1)

    def stream(i: int) -> None:
        server.complete(prefix + random_tokens(20 + i, 1), 64, seed=i, **HOT)

    return 8 * 64 / side_by_side(8, stream)


def agents(server: Server) -> float:
    def chat(i: int) -> None:
        prompt = random_tokens(3, 1024)
        for turn in range(4):
            prompt += random_tokens(100 * i + turn + 1000, 64)
            server.complete(prompt, 24, seed=i, **HOT)

    return 24 * 60 / side_by_side(6, chat)


def edit(server: Server) -> float:
    task = "# new.py: the same functions, with `store` renamed to `db`\ndef load_invoice(db"
    prompt = f"# old.py\n{CODE}{task}"
    server.complete(prompt, 1)
    return 128 / seconds(lambda: server.complete(prompt, 128))


def memory(server: Server) -> float:
    server.complete(random_tokens(4, 512), 16)
    return server.peak_mib()


def either_attention(flags: str) -> list[str]:
    return [f"-fa on {flags}", f"-fa off {flags}"]


ONE_SLOT = "-np 1 -c 8192"
# The best of the settings tried; its defaults are slower than not guessing.
GUESSING = "--spec-type ngram-simple --spec-ngram-simple-size-n 2 --spec-ngram-simple-size-m 3"

WORKLOADS = {
    "prefill": Workload(prefill(512), "tokens/s", either_attention(ONE_SLOT)),
    "prefill4k": Workload(prefill(4096), "tokens/s", either_attention(ONE_SLOT)),
    "decode": Workload(decode(8), "tokens/s", either_attention(ONE_SLOT)),
    "decode4k": Workload(decode(4096), "tokens/s", either_attention(ONE_SLOT)),
    "batch8": Workload(batch8, "tokens/s", either_attention("-np 8 -c 16384")),
    "shared8": Workload(shared8, "tokens/s", either_attention("-np 8 -c 36864")),
    # One slot reuses more, and batches nothing.
    "agents": Workload(agents, "turns/min", ["-fa on -np 6 -c 12288", f"-fa on {ONE_SLOT}"]),
    "edit": Workload(edit, "tokens/s", either_attention(f"{ONE_SLOT} {GUESSING}")),
    "memory": Workload(memory, "MiB", either_attention("-np 1 -c 1024")),
}
