"""Two replicas behind Shepherd Model Gateway, as docs/replicas.md sets it up. Needs `smg` (from PyPI) on PATH."""

import contextlib
import json
import shutil
import socket
import subprocess

import pytest
import stores
from conftest import REPRISE, SMOLLM2, serving
from isolation import isolated
from wire import call, figures, wait_until

pytestmark = [pytest.mark.skipif(not shutil.which("smg"), reason="needs smg on PATH"), pytest.mark.usefixtures("model")]

OPENINGS = ["Rivers run to the sea.", "Bread needs flour and water.", "Chess has six pieces.", "Owls hunt at night."]


@pytest.fixture(scope="module")
def model():
    subprocess.run([REPRISE, "pull", SMOLLM2], check=True)


def replica(*flags, log=None):
    return serving(SMOLLM2, "--alias", "smol", "--threads", "1", *flags, log=log)


def sharing(store, log=None):
    return replica("--disk-cache", "1G", "--disk-cache-dir", store.place, "--store-responses", "10M", log=log)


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


@isolated
def test_turns_hit_their_cache_and_outlive_their_replica():
    with replica() as (first, doomed), replica() as (second, _), routing([first, second]) as url:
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


def turn(url, chats):
    """Takes each chat one turn on, and returns the share of each prompt that was cached."""
    shares = []
    for chat in chats:
        text, usage = ask(url, chat)
        shares.append(usage["prompt_tokens_details"]["cached_tokens"] / usage["prompt_tokens"])
        chat += [{"role": "assistant", "content": text}, {"role": "user", "content": "Go on."}]
    return shares


def long_chats():
    return [[{"role": "user", "content": f"{opening} " * 45}] for opening in OPENINGS]


def alone(turns):
    """The chats as one server without a store answers them."""
    with replica() as (url, _):
        chats = long_chats()
        for _ in range(turns):
            turn(url, chats)
        return chats


def respond(url, **fields):
    status, text = call(url, "/v1/responses", {"model": "smol", "max_output_tokens": 8, "temperature": 0} | fields)
    assert status == 200, text
    return json.loads(text)


def said(response):
    return response["output"][0]["content"][0]["text"]


@isolated
@pytest.mark.parametrize("kind", ["folder", "bucket"])
def test_the_chats_of_a_killed_replica_go_on_from_the_store(kind, tmp_path):
    expected, chats = alone(turns=3), long_chats()
    with (
        stores.opened(kind, tmp_path) as store,
        sharing(store, tmp_path / "first.log") as (first, doomed),
        sharing(store, tmp_path / "second.log") as (second, _),
        routing([first, second]) as url,
    ):
        earlier = respond(first, input="Name a colour.")
        follows = {"previous_response_id": earlier["id"], "input": "And another?"}
        answer = said(respond(first, **follows))
        before = figures(first)["prompt_tokens_total"]
        for _ in range(2):
            turn(url, chats)
        assert figures(first)["prompt_tokens_total"] > before + 500, "the router gave this replica no chat"
        doomed.kill()
        doomed.wait()
        shares = turn(url, chats)
        print("cached after the kill:", [f"{share:.1%}" for share in shares])
        assert chats == expected and min(shares) >= 0.9
        assert said(respond(url, **follows)) == answer

        with sharing(store) as (new, _):
            assert min(turn(new, chats)) >= 0.9


@isolated
@pytest.mark.parametrize(("kind", "how"), [("folder", "gone"), ("bucket", "killed"), ("bucket", "frozen")])
def test_answers_stay_the_same_when_the_store_stops(kind, how, tmp_path):
    expected, chats, log = alone(turns=4), long_chats(), tmp_path / "log"
    with (
        stores.opened(kind, tmp_path) as store,
        sharing(store) as (first, doomed),
        sharing(store, log) as (second, survivor),
        routing([first, second]) as url,
    ):
        turn(url, chats)
        earlier = respond(second, input="Name a colour.")
        store.stop(how)
        turn(url, chats)
        doomed.kill()
        doomed.wait()
        for _ in range(2):
            turn(url, chats)
        assert chats == expected
        respond(url, previous_response_id=earlier["id"], input="And another?")
        assert f"in {store.place}" in log.read_text()
        survivor.terminate()
        assert survivor.wait(timeout=60) == 0
