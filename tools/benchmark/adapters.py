#!/usr/bin/env python3
"""Times eight streams on four LoRA adapters, beside eight on the base model.

The adapters are random, of rank 16, and on all seven projections. Prints a Markdown table. The cases take turns, every
round has new prompts, and the medians of the speeds and of each round's share count. Needs the `reprise` package, from
a release build, and huggingface_hub.
"""

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import reprise
from huggingface_hub import hf_hub_download

STREAMS, ADAPTERS, RANK, PROMPT = 8, 4, 16, 16
TYPES = ["F16", "F32"]


def projections(config: dict[str, Any]) -> dict[str, tuple[int, int]]:
    """The outputs and inputs of each."""
    hidden, mlp = config["hidden_size"], config["intermediate_size"]
    head = config.get("head_dim") or hidden // config["num_attention_heads"]
    q, kv = head * config["num_attention_heads"], head * config["num_key_value_heads"]
    attention = {"q": (q, hidden), "k": (kv, hidden), "v": (kv, hidden), "o": (hidden, q)}
    feed_forward = {"gate": (mlp, hidden), "up": (mlp, hidden), "down": (hidden, mlp)}
    blocks = {"self_attn": attention, "mlp": feed_forward}
    return {f"{block}.{name}_proj": shape for block, shapes in blocks.items() for name, shape in shapes.items()}


def write_adapter(folder: Path, config: dict[str, Any], dtype: str, rng: np.random.Generator) -> Path:
    header, data = {}, bytearray()
    for layer in range(config["num_hidden_layers"]):
        for module, (outputs, inputs) in projections(config).items():
            for part, shape in [("A", (RANK, inputs)), ("B", (outputs, RANK))]:
                values = rng.normal(0, 0.02, shape).astype("<f2" if dtype == "F16" else "<f4").tobytes()
                name = f"base_model.model.model.layers.{layer}.{module}.lora_{part}.weight"
                header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
                data += values
    text = json.dumps(header).encode()
    folder.mkdir()
    (folder / "adapter_model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": RANK, "lora_alpha": RANK}))
    return folder


def speed(engine: reprise.Engine, dtype: str | None, tokens: int, rng: np.random.Generator) -> float:
    """Generated tokens a second, over all the streams, with their short prompts."""
    prompts = rng.integers(100, 10_000, (STREAMS, PROMPT)).tolist()
    names = [dtype and f"{dtype}-{index % ADAPTERS}" for index in range(STREAMS)]

    def generate(prompt: list[int], name: str | None) -> int:
        return len(engine.generate(prompt, adapter=name, max_tokens=tokens, temperature=0, ignore_eos=True).tokens)

    with ThreadPoolExecutor(STREAMS) as clients:
        start = time.perf_counter()
        return sum(clients.map(generate, prompts, names)) / (time.perf_counter() - start)


def measure(repository: str, args: argparse.Namespace, folder: Path) -> None:
    rng = np.random.default_rng(0)
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_text(encoding="utf-8"))
    adapters = {
        f"{dtype}-{index}": write_adapter(folder / f"{dtype}-{index}", config, dtype, rng)
        for dtype in TYPES
        for index in range(ADAPTERS)
    }
    name = f"{repository}:{args.quantisation}"
    with (
        reprise.Model(name, adapters=adapters, threads=args.threads) as model,
        reprise.Engine(model, speculation=False) as engine,
    ):
        # The first round only warms up.
        rounds = [[speed(engine, it, args.tokens, rng) for it in [None, *TYPES]] for _ in range(args.rounds + 1)][1:]
    base = statistics.median(speeds[0] for speeds in rounds)
    for column, dtype in enumerate(TYPES, 1):
        own = statistics.median(speeds[column] for speeds in rounds)
        share = statistics.median(speeds[column] / speeds[0] for speeds in rounds)
        print(f"| {name} | {dtype} | {base:.0f} | {own:.0f} | {share:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    usual = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ["135M", "360M"]]
    parser.add_argument("models", nargs="*", default=usual, help="hub ids of models with Llama's projections")
    parser.add_argument("--quantisation", default="Q8_0")
    parser.add_argument("--tokens", type=int, default=128, help="for each stream")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    print("| model | adapters | base, tokens/s | with adapters | share |\n| --- | --- | --- | --- | --- |")
    for repository in args.models:
        with tempfile.TemporaryDirectory() as folder:
            measure(repository, args, Path(folder))


if __name__ == "__main__":
    main()
