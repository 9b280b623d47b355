//! Translates llama.cpp's GBNF to Lark.
//!
//! Whatever is not recursive becomes a terminal, which llguidance matches with an automaton and not its parser.

use std::collections::{BTreeMap, BTreeSet};

use super::failure;
use crate::Result;

const MAX_DEPTH: usize = 64;

enum Expression<'a> {
    /// A string or a class of characters, as Lark.
    Text(String),
    /// A special token, as Lark.
    Token(String),
    Rule(&'a str),
    Sequence(Vec<Self>),
    Choice(Vec<Self>),
    /// With its operator, as Lark.
    Repeated(Box<Self>, String),
}

use Expression::{Choice, Repeated, Rule, Sequence, Text, Token};

pub fn to_lark(source: &str) -> Result<String> {
    let mut parser = Parser { rest: source };
    let rules = parser.rules().map_err(|problem| {
        let line = 1 + source[..source.len() - parser.rest.len()].matches('\n').count();
        failure(format!("GBNF line {line}: {problem}"))
    })?;
    // Rules are regular once all that they name are.
    let mut users: BTreeMap<&str, Vec<&str>> = BTreeMap::from([("root", Vec::new())]);
    let mut waiting = BTreeMap::new();
    for (&name, body) in &rules {
        let mut named = BTreeSet::new();
        let has_token = !body.is_regular(&mut |other| {
            named.insert(other);
            true
        });
        waiting.insert(name, named.len() + usize::from(has_token));
        named.into_iter().for_each(|other| users.entry(other).or_default().push(name));
    }
    if let Some(name) = users.keys().find(|name| !rules.contains_key(*name)) {
        return Err(failure(format!("the GBNF has no rule {name}")));
    }
    let mut ready: Vec<_> =
        waiting.iter().filter(|rule| *rule.1 == 0).map(|rule| *rule.0).collect();
    let mut regular = BTreeSet::new();
    while let Some(name) = ready.pop() {
        regular.insert(name);
        for user in users.get(name).into_iter().flatten() {
            waiting.entry(user).and_modify(|count| *count -= 1);
            ready.extend((waiting[user] == 0).then_some(user));
        }
    }

    let numbers = rules.keys().copied().zip(0..).collect();
    let mut writer = Writer { numbers, regular, lines: Vec::new() };
    for (name, body) in &rules {
        let line =
            format!("{}: {}", writer.name(name), writer.write(body, writer.regular.contains(name)));
        writer.lines.push(line);
    }
    Ok(format!("start: {}\n{}", writer.name("root"), writer.lines.join("\n")))
}

impl<'a> Expression<'a> {
    /// Whether it has no token, and `is_regular` holds for every rule that it names. All are visited.
    fn is_regular(&self, is_regular: &mut impl FnMut(&'a str) -> bool) -> bool {
        match self {
            Text(_) => true,
            Token(_) => false,
            Rule(name) => is_regular(name),
            Sequence(parts) | Choice(parts) => {
                parts.iter().filter(|part| !part.is_regular(is_regular)).count() == 0
            }
            Repeated(inner, _) => inner.is_regular(is_regular),
        }
    }
}

struct Writer<'a> {
    numbers: BTreeMap<&'a str, usize>,
    regular: BTreeSet<&'a str>,
    lines: Vec<String>,
}

