//! Checks a template's source and rewrites the few tags that need it. Line numbers are kept.

use std::mem::take;
use std::ops::Range;

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::environment::SNAPSHOT;
use super::{early_exit, explain};
use crate::Error;

/// The longest real templates are about 20 KiB.
const MAX_SOURCE_BYTES: usize = 256 << 10;
/// Compiling an expression may read all of its tokens again for each operator.
const MAX_TAG_WORK: usize = 2048 * 2048;

/// A token, and where it stands in the source.
pub(super) type Lexeme<'a> = (Token<'a>, Span);
/// A part of the source, and what replaces it.
pub(super) type Edit = (Range<usize>, String);

pub(super) fn prepare(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Error::Template(format!("it is longer than {MAX_SOURCE_BYTES} bytes")));
    }
    // Jinja reads every line ending as a line feed.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let (mut statements, mut tag, mut operators) = (Vec::new(), Vec::<Lexeme>::new(), 0);
    for token in tokenize(&source, false, syntax.clone()) {
        match token.map_err(explain)? {
            (Token::BlockStart | Token::VariableStart, _) => (tag, operators) = (Vec::new(), 0),
            (Token::BlockEnd, _) => statements.push(take(&mut tag)),
            (Token::TemplateData(""), _) => {}
            (Token::TemplateData(_) | Token::VariableEnd, _) => statements.push(Vec::new()),
            token => {
                operators += usize::from(!is_data(&token.0, tag.last().map(|last| &last.0)));
                tag.push(token);
                if operators * tag.len() > MAX_TAG_WORK {
                    return Err(Error::Template("a tag has too many operators".into()));
                }
            }
        }
    }
    let mut edits = early_exit::edits(&statements);
    statements.iter().for_each(|tag| edit_statement(tag, &mut edits));
    edits.sort_by_key(|(range, _)| range.start);
    let (mut prepared, mut done) = (String::new(), 0);
    for (range, text) in edits {
        prepared.extend([&source[done..range.start], &text]);
        done = range.end;
    }
    Ok(prepared + &source[done..])
}

/// Whether a token belongs to a list or a table, whose items add nothing to an expression's depth.
fn is_data(token: &Token, previous: Option<&Token>) -> bool {
    use Token::{BraceClose, BraceOpen, BracketClose, BracketOpen, Colon, Comma, Float, Int};
    matches!(token, Comma | Colon | BracketClose | BraceClose | Int(_) | Float(_))
        || matches!(previous, Some(Comma | Colon | BracketOpen | BraceOpen))
}

pub(super) fn whole(span: &Span) -> Range<usize> {
    span.start_offset as usize..span.end_offset as usize
}

fn edit_statement(tag: &[Lexeme], edits: &mut Vec<Edit>) {
    let after = |span: &Span| span.end_offset as usize..span.end_offset as usize;
    match tag {
        // These mark the assistant's text for training; to a rendering they are only a scope.
        [(Token::Ident("generation"), span)] => edits.push((whole(span), "with".into())),
        [(Token::Ident("endgeneration"), span)] => edits.push((whole(span), "endwith".into())),
        [(Token::Ident("set"), _), (Token::Ident(name), first), (Token::Assign, _), value @ ..] => {
            edit_list_method(name, first, value, edits);
        }
        [(Token::Ident("set"), _), .., (_, last)] => {
            let end =
                tag.iter().position(|(token, _)| matches!(token, Token::Assign | Token::Pipe));
            let (target, value) = tag.split_at(end.unwrap_or(tag.len()));
            if !target.iter().any(|(token, _)| matches!(token, Token::Dot)) {
                return;
            }
            if let [(Token::Assign, sign), ..] = value {
                edits.extend([(after(sign), "(".into()), (after(last), ")".into())]);
            }
            edits.push((after(last), format!("|{SNAPSHOT}")));
        }
        _ => {}
    }
}

/// Values cannot change here as they do in Python. So where `set` calls `append` or `pop` on a list in a
/// namespace, the namespace is given a new list.
fn edit_list_method(name: &str, first: &Span, value: &[Lexeme], edits: &mut Vec<Edit>) {
    use Token::{Dot, Ident, Int, ParenClose, ParenOpen};
    let [(Ident(namespace), _), (Dot, _), (Ident(field), _), (Dot, _), call @ ..] = value else {
        return;
    };
    let [(Ident(method), _), (ParenOpen, open), arguments @ .., (ParenClose, close)] = call else {
        return;
    };
    let list = format!("{namespace}.{field}");
    let pop = |item, rest| format!("{name} = {list}[{item}] %}}{{% set {list} = ({list}[{rest}]");
    let (start, end) = match (*method, arguments) {
        ("append", [_, ..]) => {
            (format!("{list} = ({list} + ["), format!("])|{SNAPSHOT} %}}{{% set {name} = none"))
        }
        ("pop", []) => (pop("-1", ":-1"), format!(")|{SNAPSHOT}")),
        ("pop", [(Int(0), _)]) => (pop("0", "1:"), format!(")|{SNAPSHOT}")),
        _ => return,
    };
    let kept = if *method == "append" { open.end_offset } else { close.start_offset };
    edits.push((first.start_offset as usize..kept as usize, start));
    edits.push((whole(close), end));
}
