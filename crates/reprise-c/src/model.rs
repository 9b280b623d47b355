//! Loading a model, and its tokenizer.

use std::ffi::c_void;
use std::sync::Arc;

use reprise::{Activity, Model, Progress};
use reprise_surface::bindings::{Error, info};

use crate::boundary::{Array, Out, Text, export, export_json, export_tokens, required};
use crate::cancel::Cancel;
use crate::status::{Status, guard, release};

#[unsafe(no_mangle)]
extern "C" fn reprise_model_load(
    name: Text,
    options: Text,
    on_progress: Option<extern "C" fn(*mut c_void, i32, *const u8, u64, u64)>,
    user: *mut c_void,
    cancel: Option<&Cancel>,
    model: Out<Option<Box<Model>>>,
) -> Status {
    guard(|| {
        let (model, name) = (required("model", model.cleared())?, name.get("name")?);
        let mut loader = options.options("options", |options| options.loader(name))?;
        if let Some(report) = on_progress {
            loader = loader.on_progress(move |Progress { activity, file, done, total, .. }| {
                let activity = i32::from(activity == Activity::Quantizing);
                report(user, activity, format!("{file}\0").as_ptr(), done, total);
            });
        }
        if let Some(Cancel(flag)) = cancel {
            loader = loader.cancel_on(Arc::clone(flag));
        }
        *model = Some(Box::new(loader.load()?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_model_free(model: Option<Box<Model>>) {
    release(model);
}

#[unsafe(no_mangle)]
extern "C" fn reprise_model_info(model: Option<&Model>, json: Out<*mut u8>) -> Status {
    guard(|| {
        let json = required("json", json.cleared())?;
        *json = export_json(&info(required("model", model)?))?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_model_vocab_size(model: Option<&Model>) -> usize {
    model.map_or(0, |model| model.info().vocab_size)
}

#[unsafe(no_mangle)]
extern "C" fn reprise_model_encode(
    model: Option<&Model>,
    text: Text,
    mode: i32,
    tokens: Out<*mut u32>,
    count: Out<usize>,
) -> Status {
    let encode = || {
        let (tokenizer, text) = (required("model", model)?.tokenizer(), text.get("text")?);
        match mode {
            0 => Ok(tokenizer.encode(text)?),
            1 => Ok(tokenizer.encode_fragment(text)?),
            2 => Ok(tokenizer.encode_plain(text)?),
            _ => Err(Error::invalid(format!("`mode` is {mode}, but must be a REPRISE_ENCODE_*"))),
        }
    };
    guard(|| export_tokens(tokens, count, encode))
}

#[unsafe(no_mangle)]
extern "C" fn reprise_model_encode_chat(
    model: Option<&Model>,
    request: Text,
    tokens: Out<*mut u32>,
    count: Out<usize>,
) -> Status {
    let encode = || {
        let model = required("model", model)?;
        Ok(model.encode_chat(&request.options("request", |keys| keys.chat(model, usize::MAX))?)?)
    };
    guard(|| export_tokens(tokens, count, encode))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_model_decode(
    model: Option<&Model>,
    tokens: Array<u32>,
    count: usize,
    text: Out<*mut u8>,
    length: Out<usize>,
) -> Status {
    guard(|| {
        let (length, text) = (length.cleared(), required("text", text.cleared())?);
        let tokenizer = required("model", model)?.tokenizer();
        // SAFETY: `count` came with it.
        let tokens = unsafe { tokens.get("tokens", count) }?;
        if let Some(token) = tokens.iter().find(|&&id| id as usize >= tokenizer.vocab_size()) {
            let problem =
                format!("token {token} is not in the vocabulary; use this model's tokens");
            return Err(Error::invalid(problem));
        }
        let decoded = tokenizer.decode(tokens);
        *text = export(decoded.as_bytes())?;
        if let Some(length) = length {
            *length = decoded.len();
        }
        Ok(())
    })
}
