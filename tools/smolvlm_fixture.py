#!/usr/bin/env python3
"""Draw a word, and write transformers' token ids and greedy answer when the real SmolVLM-256M reads it.

usage: smolvlm_fixture.py OUT

OUT gets word.png and smolvlm.json. The picture is not split, so it costs one tile.
Needs torch, torchvision, transformers and Pillow.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from PIL import Image, ImageDraw

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
MAX_TOKENS = 12
CHAT = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is written in the picture?"}]}]


def draw() -> Image.Image:
    picture = Image.new("RGB", (320, 120), "white")
    # The tile stretches the picture to a square, and the model does not read larger letters out.
    ImageDraw.Draw(picture).text((160, 60), "HARBOUR", fill="black", anchor="mm", font_size=32, stroke_width=1)
    return picture


def answer(model: Any, processor: Any, picture: Image.Image) -> dict[str, Any]:
    text = processor.apply_chat_template(CHAT, add_generation_prompt=True)
    inputs = processor(text=[text], images=[[picture]], do_image_splitting=False, return_tensors="pt")
    out = model.generate(
        **inputs, do_sample=False, max_new_tokens=MAX_TOKENS, return_dict_in_generate=True, output_logits=True
    )
    prompt = inputs["input_ids"][0].tolist()
    best = torch.cat(out.logits).log_softmax(-1).topk(5)
    if (best.values[:, 0] - best.values[:, 1]).min() < 0.02:
        sys.exit("two tokens nearly tie, so rounding could choose either; change the picture")
    top = zip(best.indices[0].tolist(), best.values[0].tolist(), strict=True)
    return {
        "tokens": prompt,
        "top": [[token, round(logprob, 5)] for token, logprob in top],
        "answer": processor.decode(out.sequences[0, len(prompt) :], skip_special_tokens=True),
    }


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out, picture = Path(sys.argv[1]), draw()
    torch.set_num_threads(1)
    model = tf.AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32)
    expected = answer(model, tf.AutoProcessor.from_pretrained(MODEL), picture)
    out.mkdir(parents=True, exist_ok=True)
    picture.save(out / "word.png", optimize=True)
    (out / "smolvlm.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main()
