//! Internal to reprise: the GPU back end, on wgpu.
//!
//! On one device, a token's results depend on the weights and the tokens before it alone. `ops` records a
//! step's dispatches and submits them, `kernels` builds them from the shaders, `weights` lays matrices out
//! for them, and `checks` makes sure of what a driver has made of them.

mod bandwidth;
mod checks;
mod device;
mod kernels;
mod ops;
mod weights;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use reprise_backend::{
    Adapter, Backend, Capacity, DriverChecks, Error, Executor, Matrix, Plan, Vector, WeightStore,
};
use reprise_formats::{LowRank, Tensor};
use xxhash_rust::xxh3::xxh3_128;

use crate::checks::Choice;
use crate::device::Device;
pub use crate::device::{Traits, adapters};
use crate::weights::DeviceWeights;

/// Raised whenever a change to the kernels changes any number or the layout of a page.
const NUMERICS_VERSION: u32 = 2;

/// A GPU, with the weights loaded so far.
pub struct Gpu {
    device: Arc<Device>,
    weights: DeviceWeights,
    choice: Mutex<Choice>,
    dispatches: AtomicU64,
}

impl Gpu {
    /// Opens number `index` of [`adapters`]. So many host `threads` pack the weights.
    pub fn open(index: usize, threads: usize) -> Result<Self, Error> {
        Ok(Self::on(Device::shared(index)?, threads))
    }

    /// The same as a device of its own, with other traits. Tests reach the paths for other GPUs with it.
    pub fn open_adjusted(
        index: usize,
        adjust: impl FnOnce(Traits) -> Traits,
    ) -> Result<Self, Error> {
        Ok(Self::on(Arc::new(Device::open(index, adjust)?), 1))
    }

    /// Like [`Backend::sibling`].
    pub fn twin(&self) -> Self {
        Self::on(Arc::clone(&self.device), self.weights.threads())
    }

    /// Its driver and limits, for a report.
    pub fn details(&self) -> String {
        let wgpu::AdapterInfo { driver, driver_info, device_type, .. } = &self.device.info;
        let Traits { binding_bytes, banks, subgroup_lanes, widest_workgroup, .. } =
            self.device.traits;
        let lanes =
            subgroup_lanes.map_or("no subgroups".into(), |it| format!("subgroups of {it} or more"));
        format!(
            "{device_type:?}, {driver} {driver_info}, {lanes}, workgroups of {widest_workgroup}, {banks} buffers of {} MiB for pages",
            binding_bytes >> 20
        )
    }

    /// Loses the device, as a driver's reset would.
    pub fn lose(&self) {
        self.device.raw.destroy();
    }

    /// Those that the device has had.
    pub fn submissions(&self) -> u64 {
        self.device.submissions.load(Ordering::Relaxed)
    }

    /// Drops the submission that follows so many more, as a driver's watchdog would, and reports nothing.
    pub fn drop_submission(&self, after: u64) {
        self.device.dropped.store(self.submissions() + after, Ordering::Relaxed);
    }

    fn on(device: Arc<Device>, threads: usize) -> Self {
        let weights = DeviceWeights::new(Arc::clone(&device), threads);
        Self { device, weights, choice: Choice::UNCHECKED.into(), dispatches: 0.into() }
    }
}

impl WeightStore for Gpu {
    fn load_matrix(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        self.weights.add_matrix(tensor)
    }

    fn load_vector(&mut self, values: &[f32]) -> Vector {
        self.weights.add_vector(values)
    }

    fn load_table(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        Ok(self.weights.add_table(tensor))
    }

    fn load_update(
        &mut self,
        target: Matrix,
        adapter: Adapter,
        update: &LowRank,
    ) -> Result<(), Error> {
        self.weights.add_update(target, adapter, update)
    }

    fn logit_rows(&self) -> usize {
        reprise_backend::PIPELINED_ROWS
    }

    fn complete(&mut self) -> Result<(), Error> {
        self.weights.uploaded().map(drop)
    }
}

impl Backend for Gpu {
    fn describe(&self) -> String {
        format!("GPU, {}{}", device::describe(&self.device.info), self.choice().note())
    }

    fn has_own_memory(&self) -> bool {
        self.device.info.device_type == wgpu::DeviceType::DiscreteGpu
    }

    fn driver_checks(&self) -> Option<&dyn DriverChecks> {
        Some(self)
    }

    fn dispatches(&self) -> Option<u64> {
        Some(self.dispatches.load(Ordering::Relaxed))
    }

    fn sibling(&self) -> Box<dyn Backend> {
        Box::new(self.twin())
    }

    /// Another driver may round differently.
    fn arithmetic(&self) -> String {
        let wgpu::AdapterInfo { name, backend, driver, driver_info, .. } = &self.device.info;
        let lanes = self.device.traits.subgroup_lanes;
        // Metal's compiler comes with the system, and gives no version of its own.
        let system = sysinfo::System::os_version().filter(|_| *backend == wgpu::Backend::Metal);
        let (system, lanes) = (system.unwrap_or_default(), lanes.unwrap_or(0));
        format!("{name} {backend} {driver} {driver_info} {system} {lanes} {NUMERICS_VERSION}")
    }

    fn fingerprint(&self) -> u128 {
        self.weights.digest() ^ xxh3_128(self.arithmetic().as_bytes())
    }

    fn measure_bandwidth(&self) -> Result<f64, Error> {
        bandwidth::measure(&self.device)
    }

    fn most_pages(&self, plan: &Plan) -> Option<usize> {
        Some(ops::most_pages(&self.device.traits, plan))
    }

    fn executor(
        self: Arc<Self>,
        plan: &Plan,
        capacity: Capacity,
    ) -> Result<Box<dyn Executor>, Error> {
        Ok(Box::new(ops::GpuExecutor::new(self, plan, capacity)?))
    }
}
