//! The formats of other people's templates. What each template renders is the oracle.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use super::formats::{assert_turn, awkward_calls};
use super::*;

/// The tokens with which these models end a turn.
#[rustfmt::skip]
const ENDS: [&str; 26] = [
    "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|call|>", "<|calls|>", "<|return|>", "<|flush|>", "<turn|>",
    "<|tool_response>", "<|observation|>", "<｜end▁of▁sentence｜>", "<｜hy_eos:opensource｜>", "<seed:eos>",
    "<|END_OF_TURN_TOKEN|>", "<|end_of_text|>", "<|end_of_msg|>", "<|role_end|>", "<|ifm|im_end|>", "[e~[",
    "<end_of_sentence>", "<SPECIAL_12>", "</assistant>", "<sep>", "<|content_model_end_sampling|>",
    "<|tools_suffix|>", "<|end|>",
];
/// Other things that follow the last call. The tiny model has the first two as end tokens anyway.
const BREAKS: [&str; 3] = ["<|im_end|>", "<|endoftext|>", "<|message_sep|>\n\nfunction result"];

/// What their calls begin with. Some templates render a past turn unlike the generation prompt.
#[rustfmt::skip]
const OPENERS: [&str; 27] = [
    "<|tool_call|>", "<tool_call>", "<tool_calls", "<|tool_call>", "[TOOL_CALLS]", " to=", "{\"name\"", "<|tools_prefix|>",
    "<seed:tool_call>", "<|START_ACTION|>", "Action:", "<|function_call|>", "<ifm|tool_calls>",
    "<|close|>response", "<|tool_call_start|>", "<minimax:tool_call>", "]<]minimax", "<TOOLCALL>", "<｜DSML｜",
    "<|tool_calls_section_begin|>", "<function", "<｜tool▁calls▁begin｜>", "<|tool_calls|>", "note",
    "<|message_sep|>\n\nfunction call", "<|message_model|>note", "<atem:",
];

/// The templates that show only the tools or only the calls, and that reprise completes.
const AMENDED: [&str; 4] = ["LFM2-8B", "LFM2.5-Instruct", "granite-3.3", "DeepSeek-V3.1"];

/// The markers in a template that look like special tokens.
fn markers(source: &str) -> BTreeSet<&str> {
    let between = |open: &'static str, close: &'static str| {
        source.match_indices(open).filter_map(move |(start, _)| {
            let len = source[start + open.len()..].find(close)?;
            Some(&source[start..start + open.len() + len + close.len()])
        })
    };
    let all = between("<|", ">").chain(between("<｜", "｜>")).chain(between("｜DSML", "｜"));
    let is_word = |marker: &&str| !marker.contains([' ', '\'', '\n', '{']) && marker.len() < 40;
    let known = SPECIAL.into_iter().filter(|marker| source.contains(marker));
    all.filter(is_word).filter(|marker| !marker.starts_with("<｜DSML")).chain(known).collect()
}

fn ends(source: &str) -> Vec<&'static str> {
    // Where a turn has several messages, `<|end|>` only ends one of them.
    let has_messages = source.contains("<|call|>") || source.contains("<|calls|>");
    // One template puts its end token together from parts.
    let is_named = |end: &str| source.contains(end.split(":open").next().unwrap());
    ENDS.into_iter().filter(|&end| is_named(end) && !(has_messages && end == "<|end|>")).collect()
}

/// The text of a turn with these calls, if the template renders them all in one.
fn turn(
    engine: &Engine,
    request: &ChatRequest,
    message: Message,
    ends: &[&str],
) -> Option<(String, bool)> {
    let model = engine.model();
    let count = message.field("tool_calls").and_then(Value::as_array).map_or(0, Vec::len);
    let mut history = request.clone();
    history.messages.push(message);
    history.messages.extend((0..count).map(|index| result(index, "Outcome")));
    let (prompt, all) = (model.render_chat(request).unwrap(), model.render_chat(&history).unwrap());
    let [prompt, all] = [&prompt, &all].map(|text| text.rsplit_once("Go").unwrap().1.to_owned());
    let continued = all.strip_prefix(&prompt);
    let first = |text: &str, marks: &[&str]| marks.iter().filter_map(|mark| text.find(mark)).min();
    let own = continued.or_else(|| Some(&all[first(&all, &OPENERS)?..]))?;
    let own = &own[..first(own, &[ends, &BREAKS].concat())?];
    Some((own.to_owned(), continued.is_some()))
}

