#!/usr/bin/env python3
"""Write transformers' token ids and greedy answers for a few chats with the real SmolLM2-135M.

usage: smollm2_fixture.py OUT.jsonl

No prompt has two whitespace characters before a digit: there transformers departs from the model's
tokenizer.json. Needs torch and transformers.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as tf

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 24
CHATS = [
    [("user", "Why is the sky blue?")],
    [
        ("system", "Answer in one short sentence."),
        ("user", "My owl 🦉 is called Zoë, and is 12 years old."),
        ("assistant", "What a fine name!"),
        ("user", "What is the capital of France?"),
    ],
]


def answer(model: Any, tokenizer: Any, chat: list[tuple[str, str]]) -> dict[str, Any]:
    messages = [{"role": role, "content": content} for role, content in chat]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    out = model.generate(
        **inputs, do_sample=False, max_new_tokens=MAX_TOKENS, return_dict_in_generate=True, output_logits=True
    )
    prompt = inputs["input_ids"][0].tolist()
    tokens = out.sequences[0, len(prompt) :].tolist()
    best = torch.cat(out.logits).log_softmax(-1).topk(2).values
    if (best[:, 0] - best[:, 1]).min() < 0.02:
        sys.exit(f"{chat}: two tokens nearly tie, so rounding could choose either; change the chat")
    return {
        "messages": messages,
        "prompt": prompt,
        "tokens": tokens,
        "logprobs": [round(value, 5) for value in best[:, 0].tolist()],
        "text": tokenizer.decode(tokens, skip_special_tokens=True),
    }


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    model = tf.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    tokenizer = tf.AutoTokenizer.from_pretrained(MODEL)
    lines = [json.dumps(answer(model, tokenizer, chat), ensure_ascii=False) for chat in CHATS]
    Path(sys.argv[1]).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
