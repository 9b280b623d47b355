//! How fast the device reads its memory.

use std::time::Instant;

use reprise_backend::Error;

use crate::device::Device;
use crate::kernels::shared::STREAMED_CELLS;
use crate::kernels::{Binds, Kernel, PARAM_WORDS};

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
    let noise: &[u8] = bytemuck::cast_slice(&noise);
    for start in (0..memory.size()).step_by(noise.len()) {
        device.upload(
            &memory,
            start,
            &noise[..noise.len().min((memory.size() - start) as usize)],
        )?;
    }
    let group = device.kernels.bind(Binds::Nothing, &[&memory, &unused, &unused]);
    let pipeline = device.kernels.pipeline(Kernel::Stream);

    let mut best = 0.0_f64;
    for _ in 0..5 {
        let mut encoder = device.encoder();
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &group, &[]);
        pass.set_immediates(0, &[0; 4 * PARAM_WORDS]);
        (0..PASSES).for_each(|_| pass.dispatch_workgroups(groups as u32, 1, 1));
        drop(pass);
        let start = Instant::now();
        device.run(encoder)?;
        best = best.max((PASSES * memory.size()) as f64 / start.elapsed().as_secs_f64());
    }
    Ok(best)
}
