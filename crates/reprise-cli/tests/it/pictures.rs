//! Pictures in `run`, `chat`, `serve`, `batch` and `info`, beside the library's answers.

use std::fs::{self, File};

use reprise::{ChatEvent, ChatRequest, Guidance, Loader, Message, Model};
use serde_json::{Value, json};

use crate::chat::counts;
use crate::serve::Server;
use crate::support::{MODEL, Outcome, Sandbox};

const VISION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/vision");
const SAMPLING: &str = "--seed 3 -n 12 --ignore-eos -t 1";

/// It has two pictures, and a model whose encoder is found only by its name.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    fs::create_dir(sandbox.path("etc")).unwrap();
    for (from, to) in [
        ("wide.png", "wide.png"),
        ("tall.png", "tall.png"),
        ("qwen3_vl/model.gguf", "etc/model.gguf"),
        ("qwen3_vl/mmproj-model.gguf", "etc/eyes.gguf"),
    ] {
        fs::copy(format!("{VISION}/{from}"), sandbox.path(to)).unwrap();
    }
    sandbox
}

fn line(command: &str, model: &str, rest: &str) -> String {
    format!("{command} MODEL/../vision/{model} {SAMPLING} {rest}")
}

fn loader(model: &str) -> Loader<'static> {
    Model::loader(format!("{VISION}/{model}")).threads(1)
}

fn file(name: &str) -> Vec<u8> {
    fs::read(format!("{VISION}/{name}")).unwrap()
}

fn question(text: &str, pictures: &[&str]) -> Message {
    pictures.iter().fold(Message::user(text), |message, name| message.with_picture(file(name)))
}

/// With the settings of [`SAMPLING`].
fn request(model: &Model, message: Message) -> ChatRequest {
    let (mut request, mut sampling) = (ChatRequest::new([message]), model.sampling());
    sampling.seed = Some(3);
    request.options = reprise::GenerateOptions::new(sampling).max_tokens(12);
    request.options.ignore_eos = true;
    request
}

/// The length of the prompt, and the tokens of the answer.
fn answer(model: &Model, request: &ChatRequest) -> Value {
    let mut context = model.context().unwrap();
    let events = context.chat(request).unwrap();
    let prompt = events.prompt().len();
    let tokens = events.filter_map(|event| match event.unwrap() {
        ChatEvent::Token { token, .. } => Some(token.id()),
        _ => None,
    });
    json!([prompt, Vec::from_iter(tokens)])
}

fn reported(outcome: Outcome) -> Value {
    let report = outcome.json();
    json!([report["usage"]["prompt_tokens"], report["tokens"]])
}

fn saved(sandbox: &Sandbox, model: &str) -> Vec<Message> {
    loader(model).load().unwrap().context().unwrap().load(sandbox.path("chat")).unwrap()
}

#[track_caller]
fn assert_says(outcome: &Outcome, phrases: &[&str]) {
    for words in phrases {
        assert!(outcome.stderr.contains(words), "no '{words}' in {outcome:?}");
    }
}

#[test]
fn run_gives_the_librarys_answer_for_each_picture() {
    let (sandbox, model) = (sandbox(), loader("qwen3_vl").load().unwrap());
    let (wide, mut seen) = (file("wide.png"), Vec::new());
    for (arguments, stdin, text, pictures) in [
        ("Hm? --image wide.png", &b""[..], "Hm?", &["wide.png"][..]),
        ("Hm? --image tall.png", b"", "Hm?", &["tall.png"]),
        ("Hm? --image tall.png --image -", &wide, "Hm?", &["tall.png", "wide.png"]),
        ("--image wide.png", b"What is it?", "What is it?", &["wide.png"]),
        ("--image -", &wide, "", &["wide.png"]),
    ] {
        let expected = answer(&model, &request(&model, question(text, pictures)));
        let line = line("run", "qwen3_vl", &format!("--json {arguments}"));
        assert_eq!(reported(sandbox.pipe(&line, stdin)), expected, "{arguments}");
        assert!(!seen.contains(&expected[1]), "{arguments}");
        seen.push(expected[1].clone());
    }
}

#[test]
fn a_negative_prompt_gets_no_picture() {
    let model = loader("qwen3_vl").load().unwrap();
    let mut guided = request(&model, question("Hm?", &["wide.png"]));
    let negative = model.encode_chat(&ChatRequest::new([Message::user("No")])).unwrap();
    guided.options.guidance = Some(Guidance::new(negative, 3.0));
    let flags = "Hm? --json --image wide.png --negative-prompt No --guidance-scale 3";
    assert_eq!(reported(sandbox().run(&line("run", "qwen3_vl", flags))), answer(&model, &guided));
}

