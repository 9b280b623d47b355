#!/usr/bin/env python3
"""Times reprise beside llama.cpp on the same GGUF files, over HTTP. Needs Linux and Python 3.10.

Prints a Markdown table and draws its chart. The engines take turns, each round starts a fresh
server, and the median round counts. A second peer, such as ik_llama.cpp, is timed by its
llama-bench beside `reprise bench`, on the workloads that those two can run.
"""

import argparse
import json
import shlex
import statistics
import subprocess
from pathlib import Path

from chart import draw
from servers import THREADS, serve
from workloads import WORKLOADS, random_tokens

# The tokens of the prompt and of the answer.
BENCH_WORKLOADS = {"prefill": (512, 0), "prefill4k": (4096, 0), "decode": (0, 64)}


def measure(command: list[str], workload: str) -> float:
    with serve(command) as server:
        server.complete(random_tokens(0, 16), 4)
        return WORKLOADS[workload].measure(server)


def compare(args: argparse.Namespace, model: str, workload: str) -> list[float]:
    """reprise's figure, and the better of llama.cpp's."""
    commands = [[args.reprise, "serve", model]]
    for flags in WORKLOADS[workload].peer_flags:
        commands.append([args.llama_server, "-m", model, *flags.split()])
    rounds = [[measure(command, workload) for command in commands] for _ in range(args.rounds)]
    ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
    return [ours, min(theirs, key=lambda figure: WORKLOADS[workload].advantage(ours, figure))]


def printed(command: str) -> str:
    return subprocess.check_output(shlex.split(command), text=True, stderr=subprocess.DEVNULL)


def compare_benches(args: argparse.Namespace, model: str, workload: str) -> list[float]:
    """Tokens a second by `reprise bench`, and by the second peer's llama-bench."""
    (prompt, answer), file = BENCH_WORKLOADS[workload], shlex.quote(model)
    ours = f"{shlex.quote(args.reprise)} bench {file} --prefill {prompt} --decode {answer}"
    theirs = f"{args.second_peer} -m {file} -p {prompt} -n {answer}"
    rounds = []
    for _ in range(args.rounds):
        (own,) = json.loads(printed(f"{ours} -t {THREADS} --repetitions 1 --json"))["results"]
        # Its JSON may come after other lines.
        _, bracket, rest = printed(f"{theirs} -t {THREADS} -r 1 -o json").partition("[\n")
        rounds.append((own["tokens_per_second"], json.loads(bracket + rest)[0]["avg_ts"]))
    return [statistics.median(rates) for rates in zip(*rounds, strict=True)]


def job(text: str) -> list[tuple[str, str]]:
    model, _, names = text.partition("=")
    workloads = names.split(",") if names else ["prefill", "decode"]
    if not Path(model).is_file() or not set(workloads) <= set(WORKLOADS):
        raise argparse.ArgumentTypeError(f"give a GGUF file, and some of {','.join(WORKLOADS)}")
    return [(model, workload) for workload in workloads]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", type=job, metavar="FILE.gguf[=WORKLOAD,...]")
    parser.add_argument("--llama-server", default="llama-server", help="built for this CPU")
    parser.add_argument("--second-peer", metavar="COMMAND", help="a llama-bench, with its flags")
    parser.add_argument("--reprise", default="target/release/reprise")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 10), metavar="N")
    parser.add_argument("--chart", type=Path, default=Path("target/performance.svg"))
    parser.add_argument("--keep", type=Path, help="a JSON file that gathers several runs' figures")
    args = parser.parse_args()

    figures: dict[str, list[float]] = {}
    if args.keep and args.keep.exists():
        figures = json.loads(args.keep.read_text())
    for model, workload in (pair for pairs in args.jobs for pair in pairs):
        row = figures[f"{Path(model).stem} {workload}"] = compare(args, model, workload)
        if args.second_peer and workload in BENCH_WORKLOADS:
            row += compare_benches(args, model, workload)
        if args.keep:
            args.keep.write_text(json.dumps(figures))

    print("| file | workload | reprise | llama.cpp | unit | advantage | over the second peer |")
    print("| --- " * 7 + "|")
    ratios = {}
    for label, (ours, theirs, *benches) in figures.items():
        file, _, name = label.rpartition(" ")
        ratio = ratios[label] = WORKLOADS[name].advantage(ours, theirs)
        print(f"| {file} | {name} | {ours:.1f} | {theirs:.1f} |", end=" ")
        second = f"{benches[0] / benches[1]:.2f}x " if benches else ""
        print(f"{WORKLOADS[name].unit} | {ratio:.2f}x | {second}|")
    args.chart.write_text(draw(ratios))


if __name__ == "__main__":
    main()
