//! Records dispatches, submits them, and brings results back.
//!
//! A driver may drop a submission and still report it as done, as wgpu does for one that Metal has killed. So each ends by writing
//! a serial number, if the one before it has, and no result counts without the last of those.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrayvec::ArrayVec;
use bytemuck::cast_slice;
use reprise_backend::Error;
use wgpu::{BindGroup, ComputePipeline};

use super::inputs::Inputs;
use super::recording::{Dispatch, Recording};
use crate::Gpu;
use crate::device::Pending;
use crate::kernels::params::StampParams;
use crate::kernels::{Binds, Kernel, Record};

/// Two pipelined steps, and one that is waited for.
const FRAMES: usize = 3;

/// A kernel, its workgroups, and for one that reads weights their slab.
#[derive(Clone, Copy)]
pub struct Grid {
    pub kernel: Kernel,
    pub groups: [usize; 3],
    pub slab: usize,
}

impl Grid {
    pub fn new(kernel: Kernel, groups: [usize; 3]) -> Self {
        Self { kernel, groups, slab: 0 }
    }

    /// With a thread for each of so many `columns` in each row.
    pub fn by_value(kernel: Kernel, columns: usize, rows: usize) -> Self {
        Self::new(kernel, [columns.div_ceil(kernel.threads()), rows, 1])
    }
}

/// What the host writes and reads for one step. No two that are under way share a frame.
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

/// A step whose results have not been taken.
pub struct Ticket {
    frame: Frame,
    pending: Pending,
    /// The index and length of each read.
    reads: ArrayVec<(usize, usize), 4>,
}

pub struct Queue {
    gpu: Arc<Gpu>,
    pub arena: wgpu::Buffer,
    pages: BindGroup,
    /// Those that it has used, each looked up once.
    pipelines: Vec<(Kernel, ComputePipeline)>,
    /// The last is taken first, so that only as many grow as are in use at once.
    idle: Vec<Frame>,
    recording: Recording,
    pub inputs: Inputs,
    /// The place of the serial number in the arena, and the last that was submitted.
    serial_at: usize,
    serial: u32,
    /// Why some work was dropped. No page can be trusted after that.
    failure: Option<String>,
}

impl Queue {
    /// Frames start with room for so many `words` of inputs and of results.
    pub fn new(
        gpu: Arc<Gpu>,
        (arena, serial_at): (wgpu::Buffer, usize),
        pages: BindGroup,
        words: [usize; 2],
    ) -> Result<Self, Error> {
        let (recording, inputs) =
            (Recording::new(gpu.device.traits.submission_work), Inputs::new());
        let (pipelines, idle, serial, failure) = Default::default();
        let mut queue = Self {
            gpu,
            arena,
            pages,
            pipelines,
            idle,
            recording,
            inputs,
            serial_at,
            serial,
            failure,
        };
        queue.idle = (0..FRAMES).map(|_| queue.frame(words)).collect::<Result<_, _>>()?;
        Ok(queue)
    }

    fn frame(&self, [inputs, results]: [usize; 2]) -> Result<Frame, Error> {
        let Gpu { device, weights, .. } = &*self.gpu;
        let inputs = device.buffer(4 * inputs as u64, false)?;
        let buffers = [&self.arena, &inputs, &weights.uploaded()?.vectors];
        let group = device.kernels.bind(Binds::Nothing, &buffers);
        Ok(Frame { inputs, group, results: device.buffer(4 * results as u64, true)? })
    }

    /// `work` gives about the arithmetic operations in one row of the workgroups.
    pub fn push(&mut self, grid: Grid, params: impl Record, work: impl Fn(usize) -> u64) {
        let Grid { kernel, groups: [x, y, z], slab } = grid;
        if x * y * z > 0 {
            let pipeline = self.pipeline(kernel);
            self.recording.push(y, work, |rows| {
                let groups = [x, rows.len(), z].map(|count| count as u32);
                Dispatch { pipeline, slab, groups, params: params.immediates(rows.start) }
            });
        }
    }

    fn pipeline(&mut self, kernel: Kernel) -> usize {
        self.pipelines.iter().position(|known| known.0 == kernel).unwrap_or_else(|| {
            self.pipelines.push((kernel, self.gpu.device.kernels.pipeline(kernel)));
            self.pipelines.len() - 1
        })
    }

    pub fn is_empty(&self) -> bool {
        self.recording.is_empty()
    }

