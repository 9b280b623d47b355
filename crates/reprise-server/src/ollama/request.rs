//! The fields that Ollama's chat and generate routes share.

use std::time::Duration;

use axum::response::Response;
use jiff::SignedDuration;
use reprise::{ChatRequest, GenerateOptions, Grammar};
use reprise_surface::options::{Group, JsonSchema, ReportOptions, set_format};
use serde::de::IgnoredAny;
use serde_json::Value;

use super::reply::{OllamaWording, Route};
use super::whole;
use crate::chat::{Delivery, RunningChat};
use crate::error::{Error, Result};
use crate::fields::{Fields, Untyped};
use crate::generation;
use crate::incoming::{Incoming, Purpose};
use crate::served::Served;

/// The window of Ollama's repetition penalty, for which its clients have chosen their values.
const PENALTY_WINDOW: usize = 64;

/// Fields that would change the reply, each with the value that does not. Nothing is ever cut from a prompt.
const UNSUPPORTED: &[(&str, &str)] =
    &[("_debug_render_only", "false"), ("shift", "false"), ("truncate", "false")];

/// Reads a time as Ollama writes it: seconds, or a text like `1h30m`. A negative one has no end.
pub fn parse_keep_alive(text: &str) -> Option<Duration> {
    let seconds =
        text.parse().ok().or_else(|| Some(text.parse::<SignedDuration>().ok()?.as_secs_f64()));
    let seconds = seconds.filter(|seconds: &f64| !seconds.is_nan())?;
    Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub fn keep_alive(fields: &mut Fields<'_>) -> Result<Option<Duration>> {
    let read = |value: Untyped<'_>| {
        parse_keep_alive(&value.to::<String>().unwrap_or_else(|| value.0.get().into()))
    };
    fields.take_with("keep_alive", r#"seconds or a time like "5m", or -1 for ever"#, read)
}

/// Answers a request whose model `start` sets to work. One with nothing to answer only loads or unloads its model.
pub async fn answer(
    request: Incoming,
    route: Route,
    start: fn(&Served, &mut Fields<'_>, Settings) -> Result<RunningChat>,
) -> Result<Response> {
    let read = move |fields: &mut Fields<'_>| {
        let mut lacks = |list| -> Result<bool> {
            Ok(fields.take::<Vec<IgnoredAny>>(list)?.is_none_or(|all| all.is_empty()))
        };
        let is_empty = match route {
            Route::Chat => lacks("messages")?,
            Route::Generate => {
                lacks("images")? && text(fields, "prompt")?.or(text(fields, "suffix")?).is_none()
            }
        };
        Ok((text(fields, "model")?, keep_alive(fields)?, is_empty))
    };
    let (name, time, is_empty) = request.peek(read).await?;
    if is_empty && time == Some(Duration::ZERO) {
        let models = &request.service.models;
        let named = models.find(name.as_deref()).await?;
        models.residency.keep_alive(&named.offer, Duration::ZERO);
        return Ok(whole(&route.without_answer(&name.unwrap_or(named.name), "unload")));
    }
    let apply = move |served: &Served| {
        time.inspect(|&time| served.keep_alive(time));
        name.clone().unwrap_or_else(|| served.name.clone())
    };
    if is_empty {
        let name = request.prepare(Purpose::Prompt, move |served, fields| {
            fields.skip_all();
            Ok(apply(served))
        });
        return Ok(whole(&route.without_answer(&name.await?, "load")));
    }
    let delivery = request.prepare(Purpose::Prompt, move |served, fields| {
        fields.skip(&["keep_alive"]);
        let (name, is_streamed) = (apply(served), fields.take("stream")?.unwrap_or(true));
        let settings = Settings::read(served, fields)?;
        let names = settings.options.logprobs.map(|_| served.token_names());
        let chat = start(served, fields, settings)?;
        Ok(Delivery::new(chat, OllamaWording::new(route, name, names), is_streamed))
    });
    delivery.await?.respond().await
}

/// A text that is not empty. Go's clients send the empty one for none.
pub fn text(fields: &mut Fields<'_>, name: &'static str) -> Result<Option<String>> {
    Ok(fields.take::<String>(name)?.filter(|text| !text.is_empty()))
}

/// How to answer.
pub struct Settings {
    options: GenerateOptions,
    /// `num_ctx`: the most tokens in the prompt and its answer.
    context: Option<usize>,
    think: Option<bool>,
    effort: Option<String>,
}

impl Settings {
    pub fn read(served: &Served, fields: &mut Fields<'_>) -> Result<Self> {
        fields.refuse(UNSUPPORTED)?;
        let (mut options, context) =
            fields.take_object("options", |fields| read_options(served, fields))?;
        set_format(&mut options.grammar, "format", read_format(fields)?)?;
        ReportOptions::read(fields)?.apply(&mut options);
        let alternatives = fields.take("top_logprobs")?.unwrap_or(0);
        options.logprobs = fields.take("logprobs")?.unwrap_or(false).then_some(alternatives);
        if alternatives > 0 && options.logprobs.is_none() {
            return Err(Error::invalid("top_logprobs", "needs logprobs to be true"));
        }

        let read_think = |value: Untyped<'_>| match value.to::<String>() {
            Some(level) => {
                ["low", "medium", "high", "max"].contains(&&*level).then_some((true, Some(level)))
            }
            None => Some((value.to()?, None)),
        };
        let think =
            fields.take_with("think", "true, false, low, medium, high or max", read_think)?;
        let (think, effort) = think.map_or((None, None), |(is_on, effort)| (Some(is_on), effort));
        if think == Some(true) && !served.engine().model().reasons() {
            // Clients look for these words, and then ask again without it.
            return Err(Error::invalid(
                "think",
                "is on, but this model does not support thinking; leave it out",
            ));
        }
        Ok(Self { options, context, think, effort })
    }

    /// Adds what changes a chat's prompt.
    pub fn shape_prompt(&self, served: &Served, request: &mut ChatRequest) {
        served.add_system(request);
        (request.thinking.enabled, request.thinking.effort) = (self.think, self.effort.clone());
    }

    /// Starts a chat.
    pub fn chat(
        mut self,
        served: &Served,
        mut request: ChatRequest,
        has_ids: bool,
    ) -> Result<RunningChat> {
        self.shape_prompt(served, &mut request);
        if self.context.is_some() {
            self.fit(served.encode_chat(&mut request)?.len())?;
        }
        request.options = self.options;
        request.format = request.options.grammar.take();
        RunningChat::of_chat(served, request, has_ids)
    }

    /// Starts the continuation of a prompt that no template has made. The `stop_tokens` end it too.
    pub fn continuation(
        mut self,
        served: &Served,
        prompt: Vec<u32>,
        stop_tokens: &[u32],
    ) -> Result<RunningChat> {
        if self.think == Some(true) {
            return Err(Error::invalid(
                "think",
                "needs the chat template; leave it out, or raw and suffix",
            ));
        }
        self.fit(prompt.len())?;
        self.options.stop_tokens.extend(stop_tokens);
        RunningChat::of_prompt(served, prompt, self.options)
    }

    /// Holds a prompt of so many tokens, and its answer, to `num_ctx`.
    fn fit(&mut self, prompt: usize) -> Result<()> {
        let Some(context) = self.context else { return Ok(()) };
        let room = context.checked_sub(prompt).ok_or_else(|| too_long(prompt, context))?;
        self.options.max_tokens = Some(self.options.max_tokens.map_or(room, |most| most.min(room)));
        Ok(())
    }
}

