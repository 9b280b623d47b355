//! What all requests share: the models, stored responses, the queue, and the turns that large bodies and pictures take.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Options;
use crate::body::Bodies;
use crate::error::{Error, Result};
use crate::metrics::Metrics;
use crate::models::Models;
use crate::openai::responses;

/// Choices that wait or run, in all requests together.
const MAX_QUEUED: usize = 1024;
/// The memory of those requests' pictures, which is held that long.
const MAX_PICTURE_KIB: usize = 4 << 20;
const MAX_WARNINGS: usize = 64;

/// Large bodies that are prepared at a time, as prompts and to be counted.
const LARGE_PROMPTS: usize = 2;
const LARGE_COUNTS: usize = 1;
/// Requests whose pictures are decoded at a time. The largest file takes 1.5 GiB, and the encoder is far slower anyway.
/// Such a request may keep its turn as a large prompt, so this is fewer than those.
const DECODING: usize = 1;
/// Requests that are parsed and tokenised at a time, which bounds the memory for that. Large bodies, pictures and the
/// look at models' files leave some of these threads to the others.
pub const PREPARING_THREADS: usize = LARGE_PROMPTS + LARGE_COUNTS + DECODING + 4;

pub struct Service {
    pub models: Models,
    pub responses: Arc<responses::Store>,
    pub bodies: Bodies,
    pub metrics: Arc<Metrics>,
    pub large_prompts: Arc<Semaphore>,
    /// Counting can take seconds, so such requests wait apart from prompts.
    pub large_counts: Arc<Semaphore>,
    pub decoding: Arc<Semaphore>,
    is_draining: AtomicBool,
    queue: Arc<Semaphore>,
    picture_queue: Arc<Semaphore>,
    warned_fields: Mutex<HashSet<String>>,
}

impl Service {
    pub fn new(models: Models, options: &Options) -> Self {
        Self {
            models,
            responses: Arc::new(responses::Store::new(options.shared_responses.clone())),
            bodies: Bodies::new(options.patience),
            metrics: Arc::default(),
            large_prompts: Arc::new(Semaphore::new(LARGE_PROMPTS)),
            large_counts: Arc::new(Semaphore::new(LARGE_COUNTS)),
            decoding: Arc::new(Semaphore::new(DECODING)),
            is_draining: AtomicBool::new(false),
            queue: Arc::new(Semaphore::new(MAX_QUEUED)),
            picture_queue: Arc::new(Semaphore::new(MAX_PICTURE_KIB)),
            warned_fields: Mutex::default(),
        }
    }

    /// Refuses new requests from now on.
    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::Relaxed);
    }

    pub fn check_open(&self) -> Result<()> {
        if self.is_draining.load(Ordering::Relaxed) { Err(Error::Draining) } else { Ok(()) }
    }

    pub fn check_health(&self) -> Result<()> {
        self.check_open()?;
        if self.models.residency.is_healthy() {
            Ok(())
        } else {
            Err(reprise::Error::Stopped.into())
        }
    }

    /// Takes places in the queue.
    pub fn reserve(&self, choices: usize) -> Result<OwnedSemaphorePermit> {
        let places = choices.try_into().unwrap_or(u32::MAX);
        let permit = Arc::clone(&self.queue).try_acquire_many_owned(places);
        permit.map_err(|_| Error::QueueFull { limit: MAX_QUEUED })
    }

    /// Takes room in the queue of pictures. A request that is alone always gets it.
    pub fn reserve_pictures(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let kib = bytes.div_ceil(1024).min(MAX_PICTURE_KIB) as u32;
        let permit = Arc::clone(&self.picture_queue).try_acquire_many_owned(kib);
        permit.map_err(|_| Error::PicturesFull { gib: MAX_PICTURE_KIB >> 20 })
    }

    pub fn warn_once(&self, unknown_fields: impl Iterator<Item = String>) {
        // What does not look like a name may be a prompt that went astray.
        let is_name = |name: &String| {
            name.len() <= 64
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(&byte))
        };
        let mut warned = self.warned_fields.lock().unwrap_or_else(PoisonError::into_inner);
        for name in unknown_fields.filter(is_name) {
            if warned.len() < MAX_WARNINGS && warned.insert(name.clone()) {
                tracing::warn!("the request field {name} is unknown, and has no effect");
            }
        }
    }
}
