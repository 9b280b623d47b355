#!/usr/bin/env python3
"""Write tiny random models, with the logits that transformers gives for them.

usage: tiny_models.py OUT LLAMA_CPP_SOURCE [SEED [NAME...]]

Each OUT/<name>/ is a Hugging Face folder, plus GGUF from llama.cpp's converter and
expected.safetensors (`tokens`, and the f32 `logits` after each of `positions`). Every parameter is
random, norms and biases too, so a part that an engine leaves out shows in the logits. Weights are
rounded before the logits are taken, so that both formats hold them exactly, or within f16's range.
The seed also picks the shapes; the committed fixtures have seed 0.
Needs torch, transformers, tokenizers, safetensors and sentencepiece.
"""

import copy
import json
import logging
import multiprocessing
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tiny_hybrid_recipes
import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from tiny_recipes import VOCAB, Recipe, Wrapper, recipes
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

LENGTH = 600
POSITIONS = torch.tensor([*range(68), *range(252, 260), *range(592, LENGTH)])
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def round_to_q8_0(values: torch.Tensor) -> torch.Tensor:
    blocks = values.reshape(-1, 32)
    scales = (blocks.abs().amax(1, keepdim=True) / 127).half().float()
    return ((blocks / scales).round() * scales).reshape(values.shape)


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
    scalars = [(name, p) for name, p in model.named_buffers() if name.endswith(("layer_scalar", "_bias"))]
    for name, p in [*model.named_parameters(), *scalars]:
        if "norm" in name or name.endswith(("scale", "scalar")):
            p.add_(torch.randn_like(p) * 0.3)
        elif p.dim() == 1 or name.endswith("bias"):
            p.copy_(torch.randn_like(p) * (1.0 if "sinks" in name else 0.4))
        else:
            scale = 2.0 if "embed" in name or "lm_head" in name else 1.0
            p.copy_(torch.randn_like(p) * scale / p.shape[-1] ** 0.5)
        if name.endswith("gate_up_proj_bias"):
            p[:, :2] = 9  # past the SwiGLU limit of 7
        if recipe.model_type == "gemma4_text" and "q_norm" in name:
            p.mul_(p.numel() ** -0.5)  # Gemma 4 leaves the scale of scores to this weight
        p.copy_(round_to_q8_0(p) if recipe.outtype == "q8_0" else p.to(getattr(torch, recipe.dtype)))