impl Writer<'_> {
    fn name(&self, rule: &str) -> String {
        format!("{}{}", if self.regular.contains(rule) { "R" } else { "r" }, self.numbers[rule])
    }

    fn write(&mut self, expression: &Expression<'_>, is_in_terminal: bool) -> String {
        let is_atom = matches!(expression, Text(_) | Rule(_));
        if !is_in_terminal
            && !is_atom
            && expression.is_regular(&mut |name| self.regular.contains(name))
        {
            let (body, name) = (self.write(expression, true), format!("T{}", self.lines.len()));
            self.lines.push(format!("{name}: {body}"));
            return name;
        }
        let mut join = |parts: &[Expression<'_>], separator| {
            let parts: Vec<_> = parts.iter().map(|part| self.write(part, is_in_terminal)).collect();
            format!("({})", parts.join(separator))
        };
        match expression {
            Text(lark) | Token(lark) => lark.clone(),
            Sequence(parts) if parts.is_empty() => r#""""#.into(),
            Sequence(parts) => join(parts, " "),
            Choice(parts) => join(parts, " | "),
            Repeated(inner, operator) => join(std::slice::from_ref(inner), "") + operator,
            Rule(name) => self.name(name),
        }
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn rules(&mut self) -> Result<BTreeMap<&'a str, Expression<'a>>, &'static str> {
        let mut rules = BTreeMap::new();
        while !self.skip_space().is_empty() {
            let name = self.name();
            if name.is_empty() || !self.eat("::=") {
                return Err("expected a rule's name and ::=");
            }
            rules.insert(name, self.choice(0)?);
        }
        Ok(rules)
    }

    fn choice(&mut self, depth: usize) -> Result<Expression<'a>, &'static str> {
        let mut options = vec![self.sequence(depth)?];
        while self.eat("|") {
            options.push(self.sequence(depth)?);
        }
        Ok(if options.len() == 1 { options.remove(0) } else { Choice(options) })
    }

    fn sequence(&mut self, depth: usize) -> Result<Expression<'a>, &'static str> {
        let mut parts = Vec::new();
        while let Some(mut part) = self.atom(depth)? {
            for depth in depth.. {
                let Some(operator) = self.operator()? else { break };
                if depth >= MAX_DEPTH {
                    return Err("it is nested too deeply");
                }
                part = Repeated(Box::new(part), operator);
            }
            parts.push(part);
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { Sequence(parts) })
    }

    fn atom(&mut self, depth: usize) -> Result<Option<Expression<'a>>, &'static str> {
        let start = self.skip_space();
        let name = self.name();
        Ok(Some(if !name.is_empty() && self.eat("::=") {
            self.rest = start;
            return Ok(None);
        } else if !name.is_empty() {
            Rule(name)
        } else if self.eat("\"") {
            let mut text = String::new();
            while !self.eat_here("\"") {
                text.push(self.character()?);
            }
            Text(serde_json::Value::from(text).to_string())
        } else if self.eat("[") {
            let mut class = String::from(if self.eat_here("^") { "/[^" } else { "/[" });
            while !self.eat_here("]") {
                class += &format!("\\x{{{:x}}}", u32::from(self.character()?));
                if !self.rest.starts_with("-]") && self.eat_here("-") {
                    class += &format!("-\\x{{{:x}}}", u32::from(self.character()?));
                }
            }
            Text(class + "]/")
        } else if self.eat(".") {
            Text("/(?s:.)/".into())
        } else if self.eat("<") {
            Token(format!("<{}>", self.until('>')?))
        } else if self.eat("!<[") {
            Token(format!("<[^{}>", self.until('>')?))
        } else if self.eat("(") {
            let inner = if depth < MAX_DEPTH {
                self.choice(depth + 1)?
            } else {
                return Err("it is nested too deeply");
            };
            if self.eat(")") { inner } else { return Err("expected )") }
        } else {
            return Ok(None);
        }))
    }

    fn operator(&mut self) -> Result<Option<String>, &'static str> {
        if !self.eat("{") {
            return Ok(["*", "+", "?"]
                .into_iter()
                .find(|operator| self.eat(operator))
                .map(String::from));
        }
        let bounds = self.until('}')?.replace(char::is_whitespace, "");
        let (least, most) = bounds.split_once(',').unwrap_or((&bounds, &bounds));
        let is_count = |text: &str| text.parse::<u32>().is_ok();
        if !is_count(least) || !(most.is_empty() || is_count(most)) {
            return Err("expected {m}, {m,} or {m,n}");
        }
        Ok(Some(format!("{{{least},{most}}}")))
    }

    fn character(&mut self) -> Result<char, &'static str> {
        let first = self.next()?;
        if first != '\\' {
            return Ok(first);
        }
        let digits = match self.next()? {
            'n' => return Ok('\n'),
            'r' => return Ok('\r'),
            't' => return Ok('\t'),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            other if other.is_ascii_punctuation() => return Ok(other),
            _ => return Err("unknown escape"),
        };
        let (hex, rest) = self.rest.split_at_checked(digits).unwrap_or_default();
        let character =
            u32::from_str_radix(hex, 16).ok().and_then(char::from_u32).ok_or("bad escape")?;
        self.rest = rest;
        Ok(character)
    }

    fn next(&mut self) -> Result<char, &'static str> {
        let mut characters = self.rest.chars();
        let next = characters.next().ok_or("a string or a class is not closed")?;
        self.rest = characters.as_str();
        Ok(next)
    }

    fn name(&mut self) -> &'a str {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let name;
        (name, self.rest) =
            self.rest.split_at(self.rest.find(|c| !is_name(c)).unwrap_or(self.rest.len()));
        name
    }

    fn until(&mut self, end: char) -> Result<&'a str, &'static str> {
        let inside;
        (inside, self.rest) = self.rest.split_once(end).ok_or("a bracket is not closed")?;
        Ok(inside)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.skip_space();
        self.eat_here(text)
    }

    fn eat_here(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn skip_space(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with('#') {
            self.rest = self.rest.split_once('\n').map_or("", |line| line.1.trim_start());
        }
        self.rest
    }
}