#[test]
fn the_encoder_and_the_cap_reach_the_model_and_not_its_draft() {
    let (sandbox, model) =
        (sandbox(), loader("qwen3_vl/model.gguf").image_tokens(20).load().unwrap());
    let expected = answer(&model, &request(&model, question("Hm?", &["wide.png"])));
    let run = format!("run etc/model.gguf Hm? {SAMPLING} --json --image wide.png");
    sandbox.run(&run).refuses("'wide.png' cannot be read, since this model reads only text; if");
    // The draft has no encoder beside it, so it would refuse a cap.
    for draft in ["", "--draft etc/model.gguf"] {
        let line = format!("{run} --mmproj etc/eyes.gguf --image-tokens 20 {draft}");
        assert_eq!(reported(sandbox.run(&line)), expected);
    }
}

#[test]
fn a_bad_picture_or_flag_is_named_before_the_model_is_fetched() {
    let sandbox = sandbox();
    fs::write(sandbox.path("cut.png"), &file("wide.png")[..200]).unwrap();
    File::create(sandbox.path("huge.png")).unwrap().set_len(1 << 27).unwrap();
    for (arguments, cause) in [
        ("hi --image absent.png", "cannot read 'absent.png'"),
        ("hi --image etc", "cannot read 'etc'"),
        ("hi --image wide.png --image cut.png", "'cut.png' is cut off"),
        ("hi --image etc/eyes.gguf", "'etc/eyes.gguf' is in no known format"),
        ("hi --image huge.png", "'huge.png' is over the limit of 32 MiB"),
        ("hi --image https://example.invalid/a.png", "nothing is fetched"),
        ("hi --image -", "'stdin' is empty"),
        ("- --image -", "stdin holds only one"),
        ("hi --image - --image -", "stdin holds only one"),
        ("hi --raw --image wide.png", "cannot be used with"),
        ("hi --raw --image-tokens 64", "cannot be used with"),
        ("hi --no-mmproj --image wide.png", "cannot be used with"),
        ("hi --no-mmproj --image-tokens 64", "cannot be used with"),
        ("hi --no-mmproj --mmproj etc/eyes.gguf", "cannot be used with"),
        ("hi --mmproj absent.gguf", "absent.gguf"),
    ] {
        sandbox.run(&format!("run no/model {arguments}")).refuses(cause);
    }
    sandbox.run("run MODEL hi --image-tokens 64").refuses("reads only text");
    sandbox.run("serve MODEL --port 0 --image-tokens 64").refuses("reads only text");
    sandbox.run("info --mmproj etc/eyes.gguf").refuses("MODEL");
}

#[test]
fn a_picture_that_a_prompt_only_names_gets_a_warning() {
    let sandbox = sandbox();
    fs::copy(sandbox.path("wide.png"), sandbox.path("my cat.PNG")).unwrap();
    for (prompt, is_named) in [
        ("describe ./wide.png", true),
        ("what's in 'my cat.PNG'?", true),
        (r"ğ my\ cat.PNG, please", true),
        ("describe absent.png or etc/eyes.gguf", false),
        ("describe ./tall.png", false),
    ] {
        let outcome = sandbox.pipe(&line("run", "qwen3_vl", "--image tall.png"), prompt).ok();
        assert_eq!(outcome.stderr.contains("give it with --image"), is_named, "{prompt}");
    }
    let outcome = sandbox.pipe("chat MODEL -n 1", "describe wide.png\n").ok();
    assert_says(&outcome, &["\"wide.png\", but does not see the picture; attach it with /image"]);
}

#[test]
fn info_says_whether_the_model_sees_and_with_what() {
    let sandbox = sandbox();
    let encoder =
        |flags| sandbox.run(&format!("info --json {flags}")).json()["vision_encoder"].take();
    assert_eq!(encoder("etc/model.gguf"), Value::Null);
    assert_eq!(encoder("etc/model.gguf --mmproj etc/eyes.gguf"), "etc/eyes.gguf");
    for (model, words) in [
        ("MODEL", "pictures         no: it reads only text\n"),
        ("MODEL/../vision/gemma3/model.gguf", "mmproj-model.gguf\n"),
    ] {
        let table = sandbox.run(&format!("info {model}")).ok().stdout;
        assert!(table.contains(words), "{table}");
    }
}