    /// Submits all that was recorded, and then the reads.
    pub fn submit(&mut self, reads: &[Read<'_>]) -> Result<Ticket, Error> {
        let ticket = self.send(reads);
        self.recording.clear();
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

    /// One that has room for so many words of inputs and of results.
    fn take_frame(&mut self, needed: [usize; 2]) -> Result<Frame, Error> {
        let room = |frame: &Frame| [&frame.inputs, &frame.results].map(|b| b.size() as usize / 4);
        let most = self.gpu.device.arena_limit() as usize / 4;
        let grown = needed.map(|words| words.max((words * 5 / 4).min(most)));
        match self.idle.pop().map(|frame| (room(&frame), frame)) {
            Some((room, frame)) if needed[0] <= room[0] && needed[1] <= room[1] => Ok(frame),
            // Many long sequences outgrow the first guess.
            Some((room, _)) => self.frame([0, 1].map(|i| room[i].max(grown[i]))),
            None => self.frame(needed),
        }
    }

    fn send(&mut self, reads: &[Read<'_>]) -> Result<Ticket, Error> {
        self.check()?;
        let words: usize = reads.iter().map(|read| read.len).sum();
        let (frame, stamp) =
            (self.take_frame([self.inputs.words.len(), words + 1])?, self.pipeline(Kernel::Stamp));
        let device = &self.gpu.device;
        self.inputs.words[0] = device.next_serial();
        device.queue.write_buffer(&frame.inputs, 0, cast_slice(&self.inputs.words));

        let mut encoder = None;
        for dispatches in self.recording.submissions() {
            if let Some(earlier) = encoder.take() {
                device.submit(earlier);
            }
            let previous = std::mem::replace(&mut self.serial, device.next_serial());
            let [previous, serial, of_inputs] =
                [previous, self.serial, self.inputs.words[0]].map(|it| it as usize);
            let params =
                StampParams { at: self.serial_at, previous, serial, of_inputs }.immediates(0);
            // On Metal a pass is a command buffer of its own, so the stamp must be inside it.
            let stamp = Dispatch { pipeline: stamp, slab: 0, groups: [1; 3], params };
            let pass =
                &mut encoder.insert(device.encoder()).begin_compute_pass(&Default::default());
            self.encode(&frame, dispatches.iter().chain([&stamp]), pass);
            self.gpu.dispatches.fetch_add(dispatches.len() as u64 + 1, Ordering::Relaxed);
        }

        let (mut encoder, mut end) = (encoder.expect("a recording has a submission"), 0);
        let serial = Read { index: 0, from: &self.arena, start: self.serial_at, len: 1 };
        for Read { from, start, len, .. } in
            reads.iter().chain([&serial]).filter(|read| read.len > 0)
        {
            let [start, len] = [start, len].map(|words| 4 * *words as u64);
            encoder.copy_buffer_to_buffer(from, start, &frame.results, end, len);
            end += len;
        }
        let pending = device.submit_for(encoder, &frame.results, end, self.serial);
        Ok(Ticket {
            frame,
            pending,
            reads: reads.iter().map(|read| (read.index, read.len)).collect(),
        })
    }

    fn encode<'a>(
        &self,
        frame: &Frame,
        dispatches: impl Iterator<Item = &'a Dispatch>,
        pass: &mut wgpu::ComputePass<'_>,
    ) {
        pass.set_bind_group(0, &frame.group, &[]);
        for &Dispatch { pipeline, slab, groups: [x, y, z], ref params } in dispatches {
            let (kernel, pipeline) = &self.pipelines[pipeline];
            pass.set_pipeline(pipeline);
            match kernel.binds() {
                Binds::Nothing => {}
                Binds::Weights => pass.set_bind_group(1, self.gpu.weights.slab(slab), &[]),
                Binds::Pages(_) => pass.set_bind_group(1, &self.pages, &[]),
            }
            pass.set_immediates(0, cast_slice(params));
            pass.dispatch_workgroups(x, y, z);
        }
    }

    /// Waits for a step, and hands over each of its reads.
    pub fn collect(
        &mut self,
        Ticket { frame, pending, reads }: Ticket,
        mut take: impl FnMut(usize, &[u8]),
    ) -> Result<(), Error> {
        self.check()?;
        self.gpu.device.wait_for(pending, |mut rest| {
            for (index, len) in reads {
                take(index, rest.split_off(..4 * len).expect("the reads lie end to end"));
            }
        })?;
        self.idle.push(frame);
        Ok(())
    }
}
