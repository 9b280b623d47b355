"""The settings of the tiny models with convolutions, Mamba2, latent attention or sigmoid routing, and of their kin."""

import random
from typing import Any

from tiny_recipes import COMMON, FULL, ORIGINAL, SLIDING, Recipe, Wrapper, heads, rope, widths

# As a seed, this gives the published models' sizes of heads, states and routing.
REAL = 99


def recipes(seed: int) -> dict[str, Recipe]:
    """Seed 0 gives the smallest shapes, those of the committed fixtures."""
    rng = random.Random(seed)

    def pick(least: Any, other: Any, real: Any) -> Any:
        return real if seed == REAL else rng.choice([least, other, other]) if seed else least

    hidden, window = pick(64, 96, 256), pick(20, 12, 128)
    query, key_value, head_dim = pick((2, 1, 32), (6, 2, 16), (16, 2, 128))
    base = COMMON | widths(hidden, pick(32, 96, 256)) | heads(query, key_value, head_dim)
    # These families have no key for the size of a head.
    implied = COMMON | widths(hidden, pick(32, 96, 256)) | heads(*pick((2, 1), (6, 2), (4, 2)))
    tied = {"tie_word_embeddings": True}
    count, used, groups, used_groups = pick((4, 2, 2, 1), (12, 3, 3, 2), (256, 8, 8, 4))
    size = pick(32, 64, 32)
    routed = {"moe_intermediate_size": size, "n_routed_experts": count, "num_experts_per_tok": used}
    routed |= {"routed_scaling_factor": 2.5, "n_group": groups, "topk_group": used_groups, "first_k_dense_replace": 1}

    yarn = {"factor": 16.0, ORIGINAL: 128, "beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0}
    ministral = base | rope("yarn", 1e6, llama_4_scaling_beta=0.3, **yarn)
    # GGUF does not keep the scale of scores.
    gemma2 = base | {"sliding_window": window, "query_pre_attn_scalar": head_dim, "attn_logit_softcapping": 2.0}
    muse = base | {"num_hidden_layers": 4, "sliding_window": window, "rms_norm_eps": 1e-5, "qk_scale_factor": 1.25}
    muse |= {"output_multiplier": 0.75, "final_logit_softcapping": 10.0}
    linear = pick(16, 32, 128)
    qwen = base | rope("default", 1e4, partial_rotary_factor=0.25)
    qwen |= {
        "layer_types": ["linear_attention", FULL],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": pick(4, 6, 4),
    }
    qwen |= {"linear_key_head_dim": linear, "linear_value_head_dim": linear, "shared_expert_intermediate_size": 48}
    qwen |= {"moe_intermediate_size": size, "num_experts": count, "num_experts_per_tok": used}

    # With few heads, many blocks score exactly zero, and torch chooses among those at will.
    indexer_heads, indexer_dim, budget = pick((8, 16, 16), (10, 32, 24), (4, 128, 256))
    qwen4 = qwen | {"hc_count": pick(4, 3, 4), "hc_lowrank": pick(16, 32, 320), "output_gate_type": "sigmoid"}
    qwen4 |= {"indexer_n_heads": indexer_heads, "indexer_kv_heads": 1, "indexer_head_dim": indexer_dim}
    qwen4 |= {"indexer_budget": budget, "indexer_compress_ratio": 4, "ple_layer_ids": [1], "split_ngram_parts": 4}
    qwen4 |= {"heads_per_ngram": pick(2, 3, 8), "ngram_vocab_size_base": 60, "make_ngram_vocab_size_divisible_by": 8}
    # The prompt has this token, at which n-grams start again.
    qwen4 |= {"eos_token_id": 5}

    granite = implied | tied | {"embedding_multiplier": 3.0, "residual_multiplier": 0.5, "logits_scaling": 2.0}
    granite |= {"attention_multiplier": 0.125}
    granite_moe = granite | {"num_local_experts": count, "num_experts_per_tok": used, "intermediate_size": size}
    state, mamba_groups = pick((16, 2), (48, 1), (128, 8))
    granite_hybrid = granite_moe | {"num_hidden_layers": 3, "shared_intermediate_size": 48, "mamba_d_state": state}
    granite_hybrid |= {"mamba_n_heads": hidden // pick(16, 16, 32), "mamba_n_groups": 1, "mamba_chunk_size": 64}
    granite_layers = ["mamba", "attention", "mamba"]
    nemotron = base | {"ssm_state_size": state, "n_groups": mamba_groups, "chunk_size": 64}
    nemotron |= {"mamba_num_heads": pick(4, 12, 16), "mamba_head_dim": pick(16, 32, 80)}
    del nemotron["num_hidden_layers"]
    ungrouped = routed | {"n_group": 1, "topk_group": 1, "moe_shared_expert_intermediate_size": 48}

    def nemotron_h(pattern: str, config: dict[str, Any], absent: list[str]) -> Recipe:
        published = {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern)}
        unknown: dict[str, Any] = dict.fromkeys(["layers_block_type", "mtp_layers_block_type", *absent])
        return Recipe("nemotron_h", config | {"hybrid_override_pattern": pattern}, published=published | unknown)

    lfm = implied | {"num_hidden_layers": 3, "layer_types": ["conv", FULL, "conv"]}
    lfm_moe = lfm | {
        "num_dense_layers": 1,
        "moe_intermediate_size": size,
        "num_experts": count,
        "num_experts_per_tok": used,
    }
    lfm3 = base | {"num_hidden_layers": 4, "layer_types": ["conv", SLIDING, "conv", FULL], "sliding_window": window}

    rank, rotated, plain, value = pick((32, 8, 32, 16), (64, 16, 32, 48), (512, 64, 192, 256))
    latent = COMMON | widths(hidden, 32) | heads(*[pick(2, 3, 20)] * 2) | routed | {"kv_lora_rank": rank}
    latent |= {"qk_rope_head_dim": rotated, "qk_nope_head_dim": plain, "v_head_dim": value}
    glm = base | routed | {"attention_bias": True, "use_qk_norm": True, "n_shared_experts": 2}
    no_head = ["--no-mtp"]
    return {
        "ministral3": Recipe("ministral3", ministral),
        "gemma2": Recipe("gemma2", gemma2),
        "muse_glimmer": Recipe(
            "muse_glimmer_text",
            muse,
            wrapper=Wrapper("muse_glimmer", "MuseGlimmerForConditionalGeneration", "model.language_model.", []),
        ),
        "qwen3_next": Recipe("qwen3_next", qwen, converter_flags=no_head),
        "qwen4_exp": Recipe(
            "qwen4_exp_text", qwen4, converter_flags=no_head, published={"layer_types": qwen["layer_types"]}
        ),
        "granite": Recipe("granite", granite),
        "granite_moe": Recipe("granitemoe", granite_moe),
        "granite_hybrid": Recipe(
            "granitemoehybrid",
            granite_hybrid | {"layer_types": granite_layers},
            published={"layer_types": granite_layers},
        ),
        "nemotron_h": nemotron_h(
            "M-*M-", nemotron, ["num_experts_per_tok", "n_routed_experts", "n_group", "topk_group"]
        ),
        "nemotron_h_moe": nemotron_h("ME*EM", nemotron | ungrouped | {"moe_latent_size": 32}, []),
        "lfm2": Recipe("lfm2", lfm | {"intermediate_size": 80, "block_multiple_of": 32}),
        "lfm2_moe": Recipe("lfm2_moe", lfm_moe),
        "lfm3": Recipe("lfm3", lfm3),
        "glm4_moe": Recipe("glm4_moe", glm, converter_flags=no_head),
        "glm4_moe_lite": Recipe("glm4_moe_lite", latent | {"q_lora_rank": None}, converter_flags=no_head),
        "deepseek_v3": Recipe("deepseek_v3", latent | {"q_lora_rank": 32} | rope("yarn", 1e4, **yarn)),
    }
