//! One sequence, stepped on the caller's thread.

use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, TryLockError};

use reprise::{Context, GenerateOptions, Model, Sampling, Usage};
use reprise_surface::bindings::{Error, Keys, Result};
use reprise_surface::context::{ContextRequest, Updates};
use serde_json::json;

use crate::boundary::{Array, Out, Text, export_json, export_tokens, required};
use crate::cancel::{self, Cancel};
use crate::pieces::{Listener, OnPiece};
use crate::status::{Status, guard, release};

/// The lock is never waited for. It turns a second call, from a thread or a callback, into an error.
type Handle = Mutex<Context>;

fn claim(context: Option<&Handle>) -> Result<MutexGuard<'_, Context>> {
    required("context", context)?.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            Error::invalid("another call is using the context; wait for it, or use a fork")
        }
        TryLockError::Poisoned(_) => reprise::Error::Stopped.into(),
    })
}

/// Steps until the next update is ready.
fn advance(updates: &mut Updates<'_>, cancel: Option<&Cancel>) -> Result<()> {
    loop {
        cancel::check(cancel)?;
        if updates.advance() {
            return Ok(());
        }
    }
}

/// Only a generation can stop between steps, so this starts one, and drops it before its first token.
fn process_until(context: &mut Context, cancel: Option<&Cancel>) -> Result<()> {
    cancel::check(cancel)?;
    let Usage { recorded, processed, .. } = context.usage();
    if cancel.is_none() || recorded - processed <= 1 {
        return Ok(());
    }
    // A full context would generate nothing, so its last token waits.
    let waiting = (recorded == context.limit()).then(|| context.tokens().split_off(recorded - 1));
    if waiting.is_some() {
        context.rewind(recorded - 1)?;
    }
    let options = GenerateOptions::new(Sampling::greedy()).max_tokens(1);
    let request = ContextRequest::Continue(Box::new(options));
    let outcome =
        Updates::start(context, &request).map(|mut updates| advance(&mut updates, cancel));
    context.append(&waiting.unwrap_or_default())?;
    outcome?
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_new(
    model: Option<&Model>,
    options: Text,
    context: Out<Option<Box<Handle>>>,
) -> Status {
    guard(|| {
        let context = required("context", context.cleared())?;
        let options = options.options("options", Keys::context)?;
        *context = Some(Box::new(Context::new(required("model", model)?, &options)?.into()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_fork(
    context: Option<&Handle>,
    fork: Out<Option<Box<Handle>>>,
) -> Status {
    guard(|| {
        let fork = required("fork", fork.cleared())?;
        *fork = Some(Box::new(claim(context)?.fork()?.into()));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_free(context: Option<Box<Handle>>) {
    release(context);
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_set_adapter(context: Option<&Handle>, name: Text) -> Status {
    guard(|| Ok(claim(context)?.set_adapter(name.optional("name")?)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_context_append(
    context: Option<&Handle>,
    tokens: Array<u32>,
    count: usize,
) -> Status {
    // SAFETY: `count` came with it.
    guard(|| Ok(claim(context)?.append(unsafe { tokens.get("tokens", count) }?)?))
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_rewind(context: Option<&Handle>, count: usize) -> Status {
    guard(|| Ok(claim(context)?.rewind(count)?))
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_tokens(
    context: Option<&Handle>,
    tokens: Out<*mut u32>,
    count: Out<usize>,
) -> Status {
    guard(|| export_tokens(tokens, count, || Ok(claim(context)?.tokens())))
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_usage(context: Option<&Handle>, json: Out<*mut u8>) -> Status {
    guard(|| {
        let (json, context) = (required("json", json.cleared())?, claim(context)?);
        let Usage { recorded, processed, reused, computed, .. } = context.usage();
        *json = export_json(&json!({
            "recorded": recorded,
            "processed": processed,
            "reused": reused,
            "computed": computed,
            "limit": context.limit(),
        }))?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_process(context: Option<&Handle>, cancel: Option<&Cancel>) -> Status {
    guard(|| {
        let mut context = claim(context)?;
        process_until(&mut context, cancel)?;
        Ok(context.process()?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reprise_context_logits(
    context: Option<&Handle>,
    cancel: Option<&Cancel>,
    logits: Array<f32>,
    count: usize,
) -> Status {
    guard(|| {
        let mut context = claim(context)?;
        let size = context.model().info().vocab_size;
        if count != size {
            return Err(Error::invalid(format!("`count` is {count}, but must be {size}")));
        }
        logits.start("logits")?;
        process_until(&mut context, cancel)?;
        // SAFETY: it is not null, and has room for a row of `count`.
        unsafe { logits.fill(&context.logits()?[..count]) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_generate(
    context: Option<&Handle>,
    options: Text,
    on_piece: OnPiece,
    user: *mut c_void,
    cancel: Option<&Cancel>,
    answer: Out<*mut u8>,
) -> Status {
    let mut listener = Listener::new(on_piece, user, answer);
    guard(|| {
        let mut context = claim(context)?;
        let mut request = options.options("options", |keys| keys.context_request(&context))?;
        if let ContextRequest::Chat(chat) = &mut request {
            cancel::attach(cancel, chat);
        }
        let mut updates = Updates::start(&mut context, &request)?;
        let mut answer = updates.empty_answer();
        while !answer.is_finished() {
            advance(&mut updates, cancel)?;
            let Some(update) = updates.next() else { break };
            listener.record(&mut answer, update?);
        }
        listener.finish(&answer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_save(context: Option<&Handle>, path: Text) -> Status {
    guard(|| Ok(claim(context)?.save(path.get("path")?)?))
}

#[unsafe(no_mangle)]
extern "C" fn reprise_context_load(context: Option<&Handle>, path: Text) -> Status {
    guard(|| Ok(claim(context)?.load(path.get("path")?).map(drop)?))
}
