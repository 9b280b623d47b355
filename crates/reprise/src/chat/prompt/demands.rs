//! What a template demands of a chat: found by rendering the small ones that `sample` spells.

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};

use super::effort::Efforts;
use super::sample::{self, Sampler};
use super::turn::Kind;
use crate::Tokenizer;

/// Names of parameters that a template may take for JSON Schema's keywords.
const KEYWORDS: [&str; 7] =
    ["description", "enum", "items", "nullable", "properties", "required", "type"];

#[derive(Debug, Default)]
pub struct Demands {
    /// The template shows not even a question, so its author has no use for the messages.
    pub ignores_messages: bool,
    pub takes_first_system: bool,
    pub takes_later_system: bool,
    /// The first system text is shown in the chat's last turn, and only if that is the user's.
    pub shows_system_in_last_turn: bool,
    /// The user must have a turn somewhere.
    pub needs_user: bool,
    /// The assistant's turns must have reasoning, if only an empty one.
    pub needs_reasoning: bool,
    /// The kinds of turn that may not be empty.
    pub needs_text: Vec<Kind>,
    /// The kinds of turn that may not follow each other. A second that is a result is a stray one.
    refused: HashSet<(Kind, Kind)>,

    /// Whether one message may hold several calls.
    pub takes_several_calls: bool,
    /// Whether some of those may have no result.
    pub takes_partial_results: bool,
    /// Whether the user may speak between a call and its result.
    pub takes_late_result: bool,
    /// Whether the model sees which call a result answers.
    pub shows_ids: bool,
    /// Ids must be nine letters and digits.
    pub needs_short_ids: bool,
    /// Arguments must be JSON text, and not an object.
    pub needs_arguments_as_text: bool,
    /// The text beside a call has no place but the reasoning.
    pub text_joins_reasoning: bool,
    /// Whether it is shown, in its own place or in that one.
    pub shows_text_beside_calls: bool,
    /// Once a turn of these kinds follows, it no longer is.
    pub hides_text_before: Vec<Kind>,
    /// Whether that text can be a turn of its own, right before the call's.
    pub takes_answer_before_calls: bool,

    pub needs_descriptions: bool,
    /// The names of the parameters that it leaves out of a tool's definition.
    pub hidden_parameters: Vec<&'static str>,
    /// The keywords of a parameter, among `$ref` and `anyOf`, whose schemas it leaves out.
    pub hidden_keywords: Vec<&'static str>,
    pub escapes_non_ascii: bool,
    /// Words such as `/think`, which the template acts on and replaces in a text.
    pub switches: Vec<String>,
    pub efforts: Efforts,
}

impl Demands {
    /// In the generic form, the template sees neither tools nor calls.
    pub fn probe(tokenizer: &Tokenizer, has_tools: bool, is_generic: bool) -> Self {
        let has_tools = has_tools && !is_generic;
        let source = tokenizer.chat_template(has_tools).unwrap_or_default();
        let mut sampler = Sampler {
            tokenizer,
            has_run_away: &Cell::new(false),
            tool: has_tools.then(|| sample::tool(Some("described"), &["key"])),
            has_arguments_as_text: false,
            has_long_ids: false,
            has_reasoning: false,
        };
        sampler.has_reasoning = !sampler.takes("UAU")
            && Sampler { has_reasoning: true, ..sampler.clone() }.takes("UAU");
        let mut demands = Self {
            ignores_messages: !source.contains("messages")
                || sampler.render("U").is_some() && !sampler.takes("U"),
            needs_reasoning: sampler.has_reasoning,
            takes_first_system: sampler.takes("SU"),
            takes_later_system: sampler.takes("USASU"),
            takes_several_calls: true,
            takes_partial_results: true,
            shows_text_beside_calls: true,
            switches: switches(source),
            efforts: Efforts::probe(&sampler, source),
            ..Self::default()
        };
        if has_tools {
            demands.probe_tools(&sampler);
        }
        sampler.has_arguments_as_text = !is_generic && needs_arguments_as_text(&sampler);
        let has_calls = !is_generic && sampler.takes("UCR");
        if has_calls {
            demands.probe_calls(&sampler, source);
        }
        demands.probe_order(&sampler, has_calls);
        demands.takes_answer_before_calls =
            !demands.refuses(Kind::Answer, Kind::Calls) && !omits_second_header(&sampler);
        let text = sampler.render(if has_calls { "UCR" } else { "U" });
        demands.escapes_non_ascii = text.is_some_and(|text| text.contains(r"\u00e9"));
        demands
    }

