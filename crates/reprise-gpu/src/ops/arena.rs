//! All activations, in one buffer of the device.

use reprise_backend::{Buffer, BufferShape, Capacity, Error, Height, PIPELINED_ROWS, Plan};

use super::attention::PARTS;
use crate::device::Device;
use crate::weights::RUN;

/// Words for a run of inputs that are rounded to 8 bits.
const ROUNDED_RUN_WORDS: usize = 12;
/// Words in a record of shaders/experts.wgsl.
const ROUTE_WORDS: usize = 8;
/// One thread walks all routes to experts, and Mesa's software driver ends its loops after 65,535 turns.
const MAX_ROWS: usize = 16_384;
/// Keeps the sampler's sums within 32 bits.
const MAX_WIDTH: usize = 1 << 19;

/// Rows of f32 in the arena, each padded to whole runs.
#[derive(Clone, Copy)]
pub struct Place {
    /// The first word.
    pub at: usize,
    pub width: usize,
    /// Those in use.
    pub rows: usize,
}

impl Place {
    pub fn stride(self) -> usize {
        self.width.next_multiple_of(RUN)
    }
}

pub struct Arena {
    pub memory: wgpu::Buffer,
    places: Vec<Place>,
    /// The words of the largest buffer.
    pub largest: usize,
    /// Scratch within one operation, which can hold any buffer.
    pub spare: usize,
    /// One buffer's rows as quantised products take them, and whose they are.
    pub rounded: usize,
    pub rounded_from: Option<Buffer>,
    /// The records of each token's experts, and of the tiles that are made from them.
    pub routes: [usize; 2],
    /// The tokens that a pipelined step draws for the next, and those that are waited for.
    pub fed: Buffer,
    pub drawn: Buffer,
    /// One row of logits from the host.
    pub edited: Buffer,
}

impl Arena {
    pub fn new(
        device: &Device,
        plan: &Plan,
        Capacity { tokens, .. }: Capacity,
    ) -> Result<Self, Error> {
        let widest = plan.buffers.iter().map(|shape| shape.width).max().unwrap_or(0);
        let own = [(PIPELINED_ROWS, 1), (PIPELINED_ROWS, 1), (1, widest)]
            .map(|(rows, width)| BufferShape { height: Height::Fixed(rows), width });
        let mut end = 0;
        let mut take = |words: usize| {
            end += words.next_multiple_of(RUN);
            end - words.next_multiple_of(RUN)
        };
        let (mut places, mut largest, mut tallest) = (Vec::new(), 0, 0);
        for &BufferShape { height, width } in plan.buffers.iter().chain(&own) {
            let (rows, place) = (height.rows(tokens), Place { at: 0, width, rows: 0 });
            places.push(Place { at: take(rows * place.stride()), ..place });
            (largest, tallest) = (largest.max(rows * place.stride()), tallest.max(rows));
        }
        let records = plan.groups.iter().map(|group| group.heads * PARTS * (group.head_dim + 2));
        let spare = take(largest.max(tokens * records.max().unwrap_or(0)));
        let rounded = take(largest / RUN * ROUNDED_RUN_WORDS);
        let routes = [(); 2].map(|()| take(tallest * ROUTE_WORDS));

        if widest > MAX_WIDTH {
            return Err(Error::Unsupported(format!(
                "the model has rows of {widest} values, and the GPU takes {MAX_WIDTH}; use the device cpu"
            )));
        }
        if tallest > MAX_ROWS || 4 * end as u64 > device.arena_limit() {
            return Err(Error::TooLarge(format!(
                "a step of {tokens} tokens is too large for this GPU; lower the batch size"
            )));
        }
        let [fed, drawn, edited] = [0, 1, 2].map(|index| Buffer(plan.buffers.len() + index));
        let (memory, rounded_from) = (device.buffer(4 * end as u64, false)?, None);
        Ok(Self {
            memory,
            places,
            largest,
            spare,
            rounded,
            rounded_from,
            routes,
            fed,
            drawn,
            edited,
        })
    }

    pub fn buffers(&self) -> usize {
        self.places.len()
    }

    pub fn read(&self, x: Buffer) -> Place {
        self.places[x.0]
    }

    /// A buffer that is about to get so many new rows.
    pub fn write(&mut self, out: Buffer, rows: usize) -> Place {
        self.rounded_from.take_if(|from| *from == out);
        self.places[out.0].rows = rows;
        self.read(out)
    }

    /// The spare memory, in the shape of a buffer.
    pub fn spare_like(&self, place: Place) -> Place {
        Place { at: self.spare, ..place }
    }

    /// The same as [`Self::write`], for the logits of a vocabulary of any size.
    pub fn write_edited(&mut self, width: usize) -> Place {
        self.places[self.edited.0].width = width;
        self.write(self.edited, 1)
    }
}
