"""Embedding and reranking on the real MiniLM models: through OpenAI's and Cohere's SDKs, the library and the manual."""

import json
import re
import subprocess

import cohere
import numpy as np
import openai
import pytest
import reprise
from conftest import REPRISE, ROOT, serving

EMBEDDER, RANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
FIXTURES = ROOT / "tests/fixtures/retrieval"
INPUTS = json.loads((FIXTURES / "texts.json").read_text(encoding="utf-8"))
EXPECTED = json.loads((FIXTURES / "real.json").read_text())
QUERY, TEXTS, TOO_LONG = INPUTS["query"], INPUTS["texts"][:-1], "ferry " * 600


def assert_embeds(vectors):
    expected = np.array(EXPECTED[EMBEDDER]["plain"][: len(TEXTS)])
    assert np.abs(np.array(vectors)[:, : expected.shape[1]] - expected).max() < 1e-5


def assert_ranks(found, count):
    expected = sorted(enumerate(EXPECTED[RANKER]["plain"][: len(TEXTS)]), key=lambda pair: -pair[1])[:count]
    assert [index for index, _ in found] == [index for index, _ in expected]
    assert [score for _, score in found] == pytest.approx([score for _, score in expected], rel=1e-3)


def test_openai():
    with serving(EMBEDDER) as (url, _):
        create = openai.OpenAI(base_url=f"{url}/v1", api_key="-", max_retries=0).embeddings.create
        # Unless it is told otherwise, the SDK asks for base64.
        decoded, floats = (create(model="any", input=TEXTS, **more) for more in [{}, {"encoding_format": "float"}])
        vectors = [np.float32([item.embedding for item in reply.data]) for reply in (decoded, floats)]
        assert_embeds(vectors[0])
        assert (vectors[0] == vectors[1]).all() and decoded.usage.total_tokens == floats.usage.prompt_tokens > 50
        short = create(model="any", input="ferry", dimensions=64).data[0].embedding
        assert len(short) == 64 and np.linalg.norm(short) == pytest.approx(1)
        with pytest.raises(openai.BadRequestError, match=r"input\[1\] comes to 602 tokens, but the limit is 256"):
            create(model="any", input=["a", TOO_LONG])
        assert create(model="any", input=["a", TOO_LONG], extra_body={"truncate": True}).truncated == [1]


def test_cohere():
    with serving(RANKER) as (url, _):
        first, second = cohere.Client("-", base_url=url), cohere.ClientV2("-", base_url=url)
        documents = [{"text": text} for text in TEXTS]
        reply = first.rerank(query=QUERY, documents=documents, return_documents=True)
        assert_ranks([(it.index, it.relevance_score) for it in reply.results], len(TEXTS))
        assert all(it.document.text == TEXTS[it.index] for it in reply.results)
        reply = second.rerank(model="any", query=QUERY, documents=TEXTS, top_n=2)
        assert_ranks([(it.index, it.relevance_score) for it in reply.results], 2)
        with pytest.raises(cohere.BadRequestError, match=r"documents\[0\]"):
            second.rerank(model="any", query=QUERY, documents=[TOO_LONG])
        reply = second.rerank(model="any", query=QUERY, documents=[TOO_LONG], max_tokens_per_doc=10)
        assert reply.meta.warnings == ["documents[0] was truncated"] and reply.meta.tokens.input_tokens == 19


def test_the_library_and_the_command_line(tmp_path, caplog):
    with reprise.Model(EMBEDDER) as model:
        vectors = model.embed(iter(TEXTS))
        assert_embeds(vectors)
        assert vectors.dtype == np.float32 and vectors.shape == (len(TEXTS), model.info.embedding_size)
        assert (model.embed(TEXTS[0]) == vectors[0]).all()
        assert (model.embed(np.array([model.tokenizer.encode(TEXTS[0])])) == vectors[:1]).all()
        assert (model.embed("a \ud83e") == model.embed("a \ufffd")).all()
        with pytest.raises(reprise.ContextFullError, match=r"input\[0\]"):
            model.embed(TOO_LONG)
        model.embed(TOO_LONG, truncate=True)
        assert "were cut" in caplog.text
        with pytest.raises(reprise.InvalidArgumentError, match="cannot generate"):
            model.chat("Hi")
    with reprise.Model(RANKER) as model:
        assert_ranks([(it.index, it.score) for it in model.rerank(QUERY, TEXTS, top_n=3)], 3)
        assert model.rerank(QUERY, [TOO_LONG], truncate=True)[0].truncated
        with pytest.raises(TypeError, match="list of texts"):
            model.rerank(QUERY, "one document")

    records = "".join(json.dumps({"text": text}) + "\n" for text in TEXTS)
    command = [REPRISE, "embed", EMBEDDER, "--field", "text", "-o", tmp_path / "out.npy"]
    subprocess.run(command, input=records, text=True, check=True)
    assert (np.load(tmp_path / "out.npy") == vectors).all()


def test_the_manuals_example_finds_its_answer(capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/retrieval.md").read_text(encoding="utf-8"), re.DOTALL)
    exec(example, {"__name__": "manual"})  # noqa: S102
    assert "6:40" in capsys.readouterr().out