#[test]
fn a_chat_with_pictures_is_saved_and_resumed_without_computing_them_again() {
    for model in ["qwen3_vl", "qwen3_5", "gemma3", "idefics3"] {
        let (resumed, unbroken, chat) = (sandbox(), sandbox(), line("chat", model, "--state chat"));
        let (first, second) = ("/image wide.png\none\n", "two\n/image tall.png\nthree\n");
        let whole = unbroken.pipe(&chat, [first, second].concat()).ok();
        let begun = resumed.pipe(&chat, first).ok();
        let run = resumed.run(&line("run", model, "one --image wide.png")).ok();
        assert_eq!(begun.stdout, run.stdout);

        let rest = resumed.pipe(&chat, second).ok();
        assert_says(&rest, &["[messages loaded: 2, with pictures: 1]"]);
        assert!(!rest.stderr.contains("base64"));
        assert_eq!(counts(&rest), counts(&whole)[1..], "{model}");
        assert!(counts(&rest)[0].0 + 1 >= counts(&begun)[0].1, "{model}: {rest:?}");
        let messages = saved(&resumed, model);
        assert_eq!(messages, saved(&unbroken, model));
        let questions = Vec::from_iter(messages.into_iter().step_by(2));
        let asked = [("one", &["wide.png"][..]), ("two", &[]), ("three", &["tall.png"])];
        assert_eq!(questions, asked.map(|(text, pictures)| question(text, pictures)));
    }
}

#[test]
fn undo_retry_and_reset_work_on_pictures() {
    let after = |input: &str| {
        let sandbox = sandbox();
        sandbox.pipe(&line("chat", "qwen3_vl", "--state chat"), input).ok();
        saved(&sandbox, "qwen3_vl")
    };
    let expected = after("/image wide.png\none\n");
    for detour in
        ["/image tall.png\n/undo\n", "/image tall.png\n/reset\n", "/image tall.png\none\n/undo\n"]
    {
        assert_eq!(after(&format!("{detour}/image wide.png\none\n")), expected, "{detour}");
    }
    let retried = after("/image wide.png\none\n/retry\n");
    assert!(retried.len() == 2 && retried[0] == expected[0] && retried[1] != expected[1]);
}

#[cfg(unix)]
#[test]
fn a_path_may_be_typed_or_dropped() {
    use std::io::Write;

    let sandbox = sandbox();
    fs::copy(sandbox.path("wide.png"), sandbox.path("Jo's cat.png")).unwrap();
    let input = r#"/image Jo's cat.png
/image "Jo's cat.png"
/image   'Jo'\''s cat.png'
/image ~/Jo\'s\ cat.png tall.png
Hm?"#;
    let mut command = sandbox.command(&line("chat", "qwen3_vl", "--state chat --image-tokens 8"));
    let mut child = command.env("HOME", sandbox.path("")).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    Outcome::of(child).ok();
    let pictures = ["wide.png", "wide.png", "wide.png", "wide.png", "tall.png"];
    assert_eq!(saved(&sandbox, "qwen3_vl")[0], question("Hm?", &pictures));
}

#[test]
fn a_line_that_fails_leaves_no_picture_behind_and_says_so() {
    let sandbox = sandbox();
    let input =
        "/image\n/image tall.png absent.png\n/undo\n/image wide.png\none\ntwo\n/image tall.png\n";
    let outcome = sandbox.pipe(&line("chat", "qwen3_vl", "--state chat --context 128"), input);
    let causes =
        ["needs a file", "'absent.png'", "a lower --image-tokens", "skipped with it", "not sent"];
    assert_says(&outcome, &causes);
    // The picture comes to 152 tokens, between two marks.
    assert_says(
        &outcome,
        &["[154 tokens attached | pictures for the next message: 1]", "3 of the"],
    );
    assert_eq!(saved(&sandbox, "qwen3_vl")[0], Message::user("two"));
}

#[test]
fn a_piped_message_is_skipped_if_its_picture_could_not_be_attached() {
    for (command, words) in [
        ("absent.png", "cannot read 'absent.png'"),
        ("wide.png what is this", "the question on the next line"),
        ("wide.png what's this?", "the question on the next line"),
    ] {
        let (sandbox, input) =
            (sandbox(), format!("/image {command}\n/image tall.png\n\none\ntwo\n"));
        let outcome = sandbox.pipe(&line("chat", "qwen3_vl", "--state chat"), input);
        assert_says(&outcome, &[words, "the message is skipped", "2 of the lines"]);
        assert_eq!(saved(&sandbox, "qwen3_vl")[0], Message::user("two"));
    }
}

#[test]
fn a_picture_that_overflows_the_context_points_to_the_cap() {
    let run = line("run", "qwen3_vl", "Hm? --image wide.png --context 128");
    sandbox().run(&run).refuses("a lower --image-tokens");
}

#[test]
fn a_picture_stays_computed_when_its_answer_fills_the_context() {
    let sandbox = sandbox();
    let chat = "chat MODEL/../vision/qwen3_vl --ignore-eos --context 200 --state chat";
    let full = sandbox.pipe(chat, "/image wide.png\none\n").ok();
    assert_says(&full, &["the context is full"]);
    let retried = sandbox.pipe(chat, "/retry\n").ok();
    assert!(counts(&retried)[0].1 <= 1, "{retried:?}");
}

