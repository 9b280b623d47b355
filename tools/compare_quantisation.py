#!/usr/bin/env python3
"""Quantise models with reprise and with llama-quantize, and compare the files by running them in llama.cpp.

Each MODEL is one 16-bit GGUF file. A row gives reprise's figure and then llama-quantize's. The status is 1 if the
tensor types differ, or a perplexity is more than 1% above that of llama-quantize's file.
Needs gguf and numpy, and a Unix system.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import gguf
import numpy as np

SCHEMES = ["Q8_0", "Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K"]
# Weight errors are measured on the start of each matrix, as decoding in Python is slow.
ROWS = 64


@dataclass
class Run:
    output: str
    cpu_seconds: float
    megabytes: float


def run(*command: object) -> Run:
    # The peak memory of a child starts from its parent's, so a small process stands between them.
    measured = (
        "import os, sys\n"
        "_, status, used = os.wait4(os.spawnvp(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)\n"
        "print('\\n', used.ru_utime + used.ru_stime, used.ru_maxrss)\n"
        "sys.exit(status != 0)"
    )
    words = [str(word) for word in command]
    done = subprocess.run(
        [sys.executable, "-S", "-c", measured, *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stdout[-2000:]}")
    seconds, peak = done.stdout.split()[-2:]
    return Run(done.stdout, float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6)


def perplexity_and_kl(*command: object) -> list[float]:
    # On a busy machine llama-perplexity can exit before its last lines are printed.
    for _ in range(10):
        output = run(*command).output
        if found := re.search(r"Mean PPL\(Q\)\s*:\s*(\S+).*Mean\s+KLD:\s*(\S+) ", output, re.DOTALL):
            return [float(figure) for figure in found.groups()]
    sys.exit(f"llama-perplexity gave no figures; is the text long enough?\n{output[-2000:]}")


@dataclass
class Matrix:
    """A tensor's quantised type, if it has one, a checksum of its bytes, and its first rows."""

    kind: str | None
    checksum: int
    values: np.ndarray


def matrices(path: Path) -> dict[str, Matrix]:
    found = {}
    for tensor in gguf.GGUFReader(path).tensors:
        rows = tensor.data.reshape(-1, tensor.data.shape[-1])[:ROWS]
        kind = tensor.tensor_type.name if "Q" in tensor.tensor_type.name or "MX" in tensor.tensor_type.name else None
        found[tensor.name] = Matrix(
            kind, zlib.crc32(tensor.data), np.array(gguf.dequantize(rows, tensor.tensor_type), np.float32)
        )
    return found


def error(source: dict[str, Matrix], quantised: dict[str, Matrix], names: list[str]) -> float:
    """The mean of the tensors' relative RMS errors."""
    pairs = [(source[name].values, quantised[name].values) for name in names]
    return float(np.mean([np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in pairs if a.any()]))


def compare(args: argparse.Namespace, model: Path, scratch: Path) -> bool:
    ours, theirs, logits = scratch / "ours.gguf", scratch / "theirs.gguf", scratch / "logits"
    perplexity = [args.llama_bin / "llama-perplexity", "-t", args.threads, "-c", args.context, "-b", args.context]
    perplexity += ["-f", args.text, "--chunks", args.chunks, "--no-warmup", "--kl-divergence-base", logits]
    run(*perplexity, "-m", model)
    judge = [*perplexity, "--kl-divergence", "-m"]
    source = matrices(model)
    # llama-quantize refuses gpt-oss unless it is told to keep the experts.
    keep = ["--tensor-type", "_exps=mxfp4"] if any(it.kind == "MXFP4" for it in source.values()) else []
    passed = True
    for scheme in args.schemes:
        ours.unlink(missing_ok=True)
        name = f"{model.parent if args.safetensors else model}:{scheme}"
        runs = [
            run(args.reprise, "quantize", name, ours, "--threads", args.threads),
            run(args.llama_bin / "llama-quantize", *keep, model, theirs, scheme, args.threads),
        ]
        files = [matrices(ours), matrices(theirs)]
        shared = [name for name in files[0] if name in files[1]]
        quantised = [name for name in shared if files[0][name].kind]
        unlike = [name for name in shared if files[0][name].kind != files[1][name].kind]
        scores, divergences = zip(*(perplexity_and_kl(*judge, path) for path in (ours, theirs)))
        columns = {
            "perplexity": list(scores),
            "KL": list(divergences),
            "RMSE": [error(source, file, quantised) for file in files],
            "MB": [path.stat().st_size / 1e6 for path in (ours, theirs)],
            "CPU s": [it.cpu_seconds for it in runs],
            "peak MB": [it.megabytes for it in runs],
        }
        ratio = scores[0] / scores[1]
        cells = [f"{label} {a:.5g} / {b:.5g}" for label, (a, b) in columns.items()]
        types = f"types differ: {' '.join(unlike)}" if unlike else "same types"
        equal = sum(files[0][name].checksum == files[1][name].checksum for name in quantised)
        print(name, f"{ratio - 1:+.2%}", *cells, f"{equal} of {len(quantised)} equal", types, sep=" | ", flush=True)
        passed &= not unlike and ratio <= 1.01
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bin", type=Path, help="the folder of llama-quantize and llama-perplexity")
    parser.add_argument("text", type=Path, help="what perplexity is measured on")
    parser.add_argument("models", type=Path, nargs="+", metavar="MODEL")
    parser.add_argument("--reprise", default="reprise", help="the program")
    parser.add_argument("--safetensors", action="store_true", help="give reprise the folder that MODEL lies in")
    parser.add_argument("--schemes", nargs="+", default=SCHEMES, choices=SCHEMES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--context", type=int, default=512, help="tokens in a window")
    parser.add_argument("--chunks", type=int, default=8, help="the most windows")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [compare(args, model, Path(scratch)) for model in args.models]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
