#!/usr/bin/env python3
"""Writes folders with random weights in the shapes of published models, with fewer layers where those are large.

They have SmolLM2's tokenizer, and are for timing only. `reprise quantize` makes GGUF files that llama.cpp runs too.
Needs torch, transformers and safetensors.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMON: dict[str, Any] = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 2, "max_position_embeddings": 32768}


def sizes(vocab: int, hidden: int, mlp: int, layers: int, heads: int, kv_heads: int) -> dict[str, Any]:
    widths = {"vocab_size": vocab, "hidden_size": hidden, "intermediate_size": mlp, "num_hidden_layers": layers}
    return widths | {"num_attention_heads": heads, "num_key_value_heads": kv_heads}


SHAPES: dict[str, tuple[str, dict[str, Any]]] = {
    "LFM2-1.2B": (
        "lfm2",
        sizes(65536, 2048, 12288, 8, 32, 8) | {"layer_types": (["conv", "conv", "full_attention"] * 3)[:8]},
    ),
    "granite-4.0-h-1b": (
        "granitemoehybrid",
        sizes(100352, 1536, 4096, 10, 12, 4)
        | {"layer_types": ["mamba"] * 5 + ["attention"] + ["mamba"] * 4, "tie_word_embeddings": True}
        | {"num_local_experts": 0, "num_experts_per_tok": 0, "shared_intermediate_size": 4096}
        | {"mamba_n_heads": 48, "mamba_d_state": 128, "attention_multiplier": 0.0078125},
    ),
    "GLM-4.7-Flash": (
        "glm4_moe_lite",
        sizes(154880, 2048, 10240, 4, 20, 20)
        | {"q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192, "qk_rope_head_dim": 64, "v_head_dim": 256}
        | {"n_routed_experts": 64, "num_experts_per_tok": 4, "moe_intermediate_size": 1536},
    ),
    "Qwen3.5-0.8B": (
        "qwen3_5_text",
        sizes(248320, 1024, 3584, 24, 8, 2)
        | {"head_dim": 256, "linear_num_value_heads": 16, "tie_word_embeddings": True, "mtp_num_hidden_layers": 1},
    ),
    "gpt-oss-20b": ("gpt_oss", sizes(201088, 2880, 2880, 4, 64, 8) | {"num_local_experts": 32}),
}


def random_tensors(name: str, shape: torch.Size) -> dict[str, torch.Tensor]:
    if name.endswith(("experts.gate_up_proj", "experts.down_proj")) and "bias" not in name and shape[1] == 2880:
        # gpt-oss's are stored as MXFP4.
        blocks = torch.randint(256, (shape[0], shape[2], shape[1] // 32, 16), dtype=torch.uint8)
        return {name + "_blocks": blocks, name + "_scales": torch.full(blocks.shape[:-1], 119, dtype=torch.uint8)}
    if len(shape) == 1:
        return {name: torch.full(shape, 0.0 if "bias" in name else 1.0, dtype=torch.bfloat16)}
    bound = (3 / shape[-1]) ** 0.5
    return {name: torch.empty(shape, dtype=torch.bfloat16).uniform_(-bound, bound)}


def mtp_shapes(shapes: dict[str, torch.Size], config: Any) -> dict[str, torch.Size]:
    last, size = f"model.layers.{config.num_hidden_layers - 1}.", config.hidden_size
    head = {name.replace(last, "mtp.layers.0."): shape for name, shape in shapes.items() if name.startswith(last)}
    head |= {
        f"mtp.{name}.weight": torch.Size([size]) for name in ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]
    }
    return head | {"mtp.fc.weight": torch.Size([size, 2 * size])}


def write(folder: Path, model_type: str, settings: dict[str, Any]) -> None:
    config = tf.AutoConfig.for_model(model_type, **COMMON | settings)
    with torch.device("meta"):
        shapes = {name: p.shape for name, p in tf.AutoModelForCausalLM.from_config(config).state_dict().items()}
    if config.tie_word_embeddings:
        del shapes["lm_head.weight"]
    if "mtp_num_hidden_layers" in settings:
        shapes |= mtp_shapes(shapes, config)
    if model_type == "gpt_oss":
        config.quantization_config = {"quant_method": "mxfp4"}
    config.save_pretrained(folder)
    tf.AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder)
    tensors = {key: values for name, shape in shapes.items() for key, values in random_tensors(name, shape).items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="+", choices=SHAPES)
    args = parser.parse_args()
    torch.manual_seed(0)
    for name in args.names:
        write(args.out / name, *SHAPES[name])


if __name__ == "__main__":
    main()
