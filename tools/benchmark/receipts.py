#!/usr/bin/env python3
"""Times a sampled answer, and `reprise verify` of its receipt with the same and with other threads and instruction sets.

Prints a Markdown table. The runs alternate, and the median round counts. Times leave out the loading of the model.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

PROMPT = "Write a long story about a lighthouse keeper."


def generate(args: argparse.Namespace, receipt: Path, seed: int) -> float:
    flags = ["-n", str(args.tokens), "--ignore-eos", "--temperature", "1", "--seed", str(seed), "--json"]
    command = [args.reprise, "run", args.model, PROMPT, *flags, "-t", str(args.threads), "--receipt", str(receipt)]
    timings = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL))["timings"]
    return float(timings["prefill_seconds"] + timings["decode_seconds"])


def verify(args: argparse.Namespace, receipt: Path, setting: str) -> float:
    isa, threads = setting.split(":")
    command = [args.reprise, "verify", args.model, str(receipt), "-t", threads]
    variables = os.environ | ({"REPRISE_ISA": isa} if isa else {})
    notes = subprocess.run(command, env=variables, capture_output=True, text=True, check=True).stderr
    seconds = re.search(r"in ([\d.]+) s", notes)
    assert seconds, notes
    return float(seconds[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("settings", nargs="*", default=[":2"], help="to verify with, each ISA:THREADS or :THREADS")
    parser.add_argument("--threads", type=int, default=2, help="that generate")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--reprise", default="target/release/reprise")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    rounds = []
    with tempfile.TemporaryDirectory() as folder:
        receipt = Path(folder, "receipt.json")
        for seed in range(args.rounds):
            rounds.append([generate(args, receipt, seed), *(verify(args, receipt, it) for it in args.settings)])

    print("| run | seconds | times as fast |\n| --- | --- | --- |")
    for column, name in enumerate(["generate", *(f"verify with {it}" for it in args.settings)]):
        seconds = statistics.median(times[column] for times in rounds)
        print(f"| {name} | {seconds:.2f} | {statistics.median(times[0] / times[column] for times in rounds):.2f} |")


if __name__ == "__main__":
    main()
