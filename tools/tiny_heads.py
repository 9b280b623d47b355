#!/usr/bin/env python3
"""Write tiny models with draft heads, and the logits that transformers gives for those heads.

usage: tiny_heads.py OUT LLAMA_CPP_SOURCE [SEED [NAME...]]

Each OUT/<name>/ is a model of tiny_models.py, in both formats. Its head for multi-token prediction is among its weights.
Gemma 4's assistant is OUT/gemma4-assistant/, and model-assistant.gguf beside the model's own file. In
expected.safetensors, `logits` has two rows for each of `positions`: the guess after the token there, and the head's next
guess after the following token. All weights are random but Qwen3.5's, which have learnt a small Markov chain.
"""

import copy
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import load_file, save_file
from tiny_models import SPECIAL, convert, convert_apart, random_model, randomise, respell, rewrite, set_up, tokenizer
from tiny_recipes import FULL, SLIDING, VOCAB, Recipe
from transformers.modeling_layers import MtpModel

POSITIONS = [1, 2, 15, 16, 17, 40, 66, 150]
TRAINING_STEPS = 1200
# Where a checkpoint keeps the parts of transformers' layer: apart as Qwen's do, or after the model's layers.
APART = {
    "enorm": "pre_fc_norm_embedding",
    "hnorm": "pre_fc_norm_hidden",
    "eh_proj": "fc",
    "post_norm": "norm",
    "e_proj": "fc_embedding",
    "h_proj": "fc_hidden",
}
AFTER_LAYERS = {"post_norm": "shared_head.norm"}


def mtp_head(model: Any, recipe: Recipe) -> Any:
    twin = copy.deepcopy(model)
    twin.config.num_mtp_layers = 1
    for key in ["layer_types", "mlp_layer_types"]:
        if types := getattr(twin.config, key, None):
            twin.config.__dict__["mtp_" + key] = types[-1:]
    head = MtpModel(twin, 1).float().eval()
    head.tie_with_main_model(model)
    randomise(head.layers, recipe)
    return head


