"""Receipts from the server, from Python and from the command line are one, and each of those verifies the others'."""

import json
import math
import subprocess

import pytest
import reprise
from conftest import REPRISE, TINY, serving
from openai import OpenAI
from wire import call

MESSAGES = [{"role": "user", "content": "Hello"}]
OPTIONS = {"seed": 3, "max_tokens": 12}
FLAGS = ["--seed=3", "--max-tokens=12"]


@pytest.fixture(scope="module")
def model():
    return reprise.Model(TINY, threads=1)


@pytest.fixture(scope="module")
def url():
    with serving(TINY, "--threads=1") as (url, _):
        yield url


def complete(url, **fields):
    client = OpenAI(base_url=f"{url}/v1", api_key="none")
    return client.chat.completions.create(model="tiny", messages=MESSAGES, extra_body=OPTIONS | fields).choices[0]


def run(*flags):
    command = [REPRISE, "run", TINY, "Hello", "--json", *FLAGS, *flags]
    return json.loads(subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout)


def test_every_surface_writes_the_same_receipt(model, url, tmp_path):
    answer = model.chat(MESSAGES, return_receipt=True, **OPTIONS)
    run("--receipt", tmp_path / "receipt.json")
    text = (tmp_path / "receipt.json").read_text()
    on_context = reprise.Context(model).chat(MESSAGES, return_receipt=True, **OPTIONS).receipt
    assert answer.receipt == on_context == json.loads(text) == complete(url, return_receipt=True).receipt
    assert answer.receipt["tokens"] == answer.tokens and model.chat(MESSAGES, **OPTIONS).receipt is None
    for verdict in [model.verify(answer.receipt), reprise.Engine(model).verify(text)]:
        assert verdict and (verdict.text, verdict.complete) == (answer.text, True)
    assert json.loads(call(url, "/verify", {"receipt": answer.receipt})[1])["verified"]


def test_a_verdict_is_false_and_says_why(model):
    first, second = (it.receipt for it in model.generate("a", n=2, return_receipt=True, **OPTIONS).choices)
    assert model.verify(second)
    verdict = model.verify(first | {"tokens": [*first["tokens"][:5], 2]})
    assert not verdict and verdict.index == 5 and "token 5 of the answer is 2" in str(verdict)
    assert reprise.Model(TINY, kv="q8_0").verify(first).part == "kv"
    with pytest.raises(reprise.InvalidArgumentError, match="has no version"):
        model.verify({"tokens": []})


def test_every_surface_gives_the_same_probabilities_after_the_grammar(model, url):
    own = model.chat(MESSAGES, regex="[A-C]", logprobs=5, post_sampling_probs=True, temperature=0, **OPTIONS)
    expected = list(own.logprobs[0].alternatives.values())
    assert len(expected) == 3 and sum(map(math.exp, expected)) == pytest.approx(1)
    served = complete(url, regex="[A-C]", logprobs=5, post_sampling_probs=True, temperature=0)
    assert [it.logprob for it in served.logprobs.content[0].top_logprobs] == pytest.approx(expected)
    printed = run("--regex=[A-C]", "--logprobs=5", "--post-sampling-probs", "--temperature=0")
    assert [it["logprob"] for it in printed["logprobs"][0]["top"]] == pytest.approx(expected)
