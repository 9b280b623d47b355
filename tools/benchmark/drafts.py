#!/usr/bin/env python3
"""Times decoding with a model's draft head and without any drafts, in turns, each time on a fresh server."""

import argparse
import random
import statistics

from servers import Json, serve


def timings(command: list[str], seed: int, tokens: int) -> Json:
    prompt = random.Random(seed).choices(range(100, 30000), k=32)
    body = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": True, "seed": seed, "temperature": 1, "top_k": 40}
    with serve(command) as server:
        found: Json = server.post("/v1/completions", body)["timings"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--reprise", default="target/release/reprise")
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    ratios = []
    for seed in range(args.rounds):
        plain, drafted = (
            timings([args.reprise, "serve", args.model, *flags], seed, args.tokens)
            for flags in [["--no-speculation"], []]
        )
        rates = [found["predicted_per_second"] for found in [plain, drafted]]
        ratios.append(rates[1] / rates[0])
        print(
            f"{rates[0]:.1f} and {rates[1]:.1f} tokens/s; {drafted['draft_n_accepted']} of {drafted['draft_n']} accepted"
        )
    print(f"with the head, the median speed is {statistics.median(ratios):.1%}")


if __name__ == "__main__":
    main()
