#!/usr/bin/env python3
"""Write tiny random vision-language models, with what transformers computes for a chat with pictures.

usage: tiny_vision.py OUT LLAMA_CPP_SOURCE [SEED [NAME...]]

OUT gets chat.json and the two pictures that it names. Each OUT/<name>/ is a Hugging Face folder, plus
model.gguf and mmproj-model.gguf from llama.cpp's converter, and expected.safetensors, which holds:

    tokens        the prompt, as the folder's processor gives it
    continuation  12 random tokens that follow the prompt
    logits        f32, after the prompt and after each token of the continuation
    embeddings    f32, the first and last four rows that the language model gets for the first picture

As in tiny_models.py, every parameter is random, both formats hold the weights exactly, the seed also
picks the shapes, and the committed fixtures have seed 0.
Needs what tiny_models.py needs, and torchvision and Pillow.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import tiny_models
import torch
import transformers as tf
from PIL import Image, ImageDraw
from safetensors.torch import save_file
from tiny_recipes import VOCAB, Recipe
from tiny_vision_recipes import VisionRecipe, vision_recipes

CONTINUATION = 12
# Turning the pictures upside down must move some logit after the prompt by this much.
LEAST_EFFECT = 0.3
PICTURES = {"wide.png": (150, 61), "tall.png": (45, 110)}
CHAT: list[dict[str, Any]] = [
    {
        "role": "user",
        "content": [
            {"type": "text", "text": "Here is one: "},
            {"type": "image", "path": "wide.png"},
            {"type": "text", "text": " What is in it?"},
        ],
    },
    {"role": "assistant", "content": "Some shapes."},
    {"role": "user", "content": [{"type": "image", "path": "tall.png"}, {"type": "text", "text": "And here?"}]},
]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'image' %}MARKER{% elif part.type == 'text' %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def draw(width: int, height: int) -> Image.Image:
    """Gradients make every patch differ, and edges and noise tell one resampling filter from another."""
    x, y = torch.meshgrid(torch.linspace(0, 1, width), torch.linspace(0, 1, height), indexing="xy")
    gradients = torch.stack([x, y, 1 - x * y], -1).roll(int(width < height), -1)
    pixels = 240 * gradients + 5 * torch.randint(4, gradients.shape)
    picture = Image.fromarray(pixels.byte().numpy())
    pen = ImageDraw.Draw(picture)
    for shape in [pen.ellipse, pen.rectangle] * 4:
        left, top = (torch.rand(2) * torch.tensor([width - 15, height - 15])).tolist()
        across, down = torch.randint(8, 28, (2,)).tolist()
        shape([left, top, left + across, top + down], fill=tuple(torch.randint(256, (3,)).tolist()), outline="black")
    pen.line([0, height // 3, width, height - 1], fill="white")
    return picture


def write_settings(folder: Path, recipe: VisionRecipe) -> None:
    """Write all but the weights."""
    tokenizer = tiny_models.tokenizer()
    tokenizer.add_tokens(recipe.tokens, special_tokens=True)
    tokenizer.pad_token, tokenizer.chat_template = tokenizer.eos_token, None
    tokenizer.save_pretrained(folder)
    files = recipe.processor_files | {"config.json": recipe.config}
    files["tokenizer_config.json"] = json.loads((folder / "tokenizer_config.json").read_text())
    if recipe.named_tokens:
        files["tokenizer_config.json"] |= recipe.named_tokens | {"extra_special_tokens": recipe.named_tokens}
    template = TEMPLATE.replace("MARKER", recipe.marker)
    for name in recipe.template_files:
        if name.endswith(".jinja"):
            (folder / name).write_text(template)
        else:
            files[name] = files.get(name, {}) | {"chat_template": template}
    for name, settings in files.items():
        write_json(folder / name, settings)


def randomise(model: torch.nn.Module, text_type: str) -> None:
    """Start from tiny_models.py's weights, and fit those that only vision has."""
    tiny_models.randomise(model, Recipe(text_type.replace("_unified", ""), {}))
    for name, p in model.state_dict().items():
        if p.dim() > 3:  # a convolution over patches
            p.copy_(torch.randn_like(p) * 2 / p[0].numel() ** 0.5)
        elif "pos" in name and "embed" in name and p.dim() > 1:
            p.copy_(torch.randn_like(p) * 0.5)
        elif name.endswith(("patch_ln1.weight", "patch_ln2.weight", "std_scale")):
            p.copy_(1 + torch.randn_like(p) * 0.3)
        elif name.endswith("std_bias"):
            p.copy_(torch.randn_like(p) * 3)
        elif name.endswith(("put_min", "put_max")):
            reach = 0.2 if "down_proj" in name or "o_proj" in name else 1.0  # these get smaller values
            p.copy_((0.5 + torch.rand_like(p) / 2) * (reach if name.endswith("max") else -reach))
        elif name.endswith(("q_norm.weight", "q_proj.weight", "attn.qkv.weight")):
            p.mul_(2)  # flat attention would average a picture's rows, and hide their order
        p.copy_(p.bfloat16().half())


