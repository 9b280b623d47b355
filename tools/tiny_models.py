#!/usr/bin/env python3
"""Write tiny random models, with the logits that transformers gives for them.

usage: tiny_models.py OUT LLAMA_CPP_SOURCE

Each OUT/<name>/ is a Hugging Face folder, plus GGUF from llama.cpp's converter and
expected.safetensors (`tokens`, and the f32 `logits` after each of `positions`). Every parameter is
random, norms and biases too, so a part that an engine leaves out shows in the logits. Weights are
rounded before the logits are taken, so that both formats hold them exactly, or within f16's range.
Needs torch, transformers, tokenizers, safetensors and sentencepiece.
"""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCAB, LENGTH = 320, 600
POSITIONS = torch.tensor([*range(68), *range(252, 260), *range(592, LENGTH)])
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# The converter knows pre-tokenizers by a hash of real vocabularies, so name this one for it.
CONVERT = """
import runpy, sys
source = sys.argv.pop(1)
sys.path[:0] = [source, source + "/gguf-py"]
from conversion.base import TextModel
TextModel.get_vocab_base_pre = lambda self, tokenizer: "gpt-2"
runpy.run_path(source + "/convert_hf_to_gguf.py", run_name="__main__")
"""


@dataclass
class Recipe:
    config: dict[str, Any]
    rounding: Callable[[torch.Tensor], torch.Tensor]
    dtype: torch.dtype
    converter_flags: list[str]
    shard_size: str = "1GB"


def round_to_q8_0(values: torch.Tensor) -> torch.Tensor:
    blocks = values.reshape(-1, 32)
    scales = (blocks.abs().amax(1, keepdim=True) / 127).half().float()
    return ((blocks / scales).round() * scales).reshape(values.shape)


COMMON: dict[str, Any] = {
    "vocab_size": VOCAB,
    "num_hidden_layers": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 0,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
RECIPES = {
    "llama": Recipe(
        {
            "hidden_size": 96,
            "intermediate_size": 96,
            "num_attention_heads": 6,
            "num_key_value_heads": 3,
            "head_dim": 32,
            "rope_parameters": {
                "rope_type": "llama3",
                "rope_theta": 5e5,
                "factor": 8.0,
                "low_freq_factor": 1.0,
                "high_freq_factor": 4.0,
                "original_max_position_embeddings": 64,
            },
        },
        torch.Tensor.bfloat16,
        torch.bfloat16,
        ["--outtype", "f16"],
    ),
    "llama-yarn": Recipe(
        {
            "hidden_size": 64,
            "intermediate_size": 72,
            "num_attention_heads": 4,
            "num_key_value_heads": 1,
            "head_dim": 24,
            "tie_word_embeddings": True,
            "attention_bias": True,
            "mlp_bias": True,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1e4,
                "factor": 16.0,
                "beta_fast": 8.0,
                "beta_slow": 2.0,
                "truncate": False,
                "original_max_position_embeddings": 128,
            },
        },
        torch.Tensor.half,
        torch.float16,
        ["--outtype", "f32", "--split-max-tensors", "12"],
        shard_size="60KB",
    ),
    "llama-linear": Recipe(
        {
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_attention_heads": 4,
            "num_key_value_heads": 4,
            "rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0},
        },
        round_to_q8_0,
        torch.float32,
        ["--outtype", "q8_0"],
    ),
}


def tokenizer() -> tf.PreTrainedTokenizerFast:
    pieces = SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [(a, b) for a in "Ġetaoinsr" for b in "etaoinsr"][: VOCAB - len(pieces)]
    vocab = {piece: i for i, piece in enumerate(pieces + [a + b for a, b in merges])}
    inner = Tokenizer(models.BPE(vocab, merges))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(SPECIAL)
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token=SPECIAL[0], bos_token=SPECIAL[0], chat_template=CHATML
    )


def randomise(model: torch.nn.Module, recipe: Recipe) -> None:
    for name, p in model.named_parameters():
        if "norm" in name:
            p.add_(torch.randn_like(p) * 0.3)
        elif p.dim() == 1:
            p.copy_(torch.randn_like(p) * 0.4)
        else:
            scale = 2.0 if "embed" in name or "lm_head" in name else 1.0
            p.copy_(torch.randn_like(p) * scale / p.shape[-1] ** 0.5)
        p.copy_(recipe.rounding(p))


def write(folder: Path, recipe: Recipe, llama_cpp: str) -> None:
    torch.manual_seed(0)
    config = tf.LlamaConfig(**COMMON, **recipe.config)
    model = tf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()
    randomise(model, recipe)
    tokens = torch.randint(len(SPECIAL), VOCAB, (LENGTH,))
    logits = model(tokens[None], use_cache=False).logits[0, POSITIONS]
    model.to(recipe.dtype).save_pretrained(folder, max_shard_size=recipe.shard_size)
    tokenizer().save_pretrained(folder)
    converter = [sys.executable, "-c", CONVERT, llama_cpp, str(folder), "--outfile", str(folder / "model.gguf")]
    done = subprocess.run(converter + recipe.converter_flags, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{folder.name}: {done.stderr[-1500:]}")
    expected = {"tokens": tokens.int(), "positions": POSITIONS.int(), "logits": logits}
    save_file(expected, folder / "expected.safetensors")


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    torch.set_grad_enabled(False)
    for name, recipe in RECIPES.items():
        write(Path(sys.argv[1]) / name, recipe, sys.argv[2])
        print(name)


if __name__ == "__main__":
    main()
