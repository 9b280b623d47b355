//! The kernels: which shaders and constants make each, and their pipelines, which are compiled once.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use reprise_formats::DType;
use wgpu::{BindGroup, BindGroupLayout, ComputePipeline};

use crate::device::Traits;
use crate::weights::Layout;

/// The most parameters that a dispatch has. Every driver offers so many.
pub const PARAM_WORDS: usize = 32;

macro_rules! shaders {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../shaders/", $name, ".wgsl"))),*)
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Elementwise,
    Norm,
    Embed(DType),
    Product(DType, Shape),
    /// By its entry point.
    Experts(&'static str),
    Store {
        banks: u32,
        is_q8: bool,
    },
    Attend {
        banks: u32,
        is_q8: bool,
        chunks: u32,
    },
    Merge,
    Delta {
        banks: u32,
        key_dim: u32,
        entry: &'static str,
    },
    CopyPage {
        banks: u32,
    },
    Sample {
        threads: u32,
    },
    Stream,
}

/// How a product is shared out. All shapes add in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Single,
    Few,
    Many,
}

/// What a kernel binds beside the step's own buffers.
#[derive(Clone, Copy, PartialEq)]
pub enum Binds {
    Nothing,
    Weights,
    /// So many banks of pages.
    Pages(u32),
}

impl Kernel {
    pub fn binds(self) -> Binds {
        match self {
            Self::Embed(_) | Self::Product(..) => Binds::Weights,
            Self::Store { banks, .. }
            | Self::Attend { banks, .. }
            | Self::Delta { banks, .. }
            | Self::CopyPage { banks } => Binds::Pages(banks),
            _ => Binds::Nothing,
        }
    }

    fn entry(self) -> &'static str {
        if let Self::Experts(entry) | Self::Delta { entry, .. } = self { entry } else { "main" }
    }

    fn source(self, traits: Traits) -> String {
        let team = match traits.subgroup_lanes {
            Some(lanes) => format!("const LANES = {lanes}u;\n{}", shaders!("subgroups", "reduce")),
            None => format!("const LANES = 8u;\n{}", shaders!("no_subgroups", "reduce")),
        } + shaders!("scalars");
        let own = match self {
            Self::Elementwise => team + shaders!("rounding", "elementwise"),
            Self::Norm => team + shaders!("rounding", "norm"),
            Self::Merge => team + shaders!("rounding", "merge"),
            Self::Experts(_) => team + shaders!("rounding", "experts"),
            Self::Embed(dtype) => weights(dtype) + shaders!("embed"),
            Self::Product(dtype, Shape::Many) => {
                weights(dtype) + shaders!("product", "product_wide")
            }
            Self::Product(dtype, shape) => {
                let (tokens, unroll) = if shape == Shape::Single { (1, 2) } else { (4, 1) };
                format!("const TOKENS = {tokens}u;\nconst UNROLL = {unroll}u;\n")
                    + &weights(dtype)
                    + shaders!("product", "product_narrow")
            }
            Self::Store { banks, is_q8 } => {
                format!("const IS_Q8 = {is_q8};\n")
                    + &pages(banks, 1)
                    + shaders!("scalars", "store")
            }
            Self::Attend { banks, is_q8, chunks } => {
                let slots = chunks.next_power_of_two();
                format!("const CHUNKS = {chunks}u;\nconst CHUNK_SLOTS = {slots}u;\n")
                    + &pages(banks, if is_q8 { 2 } else { 4 })
                    + &team
                    + shaders!("attend")
            }
            Self::Delta { banks, key_dim, .. } => {
                format!("const KEY_DIM = {key_dim}u;\n")
                    + &pages(banks, 1)
                    + &team
                    + shaders!("delta")
            }
            Self::CopyPage { banks } => pages(banks, 4) + shaders!("scalars", "copy_page"),
            Self::Sample { threads } => {
                format!("const THREADS = {threads}u;\n") + shaders!("sample")
            }
            Self::Stream => shaders!("stream").into(),
        };
        own + shaders!("common")
    }
}

fn weights(dtype: DType) -> String {
    let is_dense = dtype.block_len() == 1;
    Layout::of(dtype).constants() + if is_dense { shaders!("dense") } else { shaders!("quantised") }
}

/// `page_load` and `page_save`, of so many words at a time, over a pool that is spread over `banks`.
fn pages(banks: u32, words: u32) -> String {
    let cell = if words == 1 { "u32".into() } else { format!("vec{words}<u32>") };
    let mut source = format!("const PAGE_CELL_WORDS = {words}u;\n");
    let page = if banks == 1 { "page" } else { "page % p.bank_pages" };
    let (mut load, mut save) = (String::new(), String::new());
    for bank in 0..banks {
        source += &format!(
            "@group(1) @binding({bank}) var<storage, read_write> bank{bank}: array<{cell}>;\n"
        );
        let place = format!("bank{bank}[({page} * p.page_words + at) / {words}u]");
        let test = match bank + 1 < banks {
            true => format!("if page < {}u * p.bank_pages", bank + 1),
            false => String::new(),
        };
        load += &format!("{test} {{ return {place}; }}\n");
        save += &format!("{test} {{ {place} = value; return; }}\n");
    }
    source
        + &format!("fn page_load(page: u32, at: u32) -> {cell} {{ {load} }}\n")
        + &format!("fn page_save(page: u32, at: u32, value: {cell}) {{ {save} }}\n")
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
        let (label, source) = (Some(&*name), kernel.source(self.traits));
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

#[cfg(test)]
mod tests {
    use naga::back::{hlsl, msl};
    use naga::valid::{ValidationFlags, Validator};

    use super::{Kernel::*, *};

    /// The other tests reach only one driver.
    #[test]
    fn every_kernel_translates_for_metal_and_directx() {
        let banks = 2;
        let mut kernels = vec![Elementwise, Norm, Merge, Stream, Experts("choose")];
        kernels.extend([Sample { threads: 256 }, CopyPage { banks }]);
        kernels.push(Delta { banks, key_dim: 128, entry: "recur" });
        for is_q8 in [false, true] {
            kernels.extend([Store { banks, is_q8 }, Attend { banks, is_q8, chunks: 10 }]);
        }
        for dtype in [DType::BF16, DType::Q5K, DType::MXFP4] {
            kernels.extend([Shape::Few, Shape::Many].map(|shape| Product(dtype, shape)));
            kernels.push(Embed(dtype));
        }
        for (kernel, subgroup_lanes) in kernels.iter().flat_map(|k| [(k, None), (k, Some(32))]) {
            println!("{kernel:?}");
            let source = kernel.source(Traits { binding_bytes: 0, banks, subgroup_lanes });
            let module = naga::front::wgsl::parse_str(&source).unwrap();
            let shared = msl::supported_capabilities() & hlsl::supported_capabilities();
            let mut validator = Validator::new(ValidationFlags::all(), shared);
            let info = validator.validate(&module).unwrap();

            let metal = msl::Options { lang_version: (2, 3), ..Default::default() };
            let (_, entries) =
                msl::write_string(&module, &info, &metal, &Default::default()).unwrap();
            assert!(entries.entry_point_names.iter().all(Result::is_ok));

            let directx = hlsl::Options {
                shader_model: hlsl::ShaderModel::V6_4,
                immediates_target: Some(Default::default()),
                ..Default::default()
            };
            let all_entries = Default::default();
            let mut writer = hlsl::Writer::new(String::new(), &directx, &all_entries);
            let entries = writer.write(&module, &info, None).unwrap();
            assert!(entries.entry_point_names.iter().all(Result::is_ok));
        }
    }
}
