#!/usr/bin/env python3
"""Times `reprise run` from its launch to its first token, for two questions about one file with the disk cache.

Prints a Markdown table. Each round has an empty cache and a new file, and the median round counts.
"""

import argparse
import os
import random
import re
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

WORDS = ["the", "river", "garden", "was", "near", "a", "small", "house", "and", "people", "walked", "there", "often"]
CASES = {
    "the first question, without the disk cache": ("off", "Where did people walk?"),
    "the first question": ("10G", "Where did people walk?"),
    "another question": ("10G", "What was near the house?"),
}


def first_token(command: list[str], home: str) -> tuple[float, str]:
    """The seconds until the answer starts, and the prompt's counts."""
    start, variables = time.perf_counter(), os.environ | {"REPRISE_HOME": home}
    with Popen(command, env=variables, stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as process:
        assert process.stdout
        process.stdout.read(1)
        seconds, notes = time.perf_counter() - start, process.communicate()[1].decode()
    counts = re.search(r"\d+ reused, \d+ computed", notes)
    assert counts, notes
    return seconds, counts[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--words", type=int, default=4000, help="in the file; each is about one token")
    parser.add_argument("--reprise", default="target/release/reprise")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    results: dict[str, list[tuple[float, str]]] = {name: [] for name in CASES}
    for seed in range(args.rounds):
        with tempfile.TemporaryDirectory() as home:
            file = Path(home, "notes.txt")
            file.write_text(" ".join(random.Random(seed).choices(WORDS, k=args.words)))
            for name, (size, question) in CASES.items():
                flags = ["-f", str(file), "-n", "8", "--temperature", "0", "--disk-cache", size]
                results[name].append(first_token([args.reprise, "run", args.model, question, *flags], home))

    print("| run | first token | tokens |\n| --- | --- | --- |")
    for name, rounds in results.items():
        seconds, counts = sorted(rounds)[len(rounds) // 2]
        print(f"| {name} | {seconds:.2f} s | {counts} |")


if __name__ == "__main__":
    main()
