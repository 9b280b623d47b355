#!/usr/bin/env python3
"""Write tiny random embedders and rerankers, with the results that sentence-transformers gives for them.

usage: tiny_retrievers.py OUT LLAMA_CPP_SOURCE [NAME...]

Each OUT/<name>/ is a folder as its family publishes them, with expected.json, and mostly with GGUF from llama.cpp's
converter. OUT/texts.json has the inputs. Every parameter is random, so a part that an engine leaves out shows.
The name `real` writes OUT/real.json instead: the start of each result of four models from the hub.
Needs torch, transformers, sentence-transformers, sentencepiece and protobuf.
"""

import io
import json
import logging
import runpy
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers as tf
from safetensors.torch import save_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentencepiece import sentencepiece_model_pb2
from tiny_models import convert_apart
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

Json = dict[str, Any]

VOCAB, HIDDEN, POSITIONS = 352, 32, 320
PROSE = (
    "The ferry leaves the harbour at dawn, and the gulls follow it out past the lighthouse. In winter the crossing "
    "takes an hour longer, because the captain keeps close to the shore. Tickets are sold on board; bicycles go free. "
    "Yes, there is a café on the upper deck, but no, it doesn't open before eight."
)
QUERY = "When does the ferry leave?"
TEXTS = [
    "The ferry leaves at dawn.",
    "x",
    "Ça coûte 12,50 € — naïve CAFÉ, ﬁne Ａ",
    "東京の天気 🦉 tabs\tand\r\nline  ends\x07",
    "unbreakable-" + "z" * 101,
    PROSE,
    # Too long for every model, so it is cut.
    " ".join([PROSE] * 5),
]
REAL_RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
REAL_EMBEDDERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
]
INSTRUCTION = "Find the timetable"
QWEN_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
QWEN_START = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct "
    'provided. Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
QWEN_END = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
PAIR_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ '\\n' if not loop.last }}{% endfor %}"
    "<|im_end|>{% if add_generation_prompt %}<|im_start|>answer{% endif %}"
)


def word_piece(is_lower: bool = True) -> Any:
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    words = sorted({word.strip(".,;") for word in (PROSE.lower() + " " + PROSE).split()})
    letters = [*"abcdefghijklmnopqrstuvwxyzACEFTÇé0123456789"]
    pieces = [*special, *letters, *(f"##{it}" for it in [*letters, "er", "es", "able"]), *".,;?-'—東の", *words]
    return tf.BertTokenizer({piece: i for i, piece in enumerate(dict.fromkeys(pieces))}, do_lower_case=is_lower)


def byte_level(special: list[str], single: str, pair: str | None = None, **named: str) -> Any:
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=VOCAB, special_tokens=special, initial_alphabet=alphabet)
    inner.train_from_iterator([PROSE] + ["yes", "no"] * 20, trainer)
    ids = [(token, inner.token_to_id(token)) for token in special]
    inner.post_processor = processors.TemplateProcessing(single=single, pair=pair, special_tokens=ids)
    return tf.PreTrainedTokenizerFast(tokenizer_object=inner, **named)


def roberta_tokenizer() -> Any:
    special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer = byte_level(special, "$A", bos_token="<s>", eos_token="</s>", sep_token="</s>", pad_token="<pad>")
    tokenizer.backend_tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return tokenizer


def modern_tokenizer() -> Any:
    named = {"cls_token": "[CLS]", "sep_token": "[SEP]", "pad_token": "[PAD]"}
    tokenizer = byte_level(["[PAD]", "[CLS]", "[SEP]"], "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", **named)
    tokenizer.backend_tokenizer.normalizer = normalizers.NFC()
    return tokenizer


def gemma_tokenizer() -> Any:
    named = {"bos_token": "<bos>", "eos_token": "<eos>", "pad_token": "<pad>"}
    return byte_level(["<pad>", "<eos>", "<bos>"], "<bos> $A <eos>", **named)


def qwen_tokenizer(single: str = "$A") -> Any:
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"]
    return byte_level(special, single, eos_token=special[0], pad_token=special[0])


