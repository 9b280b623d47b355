//! Shares recurrent layers out: the convolution by heads, and the delta rule and the scan by strips.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use reprise_backend::{
    Batch, Buffer, Convolution, DeltaInputs, DeltaLayer, Pieces, Placed, Recurrent, ScanInputs,
    ScanLayer,
};

use super::activations::Activations;
use super::pages::Pages;
use super::pair;
use crate::Cpu;
use crate::kernels::recurrent::{Convolve, DeltaRule, Scan, Token};
use crate::memory::Disjoint;
use crate::simd::{Floats, LANES};

/// The most vectors in a strip or a history.
const LARGEST_PIECE: usize = 256;

/// One layer's work on the states of a batch.
pub struct Job<'a> {
    cpu: &'a Cpu,
    batch: &'a Batch,
    /// The layer's place among the recurrent ones.
    index: usize,
    shape: Recurrent,
    strips: Pieces,
    histories: Pieces,
    pool: Disjoint<'a, u8>,
    stride: usize,
    wants_tentative: bool,
}

fn softplus(x: f32) -> f32 {
    x.max(0.0) + libm::log1pf(libm::expf(-x.abs()))
}

impl<'a> Job<'a> {
    /// Without an `index`, it is the side convolution's.
    pub fn new(
        cpu: &'a Cpu,
        batch: &'a Batch,
        index: Option<usize>,
        pages: &'a mut Pages,
        is_replay: bool,
    ) -> Self {
        let (shape, [strips, histories, side_histories]) =
            (pages.recurrent(), pages.plan().state_pieces());
        let (shape, histories) = match shape.side.filter(|_| index.is_none()) {
            Some(side) => (side.as_layer(), side_histories),
            None => (shape, histories),
        };
        let (pool, stride) = pages.share();
        Self {
            cpu,
            batch,
            index: index.unwrap_or(0),
            shape,
            strips,
            histories,
            pool,
            stride,
            wants_tentative: !is_replay,
        }
    }

    pub fn delta_rule(
        &self,
        layer: DeltaLayer,
        inputs: DeltaInputs,
        out: Option<Buffer>,
        buffers: &mut [Activations],
    ) {
        let (Recurrent { key_heads, key_dim, value_dim, .. }, DeltaInputs { qkv, a, b }) =
            (self.shape, inputs);
        let convolution = Convolution {
            index: Some(self.index),
            weights: layer.convolution,
            bias: None,
            has_silu: true,
        };
        let lengths = [1.0 / (key_dim as f32).sqrt(), 1.0];
        self.convolve(convolution, &mut buffers[qkv.0], |head| {
            lengths.get(head / key_heads).copied()
        });
        self.open_gates(layer, buffers, inputs);
        self.each_strip(
            buffers,
            [qkv, a, b],
            out,
            |column, strip, rows, [qkv, kept, learnt], out| {
                let head = column * LANES / value_dim;
                let (query, keys) = (self.shape.key_head(head) * key_dim, key_heads * key_dim);
                let token = |row| Token {
                    query: &qkv.row(row)[query..],
                    key: &qkv.row(row)[keys + query..],
                    value: &qkv.lanes(row)[2 * keys / LANES + column],
                    kept: kept.row(row)[head],
                    learnt: learnt.row(row)[head],
                };
                self.cpu.isa.run(DeltaRule { strip, rows, token, out });
            },
        );
    }

    pub fn scan(
        &self,
        layer: ScanLayer,
        inputs: ScanInputs,
        out: Option<Buffer>,
        buffers: &mut [Activations],
    ) {
        let (
            Recurrent { key_heads, value_heads, key_dim, value_dim, .. },
            ScanInputs { xbc, steps, kept },
        ) = (self.shape, inputs);
        let [decay, step, skip] =
            [layer.decay, layer.step, layer.skip].map(|it| self.cpu.weights.values(it));
        let rows = self.batch.tokens().len();
        buffers[steps.0].update(&self.cpu.pool, rows, |_, steps| {
            steps
                .as_flattened_mut()
                .iter_mut()
                .zip(step)
                .for_each(|(dt, step)| *dt = softplus(*dt + step));
        });
        let (dts, shares) = pair(buffers, steps, kept);
        shares.update(&self.cpu.pool, rows, |row, shares| {
            for ((share, dt), decay) in
                shares.as_flattened_mut().iter_mut().zip(dts.row(row)).zip(decay)
            {
                *share = libm::expf(decay * dt);
            }
        });
        self.each_strip(
            buffers,
            [xbc, kept, steps],
            out,
            |column, strip, rows, [xbc, kept, steps], out| {
                let head = column * LANES / value_dim;
                let key = value_heads * value_dim + self.shape.key_head(head) * key_dim;
                let token = |row| Token {
                    query: &xbc.row(row)[key + key_heads * key_dim..],
                    key: &xbc.row(row)[key..],
                    value: &xbc.lanes(row)[column],
                    kept: kept.row(row)[head],
                    learnt: steps.row(row)[head],
                };
                self.cpu.isa.run(Scan { strip, rows, token, skip: skip[head], out });
            },
        );
    }

