//! Finding a GPU, and turning whatever goes wrong with it into an error.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};

use pollster::block_on;
use reprise_backend::Error;
use reprise_backend::conformance::{Case, Part};
use wgpu::{AdapterInfo, BufferUsages, DeviceType, Features};

use crate::kernels::{Kernels, PARAM_WORDS};

/// Kernels address 32-bit words, and some drivers take their offsets as signed.
const MAX_BINDING_BYTES: u64 = (1 << 31) - 256;
/// The most buffers that the pool of pages is spread over.
const MAX_BANKS: u32 = 12;
/// The memory that a workgroup must have.
pub const WORKGROUP_BYTES: u32 = 32 << 10;
/// What is written waits in memory of its own until it is submitted, so no more than this may wait.
pub const UPLOAD_BYTES: usize = 32 << 20;
/// Drivers reset a GPU after a submission of some seconds. llama.cpp has found this much arithmetic safe.
const SUBMISSION_WORK: u64 = 200_000_000_000;

/// The GPUs at hand, likely fastest first. Without a driver there are none.
pub fn adapters() -> Vec<String> {
    find().iter().map(|adapter| describe(&adapter.get_info())).collect()
}

pub fn describe(info: &AdapterInfo) -> String {
    let kind = if info.device_type == DeviceType::Cpu { ", in software" } else { "" };
    format!("{} ({:?}{kind})", info.name, info.backend)
}

fn find() -> Vec<wgpu::Adapter> {
    static INSTANCE: OnceLock<wgpu::Instance> = OnceLock::new();
    let instance = INSTANCE.get_or_init(|| {
        let mut options = wgpu::InstanceDescriptor::new_without_display_handle();
        options.flags = wgpu::InstanceFlags::empty();
        // DirectX's older compiler lacks subgroups and integer dot products.
        options.backend_options.dx12.shader_compiler = wgpu::Dx12Compiler::default_dynamic_dxc();
        wgpu::Instance::new(options)
    });
    let mut adapters = block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    adapters
}

/// What the kernels, the submissions and the layout of memory depend on.
#[derive(Clone, Copy)]
pub struct Traits {
    /// The most that one buffer of weights or pages holds.
    pub binding_bytes: u64,
    /// The most buffers of pages.
    pub banks: u32,
    /// So many neighbouring threads are sure to share a subgroup.
    pub subgroup_lanes: Option<u32>,
    /// Vulkan shows one thread's writes to another of its workgroup only in buffers that are declared coherent.
    pub needs_coherent: bool,
    /// The most threads that a workgroup is given.
    pub widest_workgroup: usize,
    /// The most arithmetic operations in a submission.
    pub submission_work: u64,
    /// Each shader's source passes through this. Tests stand in for a faulty compiler with it.
    pub rewrite_shader: fn(String) -> String,
}

/// A submission that has not been waited for. Its results are the first `bytes` of a buffer, and end in its serial number.
pub struct Pending {
    submission: Option<wgpu::SubmissionIndex>,
    results: wgpu::Buffer,
    bytes: u64,
    serial: u32,
    is_mapped: Mutex<mpsc::Receiver<bool>>,
}

pub struct Device {
    pub raw: wgpu::Device,
    pub queue: wgpu::Queue,
    pub info: AdapterInfo,
    pub traits: Traits,
    pub kernels: Kernels,
    /// What it has been checked for.
    pub passed: Mutex<Vec<(Part, Case)>>,
    serials: AtomicU32,
    /// Those so far, and the number of one that a test has asked to drop.
    pub submissions: AtomicU64,
    pub dropped: AtomicU64,
    /// The first failure that no call has claimed. Nothing runs after it.
    failure: Arc<OnceLock<String>>,
}

