//! What models write that no rendering of their templates shows.

use super::format::Lead;
use super::markup::{ID, NAME, atoms, opens_with_tag};
use super::{Dialect, Format, Spelling};

pub const THINK: (&str, &str) = ("<think>", "</think>");
/// Frames of reasoning that a template may name without ever writing them. Gemma's has a label.
pub const THOUGHTS: [(&str, &str); 3] =
    [("<|channel>thought\n", "<channel|>"), ("[THINK]", "[/THINK]"), THINK];

/// Harmony's reasoning.
pub const ANALYSIS: (&str, &str) = ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant");
pub const CHANNEL: &str = "<|channel|>";
pub const MESSAGE: &str = "<|message|>";
/// Each of these ends one of Harmony's messages, or shows that the next has begun.
pub const HARMONY_BREAKS: [&str; 4] = ["<|end|>", "<|call|>", "<|start|>", CHANNEL];
pub const HARMONY_MARKERS: [&str; 2] = ["<|call|>", "<|constrain|>"];
/// The end of a header in Harmony, which may say that the message is JSON.
pub const HEADER_END: &str = "⟦ ⟦<|constrain|>⟦ ⟧⟧json⟧<|message|>";

pub(super) fn add(dialect: &mut Dialect) {
    if dialect.is_harmony() {
        dialect.text = ("<|channel|>final<|message|>", "").into();
    }
    let (has_channels, is_harmony) = (dialect.has_channels(), dialect.is_harmony());
    let format = &mut dialect.format;
    if format.is_generic() {
        // Its calls are part of the text, so they come under the text's header.
        format.preamble = has_channels.then(|| (&*dialect.text.open, "").into());
        return;
    }
    if is_harmony {
        return harmony(format);
    }
    // Templates replay the client's id, which models often leave out.
    let id_field = format!(", \"id\": \"{ID}\"");
    for markup in format.next.iter_mut().chain([&mut format.end]) {
        *markup = markup.replace(&id_field, &format!("⟦{id_field}⟧"));
    }
    let start = format.start();
    if start.trim_start().starts_with("[TOOL_CALLS]") {
        mistral(format);
    } else if !has_channels && !start.replace(NAME, "").contains(char::is_alphabetic) {
        // Llama marks some of its calls so, and nothing else tells one from an answer in JSON.
        format.marker = Some("<|python_tag|>".into());
    }
    // Qwen, for one, sometimes leaves out the tags around the one that names the tool.
    let open = atoms(start.split(NAME).next().unwrap_or_default().trim_start());
    if let Some(inner) = open.iter().rposition(|atom| opens_with_tag(atom)).filter(|&at| at > 0) {
        let outer = open[..inner].concat();
        format.variations.push(start.trim_start()[outer.len()..].into());
    }
}

/// A header has the recipient before or after the channel.
fn harmony(format: &mut Format) {
    let (to, channel) = (" to=functions.", "<|channel|>commentary");
    format.leads = vec![
        Lead { open: to.into(), head: format!("{NAME}{channel}{HEADER_END}") },
        Lead { open: format!("{channel}{to}"), head: format!("{NAME}{HEADER_END}") },
    ];
    (format.values.spelling, format.preamble) = (Spelling::LooseJson, None);
}

/// Mistral's models often leave a call's id out, and mix up the forms of their generations.
fn mistral(format: &mut Format) {
    let id = format!("[CALL_ID]{ID}");
    let lead = &mut format.leads[0];
    lead.open = lead.open.replace("[TOOL_CALLS][", "[TOOL_CALLS]⟦ ⟧[");
    lead.head = lead.head.replace(&id, "").replace("[ARGS]", &format!("⟦{id}⟧[ARGS]"));
    format.variations.push(format!("[TOOL_CALLS]{NAME}⟦{id}⟧[ARGS]"));
    format.variations.push("[TOOL_CALLS]{".into());
}
