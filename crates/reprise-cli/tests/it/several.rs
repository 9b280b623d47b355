//! `reprise serve` with several models, with none, with a config file, and with adapters.

use std::fs;

use serde_json::{Value, json};

use crate::online::Online;
use crate::serve::Server;
use crate::support::{MODEL, Sandbox, utf16};

const ADAPTER: &str = "MODEL/../adapters/llama";

fn start(sandbox: &Sandbox, arguments: &str) -> Server {
    Server::spawn(sandbox.command(&format!("serve --port 0 {arguments}")))
}

fn names(server: &Server, route: &str) -> Vec<String> {
    let (_, reply) = server.send("GET", route, &Value::Null);
    reply["models"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap().into())
        .collect()
}

fn request(model: &str) -> Value {
    json!({ "model": model, "prompt": "hello", "max_tokens": 12, "seed": 1, "logprobs": 1 })
}

fn choices(server: &Server, model: &str) -> Value {
    let mut reply = server.complete(&request(model));
    assert!(reply["choices"].is_array(), "{reply}");
    reply["choices"].take()
}

#[test]
fn a_config_gives_each_model_its_names_flags_and_defaults() {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("etc")).unwrap();
    fs::copy(format!("{MODEL}/model.gguf"), sandbox.path("etc/m.gguf")).unwrap();
    fs::copy(format!("{MODEL}/../adapters/llama/adapter.gguf"), sandbox.path("etc/a.gguf"))
        .unwrap();
    let config = format!(
        "[models.chat]\nmodel = 'm.gguf'\naliases = ['gpt-4o']\ncontext = 300\ntop_k = 3\nsystem = 'Be brief.'\n\
         logit-bias = {{ 7 = 2.5 }}\nno_speculation = true\nmax_tokens = 5\nlora = ['tuned=a.gguf']\n\n\
         [models.plain]\nmodel = '{MODEL}'\n\n[models.embed]\nmodel = '{MODEL}/../retrieval/bert'\nkeep_alive = -1\n"
    );
    let as_on_windows =
        utf16(&format!("\u{feff}{}", config.replace('\n', "\r\n")), u16::to_le_bytes);
    fs::write(sandbox.path("etc/models.toml"), as_on_windows).unwrap();
    let server = start(
        &sandbox,
        "--config etc/models.toml --seed 4 --top-k 50 --context 1000 --disk-cache 8MiB",
    );
    assert_eq!(names(&server, "/api/tags"), ["chat", "gpt-4o", "tuned", "plain", "embed"]);
    let context = |name| {
        server.send("GET", &format!("/v1/models/{name}"), &Value::Null).1["max_model_len"].take()
    };
    assert_eq!(["gpt-4o", "plain"].map(context), [300, 1000]);

    let answer = |model| {
        let body = json!({ "model": model, "messages": [{ "role": "user", "content": "hi" }], "max_tokens": 9 });
        server.send("POST", "/v1/chat/completions", &body).1["choices"][0]["message"]["content"]
            .take()
    };
    let run = |flags: &str| {
        let mut command = sandbox.command(&format!("run {flags} --json --seed 4"));
        command.args(
            flags.contains("m.gguf").then_some(["--system", "Be brief."]).into_iter().flatten(),
        );
        crate::support::Outcome::of(command.spawn().unwrap()).json()["text"].take()
    };
    let own = "etc/m.gguf hi --top-k 3 --logit-bias 7=2.5 -n 5";
    assert_eq!(answer("gpt-4o"), run(own));
    assert_eq!(answer("tuned"), run(&format!("{own} --lora etc/a.gguf")));
    assert_eq!(answer("plain"), run("MODEL hi --top-k 50 -n 9"));
    assert_eq!(
        server.send("POST", "/api/embed", &json!({ "model": "embed", "input": "a" })).0,
        200
    );
    assert_eq!(names(&server, "/api/ps")[0], "embed");
}

