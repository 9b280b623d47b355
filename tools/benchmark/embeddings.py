#!/usr/bin/env python3
"""Times all-MiniLM-L6-v2 in reprise, over HTTP, beside ONNX Runtime in this process.

Prints a Markdown table. The engines take turns, every round has new texts, and the median round counts. ONNX Runtime
gets the texts sorted by length, and its best batch size counts. Needs numpy, onnxruntime, tokenizers and
huggingface_hub.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from servers import THREADS, Server, serve
from tokenizers import Tokenizer

MODEL, ONNX_MODEL = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
TYPES = {"f32": ("", "model.onnx"), "int8": (":Q8_0", "model_quantized.onnx")}
# The fewest and the most words in a text, the texts in a request, and ONNX Runtime's batch sizes.
WORKLOADS = {"passages": ((8, 100), 256, (1, 8, 32)), "queries": ((4, 12), 1, (1,))}
TEXTS = 256

Embed = Callable[[list[str]], Any]


def stretches(seed: int, fewest: int, most: int) -> list[str]:
    """Pieces of this project's manual."""
    pages = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
    words = [word for page in pages for word in page.read_text(encoding="utf-8").split() if word.isalpha()]
    rng = random.Random(seed)
    return [" ".join(words[at : at + rng.randint(fewest, most)]) for at in rng.sample(range(len(words) - most), TEXTS)]


def served(server: Server, texts: list[str]) -> Any:
    return np.array([row["embedding"] for row in server.post("/v1/embeddings", {"input": texts})["data"]])


def in_onnx(session: Any, tokenizer: Tokenizer, batch: int, texts: list[str]) -> Any:
    vectors, order = np.zeros((len(texts), 384)), np.argsort([len(text) for text in texts])
    for rows in np.array_split(order, -(-len(texts) // batch)):
        encoded = tokenizer.encode_batch([texts[row] for row in rows])
        ids, mask = np.array([it.ids for it in encoded]), np.array([it.attention_mask for it in encoded])
        [hidden] = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        vectors[rows] = np.einsum("btv,bt->bv", hidden, mask.astype(np.float32))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def rates(engines: list[Embed], tokenizer: Tokenizer, workload: str, rounds: int) -> list[float]:
    """Each engine's tokens a second."""
    lengths, size, _ = WORKLOADS[workload]
    found: list[list[float]] = [[] for _ in engines]
    for seed in range(rounds):
        texts = stretches(seed, *lengths)
        tokens = sum(len(tokenizer.encode(text)) for text in texts)
        for embed, own in zip(engines, found, strict=True):
            time.sleep(0.3)  # until the other engine's threads sleep
            start = time.perf_counter()
            for first in range(0, TEXTS, size):
                embed(texts[first : first + size])
            own.append(tokens / (time.perf_counter() - start))
    return [statistics.median(own) for own in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reprise", default="target/release/reprise")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS

    print("| weights | texts | reprise | ONNX Runtime | advantage | cosine, reprise | cosine, ONNX Runtime |")
    print("| --- " * 7 + "|")
    sample, exact = stretches(-1, 8, 100)[:32], None
    for name, (suffix, file) in TYPES.items():
        session = onnxruntime.InferenceSession(hf_hub_download(ONNX_MODEL, f"onnx/{file}"), options)
        peer = partial(in_onnx, session, tokenizer)
        exact = peer(1, sample) if exact is None else exact
        with serve([args.reprise, "serve", MODEL + suffix]) as server:
            cosines = [f"{(it * exact).sum(1).mean():.4f}" for it in (served(server, sample), peer(1, sample))]
            for workload, (_, _, batches) in WORKLOADS.items():
                engines: list[Embed] = [partial(served, server), *(partial(peer, batch) for batch in batches)]
                ours, *theirs = rates(engines, tokenizer, workload, args.rounds)
                cells = [name, workload, f"{ours:.0f}", f"{max(theirs):.0f}", f"{ours / max(theirs):.2f}x", *cosines]
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
