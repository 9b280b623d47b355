#!/usr/bin/env python3
"""Counts the JSON Schemas that compile, and checks answers to them with the package `jsonschema`.

    tools/benchmark/schemas.py FOLDER [--sample 40] [--seed 0]

FOLDER has a folder of .json files for each group, as JSONSchemaBench's `data` does. The answers come from a tiny model
with random weights, so nothing but the grammar keeps them valid. REPRISE names the binary.
"""

import argparse
import json
import os
import random
import sys
import urllib.error
from collections import Counter
from pathlib import Path

import jsonschema
from servers import Json, Server, serve

ROOT = Path(__file__).parents[2]
# How hard each answer is pushed to close its strings, arrays and objects. Weak pushes explore, and strong ones finish.
PUSHES = [3, 5, 8, 40]
COLUMNS = ["schemas", "compiled", "finished", "cut", "failed", "invalid"]


def closing_bias(server: Server, push: float) -> Json:
    weights = {'"': 1, "}": 0.8, "]": 0.8, ",": 0.7, " ": -1, "\n": -1, "\r": -1, "\t": -1}
    return {server.post("/tokenize", {"content": text})["tokens"][0]: push * weights[text] for text in weights}


def fault(schema: Json, text: str) -> str | None:
    """Why the text is not valid, by the schema's own draft and with its formats."""
    validator = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    try:
        validator(schema, format_checker=validator.FORMAT_CHECKER).validate(json.loads(text))
    except (jsonschema.ValidationError, json.JSONDecodeError) as error:
        return str(error).splitlines()[0]
    return None


def check(server: Server, path: Path, biases: list[Json]) -> Counter[str]:
    schema, counts = json.loads(path.read_bytes()), Counter(schemas=1)
    request = {"prompt": "x", "json_schema": schema, "temperature": 1}
    try:
        server.post("/v1/completions", request | {"max_tokens": 1})
    except urllib.error.HTTPError as refusal:
        print(f"refused {path}: {json.load(refusal)['error']['message']:.200}", file=sys.stderr)
        return counts
    counts["compiled"] = 1
    for seed, bias in enumerate(biases):
        options = {"max_tokens": 2000, "seed": seed, "logit_bias": bias}
        try:
            (answer,) = server.post("/v1/completions", request | options)["choices"]
        except urllib.error.HTTPError as failure:
            counts["failed"] += 1
            print(f"failed {path}: {json.load(failure)['error']['message']:.200}", file=sys.stderr)
            continue
        is_finished = answer["finish_reason"] == "stop"
        counts["finished" if is_finished else "cut"] += 1
        if is_finished and (reason := fault(schema, answer["text"])):
            counts["invalid"] += 1
            print(f"invalid {path}: {reason:.200}", file=sys.stderr)
    return counts


def print_row(name: str, counts: Counter[str]) -> None:
    print(f"{name:16}", *(f"{counts[column]:9}" for column in COLUMNS), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int, default=40, help="schemas from each group")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    binary = os.environ.get("REPRISE", str(ROOT / "target/release/reprise"))
    chooser = random.Random(arguments.seed)
    total: Counter[str] = Counter()
    with serve([binary, "serve", str(ROOT / "tests/fixtures/llama")], threads=1) as server:
        biases = [closing_bias(server, push) for push in PUSHES]
        print(f"{'group':16}", *(f"{column:>9}" for column in COLUMNS))
        for group in sorted(filter(Path.is_dir, arguments.folder.iterdir())):
            paths = sorted(group.glob("*.json"))
            counts: Counter[str] = Counter()
            for path in chooser.sample(paths, min(arguments.sample, len(paths))):
                counts += check(server, path, biases)
            print_row(group.name, counts)
            total += counts
    print_row("all", total)
    sys.exit(total["invalid"] > 0)


if __name__ == "__main__":
    main()
