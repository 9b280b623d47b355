//! How fast the device reads its memory.

use std::time::Instant;

use bytemuck::cast_slice;
use reprise_backend::Error;

use crate::device::Device;
use crate::kernels::params::{StampParams, StreamParams};
use crate::kernels::shared::STREAMED_CELLS;
use crate::kernels::{Binds, Kernel, Record};

/// Far more than any cache holds.
const BYTES: u64 = 1 << 30;
const GROUP_BYTES: u64 = 16 * STREAMED_CELLS as u64;
/// So many hide the cost of a submission, and take a slow GPU less than a second.
const PASSES: u64 = 8;

/// The best of several submissions.
pub fn measure(device: &Device) -> Result<f64, Error> {
    let groups = BYTES.min(device.arena_limit()) / GROUP_BYTES;
    let (memory, unused) = (device.buffer(groups * GROUP_BYTES, false)?, device.buffer(0, false)?);
    // Some GPUs compress zeros.
    let noise: Vec<_> = (0..4 << 20).map(|i: u32| i.wrapping_mul(i ^ 0x9e37_79b9)).collect();
    let noise: &[u8] = cast_slice(&noise);
    for start in (0..memory.size()).step_by(noise.len()) {
        device.upload(
            &memory,
            start,
            &noise[..noise.len().min((memory.size() - start) as usize)],
        )?;
    }
    let group = device.kernels.bind(Binds::Nothing, &[&memory, &unused, &unused]);
    let [stream, stamp] = [Kernel::Stream, Kernel::Stamp].map(|it| device.kernels.pipeline(it));

    // The noise begins with 0, where the serial numbers go.
    let (results, mut serial, mut best) = (device.buffer(4, true)?, 0, 0.0_f64);
    for _ in 0..5 {
        let previous = std::mem::replace(&mut serial, device.next_serial()) as usize;
        let mut encoder = device.encoder();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_bind_group(0, &group, &[]);
        pass.set_pipeline(&stream);
        pass.set_immediates(0, cast_slice(&StreamParams::default().immediates(0)));
        (0..PASSES).for_each(|_| pass.dispatch_workgroups(groups as u32, 1, 1));
        let params = StampParams { at: 0, previous, serial: serial as usize, of_inputs: 0 };
        pass.set_pipeline(&stamp);
        pass.set_immediates(0, cast_slice(&params.immediates(0)));
        pass.dispatch_workgroups(1, 1, 1);
        drop(pass);
        encoder.copy_buffer_to_buffer(&memory, 0, &results, 0, 4);
        let start = Instant::now();
        device.wait_for(device.submit_for(encoder, &results, 4, serial), |_| ())?;
        best = best.max((PASSES * memory.size()) as f64 / start.elapsed().as_secs_f64());
    }
    Ok(best)
}
