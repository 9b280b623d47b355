//! What a device with a queue of its own adds: it samples, and feeds the token to the next step itself.

use crate::{Buffer, Error, PIPELINED_ROWS};

/// As a token of a batch, `LAUNCHED + row` stands for what the step launched before it draws in that row.
pub const LAUNCHED: u32 = 1 << 31;

/// How a token is drawn from a row of logits. The fields act in this order.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    /// Keeps so many of the likeliest tokens. 0 is off.
    pub top_k: usize,
    /// Keeps the likeliest of those, up to this share of their probability. 1 is off.
    pub top_p: f32,
    /// Keeps those that are at least this share as likely as the best. 0 is off.
    pub min_p: f32,
    /// Divides the logits. 0 takes the best.
    pub temperature: f32,
    /// With a token's id, decides its Gumbel noise.
    pub key: u64,
}

impl Draw {
    /// The likeliest token, and of equal ones the first.
    pub const GREEDY: Self = Self { top_k: 0, top_p: 1.0, min_p: 0.0, temperature: 0.0, key: 0 };
}

/// A token for each row, or `None` if all of its tokens are banned or one is infinite.
pub type Drawn = [Option<u32>; PIPELINED_ROWS];

/// Each call that gives tokens also makes the `wanted` buffers readable, like [`crate::Executor::finish`].
pub trait Pipeline {
    /// Keeps these tokens, which are sorted, out of every later draw. The logits stay as they are.
    fn suppress(&mut self, tokens: &[u32]);

    /// Draws from each row of `logits`, and waits.
    fn draw(&mut self, logits: Buffer, draws: &[Draw], wanted: &[Buffer]) -> Result<Drawn, Error>;

    /// The same for one row of logits from the host.
    fn draw_from(&mut self, logits: &[f32], draw: Draw) -> Result<Option<u32>, Error>;

    /// Submits the operations so far with these draws as one step, and does not wait.
    fn launch(&mut self, logits: Buffer, draws: &[Draw], wanted: &[Buffer]);

    /// Waits for the oldest step that was launched.
    fn wait(&mut self) -> Result<Drawn, Error>;
}
