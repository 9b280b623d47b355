#!/usr/bin/env python3
"""Times the first token after a picture, on SmolVLM, in reprise and in llama.cpp.

Prints a Markdown table. The picture is a wide strip, which makes five tiles. The engines take turns, each round has a
fresh server and a new picture, and the median round counts. The error is the largest difference among the five best
log-probabilities from those that reprise gives with the first encoder. Needs Pillow.
"""

import argparse
import base64
import io
import random
import statistics
import time

from PIL import Image, ImageDraw, ImageFont
from servers import Server, serve

# In this order, on one server: the system text and the question.
CASES = {
    "a new picture": ("", "What is written in the picture?"),
    "another question": ("", "Which colours are there?"),
    "after other text": ("Answer in one word.", "What is written in the picture?"),
}


def strip(seed: int) -> str:
    """A word and some discs, as a data URL."""
    rng, image, file = random.Random(seed), Image.new("RGB", (800, 150), "white"), io.BytesIO()
    draw = ImageDraw.Draw(image)
    draw.text((20, 30), rng.choice(["RIVER", "GARDEN", "CANDLE"]), "black", ImageFont.load_default(64))
    for _ in range(5):
        draw.circle((rng.randint(400, 760), rng.randint(30, 120)), 28, f"#{rng.getrandbits(24):06x}")
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def ask(server: Server, url: str, system: str, question: str) -> tuple[float, list[float]]:
    """The seconds to the first token, and the five best log-probabilities."""
    content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": question}]
    messages = [{"role": "system", "content": system}] if system else []
    body = {"messages": [*messages, {"role": "user", "content": content}], "max_tokens": 1, "temperature": 0}
    start = time.perf_counter()
    reply = server.post("/v1/chat/completions", body | {"logprobs": True, "top_logprobs": 5})
    best = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    return time.perf_counter() - start, [token["logprob"] for token in best]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("encoders", nargs="+", help="its mmproj files")
    parser.add_argument("--llama-server", default="llama-server", help="built for this CPU")
    parser.add_argument("--reprise", default="target/release/reprise")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    engines = {
        "reprise": [args.reprise, "serve", args.model],
        "llama.cpp": [args.llama_server, "--model", args.model, "--parallel", "1"],
    }
    results: dict[tuple[str, str], list[list[tuple[float, list[float]]]]] = {}
    for seed in range(args.rounds):
        for encoder in args.encoders:
            for engine, command in engines.items():
                with serve([*command, "--mmproj", encoder]) as server:
                    answers = [ask(server, strip(seed), *case) for case in CASES.values()]
                results.setdefault((engine, encoder), []).append(answers)

    print("| engine | encoder | " + " | ".join(CASES) + " | error |\n" + "| --- " * (len(CASES) + 3) + "|")
    reference = results["reprise", args.encoders[0]]
    for (engine, encoder), rounds in results.items():
        seconds = [statistics.median(answers[case][0] for answers in rounds) for case in range(len(CASES))]
        pairs = [zip(own[0][1], first[0][1], strict=True) for own, first in zip(rounds, reference, strict=True)]
        error = max(abs(own - first) for pair in pairs for own, first in pair)
        print(f"| {engine} | {encoder} | " + " | ".join(f"{it:.2f} s" for it in seconds) + f" | {error:.3f} |")


if __name__ == "__main__":
    main()
