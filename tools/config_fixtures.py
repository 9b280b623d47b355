#!/usr/bin/env python3
"""Write config.json files, with the layers that transformers builds from each.

usage: config_fixtures.py crates/reprise-formats/tests/configs.jsonl

The cases are each family's bare defaults, and spellings in the manner of its published checkpoints.
Needs torch and transformers.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from tiny_recipes import FULL, ORIGINAL, SLIDING, heads, rope, widths

BARE = ["llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe", "smollm3", "phi3", "qwen3_5_text"]
BARE += ["qwen3_5_moe_text", "gpt_oss", "gemma3_text", "gemma4_text", "gemma4_unified_text"]


def model(model_type: str, layers: int, *parts: dict[str, Any], **keys: Any) -> dict[str, Any]:
    merged = {key: value for part in parts for key, value in part.items()}
    return {"model_type": model_type, "num_hidden_layers": layers} | merged | keys


def nested(model_type: str, text: dict[str, Any]) -> dict[str, Any]:
    return {"model_type": model_type, "text_config": text}


def spellings() -> dict[str, dict[str, Any]]:
    unwindowed = {"sliding_window": None, "rope_theta": 1e9, "rope_scaling": None}
    factors = {"short_factor": [1.0] * 48, "long_factor": [1.0 + i for i in range(48)]}
    long = {"max_position_embeddings": 131072, ORIGINAL: 4096, "sliding_window": 262144}
    yarn = {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0, "truncate": False, ORIGINAL: 4096}
    gemma3 = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "sliding_window": 1024}
    gemma3_ropes = {SLIDING: {"rope_type": "default", "rope_theta": 2e4}, FULL: {"rope_type": "linear", "factor": 8.0}}
    gemma4 = {"layer_types": ([SLIDING] * 4 + [FULL]) * 7, "final_logit_softcapping": 30.0, "num_experts": None}
    gemma4_moe = {"enable_moe_block": True, "num_experts": 128, "top_k_experts": 8, "moe_intermediate_size": 704}
    gemma4_moe |= {"attention_k_eq_v": True, "num_global_key_value_heads": 2, "hidden_size_per_layer_input": 0}
    mrope = rope("default", 1e7, partial_rotary_factor=0.25, mrope_section=[11, 11, 10], mrope_interleaved=True)
    qwen3_5 = {"attn_output_gate": True, "mlp_only_layers": [], "mtp_num_hidden_layers": 1}
    qwen3_5 |= {"linear_num_value_heads": 16, "full_attention_interval": 4}
    return {
        "Mistral Small 3": nested("mistral3", model("mistral", 40, widths(5120, 32768), heads(32, 8, 128), unwindowed)),
        "Ministral": model("mistral", 8, head_dim=128, sliding_window=32768, layer_types=[FULL, *[SLIDING] * 3] * 2),
        "Mixtral": model("mixtral", 32, num_local_experts=16, sliding_window=4096),
        "Qwen2.5": model("qwen2", 24, widths(896, 4864), heads(14, 2), sliding_window=8192, max_window_layers=21),
        "Qwen2, windows": model("qwen2", 4, use_sliding_window=True, max_window_layers=2),
        "Qwen3": model("qwen3", 28, widths(1024, 3072), heads(16, 8), unwindowed, use_sliding_window=False),
        "Qwen3-MoE": model("qwen3_moe", 48, unwindowed, head_dim=128, num_experts=64, norm_topk_prob=True),
        "Qwen3-MoE, dense layers": model("qwen3_moe", 6, decoder_sparse_step=2, mlp_only_layers=[3]),
        "SmolLM3": model("smollm3", 4, unwindowed, no_rope_layers=[1, 0, 1, 1], layer_types=[FULL] * 4),
        "SmolLM3, windows": model("smollm3", 8, use_sliding_window=True, sliding_window=128),
        "Phi-3 4k": model("phi3", 32, sliding_window=2047, rope_scaling=None),
        "Phi-3 128k": model("phi3", 32, long, rope_scaling={"type": "su"} | factors),
        "Phi-4-mini": model(
            "phi3", 32, long, heads(24, 8), partial_rotary_factor=0.75, rope_scaling={"type": "longrope"} | factors
        ),
        "Qwen3.5": nested("qwen3_5", model("qwen3_5_text", 24, widths(1024, 3584), heads(8, 2), mrope, qwen3_5)),
        "gpt-oss": model("gpt_oss", 24, num_local_experts=32, experts_per_token=4, rope_scaling=yarn),
        "Gemma 3 1B": model("gemma3_text", 26, sliding_window_pattern=3, rope_local_base_freq=5e3, rope_scaling=None),
        "Gemma 3 4B": nested("gemma3", model("gemma3_text", 34, widths(2560, 10240), gemma3)),
        "Gemma 3 27B": nested(
            "gemma3", model("gemma3_text", 62, widths(5376, 21504), heads(32, 16, 128), query_pre_attn_scalar=168)
        ),
        "Gemma 3, transformers 5": model("gemma3_text", 12, rope_parameters=gemma3_ropes),
        "Gemma 4 E2B": nested(
            "gemma4", model("gemma4_text", 35, heads(8, 1), gemma4, num_kv_shared_layers=20, use_double_wide_mlp=True)
        ),
        "Gemma 4 26B": nested("gemma4", model("gemma4_text", 30, gemma4_moe, use_bidirectional_attention="vision")),
        "Gemma 4, a short last period": model("gemma4_text", 8, num_global_key_value_heads=1),
    }


def attention(config: Any, layer: Any, rotary: Any, n: int) -> dict[str, Any]:
    it = layer.self_attn
    kind = config.layer_types[n] if hasattr(config, "layer_types") else None
    window = getattr(it, "sliding_window", getattr(config, "sliding_window", None))
    prefix = f"{kind}_" if hasattr(rotary, f"{kind}_inv_freq") else ""
    frequencies = getattr(rotary, prefix + "inv_freq").tolist()
    turning = [len(frequencies), frequencies[1], frequencies[-1], getattr(rotary, prefix + "attention_scaling")]
    count, source = it.o_proj.in_features // it.head_dim, None
    if getattr(it, "is_kv_shared_layer", False):
        source = max(i for i in range(n) if config.kv_sharing_modes[i] == "store" and config.layer_types[i] == kind)
    return {
        "heads": [count, count // it.num_key_value_groups, it.head_dim],
        "scale": it.scaling,
        "window": window if window and window < config.max_position_embeddings else None,
        "rope": turning if getattr(it, "use_rope", True) else None,
        "kv_from": source,
    }


def describe(config: Any, layer: Any, rotary: Any, n: int) -> dict[str, Any]:
    dense = getattr(layer.mlp, "shared_expert", layer.mlp)
    found: dict[str, Any] = {"mlp_size": dense.down_proj.in_features if hasattr(dense, "down_proj") else 0}
    owner = layer if hasattr(layer, "experts") else layer.mlp
    if hasattr(owner, "experts"):
        router = getattr(owner, "router", None) or owner.gate
        used = getattr(router, "top_k", None) or config.top_k_experts
        count = len(owner.experts.down_proj)
        size = owner.experts.down_proj.numel() // count // config.hidden_size
        found["experts"] = [count, used, size, getattr(router, "norm_topk_prob", True)]
    if delta := getattr(layer, "linear_attn", None):
        sizes = [delta.num_k_heads, delta.num_v_heads, delta.head_k_dim, delta.head_v_dim, delta.conv_kernel_size]
        return found | {"delta": sizes}
    return found | attention(config, layer, rotary, n)


def build(settings: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(settings))
        config = tf.AutoConfig.from_pretrained(folder).get_text_config()
    with torch.device("meta"):
        network = tf.AutoModel.from_config(config)
    rotary = type(network.rotary_emb)(config)
    layers = [describe(config, layer, rotary, n) for n, layer in enumerate(network.layers)]
    kinds = [layer for n, layer in enumerate(layers) if layer not in layers[:n]]
    sizes = [config.vocab_size, config.hidden_size, config.max_position_embeddings, config.rms_norm_eps]
    sizes += [getattr(config, "final_logit_softcapping", None), getattr(config, "hidden_size_per_layer_input", 0)]
    return {"sizes": sizes, "kinds": kinds, "layers": [kinds.index(layer) for layer in layers]}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    cases = {name: {"model_type": name} for name in BARE} | spellings()
    with Path(sys.argv[1]).open("w", encoding="utf-8") as out:
        for name, settings in cases.items():
            print(json.dumps({"name": name, "config": settings} | build(settings)), file=out)


if __name__ == "__main__":
    main()
