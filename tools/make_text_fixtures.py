"""Writes tests/fixtures/text: tiny tokenizers and templates, and what other programs make of them.

The expected values come from transformers, sentencepiece and llama.cpp's llama-tokenize.
Needs the Python packages transformers, jinja2, sentencepiece and gguf.

    python tools/make_text_fixtures.py path/to/llama-tokenize
"""

import argparse
import io
import json
import re
import subprocess
import tempfile
import unicodedata
from pathlib import Path
from typing import Any

import gguf
import jinja2
import sentencepiece
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer, GemmaTokenizer, LlamaTokenizer, Qwen2Tokenizer, Qwen3_5Tokenizer

OUT = Path(__file__).resolve().parent.parent / "tests/fixtures/text"

TEXTS = [
    "",
    " ",
    "The heron waits.",
    "  The heron's wait ISN'T over; they'LL see, we've said.  ",
    "tides:\r\n\r\n\t high  \n low\n\n\nend \n",
    "1 22 333 4444 1234567 x9y  42 3.14159 ½ ٣٤٥",
    "camelCaseName HTTPServer a/b/c.rs //\n/x `q` $5+6<=7^8~9|0 (so?)...!",
    "café cafe\u0301 ğ 🦉 鱻 潮汐ひらがな 한국어 цапля नमस्ते ＡＢ！\u3000x\u00a0y",
    "aaaaaaa the the thethe",
]
ADDED = [
    "<think>the heron</think> waits",
    "a<|start|>the heron<|stop|> waits <|stop|><|start|>",
    "the  <pad>  heron tide tides <｜é｜> <extra> x",
]
SPECIAL = ["<s>", "</s>", "<|start|>", "<|stop|>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|stop|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CHATS = [
    [{"role": "user", "content": "The heron waits."}],
    [
        {"role": "system", "content": " 42 < 43 [so] "},
        {"role": "assistant", "content": "<think>the</think>\n\n🦉 <"},
    ],
]
SPELT = "the<|stop|>\n<|start|>system <think></s>"

PRE_TOKENIZERS = """
    default gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum
    smollm starcoder refact command-r codeshell exaone minerva-7b mellum2 falcon llama3 llama-v3
    llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 dbrx smaug-bpe chatglm-bpe glm4 glm5 qwen2
    deepseek-r1-qwen stablelm2 hunyuan solar-open grok-2 megrez kormo f2llmv2 domyn-edge qwen35
    gpt-4o llama4 minimax-m2 kanana2 talkie tekken pixtral deepseek-llm deepseek-coder
    deepseek-v3 hunyuan-dense joyai-llm hy_v4 bloom poro-chat gpt3-finnish viking
"""

# Where llama.cpp knowingly departs from a model's own tokenizer, only the table of families applies.
WHOLE_WORDS_UNLIKE_LLAMA_CPP = ["smaug-bpe", "gpt-4o", "llama4"]

CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
SPACES = [r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"]
CL100K = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", *SPACES]
O200K = [*(f"{word}{CONTRACTION}?" for word in CASED), r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", *SPACES]
TEKKEN = [*CASED, r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", *SPACES]
TIKTOKEN = {"llama-bpe": CL100K, "smaug-bpe": CL100K, "gpt-4o": O200K, "llama4": O200K, "tekken": TEKKEN}
FAMILY_TEXTS = [
    *TEXTS[2:],
    "цаПля ЦАПля e\u0301\u0323 \u1112\u1161\u11ab \u212b 👩\u200d🚀 it'S IT'd",
    "<|start|> the heron<|stop|>  waits<|start|>\n the<s>the<|stop|> <|stop|>",
]

MESSAGES: list[dict[str, Any]] = [
    {"role": "user", "content": "  Tide at <Cóbh> & 'more'?\n", "name": None},
    {
        "role": "assistant",
        "reasoning_content": "Look it up.",
        "content": "<think>a</think>b",
        "tool_calls": [{"zone": 'é"\\\n\x01\x7f🦉', "amount": [1, 2.0, 1e-7], "mode": {}}],
    },
]
TOOLS = [{"zone": None, "amount": [True, 1e21, -3, []], "mode": {"b": "it's", "a": 0.5}}]
TEMPLATES = [
    "{{ messages | tojson }}",
    "{{ tools | tojson(indent=2) }}",
    "{{ tools | tojson(indent='\t', sort_keys=true) }}{{ [1] | tojson(indent=0) }}",
    "{{ messages[1].tool_calls | tojson(true, separators=(',', ':')) }}",
    "{{ {1: none, true: 1, none: 2.5} | tojson(ensure_ascii=false, indent=none) }}",
    "{{ missing | tojson }}",
    "{{ none }} {{ true }} {{ 1e-7 }} {{ 2.0 }} {{ 7 / 2 }} {{ missing }} {{ documents }}",
    "{{ tools[0].mode }} {{ [none, false, 'a\\nb', (1, 2)] }} {{ 'x' ~ none ~ true }}",
    "{{ bos_token }}{{ eos_token }} {{ add_generation_prompt }} {{ mood }}",
    "a\r\n  {% if true %}\r\n  b\n\t{% endif %}\n  {# note #}\nc {%+ if true +%}\nd{% endif %}\n",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 3 %}{% break %}{% endif %}"
    + "{{ i }}{% endfor %}",
    "{% for m in messages %}{{ loop.previtem is defined }}{{ loop.revindex }}{% endfor %}",
    "a\n  {% generation %}\n b{% set x = 1 %} {%- endgeneration -%} c{{ x }}" + "{{ '{% generation %}' }}",
    "{% set ns = namespace(l=[], t='') %}{% for m in messages %}{% set ns.l = ns.l + [m.role] %}"
    + "{% set ns.p = 1, {'k': 2} if m else 0 %}{% set ns.t %}{{ ns.t }}.{% endset %}{% endfor %}"
    + "{{ ns.l }}{{ ns.p }}{{ ns.t }}",
    "{% for v in ['s', [], {}, none, 1, true, missing] %}{{ v is sequence }}{{ v is iterable }}"
    + "{{ v is mapping }}{{ v is string }}{{ v is number }} {% endfor %}",
    "{{ messages[1].content.split('</think>')[-1].upper() }}{{ messages[0].content.strip() }}",
    "{{ messages[0].get('name', 'x') }}{% for k, v in tools[0].items() %}{{ k }}{% endfor %}",
    "{{ messages[::-1] | map(attribute='role') | join(',') }}{{ missing | length }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | list | length }}",
    "{% macro f(x, y=2) %}{{ x + y }}{% endmacro %}{{ f(1) }}{{ '%s-%d' | format('a', 2) }}",
    "{{ messages[0].content | length }}{{ messages[0].content[10:16] }}",
    "{% macro no() %}{{ raise_exception('No ' ~ messages[1].role) }}{% endmacro %}{{ no() }}",
    "{{ '{\\n' | indent(2, first=true) }}{{ 'a\\n\\nb' | indent }}" + "{{ 'a\\n\\n' | indent('>', 0, 1) }}",
    "{{ '{} 1234567890 {:>4}'.format('a', 2) }}{{ '-'.join(['a', 'b']) }}{{ [1, 1].count(1) }}",
    "{{ missing.field }}",
    "{% if %}",
]


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    path.write_text(text + "\n", encoding="utf-8")


def train_byte_level() -> tuple[dict[str, int], list[tuple[str, str]]]:
    """Learns merges across word boundaries, so that a wrong split gives wrong ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(
        vocab_size=560, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    windows = [text[i : i + n] for text in TEXTS for n in (2, 3) for i in range(len(text))]
    tokenizer.train_from_iterator(windows, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    vocab = model["vocab"]
    vocab["Ġwaits"] = len(vocab)  # No merge makes it: only whole-word lookup finds it.
    return vocab, [(left, right) for left, right in model["merges"]]


def train_sentencepiece() -> Any:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXTS[2:7], TEXTS[8], "<s<s<s<s<s<s | > p café"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=420,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        split_by_unicode_script=False,
        control_symbols=SPECIAL[2:],
        user_defined_symbols=["<think>"],
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def as_bpe(spm: Any) -> tuple[dict[str, int], list[tuple[str, str]]]:
    pieces = {spm.id_to_piece(i): i for i in range(spm.vocab_size())}
    pairs = [
        (piece[:cut], piece[cut:])
        for piece, i in pieces.items()
        for cut in range(1, len(piece))
        if piece[:cut] in pieces and piece[cut:] in pieces and not spm.is_control(i)
    ]
    return pieces, pairs


def json_tokenizers(
    vocab: dict[str, int], merges: list[tuple[str, str]], spm: Any
) -> dict[str, tuple[Tokenizer, dict[str, Any]]]:
    """Each tokenizer, with the settings of its tokenizer_config.json."""
    digits = Tokenizer(models.BPE(vocab, merges))
    digits.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    )
    digits.enable_truncation(4)
    split = Tokenizer(models.BPE(vocab, merges, ignore_merges=True))
    split.normalizer = normalizers.NFC()
    split.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r" ?\p{L}+|\p{N}{1,3}|\s+(?!\S)"), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    spaced = Tokenizer(models.BPE(vocab, merges))
    spaced.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Punctuation("contiguous"), pre_tokenizers.ByteLevel(add_prefix_space=True)]
    )
    for tokenizer in (digits, split, spaced):
        tokenizer.decoder = decoders.ByteLevel()

    pieces, pairs = as_bpe(spm)

    def prepending(byte_fallback: bool = True) -> Tokenizer:
        tokenizer = Tokenizer(models.BPE(pieces, pairs, unk_token="<unk>", fuse_unk=True, byte_fallback=byte_fallback))
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
        tokenizer.decoder = decoders.Sequence(
            [
                decoders.Replace("▁", " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", 1, 0),
            ]
        )
        return tokenizer

    scored = [(p, -99.0 if spm.is_control(i) else -1 - i / 64) for p, i in pieces.items()]
    unigram = Tokenizer(models.Unigram(scored, 0, True))
    unigram.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    unigram.decoder = prepending().decoder
    llama = {"tokenizer_class": "LlamaTokenizer", "unk_token": "<unk>"}
    return {
        "digits": (digits, {"add_bos_token": True}),
        "split": (split, {"add_bos_token": False}),
        "spaced": (spaced, {}),
        "prepend": (prepending(), {}),
        "unknown": (prepending(byte_fallback=False), {"unk_token": "<unk>"}),
        "unigram": (unigram, {}),
        "llama": (prepending(), llama),
        "llama-legacy": (prepending(), {**llama, "legacy": True}),
        "llama-unspaced": (prepending(), {**llama, "add_prefix_space": False}),
    }


def save_folder(name: str, tokenizer: Tokenizer, settings: dict[str, Any]) -> Any:
    tokenizer.add_special_tokens([*SPECIAL, AddedToken("<pad>", lstrip=True, rstrip=True, normalized=False)])
    tokenizer.add_tokens(
        [
            AddedToken("<think>", normalized=False),
            AddedToken("</think>", normalized=False),
            AddedToken("<｜é｜>", normalized=True),
            AddedToken("tide", single_word=True, normalized=False),
        ]
    )
    if name != "digits":
        bos = ("<s>", tokenizer.token_to_id("<s>"))
        template = processors.TemplateProcessing("<s> $A", special_tokens=[bos])
        nested = processors.Sequence([processors.ByteLevel(), template])
        tokenizer.post_processor = nested if name == "split" else template
    file = json.loads(tokenizer.to_str())
    if name == "digits":
        file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    write_json(OUT / name / "tokenizer.json", file)
    config = {
        "tokenizer_class": "TokenizersBackend",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "additional_special_tokens": ["<extra>"],
        "added_tokens_decoder": {token.pop("id"): token for token in file["added_tokens"]},
        "chat_template": CHAT_TEMPLATE,
    }
    write_json(OUT / name / "tokenizer_config.json", config | settings)
    return AutoTokenizer.from_pretrained(OUT / name)


def ask_transformers(tokenizer: Any) -> dict[str, Any]:
    def chat_ids(messages: list[dict[str, str]], template: str, **options: Any) -> Any:
        return tokenizer.apply_chat_template(messages, chat_template=template, add_generation_prompt=True, **options)[
            "input_ids"
        ]

    def plain(text: str) -> Any:
        return tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    start, stop = tokenizer.convert_tokens_to_ids(SPECIAL[2:])
    # Spelt out by hand: each span between the template's special tokens, with parsing off.
    # The leading <think> puts a span after an added token, as it is in the chat.
    spans = [plain("<think>" + text)[1:] for text in ("user\n" + SPELT, "\n", "assistant\n")]
    return {
        "vocab_size": len(tokenizer),
        "ids": [tokenizer.encode(text) for text in TEXTS + ADDED],
        "decoded": [tokenizer.decode(plain(text)) for text in TEXTS],
        "chats": [
            chat_ids(messages, template)
            for template in (CHAT_TEMPLATE, "{{ bos_token }}" + CHAT_TEMPLATE)
            for messages in CHATS
        ],
        "spelt": [start, *spans[0], stop, *spans[1], start, *spans[2]],
    }


def render(tokenizer: Any, template: str) -> dict[str, Any]:
    try:
        text = tokenizer.apply_chat_template(MESSAGES, tools=TOOLS, chat_template=template, tokenize=False, mood="calm")
    except (jinja2.TemplateError, TypeError) as error:
        raised = type(error) is jinja2.TemplateError
        return {"template": template, "refused" if raised else "error": str(error)}
    return {"template": template, "text": text}


def write_gguf(path: Path, model: str, tokens: list[str], types: list[int], **fields: Any) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_bos_token_id(tokens.index("<s>"))
    writer.add_eos_token_id(tokens.index("</s>"))
    writer.add_chat_template(CHAT_TEMPLATE)
    for name, value in fields.items():
        getattr(writer, "add_" + name)(value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()


def ask_llama_cpp(program: Path, vocabulary: Path, text: str) -> Any:
    command = [str(program), "-m", str(vocabulary), "--stdin", "--ids", "--no-escape"]
    output = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    return json.loads(output)


def gguf_cases(program: Path, vocab: dict[str, int], merges: list[tuple[str, str]], spm: Any) -> dict[str, Any]:
    kind = gguf.TokenType
    # llama.cpp skips Qwen's NFC, and doubles a space that follows an added token in SentencePiece.
    text = unicodedata.normalize("NFC", "<|stop|>".join(TEXTS[2:] + TEXTS[:2] + ADDED))
    text = re.sub("> +", ">", text)
    tokens = [*sorted(vocab, key=vocab.__getitem__), *SPECIAL, "<think>", "<｜é｜>", "[PAD]"]
    types = [kind.NORMAL] * len(vocab) + [kind.CONTROL] * 4 + [kind.USER_DEFINED] * 2
    types.append(kind.UNUSED)
    lines = [" ".join(pair) for pair in merges]
    write_gguf(OUT / "bpe.gguf", "gpt2", tokens, types, token_merges=lines, tokenizer_pre="gpt-2")
    names_by_ids: dict[tuple[int, ...], list[str]] = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "named.gguf"
        for name in PRE_TOKENIZERS.split():
            if name in WHOLE_WORDS_UNLIKE_LLAMA_CPP:
                continue
            write_gguf(path, "gpt2", tokens, types, token_merges=lines, tokenizer_pre=name)
            names_by_ids.setdefault(tuple(ask_llama_cpp(program, path, text)), []).append(name)

    ids = range(spm.vocab_size())
    tokens = [spm.id_to_piece(i) for i in ids]
    types = [kind.BYTE if spm.is_byte(i) else kind.NORMAL for i in ids]
    types[0] = kind.UNKNOWN
    types[tokens.index("<think>")] = kind.USER_DEFINED
    for token in SPECIAL:
        types[tokens.index(token)] = kind.CONTROL
    scores = [spm.get_score(i) for i in ids]
    write_gguf(OUT / "spm.gguf", "llama", tokens, types, token_scores=scores)
    return {
        "text": text,
        "bpe": [{"names": names, "ids": ids} for ids, names in names_by_ids.items()],
        "spm": ask_llama_cpp(program, OUT / "spm.gguf", text),
    }


def family_cases(vocab: dict[str, int], merges: list[tuple[str, str]], spm: Any) -> list[dict[str, Any]]:
    """What each family's own tokenizer makes of the vocabulary in bpe.gguf or spm.gguf."""
    pieces, pairs = as_bpe(spm)
    vocab = vocab | {token: len(vocab) + i for i, token in enumerate(SPECIAL)}
    references = {
        "qwen2": Qwen2Tokenizer(vocab, merges).backend_tokenizer,
        "qwen35": Qwen3_5Tokenizer(vocab, merges).backend_tokenizer,
        "gemma4": GemmaTokenizer(pieces, pairs).backend_tokenizer,
        "mistral": LlamaTokenizer(pieces, pairs, legacy=True).backend_tokenizer,
        "phi3": Tokenizer(models.BPE(pieces, pairs, byte_fallback=True)),
    }
    references["gemma3"] = references["gemma4"]
    references["phi3"].normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    for name, parts in TIKTOKEN.items():
        references[name] = Tokenizer(models.BPE(vocab, merges, ignore_merges=True))
        references[name].pre_tokenizer = pre_tokenizers.Sequence(
            [
                pre_tokenizers.Split(Regex("|".join(parts)), "isolated"),
                pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
            ]
        )
    cases = []
    for name, tokenizer in references.items():
        strips = SPECIAL[1:] if name == "phi3" else []
        tokenizer.add_special_tokens([AddedToken(t, rstrip=t in strips, normalized=False) for t in SPECIAL])
        # Only at the start of a text do sentencepiece and transformers disagree about a space.
        for text in (text.lstrip() for text in FAMILY_TEXTS):
            cases.append({"name": name, "text": text, "ids": tokenizer.encode(text, add_special_tokens=False).ids})
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_tokenize", type=Path)
    program = parser.parse_args().llama_tokenize
    vocab, merges = train_byte_level()
    spm = train_sentencepiece()
    references = {
        name: save_folder(name, tokenizer, settings)
        for name, (tokenizer, settings) in json_tokenizers(vocab, merges, spm).items()
    }
    expected = {
        "texts": TEXTS,
        "added": ADDED,
        "chats": CHATS,
        "spelt": SPELT,
        "transformers": {name: ask_transformers(each) for name, each in references.items()},
        "sentencepiece": [spm.encode(text, add_bos=True) for text in [*TEXTS, "a<s>b</s>"]],
        "llama.cpp": gguf_cases(program, vocab, merges, spm),
        "families": family_cases(vocab, merges, spm),
        "messages": MESSAGES,
        "tools": TOOLS,
        "templates": [render(references["digits"], template) for template in TEMPLATES],
    }
    write_json(OUT / "expected.json", expected)


if __name__ == "__main__":
    main()
