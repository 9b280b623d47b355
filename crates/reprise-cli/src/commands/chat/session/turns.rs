//! Asking, and making room for that in a full context.

use anyhow::{Context as _, Result, anyhow, ensure};
use reprise::Message;

use super::{Attachments, History, Lines, NO_MODEL, Session};
use crate::turn::Turn;
use crate::{document, output, picture};

/// With less room for an answer than this, or than an eighth of the context, it is offered to drop old turns.
const ANSWER_ROOM: usize = 512;

impl Session {
    pub(super) fn ask(&mut self, question: &str, lines: &mut Lines) -> Result<()> {
        ensure!(
            !self.attachments.has_gap,
            "the message is skipped, since its file could not be attached"
        );
        picture::warn_if_only_named(question, &self.attachments.pictures, "attach it with /image");
        let asked =
            self.fit(self.history.with(self.attachments.message(question)), false, lines)?;
        let responder = self.responder.as_mut().context(NO_MODEL)?;
        let mut before = asked.clone();
        before.undo()?;
        let shared_prefixes =
            document::shared_prefixes(&self.attachments.documents, |documents, text| {
                responder.encode(&before.with(self.attachments.message_with(documents, text)))
            });
        let turn = responder.answer(responder.request(&asked), shared_prefixes)?;
        self.attachments = Attachments::default();
        self.keep(asked, &turn)
    }

    /// Answers the last question again, with other random numbers.
    pub(super) fn retry(&mut self, lines: &mut Lines) -> Result<()> {
        let asked = self.history.up_to_last_question().context("there is no answer to retry")?;
        let asked = self.fit(asked, self.is_cut_short, lines)?;
        let mut request = self.responder()?.request(&asked);
        self.retries += 1;
        if let Some(seed) = request.options.sampling.as_mut().and_then(|it| it.seed.as_mut()) {
            // The old answer goes in too: in a resumed chat it may itself be a first retry.
            let old = self.history.last_answer().flat_map(str::bytes);
            let mix = |seed: u64, byte| seed.wrapping_mul(31).wrapping_add(u64::from(byte));
            *seed = old.fold(seed.wrapping_add(self.retries), mix) & u64::from(u32::MAX);
        }
        let turn = self.responder()?.answer(request, Vec::new())?;
        // A retry that was stopped before it began does not cost the old answer.
        if turn.choice().ids.is_empty() {
            output::note(turn.statistics(false));
            return Ok(());
        }
        self.keep(asked, &turn)
    }

    /// Makes what was `asked` and its answer the chat.
    fn keep(&mut self, mut asked: History, turn: &Turn) -> Result<()> {
        asked.add_answer(turn);
        self.history = asked;
        self.is_cut_short = turn.has_filled_context();
        let saved = self.save_change();
        output::note(turn.statistics(!self.saves_changes && self.recipe.disk_cache.is_unset()));
        if self.is_cut_short && self.history.turns() > 1 {
            output::note("[for the whole answer, /drop the oldest turns and /retry]");
        }
        saved
    }

    /// A chat that ends with a question, without its oldest turns if the context is full and the user agrees.
    fn fit(&mut self, asked: History, is_full: bool, lines: &mut Lines) -> Result<History> {
        let saves_changes = self.saves_changes;
        let responder = self.responder()?;
        let (tokens, limit) = (responder.tokens(&asked)?, responder.limit());
        let cap = responder.request(&History::default()).options.max_tokens.unwrap_or(usize::MAX);
        if !is_full && tokens + ANSWER_ROOM.min(limit / 8).min(cap) < limit {
            return Ok(asked);
        }
        let turns = responder.turns_to_drop(&asked);
        let shorter = asked.without_oldest(turns);
        let remaining = responder.tokens(&shorter)?;
        let smaller = match picture::count_in(&asked.messages) {
            0 => "",
            _ => ", or start with a lower --image-tokens",
        };
        ensure!(
            remaining < limit,
            "the context is full: without earlier turns the message still takes {remaining} of its {limit} \
             tokens; the chat is as it was, so shorten the message{smaller}"
        );
        if turns > 0 {
            let oldest = asked.describe_oldest(turns);
            let file = if saves_changes { " It also changes the saved chat." } else { "" };
            let offer = format!(
                "The chat takes {tokens} of the context's {limit} tokens. Dropping {oldest}, leaves {remaining}.{file} Drop?"
            );
            if lines.confirm(&offer)? == Some(true) {
                output::note(format_args!("[dropped {oldest}: {} tokens]", tokens - remaining));
                return Ok(shorter);
            }
        }
        ensure!(
            tokens < limit,
            "the context is full: {tokens} tokens leave no room for an answer within {limit}; the chat is as it \
             was, so /drop its oldest turns, /undo or /clear{smaller}"
        );
        Ok(asked)
    }

    pub(super) fn drop_turns(&mut self, count: &str) -> Result<String> {
        let (all, asked) = (self.history.turns(), self.history.with(Message::user("a")));
        ensure!(all > 0, "there is nothing to drop");
        let turns = match count {
            "" => {
                ensure!(all > 1, "/drop keeps the last turn; /undo or /clear takes that back");
                self.responder()?.turns_to_drop(&asked).min(all - 1)
            }
            _ => count
                .parse()
                .ok()
                .filter(|it| (1..=all).contains(it))
                .ok_or_else(|| anyhow!("/drop takes a number of turns, from 1 to {all}"))?,
        };
        if turns == 0 {
            return Ok(
                "[half of the context is free already; /drop N drops N turns all the same]".into()
            );
        }
        let responder = self.responder()?;
        let freed = responder
            .tokens(&asked)?
            .saturating_sub(responder.tokens(&asked.without_oldest(turns))?);
        self.history = self.history.without_oldest(turns);
        Ok(format!("[dropped {}: {freed} tokens]", asked.describe_oldest(turns)))
    }
}
