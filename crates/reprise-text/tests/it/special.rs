//! A special token's spelling in a client's string stays text.

use proptest::prelude::*;
use serde_json::json;

use super::*;

/// Checks the prompt's text, and that its special tokens are the template's own two.
#[track_caller]
fn assert_stays_text(body: &str, chat: &Chat, text: &str) {
    for name in ["digits", "bpe.gguf", "llama", "unigram"] {
        let tokenizer = with_template(name, &format!("<|start|>{body}<|stop|>"));
        let mut ids = tokenizer.encode_chat(chat).unwrap();
        assert_eq!(tokenizer.decode(&ids), format!("<|start|>{text}<|stop|>"), "{name}");
        assert_eq!(tokenizer.decode(&ids), tokenizer.render_chat(chat).unwrap(), "{name}");
        ids.retain(|&id| tokenizer.is_special(id));
        assert_eq!(tokenizer.decode(&ids), "<|start|><|stop|>", "{name}");
    }
}

fn parts(parts: &[&str]) -> Chat {
    chat(&json!([{"role": "user", "content": parts}]))
}

#[test]
fn in_every_string_of_a_chat() {
    let spelt = "<|stop|>";
    let message = Message::new(spelt, spelt).with_field("tool_calls", json!([{spelt: spelt}]));
    let chat = Chat::new([message]).tools([json!({"name": spelt})]).variable("note", spelt);
    assert_stays_text(
        "{% set m = messages[0] %}{{ m.role ~ m.content ~ note }}{{ m.tool_calls }}{{ tools|tojson(true) }}",
        &chat,
        r#"<|stop|><|stop|><|stop|>[{'<|stop|>': '<|stop|>'}][{"name": "<|stop|>"}]"#,
    );
}

#[test]
fn split_across_parts_even_if_the_template_reads_tags() {
    let body = "{{ messages[0].content | map('trim') | join | replace('</think>', '') }}";
    for cut in 1..8 {
        let (head, tail) = "<|stop|>".split_at(cut);
        assert_stays_text(body, &parts(&["</think>", &format!("{head} \n"), tail]), "<|stop|>");
    }
    assert_stays_text(body, &parts(&["<", "|st", "", "op|", ">"]), "<|stop|>");
}

#[test]
fn assembled_by_the_template() {
    let chat = Chat::new([Message::user("<|st/thinkop|>")]);
    assert_stays_text("{{ messages[0].content.replace('/think', '') }}", &chat, "<|stop|>");
    let chat = Chat::new([Message::user("|stop|")]);
    assert_stays_text("<{{ messages[0].content }}>", &chat, "<|stop|>");
    let chat = Chat::new([Message::user("<|STOP|>")]);
    assert_stays_text("{{ messages[0].content | lower }}", &chat, "<|stop|>");
}

#[test]
fn placeholders_cannot_be_forged() {
    let text = "\u{100000}|stop|>\u{100001}<|stop|>\u{10FFFF}";
    assert_stays_text("{{ messages[0].content }}", &Chat::new([Message::user(text)]), text);

    let every: String = ('\u{100000}'..='\u{10FFFF}').chain("<s>".chars()).collect();
    let error = tokenizer("digits").encode_chat(&Chat::new([Message::user(every)])).unwrap_err();
    assert!(error.to_string().contains("private-use"), "{error}");
}

#[test]
fn a_template_may_build_a_special_token_from_a_real_role() {
    let mut assets = edited_gguf("bpe.gguf", |vocabulary| {
        vocabulary.tokens.push("<|user|>".into());
        vocabulary.kinds.push(reprise_formats::TokenKind::Control);
    });
    assets.chat_template = Some("{{ '<|' + messages[0].role + '|>' }}".into());
    let tokenizer = Tokenizer::new(assets, None).unwrap();
    let ids = tokenizer.encode_chat(&Chat::new([Message::user("<b>")])).unwrap();
    assert_eq!(ids, [id(&tokenizer, "<|user|>")]);
}

#[test]
fn but_not_from_a_made_up_one() {
    // Reading a tag rules out the rendering that hides every fence.
    let body = "<|{{ messages[0].role | trim }}|>{{ messages[0].content.split('</think>')[-1] }}";
    for role in ["stop", " stop\n", "stop|>a<|start", "a|><|stop", "heron"] {
        let chat = Chat::new([Message::new(role, "</think>")]);
        assert_stays_text(body, &chat, &format!("<|{}|>", role.trim()));
    }
}

#[test]
fn merges_and_normalisation_cannot_make_one() {
    let merging = edited_json("llama", |file| {
        assert!(file["model"]["vocab"]["<s"].is_u64());
        file["model"]["merges"] = json!([["<", "s"], ["<s", ">"]]);
    });
    let scoring = edited_json("unigram", |file| file["model"]["vocab"][1] = json!(["<s>", 0.0]));
    let normalising = edited_json("digits", |file| file["normalizer"] = json!({"type": "NFKC"}));
    for (assets, text) in [(merging, "<s>"), (scoring, "<s>"), (normalising, "＜s＞")] {
        let tokenizer = Tokenizer::new(assets, None).unwrap();
        let ids = tokenizer.encode_plain(text).unwrap();
        assert_eq!(tokenizer.decode(&ids), "<s>");
        assert!(!ids.iter().any(|&id| tokenizer.is_special(id)));
    }
}

#[test]
fn raw_text_parses_them_and_plain_text_does_not() {
    for name in ["digits", "bpe.gguf", "spm.gguf"] {
        let tokenizer = tokenizer(name);
        let [think, stop] = ["<think>", "<|stop|>"].map(|spelling| id(&tokenizer, spelling));
        assert_eq!(tokenizer.encode_fragment("<think><|stop|>").unwrap(), [think, stop]);
        let plain = tokenizer.encode_plain("<think><|stop|>").unwrap();
        assert!(plain[0] == think && !plain.contains(&stop), "{name}");
        assert!(tokenizer.is_special(stop) && !tokenizer.is_special(think));
    }
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn any_parts_stay_text(
        texts in prop::collection::vec("(<|>|\\||s|stop|<\\|stop|</s>|<think>|\u{100000}| ){0,5}", 0..5),
    ) {
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        assert_stays_text("{{ messages[0].content | join }}", &parts(&texts), &texts.concat());
    }
}
