//! An answer's way to C: in pieces through a callback, and whole as JSON.

use std::ffi::c_void;

use reprise_surface::answer::{Answer, Update};
use reprise_surface::bindings::{self, PieceKind, Result};

use crate::boundary::{Out, export_json};

pub type OnPiece = Option<extern "C" fn(*mut c_void, i32, *const u8, usize)>;

// The header's `REPRISE_PIECE_` constants.
const TEXT: i32 = 0;
const REASONING: i32 = 1;
const TOOL_CALL: i32 = 2;
const ARGUMENTS: i32 = 3;
const CHOICE: i32 = 4;

pub struct Listener<'a> {
    on_piece: OnPiece,
    user: *mut c_void,
    whole: Option<&'a mut *mut u8>,
    /// The choice that the latest piece belonged to.
    choice: usize,
}

impl<'a> Listener<'a> {
    pub fn new(on_piece: OnPiece, user: *mut c_void, whole: Out<'a, *mut u8>) -> Self {
        Self { on_piece, user, whole: whole.cleared(), choice: 0 }
    }

    /// Records an update in `answer`, and passes on the piece that it added.
    pub fn record(&mut self, answer: &mut Answer, update: Update) {
        let Some(piece) = bindings::record(answer, update) else { return };
        if piece.choice != self.choice {
            self.choice = piece.choice;
            self.tell(CHOICE, piece.choice.to_string());
        }
        let kind = match piece.kind {
            PieceKind::Text => TEXT,
            PieceKind::Reasoning => REASONING,
            PieceKind::ToolName => TOOL_CALL,
            PieceKind::ArgumentsJson => ARGUMENTS,
        };
        self.tell(kind, piece.text);
    }

    fn tell(&self, kind: i32, mut text: String) {
        let Some(on_piece) = self.on_piece else { return };
        text.push('\0');
        on_piece(self.user, kind, text.as_ptr(), text.len() - 1);
    }

    pub fn finish(self, answer: &Answer) -> Result<()> {
        if let Some(whole) = self.whole {
            *whole = export_json(&bindings::answer_json(answer))?;
        }
        Ok(())
    }
}
