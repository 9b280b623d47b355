//! A model's part of a memory budget that several models share.
//!
//! It depends on the model and the budget alone. So a context limit is known before a model is loaded, and stays the
//! same whatever else is in memory.

use super::{
    ContextOptions, DEVICE_BYTES, LEAST_CONTEXT, MAX_ENCODED, Sizing, Speculation, VECTOR_BYTES,
    lengths,
};
use crate::memory::{self, Size};
use crate::vision::Sight;
use crate::{Error, Model, Result};

/// A cache holds so many whole contexts, if that takes no more than a quarter of the budget.
const CONTEXTS: u64 = 4;
/// What a tokenizer comes to keep for each token, with its tables of merges and of names.
const TOKEN_BYTES: u64 = 256;
/// The last huge page of the weights, and what a model's threads and small parts take.
const OTHER_BYTES: u64 = 4 << 20;

/// The limits that a model gets within a budget.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// The most memory that it comes to take, its weights and its draft model included.
    pub bytes: u64,
    /// The most tokens in a sequence.
    pub context: usize,
    cache_size: u64,
    batch: usize,
}

impl Share {
    /// Fills in the sizes.
    pub fn apply(self, options: &mut ContextOptions) {
        options.context = Some(self.context);
        options.cache_size = Some(self.cache_size);
        options.batch_size = Some(self.batch);
    }
}

impl Model {
    /// Its part of a `budget` of bytes. The sizes that `options` give are kept, or refused.
    #[doc(hidden)]
    pub fn share_of(&self, budget: u64, options: &ContextOptions) -> Result<Share> {
        let weights = match &options.speculation {
            Speculation::Draft(draft) => fixed_bytes(self) + fixed_bytes(draft),
            _ => fixed_bytes(self),
        };
        let room = budget.saturating_sub(weights);
        let share = match self.is_encoder() {
            true => encoder_share(self, options, budget, room)?,
            false => decoder_share(self, options, budget, room)?,
        };
        let bytes = share.bytes.saturating_add(weights);
        if bytes > budget {
            let [needed, weights, budget] = [bytes, weights, budget].map(|it| Size(it as f64));
            let blind = if self.sight().is_ok() { ", or --no-mmproj" } else { "" };
            return Err(Error::Device(format!(
                "it needs {needed}, of which {weights} are weights, but the models' memory is {budget}; raise --memory, \
                 or use a smaller quantisation, context or cache{blind}"
            )));
        }
        Ok(Share { bytes, ..share })
    }
}

fn fixed_bytes(model: &Model) -> u64 {
    let info = model.info();
    let weights = info.resident_bytes + info.adapter_bytes;
    let encoder = model.sight().map_or(0, Sight::bytes);
    weights + encoder + info.vocab_size as u64 * TOKEN_BYTES + OTHER_BYTES
}

fn encoder_share(model: &Model, options: &ContextOptions, budget: u64, room: u64) -> Result<Share> {
    let (batch, context) = lengths(model, options, MAX_ENCODED)?;
    let work = memory::activations(model.encoder().plan(), batch + context) + memory::RESERVE;
    let usual = VECTOR_BYTES.min(budget / 32).min(room.saturating_sub(work));
    let cache_size = options.cache_size.unwrap_or(usual);
    Ok(Share { bytes: work.saturating_add(cache_size), context, cache_size, batch })
}

/// If nothing fits the `room`, the smallest share.
fn decoder_share(model: &Model, options: &ContextOptions, budget: u64, room: u64) -> Result<Share> {
    let sizing = Sizing { is_reserved: true, ..Sizing::new(model, options)? };
    let is_on_gpu = model.backend().most_pages(model.network().plan()).is_some();
    let most = if is_on_gpu { DEVICE_BYTES.min(budget / 4) } else { budget / 4 };
    let advised = model.tokenizer().modelfile().and_then(|modelfile| modelfile.context);
    let least = sizing.bytes_for(advised.unwrap_or(0).max(LEAST_CONTEXT).min(sizing.wanted));
    let usual = sizing.bytes_for(sizing.wanted).saturating_mul(CONTEXTS).min(most).max(least);
    let usual = sizing.with_cache(usual)?;
    let limits = match sizing.footprint(usual) <= room {
        true => usual,
        false => sizing.fit(usual, room).unwrap_or_else(|least| least),
    };
    let (context, cache_size) = (limits.context, limits.pages as u64 * sizing.page_bytes());
    Ok(Share { bytes: sizing.footprint(limits), context, cache_size, batch: limits.batch })
}