def unigram() -> Any:
    """As XLM-RoBERTa's, with a few rules for normalising that SentencePiece compiles."""
    rules = {"ﬁ": "fi", "Ａ": "A", "\t": " ", "\n": " ", "\r": " ", "\x07": "", "—": "-"}
    with tempfile.NamedTemporaryFile("w", suffix=".tsv") as table:
        for rule in rules.items():
            print(*(" ".join(f"{ord(letter):X}" for letter in side) for side in rule), sep="\t", file=table, flush=True)
        trained = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([*PROSE.split(". "), QUERY, TEXTS[2]]),
            model_writer=trained,
            vocab_size=200,
            hard_vocab_limit=False,
            normalization_rule_tsv=table.name,
            minloglevel=2,
        )
    model = sentencepiece_model_pb2.ModelProto.FromString(trained.getvalue())
    pieces = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>"]]
    pieces += [(piece.piece, piece.score) for piece in model.pieces[3:]] + [("<mask>", 0.0)]
    return tf.XLMRobertaTokenizer(pieces, _spm_precompiled_charsmap=model.normalizer_spec.precompiled_charsmap)


@dataclass
class Recipe:
    """`modules` follow the network, each with its config. `files` are further JSON files."""

    architecture: str
    tokenizer: Callable[[], Any]
    config: Json = field(default_factory=dict)
    modules: list[tuple[str, Json]] = field(default_factory=list)
    files: dict[str, Json] = field(default_factory=dict)
    pre_tokenizer: str | None = "gpt-2"  # llama.cpp's name for it, or None for no GGUF file

    @property
    def reranks(self) -> bool:
        return self.architecture.endswith(("Classification", "CausalLM"))


def pooling(*flags: str, **rest: Any) -> tuple[str, Json]:
    return "Pooling", {"word_embedding_dimension": HIDDEN, **{f"pooling_mode_{it}": True for it in flags}, **rest}


def dense(inputs: int, outputs: int, bias: bool, activation: str) -> tuple[str, Json]:
    return "Dense", {"in_features": inputs, "out_features": outputs, "bias": bias, "activation_function": activation}


NORMALIZE: tuple[str, Json] = ("Normalize", {})
IDENTITY = "torch.nn.modules.linear.Identity"
PROMPTS = {"config_sentence_transformers.json": {"prompts": {"query": "query: ", "document": ""}}}
ONE_LABEL = {"id2label": {0: "LABEL_0"}}
ROBERTA = {"max_position_embeddings": POSITIONS + 2, "type_vocab_size": 1, "pad_token_id": 1, "layer_norm_eps": 1e-5}
MODERN = {"num_hidden_layers": 4, "local_attention": 12, "global_attn_every_n_layers": 3, "pad_token_id": 0} | {
    f"{role}_token_id": token for role, token in [("bos", 1), ("cls", 1), ("eos", 2), ("sep", 2)]
}
QWEN = {"head_dim": 16, "num_key_value_heads": 1, "tie_word_embeddings": False}
# Nomic's own names, which its configs have beside transformers'.
NOMIC = {
    "n_embd": HIDDEN, "n_inner": 64, "n_layer": 2, "n_head": 2, "n_positions": 8192, "rotary_emb_base": 1000,
    "activation_function": "swiglu", "causal": False, "prenorm": False, "qkv_proj_bias": False, "mlp_fc1_bias": False,
    "mlp_fc2_bias": False, "rotary_emb_fraction": 1.0, "rotary_emb_interleaved": False, "rotary_emb_scale_base": None,
}  # fmt: skip

