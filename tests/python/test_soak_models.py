"""Many clients on three models and an adapter, under a budget that holds two of the models.

For real models, set REPRISE_SOAK_MODELS to three hub ids or absolute paths, with spaces between them, and REPRISE_SOAK_MEMORY to a --memory
that holds two. REPRISE_SOAK_CACHE is each one's --cache-size, REPRISE_SOAK_LORA an adapter of the first, and
REPRISE_SOAK_REQUESTS the number of requests.
"""

import json
import os
import random
import re
import select
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conftest import FIXTURES, serving, write_config
from soak import answer, assert_no_faults, body_for, cancel, is_idle, stream
from wire import call, connect, figures, wait_until

GIVEN = os.getenv("REPRISE_SOAK_MODELS", "").split()
MODELS = dict(zip("abc", GIVEN or [FIXTURES / name for name in ["llama", "qwen3_5", "gemma3"]], strict=True))
ADAPTER = os.getenv("REPRISE_SOAK_LORA", None if GIVEN else FIXTURES / "adapters/llama")
MEMORY = os.getenv("REPRISE_SOAK_MEMORY", "130MiB")
CACHE = os.getenv("REPRISE_SOAK_CACHE", "128MiB" if GIVEN else "16MiB")
REQUESTS = int(os.getenv("REPRISE_SOAK_REQUESTS", "240" if GIVEN else "1200"))
# A tiny model needs long prompts to fill its cache.
MOST_NUMBERS = 5 if GIVEN else 80
CLIENTS, SAMPLES = 24, 12
# Three models compete for the memory. Two have it to themselves, and fill their caches.
PHASES = ["abc", "ab", "abc", "ac"]
LEFT_WAITING = "left while its model was not in memory"
BASES = {name: name for name in MODELS} | ({"tuned": "a"} if ADAPTER else {})
ROUTES = ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat", "/api/generate"]


def request(index):
    draw, phase = random.Random(index), index * len(PHASES) // REQUESTS
    base = draw.choice(PHASES[phase])
    name = draw.choice([name for name in BASES if BASES[name] == base])
    own = " ".join(str(draw.random()) for _ in range(draw.randint(1, MOST_NUMBERS)))
    route, text = draw.choice(ROUTES), f"Topic {draw.randrange(5)} is this. " * 4 + own
    body = body_for(route, text, draw.randint(1, 16), seed=index) | {"model": name, "stream": draw.random() < 0.4}
    if route.startswith("/api/") and len(PHASES[phase]) == 3:
        body["keep_alive"] = draw.choice([0, "20ms", "5m", -1])
    return route, body


def in_memory(url):
    return {model["name"]: model["size"] for model in json.loads(call(url, "/api/ps")[1])["models"]}


def leave_early(url, route, body):
    with connect(url) as connection:
        connection.request("POST", route, json.dumps(body))
        if BASES[body["model"]] not in in_memory(url) and not select.select([connection.sock], [], [], 0)[0]:
            return LEFT_WAITING


def act(url, index):
    """Returns the answer, if it was a whole one, or LEFT_WAITING."""
    (route, body), draw = request(index), random.Random(f"fate {index}")
    fate = draw.random()
    if fate < 0.1:
        return leave_early(url, route, body)
    elif fate < 0.25:
        cancel(url, route, body, draw)
    elif fate < 0.3:
        only_keep_alive = {"model": body["model"], "keep_alive": body.get("keep_alive", "5m")}
        assert call(url, "/api/generate", only_keep_alive)[0] == 200
    elif body["stream"]:
        stream(url, route, body)
    else:
        return answer(url, route, body)


def sample_memory(url, process):
    sizes, now = in_memory(url).values(), figures(url)
    sample = {"models": len(sizes), "listed": sum(sizes), "reserved": now["memory_reserved_bytes"], "resident": 0}
    if sys.platform == "linux":
        status = Path(f"/proc/{process.pid}/status").read_text()
        sample["resident"] = 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])
    return sample | {
        "filled share": now["cache_used_bytes"] / now["cache_size_bytes"] if now["models_loaded"] == 2 else 0
    }


def watch(url, process, is_over):
    """The highest value of each figure."""
    samples = []
    while not is_over.wait(0.02):
        samples.append(sample_memory(url, process))
    return {name: max(sample[name] for sample in samples) for name in samples[0]}


def test_soak(tmp_path):
    models = {name: {"model": model} for name, model in MODELS.items()}
    lora = [f"tuned={ADAPTER}"] if ADAPTER else []
    if lora:
        models["a"]["lora"] = lora
    flags = ["--config", write_config(tmp_path, models), "--memory", MEMORY, "--cache-size", CACHE]
    # A model's share of the memory grows with the threads.
    flags += ["--threads", "2"]
    is_over = threading.Event()
    with serving(*flags) as (url, process), ThreadPoolExecutor(CLIENTS + 1) as clients:
        watcher = clients.submit(watch, url, process, is_over)
        try:
            answers = list(clients.map(lambda index: act(url, index), range(REQUESTS)))
            wait_until(lambda: is_idle(url))
        finally:
            is_over.set()
        peaks, totals = watcher.result(), figures(url)
    print(
        peaks,
        answers.count(LEFT_WAITING),
        LEFT_WAITING,
        {name: n for name, n in totals.items() if "bucket" not in name},
    )

    assert_no_faults(totals)
    assert peaks["models"] == 2 and LEFT_WAITING in answers
    assert totals["model_loads_total"] > max(len(PHASES), REQUESTS // 100)
    assert max(peaks["listed"], peaks["reserved"], peaks["resident"]) <= totals["memory_budget_bytes"]
    assert peaks["filled share"] > 0.9 or GIVEN

    answered = [index for index, found in enumerate(answers) if found not in (None, LEFT_WAITING)]
    for name in BASES:
        whole = [index for index in answered if request(index)[1]["model"] == name]
        alone = [MODELS["a"], "--lora", *lora] if name == "tuned" else [MODELS[name]]
        with serving(*alone) as (url, _):
            for index in random.Random(0).sample(whole, min(SAMPLES, len(whole))):
                assert answer(url, *request(index)) == answers[index], index
        assert whole