#[test]
fn a_model_that_cannot_see_goes_on_from_a_saved_chat_and_keeps_its_pictures() {
    let (sandbox, chat) = (sandbox(), line("chat", "qwen3_vl", "--state chat"));
    sandbox.pipe(&chat, "/image wide.png\none\n").ok();
    let outcome = sandbox.pipe(&format!("{chat} --no-mmproj"), "/image tall.png\nskipped\ntwo\n");
    assert_says(
        &outcome,
        &["kept but not seen", "'tall.png' cannot be read, since", "2 of the lines"],
    );
    let messages = saved(&sandbox, "qwen3_vl");
    assert_eq!(
        [&messages[0], &messages[2]],
        [&question("one", &["wide.png"]), &Message::user("two")]
    );
}

fn body(model: &str) -> Value {
    json!({ "model": model, "messages": [question("Hm?", &["wide.png"])], "max_tokens": 1 })
}

/// The length of that request's prompt.
fn prompt_tokens(cap: usize) -> usize {
    let model = loader("qwen3_vl/model.gguf").image_tokens(cap).load().unwrap();
    model.encode_chat(&ChatRequest::new([question("Hm?", &["wide.png"])])).unwrap().len()
}

#[test]
fn a_batch_takes_the_flags() {
    let sandbox = sandbox();
    let request = json!({ "custom_id": "a", "url": "/v1/chat/completions", "body": body("any") });
    fs::write(sandbox.path("in"), request.to_string()).unwrap();
    sandbox.run("batch etc/model.gguf in out --mmproj etc/eyes.gguf --image-tokens 20").ok();
    let result: Value = fs::read_to_string(sandbox.path("out")).unwrap().parse().unwrap();
    assert_eq!(result["response"]["body"]["usage"]["prompt_tokens"], prompt_tokens(20));
}

#[test]
fn a_servers_cap_holds_for_the_models_that_see_unless_their_tables_say_otherwise() {
    let sandbox = sandbox();
    let config = format!(
        "[models.shared]\nmodel = 'model.gguf'\nmmproj = 'eyes.gguf'\n\
         [models.own]\nmodel = 'model.gguf'\nmmproj = 'eyes.gguf'\nimage_tokens = 50\n\
         [models.off]\nmodel = '{VISION}/qwen3_vl'\nno_mmproj = true\n\
         [models.text]\nmodel = '{MODEL}'\n\
         [models.capped-text]\nmodel = '{MODEL}'\nimage_tokens = 50\n\
         [models.needs-more]\nmodel = '{VISION}/gemma3'\n"
    );
    fs::write(sandbox.path("etc/models.toml"), config).unwrap();
    let server =
        Server::spawn(sandbox.command("serve --port 0 --config etc/models.toml --image-tokens 20"));
    let ask = |model| server.send("POST", "/v1/chat/completions", &body(model));
    for (model, cap) in [("shared", 20), ("own", 50)] {
        assert_eq!(ask(model).1["usage"]["prompt_tokens"], prompt_tokens(cap));
    }
    for model in ["off", "text"] {
        let text = json!({ "model": model, "prompt": "hi", "max_tokens": 1 });
        assert_eq!((ask(model).0, server.send("POST", "/v1/completions", &text).0), (400, 200));
    }
    let log = server.whole_log();
    for words in [
        "capped-text cannot be loaded: image_tokens is 50",
        "needs-more cannot be loaded: image_tokens is 20",
    ] {
        assert!(log.contains(words), "{log}");
    }

    let several = "serve MODEL etc/model.gguf --port 0";
    sandbox.run(&format!("{several} --image-tokens 20")).refuses("nothing to act on");
    sandbox.run(&format!("{several} --mmproj etc/eyes.gguf")).refuses("exactly one MODEL");
}

#[test]
fn the_real_smolvlm_reads_a_word() {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_reprise"));
    command.args(["run", "HuggingFaceTB/SmolVLM-256M-Instruct", "What is written in the picture?"]);
    command.args(["--image", &format!("{VISION}/word.png"), "--image-tokens", "64"]);
    let output =
        command.args(["--device", "cpu", "--temperature", "0", "-n", "12"]).output().unwrap();
    let answer = String::from_utf8_lossy(&output.stdout);
    let expected: Value = serde_json::from_slice(&file("smolvlm.json")).unwrap();
    assert!(answer.contains("HARBOUR"), "{output:?}");
    assert_eq!(answer.trim(), expected["answer"].as_str().unwrap().trim());
}
