//! Plain Jinja has no `break`, so templates end a search with a flag, and let the loop idle to its end.
//! Gemma 4's does that for each message, which takes quadratic time. Such a loop gets a `break` here.

use minijinja::machinery::Token::{Dot, Ident};

use super::source::{Edit, Lexeme, whole};

/// `tags` are a template's statements, with an empty one wherever it writes something.
pub(super) fn edits(tags: &[Vec<Lexeme>]) -> Vec<Edit> {
    let (mut edits, mut open_ifs) = (Vec::new(), Vec::new());
    for index in 0..tags.len() {
        match keyword(tags, index) {
            "if" => open_ifs.push(If { start: index, has_other_branch: false }),
            "elif" | "else" => {
                open_ifs.iter_mut().rev().take(1).for_each(|last| last.has_other_branch = true);
            }
            "endif" => edits.extend(open_ifs.pop().and_then(|block| block.edit(tags, index))),
            _ => {}
        }
    }
    edits
}

struct If {
    start: usize,
    has_other_branch: bool,
}

impl If {
    /// If this block is a loop's whole body, and does nothing once a flag is set, no later turn of the loop
    /// can unset that flag.
    fn edit(&self, tags: &[Vec<Lexeme>], end: usize) -> Option<Edit> {
        let head = self.start.checked_sub(1)?;
        if keyword(tags, head) != "for" || keyword(tags, end + 1) != "endfor" {
            return None;
        }
        let (holder, place, inserted) = match &tags[self.start][1..] {
            [(Ident("not"), _), (Ident(holder), _), (Dot, _), (Ident(_), _)]
                if !self.has_other_branch =>
            {
                (*holder, end, "else %}{% break %}{% ")
            }
            [(Ident(holder), _), (Dot, _), (Ident(_), _)]
                if matches!(keyword(tags, self.start + 1), "elif" | "else") =>
            {
                (*holder, self.start + 1, "break %}{% ")
            }
            _ => return None,
        };
        // The flag must not be the item's or the loop's own, and a filter could call a macro that sets it.
        let may_change =
            |(token, _): &Lexeme| matches!(token, Ident(name) if [holder, "if"].contains(name));
        let at = whole(&tags[place][0].1).start;
        (holder != "loop" && !tags[head].iter().any(may_change)).then(|| (at..at, inserted.into()))
    }
}

fn keyword<'a>(tags: &[Vec<Lexeme<'a>>], index: usize) -> &'a str {
    match tags.get(index).and_then(|tag| tag.first()) {
        Some((Ident(word), _)) => word,
        _ => "",
    }
}
