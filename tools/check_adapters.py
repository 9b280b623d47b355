#!/usr/bin/env python3
"""Check random LoRA adapters on a real model against PEFT, as a PEFT folder and as a GGUF adapter.

usage: check_adapters.py LLAMA_CPP_SOURCE [MODEL.gguf...]

Each adapter runs on SmolLM2-135M-Instruct's safetensors, and on any unquantised GGUF files of that model. After each
token of a text, the likeliest token's log-probability must be near PEFT's. So must those of the likeliest letter and
of the five likeliest tokens, once PEFT too rounds K and V to f16. That rounding alone moves them by more than the
tolerance on this model, as the row without an adapter shows, so against PEFT as it is they are only reported.
Needs the `reprise` package, and all that tiny_adapters.py needs.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import reprise
import torch
import transformers as tf
from tiny_adapters import SEVEN, adapt, convert, save
from tiny_models import convert_apart
from transformers.integrations.sdpa_attention import sdpa_attention_forward

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 0.02
TOKENS = 300
JUDGED = ["best token", "best letter, K and V in f16", "five best, K and V in f16"]
REPORTED = ["best letter", "five best"]
# Each adapter's rank, alpha, targets and type, and the type of its GGUF file.
ADAPTERS = [(16, 32, SEVEN, "float32", "f32"), (8, 8, ["q_proj", "k_proj", "v_proj"], "bfloat16", "bf16")]


def attend_in_f16(module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *rest: Any, **named: Any) -> Any:
    return sdpa_attention_forward(module, q, k.half().float(), v.half().float(), *rest, **named)


def references(model: peft.PeftModel, tokens: list[int]) -> list[torch.Tensor]:
    """PEFT's log-probabilities as they are, and with K and V rounded to f16."""
    tf.AttentionInterface.register("f16", attend_in_f16)
    results = []
    for attention in ["sdpa", "f16"]:
        model.set_attn_implementation(attention)
        results.append(model(input_ids=torch.tensor([tokens])).logits[0].double().log_softmax(-1))
    return results


def distances(model: reprise.Model, adapter: str | None, tokens: list[int], wanted: list[torch.Tensor]) -> list[float]:
    """The largest errors, in the order of `JUDGED` and `REPORTED`."""
    with reprise.Context(model) as context:
        context.set_adapter(adapter)
        found = torch.from_numpy(context.feed(tokens)).double().log_softmax(-1)
    plain, rounded = wanted
    letters = torch.tensor([model.tokenizer.encode(chr(code))[0] for code in range(ord("!"), ord("Z") + 1)])
    letter = letters[plain[:, letters].argmax(-1, keepdim=True)]
    cases = [
        (plain, plain.topk(1).indices),
        (rounded, letter),
        (rounded, rounded.topk(5).indices),
        (plain, letter),
        (plain, plain.topk(5).indices),
    ]
    return [float((found - reference).gather(-1, ids).abs().max()) for reference, ids in cases]


def report(label: str, errors: list[float]) -> None:
    print(label, *(f"{error:.4f}" for error in errors), sep=" | ")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # a pool of threads would not survive the fork
    with reprise.Model(MODEL) as plain:
        base = plain.info.path
        text = (Path(__file__).parents[1] / "LICENSE-APACHE").read_text(encoding="utf-8")
        tokens = plain.tokenizer.encode(" ".join(text.split()))[:TOKENS]
    is_faithful = True
    print("adapter", *JUDGED, *REPORTED, sep=" | ")
    for seed, (rank, alpha, targets, dtype, outtype) in enumerate(ADAPTERS):
        torch.manual_seed(seed)
        reference = tf.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
        reference = adapt(reference, peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=targets), dtype, 0.15)
        wanted = references(reference, tokens)
        if seed == 0:
            with reference.disable_adapter(), reprise.Model(MODEL) as model:
                report("none", distances(model, None, tokens, references(reference, tokens)))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            save(reference, folder, dtype)
            convert_apart("adapter", convert, sys.argv[1], folder, base, outtype)
            for source in [MODEL, *sys.argv[2:]]:
                with reprise.Model(source, adapters={"PEFT": folder, "GGUF": folder / "adapter.gguf"}) as model:
                    if not distances(model, None, tokens, wanted)[0] > 10 * TOLERANCE:
                        sys.exit("the adapter changes too little to show a fault")
                    for adapter in model.info.adapters:
                        errors = distances(model, adapter, tokens, wanted)
                        report(f"rank {rank}, {dtype}, {adapter}, on {Path(source).name}", errors)
                        is_faithful &= all(error <= TOLERANCE for error in errors[: len(JUDGED)])
    if not is_faithful:
        sys.exit(f"off by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