#[test]
fn a_mistake_in_a_config_is_named() {
    let sandbox = Sandbox::new();
    for (text, cause) in [
        ("", "names no model"),
        ("[models.a]\nmodel = ", "line 2 is not valid TOML"),
        ("port = 1\n[models.a]", "`port` stands outside"),
        (
            "[models.a]\ntempreature = 1",
            "in [models.a]: `tempreature` is not one of a model's flags",
        ),
        ("[models.a]\ntemperature = -1", "--temperature is -1"),
        ("[models.a]\ncontext = 'long'", "--context"),
        ("[models.a]\nthreads = 1", "share their threads"),
        ("[models.a]\nignore_eos = 1", "true or false"),
        ("[models.llama3.2]\ncontext = 9", "in quotes"),
        ("[models.a]\naliases = ['b']\n[models.b]", "b is the name of two models"),
        ("[models.a]\nmodel = 'absent.gguf'", "a: cannot open 'absent.gguf'"),
    ] {
        fs::write(sandbox.path("c.toml"), text).unwrap();
        sandbox.run("serve --port 0 --config c.toml").refuses(cause);
    }
    sandbox.run("serve MODEL MODEL/model.gguf --port 0 --alias a").refuses("exactly one MODEL");
    sandbox.run("serve --port 0 --lora a=b").refuses("exactly one MODEL");
    sandbox.run("serve MODEL --port 0 --lora b").refuses("NAME=PATH");
    sandbox.run("serve MODEL --port 0 --memory 1MiB").refuses("raise --memory");
}

#[test]
fn a_chat_resumes_from_disk_after_its_model_has_made_room() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("cut.gguf"), &fs::read(format!("{MODEL}/model.gguf")).unwrap()[..9000])
        .unwrap();
    let server = start(
        &sandbox,
        "MODEL MODEL/../qwen3 cut.gguf --cache-size 64MiB --memory 150MiB --disk-cache 16MiB",
    );
    let long =
        json!({ "model": MODEL, "prompt": Vec::from_iter(3..303), "seed": 1, "logprobs": 2 });
    let expected = server.complete(&long)["choices"].take();
    assert_eq!(server.send("POST", "/v1/completions", &request("cut.gguf")).0, 500);
    assert_eq!(names(&server, "/api/ps"), [MODEL]);

    let other = format!("{MODEL}/../qwen3");
    choices(&server, &other);
    assert_eq!(names(&server, "/api/ps"), [other]);
    let reply = server.complete(&long);
    assert_eq!((&reply["choices"], &reply["timings"]["prompt_n"]), (&expected, &json!(0)));
}

#[test]
fn the_disk_caches_size_is_for_all_models_together() {
    let sandbox = Sandbox::new();
    let server = start(&sandbox, "MODEL MODEL/../qwen3 --disk-cache 256KiB");
    let models = [MODEL.to_owned(), format!("{MODEL}/../qwen3")];
    for (model, token) in models.iter().cycle().zip(3..9) {
        server.complete(&json!({ "model": model, "prompt": vec![token; 500], "max_tokens": 1 }));
    }
    for model in models {
        server.send("POST", "/api/chat", &json!({ "model": model, "keep_alive": 0 }));
    }
    assert_eq!(server.log_until("unloaded", 2).len(), 2);
    let bytes: u64 = fs::read_dir(sandbox.path("home/kv"))
        .unwrap()
        .map(|it| it.unwrap().metadata().unwrap())
        .filter_map(|it| it.is_file().then_some(it.len()))
        .sum();
    assert!((128 << 10..=256 << 10).contains(&bytes), "{bytes}");
}

#[test]
fn with_no_model_it_offers_what_is_pulled_and_never_reads_a_name_as_a_path() {
    let online = Online::new();
    let sandbox = &online.sandbox;
    fs::create_dir_all(sandbox.path("near/by")).unwrap();
    fs::copy(format!("{MODEL}/model.gguf"), sandbox.path("near/by/m.gguf")).unwrap();
    let server = Server::spawn(online.command("serve --port 0"));
    for name in ["owner/repo", "near/by", "./near/by/m.gguf", MODEL] {
        let (status, reply) = server.send("POST", "/v1/completions", &request(name));
        assert!(status == 404 && reply.to_string().contains("reprise pull"), "{reply}");
    }
    assert!(online.hub.requests().is_empty());
    let pull =
        |name: &str| server.send("POST", "/api/pull", &json!({ "model": name, "stream": false }));
    for name in [
        "llama3.2",
        "near/by:Q8_0",
        "./near/by:Q8_0",
        "../x",
        &format!("{MODEL}:Q8_0"),
        "https://a.example/b/c",
    ] {
        assert_eq!(pull(name).0, 400, "{name}");
    }
    assert!(names(&server, "/api/tags").is_empty());

    assert_eq!(pull("hf.co/owner/repo:Q8_0"), (200, json!({ "status": "success" })));
    assert_eq!(names(&server, "/api/tags"), ["owner/repo", "owner/repo:Q8_0"]);
    let expected = choices(&start(sandbox, "MODEL:Q8_0"), "any");
    assert_eq!(choices(&server, "hf.co/owner/repo:Q8_0"), expected);
    assert_eq!(server.send("DELETE", "/api/delete", &json!({ "model": "owner/repo:Q8_0" })).0, 200);
    assert_eq!(server.send("POST", "/v1/completions", &request("owner/repo:Q8_0")).0, 404);
    assert!(names(&server, "/api/ps").is_empty());
}

