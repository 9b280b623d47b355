//! `info`, `tokenize` and `bench`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{MODEL, Sandbox};

#[test]
fn info_agrees_with_the_config_in_both_formats() {
    let sandbox = Sandbox::new();
    let config = fs::read(format!("{MODEL}/config.json")).unwrap();
    let config: Value = serde_json::from_slice(&config).unwrap();
    for (model, format) in [("MODEL", "safetensors"), ("MODEL/model.gguf", "GGUF")] {
        let info = sandbox.run(&format!("info {model} --json")).json();
        assert_eq!(info["format"], format);
        assert_eq!(info["layers"], config["num_hidden_layers"]);
        assert_eq!(info["kv_heads"], config["num_key_value_heads"]);
        assert_eq!(info["max_context"], config["max_position_embeddings"]);
    }
    let table = sandbox.run("info MODEL --threads 3").ok().stdout;
    for row in ["vocabulary       320\n", "--temperature 0.8 ", "3 threads"] {
        assert!(table.contains(row), "{table}");
    }
}

#[test]
fn tokenize_shows_ids_and_pieces_without_weights() {
    let sandbox = Sandbox::new();
    for name in ["config.json", "tokenizer.json", "chat_template.jinja"] {
        fs::copy(format!("{MODEL}/{name}"), sandbox.path(name)).unwrap();
    }
    let table = sandbox.pipe("tokenize .", "H a\r\n").ok();
    assert_eq!(table.stdout, "42\t\"H\"\n261\t\" a\"\n204\t\"\\r\"\n201\t\"\\n\"\n");
    assert!(sandbox.run("tokenize . ğ").ok().stdout.contains(r#""\xc4""#));
    let report = sandbox.run("tokenize . Hğ --json").json();
    assert_eq!((&report["count"], &report["tokens"][0]), (&json!(3), &json!(42)));
    assert_eq!(report["pieces"], json!(["H", [0xC4], [0x9F]]));

    let chat = sandbox.run("tokenize . Hi --chat --system Go --json").json();
    let pieces = chat["pieces"].as_array().unwrap().iter().map(|piece| piece.as_str().unwrap());
    assert_eq!(
        pieces.collect::<String>(),
        "<|im_start|>system\nGo<|im_end|>\n<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    );
}

#[test]
fn bench_computes_every_token_of_every_repetition() {
    let line = "bench MODEL --prefill 1,40 --decode 9 --depth 50,0,20 -r 4 --json";
    let sandbox = Sandbox::new();
    let (report, info) = (sandbox.run(line).json(), sandbox.run("info MODEL --json").json());
    let number = |value: &Value| value.as_f64().unwrap();
    let mut rows = report["results"].as_array().unwrap().iter();
    for depth in [50, 0, 20] {
        for (test, tokens) in [("prefill", 1), ("prefill", 40), ("decode", 9)] {
            let row = rows.next().unwrap();
            assert_eq!((&row["test"], &row["depth"]), (&json!(test), &json!(depth)));
            let computed = row["runs"].as_array().unwrap().iter().map(|run| &run["computed"]);
            assert_eq!(computed.collect::<Vec<_>>(), [&json!(tokens); 4]);
            if test == "decode" {
                let cache: u32 = (depth + 1..=depth + 9).sum();
                let bytes = number(&info["decode_bytes"])
                    + f64::from(cache) / 9.0 * number(&info["cache_bytes_per_token"]);
                let share = bytes * number(&row["tokens_per_second"])
                    / number(&report["memory_bytes_per_second"]);
                assert!((number(&row["bandwidth_share"]) / share - 1.0).abs() < 1e-9, "{row}");
            }
        }
    }
    assert!(rows.next().is_none());

    let table = sandbox.run("bench MODEL --prefill 8 --decode 0 -r 1").ok().stdout;
    let last: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!(last[..3], ["prefill", "8", "0"]);
}
