//! Collects deltas, and lets only JSON through as arguments.

use super::scanner::Scanner;
use crate::Delta;

#[derive(Clone, Default)]
pub struct Output {
    pub deltas: Vec<Delta>,
    /// Counts all that was ever added.
    pub additions: usize,
    /// Calls whose arguments were finished.
    pub calls: usize,
    /// A call that is not announced yet, and may still turn out to be text.
    name: Option<String>,
    json: String,
    scanner: Scanner,
}

impl Output {
    pub fn add(&mut self, delta: Delta) {
        use Delta::{Arguments, Reasoning, Text};
        match (self.deltas.last_mut(), delta) {
            (_, Text(new) | Reasoning(new) | Arguments(new)) if new.is_empty() => return,
            (Some(Text(old)), Text(new))
            | (Some(Reasoning(old)), Reasoning(new))
            | (Some(Arguments(old)), Arguments(new)) => old.push_str(&new),
            (_, delta) => self.deltas.push(delta),
        }
        self.additions += 1;
    }

    /// Starts a call, and its object of arguments.
    pub fn begin(&mut self, name: &str) {
        (self.name, self.json, self.scanner) =
            (Some(name.into()), String::new(), Scanner::default());
        self.scanner.push('{', &mut self.json);
    }

    /// Adds to the arguments, if `text` continues their JSON.
    pub fn write(&mut self, text: &str) -> bool {
        if !text.chars().all(|c| self.is_open() && self.scanner.push(c, &mut self.json)) {
            return false;
        }
        if self.name.is_none() || !text.trim().is_empty() {
            if let Some(name) = self.name.take() {
                self.add(Delta::Call(name));
            }
            let json = std::mem::take(&mut self.json);
            self.add(Delta::Arguments(json));
        }
        self.calls += usize::from(!text.is_empty() && !self.is_open());
        true
    }

    /// Whether the latest call's arguments are unfinished.
    pub fn is_open(&self) -> bool {
        self.depth() > 0
    }

    /// How many objects and arrays are open in them.
    pub fn depth(&self) -> usize {
        self.scanner.depth()
    }
}
