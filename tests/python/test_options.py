"""One table of options, good and bad, through the server, the command line, Python and C."""

import contextlib

import pytest
import reprise
from conftest import TINY, serving
from surfaces import C, CommandLine, Python, Server, flag

TEMPLATE = (
    "{{ motto }}{{ reasoning_effort }}{% for m in messages %}{{ m.content }}{% endfor %}"
    "<think>{% if enable_thinking is false %}</think>{% endif %}"
)
BASE = {"seed": 9, "max_tokens": 60, "ignore_eos": True}
# With few tokens to choose from, runs repeat.
LOOPING = {"regex": "[ab]{60}"}
DRY = LOOPING | {"dry_multiplier": 2}

# Each gives other tokens than every row before it.
CHANGES = [
    {},
    {"seed": -7},
    {"seed": 2**64 - 2},
    {"temperature": 0},
    {"top_k": 3},
    {"top_p": 0.3},
    {"min_p": 0.5},
    {"typical_p": 0.2},
    {"top_n_sigma": 0.7},
    {"logit_bias": {"50": 8, "51": False}},
    {"repetition_penalty": 0.3},
    {"repetition_penalty": 0.3, "repeat_last_n": 3},
    {"frequency_penalty": -1},
    {"presence_penalty": -2},
    LOOPING,
    DRY,
    DRY | {"dry_allowed_length": 1},
    DRY | {"dry_base": 30},
    DRY | {"dry_penalty_last_n": 6},
    {"xtc_probability": 0.9, "xtc_threshold": 0.02},
    {"mirostat": 2, "mirostat_tau": 1},
    {"mirostat": 2, "mirostat_tau": 3, "mirostat_eta": 0.4},
    {"negative_prompt": "not this", "guidance_scale": 2.5},
    {"max_tokens": 0},
    {"stop": ["z", "aa"], "logit_bias": {"67": 99}},
    {"stop_token_ids": [50], "logit_bias": {"50": 99}},
]

# Each asks for nothing, and so gives the tokens of the options beside it.
NEUTRAL = [
    ({"top_k": 0}, {"top_k": -1}),
    ({}, {"top_n_sigma": -1}),
    ({"presence_penalty": -2}, {"repeat_last_n": -1}),
    ({}, {"stop": [""]}),
    ({}, {"guidance_scale": 1}),
    ({}, {"negative_prompt": ""}),
    ({}, {"dry_multiplier": 0, "dry_base": 0}),
    (LOOPING, {"dry_multiplier": 2, "dry_penalty_last_n": 0}),
    (LOOPING, {"dry_multiplier": 2, "dry_sequence_breakers": ["a", "b"]}),
    ({}, {"xtc_probability": 0, "xtc_threshold": 2}),
    ({}, {"mirostat": 0, "mirostat_tau": -1}),
    ({}, {"logprobs": 2}),
]

# The message, where each option's name stands for the surface's own spelling of it.
REFUSED = [
    ({"temperature": -1}, "temperature is -1, but must be 0 or more"),
    ({"temperature": "hot"}, "temperature must be a number"),
    ({"seed": 0.5}, "seed must be a 64-bit integer"),
    ({"seed": 2**64}, "seed must be a 64-bit integer"),
    ({"top_k": -2}, "top_k must be a whole number, 0 or more, or -1 for no limit"),
    ({"top_p": 1.5}, "top_p is 1.5, but must be from 0 to 1"),
    ({"repetition_penalty": 0}, "repetition_penalty is 0, but must be above 0"),
    ({"repeat_last_n": 1.5}, "repeat_last_n must be a whole number, 0 or more, or -1 for no limit"),
    ({"dry_multiplier": 1, "dry_base": 0.5}, "dry_base is 0.5, but must be 1 or more"),
    (
        {"dry_multiplier": 1, "dry_sequence_breakers": ["a"] * 33},
        "dry_sequence_breakers is a list of 33, but must be 32 at most",
    ),
    (
        {"dry_multiplier": 1, "dry_penalty_last_n": 8, "presence_penalty": 1, "repeat_last_n": 4},
        "dry_penalty_last_n must equal repeat_last_n while DRY and another penalty are both on",
    ),
    ({"mirostat": 1}, "mirostat must be 0 for off, or 2 for Mirostat 2"),
    ({"max_tokens": -2}, "max_tokens must be a whole number, 0 or more, or -1 for no limit"),
    ({"logprobs": 21}, "logprobs must be from 0 to 20"),
    ({"stop_token_ids": [-1]}, "stop_token_ids must be a list of token ids"),
    ({"stop": ["a"] * 65}, "the number of stop strings is 65, but must be 64 at most"),
    ({"logit_bias": {"999": 1}}, "token 999 is not in the vocabulary of 320; use this model's tokenizer"),
    ({"guidance_scale": 2}, "guidance_scale needs negative_prompt; add it"),
    ({"negative_prompt": "no"}, "negative_prompt needs guidance_scale; add it"),
]

