#!/usr/bin/env python3
"""Write random LoRA adapters for the tiny models, with the logits that PEFT gives for them.

usage: tiny_adapters.py FIXTURES LLAMA_CPP_SOURCE [NAME...]

Each FIXTURES/adapters/<name>/ is a PEFT folder for the model FIXTURES/<name up to a dot>/, plus expected.safetensors
as tiny_models.py writes it, and adapter.gguf from llama.cpp's converter wherever that can express the adapter.
Needs peft, and all that tiny_models.py needs.
"""

import copy
import json
import logging
import runpy
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from tiny_models import SPECIAL, convert_apart, mxfp4_experts, randomise
from tiny_recipes import VOCAB, Recipe, recipes

LENGTH = 90
POSITIONS = torch.tensor([0, 1, 16, 45, 71, 72, 88, 89])
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
SEVEN = [*ATTENTION, "gate_proj", "up_proj", "down_proj"]
DELTA = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b"]


@dataclass
class Adapter:
    targets: list[str] | str
    config: dict[str, Any] = field(default_factory=dict)
    dtype: str = "bfloat16"
    outtype: str | None = "bf16"


# The converter drops all of these settings.
PATTERNS = {
    "use_rslora": True,
    "rank_pattern": {"k_proj": 19, r"^model\.layers\.1\.mlp\.(up|down)_proj": 1},
    "alpha_pattern": {"self_attn.v_proj": 1.5, "proj": 100},
    "layers_to_transform": [1],
}
ADAPTERS = {
    "llama": Adapter(SEVEN, {"r": 3}, "float32", "f32"),
    "llama.patterns": Adapter(SEVEN, PATTERNS, outtype=None),
    "llama-yarn": Adapter(r".*\.[qk]_proj", dtype="float16", outtype="f16"),
    "mixtral": Adapter(ATTENTION),
    "qwen2": Adapter(["q_proj", "v_proj"], outtype="f32"),
    "qwen3": Adapter("all-linear"),
    "smollm3": Adapter(["q_proj", "k_proj"]),
    "phi3": Adapter(["qkv_proj", "o_proj", "gate_up_proj", "down_proj"]),
    "qwen3_5": Adapter(SEVEN + DELTA),
    # The converter cannot reorder the inputs of `out_proj`.
    "qwen3_5_moe": Adapter(r".*(attn\.\w*proj\w*|shared_expert\.\w+_proj|shared_expert_gate)", outtype=None),
    "gpt_oss": Adapter(ATTENTION),
    "gemma3": Adapter(SEVEN),
    "gemma4": Adapter("all-linear"),
}


def rebuild(folder: Path, recipe: Recipe) -> torch.nn.Module:
    """The model that tiny_models.py wrote. transformers cannot load those whose other parts are only hinted at."""
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(recipe.model_type, **copy.deepcopy(recipe.config))
    model = tf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()
    randomise(model, recipe)
    if recipe.model_type == "gpt_oss":
        mxfp4_experts(model)
    expected = load_file(folder / "expected.safetensors")
    logits = model(expected["tokens"][None].long(), use_cache=False).logits[0, expected["positions"].long()]
    torch.testing.assert_close(logits, expected["logits"], atol=1e-3, rtol=0)
    return model


def adapt(model: torch.nn.Module, config: peft.LoraConfig, dtype: str, strength: float) -> peft.PeftModel:
    """With random A and B, whose values `dtype` holds exactly."""
    adapted = peft.get_peft_model(model, config).eval()
    for name, p in adapted.named_parameters():
        if "lora_" in name:
            scale = strength if "lora_B" in name else 1.0
            p.copy_((torch.randn_like(p) * scale / p.shape[-1] ** 0.5).to(getattr(torch, dtype)))
    return adapted


def save(adapted: peft.PeftModel, folder: Path, dtype: str, prefix: str = "model.") -> None:
    """`prefix` is where the published model keeps its layers."""
    adapted.save_pretrained(folder)
    (folder / "README.md").unlink()
    weights, settings = folder / "adapter_model.safetensors", folder / "adapter_config.json"
    tensors = {
        name.replace("base_model.model.model.", "base_model.model." + prefix): p.to(getattr(torch, dtype)).clone()
        for name, p in load_file(weights).items()
    }
    save_file(tensors, weights, metadata={"format": "pt"})
    config = json.loads(settings.read_text())
    if isinstance(config["target_modules"], list):
        config["target_modules"].sort()
    settings.write_text(json.dumps(config, indent=2) + "\n")


def convert(llama_cpp: str, folder: Path, base: Path, outtype: str) -> None:
    sys.path[:0] = [llama_cpp, llama_cpp + "/gguf-py"]
    logging.disable(logging.WARNING)
    sys.argv[1:] = [str(folder), "--base", str(base), "--outfile", str(folder / "adapter.gguf"), "--outtype", outtype]
    runpy.run_path(llama_cpp + "/convert_lora_to_gguf.py", run_name="__main__")


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    fixtures, llama_cpp = Path(sys.argv[1]), sys.argv[2]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # a pool of threads would not survive the fork
    for name in sys.argv[3:] or ADAPTERS:
        adapter, family = ADAPTERS[name], name.partition(".")[0]
        recipe, folder = recipes(0)[family], fixtures / "adapters" / name
        settings = {"r": 2, "lora_alpha": 5, "task_type": "CAUSAL_LM"} | adapter.config
        config = peft.LoraConfig(target_modules=adapter.targets, **settings)
        model = adapt(rebuild(fixtures / family, recipe), config, adapter.dtype, 0.15)
        save(model, folder, adapter.dtype, recipe.wrapper.prefix if recipe.wrapper else "model.")
        tokens = torch.randint(len(SPECIAL), VOCAB, (LENGTH,))
        logits = model(input_ids=tokens[None], use_cache=False).logits[0, POSITIONS]
        expected = {"tokens": tokens.int(), "positions": POSITIONS.int(), "logits": logits}
        save_file(expected, folder / "expected.safetensors")
        if adapter.outtype:
            convert_apart(name, convert, llama_cpp, folder, fixtures / family, adapter.outtype)
        print(name, flush=True)


if __name__ == "__main__":
    main()
