//! Checks a template's source and rewrites the few tags that need it. Line numbers are kept.

use std::ops::Range;

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::syntax::SyntaxConfig;

use super::environment::SNAPSHOT;
use super::explain;
use crate::Error;

/// The longest real templates are about 20 KiB.
const MAX_SOURCE_BYTES: usize = 256 << 10;
/// Compiling one expression takes quadratic time.
const MAX_TAG_TOKENS: usize = 2048;

pub(super) fn prepare(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(Error::Template(format!("it is longer than {MAX_SOURCE_BYTES} bytes")));
    }
    // Jinja reads every line ending as a line feed.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let (mut edits, mut tag) = (Vec::new(), Vec::new());
    for token in tokenize(&source, false, syntax.clone()) {
        match token.map_err(explain)? {
            (Token::BlockStart | Token::VariableStart, _) => tag.clear(),
            (Token::BlockEnd, _) => edit_statement(&tag, &mut edits),
            (Token::TemplateData(_), _) => {}
            _ if tag.len() >= MAX_TAG_TOKENS => {
                return Err(Error::Template(format!("a tag has over {MAX_TAG_TOKENS} tokens")));
            }
            token => tag.push(token),
        }
    }
    let (mut prepared, mut done) = (String::new(), 0);
    for (range, text) in edits {
        prepared.extend([&source[done..range.start], &text]);
        done = range.end;
    }
    Ok(prepared + &source[done..])
}

fn edit_statement(tag: &[(Token, Span)], edits: &mut Vec<(Range<usize>, String)>) {
    let whole = |span: &Span| span.start_offset as usize..span.end_offset as usize;
    let after = |span: &Span| span.end_offset as usize..span.end_offset as usize;
    match tag {
        // These mark the assistant's text for training; to a rendering they are only a scope.
        [(Token::Ident("generation"), span)] => edits.push((whole(span), "with".into())),
        [(Token::Ident("endgeneration"), span)] => edits.push((whole(span), "endwith".into())),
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