RECIPES = {
    "bert": Recipe("BertModel", word_piece, {}, [pooling("mean_tokens"), NORMALIZE], PROMPTS),
    "bert-modules": Recipe(
        "BertModel",
        lambda: word_piece(is_lower=False),
        {"hidden_act": "gelu_new"},
        [
            pooling("cls_token", "max_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", include_prompt=False),
            dense(4 * HIDDEN, 20, True, "torch.nn.modules.activation.Tanh"),
            ("LayerNorm", {"dimension": 20}),
        ],
        {
            "sentence_bert_config.json": {"max_seq_length": 100, "do_lower_case": True},
            "config_sentence_transformers.json": {
                "prompts": {"query": "the query: ", "document": "the text: "},
                "default_prompt_name": "document",
            },
        },
        pre_tokenizer=None,
    ),
    "bert-ranker": Recipe("BertForSequenceClassification", word_piece, ONE_LABEL),
    "roberta": Recipe("RobertaModel", roberta_tokenizer, ROBERTA, [pooling("cls_token"), NORMALIZE]),
    "xlm-roberta-ranker": Recipe("XLMRobertaForSequenceClassification", unigram, ROBERTA | ONE_LABEL),
    "nomic_bert": Recipe("NomicBertModel", word_piece, NOMIC, [pooling("mean_tokens"), NORMALIZE]),
    "modernbert": Recipe(
        "ModernBertModel", modern_tokenizer, MODERN, [pooling("mean_tokens"), NORMALIZE], pre_tokenizer="modern-bert"
    ),
    "modernbert-ranker": Recipe(
        "ModernBertForSequenceClassification",
        modern_tokenizer,
        MODERN | ONE_LABEL | {"classifier_pooling": "mean", "hidden_activation": "silu"},
        pre_tokenizer="modern-bert",
    ),
    "embeddinggemma": Recipe(
        "Gemma3TextModel",
        gemma_tokenizer,
        {"use_bidirectional_attention": True, "sliding_window": 20, "num_hidden_layers": 6}
        | {"num_key_value_heads": 1, "head_dim": 16, "query_pre_attn_scalar": 16},
        [pooling("mean_tokens"), dense(HIDDEN, 64, False, IDENTITY), dense(64, HIDDEN, False, IDENTITY), NORMALIZE],
        PROMPTS,
    ),
    "qwen3-embedding": Recipe(
        "Qwen3Model", lambda: qwen_tokenizer("$A <|endoftext|>"), QWEN, [pooling("lasttoken"), NORMALIZE], PROMPTS
    ),
    # As it was first published: only its name tells what it is for.
    "qwen3-reranker": Recipe("Qwen3ForCausalLM", qwen_tokenizer, QWEN | {"max_position_embeddings": 2 * POSITIONS}),
    "qwen3-logit-score": Recipe("Qwen3ForCausalLM", qwen_tokenizer, QWEN, pre_tokenizer=None),
}


def randomise(module: torch.nn.Module) -> None:
    for name, p in module.named_parameters():
        if p.dim() == 1:
            # The converter adds one to Gemma's norms in f16, which must not round them.
            p.add_((torch.randn_like(p) * 0.3 * 256).round() / 256)
        else:
            p.copy_(torch.randn_like(p) * (1.0 if "embed" in name else 1.3 / p.shape[-1] ** 0.5))
        p.copy_(p.half())


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n")


