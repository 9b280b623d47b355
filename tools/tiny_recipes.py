"""The settings of each tiny model that tiny_models.py writes."""

import random
from dataclasses import dataclass, field
from typing import Any

VOCAB = 320
ORIGINAL = "original_max_position_embeddings"
SLIDING, FULL = "sliding_attention", "full_attention"
COMMON: dict[str, Any] = {
    "vocab_size": VOCAB,
    "num_hidden_layers": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}


@dataclass
class Wrapper:
    """How a published checkpoint nests its language model."""

    model_type: str
    architecture: str
    prefix: str
    other_tensors: list[str]
    has_draft_head: bool = False


@dataclass
class Recipe:
    model_type: str
    config: dict[str, Any]
    dtype: str = "bfloat16"
    outtype: str = "f16"
    converter_flags: list[str] = field(default_factory=list)
    shard_size: str = "1GB"
    wrapper: Wrapper | None = None
    # Keys of config.json as published models spell them, which the converter needs. None removes one.
    published: dict[str, Any] = field(default_factory=dict)


def heads(query: int, key_value: int, size: int | None = None) -> dict[str, Any]:
    counts = {"num_attention_heads": query, "num_key_value_heads": key_value}
    return counts | ({"head_dim": size} if size else {})


def widths(hidden: int, mlp: int) -> dict[str, Any]:
    return {"hidden_size": hidden, "intermediate_size": mlp}


