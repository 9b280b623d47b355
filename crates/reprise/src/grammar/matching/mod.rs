//! Matches generated text against a grammar. All use of llguidance is here.
//!
//! The [`Compiler`] turns a grammar into a [`Constraint`], of which each stream has a clone.

mod compiler;
mod constraint;
mod cursor;
mod forced;
#[cfg(test)]
pub mod probe;
mod regex;
#[cfg(test)]
mod tests;
mod vocabulary;

pub use llguidance::regex_to_lark;

pub use self::compiler::Compiler;
pub use self::constraint::Constraint;
pub use self::regex::Regex;
