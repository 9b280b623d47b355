//! Records dispatches, submits them as one command buffer, and brings results back.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, mpsc};

use arrayvec::ArrayVec;
use bytemuck::cast_slice;
use reprise_backend::Error;
use wgpu::BindGroup;

use super::inputs::Inputs;
use crate::Gpu;
use crate::kernels::{Binds, Kernel, PARAM_WORDS};

/// Two pipelined steps, and one that is waited for.
const FRAMES: usize = 3;

struct Dispatch {
    kernel: Kernel,
    slab: usize,
    groups: [u32; 3],
    params: [u32; PARAM_WORDS],
}

/// What the host writes and reads for one submission. No two that are under way share a frame.
struct Frame {
    inputs: wgpu::Buffer,
    group: BindGroup,
    results: wgpu::Buffer,
}

/// Words of a buffer that the host wants, with the index under which it keeps them.
pub struct Read<'a> {
    pub index: usize,
    pub from: &'a wgpu::Buffer,
    pub start: usize,
    pub len: usize,
}

/// A submission whose results have not been taken.
pub struct Ticket {
    frame: Frame,
    submission: Option<wgpu::SubmissionIndex>,
    /// The index and length of each read.
    reads: ArrayVec<(usize, usize), 4>,
    mapped: Mutex<mpsc::Receiver<bool>>,
}

pub struct Queue {
    gpu: Arc<Gpu>,
    arena: wgpu::Buffer,
    pages: BindGroup,
    idle: VecDeque<Frame>,
    dispatches: Vec<Dispatch>,
    pub inputs: Inputs,
    /// Why some work was dropped. No page can be trusted after that.
    failure: Option<String>,
}

impl Queue {
    /// Frames start with room for so many words of inputs and of results.
    pub fn new(
        gpu: Arc<Gpu>,
        arena: &wgpu::Buffer,
        pages: BindGroup,
        words: [usize; 2],
    ) -> Result<Self, Error> {
        let (idle, dispatches, inputs, failure) = Default::default();
        let mut queue =
            Self { gpu, arena: arena.clone(), pages, idle, dispatches, inputs, failure };
        queue.idle = (0..FRAMES).map(|_| queue.frame(words)).collect::<Result<_, _>>()?;
        Ok(queue)
    }

    fn frame(&self, [inputs, results]: [usize; 2]) -> Result<Frame, Error> {
        let Gpu { device, weights } = &*self.gpu;
        let inputs = device.buffer(4 * inputs as u64, false)?;
        let buffers = [&self.arena, &inputs, &weights.uploaded()?.vectors];
        let group = device.kernels.bind(Binds::Nothing, &buffers);
        Ok(Frame { inputs, group, results: device.buffer(4 * results as u64, true)? })
    }

    /// `slab` counts only for kernels that read weights.
    pub fn push(&mut self, kernel: Kernel, slab: usize, groups: [usize; 3], words: &[usize]) {
        if !groups.contains(&0) {
            let mut params = [0; PARAM_WORDS];
            params.iter_mut().zip(words).for_each(|(param, &word)| *param = word as u32);
            self.dispatches.push(Dispatch {
                kernel,
                slab,
                groups: groups.map(|n| n as u32),
                params,
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.dispatches.is_empty()
    }

    /// Submits all that was recorded, and then the reads.
    pub fn submit(&mut self, reads: &[Read<'_>]) -> Result<Ticket, Error> {
        let ticket = self.send(reads);
        self.dispatches.clear();
        self.inputs.clear();
        ticket.inspect_err(|error| self.fail(error))
    }

    /// Makes all that follows fail.
    pub fn fail(&mut self, error: &Error) {
        self.failure.get_or_insert_with(|| error.to_string());
    }

    fn check(&self) -> Result<(), Error> {
        self.failure.clone().map_or(self.gpu.device.check(), |cause| Err(Error::Lost(cause)))
    }

    fn send(&mut self, reads: &[Read<'_>]) -> Result<Ticket, Error> {
        self.check()?;
        let needed = [self.inputs.words.len(), reads.iter().map(|read| read.len).sum()];
        let room = |frame: &Frame| [&frame.inputs, &frame.results].map(|b| b.size() as usize / 4);
        let frame = match self.idle.pop_front().map(|frame| (room(&frame), frame)) {
            Some((room, frame)) if needed[0] <= room[0] && needed[1] <= room[1] => frame,
            // Many long sequences outgrow the first guess.
            Some((room, _)) => self.frame([0, 1].map(|i| room[i].max(needed[i] * 3 / 2)))?,
            None => self.frame(needed)?,
        };
        let device = &self.gpu.device;
        if needed[0] > 0 {
            device.queue.write_buffer(&frame.inputs, 0, cast_slice(&self.inputs.words));
        }
        let mut encoder = device.raw.create_command_encoder(&Default::default());
        self.encode(&frame, &mut encoder.begin_compute_pass(&Default::default()));
        let mut end = 0;
        for Read { from, start, len, .. } in reads.iter().filter(|read| read.len > 0) {
            let [start, len] = [start, len].map(|words| 4 * *words as u64);
            encoder.copy_buffer_to_buffer(from, start, &frame.results, end, len);
            end += len;
        }
        let submission = device.queue.submit([encoder.finish()]);
        let (sender, mapped) = mpsc::sync_channel(1);
        let report = move |result: Result<(), _>| _ = sender.send(result.is_ok());
        frame.results.map_async(wgpu::MapMode::Read, ..end.max(4), report);
        let reads = reads.iter().map(|read| (read.index, read.len)).collect();
        Ok(Ticket { frame, submission, reads, mapped: mapped.into() })
    }

    fn encode(&self, frame: &Frame, pass: &mut wgpu::ComputePass<'_>) {
        let Gpu { device, weights } = &*self.gpu;
        pass.set_bind_group(0, &frame.group, &[]);
        for &Dispatch { kernel, slab, groups: [x, y, z], ref params } in &self.dispatches {
            pass.set_pipeline(&device.kernels.pipeline(kernel));
            match kernel.binds() {
                Binds::Nothing => {}
                Binds::Weights => pass.set_bind_group(1, weights.slab(slab), &[]),
                Binds::Pages(_) => pass.set_bind_group(1, &self.pages, &[]),
            }
            pass.set_immediates(0, cast_slice(params));
            pass.dispatch_workgroups(x, y, z);
        }
    }

    /// Waits for a submission, and hands over each of its reads.
    pub fn collect(
        &mut self,
        ticket: Ticket,
        mut take: impl FnMut(usize, &[u8]),
    ) -> Result<(), Error> {
        self.check()?;
        let (device, Ticket { frame, submission, reads, mapped }) = (&self.gpu.device, ticket);
        device.wait(submission)?;
        // Another thread's wait may be the one that reports it.
        if !mapped.lock().is_ok_and(|mapped| mapped.recv() == Ok(true)) {
            return Err(device.fail());
        }
        let words: usize = reads.iter().map(|read| read.1).sum();
        let view = frame.results.get_mapped_range(..4 * words.max(1) as u64);
        let view = view.map_err(|_| device.fail())?;
        let mut rest = &view[..];
        for (index, len) in reads {
            take(index, rest.split_off(..4 * len).expect("the reads lie end to end"));
        }
        drop(view);
        frame.results.unmap();
        self.idle.push_back(frame);
        Ok(())
    }
}
