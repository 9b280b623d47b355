//! The delta rule: a convolution of all rows at once, and then each chunk's rows in turn.

use arrayvec::ArrayVec;
use reprise_backend::{Batch, Buffer, DeltaInputs, DeltaLayer, Pieces};

use super::GpuExecutor;
use super::inputs::NONE;
use crate::kernels::{Kernel, PARAM_WORDS};

/// Mesa's software driver silently ends a thread's loops after 65,535 turns in all, and each value of a key
/// takes two.
const KEY_VALUES_PER_DISPATCH: usize = 16_384;

impl GpuExecutor {
    pub(super) fn recur(
        &mut self,
        batch: &Batch,
        layer: DeltaLayer,
        inputs: DeltaInputs,
        out: Option<Buffer>,
    ) {
        let shape = self.plan.recurrent.expect("the plan has recurrent layers");
        let rows = batch.tokens().len();
        let [qkv, a, b] = [inputs.qkv, inputs.a, inputs.b].map(|x| self.arena.read(x));
        let out = out.map(|out| self.arena.write(out, rows));
        let [strips, histories, _] = self.plan.state_pieces();
        let place = |pieces: Pieces, in_layer: usize| {
            [layer.index * in_layer, pieces.first_page, pieces.per_page, pieces.bytes / 4]
        };
        let mut params: ArrayVec<_, PARAM_WORDS> = (self.pool.params().into_iter())
            .chain([self.queue.inputs.batch(batch), self.queue.inputs.chunks(batch)])
            .chain(place(strips, shape.value_heads * shape.value_dim / 16))
            .chain(place(histories, shape.heads()))
            .chain([
                shape.key_heads,
                shape.value_heads,
                shape.value_dim,
                shape.taps,
                shape.is_tiled.into(),
            ])
            .chain([qkv.at, self.arena.spare, qkv.stride(), a.at, b.at, a.stride()])
            .chain(out.map_or([NONE, 0], |out| [out.at, out.stride()]))
            .chain(
                [layer.convolution, layer.decay, layer.step].map(|v| self.gpu.weights.address(v)),
            )
            .collect();
        let (banks, key_dim) = (self.pool.banks(), shape.key_dim as u32);
        let kernel = |entry| Kernel::Delta { banks, key_dim, entry };
        self.dispatch(kernel("convolve"), [shape.heads(), rows, 1], &params);
        let channels = shape.key_dim.max(shape.value_dim);
        let groups = [channels.div_ceil(64), batch.chunks().len(), shape.heads()];
        let span = KEY_VALUES_PER_DISPATCH.div_ceil(shape.key_dim);
        let longest = batch.chunks().iter().map(|chunk| chunk.settled.len()).fold(1, usize::max);
        for done in (0..longest).step_by(span) {
            params.extend([done, span]);
            self.dispatch(kernel("recur"), groups, &params);
            params.truncate(params.len() - 2);
        }
    }
}