def rope(kind: str, base: float, **more: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": base, **more}}


def llamas() -> dict[str, Recipe]:
    llama3 = rope("llama3", 5e5, factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **{ORIGINAL: 64})
    yarn = rope("yarn", 1e4, factor=16.0, beta_fast=8.0, beta_slow=2.0, truncate=False, **{ORIGINAL: 128})
    biased = {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True}
    linear = rope("linear", 1e4, factor=4.0)
    return {
        "llama": Recipe("llama", COMMON | widths(96, 96) | heads(6, 3, 32) | llama3),
        "llama-yarn": Recipe(
            "llama",
            COMMON | widths(64, 72) | heads(4, 1, 24) | biased | yarn,
            dtype="float16",
            outtype="f32",
            converter_flags=["--split-max-tensors", "12"],
            shard_size="60KB",
        ),
        "llama-linear": Recipe(
            "llama", COMMON | widths(64, 64) | heads(4, 4) | linear, dtype="float32", outtype="q8_0"
        ),
    }


def recipes(seed: int) -> dict[str, Recipe]:
    """Seed 0 gives the smallest shapes, those of the committed fixtures."""
    rng = random.Random(seed)

    def pick(*options: Any) -> Any:
        return rng.choice(options[1:]) if seed else options[0]

    hidden, window = pick(64, 96, 192), pick(20, 12, 16, 24)
    query, key_value = pick((4, 2), (6, 2), (6, 3), (6, 1))
    base = COMMON | widths(hidden, pick(64, 96, 160)) | heads(query, key_value, 32)
    implied = COMMON | widths(hidden, pick(96, 128, 160)) | heads(query, key_value)
    # For the families that need many layers.
    slim = base | widths(hidden, pick(32, 64, 96)) | heads(*pick((2, 1), (4, 2), (6, 3)))
    tied = {"tie_word_embeddings": True}
    count, used, size = pick((4, 2, 32), (8, 3, 32), (6, 2, 64))
    local_experts = {"intermediate_size": size, "num_local_experts": count, "num_experts_per_tok": used}
    experts = {"moe_intermediate_size": size, "num_experts": count, "num_experts_per_tok": used}

    pairs = hidden // query * 3 // 8
    factors = {
        "short_factor": [1 + i / 8 for i in range(pairs)],
        "long_factor": [1.5 + 2 * i for i in range(pairs)],
    }
    phi3 = {ORIGINAL: 256, "sliding_window": None} | rope("longrope", 1e4, partial_rotary_factor=0.75, **factors)
    yarn = rope("yarn", 1.5e5, factor=32.0, beta_fast=32.0, beta_slow=1.0, truncate=False, **{ORIGINAL: 64})

    linear_size = pick(16, 32, 64)
    hybrid = (
        slim
        | tied
        | rope("default", 1e4, partial_rotary_factor=0.25, mrope_section=[2, 1, 1], mrope_interleaved=True)
        | {
            "num_hidden_layers": 4,
            "rms_norm_eps": 1e-6,
            "linear_conv_kernel_dim": 4,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": pick(4, 4, 6),
            "linear_key_head_dim": linear_size,
            "linear_value_head_dim": linear_size,
        }
    )
    hybrid_moe = {key: value for key, value in hybrid.items() if key != "intermediate_size"} | {
        "num_hidden_layers": 2,
        "full_attention_interval": 2,
        "linear_value_head_dim": linear_size + 16,
        "shared_expert_intermediate_size": 48,
    }

    # GGUF keeps neither the scale nor the pattern, so they are those of most published models.
    gemma3 = slim | {
        "num_hidden_layers": 6,
        "sliding_window": 32,
        "query_pre_attn_scalar": 32,
        "rope_scaling": {"rope_type": "linear", "factor": 8.0},
    }
    gemma4 = slim | {
        "sliding_window": window,
        "rms_norm_eps": 1e-6,
        "global_head_dim": 64,
        "rope_parameters": {
            SLIDING: {"rope_type": "default", "rope_theta": 1e4},
            FULL: {"rope_type": "proportional", "rope_theta": 1e6, "partial_rotary_factor": 0.25},
        },
    }
    gemma4_shared = gemma4 | {
        "num_hidden_layers": 4,
        "layer_types": [SLIDING, FULL] * 2,
        "num_kv_shared_layers": 2,
        "use_double_wide_mlp": True,
        "hidden_size_per_layer_input": pick(8, 32),
        "vocab_size_per_layer_input": VOCAB,
        "final_logit_softcapping": 10.0,
    }
    gemma4_moe = gemma4 | {
        "layer_types": [SLIDING, FULL],
        "num_key_value_heads": 2,
        "num_global_key_value_heads": 1,
        "attention_k_eq_v": True,
        "hidden_size_per_layer_input": 0,
        "enable_moe_block": True,
        "num_experts": count,
        "top_k_experts": used,
        "moe_intermediate_size": size,
    }

    nested = "model.language_model."
    vision = ["vision_tower.vision_model.post_layernorm.weight", "multi_modal_projector.mm_soft_emb_norm.weight"]
    towers = ["model.vision_tower.encoder.layers.0.input_layernorm.weight", "model.audio_tower.output_proj.bias"]
    visual = ["model.visual.merger.norm.weight", "model.visual.blocks.0.norm1.weight"]
    return llamas() | {
        "mistral": Recipe("mistral", base | {"sliding_window": window}),
        "mixtral": Recipe("mixtral", implied | local_experts),
        "qwen2": Recipe("qwen2", implied | {"vocab_size": VOCAB + 32}),
        "qwen3": Recipe("qwen3", base | tied, converter_flags=["--fuse-qkv"]),
        "qwen3_moe": Recipe("qwen3_moe", base | experts | {"norm_topk_prob": True}),
        "smollm3": Recipe("smollm3", slim | {"num_hidden_layers": 5}),
        "phi3": Recipe("phi3", implied | phi3),
        "qwen3_5": Recipe(
            "qwen3_5_text",
            hybrid | {"mtp_num_hidden_layers": 1},
            wrapper=Wrapper("qwen3_5", "Qwen3_5ForConditionalGeneration", nested, visual, has_draft_head=True),
        ),
        "qwen3_5_moe": Recipe(
            "qwen3_5_moe_text", hybrid_moe | experts, converter_flags=["--no-mtp", "--fuse-gate-up-exps"]
        ),
        "gpt_oss": Recipe("gpt_oss", base | local_experts | yarn | {"intermediate_size": 64, "sliding_window": window}),
        "gemma3": Recipe(
            "gemma3_text",
            gemma3,
            wrapper=Wrapper("gemma3", "Gemma3ForConditionalGeneration", "language_model.model.", vision),
        ),
        "gemma4": Recipe(
            "gemma4_text", gemma4_shared, wrapper=Wrapper("gemma4", "Gemma4ForConditionalGeneration", nested, towers)
        ),
        "gemma4_moe": Recipe("gemma4_text", gemma4_moe),
    }
