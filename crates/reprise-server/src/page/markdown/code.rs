//! Highlights code, with the grammars that `bat` collects.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::Element;

/// The rest of a text's code is left plain after this time, and so is that after a longer line.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_LINE_BYTES: usize = 1000;
/// A grammar takes memory once it has been used, so all are loaded anew after so many, at most once for a text.
const MAX_GRAMMARS: usize = 8;

/// The grammars' names for things, each with its class in the style sheet. The first that fits counts.
const CLASSES: [(&str, &str); 14] = [
    ("comment", "comment"),
    ("string", "string"),
    ("constant", "constant"),
    ("keyword.operator.word", "keyword"),
    ("keyword.operator", ""),
    ("keyword", "keyword"),
    ("storage", "keyword"),
    ("entity", "name"),
    ("support", "name"),
    ("variable.function", "name"),
    ("markup.heading", "keyword"),
    ("markup.inserted", "string"),
    ("markup.deleted", "deleted"),
    ("meta.diff", "comment"),
];

pub struct Highlighter {
    grammars: SyntaxSet,
    used: HashSet<String>,
    classes: Vec<(Scope, &'static str)>,
    deadline: Instant,
    may_reload: bool,
}

impl Highlighter {
    pub fn new() -> Self {
        let classes =
            CLASSES.map(|(scope, class)| (scope.parse().expect("the scope is valid"), class));
        let grammars = two_face::syntax::extra_newlines();
        Self {
            grammars,
            used: HashSet::new(),
            classes: classes.into(),
            deadline: Instant::now(),
            may_reload: false,
        }
    }

    /// Begins a text.
    pub(super) fn start(&mut self) {
        (self.deadline, self.may_reload) = (Instant::now() + PATIENCE, true);
    }

    /// A `code` element whose text is just `code`, whatever is known of the language.
    pub(super) fn highlight(&mut self, code: &str, language: &str) -> Element {
        let name = self
            .grammar(language)
            .map(|it| it.name.clone())
            .filter(|_| Instant::now() < self.deadline);
        let Some(name) = name else { return Element::new("code").with_text(code) };
        if self.used.len() == MAX_GRAMMARS && !self.used.contains(&name) {
            if !self.may_reload {
                return Element::new("code").with_text(code);
            }
            *self = Self { deadline: self.deadline, ..Self::new() };
        }
        self.used.insert(name);
        let (mut element, mut done) = (Element::new("code"), 0);
        for (class, len) in self.runs(code, language) {
            let text = &code[done..done + len];
            match class {
                "" => element.add_text(text),
                _ => {
                    element.add(Element::new("span").with_attribute("class", class).with_text(text))
                }
            }
            done += len;
        }
        element.with_text(&code[done..])
    }

    fn grammar(&self, language: &str) -> Option<&SyntaxReference> {
        self.grammars.find_syntax_by_token(match language {
            "" => return None,
            "shell" | "console" => "bash",
            "csharp" => "cs",
            "golang" => "go",
            "python3" => "py",
            "jsonc" | "json5" => "json",
            "jsx" => "tsx",
            other => other,
        })
    }

    /// The class and length of each part of the code, as far as it could be parsed.
    fn runs(&self, code: &str, language: &str) -> Vec<(&'static str, usize)> {
        let (mut runs, mut scopes) = (Vec::new(), ScopeStack::new());
        let Some(mut state) = self.grammar(language).map(ParseState::new) else { return runs };
        let is_affordable =
            |line: &&str| line.len() <= MAX_LINE_BYTES && Instant::now() < self.deadline;
        for line in code.split_inclusive('\n').take_while(is_affordable) {
            let Ok(changes) = state.parse_line(line, &self.grammars) else { break };
            for (text, change) in ScopeRegionIterator::new(&changes, line) {
                if scopes.apply(change).is_err() {
                    return runs;
                }
                match (runs.last_mut(), self.class(&scopes)) {
                    _ if text.is_empty() => {}
                    (Some((last, len)), class) if *last == class => *len += text.len(),
                    (_, class) => runs.push((class, text.len())),
                }
            }
        }
        runs
    }

    /// That of the innermost scope that has one.
    fn class(&self, scopes: &ScopeStack) -> &'static str {
        let class = |&scope: &Scope| self.classes.iter().find(|(own, _)| own.is_prefix_of(scope));
        scopes.as_slice().iter().rev().find_map(class).map_or("", |&(_, class)| class)
    }
}
