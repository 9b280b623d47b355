//! Reasoning is kept apart from the answer, and its markup is never shown.

use std::fs;

use reprise::{Message, Model};
use serde_json::{Value, json};

use crate::support::{MODEL, Sandbox};

/// A template, and what a model that was trained on it writes when it thinks "Hm." and says "Yes."
struct Family {
    template: &'static str,
    pieces: [&'static str; 4],
}

const THINK: Family = Family {
    template: "{% for m in messages %}<|im_start|>{{ m.role }}:{% if m.reasoning_content %}<think>\
        {{ m.reasoning_content }}</think>{% endif %}{{ m.content }}<|im_end|>{% endfor %}\
        {% if add_generation_prompt %}<|im_start|>assistant:{% endif %}",
    pieces: ["<think>\n", "Hm.", "\n</think>\n\n", "Yes."],
};

const HARMONY: Family = Family {
    template: "{% for m in messages %}<|start|>{{ m.role }}{% if m.tool_calls %} to=functions.\
        {{ m.tool_calls[0].function.name }}<|channel|>commentary{% endif %}<|message|>{{ m.content }}\
        <|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}",
    pieces: [
        "<|channel|>analysis<|message|>",
        "Hm.",
        "<|end|><|start|>assistant<|channel|>final<|message|>",
        "Yes.",
    ],
};

/// A sandbox that holds the tiny model, with the family's pieces as its last four tokens.
fn speaking(family: &Family) -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["config.json", "model.safetensors"] {
        fs::copy(format!("{MODEL}/{name}"), sandbox.path(name)).unwrap();
    }
    fs::write(sandbox.path("chat_template.jinja"), family.template).unwrap();
    let mut json: Value =
        serde_json::from_slice(&fs::read(format!("{MODEL}/tokenizer.json")).unwrap()).unwrap();
    let merges = json["model"]["merges"].as_array_mut().unwrap();
    merges.truncate(merges.len() - family.pieces.len());
    json["model"]["vocab"].as_object_mut().unwrap().retain(|_, id| id.as_u64().unwrap() < 316);
    for (id, piece) in (316..).zip(family.pieces) {
        let mut token = json["added_tokens"][0].clone();
        (token["id"], token["content"], token["special"]) = (json!(id), json!(piece), json!(false));
        json["added_tokens"].as_array_mut().unwrap().push(token);
    }
    fs::write(sandbox.path("tokenizer.json"), json.to_string()).unwrap();
    sandbox
}

/// Each of the four tokens is the best until it has been used. Then comes the end token.
const SCRIPT: &str = "--temp 0 --presence-penalty 9000 --logit-bias 316=5000 --logit-bias 317=4000 \
    --logit-bias 318=3000 --logit-bias 319=2000 --logit-bias 0=1000";

#[test]
fn run_puts_reasoning_on_stderr_or_in_a_field_of_its_own() {
    for family in [THINK, HARMONY] {
        let sandbox = speaking(&family);
        let plain = sandbox.run(&format!("run . hi {SCRIPT}")).ok();
        assert_eq!(plain.stdout, "Yes.\n");
        assert!(plain.stderr.starts_with("Hm.\n[prompt: "), "{plain:?}");

        let outcome = sandbox.run(&format!("run . hi {SCRIPT} --json"));
        assert_eq!(outcome.stderr, "");
        let report = outcome.json();
        assert_eq!((&report["reasoning"], &report["text"]), (&json!("Hm."), &json!("Yes.")));
        assert_eq!(report["tokens"], json!([316, 317, 318, 319, 0]));

        let cut = sandbox.run(&format!("run . hi {SCRIPT} -n 2")).ok();
        assert!(cut.stdout == "\n" && cut.stderr.starts_with("Hm.\n[prompt: "), "{cut:?}");
        let formed = sandbox.run(&format!("run . hi {SCRIPT} --regex no")).ok();
        assert_eq!(formed.stdout, "no\n");
        let raw = sandbox.run(&format!("run . hi {SCRIPT} --raw")).ok();
        assert_eq!(raw.stdout, family.pieces.concat() + "\n");
    }
}