#[test]
fn ollamas_models_are_served_with_their_parameters_and_stay_its_own() {
    let sandbox = Sandbox::new();
    let parameters = r#"{"temperature": 0, "num_predict": 6}"#;
    crate::ollama_store::create(&sandbox, &[("system", "Be brief."), ("params", parameters)]);
    let server = start(&sandbox, "");
    let (_, reply) = server.send(
        "POST",
        "/api/generate",
        &json!({ "model": "tiny", "prompt": "hi", "stream": false }),
    );
    let run = sandbox.run("run tiny hi --json").json();
    assert_eq!((&reply["response"], &reply["eval_count"]), (&run["text"], &json!(6)));
    assert_eq!(
        server.send("POST", "/api/show", &json!({ "model": "tiny" })).1["system"],
        "Be brief."
    );
    let (status, reply) = server.send("DELETE", "/api/delete", &json!({ "model": "tiny" }));
    assert!(status == 400 && reply.to_string().contains("ollama rm"), "{reply}");
}

#[test]
fn each_adapter_is_a_model_and_then_a_name_must_be_known() {
    let sandbox = Sandbox::new();
    let server = start(&sandbox, &format!("MODEL --alias base --lora tuned={ADAPTER}"));
    let [base, tuned] = ["base", "tuned"].map(|name| server.complete(&request(name)));
    assert_eq!((&tuned["model"], &tuned["timings"]["cache_n"]), (&json!("tuned"), &json!(0)));
    assert_ne!(base["system_fingerprint"], tuned["system_fingerprint"]);
    assert_eq!(base["choices"], choices(&start(&sandbox, "MODEL"), "any"));
    let run = sandbox
        .run(&format!("run MODEL hello --raw -n 12 --seed 1 --json --lora tuned={ADAPTER}"))
        .json();
    assert_eq!(tuned["choices"][0]["text"], run["text"]);
    assert_ne!(tuned["choices"], base["choices"]);
    assert_eq!(server.send("POST", "/v1/completions", &request("other")).0, 404);

    let chat = |flags: &str| {
        sandbox.pipe(&format!("chat MODEL --temp 0 -n 12 {flags}"), "hello\n").ok().stdout
    };
    let run = sandbox.run(&format!("run MODEL hello --temp 0 -n 12 --lora {ADAPTER}")).ok().stdout;
    assert_eq!(chat(&format!("--lora {ADAPTER}")).trim(), run.trim());
    assert_ne!(chat("").trim(), run.trim());
}