    pub fn refuses(&self, first: Kind, second: Kind) -> bool {
        self.refused.contains(&(first, second))
    }

    fn probe_tools(&mut self, sampler: &Sampler) {
        let render = |tool| Sampler { tool: Some(tool), ..sampler.clone() }.render("U");
        self.needs_descriptions = render(sample::tool(None, &["key"])).is_none();
        let names = [&["key"], &KEYWORDS[..]].concat();
        let text = render(sample::tool(Some("described"), &names)).unwrap_or_default();
        let is_shown = |name: &str| text.contains(&sample::about(name));
        if is_shown("key") {
            self.hidden_parameters = KEYWORDS.into_iter().filter(|name| !is_shown(name)).collect();
            let is_hidden = |keyword: &&str| {
                render(sample::tool_with(keyword)).is_none_or(|text| !text.contains(sample::INNER))
            };
            self.hidden_keywords = ["$ref", "anyOf"].into_iter().filter(is_hidden).collect();
        }
    }

    fn probe_calls(&mut self, sampler: &Sampler, source: &str) {
        let takes = |letters: &str| sampler.takes(letters);
        self.needs_arguments_as_text = sampler.has_arguments_as_text;
        // Mistral's models know no other ids, though not all of their templates check.
        self.needs_short_ids = source.contains("[TOOL_CALLS]")
            || !Sampler { has_long_ids: true, ..sampler.clone() }.takes("UCR");
        self.shows_ids = sampler.render("UCR").is_some_and(|t| t.matches(sample::ID).count() > 1);
        self.takes_several_calls = takes("UDRR");
        self.takes_partial_results = takes("UDR") && takes("UDRAU");
        self.takes_late_result = takes("UCUR") && takes("UCURAU");
        if counts_results(sampler) {
            self.takes_partial_results = false;
            let others = [Kind::System, Kind::User, Kind::Answer, Kind::Calls];
            self.refused.extend(others.map(|next| (Kind::Calls, next)));
        }
        self.shows_system_in_last_turn = self.takes_first_system && !takes("SUCR");

        self.text_joins_reasoning = takes("UKR") && !(takes("UTR") && takes("UBR"));
        let caller = if self.text_joins_reasoning { 'K' } else { 'T' };
        self.shows_text_beside_calls = takes(&format!("U{caller}R"));
        let user = if takes("UCRU") { "U" } else { "AU" };
        for (kind, later) in [(Kind::User, user), (Kind::Answer, "ACR")] {
            if takes(&format!("UCR{later}")) && !takes(&format!("U{caller}R{later}")) {
                self.hides_text_before.push(kind);
            }
        }
    }