#[test]
fn chat_saves_reasoning_apart_from_the_answer() {
    for family in [THINK, HARMONY] {
        let sandbox = speaking(&family);
        for question in ["one\n", "two\n"] {
            let outcome = sandbox.pipe(&format!("chat . --state chat {SCRIPT}"), question).ok();
            assert_eq!(outcome.stdout, "Yes.\n");
            assert!(outcome.stderr.contains("Hm.\n[prompt: "), "{outcome:?}");
        }
        let mut context = Model::load(sandbox.path("")).unwrap().context().unwrap();
        let answer = Message::assistant("Yes.").with_field("reasoning_content", "Hm.");
        assert_eq!(
            context.load(sandbox.path("chat")).unwrap(),
            [Message::user("one"), answer.clone(), Message::user("two"), answer]
        );
    }
}

/// Commit 3afebe5 wrote the file, with `chat . --state chat {SCRIPT}` on the `THINK` model and the line "one".
#[test]
fn a_chat_that_was_saved_with_its_markup_goes_on() {
    let sandbox = speaking(&THINK);
    fs::write(sandbox.path("chat"), include_bytes!("unparsed-chat.state")).unwrap();
    let outcome = sandbox.pipe(&format!("chat . --state chat {SCRIPT}"), "two\n").ok();
    assert_eq!(outcome.stdout, "Yes.\n");
    let mut context = Model::load(sandbox.path("")).unwrap().context().unwrap();
    let messages = context.load(sandbox.path("chat")).unwrap();
    let contents: Vec<_> = messages.iter().map(Message::content).collect();
    assert_eq!(contents, ["one", &THINK.pieces.concat(), "two", "Yes."]);
}

#[test]
fn reasoning_is_switched_capped_and_hidden() {
    let sandbox = speaking(&THINK);
    let plain = |flags: &str| sandbox.run(&format!("run . hi {SCRIPT} {flags}")).ok();
    let hidden = plain("--hide-thinking");
    assert!(hidden.stdout == "Yes.\n" && hidden.stderr.starts_with("[prompt: "), "{hidden:?}");

    // This model would reason for ever, in a template that has a switch.
    let template = "{% for m in messages %}{{ m.content }}{% endfor %}\
        {% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}";
    fs::write(sandbox.path("switch"), template).unwrap();
    let endless = "--chat-template switch --logit-bias 67=99 -n 20";
    let reasoning = |flags: &str| {
        sandbox.run(&format!("run . hi {endless} --json {flags}")).json()["reasoning"].clone()
    };
    for on in ["--thinking on", "--think", "--think=high"] {
        assert_eq!(reasoning(on), "a".repeat(20), "{on}");
    }
    assert_eq!(reasoning("--thinking-budget 3"), "aaa");
    assert_eq!(reasoning("--regex b --thinking-budget 3"), "aaa");
    for off in ["--thinking off", "--think=false", "--reasoning-effort none", "--regex b"] {
        assert_eq!(reasoning(off), "", "{off}");
    }

    let input = "a\n/set think high\n/set nothink\nb\n/set think\n/set thinking-budget 2\n/set hide-thinking\nc\n";
    let outcome =
        sandbox.pipe(&format!("chat . {endless} --thinking-budget 5 --state chat"), input).ok();
    assert!(
        outcome.stderr.starts_with("aaaaa\n") && !outcome.stderr.contains("\naa\n"),
        "{outcome:?}"
    );
    let messages = Model::load(sandbox.path(""))
        .unwrap()
        .context()
        .unwrap()
        .load(sandbox.path("chat"))
        .unwrap();
    let kept = [1, 3, 5].map(|index| messages[index].field("reasoning_content").cloned());
    assert_eq!(kept, [Some(json!("aaaaa")), None, Some(json!("aa"))]);

    assert!(
        sandbox.run("run MODEL hi -n 1 --thinking on").ok().stderr.contains("has no reasoning")
    );
}
