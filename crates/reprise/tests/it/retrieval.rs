//! Embedders and rerankers: against sentence-transformers, with `==`, and with wrong input.

use std::fs;
use std::path::Path;

use reprise::{
    ChatRequest, ContextOptions, EmbedRequest, Embeddings, Engine, EngineOptions, Error,
    GenerateOptions, KvType, Message, Model, Ranking, Request, RerankRequest, Speculation,
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::*;

const EMBEDDERS: [&str; 7] = [
    "bert",
    "bert-modules",
    "roberta",
    "nomic_bert",
    "modernbert",
    "embeddinggemma",
    "qwen3-embedding",
];
const RERANKERS: [&str; 5] = [
    "bert-ranker",
    "xlm-roberta-ranker",
    "modernbert-ranker",
    "qwen3-reranker",
    "qwen3-logit-score",
];

#[derive(Deserialize)]
struct Inputs {
    query: String,
    instruction: String,
    texts: Vec<String>,
}

fn read<T: serde::de::DeserializeOwned>(name: &str) -> T {
    serde_json::from_slice(&fs::read(fixture("retrieval").join(name)).unwrap()).unwrap()
}

fn inputs() -> Inputs {
    read("texts.json")
}

fn tiny(name: &str) -> Model {
    load(&format!("retrieval/{name}"))
}

fn start(model: &Model) -> Engine {
    engine(model, ContextOptions::default())
}

fn truncating(texts: &[String]) -> EmbedRequest {
    with(EmbedRequest::new(texts.to_vec()), |request| request.truncate = true)
}

fn embed(engine: &Engine, request: &EmbedRequest) -> Embeddings {
    engine.embed(request).unwrap().wait().unwrap()
}

fn rerank(engine: &Engine, request: &RerankRequest) -> Ranking {
    engine.rerank(request).unwrap().wait().unwrap()
}

/// A row for each text: its vector, or its score's logit.
fn results(engine: &Engine, texts: &[String], is_prompted: bool) -> Vec<Vec<f64>> {
    let Inputs { query, instruction, .. } = inputs();
    if !engine.model().info().reranks {
        let request =
            with(truncating(texts), |it| it.prompt_name = is_prompted.then(|| "query".into()));
        let widen = |vector: Vec<f32>| vector.into_iter().map(f64::from).collect();
        return embed(engine, &request).vectors.into_iter().map(widen).collect();
    }
    let mut request = RerankRequest::new(query, texts);
    (request.truncate, request.instruction) = (true, is_prompted.then_some(instruction));
    let mut results = rerank(engine, &request).results;
    assert!(results.is_sorted_by(|a, b| a.score >= b.score));
    results.sort_by_key(|result| result.index);
    results.into_iter().map(|result| vec![logit(result.score)]).collect()
}

fn logit(score: f64) -> f64 {
    (score / (1.0 - score)).ln()
}

/// The largest distance from the `expected` results, which may have only the start of each vector.
fn error(model: &Model, expected: &Value) -> f64 {
    let (engine, mut worst) = (start(model), 0.0_f64);
    for (key, rows) in expected.as_object().unwrap() {
        let found = results(&engine, &inputs().texts, key == "prompted");
        assert_eq!(found.len(), rows.as_array().unwrap().len());
        for (found, row) in found.iter().zip(rows.as_array().unwrap()) {
            let row = row
                .as_f64()
                .map_or_else(|| Vec::deserialize(row).unwrap(), |score| vec![logit(score)]);
            assert!(row.len() == found.len() || found.len() > 100);
            worst = found.iter().zip(row).fold(worst, |worst, (a, b)| worst.max((a - b).abs()));
        }
    }
    worst
}

#[track_caller]
fn assert_matches(path: &Path, name: &str, encoder_tolerance: f64) {
    let error = error(&try_load(path).unwrap(), &read(&format!("{name}/expected.json")));
    // A decoder rounds K and V to f16.
    let tolerance =
        if name.starts_with("qwen3") { encoder_tolerance.max(4e-3) } else { encoder_tolerance };
    assert!(error < tolerance, "{} is off by {error}", path.display());
}

#[test]
fn every_family_matches_sentence_transformers_from_both_formats() {
    for name in EMBEDDERS.into_iter().chain(RERANKERS) {
        let folder = fixture("retrieval").join(name);
        assert_matches(&folder, name, 3e-5);
        if folder.join("model.gguf").exists() && name != "bert-ranker" {
            let mut expected: Value = read(&format!("{name}/expected.json"));
            // llama.cpp's files have no prompts.
            if EMBEDDERS.contains(&name) {
                expected.as_object_mut().unwrap().remove("prompted");
            }
            let error = error(&try_load(folder.join("model.gguf")).unwrap(), &expected);
            assert!(
                error < if name.starts_with("qwen3") { 4e-3 } else { 3e-5 },
                "{name} is off by {error}"
            );
        }
    }
}

#[test]
fn a_quantised_file_keeps_all_that_its_folder_says() {
    let out = tempfile::tempdir().unwrap();
    for name in EMBEDDERS.into_iter().chain(RERANKERS) {
        let file = out.path().join("model.gguf");
        Model::loader(fixture(&format!("retrieval/{name}:Q8_0"))).threads(1).save(&file).unwrap();
        // Eight bits move the results of such narrow models by a few hundredths of their size, in llama.cpp too.
        let is_normalised = EMBEDDERS.contains(&name) && name != "bert-modules";
        assert_matches(&file, name, if is_normalised { 0.04 } else { 0.25 });
        assert_eq!(start(&try_load(&file).unwrap()).limit(), start(&tiny(name)).limit());
    }
}

#[test]
fn a_file_with_the_first_version_of_the_pooler_opens() {
    assert_matches(&fixture("retrieval/pooler-version-1.gguf"), "bert-modules", 0.25);
}

fn assert_real_models_match(names: [&str; 2]) {
    let expected: Value = read("real.json");
    for name in names {
        let error = error(&try_load(name).unwrap(), &expected[name]);
        assert!(error < 1e-4, "{name} is off by {error}");
    }
}

#[test]
fn real_models_match_sentence_transformers() {
    assert_real_models_match([
        "sentence-transformers/all-MiniLM-L6-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    ]);
}

#[test]
#[ignore = "downloads 600 MB; tests/run --all runs it"]
fn larger_real_models_match_sentence_transformers() {
    assert_real_models_match([
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
    ]);
}

#[test]
fn a_result_has_the_same_bits_in_any_batch_on_any_threads_and_instruction_set() {
    let texts = inputs().texts;
    for name in
        ["bert", "modernbert", "embeddinggemma", "qwen3-embedding", "bert-ranker", "qwen3-reranker"]
    {
        let expected = results(&start(&tiny(name)), &texts, false);
        let loader = || Model::loader(fixture("retrieval").join(name));
        for (loader, batch) in
            [(loader().threads(3), 40), (loader().threads(1).isa("scalar"), 1000)]
        {
            let model = loader.load().unwrap();
            let options = with(ContextOptions::default(), |it| it.batch_size = Some(batch));
            let reversed = Vec::from_iter(texts.iter().rev().cloned());
            let together = results(&engine(&model, options.clone()), &reversed, false);
            assert!(together.iter().rev().eq(&expected), "{name} differs in steps of {batch}");
            let engine = engine(&model, options);
            assert!(
                texts.chunks(1).flat_map(|text| results(&engine, text, false)).eq(expected.clone())
            );
        }
    }
}

#[test]
fn a_text_is_computed_once_for_each_scope() {
    for name in ["bert", "qwen3-embedding"] {
        let engine = start(&tiny(name));
        let mut request = EmbedRequest::new(["The ferry leaves at dawn."; 3]);
        let first = embed(&engine, &request);
        assert_eq!(first.usage.cached, first.usage.tokens / 3 * 2);
        let again = embed(&engine, &request);
        assert_eq!((again.usage.cached, &again.vectors), (again.usage.tokens, &first.vectors));
        request.scope = 1;
        assert_eq!(embed(&engine, &request), first);
    }
}

#[test]
fn the_cache_keeps_to_its_size_and_evicts_the_oldest() {
    let engine =
        engine(&tiny("bert"), with(ContextOptions::default(), |it| it.cache_size = Some(4000)));
    let cached =
        |number: usize| embed(&engine, &EmbedRequest::new([number.to_string()])).usage.cached;
    assert!((0..100).all(|number| cached(number) == 0));
    assert!(cached(99) > 0 && cached(0) == 0);
    assert!((1..=4000).contains(&engine.stats().cache_bytes));
}

#[test]
fn a_decoder_computes_the_query_once() {
    let (engine, query) = (start(&tiny("qwen3-reranker")), "When does the ferry leave? ".repeat(4));
    let alone = rerank(&start(engine.model()), &RerankRequest::new(&query, ["a"])).usage.tokens;
    let usage = rerank(&engine, &RerankRequest::new(&query, ["a", "b", "c", "d"])).usage;
    // Only the document and the end of the question are left, which are about thirty tokens.
    assert!(alone > 200 && usage.tokens - usage.cached < alone + 3 * 35, "{alone}, {usage:?}");
}

#[test]
fn a_large_request_holds_up_no_query_and_can_be_cancelled() {
    for (name, words) in [("bert", 40), ("bert", 300), ("qwen3-embedding", 90)] {
        let engine = start(&tiny(name));
        let texts = (0..20_000_u32).map(|it| {
            [vec![5 + it % 100, 5 + it / 100 % 100, 5 + it / 10_000], vec![7; words]].concat()
        });
        let large = engine.embed(&EmbedRequest::new(texts)).unwrap();
        embed(&engine, &EmbedRequest::new(["ferry"]));
        let before_the_answer = engine.stats().computed_tokens;
        assert!(before_the_answer < 2_000 * words as u64, "{name}: {before_the_answer}");
        drop(large);
        embed(&engine, &EmbedRequest::new(["gulls"]));
        while engine.stats().waiting + engine.stats().running > 0 {
            std::thread::yield_now();
        }
        assert!(
            engine.stats().computed_tokens < 10_000 * words as u64,
            "{name}: {:?}",
            engine.stats()
        );
    }
}

#[test]
fn dropping_the_engine_ends_its_requests() {
    for name in ["bert", "qwen3-embedding"] {
        let engine = start(&tiny(name));
        let texts = (0..10_000).map(|it| [vec![5 + it % 100, 5 + it / 100], vec![7; 300]].concat());
        let pending = engine.embed(&EmbedRequest::new(texts)).unwrap();
        drop(engine);
        assert!(matches!(pending.wait(), Err(Error::Stopped)));
    }
}

#[test]
fn a_long_input_is_refused_by_its_index_or_cut_and_reported() {
    let (engine, texts) = (start(&tiny("bert")), inputs().texts);
    let tokens = engine.model().tokenizer().encode(&texts[6]).unwrap();
    let words = ["input[6]", &tokens.len().to_string(), "320", "truncation"];
    assert_refused(engine.embed(&EmbedRequest::new(texts.clone())), &words);
    let cut = embed(&engine, &truncating(&texts));
    assert_eq!(cut.usage.truncated, [6]);

    // Only its beginning is read, so it may be longer than a tokenizer takes.
    let huge = [texts[6].clone() + &" and so on".repeat(2_000_000)];
    assert_eq!(embed(&engine, &truncating(&huge)).vectors[0], cut.vectors[6]);
    assert_refused(engine.embed(&EmbedRequest::new(huge)), &["input[0]", "320"]);
    let ids = with(EmbedRequest::new([tokens]), |request| request.truncate = true);
    assert_eq!(embed(&engine, &ids).vectors[0], cut.vectors[6]);

    for name in ["bert-ranker", "qwen3-reranker"] {
        let (engine, mut request) =
            (start(&tiny(name)), RerankRequest::new("ferry", ["ferry", &texts[6]]));
        assert_refused(engine.rerank(&request), &["documents[1]", &engine.limit().to_string()]);
        request.max_tokens_per_doc =
            Some(engine.model().tokenizer().encode_plain(" ferry").unwrap().len());
        request.documents[1] = "ferry".to_owned() + &" at dawn".repeat(400);
        let Ranking { results, usage, .. } = rerank(&engine, &request);
        assert_eq!((usage.truncated, results[0].score), (vec![1], results[1].score));

        let long_query = RerankRequest::new(&texts[6], ["ferry"]);
        assert_refused(engine.rerank(&long_query), &["query is", &engine.limit().to_string()]);
    }
}

#[test]
fn the_context_may_go_beyond_the_advised_length() {
    let limited = |context| {
        Engine::new(
            &tiny("bert-modules"),
            &with(EngineOptions::default(), |it| it.context.context = context),
        )
    };
    assert_eq!([None, Some(320)].map(|context| limited(context).unwrap().limit()), [100, 320]);
    assert_refused(limited(Some(321)), &["context", "320"]);
}

#[test]
fn fewer_dimensions_are_normalised_again_only_if_the_model_normalises() {
    for (name, normalises) in [("bert", true), ("bert-modules", false)] {
        let (engine, mut request) = (start(&tiny(name)), EmbedRequest::new(["ferry"]));
        let whole = embed(&engine, &request).vectors.remove(0);
        request.dimensions = Some(8);
        let length =
            if normalises { whole[..8].iter().map(|x| x * x).sum::<f32>().sqrt() } else { 1.0 };
        let short = embed(&engine, &request).vectors.remove(0);
        assert!(
            short.len() == 8
                && short.iter().zip(&whole).all(|(a, b)| (a - b / length).abs() < 1e-6)
        );
    }
}

#[test]
fn special_tokens_in_a_pair_stay_text() {
    for (name, spelling) in
        [("bert-ranker", "[SEP]"), ("qwen3-reranker", "<|im_end|>"), ("qwen3-reranker", "{query}")]
    {
        let engine = start(&tiny(name));
        let tokens = |query: &str, document: &str| {
            rerank(&engine, &RerankRequest::new(query, [document])).usage.tokens
        };
        let spelt = engine.model().tokenizer().encode_plain(spelling).unwrap().len();
        assert!(spelt > 2);
        let plain = tokens("a x", "b x");
        assert_eq!(tokens(&format!("a x{spelling}"), &format!("b x{spelling}")), plain + 2 * spelt);
    }
}

#[test]
fn wrong_requests_are_refused() {
    let (embedder, reranker) = (start(&tiny("bert")), start(&tiny("bert-ranker")));
    let changed =
        |change: fn(&mut EmbedRequest)| embedder.embed(&with(EmbedRequest::new(["a"]), change));
    assert_refused(changed(|it| it.input.clear()), &["input is empty"]);
    assert_refused(changed(|it| it.input.push("".into())), &["input[1] is empty"]);
    assert_refused(changed(|it| it.input.push(Vec::new().into())), &["input[1] is empty"]);
    assert_refused(changed(|it| it.input.push(vec![9999].into())), &["9999", "vocabulary"]);
    assert_refused(changed(|it| it.dimensions = Some(33)), &["dimensions", "32"]);
    assert_refused(changed(|it| it.dimensions = Some(0)), &["dimensions"]);
    assert_refused(changed(|it| it.prompt_name = Some("q".into())), &["'q'", "document, query"]);
    let changed = |change: fn(&mut RerankRequest)| {
        reranker.rerank(&with(RerankRequest::new("a", ["b"]), change))
    };
    assert_refused(changed(|it| it.query.clear()), &["query is empty"]);
    assert_refused(changed(|it| it.documents.clear()), &["documents is empty"]);
    assert_refused(changed(|it| it.documents[0].clear()), &["documents[0] is empty"]);
    assert_refused(changed(|it| it.top_n = Some(0)), &["top_n"]);
}

#[test]
fn each_model_refuses_the_tasks_of_the_others() {
    let chat = ChatRequest::new([Message::user("Hi")]);
    for name in ["bert", "qwen3-embedding", "bert-ranker", "qwen3-reranker/model.gguf"] {
        let (model, engine) = (tiny(name), start(&tiny(name)));
        let words = ["cannot generate", "chat model"];
        assert_refused(engine.chat(&chat).map(drop), &words);
        assert_refused(
            engine.submit(Request::new(vec![5], GenerateOptions::default())).map(drop),
            &words,
        );
        assert_refused(model.context(), &words);
        assert_refused(
            reprise::Context::new(&load("llama"), &speculating(Speculation::Draft(model))),
            &words,
        );
    }
    let (embedding, reranking) = (EmbedRequest::new(["a"]), RerankRequest::new("a", ["b"]));
    assert_refused(start(&load("llama")).embed(&embedding), &["generates text", "an embedder"]);
    assert_refused(start(&tiny("bert-ranker")).embed(&embedding), &["reranks", "an embedder"]);
    assert_refused(start(&tiny("bert")).rerank(&reranking), &["gives embeddings", "a reranker"]);
    let with_head = tiny("qwen3-embedding/model.gguf");
    assert_refused(start(&with_head).chat(&chat).map(drop), &["cannot chat", "chat model"]);
    assert_eq!(logits(&mut fresh(&with_head, &[5, 6])).len(), with_head.info().vocab_size);
    // A language model that reranks goes on being one.
    assert_eq!(
        logits(&mut fresh(&tiny("qwen3-reranker"), &[5, 6])).len(),
        tiny("qwen3-reranker").info().vocab_size
    );
}

#[test]
fn options_that_an_encoder_has_no_use_for_are_refused() {
    let loader = || Model::loader(fixture("retrieval/bert")).threads(1);
    assert_refused(loader().kv(KvType::Q8_0).load(), &["kv", "encoder"]);
    let options = with(EngineOptions::default(), |it| it.disk_cache = Some(("kv".into(), 1 << 20)));
    assert_refused(Engine::new(&tiny("bert"), &options), &["disk_cache"]);
}

#[test]
fn encoders_run_on_a_gpu_with_the_same_bits_in_any_batch() {
    for name in ["bert-ranker", "roberta", "nomic_bert", "modernbert", "embeddinggemma"] {
        let model = on_gpu(&format!("retrieval/{name}"));
        let error = error(&model, &read(&format!("{name}/expected.json")));
        assert!(error < 1e-4, "{name} is off by {error}");
        let small = engine(&model, with(ContextOptions::default(), |it| it.batch_size = Some(16)));
        assert!(
            results(&small, &inputs().texts, false)
                == results(&start(&model), &inputs().texts, false),
            "{name}"
        );
    }
}

#[test]
fn a_decoder_embeds_on_a_gpu() {
    let expected = read("qwen3-embedding/expected.json");
    assert!(error(&on_gpu("retrieval/qwen3-embedding"), &expected) < 4e-3);
}

#[test]
fn a_file_that_lacks_a_part_of_its_head_is_refused() {
    assert_refused(
        try_load(fixture("retrieval/bert-ranker/model.gguf")),
        &["pooler.dense", "safetensors"],
    );
    for (name, tensor) in
        [("embeddinggemma", "dense_3.weight"), ("modernbert-ranker", "cls.norm.weight")]
    {
        let folder = Folder::copy_of(&format!("retrieval/{name}"));
        overwrite(&folder, "model.gguf", tensor.as_bytes(), b"x");
        assert_refused(try_load(folder.path("model.gguf")), &["head lacks", tensor]);
    }
}

/// Writes `new` over the bytes that begin where `old` does.
fn overwrite(folder: &Folder, file: &str, old: &[u8], new: &[u8]) {
    folder.edit_bytes(file, |bytes| {
        let at = bytes.windows(old.len()).position(|it| it == old).unwrap();
        bytes[at..][..new.len()].copy_from_slice(new);
    });
}

#[test]
fn a_head_whose_one_row_is_stored_as_a_vector_opens() {
    let folder = Folder::copy_of("retrieval/bert-ranker");
    overwrite(&folder, "model.safetensors", b"[1,32]", b"  [32]");
    assert_matches(&folder.path(""), "bert-ranker", 3e-5);
}

#[test]
fn a_cross_encoder_without_any_head_is_no_embedder() {
    let folder = Folder::copy_of("retrieval/xlm-roberta-ranker");
    (0..4).for_each(|_| overwrite(&folder, "model.gguf", b"\0cls.", b"\0old."));
    assert_refused(try_load(folder.path("model.gguf")), &["head lacks"]);
}

#[test]
fn an_early_file_of_qwen3_embedding_is_known_by_its_name() {
    let folder = Folder::copy_of("retrieval/qwen3-embedding");
    // Each key is followed by its type, which is 4 for u32, and by its value.
    overwrite(&folder, "model.gguf", b"pooling_type", b"pooling_type\x04\0\0\0\0");
    overwrite(&folder, "model.gguf", b"eos_token_id", b"eos_token_id\x04\0\0\0\x02");
    overwrite(&folder, "model.gguf", b"add_eos_token", b"add_xyz_token");
    let path = folder.path("Qwen3-Embedding-f16.gguf");
    fs::rename(folder.path("model.gguf"), &path).unwrap();
    let expected: Value = read("qwen3-embedding/expected.json");
    assert!(error(&try_load(path).unwrap(), &json!({ "plain": expected["plain"] })) < 4e-3);
}

#[test]
fn xlm_roberta_splits_words_as_transformers_does_whatever_its_file_says() {
    let folder = Folder::copy_of("retrieval/xlm-roberta-ranker");
    let published = json!({ "type": "Metaspace", "replacement": "▁", "add_prefix_space": true });
    folder.set("tokenizer.json", json!({ "pre_tokenizer": published }));
    let tokenizer = Model::loader(folder.path("")).load_tokenizer().unwrap();
    assert_eq!(tokenizer.encode(" The  ferry\n").unwrap(), tokenizer.encode("The ferry").unwrap());
}

#[test]
fn settings_that_would_change_the_numbers_are_refused() {
    for (name, file, settings, word) in [
        ("bert", "config.json", json!({"position_embedding_type": "alibi"}), "alibi"),
        ("bert", "config.json", json!({"hidden_act": "relu"}), "hidden_act"),
        ("bert", "config.json", json!({"max_position_embeddings": 300}), "shape"),
        ("bert", "1_Pooling/config.json", json!({"pooling_mode": "median"}), "pooling_mode"),
        (
            "bert",
            "config_sentence_transformers.json",
            json!({"model_type": "SparseEncoder"}),
            "SparseEncoder",
        ),
        (
            "bert",
            "config_sentence_transformers.json",
            json!({"model_type": "CrossEncoder"}),
            "head lacks",
        ),
        (
            "bert",
            "config_sentence_transformers.json",
            json!({"default_prompt_name": "x"}),
            "default_prompt_name",
        ),
        ("bert", "config_sentence_transformers.json", json!({"truncate_dim": 8}), "truncate_dim"),
        ("bert-modules", "1_Pooling/config.json", json!({"pooling_mode": "mean"}), "shape"),
        ("bert-modules", "2_Dense/config.json", json!({"use_residual": true}), "use_residual"),
        ("nomic_bert", "config.json", json!({"prenorm": true}), "prenorm"),
    ] {
        assert_refused(
            Folder::copy_of(&format!("retrieval/{name}")).set(file, settings).load(),
            &[word],
        );
    }
    let folder = Folder::copy_of("retrieval/bert");
    folder.edit("modules.json", |it| it[2]["type"] = "pylate.models.Dense.Dense".into());
    assert_refused(folder.load(), &["pylate"]);
    folder.edit("modules.json", |it| it[1]["path"] = "../1_Pooling".into());
    assert_refused(folder.load(), &["outside"]);
}

#[test]
fn a_decoder_whose_pooling_is_not_supported_still_generates_and_says_why() {
    let folder = Folder::copy_of("retrieval/qwen3-logit-score");
    folder.edit("modules.json", |it| it[1]["type"] = "custom.Head".into());
    let model = folder.load().unwrap();
    assert!(model.context().is_ok());
    assert_refused(start(&model).rerank(&RerankRequest::new("a", ["b"])), &["custom.Head"]);
}

#[test]
fn a_damaged_normalizer_is_refused_or_harmless() {
    let folder = Folder::copy_of("retrieval/xlm-roberta-ranker");
    let whole = fs::read_to_string(folder.path("tokenizer.json")).unwrap();
    let first = whole.find("precompiled_charsmap").unwrap() + r#"precompiled_charsmap": ""#.len();
    let (len, mut random, mut refused) = (whole[first..].find('"').unwrap(), Random(1), 0);
    for _ in 0..60 {
        let (mut damaged, at) = (whole.clone(), first + random.below(len - 8));
        damaged.replace_range(at..at + 4, ["////", "AAAA", "gQ8A"][random.below(3)]);
        fs::write(folder.path("tokenizer.json"), damaged).unwrap();
        match Model::loader(folder.path("")).load_tokenizer() {
            Ok(tokenizer) => {
                inputs().texts.iter().for_each(|text| drop(tokenizer.encode(text).unwrap()))
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 0);
}
