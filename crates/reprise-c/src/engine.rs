//! Chats and prompts on an engine, for a caller that waits.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::task::{self, Poll, Wake, Waker};
use std::time::Duration;

use reprise::{Engine, Model};
use reprise_surface::answer::{Answer, Update};
use reprise_surface::bindings::{Keys, Result};

use crate::boundary::{Out, Text, required};
use crate::cancel::{self, Cancel};
use crate::pieces::{Listener, OnPiece};
use crate::status::{Status, guard, release};

/// How often a waiting call looks at its cancel handle.
const PATIENCE: Duration = Duration::from_millis(5);

struct Bell(SyncSender<()>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.0.try_send(());
    }
}

/// Sleeps between polls, with an eye on a cancel handle.
pub struct Waiter<'a> {
    waker: Waker,
    rings: Receiver<()>,
    cancel: Option<&'a Cancel>,
}

impl<'a> Waiter<'a> {
    pub fn new(cancel: Option<&'a Cancel>) -> Self {
        let (bell, rings) = sync_channel(1);
        Self { waker: Waker::from(Arc::new(Bell(bell))), rings, cancel }
    }

    pub fn wait<T>(&self, mut poll: impl FnMut(&mut task::Context<'_>) -> Poll<T>) -> Result<T> {
        loop {
            cancel::check(self.cancel)?;
            match poll(&mut task::Context::from_waker(&self.waker)) {
                Poll::Ready(value) => return Ok(value),
                Poll::Pending => drop(self.rings.recv_timeout(PATIENCE)),
            }
        }
    }
}

/// Hands each of a reply's events to `take`, until the end or a cancellation.
fn follow<E>(
    mut poll: impl FnMut(&mut task::Context<'_>) -> Poll<Option<reprise::Result<E>>>,
    cancel: Option<&Cancel>,
    mut take: impl FnMut(E),
) -> Result<()> {
    let waiter = Waiter::new(cancel);
    while let Some(event) = waiter.wait(&mut poll)? {
        take(event?);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn reprise_engine_new(
    model: Option<&Model>,
    options: Text,
    engine: Out<Option<Box<Engine>>>,
) -> Status {
    guard(|| {
        let engine = required("engine", engine.cleared())?;
        let options = options.options("options", Keys::engine)?;
        *engine = Some(Box::new(Engine::new(required("model", model)?, &options)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_engine_free(engine: Option<Box<Engine>>) {
    release(engine);
}

#[unsafe(no_mangle)]
extern "C" fn reprise_engine_chat(
    engine: Option<&Engine>,
    request: Text,
    on_piece: OnPiece,
    user: *mut c_void,
    cancel: Option<&Cancel>,
    answer: Out<*mut u8>,
) -> Status {
    let mut listener = Listener::new(on_piece, user, answer);
    guard(|| {
        let engine = required("engine", engine)?;
        let mut request =
            request.options("request", |keys| keys.chat(engine.model(), engine.limit()))?;
        cancel::attach(cancel, &mut request);
        let mut reply = engine.chat(&request)?;
        let mut answer = Answer::new(reply.prompt().len(), request.choices, reply.seed());
        let take = |event| listener.record(&mut answer, Update::Chat(event));
        follow(|cx| reply.poll_next(cx), cancel, take)?;
        listener.finish(&answer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn reprise_engine_complete(
    engine: Option<&Engine>,
    request: Text,
    on_piece: OnPiece,
    user: *mut c_void,
    cancel: Option<&Cancel>,
    answer: Out<*mut u8>,
) -> Status {
    let mut listener = Listener::new(on_piece, user, answer);
    guard(|| {
        let engine = required("engine", engine)?;
        let request = request.options("request", |keys| {
            let (model, limit) = (engine.model(), engine.limit());
            let prompt = reprise_surface::prompt::encode(
                model,
                &keys.require::<String>("prompt")?,
                0,
                limit,
            )?;
            keys.continuation(model, prompt, limit)
        })?;
        let (prompt_tokens, choices) = (request.prompt.len(), request.choices);
        let mut reply = engine.submit(request)?;
        let mut answer = Answer::new(prompt_tokens, choices, reply.seed());
        let take = |event| listener.record(&mut answer, Update::Engine(event));
        follow(|cx| reply.poll_next(cx), cancel, take)?;
        listener.finish(&answer)
    })
}