fn check(source: &str, has_special_markers: bool) {
    let ends = ends(source);
    let mut special = if has_special_markers { markers(source) } else { BTreeSet::new() };
    special.extend(&ends);
    special.retain(|marker| !["<|im_start|>", "<|im_end|>", "<|endoftext|>"].contains(marker));
    let engine = speaking_with(source, &Vec::from_iter(special), &ends);
    let request = with(with_tools(), |request| request.thinking.enabled = Some(true));
    let prompt = engine.model().render_chat(&request).unwrap();
    assert!(!prompt.contains("You can call these tools:"), "it gets the generic form");

    let written = |text, calls: &[_]| {
        let message = calling(text, calls).with_field("reasoning_content", "Hm, a < b.");
        let (own, is_continued) = turn(&engine, &request, message, &ends)?;
        // Where the template leaves the reasoning out, the model still has to close what the prompt opened.
        let closers = [("<think>", "</think>"), ("steps:", "[BEGIN FINAL RESPONSE]")];
        let closer = closers.into_iter().find(|(open, close)| {
            prompt.trim_end().ends_with(open) && !(is_continued && own.contains(close))
        });
        Some(format!("{}{own}", closer.unwrap_or_default().1))
    };
    let calls = awkward_calls();
    let takes_several = written("", &calls).unwrap().contains("a{c");
    for calls in calls.chunks(if takes_several { calls.len() } else { 1 }) {
        assert_turn(&engine, &request, &written("", calls).unwrap(), calls, "");
    }
    let text = written("Let me see.", &calls[1..2]).unwrap_or_default();
    // Some templates drop text beside a call, or put it after the call or in the reasoning.
    if text.find("Let me see.").is_some_and(|at| !text[..at].contains("note"))
        && text.contains("0071")
    {
        let whole = play(&engine, &request, &text);
        assert_eq!(whole.parsed_calls(), calls[1..2], "{text}");
        assert!(
            whole.text.trim() == "Let me see." || whole.reasoning.ends_with("see."),
            "{whole:?}"
        );
    }
}

#[test]
#[ignore = "needs REPRISE_TEMPLATES, the folder models/templates of llama.cpp"]
fn the_real_templates_parse_back() {
    let folder = PathBuf::from(std::env::var_os("REPRISE_TEMPLATES").unwrap());
    let only = std::env::var("REPRISE_TEMPLATE").unwrap_or_default();
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let (mut hits, mut misses) = (0, Vec::new());
    for path in BTreeSet::from_iter(paths) {
        let (name, source) = (
            path.file_stem().unwrap().display().to_string(),
            std::fs::read_to_string(&path).unwrap(),
        );
        let mut words = source.split(|letter: char| !letter.is_alphabetic() && letter != '_');
        let has_tools = words.any(|word| word == "tools") && source.contains("tool_calls")
            || AMENDED.iter().any(|amended| name.contains(amended));
        if !has_tools || path.extension().unwrap() != "jinja" || !name.contains(&only) {
            continue;
        }
        println!("{name}");
        match catch_unwind(AssertUnwindSafe(|| {
            [true, false].map(|special| check(&source, special))
        })) {
            Ok(_) => hits += 1,
            Err(_) => misses.push(name),
        }
    }
    println!(
        "{hits} of {} parse back and can be forced. The misses: {misses:?}",
        hits + misses.len()
    );
    assert!(hits >= 55 || !only.is_empty() && misses.is_empty());
}
