#!/usr/bin/env python3
"""Write RoPE settings as config.json spells them, with what transformers' Llama computes from them.

usage: rope_fixtures.py tests/fixtures/rope.jsonl

Needs torch and transformers.
"""

import copy
import json
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

ORIGINAL = "original_max_position_embeddings"
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, ORIGINAL: 8192}
YARN = {"rope_type": "yarn", "factor": 4.0, ORIGINAL: 32768}
PROPORTIONAL = {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25}
LONG: dict[str, Any] = {
    "type": "longrope",
    "short_factor": [1 + i / 10 for i in range(12)],
    "long_factor": [1.07 + 3.3 * i for i in range(12)],
}
CASES: dict[str, dict[str, Any]] = {
    "no settings": {},
    "null scaling": {"rope_theta": 130000, "rope_scaling": None},
    "default, partial": {"rope_parameters": {"rope_type": "default", "rope_theta": 1e6}, "partial_rotary_factor": 0.5},
    "linear": {"rope_theta": 1e5, "rope_scaling": {"type": "linear", "factor": 3.0}},
    "linear, partial": {"rope_scaling": {"type": "linear", "factor": 2.0}, "partial_rotary_factor": 0.75},
    "both objects": {"rope_scaling": {"type": "linear", "factor": 2.0}, "rope_parameters": YARN | {"rope_theta": 5e5}},
    "both thetas": {"rope_theta": 1e3, "rope_parameters": {"rope_type": "default", "rope_theta": 1e5}},
    "both kinds": {"rope_scaling": YARN | {"type": "linear"}},
    "llama3": {"head_dim": 128, "rope_theta": 5e5, "rope_scaling": LLAMA3},
    "llama3 x32": {"head_dim": 64, "rope_parameters": LLAMA3 | {"rope_theta": 5e5, "factor": 32.0}},
    "yarn": {"head_dim": 128, "rope_theta": 1e6, "rope_scaling": YARN},
    "yarn, untruncated": {"rope_theta": 1.5e5, "rope_scaling": YARN | {"truncate": False, ORIGINAL: 4096}},
    "yarn, betas": {"head_dim": 24, "rope_scaling": YARN | {"beta_fast": 64, "beta_slow": 8}},
    "yarn, equal betas": {"rope_scaling": YARN | {"beta_fast": 16, "beta_slow": 16, "truncate": False}},
    "yarn, short context": {"rope_scaling": YARN | {ORIGINAL: 64}},
    "yarn, mscale": {"rope_scaling": YARN | {"factor": 40.0, "mscale": 1.0, "mscale_all_dim": 0.707}},
    "yarn, mscale alone": {"rope_scaling": YARN | {"mscale": 0.5}},
    "yarn, attention factor": {"rope_scaling": YARN | {"attention_factor": 0.9, "mscale": 2.0, "mscale_all_dim": 1.0}},
    "yarn, implied factor": {"rope_scaling": YARN | {"factor": None, ORIGINAL: 8192}},
    "yarn, implied context": {"rope_scaling": {"type": "yarn", "factor": 2.0}},
    "yarn, context outside": {"rope_scaling": YARN, ORIGINAL: 2048},
    "yarn, partial": {"rope_parameters": YARN | {"partial_rotary_factor": 0.5}},
    "proportional": {"rope_parameters": PROPORTIONAL},
    "proportional, factor": {"head_dim": 512, "rope_parameters": PROPORTIONAL | {"factor": 2.0}},
    "longrope": {"rope_scaling": LONG, "partial_rotary_factor": 0.75, ORIGINAL: 4096},
    "longrope, factor": {"head_dim": 24, "rope_scaling": LONG | {"factor": 4.0, ORIGINAL: 1024}},
    "longrope, attention factor": {"head_dim": 24, "rope_scaling": LONG | {"attention_factor": 1.1, ORIGINAL: 64}},
}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with Path(sys.argv[1]).open("w", encoding="utf-8") as out:
        for name, settings in CASES.items():
            config = {"head_dim": 32, "max_position_embeddings": 131072} | settings
            rope = LlamaRotaryEmbedding(LlamaConfig.from_dict(copy.deepcopy(config)))
            results = {"attention_factor": rope.attention_scaling, "inverse_frequencies": rope.inv_freq.tolist()}
            if "longrope" in name:
                rope(torch.zeros(1), torch.tensor([[100_000]]))
                results["long_frequencies"] = rope.inv_freq.tolist()
            print(json.dumps({"name": name, "config": config} | results), file=out)


if __name__ == "__main__":
    main()