def save_weights(folder: Path, model: Any, recipe: VisionRecipe) -> None:
    tensors = {}
    for name, p in model.state_dict().items():
        if name == "lm_head.weight" and recipe.config["tie_word_embeddings"]:
            continue
        prefix = next((prefix for prefix in recipe.prefixes if name.startswith(prefix)), "")
        stored = p.transpose(1, 2) if ".mlp.experts." in name else p
        tensors[recipe.prefixes.get(prefix, "") + name.removeprefix(prefix)] = stored.bfloat16().contiguous()
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def write_model(folder: Path, recipe: VisionRecipe) -> Any:
    """Write a Hugging Face folder, and return the model that transformers loads from it."""
    write_settings(folder, recipe)
    model = tf.AutoModelForImageTextToText.from_config(tf.AutoConfig.from_pretrained(folder)).float()
    randomise(model, recipe.config["text_config"]["model_type"])
    save_weights(folder, model, recipe)
    loaded, faults = tf.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    weights = loaded.state_dict()
    if any(faults.values()) or not all(p.equal(weights[name]) for name, p in model.state_dict().items()):
        sys.exit(f"{folder.name}: transformers does not load the weights that were saved: {faults}")
    return loaded


def run(model: Any, processor: Any, pictures: list[Image.Image], continuation: torch.Tensor) -> dict[str, torch.Tensor]:
    """Compute expected.safetensors for the chat, with these pictures in it."""
    text = processor.apply_chat_template(CHAT, add_generation_prompt=True)
    inputs = dict(processor(text=[text], images=[pictures], return_tensors="pt"))
    tokens = inputs["input_ids"][0]
    ones, zeros = torch.ones_like(continuation), torch.zeros_like(continuation)
    tails = {"input_ids": continuation, "attention_mask": ones, "token_type_ids": zeros, "mm_token_type_ids": zeros}
    inputs |= {key: torch.cat([inputs[key], tail[None]], 1) for key, tail in tails.items() if key in inputs}

    if model.config.model_type == "gemma4_unified":
        # Its `forward` lets a picture attend both ways in every layer. Its masks for generation do so only in the windows,
        # which its comments call the intent, and which Gemma 4's other models and llama.cpp do too.
        like, kinds = torch.zeros(*inputs["input_ids"].shape, 1), inputs["mm_token_type_ids"]
        masks = model.create_masks_for_generate(model.config, like, inputs["attention_mask"], None, None, kinds)
        inputs["attention_mask"] = masks

    seen: dict[str, Any] = {}
    with model.get_decoder().register_forward_pre_hook(lambda _, __, given: seen.update(given), with_kwargs=True):
        logits = model(**inputs, use_cache=False).logits[0, len(tokens) - 1 :]
    first_message = tokens[: tokens.tolist().index(tiny_models.SPECIAL.index("<|im_end|>"))]
    rows = seen["inputs_embeds"][0, : len(first_message)][first_message == model.config.image_token_id]
    embeddings = torch.cat([rows[:4], rows[-4:]])
    return {"tokens": tokens.int(), "continuation": continuation.int(), "logits": logits, "embeddings": embeddings}


def write_shapes(folder: Path) -> None:
    """List the width, the height and the prompt's tokens for a picture of each of many shapes, alone in a chat."""
    processor, rng = tf.AutoProcessor.from_pretrained(folder), random.Random(0)
    text = processor.apply_chat_template([{"role": "user", "content": [{"type": "image"}]}], add_generation_prompt=True)
    shapes = []
    for _ in range(40):
        size = [round(2 ** rng.uniform(3, 8.7)) for _ in range(2)]
        inputs = processor(text=[text], images=[[Image.new("RGB", (size[0], size[1]))]])
        shapes.append([*size, len(inputs["input_ids"][0])])
    (folder / "shapes.json").write_text(json.dumps(shapes, separators=(",", ":")) + "\n")


def write_expected(folder: Path, model: Any, pictures: list[Image.Image]) -> None:
    processor = tf.AutoProcessor.from_pretrained(folder)
    continuation = torch.randint(len(tiny_models.SPECIAL), VOCAB, (CONTINUATION,))
    expected = run(model, processor, pictures, continuation)
    # Turned pictures give the same tokens, so only their pixels can move the logits.
    turned = run(model, processor, [picture.rotate(180) for picture in pictures], continuation)
    effect = (expected["logits"] - turned["logits"]).abs().max().item()
    if not effect > LEAST_EFFECT:
        sys.exit(f"{folder.name}: the pictures move the logits by only {effect:.2f}; try another seed")
    save_file(expected, folder / "expected.safetensors")
    write_shapes(folder)


def convert(llama_cpp: str, folder: Path, recipe: VisionRecipe) -> None:
    for flags in [recipe.converter_flags, ["--mmproj", "--outfile", str(folder / "mmproj-model.gguf")]]:
        settings = Recipe(recipe.config["model_type"], recipe.config, converter_flags=flags)
        tiny_models.convert_apart(folder.name, tiny_models.convert, llama_cpp, folder, settings)


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    out, llama_cpp, seed = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 0
    known = vision_recipes(seed)
    if unknown := [name for name in sys.argv[4:] if name not in known]:
        sys.exit(f"there is no recipe for {', '.join(unknown)}; choose from {', '.join(known)}")
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # a pool of threads would not survive the fork

    torch.manual_seed(0)  # models of every seed share the pictures
    pictures = [draw(*size) for size in PICTURES.values()]
    out.mkdir(parents=True, exist_ok=True)
    for name, picture in zip(PICTURES, pictures, strict=True):
        picture.save(out / name, optimize=True)
    write_json(out / "chat.json", CHAT)

    for name in sys.argv[4:] or known:
        torch.manual_seed(seed)
        write_expected(out / name, write_model(out / name, known[name]), pictures)
        convert(llama_cpp, out / name, known[name])
        print(name, flush=True)


if __name__ == "__main__":
    main()
