//! Each vendor has its own levels of reasoning effort, and a client sends those of the vendor it was made for.

use super::sample::Sampler;
use crate::{Chat, Thinking};

/// What templates call the effort, from the most usual name on.
const VARIABLES: [&str; 3] = ["reasoning_effort", "thinking_effort", "reasoning_strength"];
/// From the least effort to the most.
const LEVELS: [&str; 7] = ["minimal", "low", "medium", "high", "xhigh", "max", "ultra"];
/// The index of `high`.
const HIGH: usize = 3;
/// The efforts that stand for no reasoning at all.
const OFF: [&str; 2] = ["none", "no_think"];
/// Harmony's templates print any word, but the models know only these.
const HARMONY: [&str; 3] = ["low", "medium", "high"];

/// The levels that a template takes.
#[derive(Debug, Default)]
pub struct Efforts {
    /// An index in [`VARIABLES`].
    variable: usize,
    /// Indexes in [`LEVELS`]. If there are none, any level is passed on.
    taken: Vec<usize>,
    /// What the template gets when reasoning is off, if the effort is its only switch.
    off: Option<&'static str>,
    refuses_none: bool,
    refuses_unknown: bool,
}

impl Efforts {
    pub fn probe(sampler: &Sampler, source: &str) -> Self {
        let Some(variable) = VARIABLES.iter().position(|name| source.contains(name)) else {
            return Self::default();
        };
        let render = |level: &str| {
            let is_on = !OFF.contains(&level);
            sampler
                .render_with("U", |chat| switch(chat, is_on).variable(VARIABLES[variable], level))
        };
        let is_named = |word: &str| {
            ['"', '\''].iter().any(|quote| source.contains(&format!("{quote}{word}{quote}")))
        };
        let (prompts, if_unknown) = (LEVELS.map(render), render("unknown"));
        let prints_any = if_unknown.as_ref().is_some_and(|text| text.contains("unknown"));
        let is_harmony = prints_any && source.contains("<|channel|>");
        // A template that puts one of its levels in place of an unknown one has named them all.
        let names_all = !prints_any
            && (0..LEVELS.len()).any(|i| is_named(LEVELS[i]) && prompts[i] == if_unknown);
        let is_taken = |&level: &usize| match &prompts[level] {
            None => false,
            Some(_) if is_harmony => HARMONY.contains(&LEVELS[level]),
            Some(_) if is_named(LEVELS[level]) || prompts[level] != if_unknown => true,
            // The template passes over this level, which must not get less than a high one below it.
            Some(_) => !names_all && !(HIGH..level).any(|below| is_named(LEVELS[below])),
        };
        let off = OFF.into_iter().find(|word| is_named(word) && render(word).is_some());
        Self {
            variable,
            taken: (0..LEVELS.len()).filter(is_taken).collect(),
            off: if is_harmony { Some(HARMONY[0]) } else { off },
            refuses_none: render("none").is_none(),
            refuses_unknown: if_unknown.is_none(),
        }
    }

    /// Sets the template's variables for reasoning.
    pub fn apply(&self, thinking: &Thinking, mut chat: Chat) -> Chat {
        if let Some(is_on) = thinking.is_on() {
            chat = switch(chat, is_on);
        }
        match self.nearest(thinking) {
            Some(level) => chat.variable(VARIABLES[self.variable], level),
            None => chat,
        }
    }

    /// Of two levels that are equally near, this is the higher.
    fn nearest<'a>(&self, thinking: &'a Thinking) -> Option<&'a str> {
        let is_off = thinking.is_on() == Some(false);
        let wanted = match (thinking.effort.as_deref(), self.off) {
            (effort, Some(off)) if is_off || effort == Some("none") => return Some(off),
            (Some("none"), None) if self.refuses_none => LEVELS[0],
            // Gateways send these to leave the choice to the model.
            (Some("auto" | "default"), _) if self.refuses_unknown => return None,
            (effort, _) => effort?,
        };
        let Some(index) = LEVELS.iter().position(|&level| level == wanted) else {
            return Some(wanted);
        };
        let nearest = self.taken.iter().rev().min_by_key(|level| level.abs_diff(index));
        Some(nearest.map_or(wanted, |&level| LEVELS[level]))
    }
}

fn switch(chat: Chat, is_on: bool) -> Chat {
    chat.variable("enable_thinking", is_on).variable("thinking", is_on)
}
