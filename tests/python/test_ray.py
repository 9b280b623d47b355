"""The stages for Ray Data, on a local cluster that can reach only loopback. `reprise batch` gives the right answers."""

import importlib.util
import json
import logging
import math
import os
import re
import secrets
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import reprise
from conftest import FIXTURES, REPRISE, ROOT, SMOLLM2, TINY
from isolation import assert_only_loopback, isolated
from library import run_python, wait_until

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs requirements-all.txt")
BERT = str(FIXTURES / "retrieval/bert")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
CPUS = 4


@pytest.fixture
def ray(tmp_path, monkeypatch):
    assert_only_loopback()
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Ray's own switch for a node that stays on 127.0.0.1.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    # Without one, Ray would leave a new token in the developer's home.
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    monkeypatch.setenv("RAY_SPY", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    import ray

    importlib.import_module("reprise.ray")
    # Ray Data logs every step for debugging, which would bury a failure.
    logging.disable(logging.DEBUG)
    # The paths of its sockets would be too long under `tmp_path`.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        ray.init(
            address="local",
            num_cpus=CPUS,
            include_dashboard=False,
            object_store_memory=200 << 20,
            runtime_env={"worker_process_setup_hook": "ray_spy.install"},
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield ray
        ray.shutdown()


@pytest.fixture
def real_models():
    for name in (SMOLLM2, MINILM):
        reprise.Model(name).close()


def user(text):
    return [{"role": "user", "content": text}]


def by_id(dataset):
    rows = dataset.take_all()
    assert len({row["id"] for row in rows}) == len(rows)
    return {row["id"]: row for row in rows}


def batch(folder, model, url, bodies, *flags):
    """The body of each response of `reprise batch`, or None for an error."""
    requests, results = folder / "requests.jsonl", folder / "results.jsonl"
    lines = [json.dumps({"custom_id": str(index), "url": url, "body": body}) for index, body in enumerate(bodies)]
    requests.write_text("\n".join(lines))
    results.unlink(missing_ok=True)
    subprocess.run([REPRISE, "batch", model, requests, results, "--threads=1", *flags], check=False)
    found = {int(it["custom_id"]): it for it in map(json.loads, results.read_bytes().splitlines())}
    return [None if found[index]["error"] else found[index]["response"]["body"] for index in range(len(bodies))]


def loads(folder):
    """The process and the threads of each load of a model."""
    return [tuple(map(int, line.split())) for line in (folder / "loads").read_text().splitlines()]


def run_and_kill_an_actor(dataset, folder):
    (folder / "wants-victim").touch()

    def kill():
        wait_until((folder / "victim").is_symlink)
        pid = int(os.readlink(folder / "victim"))
        os.kill(pid, signal.SIGKILL)
        return pid

    with ThreadPoolExecutor() as pool:
        killing = pool.submit(kill)
        rows = by_id(dataset)
    pids = [pid for pid, _ in loads(folder)]
    # There are two actors and one replacement at most, and many more batches.
    assert killing.result() in pids and 2 <= len(set(pids)) == len(pids) <= 3
    return rows


def assert_same_chats(rows, responses):
    assert sorted(rows) == list(range(len(responses)))
    for index, response in enumerate(responses):
        row = rows[index]
        if response is None:
            assert row["error"] and row["generated_text"] is None, row
            continue
        (choice,) = response["choices"]
        assert row["error"] is None, row
        assert row["generated_text"] == (choice["message"]["content"] or "")
        assert row["finish_reason"] == choice["finish_reason"]
        for count in ("prompt_tokens", "completion_tokens"):
            assert row[count] == response["usage"][count]
        calls = [
            (it["function"]["name"], it["function"]["arguments"]) for it in choice["message"].get("tool_calls", [])
        ]
        assert [(it["name"], it["arguments_json"]) for it in row["tool_calls"]] == calls
        logprobs = [it["logprob"] for it in (choice.get("logprobs") or {"content": []})["content"]]
        assert np.array_equal(np.float32([it["logprob"] for it in row["logprobs"]]), np.float32(logprobs))


def test_the_package_does_not_need_ray():
    script = """
import sys
import reprise
assert not {"ray", "pyarrow"} & sys.modules.keys()
sys.modules["ray"] = None
try:
    import reprise.ray
except ImportError as error:
    print(error)
"""
    assert "pip install 'reprise[ray]'" in run_python("-c", script)


@isolated
@needs_ray
def test_chats_are_those_of_a_batch_though_an_actor_is_killed(ray, tmp_path):
    chats = [
        [{"role": "system", "content": f"Rule {index % 5}. " * 9}, *user(f"Question {index}")] for index in range(64)
    ]
    options = [{"seed": index} if index % 2 else {"max_tokens": 3 + index % 7} for index in range(64)]
    options[6], options[8] = {"regex": "[a-z]{5}"}, {"stop": ["e", "t"]}
    chats[10], chats[11], options[12], options[13] = [], user("long " * 3000), {"top_p": 7.0}, {"regex": "("}
    items = [{"id": index, "messages": chats[index], "options": options[index]} for index in range(64)]
    defaults = {"temperature": 0.9, "seed": 5, "max_tokens": 12, "logprobs": 2}
    placing = {"concurrency": 2, "batch_size": 8}
    stage = reprise.ray.chat(ray.data.from_items(items), TINY, options_column="options", **placing, **defaults)
    rows = run_and_kill_an_actor(stage, tmp_path)

    bodies = [
        {"messages": chat, "logprobs": 2, "max_tokens": 12, **own} for chat, own in zip(chats, options, strict=True)
    ]
    responses = batch(tmp_path, TINY, "/v1/chat/completions", bodies, "--temperature=0.9", "--seed=5")
    assert_same_chats(rows, responses)
    assert {index for index, row in rows.items() if row["error"]} == {10, 11, 12, 13}
    assert rows[11]["error"].startswith("ContextFullError: ") and "top_p" in rows[12]["error"]
    assert len({row["generated_text"] for row in rows.values()}) > 30
    assert [row["messages"] for _, row in sorted(rows.items())] == chats
    assert (rows[0]["seed"], rows[1]["seed"], len(rows[0]["logprobs"][0]["alternatives"])) == (5, 1, 2)
    assert {threads for _, threads in loads(tmp_path)} == {1}


@isolated
@needs_ray
@pytest.mark.parametrize("model", ["bert", "qwen3-embedding"])
def test_embeddings_are_those_of_a_batch_though_an_actor_is_killed(ray, tmp_path, model):
    model = str(FIXTURES / "retrieval" / model)
    texts = [f"Notice {index % 5} of the harbour: ferry {index}" for index in range(64)]
    options = [{"dimensions": 8} if index % 3 == 0 else {} for index in range(64)]
    texts[10], texts[11], texts[13], texts[14] = "", None, "long " * 3000, "long " * 3000
    options[14], options[16] = {"truncate": True}, {"dimensions": 100_000}
    items = [{"id": index, "text": texts[index], "options": json.dumps(options[index])} for index in range(64)]
    placing = {"concurrency": 2, "batch_size": 8}
    stage = reprise.ray.embed(
        ray.data.from_items(items), model, options_column="options", prompt_name="query", **placing
    )
    rows = run_and_kill_an_actor(stage, tmp_path)

    bodies = [{"input": text, "prompt_name": "query", **own} for text, own in zip(texts, options, strict=True)]
    responses = batch(tmp_path, model, "/v1/embeddings", bodies)
    assert len(rows) == 64
    for index, response in enumerate(responses):
        row = rows[index]
        assert (response is None) == bool(row["error"]) == (row["embedding"] is None) == (index in (10, 11, 13, 16))
        if response:
            assert np.array_equal(np.float32(row["embedding"]), np.float32(response["data"][0]["embedding"]))
            assert (row["prompt_tokens"], row["truncated"]) == (response["usage"]["prompt_tokens"], index == 14)


@isolated
@needs_ray
def test_grouping_computes_each_prefix_once(ray, tmp_path):
    # Each of 12 documents has 8 questions, which lie far apart. The cache holds only a few documents.
    chats = [user(f"Document {index % 12}. " * 40 + f"Question {index // 12}") for index in range(96)]
    dataset = ray.data.from_items([{"id": index, "messages": chat} for index, chat in enumerate(chats)])
    with reprise.Model(TINY) as model:
        limits = {"context": 1024, "cache_size": 2048 * model.info.cache_bytes_per_token}
    shares, answers = {}, {}
    for groups in (False, True):
        options = {"concurrency": 2, "batch_size": 8, "engine_options": limits, "temperature": 0, "max_tokens": 4}
        rows = by_id(reprise.ray.chat(dataset, TINY, group_prefixes=groups, **options))
        cached, total = (sum(row[name] for row in rows.values()) for name in ("cached_tokens", "prompt_tokens"))
        shares[groups], answers[groups] = cached / total, {key: row["generated_tokens"] for key, row in rows.items()}
    assert answers[False] == answers[True] and len(answers[True]) == 96
    assert shares[True] > max(0.7, shares[False] + 0.25), shares


@isolated
@needs_ray
def test_rows_mean_the_same_in_every_form(ray, tmp_path):
    import pandas as pd
    import pyarrow as pa

    chats = [user("One"), [{"role": "user", "content": "Two", "name": "Ann"}], user("Three"), user("Four")]
    schemas = [
        {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False},
        {"enum": ["left", "right"]},
    ]
    options = [{"schema": schemas[0], "max_tokens": 30}, {"schema": schemas[1]}, {"stop": ["e", "o"]}, None]
    defaults = {"seed": 3, "temperature": 1, "max_tokens": 9}
    with reprise.Model(TINY, threads=1) as model:
        expected = [model.chat(chat, **defaults | (own or {})).tokens for chat, own in zip(chats, options, strict=True)]
    structs = pa.table({"id": range(4), "messages": chats, "options": options})
    texts = [{"id": it, "messages": json.dumps(chats[it]), "options": json.dumps(options[it])} for it in range(4)]
    numpy_options = [
        {"schema": json.dumps(schemas[0]), "max_tokens": np.float64(30)},
        {"schema": schemas[1], "max_tokens": math.nan, "seed": np.int32(3)},
        {"stop": np.array(["e", "o"])},
        math.nan,
    ]
    objects = pd.DataFrame({"id": range(4), "messages": [np.array(it) for it in chats], "options": numpy_options})
    lacking = [{"id": it, "messages": chats[it]} | ({"options": options[it]} if it < 3 else {}) for it in range(4)]
    for dataset in (
        ray.data.from_arrow(structs),
        ray.data.from_arrow(structs).map_batches(lambda arrays: arrays, batch_format="numpy"),
        ray.data.from_items(texts),
        ray.data.from_items(lacking),
        ray.data.from_pandas(objects),
        ray.data.from_pandas(structs.to_pandas()),
    ):
        rows = by_id(reprise.ray.chat(dataset, TINY, options_column="options", **defaults))
        assert [rows[it]["error"] or list(rows[it]["generated_tokens"]) for it in range(4)] == expected

    seeing, picture = str(FIXTURES / "vision/idefics3"), (FIXTURES / "vision/word.png").read_bytes()
    chats = [[{"role": "user", "content": "What?", "images": images}] for images in ([picture], [b"damaged"], None)]
    rows = by_id(
        reprise.ray.chat(ray.data.from_arrow(pa.table({"id": range(3), "messages": chats})), seeing, **defaults)
    )
    with reprise.Model(seeing, threads=1) as model:
        assert all(rows[it]["generated_tokens"] == model.chat(chats[it], **defaults).tokens for it in (0, 2))
    assert rows[1]["error"].startswith("PictureError: ")


@isolated
@needs_ray
def test_bad_rows_get_errors_and_columns_keep_their_types(ray, tmp_path):
    import pyarrow.parquet as pq

    hello = json.dumps(user("Hello"))
    bad = [
        (None, None, "`messages` is missing"),
        ("Hello", None, "not JSON.*prompt_column"),
        ('"Hello"', None, "give a list of messages"),
        ("[1]", None, "messages"),
        ("[" * 100_000, None, "RecursionError"),
        (hello, "[]", "give a dict of options"),
        (hello, '{"temprature": 1}', "Did you mean 'temperature'"),
        (hello, '{"n": 2}', "`n` must be 1"),
        (hello, '{"schema": "{"}', "`schema` is text that is not JSON"),
        (hello, '{"adapter": "none"}', "adapter"),
    ]
    good = [(hello, "", None), (hello, '{"grammar": "root ::= \\"x\\""}', None)]
    items = [{"id": index, "messages": it[0], "options": it[1]} for index, it in enumerate(bad + good)]
    dataset = ray.data.from_items(items, override_num_blocks=6)
    options = {"options_column": "options", "regex": "[a-z]{20}", "temperature": 1}
    for groups in (False, True):
        stage = reprise.ray.chat(dataset, TINY, batch_size=2, group_prefixes=groups, **options).materialize()
        blocks = ray.get(stage.to_arrow_refs())
        assert any(block["error"].null_count == 0 for block in blocks)
        assert len({tuple(block.schema.types[3:]) for block in blocks}) == 1
        rows = by_id(stage)
        for index, (_, _, words) in enumerate(bad):
            assert re.search(words, rows[index]["error"]) and rows[index]["seed"] is None
        assert len(rows[10]["generated_text"]) == 20 and rows[11]["generated_text"] == "x"
    with reprise.Model(TINY, threads=1) as model:
        again = model.chat("Hello", regex="[a-z]{20}", temperature=1, seed=rows[10]["seed"])
    assert again.text == rows[10]["generated_text"]
    stage.write_parquet(tmp_path / "out")
    assert pq.read_table(tmp_path / "out").column_names == blocks[0].column_names
    assert [name for name in blocks[0].column_names if name.startswith("_")] == []

    for groups in (False, True):
        for last, count in ((-1, 0), (0, 1)):
            few = dataset.filter(lambda row, last=last: row["id"] <= last)
            assert len(reprise.ray.chat(few, TINY, group_prefixes=groups).take_all()) == count


@isolated
@needs_ray
def test_a_wrong_stage_fails_the_job(ray, tmp_path):
    chat, embed = reprise.ray.chat, reprise.ray.embed
    dataset = ray.data.from_items([{"messages": user("Hi"), "text": "Hi"}])
    clashing = ray.data.from_items([{"text": "Hi", "error": "mine"}])
    for kind, words, call in [
        (TypeError, "Did you mean 'temperature'", lambda: chat(dataset, TINY, temprature=0)),
        (TypeError, "Did you mean 'threads'", lambda: chat(dataset, TINY, load_options={"thread": 1})),
        (TypeError, "takes only", lambda: chat(dataset, TINY, ray_options={"batch_format": "numpy"})),
        (TypeError, "leave one out", lambda: chat(dataset, TINY, messages_column="a", prompt_column="b")),
        (TypeError, "name or path", lambda: chat(dataset, reprise.Model(TINY))),
        (TypeError, "Ray Dataset", lambda: embed(["Hi"], BERT)),
        (ValueError, "`n` must be 1", lambda: chat(dataset, TINY, n=2)),
        (ValueError, "`num_cpus` is 0.5", lambda: chat(dataset, TINY, num_cpus=0.5)),
        (ValueError, "least number of actors first", lambda: chat(dataset, TINY, concurrency=(2, 1))),
        (ValueError, "no column 'option'", lambda: chat(dataset, TINY, options_column="option")),
        (ValueError, r"already have \['error'\].*output_prefix", lambda: embed(clashing, BERT)),
    ]:
        with pytest.raises(kind, match=words):
            call()
    assert not (tmp_path / "loads").exists()

    for words, stage in [
        ("DownloadError", chat(dataset, tmp_path / "absent")),
        ("cannot run .*temperature", chat(dataset, TINY, temperature=-1)),
        ("cannot run .*max_tokens", chat(dataset, TINY, max_tokens=-2)),
        ("cannot run .*bert", chat(dataset, BERT)),
        ("cannot run .*llama", embed(dataset, TINY)),
        ("no column 'body'", embed(dataset.map(lambda row: row), BERT, text_column="body")),
        ("already have", embed(clashing.map(lambda row: row), BERT, group_prefixes=False)),
    ]:
        with pytest.raises(ray.exceptions.RayError, match=words):
            stage.take_all()
    (row,) = embed(clashing, BERT, output_prefix="new_").take_all()
    assert (row["error"], row["new_error"]) == ("mine", None)


@isolated
@needs_ray
def test_an_actor_has_threads_for_its_cpus_and_may_take_them_all(ray, tmp_path):
    dataset = ray.data.range(20).map(lambda row: row | {"tokens": [5, 6, 7 + row["id"]]})
    rows = by_id(reprise.ray.embed(dataset, BERT, text_column="tokens", num_cpus=CPUS, batch_size=4))
    with reprise.Model(BERT, threads=1) as model:
        expected = model.embed([[5, 6, 7 + index] for index in range(20)])
    assert np.array_equal([rows[index]["embedding"] for index in range(20)], expected)
    assert [threads for _, threads in loads(tmp_path)] == [CPUS]

    (elsewhere := tmp_path / "elsewhere").mkdir()
    placing = {"concurrency": (1, 2), "ray_options": {"runtime_env": {"env_vars": {"RAY_SPY": str(elsewhere)}}}}
    stage = reprise.ray.embed(dataset, BERT, text_column="tokens", load_options={"threads": 2}, **placing)
    assert len(by_id(stage)) == 20 and {threads for _, threads in loads(elsewhere)} == {2}


@isolated
@needs_ray
@pytest.mark.usefixtures("real_models")
def test_the_manual_and_tools_on_real_models(ray, tmp_path, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/ray.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(example, {"__name__": "manual"})  # noqa: S102
    printed = capsys.readouterr().out
    assert re.search("Paris.* 384", printed) and re.search("Madrid.* 384", printed)

    def tools(name, key, values):
        parameters = {"type": "object", "properties": {key: {"enum": values}}, "required": [key]}
        return [{"type": "function", "function": {"name": name, "description": "Tells it.", "parameters": parameters}}]

    items = [
        {"id": 0, "messages": user("Rain in Oslo?"), "options": {"tools": tools("weather", "city", ["Oslo", "Rome"])}},
        {"id": 1, "messages": user("The time in UTC?"), "options": {"tools": tools("time", "zone", ["UTC", "CET"])}},
    ]
    defaults = {"tool_choice": "required", "temperature": 0, "max_tokens": 40}
    dataset = ray.data.from_items(items, override_num_blocks=1)
    rows = by_id(reprise.ray.chat(dataset, SMOLLM2, options_column="options", **defaults))
    bodies = [{"messages": it["messages"], **it["options"], **defaults} for it in items]
    assert_same_chats(rows, batch(tmp_path, SMOLLM2, "/v1/chat/completions", bodies))
    assert [rows[it]["tool_calls"][0]["name"] for it in (0, 1)] == ["weather", "time"]