    /// `length` says what each head is then scaled to, if anything.
    pub fn convolve(
        &self,
        layer: Convolution,
        x: &mut Activations,
        length: impl Fn(usize) -> Option<f32> + Sync,
    ) {
        let Recurrent { key_heads, key_dim, value_dim, taps, .. } = self.shape;
        let (weights, has_silu) = (self.cpu.weights.lanes(layer.weights), layer.has_silu);
        let (row_stride, all) = (x.stride(), Disjoint::new(x.resize(x.rows())));
        self.each_piece(self.histories, self.shape.heads(), |head, history, rows| {
            let (keys, len) =
                (head.min(2 * key_heads), if head < 2 * key_heads { key_dim } else { value_dim });
            let (start, len) = ((keys * key_dim + (head - keys) * value_dim) / LANES, len / LANES);
            let (weights, stride) = (&weights[start..], self.shape.channels() / LANES);
            let (bias, length) =
                (layer.bias.map(|it| &self.cpu.weights.lanes(it)[start..]), length(head));
            for row in rows {
                // SAFETY: each head of each row belongs to one item.
                let x = unsafe { all.slice(row * row_stride + start, len) };
                let history = &mut history[..(taps - 1) * len];
                self.cpu.isa.run(Convolve { x, history, weights, stride, bias, has_silu, length });
            }
        });
    }

    /// Turns `a` into the share of the state that is kept, and `b` into the share that is learnt.
    fn open_gates(
        &self,
        layer: DeltaLayer,
        buffers: &mut [Activations],
        DeltaInputs { a, b, .. }: DeltaInputs,
    ) {
        let [decay, step] = [layer.decay, layer.step].map(|v| self.cpu.weights.values(v));
        let rows = self.batch.tokens().len();
        buffers[a.0].update(&self.cpu.pool, rows, |_, a| {
            for ((a, decay), step) in a.as_flattened_mut().iter_mut().zip(decay).zip(step) {
                *a = libm::expf(decay * softplus(*a + step));
            }
        });
        buffers[b.0].update(&self.cpu.pool, rows, |_, b| {
            for b in &mut b.as_flattened_mut()[..decay.len()] {
                *b = 1.0 / (1.0 + libm::expf(-*b));
            }
        });
    }

    /// Calls `advance` with each strip's column, values and rows, the `inputs`, and what takes each row's result.
    fn each_strip(
        &self,
        buffers: &mut [Activations],
        inputs: [Buffer; 3],
        out: Option<Buffer>,
        advance: impl Fn(usize, &mut [Floats], Range<usize>, [&Activations; 3], &dyn Fn(usize, Floats))
        + Sync,
    ) {
        let count = self.shape.value_heads * self.shape.value_dim / LANES;
        let Some(out) = out else {
            let inputs = inputs.map(|it| &buffers[it.0]);
            return self.each_piece(self.strips, count, |column, strip, rows| {
                advance(column, strip, rows, inputs, &|_, _| ())
            });
        };
        let [a, b, c] = inputs.map(|it| it.0);
        let [a, b, c, out] = buffers.get_disjoint_mut([a, b, c, out.0]).expect("four buffers");
        let (inputs, stride) = ([&*a, &*b, &*c], out.stride());
        let out = Disjoint::new(out.resize(self.batch.tokens().len()));
        self.each_piece(self.strips, count, |column, strip, rows| {
            // SAFETY: each row and column belongs to one item.
            advance(column, strip, rows, inputs, &|row, read| unsafe {
                out.slice(row * stride + column, 1)[0] = read
            });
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
                let (page, offset) = pieces.place(self.index * count + index);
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