fn too_long(tokens: usize, context: usize) -> Error {
    let problem = format!(
        "is {context}, but the input has {tokens} tokens, and none is dropped; raise it or leave it out"
    );
    Error::invalid("num_ctx", problem)
}

/// `num_ctx`, if it is below the model's own limit.
pub fn context(served: &Served, options: &mut Fields<'_>) -> Result<Option<usize>> {
    let context = options.take::<i64>("num_ctx")?.and_then(|context| usize::try_from(context).ok());
    Ok(context.filter(|context| (1..served.engine().limit()).contains(context)))
}

/// All but two of Ollama's options have names that the other routes take too.
fn read_options(
    served: &Served,
    fields: &mut Fields<'_>,
) -> Result<(GenerateOptions, Option<usize>)> {
    fields.drop_zero_fractions();
    let most = fields.take::<i64>("num_predict")?;
    let has_window = fields.has("repeat_last_n") || !fields.has("repeat_penalty");
    let mut options = generation::read(served, fields, None)?;
    if let Some(most) = most {
        // -1 is no limit, and -2 fills the context.
        options.max_tokens = most.try_into().ok();
    }
    if let Some(sampling) = options.sampling.as_mut().filter(|_| !has_window) {
        sampling.penalty_window.get_or_insert(PENALTY_WINDOW);
    }
    Ok((options, context(served, fields)?))
}

fn read_format(fields: &mut Fields<'_>) -> Result<Option<Grammar>> {
    match fields.take::<Value>("format")? {
        None => Ok(None),
        Some(format) if format == "" => Ok(None),
        Some(format) if format == "json" => Ok(Some(Grammar::json_object())),
        Some(schema @ Value::Object(_)) => Ok(JsonSchema(schema).grammar("format")?),
        Some(_) => Err(Error::invalid("format", r#"must be "json" or a JSON Schema"#)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_go_writes_them() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("2.5", 2500),
            ("300ms", 300),
            ("1h30m", 5_400_000),
            ("1.5m", 90_000),
        ] {
            assert_eq!(parse_keep_alive(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["-1", "-1s", "-5m", "1e300", "2562047h47m16.854775807s"] {
            assert!(parse_keep_alive(text).unwrap().as_secs() > 9_000_000_000, "{text}");
        }
        assert_eq!(["", "soon", "NaN", "5 parsecs"].map(parse_keep_alive), [None; 4]);
    }
}
