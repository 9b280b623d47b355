"""Two replicas behind Shepherd Model Gateway, as docs/deploy.md sets it up. Needs `smg` (from PyPI) on PATH."""

import contextlib
import json
import shutil
import socket
import subprocess

import pytest
from conftest import SMOLLM2, serving
from wire import call, figures, wait_until

pytestmark = pytest.mark.skipif(not shutil.which("smg"), reason="needs smg on PATH")

OPENINGS = ["Rivers run to the sea.", "Bread needs flour and water.", "Chess has six pieces.", "Owls hunt at night."]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return str(trial.getsockname()[1])


def healthy_workers(url):
    with contextlib.suppress(ConnectionError):
        return sum(worker["is_healthy"] for worker in json.loads(call(url, "/workers")[1])["workers"])


@contextlib.contextmanager
def routing(workers):
    port = free_port()
    command = ["smg", "launch", "--policy", "cache_aware", "--worker-urls", *workers, "--disable-tokenizer-autoload"]
    command += ["--host", "127.0.0.1", "--port", port]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()]
    process, url = subprocess.Popen(command), f"http://127.0.0.1:{port}"
    try:
        wait_until(lambda: healthy_workers(url) == len(workers))
        yield url
    finally:
        process.kill()
        process.wait()


def ask(url, messages):
    body = {"model": "smol", "messages": messages, "max_tokens": 8, "temperature": 0.8, "seed": 5}
    status, text = call(url, "/v1/chat/completions", body)
    assert status == 200, text
    reply = json.loads(text)
    return reply["choices"][0]["message"]["content"], reply["usage"]


def test_turns_hit_their_cache_and_outlive_their_replica():
    with (
        serving(SMOLLM2, "--alias", "smol", "--threads", "1") as (first, doomed),
        serving(SMOLLM2, "--alias", "smol", "--threads", "1") as (second, _),
        routing([first, second]) as url,
    ):
        chats = [[{"role": "user", "content": f"{opening} " * 6}] for opening in OPENINGS]
        prompts = [0] * len(chats)
        for _ in range(3):
            for index, chat in enumerate(chats):
                text, usage = ask(url, chat)
                assert usage["prompt_tokens_details"]["cached_tokens"] >= prompts[index]
                prompts[index] = usage["prompt_tokens"]
                chat += [{"role": "assistant", "content": text}, {"role": "user", "content": "Go on."}]
        assert all(figures(replica)["generated_tokens_total"] > 0 for replica in [first, second])

        expected = [ask(url, chat)[0] for chat in chats]
        doomed.kill()
        doomed.wait()
        assert [ask(url, chat)[0] for chat in chats] == expected
