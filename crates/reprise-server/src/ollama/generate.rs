//! `POST /api/generate`: one question through the chat template, a raw prompt, or an infill.

use axum::response::Response;

use super::Failure;
use super::reply::Route;
use super::request::{self, Settings, text};
use crate::chat::{Origin, Picture, Role, RunningChat, Text, Transcript, check_picture_count};
use crate::error::{Error, Result};
use crate::fields::Fields;
use crate::incoming::Incoming;
use crate::infill;
use crate::prompt::Prompt;
use crate::served::Served;

/// The Go template that passes a prompt through, without its spaces.
const PLAIN_TEMPLATE: &str = "{{.Prompt}}";
/// Begins the `context` of a prompt with pictures, since its tokens do not hold them. No vocabulary has it. Were there no
/// context at all, a client would go on from nothing, and not notice.
const HAD_PICTURES: u32 = i32::MAX.cast_unsigned();

pub async fn answer(mut request: Incoming) -> Result<Response, Failure> {
    request.reads_images = true;
    Ok(request::answer(request, Route::Generate, start).await?)
}

fn start(served: &Served, fields: &mut Fields<'_>, settings: Settings) -> Result<RunningChat> {
    let images: Vec<String> = fields.take("images")?.unwrap_or_default();
    check_picture_count("images", images.len())?;
    let has_pictures = !images.is_empty();
    let prompt = text(fields, "prompt")?.unwrap_or_default();
    let (system, suffix) = (text(fields, "system")?, text(fields, "suffix")?);
    let earlier: Vec<u32> = fields.take("context")?.unwrap_or_default();
    if earlier.contains(&HAD_PICTURES) {
        let problem = "comes from a prompt with pictures, which tokens cannot hold; send the images again \
                       without it, or use /api/chat";
        return Err(Error::invalid("context", problem));
    }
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
        transcript.origin = Origin::Field(if has_pictures { "images" } else { "prompt" });
        let pictures = Text::from_iter(images.into_iter().map(Picture::from));
        transcript.say(Role::User, pictures).text.push(prompt);
        transcript.instruct("system", system.unwrap_or_default().into());
        let mut request = transcript.into_request(served, "prompt")?;
        request.preceding = earlier;
        let mut chat = settings.chat(served, request, true)?;
        if let Some(context) = chat.prompt_ids.as_mut().filter(|_| has_pictures) {
            context.insert(0, HAD_PICTURES);
        }
        return Ok(chat);
    }
    if has_pictures {
        let problem =
            "need a chat template, and this prompt gets none; leave out raw, template and suffix";
        return Err(Error::invalid("images", problem));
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
