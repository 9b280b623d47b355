"""`Context`, against transformers' stored logits."""

import copy
import itertools

import numpy as np
import pytest
import reprise
from library import CHATS, FIXTURES, GREEDY, expected, smol, tiny

# The largest error, from rounding K and V to f16.
TOLERANCE = 0.008


def holding(prompt, **options):
    context = reprise.Context(tiny(), **options)
    context.append(prompt)
    return context


@pytest.mark.parametrize(("file", "device"), [("", "cpu"), ("model.gguf", "cpu"), ("", "gpu")])
def test_logits_are_transformers(file, device):
    tokens, positions, rows = expected("llama")
    model = reprise.Model(FIXTURES / "llama" / file, threads=1, device=device)
    assert ("GPU" in model.info.device) == (device == "gpu")
    context, found = reprise.Context(model), []
    for position in positions:
        context.append(tokens[len(context) : position + 1])
        found.append(context.logits())
    assert found[0].dtype == np.float32 and found[0].flags.writeable and found[0].flags.aligned
    np.testing.assert_allclose(found, rows, atol=TOLERANCE, rtol=0)


def test_feeding_gives_every_row():
    tokens, positions, rows = expected("llama")
    context = holding([])
    np.testing.assert_allclose(context.feed(tokens)[positions], rows, atol=TOLERANCE, rtol=0)
    with pytest.raises(reprise.ContextFullError):
        context.feed([1] * context.limit)
    assert (context.tokens, context.feed([]).shape) == (tokens.tolist(), (0, rows.shape[1]))


def test_scores_are_transformers():
    tokens, positions, rows = expected("llama")
    context = holding(tokens[:1])
    scores = context.score(tokens[1:])
    wanted = rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))
    at = positions[positions < len(scores)]
    np.testing.assert_allclose(scores[at], wanted[np.arange(len(at)), tokens[at + 1]], atol=TOLERANCE, rtol=0)
    assert (len(context), context.score([]).shape) == (1, (0,))


def test_it_generates_transformers_answer_and_reuses_the_prompt():
    case = CHATS[1]
    with reprise.Context(smol(), context=256) as context:
        for cached in (0, len(case["prompt"])):
            context.rewind()
            context.append(case["prompt"])
            answer = context.generate(**GREEDY)
            assert (answer.text, answer.finish_reason, answer.usage.cached_tokens) == (case["text"], "stop", cached)
            assert context.tokens == case["prompt"] + case["tokens"]


def test_only_new_tokens_are_computed():
    context = holding(range(1, 200))
    assert (context.process(), context.process()) == (199, 0)
    context.rewind(100)
    context.append([*range(101, 150), 7, 8])
    assert context.process() == 2


def test_forks_go_their_own_ways():
    context = holding([1, 2, 3])
    context.process()
    forks = [context.fork(), copy.copy(context)]
    for token, fork in enumerate(forks):
        fork.append([token])
    context.close()
    assert reprise.Context.process_all([*forks, forks[0]]) == 2
    for token, fork in enumerate(forks):
        np.testing.assert_array_equal(fork.logits(), holding([1, 2, 3, token]).logits())
    with pytest.raises(reprise.InvalidArgumentError, match="fork"):
        reprise.Context.process_all([forks[0], holding([1])])


def test_it_holds_exactly_the_tokens_that_were_read():
    options = {"regex": "[a-z]{200}", "seed": 1}
    whole = holding([1]).generate(**options).tokens
    context = holding([1])
    stream = context.stream(**options)
    for count, _ in enumerate(itertools.islice(stream, 5), 1):
        assert (len(context), context.tokens) == (1 + count, [1, *whole[:count]])
    np.testing.assert_array_equal(context.logits(), holding([1, *whole[:5]]).logits())
    assert (list(stream), stream.result().finish_reason, stream.result().tokens) == ([], "cancelled", whole[:5])

    context.rewind(1)
    next(context.stream(**options))
    assert context.tokens == [1, whole[0]]


def test_a_chat_is_parsed_as_on_an_engine():
    model = tiny(chat_template="{% for m in messages %}{{ m.content }}{% endfor %}<think>")
    options = {"thinking_budget_tokens": 8, "seed": 1, "max_tokens": 200}
    calling = {"tools": [{"name": "clock"}], "tool_choice": "required", "parallel_tool_calls": False}
    context = reprise.Context(model)
    context.append([5, 6, 7])
    answer, prompt = context.chat("Hm?", regex="yes", **options), model.tokenizer.encode_chat("Hm?")
    assert answer == model.chat("Hm?", regex="yes", **options)
    assert answer.reasoning and answer.text == "yes" and context.tokens == prompt + answer.tokens
    assert context.chat("Hm?", max_tokens=1).usage.cached_tokens == len(prompt)

    chunks = list(context.stream_chat("Hm?", **options, **calling))
    assert chunks == list(model.stream_chat("Hm?", **options, **calling))
    assert [chunk.tool_name for chunk in chunks if chunk.tool_name] == ["clock"]

    stream = context.stream_chat("Hm?", regex="yes", **options)
    assert next(stream).reasoning
    stream.close()
    assert context.tokens == prompt + stream.result().tokens != prompt + answer.tokens

    before = context.tokens
    with pytest.raises(reprise.InvalidArgumentError, match="grammar"):
        context.chat("Another", regex="(")
    with pytest.raises(reprise.InvalidArgumentError, match="`n` must be 1 on a context"):
        context.generate(n=2)
    assert context.tokens == before


def test_saved_state_is_not_computed_again(tmp_path, caplog):
    context, path, messages = holding(range(1, 100)), tmp_path / "chat.state", [{"role": "user", "content": "Zoë"}]
    logits = context.logits()
    context.save(path, messages)
    loaded = holding([5])
    assert (loaded.load(path), loaded.tokens, loaded.process()) == (messages, context.tokens, 0)
    np.testing.assert_array_equal(loaded.logits(), logits)

    other = reprise.Context(tiny(kv="q8_0"))
    other.load(str(path))
    assert other.process() == 99
    assert [(log.name, log.levelname) for log in caplog.records] == [("reprise", "WARNING")]
    with pytest.raises(reprise.StateError, match="absent"):
        loaded.load(tmp_path / "absent")


def test_what_does_not_fit_changes_nothing():
    context = holding([1, 2], context=4)
    with pytest.raises(reprise.ContextFullError):
        context.append([3, 4, 5])
    for length in (-1, 3):
        with pytest.raises(reprise.InvalidArgumentError, match="cannot rewind"):
            context.rewind(length)
    with pytest.raises(reprise.InvalidArgumentError, match="top_p"):
        context.generate(top_p=2)
    assert context.generate(ignore_eos=True).finish_reason == "length"
    assert len(context) == context.limit == 4 and "4 of 4 tokens" in repr(context)
