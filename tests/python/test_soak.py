"""Many clients on every generation route, in a cache so small that they evict and preempt one another."""

import json
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

from conftest import TINY, serving
from soak import answer, assert_no_faults, body_for, cancel, is_idle, stream
from wire import call, connect, figures, wait_until

REQUESTS, CLIENTS, ROUNDS, SAMPLES = 5000, 64, 5, 100
ROUTES = ["/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"]
FLAGS = ["--threads", "1", "--cache-size", "1MiB"]


def request(index):
    """A route, and a body whose prompt begins as many others do."""
    draw = random.Random(index)
    route, cap = draw.choice(ROUTES), draw.randint(1, 24)
    text = f"Topic {draw.randrange(40)} is this. " * draw.randint(1, 4) + str(draw.random())
    body = body_for(route, text, cap, seed=index)
    if route.endswith("completions"):
        body["n"] = draw.randint(1, 2)
    elif route == "/v1/responses":
        # Only the first round stores, since the store grows up to a limit of its own.
        body["store"] = index % ROUNDS == 0
    return route, body | {"model": "tiny", "stream": draw.random() < 0.5}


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
        stream(url, route, body)
    else:
        return answer(url, route, body)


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
        assert_no_faults(totals)
        assert kib[-1] - kib[2] < 3072, kib

        # The context is what the cache holds, so this finishes only if every page can still be had.
        context = json.loads(call(url, "/v1/models")[1])["data"][0]["max_model_len"]
        answer(url, ROUTES[0], {"prompt": [41] * (context - 1), "max_tokens": 1})

    whole = [index for index, found in answers.items() if found is not None]
    with serving(TINY, *FLAGS) as (url, _):
        for index in random.Random(0).sample(whole, SAMPLES):
            assert answer(url, *request(index)) == answers[index], index