def mxfp4_experts(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Give the experts MXFP4 values, and return them packed as gpt-oss checkpoints store them."""
    magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    values = torch.cat([magnitudes, -magnitudes])
    packed: dict[str, torch.Tensor] = {}
    for name, p in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            count, inputs, outputs = p.shape
            blocks = torch.randint(0, 256, (count, outputs, inputs // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 124, blocks.shape[:-1], dtype=torch.uint8)
            codes = torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2).long()
            weights = values[codes] * 2.0 ** (scales.float() - 127)[..., None]
            p.copy_(weights.flatten(-2).transpose(1, 2))
            packed |= {name + "_blocks": blocks, name + "_scales": scales}
    return packed


def rewrite(folder: Path, config: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
    copies = {name: tensor.clone() for name, tensor in tensors.items()}
    save_file(copies, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def store_packed(folder: Path, packed: dict[str, torch.Tensor]) -> None:
    kept = {name: p for name, p in load_file(folder / "model.safetensors").items() if name + "_blocks" not in packed}
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    rewrite(folder, config, kept | packed)


def draft_head(tensors: dict[str, torch.Tensor], config: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Qwen3.5's head for a further token: one more attention layer, and what joins it to the model."""
    last, norm = f"model.layers.{config['num_hidden_layers'] - 1}.", tensors["model.norm.weight"]
    head = {name.replace(last, "mtp.layers.0."): -p for name, p in tensors.items() if name.startswith(last)}
    head |= {f"mtp.{name}.weight": -norm for name in ["norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"]}
    return head | {"mtp.fc.weight": norm.new_zeros(len(norm), 2 * len(norm))}


def wrap(folder: Path, recipe: Recipe, wrapper: Wrapper) -> None:
    """Nest the model as its published checkpoints do, whose text config leaves the defaults out."""
    text = load_file(folder / "model.safetensors")
    if any(name.startswith(wrapper.prefix) for name in text):
        tensors = {name: p for name, p in text.items() if name.startswith((wrapper.prefix, "lm_head"))}
    else:
        tensors = {wrapper.prefix + name.removeprefix("model."): p for name, p in text.items()}
    tensors |= {name: torch.ones(8) for name in wrapper.other_tensors}
    if wrapper.has_draft_head:
        tensors |= draft_head(text, recipe.config)
    config = {
        "architectures": [wrapper.architecture],
        "model_type": wrapper.model_type,
        "text_config": recipe.config | {"model_type": recipe.model_type},
        "vision_config": {"hidden_size": 8},
    }
    rewrite(folder, config | {key: True for key in ["tie_word_embeddings"] if recipe.config.get(key)}, tensors)


def convert(llama_cpp: str, folder: Path, recipe: Recipe) -> None:
    """Run llama.cpp's converter. It changes global state, so call this in a process of its own."""
    sys.path[:0] = [llama_cpp, llama_cpp + "/gguf-py"]
    from conversion import base, gemma, glm, llama, phi

    def set_vocab(self: Any) -> None:
        self._set_vocab_gpt2()
        # The converter drops Mistral's window, although the format has a key for it.
        if recipe.model_type == "mistral":
            self.gguf_writer.add_sliding_window(recipe.config["sliding_window"])

    # It knows pre-tokenizers by a hash of real vocabularies, and expects each family's own kind of tokenizer.
    base.TextModel.get_vocab_base_pre = lambda self, tokenizer: "gpt-2"
    gemma.Gemma2Model.set_vocab = glm.Glm4MoeModel.set_vocab = glm.Glm4MoeLiteModel.set_vocab = set_vocab
    gemma.Gemma4Model.set_vocab = phi.Phi3MiniModel.set_vocab = set_vocab
    if recipe.model_type in ("mistral", "ministral3", "granite", "granitemoe"):
        llama.LlamaModel.set_vocab = set_vocab
    # transformers would put its own spellings and defaults in place of the published ones.
    if recipe.published:
        base.ModelBase.load_hparams = staticmethod(lambda *_, **__: json.loads((folder / "config.json").read_text()))
    logging.disable(logging.WARNING)
    sys.argv[1:] = [str(folder), "--outfile", str(folder / "model.gguf"), "--outtype", recipe.outtype]
    sys.argv += recipe.converter_flags
    runpy.run_path(llama_cpp + "/convert_hf_to_gguf.py", run_name="__main__")


def convert_apart(name: str, convert: Callable[..., None], *arguments: object) -> None:
    converter = multiprocessing.get_context("fork").Process(target=convert, args=arguments)
    converter.start()
    converter.join()
    if converter.exitcode:
        sys.exit(f"{name}: the converter failed")


def causal_model(config: Any) -> Any:
    if config.model_type != "muse_glimmer_text":
        return tf.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    # Only the model that also sees has a head, so it gets the least of encoders.
    vision = {"num_hidden_layers": 0, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    whole = tf.AutoConfig.for_model("muse_glimmer", text_config=config, vision_config=vision, projector_hidden_size=8)
    return tf.AutoModelForImageTextToText.from_config(whole, attn_implementation="eager")


def respell(folder: Path, published: dict[str, Any]) -> None:
    config = json.loads((folder / "config.json").read_text()) | published
    kept = {key: value for key, value in config.items() if value is not None or key not in published}
    (folder / "config.json").write_text(json.dumps(kept, indent=2) + "\n")


def random_model(recipe: Recipe) -> Any:
    model = causal_model(tf.AutoConfig.for_model(recipe.model_type, **copy.deepcopy(recipe.config))).float().eval()
    randomise(model, recipe)
    return model


def write(folder: Path, recipe: Recipe) -> None:
    model = random_model(recipe)
    packed = mxfp4_experts(model) if recipe.model_type == "gpt_oss" else {}
    tokens = torch.randint(len(SPECIAL), VOCAB, (LENGTH,))
    logits = model(tokens[None], use_cache=False).logits[0, POSITIONS]
    model.to(getattr(torch, recipe.dtype)).save_pretrained(folder, max_shard_size=recipe.shard_size)
    tokenizer().save_pretrained(folder)
    if recipe.published:
        respell(folder, recipe.published)
    if packed:
        store_packed(folder, packed)
    if recipe.wrapper:
        wrap(folder, recipe, recipe.wrapper)
    expected = {"tokens": tokens.int(), "positions": POSITIONS.int(), "logits": logits}
    save_file(expected, folder / "expected.safetensors")


def set_up(usage: str | None) -> tuple[Path, str, int, dict[str, Recipe]]:
    """Prepares torch. Gives the arguments OUT, LLAMA_CPP_SOURCE and SEED, and the recipes for that seed."""
    if len(sys.argv) < 3:
        sys.exit(usage)
    out, llama_cpp, seed = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 0
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # a pool of threads would not survive the fork
    return out, llama_cpp, seed, recipes(seed) | tiny_hybrid_recipes.recipes(seed)


def main() -> None:
    out, llama_cpp, seed, known = set_up(__doc__)
    for name in sys.argv[4:] or known:
        torch.manual_seed(seed)
        write(out / name, known[name])
        convert_apart(name, convert, llama_cpp, out / name, known[name])
        print(name, flush=True)


if __name__ == "__main__":
    main()
