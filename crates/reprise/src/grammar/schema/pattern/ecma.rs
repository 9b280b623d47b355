//! Reads an ECMAScript regular expression, by respelling it for `regex_syntax`.
//!
//! What schemas borrow from Python and Rust is kept, such as `(?i)`, `\A` and `[[:alpha:]]`. `regex_syntax` has no
//! lookaheads, so each becomes a named group, and no other group captures.

use regex_syntax::hir::{Hir, HirKind};

use crate::grammar::schema::graph::{Fuel, Side};
use crate::grammar::{NO_CHARACTER, class_range};

const MAX_BYTES: usize = 16 << 10;
/// The fuel for a class such as `\w`, whose Unicode form has hundreds of ranges. Ignoring case costs more still.
const CLASS_FUEL: usize = 100;

pub fn parse(source: &str, side: Side, fuel: &Fuel) -> Result<Hir, String> {
    if source.len() > MAX_BYTES {
        return Err(format!("it has {} bytes, and the limit is {MAX_BYTES}", source.len()));
    }
    let named = source.split('\\').filter(|rest| rest.starts_with(['w', 'W', 'p', 'P'])).count();
    let folded = if source.contains("(?i") { source.matches(['[', '.', '\\']).count() } else { 0 };
    fuel.spend(4 * source.len() + CLASS_FUEL * (named + 10 * folded))?;
    let scope = Scope { side, is_dot_all: false };
    let mut respeller = Respeller { rest: source, scope, outer: Vec::new(), groups: 0 };
    let mut respelled = String::new();
    while !respeller.rest.is_empty() {
        respelled += &respeller.piece()?;
    }
    regex_syntax::parse(&respelled).map_err(|error| match error {
        regex_syntax::Error::Parse(error) => invalid(error.kind()),
        regex_syntax::Error::Translate(error) => invalid(error.kind()),
        error => invalid(error),
    })
}

/// What a lookahead looks for, and whether that must be there.
pub fn lookahead(hir: &Hir) -> Option<(&Hir, bool)> {
    let HirKind::Capture(group) = hir.kind() else { return None };
    Some((&group.sub, group.name.as_deref()?.starts_with("is")))
}

fn invalid(cause: impl std::fmt::Display) -> String {
    format!("it is not a valid regular expression: {cause}")
}

struct Respeller<'a> {
    rest: &'a str,
    scope: Scope,
    outer: Vec<Scope>,
    groups: usize,
}

/// What holds inside one group.
#[derive(Clone, Copy)]
struct Scope {
    /// It flips inside a negative lookahead.
    side: Side,
    is_dot_all: bool,
}

/// One member of a class of characters.
enum Member {
    Character(u32),
    /// As ECMAScript reads it, and as Python and Rust do, where `\w` and `\d` are not only ASCII.
    Set {
        ecma: String,
        unicode: String,
    },
}

impl<'a> Respeller<'a> {
    fn piece(&mut self) -> Result<String, String> {
        let start = self.rest;
        Ok(match self.next()? {
            '(' => self.group()?,
            ')' => {
                self.scope = self.outer.pop().unwrap_or(self.scope);
                ")".into()
            }
            '[' => self.class()?,
            '.' if self.scope.side == Side::Narrow && !self.scope.is_dot_all => {
                r"[^\n\r\u2028\u2029]".into()
            }
            '{' => self.count().unwrap_or_else(|| r"\{".into()),
            '\\' if self.eat("b") => r"(?-u:\b)".into(),
            '\\' if self.eat("B") => r"(?-u:\B)".into(),
            '\\' if self.eat("A") => r"\A".into(),
            '\\' if self.eat("z") || self.eat("Z") => r"\z".into(),
            '\\' if self.rest.starts_with(|c| matches!(c, '1'..='9' | 'k')) => {
                return Err("a backreference cannot be enforced".into());
            }
            '\\' => {
                let member = self.escape()?;
                self.set(&[(member, None)], false)
            }
            _ => start[..start.len() - self.rest.len()].into(),
        })
    }