impl Device {
    /// Models share a device and so its compiled kernels, until it fails.
    pub fn shared(index: usize) -> Result<Arc<Self>, Error> {
        static OPEN: Mutex<Vec<(usize, Arc<Device>)>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|(_, device)| device.check().is_ok());
        if let Some((_, device)) = open.iter().find(|device| device.0 == index) {
            return Ok(Arc::clone(device));
        }
        let device = Arc::new(Self::open(index, |traits| traits)?);
        if device.is_software() {
            tracing::warn!("gpu:{index} is a software driver, and much slower than the device cpu");
        }
        open.push((index, Arc::clone(&device)));
        Ok(device)
    }

    pub fn open(index: usize, adjust: impl FnOnce(Traits) -> Traits) -> Result<Self, Error> {
        let adapters = find();
        let adapter = adapters.get(index).ok_or_else(|| missing(index, &adapters))?;
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let unfit = |cause: &dyn std::fmt::Display| {
            let name = describe(&info);
            Error::Unavailable(format!(
                "cannot use {name}: {cause}; update its driver, or use the device cpu"
            ))
        };
        for (what, has, needed) in [
            ("bytes of immediates", limits.max_immediate_size, 4 * PARAM_WORDS as u32),
            (
                "bytes of workgroup memory",
                limits.max_compute_workgroup_storage_size,
                WORKGROUP_BYTES,
            ),
            ("threads in a workgroup", limits.max_compute_invocations_per_workgroup, 256),
            ("storage buffers", limits.max_storage_buffers_per_shader_stage, 5),
        ] {
            if has < needed {
                return Err(unfit(&format_args!("it has {has} {what}, and {needed} are needed")));
            }
        }
        // wgpu reports a guess for Metal. Apple's own GPUs have 32.
        let is_apple = info.backend == wgpu::Backend::Metal && info.name.starts_with("Apple M");
        let lanes = if is_apple { 32 } else { info.subgroup_min_size.min(32) };
        let has_subgroups = adapter.features().contains(Features::SUBGROUP) && lanes >= 8;
        let traits = adjust(Traits {
            binding_bytes: binding_limit(&limits),
            banks: MAX_BANKS.min(limits.max_storage_buffers_per_shader_stage - 3),
            subgroup_lanes: has_subgroups.then_some(lanes),
            widest_workgroup: (limits.max_compute_invocations_per_workgroup)
                .min(limits.max_compute_workgroup_size_x)
                .min(1024) as usize,
            needs_coherent: info.backend == wgpu::Backend::Vulkan,
            submission_work: SUBMISSION_WORK,
            rewrite_shader: |source| source,
        });
        let mut required_features = Features::IMMEDIATES;
        required_features.set(Features::SUBGROUP, traits.subgroup_lanes.is_some());
        required_features.set(Features::MEMORY_DECORATION_COHERENT, traits.needs_coherent);
        let request = wgpu::DeviceDescriptor {
            required_features,
            required_limits: limits,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (raw, queue) =
            block_on(adapter.request_device(&request)).map_err(|cause| unfit(&cause))?;

        let failure = Arc::new(OnceLock::new());
        let (on_error, on_loss) = (Arc::clone(&failure), Arc::clone(&failure));
        raw.on_uncaptured_error(Arc::new(move |error| _ = on_error.set(explain(&error))));
        raw.set_device_lost_callback(move |_, cause| _ = on_loss.set(lost(&cause)));
        let (kernels, dropped) = (Kernels::new(&raw, traits), u64::MAX.into());
        let (passed, serials, submissions) = Default::default();
        Ok(Self {
            raw,
            queue,
            info,
            traits,
            kernels,
            passed,
            serials,
            submissions,
            dropped,
            failure,
        })
    }

    pub fn is_software(&self) -> bool {
        self.info.device_type == DeviceType::Cpu
    }

    /// The most bytes of activations, or of any other buffer.
    pub fn arena_limit(&self) -> u64 {
        binding_limit(&self.raw.limits())
    }

    pub fn check(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |cause| Err(Error::Lost(cause.clone())))
    }

    /// A buffer of zeros that kernels can bind, or one that the host can read.
    pub fn buffer(&self, bytes: u64, is_for_host: bool) -> Result<wgpu::Buffer, Error> {
        let usage = match is_for_host {
            true => BufferUsages::MAP_READ | BufferUsages::COPY_DST,
            false => BufferUsages::STORAGE | BufferUsages::COPY_DST | BufferUsages::COPY_SRC,
        };
        let size = bytes.max(16).next_multiple_of(16);
        if size > self.arena_limit() {
            let (size, name) = (size.div_ceil(1 << 20), &self.info.name);
            return Err(Error::TooLarge(format!(
                "{name} takes no buffer of {size} MiB; {SMALLER}"
            )));
        }
        let shape = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        let scope = self.raw.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffer = self.raw.create_buffer(&shape);
        match block_on(scope.pop()) {
            Some(_) => Err(Error::TooLarge(format!(
                "{} has no room for another {} MiB; {SMALLER}",
                self.info.name,
                size.div_ceil(1 << 20)
            ))),
            None => self.check().map(|()| buffer),
        }
    }

    /// Writes before all that is submitted from now on, and after all that has been.
    pub fn upload(&self, buffer: &wgpu::Buffer, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        for (start, part) in (0..).step_by(UPLOAD_BYTES).zip(bytes.chunks(UPLOAD_BYTES)) {
            self.queue.write_buffer(buffer, offset + start, part);
            self.flush()?;
        }
        Ok(())
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.raw.create_command_encoder(&Default::default())
    }

    /// No two that are in use at once are equal, and none is the 0 of a new buffer.
    pub fn next_serial(&self) -> u32 {
        self.serials.fetch_add(2, Ordering::Relaxed) + 1
    }

    /// Submits the writes so far, with a serial number after them, and waits.
    pub fn flush(&self) -> Result<(), Error> {
        let mut encoder = self.encoder();
        let (serial, written, results) =
            (self.next_serial(), self.buffer(4, false)?, self.buffer(4, true)?);
        self.queue.write_buffer(&written, 0, &serial.to_le_bytes());
        encoder.copy_buffer_to_buffer(&written, 0, &results, 0, 4);
        self.wait_for(self.submit_for(encoder, &results, 4, serial), |_| ())
    }

    pub fn submit(&self, encoder: wgpu::CommandEncoder) -> Option<wgpu::SubmissionIndex> {
        let is_kept = self.submissions.fetch_add(1, Ordering::Relaxed)
            != self.dropped.load(Ordering::Relaxed);
        self.queue.submit(is_kept.then(|| encoder.finish()))
    }

    /// For commands that fill so many `bytes` of `results`, the last four with `serial`.
    pub fn submit_for(
        &self,
        encoder: wgpu::CommandEncoder,
        results: &wgpu::Buffer,
        bytes: u64,
        serial: u32,
    ) -> Pending {
        let (submission, (sender, is_mapped)) = (self.submit(encoder), mpsc::sync_channel(1));
        let report = move |result: Result<(), _>| _ = sender.send(result.is_ok());
        results.map_async(wgpu::MapMode::Read, ..bytes, report);
        Pending { submission, results: results.clone(), bytes, serial, is_mapped: is_mapped.into() }
    }

    /// Hands over the results before the serial number. If that is not there, the device counts as lost.
    pub fn wait_for(&self, pending: Pending, take: impl FnOnce(&[u8])) -> Result<(), Error> {
        let Pending { submission, results, bytes, serial, is_mapped } = pending;
        self.wait(submission)?;
        // Another thread's wait may be the one that reports it.
        if !is_mapped.lock().is_ok_and(|is_mapped| is_mapped.recv() == Ok(true)) {
            return Err(self.fail(""));
        }
        let view = results.get_mapped_range(..bytes).map_err(|_| self.fail(""))?;
        let data = view.strip_suffix(&serial.to_le_bytes());
        take(data.ok_or_else(|| self.fail("its driver dropped some work"))?);
        drop(view);
        results.unmap();
        Ok(())
    }

    fn wait(&self, submission_index: Option<wgpu::SubmissionIndex>) -> Result<(), Error> {
        self.check()?;
        // wgpu panics if the device is lost while it waits.
        let poll = || self.raw.poll(wgpu::PollType::Wait { submission_index, timeout: None });
        if !matches!(catch_unwind(AssertUnwindSafe(poll)), Ok(Ok(_))) {
            self.fail("");
        }
        self.check()
    }

    /// Notes that the device gave no result.
    fn fail(&self, cause: &str) -> Error {
        Error::Lost(self.failure.get_or_init(|| lost(cause)).clone())
    }
}

