//! Reads the text of a GBNF grammar.

use indexmap::IndexMap;

use super::Expression::{self, Character, Choice, Repeated, Rule, Sequence, Token};
use super::{Characters, ROOT};
use crate::Tokenizer;

const MAX_DEPTH: usize = 256;

/// The body of each rule, by its number.
pub fn parse(source: &str, tokenizer: &Tokenizer) -> Result<Vec<Expression>, String> {
    let mut parser = Parser { rest: source, tokenizer, rules: IndexMap::new(), characters: 0 };
    parser.rules.insert_before(ROOT, "root", None);
    parser.rules().map_err(|problem| {
        let line = 1 + source[..source.len() - parser.rest.len()].matches('\n').count();
        format!("GBNF line {line}: {problem}")
    })?;
    let defined =
        |(name, body): (_, Option<_>)| body.ok_or_else(|| format!("the GBNF has no rule {name}"));
    parser.rules.into_iter().map(defined).collect()
}

struct Parser<'a> {
    rest: &'a str,
    tokenizer: &'a Tokenizer,
    /// A rule gets its number when it is first named.
    rules: IndexMap<&'a str, Option<Expression>>,
    characters: usize,
}

impl<'a> Parser<'a> {
    fn rules(&mut self) -> Result<(), &'static str> {
        while !self.skip_space().is_empty() {
            let name = self.name();
            if name.is_empty() || !self.eat("::=") {
                return Err("expected a rule's name and ::=");
            }
            let body = self.choice(0)?;
            self.rules.insert(name, Some(body));
        }
        Ok(())
    }

    fn choice(&mut self, depth: usize) -> Result<Expression, &'static str> {
        let mut options = vec![self.sequence(depth)?];
        while self.eat("|") {
            options.push(self.sequence(depth)?);
        }
        Ok(if options.len() == 1 { options.remove(0) } else { Choice(options) })
    }

    fn sequence(&mut self, depth: usize) -> Result<Expression, &'static str> {
        let mut parts = Vec::new();
        while let Some(mut part) = self.atom(depth)? {
            for depth in depth.. {
                let Some((least, most)) = self.count()? else { break };
                if depth >= MAX_DEPTH {
                    return Err("it is nested too deeply");
                }
                part = match most {
                    Some(0) => Sequence(Vec::new()),
                    _ => Repeated { inner: Box::new(part), least, most },
                };
            }
            parts.push(part);
        }
        Ok(Expression::sequence(parts))
    }

    fn atom(&mut self, depth: usize) -> Result<Option<Expression>, &'static str> {
        let start = self.skip_space();
        let name = self.name();
        Ok(Some(if !name.is_empty() && self.eat("::=") {
            self.rest = start;
            return Ok(None);
        } else if !name.is_empty() {
            let entry = self.rules.entry(name);
            let number = entry.index();
            entry.or_default();
            Rule(number)
        } else if self.eat("\"") {
            let mut text = Vec::new();
            while !self.eat_here("\"") {
                let code = self.character()?;
                text.push(self.one_of(vec![(code, code)], false));
            }
            Expression::sequence(text)
        } else if self.eat("[") {
            self.class()?
        } else if self.eat(".") {
            self.one_of(Vec::new(), true)
        } else if self.eat("<") {
            Token(format!("<[{}]>", self.token_ids()?))
        } else if self.eat("!<") {
            // An end token would end the text in the middle of the grammar.
            let ends =
                String::from_iter(self.tokenizer.end_tokens().iter().map(|id| format!(",{id}")));
            Token(format!("<[^{}{ends}]>", self.token_ids()?))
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

    fn class(&mut self) -> Result<Expression, &'static str> {
        let (is_negated, mut ranges) = (self.eat_here("^"), Vec::new());
        while !self.eat_here("]") {
            let first = self.character()?;
            let is_range = !self.rest.starts_with("-]") && self.eat_here("-");
            ranges.push((first, if is_range { self.character()? } else { first }));
        }
        // To llama.cpp, a class without members is the empty text.
        Ok(if ranges.is_empty() { Sequence(Vec::new()) } else { self.one_of(ranges, is_negated) })
    }

    fn one_of(&mut self, ranges: Vec<(u32, u32)>, is_negated: bool) -> Expression {
        self.characters += 1;
        Character(Characters { id: self.characters - 1, ranges, is_negated })
    }

    /// The rest of `<[1,5-7]>` or of `<think>`, as a list of ids.
    fn token_ids(&mut self) -> Result<String, &'static str> {
        let inside = self.until('>')?;
        if let Some(ids) = inside.strip_prefix('[').and_then(|ids| ids.strip_suffix(']')) {
            return Ok(ids.into());
        }
        match self.tokenizer.encode_fragment(&format!("<{inside}>")).as_deref() {
            Ok([id]) => Ok(id.to_string()),
            _ => Err("this is not one token of the model; put it in quotes"),
        }
    }

    /// How often the last item may be repeated.
    fn count(&mut self) -> Result<Option<(u32, Option<u32>)>, &'static str> {
        if !self.eat("{") {
            let operators = [("*", (0, None)), ("+", (1, None)), ("?", (0, Some(1)))];
            return Ok(operators
                .into_iter()
                .find_map(|(sign, count)| self.eat(sign).then_some(count)));
        }
        let bounds = self.until('}')?.replace(char::is_whitespace, "");
        let (least, most) = bounds.split_once(',').unwrap_or((&bounds, &bounds));
        match (least.parse(), most.parse()) {
            (Ok(least), Ok(most)) if least <= most => Ok(Some((least, Some(most)))),
            (Ok(least), _) if most.is_empty() => Ok(Some((least, None))),
            _ => Err("expected {m}, {m,} or {m,n}, with m at most n"),
        }
    }

    /// A code point. An escape may give one that is no character, as the end of a range.
    fn character(&mut self) -> Result<u32, &'static str> {
        let first = self.next()?;
        if first != '\\' {
            return Ok(first.into());
        }
        let digits = match self.next()? {
            'n' => return Ok('\n'.into()),
            'r' => return Ok('\r'.into()),
            't' => return Ok('\t'.into()),
            'x' => 2,
            'u' => 4,
            'U' => 8,
            other if other.is_ascii_punctuation() => return Ok(other.into()),
            _ => return Err("unknown escape"),
        };
        let (hex, rest) = self.rest.split_at_checked(digits).unwrap_or_default();
        let code = u32::from_str_radix(hex, 16).map_err(|_| "bad escape")?;
        self.rest = rest;
        Ok(code)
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
            self.rest = self.rest.split_once(['\n', '\r']).map_or("", |line| line.1.trim_start());
        }
        self.rest
    }
}
