//! Tells formulas from prices, a shell's variables and escaped brackets.

use regex::Captures;

/// How far the end of an environment, or the start of a line, is looked for.
const REACH: usize = 4096;

pub struct Formula {
    pub latex: String,
    pub is_block: bool,
}

/// The formula whose marks were `found` at the start of `rest`, and its length with them. There is none if they more
/// likely mean something else.
pub fn find(found: &Captures<'_>, before: &str, rest: &str) -> Option<(Formula, usize)> {
    let (part, len) = (|name| found.name(name).map(|it| it.as_str()), found[0].len());
    let inline = |latex: &str| (Formula { latex: latex.trim().into(), is_block: false }, len);
    if let Some(name) = part("environment") {
        let closing = format!(r"\end{{{name}}}");
        let len = rest[..rest.floor_char_boundary(REACH)].find(&closing)? + closing.len();
        return Some((Formula { latex: rest[..len].into(), is_block: true }, len));
    }
    if let Some(latex) = part("parentheses") {
        return Some(inline(latex));
    }
    let inside = part("dollar").or(part("dollars")).or(part("brackets"))?;
    let line = before[before.ceil_char_boundary(before.len().saturating_sub(REACH))..]
        .rsplit('\n')
        .next()?;
    if line.trim_start().starts_with('|')
        && (inside.contains(" | ") || inside.contains('\n'))
        && !inside.contains('\\')
    {
        return None;
    }
    if part("dollar").is_some() {
        return is_inline(before, inside, &rest[len..]).then(|| inline(inside));
    }
    let is_citation =
        part("brackets").is_some() && inside.chars().all(|c| c.is_alphanumeric() || c == ',');
    let is_margin = |text: &str| text.chars().all(|c| c == '>' || c.is_whitespace());
    // Otherwise it is like "- Joe: $$" and "- Ann: $$".
    let is_set_off = inside
        .rsplit_once('\n')
        .is_none_or(|(_, last)| is_margin(line) || is_margin(last) || inside.contains('\\'));
    // In a quotation, every line has its mark, also the one on which the formula is closed.
    let is_quoted = inside.lines().skip(1).all(|line| line.starts_with('>'));
    let latex = if is_quoted { inside.replace("\n>", "\n") } else { inside.into() };
    (!is_citation && is_set_off).then_some((Formula { latex, is_block: true }, len))
}

/// Whether the text between single dollar signs is a formula.
fn is_inline(before: &str, inside: &str, after: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    let has_prose = !inside.contains(['\\', '^', '_', '='])
        && inside.split(|c: char| !c.is_alphabetic()).any(|it| it.len() > 2);
    // Some models write "$ x $", and some languages "5 $".
    let is_padded = inside.starts_with(' ')
        && inside.ends_with(' ')
        && !has_prose
        && !before.trim_end().ends_with(|c: char| c.is_ascii_digit());
    // As in "Price ($) and tax ($)", and in `"$1" "$2"`.
    let is_between = inside.starts_with(')') || inside.ends_with('(') || inside.contains('"');
    // As in "$n$th", but not "$HOME/$USER".
    let has_suffix = after.starts_with(|c: char| c.is_ascii_lowercase())
        && inside.ends_with(|c| is_word(c) || c == '}');
    let opens_another = after.starts_with(|c| is_word(c) || c == '{')
        || after.starts_with('(') && inside.ends_with('=');
    (inside.trim() == inside || is_padded)
        && !is_between
        && !before.ends_with(is_word)
        && (has_suffix || !opens_another)
}