def hidden_states(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """What a head takes: the final hidden vectors, or all the streams where there are several."""
    return through_mixer(model.model, lambda: model.model(tokens, use_cache=False).last_hidden_state)[1]


def through_mixer(owner: Any, run: Callable[[], torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """The result of `run`, and what went into the last mixture of streams, or else the result again."""
    inputs: list[torch.Tensor] = []
    mixer = getattr(owner, "hyper_connection_mixer", torch.nn.Identity())
    with mixer.register_forward_pre_hook(lambda _, given: inputs.append(given[0])):
        result = run()
    return result, inputs[-1] if inputs else result


def run_mtp(head: Any, hidden: torch.Tensor, following: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits of each row, and what the next draft takes as its hidden vector."""
    positions = torch.arange(following.shape[1]).expand(len(following), -1)
    if hasattr(head.rotary_emb, "mrope_section"):
        positions = positions[None]
    final, own = through_mixer(head.layers[0], lambda: head.forward_layer(0, hidden, positions, None, following))
    return head.shared_head(final), own


def mtp_guesses(model: Any, head: Any, tokens: torch.Tensor, position: int) -> list[torch.Tensor]:
    hidden = hidden_states(model, tokens[:, :position])
    first, own = run_mtp(head, hidden, tokens[:, 1 : position + 1])
    second, _ = run_mtp(head, torch.cat([hidden, own[:, -1:]], 1), tokens[:, 1 : position + 2])
    return [first[0, -1], second[0, -1]]


def markov_texts() -> Iterator[torch.Tensor]:
    """Batches in which each token has four others that follow it, all equally likely."""
    successors = torch.randint(len(SPECIAL), VOCAB, (VOCAB, 4))
    while True:
        columns = [torch.randint(len(SPECIAL), VOCAB, (16,))]
        for _ in range(47):
            columns.append(successors[columns[-1], torch.randint(4, (16,))])
        yield torch.stack(columns, 1)


def train(model: Any, head: Any, recipe: Recipe) -> None:
    parameters = [*model.parameters(), *head.layers.parameters()]
    optimiser, texts = torch.optim.Adam(parameters, lr=0.005), markov_texts()
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, TRAINING_STEPS)
    for _ in range(TRAINING_STEPS):
        with torch.enable_grad():
            tokens = next(texts)
            hidden = hidden_states(model, tokens[:, :-1])
            guesses = run_mtp(head, hidden[:, :-1].detach(), tokens[:, 1:-1])[0]
            pairs = [(model.lm_head(hidden), tokens[:, 1:]), (guesses, tokens[:, 2:])]
            loss = torch.stack([torch.nn.functional.cross_entropy(logits.mT, wanted) for logits, wanted in pairs])
            optimiser.zero_grad()
            loss.sum().backward()
        optimiser.step()
        schedule.step()
    for parameter in parameters:
        parameter.copy_(parameter.to(getattr(torch, recipe.dtype)))


def save(model: Any, folder: Path, recipe: Recipe) -> None:
    copy.deepcopy(model).to(getattr(torch, recipe.dtype)).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    respell(folder, recipe.published)


def mtp_tensors(model: Any, head: Any, recipe: Recipe) -> dict[str, torch.Tensor]:
    """The head under a checkpoint's names. Its layer is saved in place of the model's last, to get that one's layout."""
    count, twin, layer = len(model.model.layers), copy.deepcopy(model), head.layers[0]
    is_apart, last = recipe.model_type.startswith("qwen"), f"model.layers.{count - 1}."
    root, names = ("mtp.", APART) if is_apart else (f"model.layers.{count}.", AFTER_LAYERS)
    twin.model.layers[-1].load_state_dict(layer.mtp_block.state_dict())
    with tempfile.TemporaryDirectory() as folder:
        save(twin, Path(folder), recipe)
        saved = load_file(Path(folder) / "model.safetensors")
    block = "mtp.layers.0." if is_apart else root
    tensors = {name.replace(last, block): values for name, values in saved.items() if name.startswith(last)}
    for name, values in layer.state_dict().items():
        part, rest = name.split(".", 1)
        if part != "mtp_block":
            tensors[f"{root}{names.get(part, part)}.{rest}"] = values.to(getattr(torch, recipe.dtype))
    return tensors


def write_mtp(folder: Path, recipe: Recipe, tokens: torch.Tensor) -> list[torch.Tensor]:
    model = random_model(recipe)
    head = mtp_head(model, recipe)
    if recipe.model_type == "qwen3_5_text":
        train(model, head, recipe)
    save(model, folder, recipe)
    key = "mtp_num_hidden_layers" if recipe.model_type.startswith("qwen") else "num_nextn_predict_layers"
    config = json.loads((folder / "config.json").read_text()) | {key: 1}
    rewrite(folder, config, load_file(folder / "model.safetensors") | mtp_tensors(model, head, recipe))
    return [row for position in POSITIONS for row in mtp_guesses(model, head, tokens, position)]


def assistant_guesses(model: Any, assistant: Any, tokens: torch.Tensor, position: int) -> Iterator[torch.Tensor]:
    outputs = model.model(tokens[:, :position], use_cache=False, return_shared_kv_states=True)
    hidden, shared = outputs.last_hidden_state[:, -1:], dict(outputs.shared_kv_states)
    # Between two steps a window holds one position less than it spans.
    shared[SLIDING] = tuple(part[:, :, 1 - model.config.sliding_window :] for part in shared[SLIDING])
    for token in tokens[0, position : position + 2]:
        inputs = torch.cat([model.get_input_embeddings()(token.view(1, 1)), hidden], -1)
        guess = assistant(inputs_embeds=inputs, position_ids=torch.tensor([[position]]), shared_kv_states=shared)
        hidden = guess.last_hidden_state
        yield guess.logits[0, 0]


def write_assistant(folder: Path, recipe: Recipe, tokens: torch.Tensor, llama_cpp: str) -> list[torch.Tensor]:
    model, own = random_model(recipe), folder.with_name(folder.name + "-assistant")
    text = recipe.config | {"hidden_size": 32, "num_hidden_layers": 2, "layer_types": [SLIDING, FULL]}
    text |= {"hidden_size_per_layer_input": 0, "vocab_size_per_layer_input": 0, "use_double_wide_mlp": False}
    text |= {"model_type": "gemma4_text", "final_logit_softcapping": None}
    config = tf.Gemma4AssistantConfig(text_config=text, backbone_hidden_size=model.config.hidden_size)
    assistant = tf.AutoModelForCausalLM.from_config(config, attn_implementation="eager").float().eval()
    randomise(assistant, recipe)
    save(model, folder, recipe)
    save(assistant, own, recipe)
    convert_apart(own.name, convert, llama_cpp, own, recipe)
    (own / "model.gguf").rename(folder / "model-assistant.gguf")
    return [row for position in POSITIONS for row in assistant_guesses(model, assistant, tokens, position)]


def main() -> None:
    out, llama_cpp, seed, known = set_up(__doc__)
    for name in sys.argv[4:] or ["qwen3_5", "qwen4_exp", "glm4_moe", "glm4_moe_lite", "gemma4"]:
        torch.manual_seed(seed)
        folder, recipe = out / name, replace(known[name], converter_flags=[])
        tokens = torch.randint(len(SPECIAL), VOCAB, (1, POSITIONS[-1] + 2))
        rows = (
            write_assistant(folder, recipe, tokens, llama_cpp)
            if name == "gemma4"
            else write_mtp(folder, recipe, tokens)
        )
        convert_apart(name, convert, llama_cpp, folder, recipe)
        positions = torch.tensor(POSITIONS).repeat_interleave(2)
        expected = {"tokens": tokens[0].int(), "positions": positions.int(), "logits": torch.stack(rows)}
        save_file(expected, folder / "expected.safetensors")
        print(name, flush=True)


if __name__ == "__main__":
    main()