const SMALLER: &str = "choose a smaller cache, model or quantisation, or use the device cpu";

fn binding_limit(limits: &wgpu::Limits) -> u64 {
    limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(MAX_BINDING_BYTES)
}

fn lost(cause: &str) -> String {
    let cause = if cause.is_empty() { String::new() } else { format!(" ({cause})") };
    format!("the GPU was lost{cause}; load the model again, or use the device cpu")
}

fn explain(error: &wgpu::Error) -> String {
    match error {
        wgpu::Error::OutOfMemory { .. } => format!("the GPU is out of memory; {SMALLER}"),
        other => format!("the GPU failed; use the device cpu, and please report this: {other}"),
    }
}

fn missing(index: usize, adapters: &[wgpu::Adapter]) -> Error {
    let names = adapters.iter().map(|adapter| describe(&adapter.get_info()));
    let names: Vec<_> = (0..).zip(names).map(|(i, name)| format!("gpu:{i} is {name}")).collect();
    Error::Unavailable(match names.is_empty() {
        true => "no GPU was found; install a Vulkan, Metal or DirectX 12 driver (on Debian, \
                 mesa-vulkan-drivers), or use the device cpu"
            .into(),
        false => format!("there is no gpu:{index}; {}", names.join(", ")),
    })
}