#[test]
fn the_log_has_a_line_for_each_request_and_none_of_its_text() {
    let sandbox = Sandbox::new();
    let log = |flags: &str, level: &str| {
        let mut command =
            sandbox.command(&format!("serve MODEL --port 0 --alias tiny -c 500 {flags}"));
        command.env("RUST_LOG", level);
        let server = Server::spawn(command);
        server.send("GET", "/health", &Value::Null);
        for _ in 0..2 {
            let body = json!({ "model": "secret name", "prompt": "secret", "max_tokens": 3, "ignore_eos": true });
            server.complete(&body);
        }
        server.send("GET", "/secret", &Value::Null);
        server.log_until("(unknown route) 404", 1);
        server.whole_log()
    };
    let text = log("", "");
    assert!(!text.contains("secret") && !text.contains("/health"), "{text}");
    assert!(text.contains("serving tiny: CPU") && text.contains("context 500; cache "), "{text}");
    assert_eq!(text.matches("answers to any name").count(), 1);
    assert!(
        text.contains(r#"POST /v1/completions 200 finished model="tiny" reused=0 computed="#),
        "{text}"
    );
    assert!(text.contains("computed=0 generated=3 "), "{text}");
    assert!(log("-v", "").contains("GET /health 200"));
    assert!(log("", "reprise_server::log=debug").contains("GET /health 200"));
}

#[test]
fn a_model_whose_files_change_is_loaded_anew_and_one_that_cannot_run_says_why() {
    let sandbox = Sandbox::new();
    let create = |layers: &[(&str, &str)]| crate::ollama_store::create(&sandbox, layers);
    create(&[
        ("system", "Old."),
        (
            "messages",
            r#"[{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}]"#,
        ),
    ]);
    let server = start(&sandbox, "--keep-alive -1");
    let generate = |context: &Value| {
        let body = json!({ "model": "tiny", "prompt": "?", "context": context, "stream": false, "options": { "num_predict": 0 } });
        server.send("POST", "/api/generate", &body).1
    };
    let text = |reply: Value| {
        server.send("POST", "/detokenize", &json!({ "tokens": reply["context"] })).1["content"]
            .to_string()
    };
    let second = text(generate(&generate(&Value::Null)["context"]));
    assert_eq!(["Old.", "1", "?"].map(|part| second.matches(part).count()), [1, 1, 2], "{second}");

    create(&[("system", "New.")]);
    assert!(text(generate(&Value::Null)).contains("New."));
    assert_eq!(names(&server, "/api/ps"), ["tiny:latest"]);

    create(&[("adapter", "x")]);
    assert!(generate(&Value::Null)["error"].as_str().unwrap().contains("--lora"));
    assert!(names(&server, "/api/tags").is_empty() && names(&server, "/api/ps").is_empty());
    let both = start(&sandbox, "tiny MODEL");
    assert!(both.whole_log().contains("tiny cannot be loaded"));
}

#[test]
fn a_delete_removes_only_the_model_that_it_names() {
    let online = Online::new();
    online.hub.state().files.clear();
    for file in ["m-Q8_0.gguf", "m-Q4_K_M.gguf"] {
        online.publish(file, "model.gguf");
    }
    online.run("pull owner/repo:Q8_0 owner/repo:Q4_K_M").ok();
    let weights = fs::read(format!("{MODEL}/model.gguf")).unwrap();
    crate::ollama_store::create_from(&online.sandbox, "hf.co/owner/repo/Q8_0", &weights, &[]);
    let server = start(&online.sandbox, "");
    let delete = |name| server.send("DELETE", "/api/delete", &json!({ "model": name })).0;
    assert_eq!(["hf.co/owner/repo:Q8_0", "owner/repo"].map(delete), [400, 404]);
    assert_eq!(online.names().len(), 3);
    assert_eq!(delete("owner/repo:Q8_0"), 200);
    assert_eq!(online.names(), ["hf.co/owner/repo:Q8_0", "owner/repo:Q4_K_M"]);
}

#[test]
fn adapters_count_as_weights_and_none_lies_beside_a_model_in_silence() {
    let sandbox = Sandbox::new();
    let (adapter, model) = (format!("{MODEL}/../adapters/llama"), format!("{MODEL}/model.gguf"));
    fs::create_dir_all(sandbox.path("m/checkpoint-1")).unwrap();
    fs::copy(&model, sandbox.path("m/model.gguf")).unwrap();
    for folder in ["m", "m/checkpoint-1"] {
        fs::copy(format!("{adapter}/adapter.gguf"), sandbox.path(folder).join("a.gguf")).unwrap();
    }
    let warns = |flags: &str| {
        sandbox.run(&format!("run m hi -n 1 {flags}")).ok().stderr.contains("not applied")
    };
    assert_eq!(["", "--lora m/checkpoint-1", "--lora m/a.gguf"].map(warns), [true, true, false]);

    let within_file = |flags: &str| {
        let mut command = sandbox.command(&format!("run {model} hi -n 1 {flags}"));
        command.env("REPRISE_MAX_WEIGHTS", fs::metadata(&model).unwrap().len().to_string());
        crate::support::Outcome::of(command.spawn().unwrap())
    };
    within_file("").ok();
    within_file(&format!("--lora {adapter}")).refuses("the limit");
}

#[test]
fn a_downloaded_adapter_can_be_removed() {
    let online = Online::new();
    online.hub.state().files.clear();
    for file in ["adapter_config.json", "adapter_model.safetensors"] {
        online.publish(file, &format!("../adapters/llama/{file}"));
    }
    online.run("run MODEL hi -n 1 --lora owner/repo").ok();
    online.run("rm owner/repo").ok();
    online.sandbox.run("run MODEL hi -n 1 --lora owner/repo").refuses("owner/repo");
}
