//! The kernels' pipelines, which are compiled once for a device.

mod declare;
pub mod params;
pub mod shared;
mod source;

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use wgpu::{BindGroup, BindGroupLayout, ComputePipeline};

pub use self::declare::{PARAM_WORDS, Record};
pub use self::source::{Kernel, Keys, Shape};
use crate::device::Traits;

/// What a kernel binds beside the step's own buffers.
#[derive(Clone, Copy, PartialEq)]
pub enum Binds {
    Nothing,
    Weights,
    /// So many banks of pages.
    Pages(u32),
}

pub struct Kernels {
    device: wgpu::Device,
    traits: Traits,
    /// The arena, the inputs and the vectors.
    step: BindGroupLayout,
    /// One slab, as cells and as words.
    weights: BindGroupLayout,
    /// By the number of banks, from 1.
    pages: Vec<BindGroupLayout>,
    compiled: Mutex<HashMap<Kernel, ComputePipeline>>,
}

impl Kernels {
    pub fn new(device: &wgpu::Device, traits: Traits) -> Self {
        let layout = |are_read_only: &[bool]| {
            let entry = |(binding, &read_only)| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty: wgpu::BufferBindingType::Storage { read_only },
                    has_dynamic_offset: false,
                    min_binding_size: wgpu::BufferSize::new(16),
                },
                count: None,
            };
            let entries = &(0..).zip(are_read_only).map(entry).collect::<Vec<_>>();
            device
                .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries })
        };
        Self {
            device: device.clone(),
            traits,
            step: layout(&[false, true, true]),
            weights: layout(&[true, true]),
            pages: (1..=traits.banks as usize).map(|banks| layout(&vec![false; banks])).collect(),
            compiled: Mutex::default(),
        }
    }

    /// With [`Binds::Nothing`], these are the step's own buffers.
    pub fn bind(&self, binds: Binds, buffers: &[&wgpu::Buffer]) -> BindGroup {
        let resources = buffers.iter().map(|buffer| buffer.as_entire_binding());
        let entry = |(binding, resource)| wgpu::BindGroupEntry { binding, resource };
        let entries = &(0..).zip(resources).map(entry).collect::<Vec<_>>();
        let layout = self.layout(binds).unwrap_or(&self.step);
        self.device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries })
    }

    pub fn pipeline(&self, kernel: Kernel) -> ComputePipeline {
        let mut compiled = self.compiled.lock().unwrap_or_else(PoisonError::into_inner);
        compiled.entry(kernel).or_insert_with(|| self.compile(kernel)).clone()
    }

    fn layout(&self, binds: Binds) -> Option<&BindGroupLayout> {
        match binds {
            Binds::Nothing => None,
            Binds::Weights => Some(&self.weights),
            Binds::Pages(banks) => Some(&self.pages[banks as usize - 1]),
        }
    }

    #[allow(unsafe_code)]
    fn compile(&self, kernel: Kernel) -> ComputePipeline {
        let name = format!("{kernel:?}");
        let source = (self.traits.rewrite_shader)(
            kernel.source(self.traits.subgroup_lanes, self.traits.needs_coherent),
        );
        let label = Some(&*name);
        let shader =
            wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
        // SAFETY: the shaders are this crate's. Their addresses and the ends of their loops come from shapes
        // that the host has checked, and from experts and tokens that they rank as integers, so no value
        // in a model or a state file can lead them astray. The checks would keep loops from unrolling.
        let module = &unsafe {
            self.device.create_shader_module_trusted(shader, wgpu::ShaderRuntimeChecks::unchecked())
        };
        let groups = [Some(&self.step), self.layout(kernel.binds())];
        let layout = self.device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label,
            bind_group_layouts: &groups[..1 + usize::from(groups[1].is_some())],
            immediate_size: 4 * PARAM_WORDS as u32,
        });
        self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&layout),
            module,
            entry_point: Some(kernel.entry()),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        })
    }
}