    fn group(&mut self) -> Result<String, String> {
        self.outer.push(self.scope);
        self.groups += 1;
        if self.eat("?=") {
            Ok(format!("(?<is{}>", self.groups))
        } else if self.eat("?!") {
            self.scope.side = self.scope.side.opposite();
            Ok(format!("(?<not{}>", self.groups))
        } else if self.eat("?<=") || self.eat("?<!") {
            Err("a lookbehind cannot be enforced".into())
        } else if self.eat("?<") || self.eat("?P<") {
            self.until('>').map(|_| "(?:".into())
        } else if self.eat("?") {
            let end = self.rest.find([':', ')']).ok_or_else(|| invalid("a group is not closed"))?;
            let flags;
            (flags, self.rest) = self.rest.split_at(end + 1);
            if let Some(at) = flags.find('s') {
                self.scope.is_dot_all = !flags[..at].contains('-');
            }
            // Flags alone, as in `(?i)`, open no group.
            if flags.ends_with(')') {
                self.outer.pop();
            }
            Ok(format!("(?{flags}"))
        } else {
            Ok("(?:".into())
        }
    }

    /// The rest of a count such as `{2,5}`. Any other brace is a plain character.
    fn count(&mut self) -> Option<String> {
        let end = self.rest.find(|c: char| !c.is_ascii_digit() && c != ',')?;
        let (count, rest) = (&self.rest[..end], self.rest[end..].strip_prefix('}')?);
        if count.matches(',').count() > 1 || !count.contains(|c| c != ',') {
            return None;
        }
        self.rest = rest;
        Some(format!("{{{}{count}}}", if count.starts_with(',') { "0" } else { "" }))
    }

    fn class(&mut self) -> Result<String, String> {
        let (is_negated, mut members) = (self.eat("^"), Vec::new());
        while !self.eat("]") {
            // Rust's intersection and difference, as in `[a-z&&[^aeiou]]`.
            if let Some(operator) =
                ["&&", "--"].into_iter().find(|sign| self.rest.starts_with(&format!("{sign}[")))
            {
                self.rest = &self.rest[3..];
                let (left, right) = (self.set(&members, false), self.class()?);
                let not = if is_negated { "^" } else { "" };
                let class = self.eat("]").then(|| format!("[{not}{left}{operator}{right}]"));
                return class
                    .ok_or_else(|| invalid(format!("a class must end after `{operator}[…]`")));
            }
            let first = self.member()?;
            if self.rest.starts_with("-]") || !self.eat("-") {
                members.push((first, None));
                continue;
            }
            match (first, self.member()?) {
                (Member::Character(first), Member::Character(last)) if first > last => {
                    return Err(invalid("a range of characters is out of order"));
                }
                (first @ Member::Character(_), Member::Character(last)) => {
                    members.push((first, Some(last)));
                }
                // Beside a set such as `\w`, a hyphen is a plain character.
                (first, last) => members
                    .extend([first, Member::Character('-'.into()), last].map(|one| (one, None))),
            }
        }
        Ok(self.set(&members, is_negated))
    }

    /// A class of members, each of which may start a range. Validators differ in what `\W` and its like mean, so
    /// the narrow side has what all of them take, and the wide side what any does.
    fn set(&self, members: &[(Member, Option<u32>)], is_negated: bool) -> String {
        let (mut in_ecma, mut in_unicode) =
            (String::from(NO_CHARACTER), String::from(NO_CHARACTER));
        for (member, last) in members {
            match member {
                Member::Character(first) => {
                    let range = class_range(*first, last.unwrap_or(*first));
                    in_ecma += &range;
                    in_unicode += &range;
                }
                Member::Set { ecma, unicode } => {
                    in_ecma += ecma;
                    in_unicode += unicode;
                }
            }
        }
        let not = if is_negated { "^" } else { "" };
        match self.scope.side {
            _ if in_ecma == in_unicode => format!("[{not}{in_ecma}]"),
            Side::Narrow => format!("[[{not}{in_ecma}]&&[{not}{in_unicode}]]"),
            Side::Wide => format!("[[{not}{in_ecma}][{not}{in_unicode}]]"),
        }
    }

