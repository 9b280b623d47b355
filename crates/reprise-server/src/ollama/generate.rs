//! `POST /api/generate`: one question through the chat template, a raw prompt, or an infill.

use axum::response::Response;

use super::Failure;
use super::reply::Route;
use super::request::{self, Settings, text};
use crate::chat::{Origin, Role, RunningChat, Transcript};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::infill;
use crate::prompt::Prompt;
use crate::served::Served;

/// The Go template that passes a prompt through, without its spaces.
const PLAIN_TEMPLATE: &str = "{{.Prompt}}";

pub async fn answer(request: Incoming) -> Result<Response, Failure> {
    Ok(request::answer(request, Route::Generate, start).await?)
}

fn start(served: &Served, fields: &mut Fields<'_>, settings: Settings) -> Result<RunningChat> {
    fields.refuse(&[("images", "[]")])?;
    let prompt = text(fields, "prompt")?.unwrap_or_default();
    let (system, suffix) = (text(fields, "system")?, text(fields, "suffix")?);
    let earlier: Vec<u32> = fields.take("context")?.unwrap_or_default();
    let template = text(fields, "template")?;
    if template.as_ref().is_some_and(|template| template.replace(' ', "") != PLAIN_TEMPLATE) {
        let remedy = "Go templates are not run, so send the finished prompt with raw";
        return Err(Error::Unsupported { field: "template", remedy });
    }
    let tokenizer = served.tokenizer();
    let is_raw = fields.take("raw")?.unwrap_or(false)
        || template.is_some()
        || !tokenizer.has_chat_template();

    if !is_raw && suffix.is_none() {
        let mut transcript = Transcript::default();
        transcript.origin = Origin::Field("prompt");
        transcript.say(Role::User, prompt);
        transcript.instruct("system", system.unwrap_or_default().into());
        let mut request = transcript.into_request("prompt")?;
        request.preceding = earlier;
        return settings.chat(served, request, true);
    }
    for (field, is_given) in [("system", system.is_some()), ("context", !earlier.is_empty())] {
        if is_given {
            return Err(Error::invalid(
                field,
                "needs a chat template, and this prompt gets none; leave it out",
            ));
        }
    }
    match suffix {
        Some(suffix) => {
            let tokens = infill::encode(served, "suffix", &prompt, &suffix, &[])?;
            settings.continuation(served, tokens, &tokenizer.infill_end_tokens())
        }
        None => settings.continuation(served, Prompt::Text(prompt).encode(tokenizer)?, &[]),
    }
}
