//! Internal to reprise: the GPU back end, on wgpu.
//!
//! On one device, a token's results depend on the weights and the tokens before it alone. `ops` records a
//! step's dispatches and submits them together, `kernels` builds them from the shaders, and `weights` lays
//! matrices out for them.

mod bandwidth;
mod device;
mod kernels;
mod ops;
mod weights;

use std::sync::Arc;

use reprise_backend::{Backend, Capacity, Error, Executor, Matrix, Plan, Vector, WeightStore};
use reprise_formats::{DType, Tensor};
use xxhash_rust::xxh3::xxh3_128;

pub use crate::device::adapters;
use crate::device::{Device, Traits};
use crate::weights::DeviceWeights;

/// Raised whenever a change to the kernels changes any number or the layout of a page.
const NUMERICS_VERSION: u32 = 1;

/// A GPU, with the weights loaded so far.
pub struct Gpu {
    device: Arc<Device>,
    weights: DeviceWeights,
}

impl Gpu {
    /// Opens number `index` of [`adapters`]. So many host `threads` pack the weights.
    pub fn open(index: usize, threads: usize) -> Result<Self, Error> {
        Ok(Self::on(Device::shared(index)?, threads))
    }

    /// The same as a device of its own that has no subgroups, and binds at most `binding_bytes` of weights or
    /// pages. Tests reach the paths for smaller GPUs with it.
    pub fn open_restricted(index: usize, binding_bytes: u64) -> Result<Self, Error> {
        let restrict = |traits| Traits { binding_bytes, subgroup_lanes: None, ..traits };
        Ok(Self::on(Arc::new(Device::open(index, restrict)?), 1))
    }

    /// Another back end on the same device, with no weights.
    pub fn sibling(&self) -> Self {
        Self::on(Arc::clone(&self.device), 1)
    }

    /// Whether its memory is apart from the host's.
    pub fn has_own_memory(&self) -> bool {
        self.device.info.device_type == wgpu::DeviceType::DiscreteGpu
    }

    /// Loses the device, as a driver's reset would.
    pub fn lose(&self) {
        self.device.raw.destroy();
    }

    fn on(device: Arc<Device>, threads: usize) -> Self {
        Self { weights: DeviceWeights::new(Arc::clone(&device), threads), device }
    }
}

impl WeightStore for Gpu {
    fn load_matrix(&mut self, tensor: &Tensor) -> Result<Matrix, Error> {
        self.weights.add_matrix(tensor)
    }

    fn load_vector(&mut self, values: &[f32]) -> Vector {
        self.weights.add_vector(values)
    }

    fn runs_encoders(&self) -> bool {
        false
    }

    fn runs_extras(&self) -> bool {
        false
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
        format!("GPU, {}", device::describe(&self.device.info))
    }

    fn has_type(&self, dtype: DType) -> bool {
        weights::Layout::find(dtype).is_some()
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
