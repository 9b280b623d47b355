"""Arguments, errors, type information and the manual."""

import math
import pickle
import re

import pytest
import reprise
from conftest import ROOT, SMOLLM2
from library import run_python, smol, tiny


def test_an_unknown_keyword_is_a_type_error():
    model = tiny()
    with pytest.raises(TypeError, match=r"stream_chat\(\) .* 'temprature'. Did you mean 'temperature'"):
        model.stream_chat("Hi", temprature=0)
    for call in (
        lambda: tiny(thread=1),
        lambda: model.generate("Hi", tools=[]),
        lambda: reprise.Context(model, disk_cache="x"),
        lambda: reprise.Engine(model, size=1),
        lambda: reprise.Engine("a path"),
        lambda: model.chat({"role": "user", "content": "Hi"}),
        lambda: model.chat("Hi", stop=object()),
        lambda: model.chat("Hi", schema='{"type": "object"}'),
        lambda: model.generate(b"Hi"),
        lambda: model.generate([1.5]),
    ):
        with pytest.raises(TypeError):
            call()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"temperature": -1}, "temperature"),
        ({"temperature": "hot"}, "temperature"),
        ({"temperature": math.nan}, "float"),
        ({"max_tokens": -2}, "max_tokens"),
        ({"regex": "("}, "grammar"),
        ({"regex": "a", "schema": {}}, "only one"),
        ({"stop": "\ud800"}, "argument"),
        ({"tools": [{"nome": "f"}]}, "tools"),
    ],
)
def test_a_wrong_value_is_named(options, words):
    with pytest.raises(reprise.InvalidArgumentError, match=words) as caught:
        tiny().chat("Hi", **options)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), ValueError)


def test_half_a_surrogate_pair_is_a_replacement_character():
    tokenizer = tiny().tokenizer
    for encode in (tokenizer.encode, tokenizer.encode_plain, tokenizer.encode_chat):
        assert encode("a\ud83e b\udd89") == encode("a\ufffd b\ufffd")


def test_a_batch_names_the_request_that_failed():
    engine = reprise.Engine(tiny(), context=8)
    with pytest.raises(reprise.ContextFullError) as caught:
        engine.generate([[1], [1] * 9])
    assert caught.value.__notes__ == ["in the batch's request 1"]
    for token in (-1, 320, 1 << 70):
        with pytest.raises(reprise.InvalidArgumentError, match="vocabulary"):
            engine.generate([token])


def test_the_typed_options_are_those_that_the_engine_reads():
    native = reprise._native
    model, unknown = tiny()._native, '{"messages": [{"role": "user", "content": "Hi"}], "?": 1}'
    engine = native.Engine(model, "{}", None)
    for options, call in [
        (reprise.LoadOptions, lambda: native.Model("x", unknown, print)),
        (reprise.ContextOptions, lambda: native.Context(model, unknown, None)),
        (reprise.EngineOptions, lambda: native.Engine(model, unknown, None)),
        (reprise.GenerateOptions, lambda: engine.generate([1], unknown)),
        (reprise.ChatOptions, lambda: engine.chat(unknown)),
    ]:
        with pytest.raises(reprise.InvalidArgumentError, match="the options are") as caught:
            call()
        names = set(str(caught.value).split("the options are ")[1].split(", "))
        assert names - {"messages", "schema"} == set(options.__annotations__)


def test_the_stubs_match_the_native_module():
    run_python("-m", "mypy.stubtest", "--mypy-config-file", "mypy.ini", "reprise._native", cwd=ROOT)


def test_it_works_without_pydantic():
    script = f"""
import sys
sys.modules["pydantic"] = None
import reprise
model = reprise.Model({str(tiny().info.path)!r})
print(model.chat("Hi", schema={{"const": 7}}).parsed)
try:
    model.chat("Hi", schema=int)
except ImportError as error:
    print(error)
"""
    assert re.match(r"7\n.*needs Pydantic", run_python("-c", script))


def test_the_manual_runs(tmp_path, monkeypatch, capsys):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "manual"}
    for example in examples:
        exec(example, names)  # noqa: S102
        assert capsys.readouterr().out.strip(), example
    assert len(examples) > 5 and names["model"].info == smol().info and SMOLLM2 in examples[0]
