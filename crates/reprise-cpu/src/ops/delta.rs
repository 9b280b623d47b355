//! Shares Gated DeltaNet out: the convolution by heads, and the delta rule by strips.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use reprise_backend::{Batch, Buffer, DeltaInputs, DeltaLayer, Pieces, Placed, Recurrent};

use super::activations::Activations;
use super::pages::Pages;
use crate::Cpu;
use crate::kernels::delta::{Convolve, DeltaRule, Token};
use crate::memory::Disjoint;
use crate::simd::{Floats, LANES};

/// The most vectors in a strip or a history.
const LARGEST_PIECE: usize = 256;

pub fn run(
    cpu: &Cpu,
    batch: &Batch,
    layer: DeltaLayer,
    (inputs, out): (DeltaInputs, Option<Buffer>),
    buffers: &mut [Activations],
    pages: &mut Pages,
) {
    let (shape, [strips, histories]) = (pages.recurrent(), pages.plan().state_pieces());
    let (pool, stride) = pages.share();
    let job = Job { cpu, batch, layer, shape, pool, stride, wants_tentative: out.is_some() };
    job.convolve(histories, &mut buffers[inputs.qkv.0]);
    job.open_gates(buffers, inputs);

    let [qkv, a, b] = [inputs.qkv.0, inputs.a.0, inputs.b.0];
    match out {
        Some(out) => {
            let [qkv, a, b, out] =
                buffers.get_disjoint_mut([qkv, a, b, out.0]).expect("four buffers");
            let (stride, out) = (out.stride(), Disjoint::new(out.resize(batch.tokens().len())));
            job.learn(strips, [qkv, a, b], |row, column, read| {
                // SAFETY: each row and column belongs to one item.
                unsafe { out.slice(row * stride + column, 1)[0] = read };
            });
        }
        None => job.learn(strips, [qkv, a, b].map(|index| &buffers[index]), |_, _, _| ()),
    }
}

struct Job<'a> {
    cpu: &'a Cpu,
    batch: &'a Batch,
    layer: DeltaLayer,
    shape: Recurrent,
    pool: Disjoint<'a, u8>,
    stride: usize,
    wants_tentative: bool,
}

impl Job<'_> {
    fn convolve(&self, histories: Pieces, qkv: &mut Activations) {
        let Recurrent { key_heads, key_dim, value_dim, taps, .. } = self.shape;
        let weights = self.cpu.weights.lanes(self.layer.convolution);
        let (row_stride, qkv) = (qkv.stride(), Disjoint::new(qkv.resize(qkv.rows())));
        self.each_piece(histories, self.shape.heads(), |head, history, rows| {
            let (len, length) = match head / key_heads {
                0 => (key_dim, Some(1.0 / (key_dim as f32).sqrt())),
                1 => (key_dim, Some(1.0)),
                _ => (value_dim, None),
            };
            let keys = head.min(2 * key_heads);
            let (start, len) = ((keys * key_dim + (head - keys) * value_dim) / LANES, len / LANES);
            let (weights, stride) = (&weights[start..], self.shape.channels() / LANES);
            for row in rows {
                // SAFETY: each head of each row belongs to one item.
                let x = unsafe { qkv.slice(row * row_stride + start, len) };
                let history = &mut history[..(taps - 1) * len];
                self.cpu.isa.run(Convolve { x, history, weights, stride, length });
            }
        });
    }

    /// Turns `a` into the share of the state that is kept, and `b` into the share that is learnt.
    fn open_gates(&self, buffers: &mut [Activations], DeltaInputs { a, b, .. }: DeltaInputs) {
        let [decay, step] = [self.layer.decay, self.layer.step].map(|v| self.cpu.weights.values(v));
        let rows = self.batch.tokens().len();
        buffers[a.0].update(&self.cpu.pool, rows, |_, a| {
            for ((a, decay), step) in a.as_flattened_mut().iter_mut().zip(decay).zip(step) {
                let softplus = (*a + step).max(0.0) + libm::log1pf(libm::expf(-(*a + step).abs()));
                *a = libm::expf(decay * softplus);
            }
        });
        buffers[b.0].update(&self.cpu.pool, rows, |_, b| {
            for b in &mut b.as_flattened_mut()[..decay.len()] {
                *b = 1.0 / (1.0 + libm::expf(-*b));
            }
        });
    }

    fn learn(
        &self,
        strips: Pieces,
        [qkv, kept, learnt]: [&Activations; 3],
        out: impl Fn(usize, usize, Floats) + Sync,
    ) {
        let Recurrent { key_heads, value_heads, key_dim, value_dim, .. } = self.shape;
        self.each_piece(strips, value_heads * value_dim / LANES, |column, strip, rows| {
            let head = column * LANES / value_dim;
            let (query, keys) = (self.shape.key_head(head) * key_dim, key_heads * key_dim);
            let token = |row| Token {
                query: &qkv.row(row)[query..],
                key: &qkv.row(row)[keys + query..],
                value: &qkv.lanes(row)[2 * keys / LANES + column],
                kept: kept.row(row)[head],
                learnt: learnt.row(row)[head],
            };
            let out = |row, read| out(row, column, read);
            self.cpu.isa.run(DeltaRule { strip, rows, token, out });
        });
    }

    /// Calls `advance` with each of the layer's `count` pieces in each chunk, and the rows that it takes in.
    /// Tentative rows get a copy.
    fn each_piece(
        &self,
        pieces: Pieces,
        count: usize,
        advance: impl Fn(usize, &mut [Floats], Range<usize>) + Sync,
    ) {
        let chunks = self.batch.chunks();
        self.cpu.pool.run(chunks.len() * count, &|items, _| {
            for (chunk, index) in items.map(|item| (&chunks[item / count], item % count)) {
                let (page, offset) = pieces.place(self.layer.index * count + index);
                let start = self.batch.state(chunk)[page] as usize * self.stride + offset;
                // SAFETY: no two chunks share a page of state, and each piece belongs to one item.
                let piece = cast_slice_mut(unsafe { self.pool.slice(start, pieces.bytes) });
                let Placed { settled, tentative, .. } = chunk;
                if self.batch.position(settled.start) == 0 {
                    piece.fill([0.0; LANES]);
                }
                if !settled.is_empty() {
                    advance(index, piece, settled.clone());
                }
                if self.wants_tentative && !tentative.is_empty() {
                    let copy = &mut [[0.0; LANES]; LARGEST_PIECE][..piece.len()];
                    copy.copy_from_slice(piece);
                    advance(index, copy, tentative.clone());
                }
            }
        });
    }
}