def write_modules(folder: Path, modules: list[tuple[str, Json]]) -> None:
    listed = [{"idx": 0, "name": "0", "path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (kind, config) in enumerate(modules, 1):
        path = f"{index}_{kind}"
        listed.append({"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"})
        if config:
            write_json(folder / path / "config.json", config)
        weights = torch.nn.Module()
        if kind == "Dense":
            weights.linear = torch.nn.Linear(config["in_features"], config["out_features"], config["bias"])
        elif kind == "LayerNorm":
            weights.norm = torch.nn.LayerNorm(config["dimension"])
        randomise(weights)
        if tensors := weights.state_dict():
            save_file(tensors, folder / path / "model.safetensors")
    write_json(folder / "modules.json", listed)


def write(folder: Path, recipe: Recipe) -> None:
    model_class, tokenizer = getattr(tf, recipe.architecture), recipe.tokenizer()
    sizes = {"hidden_size": HIDDEN, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": POSITIONS}
    model = model_class(model_class.config_class(**sizes | recipe.config))
    randomise(model)
    model.half().save_pretrained(folder)
    tokenizer.model_max_length = POSITIONS * (2 if folder.name == "qwen3-reranker" else 1)
    if folder.name == "qwen3-logit-score":
        tokenizer.chat_template = PAIR_TEMPLATE
    tokenizer.save_pretrained(folder)
    if recipe.modules:
        write_modules(folder, recipe.modules)
    if folder.name == "qwen3-logit-score":
        saved = CrossEncoder(str(folder), prompts={"web": "Search the web"}, default_prompt_name="web")
        saved[0].processing_kwargs = {"chat_template": {"add_generation_prompt": True}}
        saved.save(str(folder), create_model_card=False)
    for name, contents in recipe.files.items():
        write_json(folder / name, contents)


def as_qwen_documents(folder: Path, instruction: str) -> list[float]:
    """Qwen3-Reranker's scores, by the steps of its model card."""
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    model = tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    start, end = tokenizer.encode(QWEN_START), tokenizer.encode(QWEN_END)
    room, scores = tokenizer.model_max_length - len(start) - len(end), []
    for text in TEXTS:
        middle = tokenizer.encode(f"<Instruct>: {instruction}\n<Query>: {QUERY}\n<Document>: {text}")[:room]
        logits = model(torch.tensor([start + middle + end])).logits[0, -1]
        scores.append(logits[tokenizer.convert_tokens_to_ids(["yes", "no"])].softmax(0)[0].item())
    return scores


def results(folder: Path, recipe: Recipe) -> Json:
    """For each text, without and with a prompt or an instruction."""
    options: Json = {"model_kwargs": {"dtype": torch.float32}}
    if folder.name == "qwen3-reranker":
        return {
            "plain": as_qwen_documents(folder, QWEN_INSTRUCTION),
            "prompted": as_qwen_documents(folder, INSTRUCTION),
        }
    if recipe.reranks:
        ranker = CrossEncoder(str(folder), activation_fn=torch.nn.Sigmoid(), **options)
        pairs = [(QUERY, text) for text in TEXTS]
        return {"plain": ranker.predict(pairs).tolist(), "prompted": ranker.predict(pairs, prompt=INSTRUCTION).tolist()}
    embedder = SentenceTransformer(str(folder), **options)
    names = {"plain": None} | ({"prompted": "query"} if embedder.prompts.get("query") else {})
    return {
        key: embedder.encode(TEXTS, prompt_name=name).astype(float).round(6).tolist() for key, name in names.items()
    }


def real_results() -> Json:
    ranker = CrossEncoder(REAL_RANKER, activation_fn=torch.nn.Sigmoid())
    found = {REAL_RANKER: {"plain": ranker.predict([(QUERY, text) for text in TEXTS]).tolist()}}
    for name in REAL_EMBEDDERS:
        found[name] = {"plain": SentenceTransformer(name).encode(TEXTS)[:, :24].astype(float).round(6).tolist()}
    return found


def convert(llama_cpp: str, folder: Path, recipe: Recipe) -> None:
    """Run llama.cpp's converter. It changes global state, so call this in a process of its own."""
    sys.path[:0] = [llama_cpp, llama_cpp + "/gguf-py"]
    from conversion import base

    # It knows pre-tokenizers by a hash of real vocabularies.
    base.TextModel.get_vocab_base_pre = lambda self, tokenizer: recipe.pre_tokenizer
    logging.disable(logging.WARNING)
    sys.argv[1:] = [str(folder), "--outfile", str(folder / "model.gguf"), "--outtype", "f16"]
    sys.argv.append("--sentence-transformers-dense-modules")
    runpy.run_path(llama_cpp + "/convert_hf_to_gguf.py", run_name="__main__")


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    out, llama_cpp = Path(sys.argv[1]), sys.argv[2]
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # a pool of threads would not survive the fork
    write_json(out / "texts.json", {"query": QUERY, "instruction": INSTRUCTION, "texts": TEXTS})
    for name in sys.argv[3:] or [*RECIPES, "real"]:
        if name == "real":
            write_json(out / "real.json", real_results())
            continue
        folder, recipe = out / name, RECIPES[name]
        torch.manual_seed(0)
        write(folder, recipe)
        write_json(folder / "expected.json", results(folder, recipe))
        if recipe.pre_tokenizer:
            convert_apart(name, convert, llama_cpp, folder, recipe)
        print(name, flush=True)


if __name__ == "__main__":
    main()
