//! Answers questions about regular expressions as llguidance's own engine does.

use llguidance::derivre::{self, RegexAst, RegexBuilder};

/// What llguidance spends on finding out whether a schema's string can exist.
const FUEL: u64 = 10_000;

/// It matches a whole text. One that does not compile matches none.
pub struct Regex(Option<derivre::Regex>);

impl Regex {
    pub fn new(regex: &str) -> Self {
        Self(derivre::Regex::new(regex).ok())
    }

    pub fn matches(&mut self, text: &str) -> bool {
        self.0.as_mut().is_some_and(|regex| regex.is_match(text))
    }

    /// Whether some text matches them all. `None` if that takes too long to find out.
    pub fn have_common_text(regexes: &[String]) -> Option<bool> {
        let mut builder = RegexBuilder::new();
        let all = builder
            .mk(&RegexAst::And(regexes.iter().cloned().map(RegexAst::Regex).collect()))
            .ok()?;
        Some(
            builder.exprset().is_positive(all)
                || !builder.into_regex_limited(all, FUEL).ok()?.always_empty(),
        )
    }
}
