#!/usr/bin/env python3
"""Runs a mixture of experts with room for a third of them, beside the resident model. Linux only.

Prints the peak memory, whether the numbers are equal, and what a miss costs beside a plain read of its bytes: once from
the system's cache, and once from the disk.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import time
from pathlib import Path

from servers import OPENER, Json, Server, serve

STEPS = 48


def forget(model: Path) -> None:
    """Drops the file from the system's cache."""
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def misses(server: Server) -> int:
    with OPENER.open(server.url + "/metrics") as reply:
        return int(re.findall(r"expert_misses_total (\d+)", reply.read().decode())[0])


def step(server: Server, prompt: list[int]) -> tuple[float, Json]:
    """The seconds for the last token of `prompt`, of which the rest is cached, and its log-probabilities."""
    start = time.perf_counter()
    reply = server.post("/v1/completions", {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 20})
    return time.perf_counter() - start, reply["choices"][0]["logprobs"]


def plain_read(model: Path, buffer: bytearray, rng: random.Random) -> float:
    with model.open("rb", buffering=0) as file:
        file.seek(rng.randrange(model.stat().st_size - len(buffer)))
        start = time.perf_counter()
        file.readinto(buffer)
        return time.perf_counter() - start


def info(command: list[str], limit: int) -> Json:
    output = subprocess.check_output(
        command, env=os.environ | {"REPRISE_MAX_WEIGHTS": str(limit)}, stderr=subprocess.DEVNULL
    )
    found: Json = json.loads(output)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--experts", type=int, default=128, help="in all its layers")
    parser.add_argument("--reprise", default="target/release/reprise")
    args = parser.parse_args()
    model, rng = args.model, random.Random(0)
    cramped = info([args.reprise, "info", str(model), "--json"], model.stat().st_size * 9 // 10)
    others = cramped["resident_bytes"] - cramped["expert_cache_bytes"]
    expert_bytes = sum(cramped["tensor_bytes"].values()) - others
    budget, buffer = others + expert_bytes // 3, bytearray(expert_bytes // args.experts)

    command, prompt = [args.reprise, "serve", str(model), "--no-speculation"], rng.choices(range(100, 30000), k=512)
    with serve(command) as resident, serve(["env", f"REPRISE_MAX_WEIGHTS={budget}", *command]) as streamed:
        (whole, wanted), (cached, found) = step(resident, prompt), step(streamed, prompt)
        print(f"a prompt of 512 tokens: {whole:.2f} s resident, {cached:.2f} s streamed")
        is_equal = found == wanted
        for source in ["the system's cache", "the disk"]:
            before, times, reads = misses(streamed), [], []
            for _ in range(STEPS):
                prompt.append(rng.randrange(100, 30000))
                if source == "the disk":
                    forget(model)
                (whole, wanted), (cached, found) = step(resident, prompt), step(streamed, prompt)
                is_equal &= found == wanted
                times.append((whole, cached))
                if source == "the disk":
                    forget(model)
                reads.append(plain_read(model, buffer, rng))
            missed, (whole, cached) = misses(streamed) - before, map(sum, zip(*times, strict=True))
            miss, read = 1000 * (cached - whole) / missed, 1000 * statistics.mean(reads)
            print(
                f"from {source}: {STEPS / cached:.1f} tokens/s beside {STEPS / whole:.1f}, with {missed} misses",
                end="; ",
            )
            print(f"a miss takes {miss:.2f} ms and a read {read:.2f} ms, {miss / read:.2f} times")
        peak = streamed.peak_mib()
    print(f"peak memory {peak:.0f} MiB, {peak * 2**20 / budget:.1%} of the budget; numbers are equal: {is_equal}")


if __name__ == "__main__":
    main()