# What `run` has no flag for, or reads from a file. These go through chats.
CHAT_CHANGES = [
    {},
    {"n": 3},
    {"logit_bias": [[50, 8], [51, False]]},
    {"negative_prompt": [5, 6], "guidance_scale": 2.5},
    {"stop": "a", "logit_bias": {"67": 99}},
    {"thinking": False},
    {"thinking": False, "schema": {"enum": ["a"]}},
    {"thinking": {"type": "disabled"}, "grammar": 'root ::= "x"'},
    {"thinking": {"type": "enabled", "budget_tokens": 3}},
    {"thinking_budget_tokens": 5},
    {"reasoning_effort": "low"},
    {"chat_template_kwargs": {"motto": "Be brief."}},
]

CHAT_NEUTRAL = [{"n": 1}, {"grammar": ""}, {"thinking_budget_tokens": -1}, {"parallel_tool_calls": False}]

CHAT_REFUSED = [
    ({"n": 65}, "n must be from 1 to 64"),
    ({"stop": 7}, "stop must be a string or a list of strings"),
    ({"logit_bias": {"50": True}}, "logit_bias must be an object from token ids to numbers, or to false for a ban"),
    ({"schema": {}, "regex": "a"}, "regex is a second format for the answer; give only one"),
    ({"thinking": "yes"}, "thinking must be true, false, or an object with a type and perhaps budget_tokens"),
    ({"chat_template_kwargs": []}, "chat_template_kwargs must be an object"),
]


@pytest.fixture(scope="module")
def surfaces(tmp_path_factory):
    """The server comes first, and the command line last."""
    template = tmp_path_factory.mktemp("options") / "template.jinja"
    template.write_text(TEMPLATE)
    with serving(TINY, "--threads=1", "--chat-template", template) as (url, _), contextlib.closing(C(TEMPLATE)) as c:
        yield [Server(url), Python(TEMPLATE), c, CommandLine()]


def agreed(outcomes, options):
    """The one outcome of all surfaces, with the options' names spelt plainly."""
    names = sorted(reprise.ChatOptions.__annotations__, key=len, reverse=True)
    for index, outcome in enumerate(outcomes):
        if isinstance(outcome, str):
            for name in names:
                outcome = outcome.replace(flag(name), name).replace(f"`{name}`", name)
            outcomes[index] = outcome
    assert outcomes == [outcomes[0]] * len(outcomes), options
    return outcomes[0]


def generate(surfaces, options):
    return agreed([surface.generate(BASE | options) for surface in surfaces], options)


def chat(surfaces, options):
    return agreed([surface.chat(BASE | options) for surface in surfaces[:-1]], options)


@pytest.mark.parametrize(("ask", "rows"), [(generate, CHANGES), (chat, CHAT_CHANGES)])
def test_an_option_has_one_effect_everywhere(surfaces, ask, rows):
    seen = []
    for options in rows:
        tokens = ask(surfaces, options)
        assert isinstance(tokens, list) and tokens not in seen, options
        seen.append(tokens)


def test_a_value_that_asks_for_nothing_is_accepted_everywhere(surfaces):
    for others, options in NEUTRAL:
        assert generate(surfaces, others | options) == surfaces[0].generate(BASE | others), options
    for options in CHAT_NEUTRAL:
        assert chat(surfaces, options) == surfaces[0].chat(BASE), options


def test_a_seed_of_minus_one_is_a_new_one_everywhere(surfaces):
    for surface in surfaces:
        assert surface.generate(BASE | {"seed": -1}) != surface.generate(BASE | {"seed": -1})


@pytest.mark.parametrize(("ask", "rows"), [(generate, REFUSED), (chat, CHAT_REFUSED)])
def test_a_wrong_value_gets_one_message_everywhere(surfaces, ask, rows):
    for options, message in rows:
        assert ask(surfaces, options) == message


def test_the_tables_have_every_option():
    rows = [*CHANGES, *CHAT_CHANGES, *CHAT_NEUTRAL, *(options for _, options in NEUTRAL), BASE]
    # The shape of tools belongs to each protocol, and the server picks an adapter by the model's name.
    own = {"tools", "tool_choice", "adapter"}
    # These change no token. test_receipts.py compares them.
    reports = {"post_sampling_probs", "return_receipt"}
    assert set().union(*rows) == {"schema", *reprise.ChatOptions.__annotations__} - own - reports


def test_only_the_server_lets_a_stage_be_tuned_without_its_switch(surfaces):
    server, *others = surfaces
    assert server.generate(BASE | {"dry_base": 2}) == server.generate(BASE)
    assert generate(others, {"dry_base": 2}) == "dry_base needs dry_multiplier; add it"


def test_a_cap_of_minus_one_is_no_cap(surfaces):
    _, python, *_ = surfaces
    uncapped = python.generate(BASE | LOOPING | {"max_tokens": None})
    assert generate(surfaces, LOOPING | {"max_tokens": -1}) == uncapped
