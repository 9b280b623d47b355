//! Checks a receipt. Each position's random number is known, so the prompt and the answer run as one prefill, and each of the
//! answer's rows is sampled as it was when it was generated.

use std::future::poll_fn;

use super::{Contents, Ending, Receipt, Verdict, pictures, unusable};
use crate::{Engine, Error, Event, Finish, Model, Pending, Reply, Request, Result};

impl Engine {
    /// Checks in one pass, with no decoding, that the model chooses a receipt's tokens. An adapter is found by its contents.
    ///
    /// A receipt that cannot be checked, such as one with a setting that is out of range, is an error and no verdict.
    pub fn verify(&self, receipt: &Receipt) -> Result<Pending<Verdict>> {
        self.verify_in(receipt, 0, false)
    }

    /// The same in another [scope](Request::scope), which may be [transient](Request::is_transient).
    #[doc(hidden)]
    pub fn verify_in(
        &self,
        receipt: &Receipt,
        scope: u64,
        is_transient: bool,
    ) -> Result<Pending<Verdict>> {
        let (model, claimed) = (self.model(), &*receipt.0);
        model.check_generates()?;
        let adapter = model.adapter_in(&claimed.fingerprint);
        let has_pictures = receipt.picture_count() > 0;
        if has_pictures != claimed.fingerprint.has_vision() {
            return Err(unusable("has pictures without a vision encoder, or one without them"));
        }
        let own = model.fingerprint_parts(self.limit(), model.adapter(adapter)?, has_pictures)?;
        if let Some((part, found, expected)) = claimed.fingerprint.first_difference(&own) {
            let verdict = Verdict::OtherFingerprint { part, found, expected };
            return Ok(Pending::new(async { Ok(verdict) }));
        }

        let Contents { prompt, tokens, settings, .. } = claimed;
        if tokens.is_empty() && settings.max_tokens > 0 {
            return Err(unusable("has no tokens to check"));
        }
        Error::check_tokens(tokens, model.info().vocab_size)?;
        let mut options =
            (**settings).clone().options(model, prompt.len(), claimed.seed.cast_unsigned())?;
        let negative = options.guidance.as_ref().map_or(0, |it| it.negative_prompt.len());
        Error::check_length(prompt.len().max(negative) + tokens.len(), self.limit())?;
        options.max_tokens = Some(tokens.len().min(settings.max_tokens));
        options.grammar = claimed.grammar.as_ref().map(|it| it.grammar()).transpose()?;
        let request = Request {
            scope,
            is_transient,
            adapter: adapter.map(Into::into),
            spans: pictures::spans(&claimed.pictures, prompt, model, scope)?,
            ..Request::new(prompt.to_vec(), options)
        };
        let reply = self.replay(request, claimed.choice as usize, tokens.clone())?;
        Ok(Pending::new(compare(reply, model.clone(), receipt.clone())))
    }
}

/// Compares what the model chooses at each position with the receipt, and then how it ends.
async fn compare(mut reply: Reply, model: Model, receipt: Receipt) -> Result<Verdict> {
    let Contents { tokens, settings, finish: claimed, .. } = *receipt.0;
    let (tokenizer, max_tokens) = (model.tokenizer(), settings.max_tokens);
    let (mut index, mut text) = (0, String::new());
    let finish = loop {
        match poll_fn(|cx| reply.poll_next(cx)).await.ok_or(Error::Stopped)?? {
            Event::Token { token, .. } if token.id() == tokens[index] => {
                // Special tokens may be all that sets reasoning or a call apart from the answer.
                if tokenizer.is_special(token.id()) && !tokenizer.end_tokens().contains(&token.id())
                {
                    text.push_str(&tokenizer.decode(&[token.id()]));
                }
                text.push_str(token.text());
                index += 1;
            }
            Event::Token { token, .. } => {
                let (found, expected) = (Some(tokens[index]), Some(token.id()));
                return Ok(Verdict::OtherToken { index, found, expected });
            }
            // The replay's own cap is the number of tokens, which may be below the receipt's.
            Event::Finished { reason: Finish::Length, .. } if index < max_tokens => break None,
            Event::Finished { reason, .. } => break Some(Ending::from(reason)),
            Event::Prompt { .. } => {}
        }
    };
    Ok(if index < tokens.len() || (claimed.is_some() && claimed != finish) {
        Verdict::OtherToken { index, found: tokens.get(index).copied(), expected: None }
    } else {
        Verdict::Verified { tokens: index, text, is_complete: finish.is_some() }
    })
}
