//! An answer's way to C: in pieces through a callback, and whole as JSON.

use std::ffi::c_void;

use reprise_bindings::{Answer, Piece, Result};
use serde_json::json;

use crate::boundary::{Out, export_json};

pub type OnPiece = Option<extern "C" fn(*mut c_void, i32, *const u8, usize)>;

pub struct Listener<'a> {
    on_piece: OnPiece,
    user: *mut c_void,
    whole: Option<&'a mut *mut u8>,
}

impl<'a> Listener<'a> {
    pub fn new(on_piece: OnPiece, user: *mut c_void, whole: Out<'a, *mut u8>) -> Self {
        Self { on_piece, user, whole: whole.cleared() }
    }

    pub fn tell(&self, piece: Option<Piece>) {
        let (Some(on_piece), Some(piece)) = (self.on_piece, piece) else { return };
        let (kind, mut text) = match piece {
            Piece::Text { text } => (0, text),
            Piece::Reasoning { text } => (1, text),
            Piece::ToolCall { name, .. } => (2, name),
            Piece::Arguments { text } => (3, text),
        };
        text.push('\0');
        on_piece(self.user, kind, text.as_ptr(), text.len() - 1);
    }

    pub fn finish(self, answer: &Answer) -> Result<()> {
        if let Some(whole) = self.whole {
            let mut json = json!(answer);
            json["message"] = answer.message();
            *whole = export_json(&json)?;
        }
        Ok(())
    }
}