    fn member(&mut self) -> Result<Member, String> {
        if let Some(name) = self.rest.strip_prefix("[:") {
            let (name, rest) = name.split_at(name.find(|c: char| !c.is_lowercase()).unwrap_or(0));
            if let Some(rest) = rest.strip_prefix(":]").filter(|_| !name.is_empty()) {
                self.rest = rest;
                return Ok(Member::same(format!("[:{name}:]")));
            }
        }
        match self.next()? {
            '\\' => self.escape(),
            plain => Ok(Member::Character(plain.into())),
        }
    }

    fn escape(&mut self) -> Result<Member, String> {
        let letter = self.next()?;
        let set = |ecma: &str, unicode: &str| {
            let not = if letter.is_uppercase() { "^" } else { "" };
            Ok(Member::Set { ecma: format!("[{not}{ecma}]"), unicode: format!("[{not}{unicode}]") })
        };
        Ok(Member::Character(match letter {
            'd' | 'D' => return set("0-9", r"\d"),
            'w' | 'W' => return set("0-9A-Z_a-z", r"\w\p{N}"),
            's' | 'S' => return set(r"\t-\r\p{Z}\uFEFF", r"\s\x1C-\x1F"),
            'p' | 'P' => {
                let name =
                    if self.eat("{") { self.until('}')?.into() } else { self.next()?.to_string() };
                return Ok(Member::same(format!(r"\{letter}{{{name}}}")));
            }
            '0' => 0,
            'b' => 8,
            't' => 9,
            'n' => 10,
            'v' => 11,
            'f' => 12,
            'r' => 13,
            'c' => u32::from(self.next()?) % 32,
            'x' => self.hexadecimal(2)?,
            'U' => self.hexadecimal(8)?,
            'u' => self.code_point()?,
            _ if letter.is_ascii_alphanumeric() => {
                return Err(invalid(format!(r"\{letter} is not a known escape")));
            }
            _ => letter.into(),
        }))
    }

    /// What follows `\u`, where a surrogate pair is one character.
    fn code_point(&mut self) -> Result<u32, String> {
        let (first, after) = (self.hexadecimal(4)?, self.rest);
        if (0xD800..0xDC00).contains(&first)
            && self.eat(r"\u")
            && let second @ 0xDC00..0xE000 = self.hexadecimal(4)?
        {
            return Ok(0x1_0000 + ((first - 0xD800) << 10) + (second - 0xDC00));
        }
        self.rest = after;
        Ok(first)
    }

    fn hexadecimal(&mut self, length: usize) -> Result<u32, String> {
        let digits;
        if self.eat("{") {
            digits = self.until('}')?;
        } else {
            (digits, self.rest) = self.rest.split_at_checked(length).unwrap_or_default();
        }
        u32::from_str_radix(digits, 16).map_err(|_| invalid("an escape lacks its digits"))
    }

    fn next(&mut self) -> Result<char, String> {
        let mut characters = self.rest.chars();
        let next =
            characters.next().ok_or_else(|| invalid("a class or an escape is not closed"))?;
        self.rest = characters.as_str();
        Ok(next)
    }

    fn until(&mut self, end: char) -> Result<&'a str, String> {
        let inside;
        (inside, self.rest) =
            self.rest.split_once(end).ok_or_else(|| invalid(format!("a {end} is missing")))?;
        Ok(inside)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }
}

impl Member {
    fn same(set: String) -> Self {
        Self::Set { ecma: set.clone(), unicode: set }
    }
}
