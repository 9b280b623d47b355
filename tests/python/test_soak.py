"""Many clients on every generation route, in a cache so small that they evict and preempt one another."""

import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

from conftest import TINY, serving
from wire import call, connect, figures, wait_until

REQUESTS, CLIENTS, ROUNDS, SAMPLES = 5000, 64, 5, 100
ROUTES = ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"]
FLAGS = ["--threads", "1", "--cache-size", "1MiB"]


def request(index):
    """A route, and a body whose prompt begins as many others do."""
    draw = random.Random(index)
    route, cap = draw.choice(ROUTES), draw.randint(1, 24)
    text = f"Topic {draw.randrange(40)} is this. " * draw.randint(1, 4) + str(draw.random())
    messages = [{"role": "user", "content": text}]
    body = {
        "/v1/completions": {"prompt": text, "max_tokens": cap, "n": draw.randint(1, 2)},
        "/v1/chat/completions": {"messages": messages, "max_tokens": cap, "n": draw.randint(1, 2)},
        # Only the first round stores, since the store grows up to a limit of its own.
        "/v1/responses": {"input": text, "max_output_tokens": cap, "store": index % ROUNDS == 0},
        "/v1/messages": {"messages": messages, "max_tokens": cap},
    }[route]
    return route, body | {"model": "tiny", "seed": index, "stream": draw.random() < 0.5}


def answer(url, route, body):
    status, text = call(url, route, body | {"stream": False})
    assert status == 200, text
    reply = json.loads(text)
    if route == "/v1/responses":
        return [item["content"] for item in reply["output"]]
    return reply["content" if route == "/v1/messages" else "choices"]


def cancel(url, route, body, draw):
    """Leaves at once, after the headers, or within the stream."""
    cap = "max_output_tokens" if route == "/v1/responses" else "max_tokens"
    with connect(url) as connection:
        connection.request("POST", route, json.dumps(body | {cap: 200}))
        if body["stream"]:
            with connection.getresponse() as response:
                assert response.status == 200
                response.read(draw.choice([0, 1, 1500]))


def malform(url, route, body, draw):
    text = json.dumps(body)
    wrong = [{"temperature": -1}, {"stream": "maybe"}, dict.fromkeys(["prompt", "messages", "input"], 0.5)]
    bodies = [text[: draw.randrange(len(text))], "[" * 5000, b"\xff\xfe", *(json.dumps(body | w) for w in wrong)]
    with connect(url) as connection:
        connection.request("POST", route, draw.choice(bodies))
        assert connection.getresponse().status == 400


def act(url, index):
    """Returns the answer, if it was a whole one."""
    (route, body), draw = request(index), random.Random(f"fate {index}")
    if index % 3 == 0:
        cancel(url, route, body, draw)
    elif draw.random() < 0.1:
        malform(url, route, body, draw)
    elif body["stream"]:
        status, text = call(url, route, body)
        assert status == 200 and any(end in text for end in ["[DONE]", "message_stop", '"usage":{']), text
    else:
        return answer(url, route, body)


def is_idle(url):
    now = figures(url)
    return now["requests_waiting"] == now["requests_running"] == now["cache_held_bytes"] == 0


def test_soak():
    answers, kib = {}, []
    with serving(TINY, *FLAGS) as (url, process), ThreadPoolExecutor(CLIENTS) as clients:
        for first in range(ROUNDS):
            indexes = range(first, REQUESTS, ROUNDS)
            answers.update(zip(indexes, clients.map(lambda index: act(url, index), indexes)))
            wait_until(lambda: is_idle(url))
            kib.append(int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(process.pid)])))
        totals = figures(url)
        print(f"resident KiB by round: {kib}", {name: n for name, n in totals.items() if "bucket" not in name})
        assert not [name for name in totals if 'status="5' in name or "failed" in name]
        assert totals['requests_total{outcome="cancelled"}'] > 0 and totals["cached_tokens_total"] > 0
        assert kib[-1] - kib[2] < 3072, kib

        # The context is what the cache holds, so this finishes only if every page can still be had.
        context = json.loads(call(url, "/v1/models")[1])["data"][0]["max_model_len"]
        answer(url, ROUTES[0], {"prompt": [41] * (context - 1), "max_tokens": 1})

    whole = [index for index, found in answers.items() if found is not None]
    with serving(TINY, *FLAGS) as (url, _):
        for index in random.Random(0).sample(whole, SAMPLES):
            assert answer(url, *request(index)) == answers[index], index