    fn probe_order(&mut self, sampler: &Sampler, has_calls: bool) {
        use Kind::{Answer, Calls, Edge, Instructions, Result, System, User};
        if !sampler.takes("UU") {
            // The user and the assistant must take turns, of which the calls and results are one.
            self.refused.extend([(User, User), (Result, User), (Answer, Answer), (Calls, Calls)]);
            for first in [Edge, Instructions, Answer] {
                self.refused.extend([(first, Answer), (first, Calls)]);
            }
        }
        if !sampler.takes("U") {
            return;
        }
        let is_relevant = |letters: &str| {
            (has_calls || !letters.contains(['C', 'O']))
                && (self.takes_first_system || !letters.starts_with('S'))
        };
        let fails = |letters: &str| is_relevant(letters) && !sampler.takes(letters);
        let opens_answer = |letters: &str| {
            sampler.render(letters)
                != sampler.render_with(letters, |c| c.add_generation_prompt(false))
        };

        // Each pair must work as a chat's end, and also once the chat has gone on.
        let seconds = [(System, "S", "SAU"), (User, "U", "UAU"), (Answer, "AU", "AU")];
        let seconds = [seconds, [(Calls, "CR", "CRAU"), (Result, "O", "OAU"), (Edge, "", "")]];
        let firsts = [(System, "US"), (User, "U"), (Answer, "UA"), (Calls, "UC"), (Result, "UCR")];
        let mut refused = Vec::new();
        for (first, start) in firsts {
            for (second, end, more) in seconds.concat() {
                if fails(&[start, end].concat()) || more != end && fails(&[start, more].concat()) {
                    refused.push((first, second));
                }
            }
        }
        // Some templates take the first message for the user's, whatever its role.
        for (first, start) in [(Edge, ""), (Instructions, "S")] {
            for (second, rest) in [(Answer, "AU"), (Calls, "CRAU"), (Result, "OAU")] {
                let (letters, as_user) =
                    ([start, rest].concat(), [start, "U", &rest[1..]].concat());
                if fails(&letters) || sampler.render(&letters) == sampler.render(&as_user) {
                    refused.push((first, second));
                }
            }
        }
        for (last, letters) in [(Instructions, "S"), (System, "US"), (Answer, "UA"), (Calls, "UC")]
        {
            if fails(letters) || opens_answer("U") && !opens_answer(letters) {
                refused.push((last, Edge));
            }
        }
        refused.extend(fails("").then_some((Edge, Edge)));

        let empty = [(System, "sU"), (User, "uAU"), (User, "u"), (Answer, "UaU"), (Result, "UCr")];
        let needs_text = empty.into_iter().filter(|(_, letters)| fails(letters));
        let needs_text = needs_text.map(|(kind, _)| kind).collect();
        self.needs_user = [("CR", "AU"), ("SCR", "AU"), ("O", "AU"), ("A", "U")]
            .into_iter()
            .any(|(start, more)| fails(start) && !fails(&[start, more].concat()));
        self.needs_text = needs_text;
        self.refused.extend(refused);
    }
}

/// A template that expects text fails on an object, hides it, or prints it as Python would.
fn needs_arguments_as_text(sampler: &Sampler) -> bool {
    let as_text = Sampler { has_arguments_as_text: true, ..sampler.clone() }.render("UCR");
    as_text.is_some_and(|text| text.contains(r#"{"key": "word1"#))
        && sampler
            .render("UCR")
            .is_none_or(|text| !text.contains("word1") || text.contains("{'key'"))
}

/// A template that finds a result's call by counting would give it an earlier call's id, if that has none.
fn counts_results(sampler: &Sampler) -> bool {
    let after_last_call =
        |letters| Some(sampler.render(letters)?.rsplit_once("word3.")?.1.to_owned());
    let (tidy, cancelled) = (after_last_call("UCrUCR"), after_last_call("UCUCR"));
    tidy.zip(cancelled).is_some_and(|(tidy, cancelled)| tidy != cancelled)
}

/// Some templates close each of the assistant's turns, but open only the first of a series.
fn omits_second_header(sampler: &Sampler) -> bool {
    let after_answer = |letters| {
        let text = sampler.render(letters)?;
        Some(text.split_once("word1.")?.1.split_once("word2.")?.0.to_owned())
    };
    after_answer("UAAU").zip(after_answer("UAU")).is_some_and(|(end, gap)| gap.starts_with(&end))
}

/// The words that a template's source passes to `replace`.
fn switches(source: &str) -> Vec<String> {
    let is_word = |text: &&str| {
        text.len() > 2 && text.chars().all(|c| c.is_ascii_alphabetic() || " /_".contains(c))
    };
    let literals = source
        .split("replace(")
        .skip(1)
        .filter_map(|arguments| arguments.strip_prefix(['"', '\''])?.split(['"', '\'']).next());
    // One may begin with another, which must not cut it in two.
    BTreeSet::from_iter(literals.filter(is_word)).into_iter().rev().map(str::to_owned).collect()
}
