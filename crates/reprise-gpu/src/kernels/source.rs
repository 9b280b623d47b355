//! The kernels, and the shaders and constants that make each.

use reprise_backend::KvType;
use reprise_formats::DType;

use super::Binds;
use super::declare::Record;
use super::params::*;
use super::shared::*;
use crate::weights::{Layout, Packing};

macro_rules! shaders {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../shaders/", $name, ".wgsl"))),*)
    };
}

/// One that has several entry points names one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kernel {
    Map,
    Rotate,
    Norm,
    MatchParts,
    Embed(Layout),
    /// Both layouts are of floats, or neither.
    Product([Layout; 2], Shape),
    Experts(&'static str),
    Attention(Keys, &'static str),
    Blocks(Keys, &'static str),
    Recurrent {
        banks: u32,
        key_dim: usize,
        entry: &'static str,
    },
    CopyPage {
        banks: u32,
    },
    Sample {
        threads: usize,
    },
    Stamp,
    Stream,
}

/// How a product is shared out. All shapes add in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Single,
    Few,
    Many,
}

impl Shape {
    /// Those in a tile.
    pub fn tokens(self) -> usize {
        match self {
            Self::Single => 1,
            Self::Few => 4,
            Self::Many => 64,
        }
    }
}

/// How K and V lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Keys {
    /// In a head.
    pub chunks: usize,
    /// The type of their pages, and the banks of those. An encoder has none.
    pub pages: Option<(KvType, u32)>,
}

impl Kernel {
    pub fn binds(self) -> Binds {
        match self {
            Self::Embed(_) | Self::Product(..) => Binds::Weights,
            Self::Attention(keys, _) | Self::Blocks(keys, _) => {
                keys.pages.map_or(Binds::Nothing, |(_, banks)| Binds::Pages(banks))
            }
            Self::Recurrent { banks, .. } | Self::CopyPage { banks } => Binds::Pages(banks),
            _ => Binds::Nothing,
        }
    }

    /// Those in a workgroup.
    pub fn threads(self) -> usize {
        match self {
            Self::Embed(_) | Self::Recurrent { .. } => 64,
            Self::Norm | Self::MatchParts => 128,
            Self::Attention(..) | Self::Blocks(..) => SEGMENT,
            Self::Sample { threads } => threads,
            _ => 256,
        }
    }

    pub(super) fn entry(self) -> &'static str {
        match self {
            Self::Experts(entry)
            | Self::Attention(_, entry)
            | Self::Blocks(_, entry)
            | Self::Recurrent { entry, .. } => entry,
            _ => "main",
        }
    }

    pub(super) fn source(self, subgroup_lanes: Option<u32>, needs_coherent: bool) -> String {
        let scalars = shaders!("scalars");
        let team = match subgroup_lanes {
            Some(lanes) => format!("const LANES = {lanes}u;\n{}", shaders!("subgroups", "reduce")),
            None => format!("const LANES = 8u;\n{}", shaders!("no_subgroups", "reduce")),
        } + scalars;
        let gating = Gating::declare_entry() + shaders!("activation");
        let own = match self {
            Self::Map => MapParams::declare_params() + &gating + scalars + shaders!("map"),
            Self::Rotate => RotateParams::declare_params() + scalars + shaders!("rotate"),
            Self::Norm => NormParams::declare_params() + &team + shaders!("norm"),
            Self::MatchParts => MatchParams::declare_params() + &team + shaders!("match_parts"),
            Self::Embed(layout) => {
                EmbedParams::declare_params() + &matrices([layout; 2]) + shaders!("products/embed")
            }
            Self::Product(layouts, shape) => {
                let own = match shape {
                    Shape::Many => shaders!("products/product", "products/wide"),
                    Shape::Single | Shape::Few => shaders!("products/product", "products/narrow"),
                };
                let tables = Tile::declare_entry() + &Method::declare_entry() + &gating;
                let tokens = format!("const TOKENS = {}u;\n", shape.tokens());
                ProductParams::declare_params() + &tables + &tokens + &matrices(layouts) + own
            }
            Self::Experts(_) => {
                ExpertsParams::declare_params()
                    + &Tile::declare_entry()
                    + &team
                    + shaders!("experts")
            }
            // It reads what other threads have just stored.
            Self::Attention(keys, _) => {
                keys.source(needs_coherent) + &team + shaders!("attention/attend")
            }
            Self::Blocks(keys, _) => keys.source(false) + &team + shaders!("attention/blocks"),
            Self::Recurrent { banks, key_dim, .. } => {
                let tables = Chunk::declare_entry() + &Pieces::declare_entry();
                let sizes = format!("const KEY_DIM = {key_dim}u;\n") + &pages(banks, 1, false);
                RecurrentParams::declare_params() + &tables + &sizes + &team + shaders!("recurrent")
            }
            Self::CopyPage { banks } => {
                CopyPageParams::declare_params()
                    + &pages(banks, 4, false)
                    + scalars
                    + shaders!("copy_page")
            }
            Self::Sample { .. } => {
                SampleParams::declare_params()
                    + &Draw::declare_entry()
                    + shaders!("quads", "sample")
            }
            Self::Stamp => StampParams::declare_params() + scalars + shaders!("stamp"),
            Self::Stream => StreamParams::declare_params() + shaders!("quads", "stream"),
        };
        let threads = format!("const THREADS = {}u;\n", self.threads());
        threads + &declare_constants() + &declare_choices() + shaders!("common") + &own
    }
}

impl Keys {
    fn source(self, is_coherent: bool) -> String {
        let (chunks, slots) = (self.chunks, self.chunks.next_power_of_two());
        let storage = match self.pages {
            Some((KvType::F16, banks)) => {
                pages(banks, 4, is_coherent) + shaders!("attention/kv_pages", "attention/kv_f16")
            }
            Some((_, banks)) => {
                pages(banks, 1, is_coherent) + shaders!("attention/kv_pages", "attention/kv_q8")
            }
            None => shaders!("attention/kv_rows").into(),
        };
        [Heads::declare_entry(), Span::declare_entry(), Queries::declare_entry()].concat()
            + &AttentionParams::declare_params()
            + &format!("const CHUNKS = {chunks}u;\nconst CHUNK_SLOTS = {slots}u;\n")
            + shaders!("attention/heads")
            + &storage
    }
}

/// All that reads matrices of these layouts.
fn matrices(layouts @ [first, second]: [Layout; 2]) -> String {
    let mut source = Format::declare_struct("Format", "") + shaders!("quads", "products/matrix");
    for dtype in DType::ALL {
        source += &format!("const DTYPE_{dtype:?} = {}u;\n", dtype as u32);
    }
    if !first.is_float() {
        source += shaders!("products/quantised");
    }
    for (index, (layout, name)) in layouts.into_iter().zip(["first", "second"]).enumerate() {
        let (decode, shader) = match layout.packing() {
            Packing::Floats => ("decode_floats", shaders!("products/floats")),
            Packing::Planes => ("decode_planes", shaders!("products/planes")),
            Packing::FileBlocks => ("decode_file_blocks", shaders!("products/file_blocks")),
        };
        if index == 0 || first.packing() != second.packing() {
            source += shader;
        }
        let format = name.to_uppercase();
        source += &layout.format().declare_value(&format);
        source += &format!(
            "fn decode_{name}(block: u32, run: u32, lane: u32) -> Weights {{ return {decode}({format}, block, run, lane); }}\n"
        );
    }
    let flags = [
        ("HAS_SECOND", first != second),
        ("HAS_HALVES", first.has_halves() || second.has_halves()),
        ("HAS_MINS", first.has_mins() || second.has_mins()),
    ];
    source + &flags.map(|(name, value)| format!("const {name} = {value};\n")).concat()
}

/// `page_load` and `page_save`, of so many words at a time, over a pool that is spread over `banks`.
fn pages(banks: u32, words: u32, is_coherent: bool) -> String {
    let coherent = if is_coherent { "@coherent" } else { "" };
    let cell = if words == 1 { "u32".into() } else { format!("vec{words}<u32>") };
    let page = if banks == 1 { "page" } else { "page % p.bank_pages" };
    let [mut source, mut load, mut save] = [const { String::new() }; 3];
    for bank in 0..banks {
        source += &format!(
            "@group(1) @binding({bank}) {coherent} var<storage, read_write> bank{bank}: array<{cell}>;\n"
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

#[cfg(test)]
mod tests {
    use naga::back::{hlsl, msl};
    use naga::valid::{ValidationFlags, Validator};

    use super::{Kernel::*, *};
    use crate::device::WORKGROUP_BYTES;
    use crate::ops::MAX_HEAD_DIM;

    /// The other tests reach only one driver, which does not mind how much workgroup memory a kernel takes.
    #[test]
    fn every_kernel_translates_for_metal_and_directx_and_fits_the_least_workgroup_memory() {
        let banks = 2;
        let mut kernels = vec![Kernel::Map, Rotate, Norm, MatchParts, Stamp, Stream];
        kernels.extend([Experts("choose"), Sample { threads: 256 }, CopyPage { banks }]);
        kernels.push(Recurrent { banks, key_dim: 128, entry: "scan" });
        for pages in [None, Some((KvType::F16, banks)), Some((KvType::Q8_0, banks))] {
            let keys = Keys { chunks: MAX_HEAD_DIM / CHUNK, pages };
            kernels.extend([Attention(keys, "attend"), Blocks(keys, "choose_blocks")]);
        }
        for dtypes in [[DType::BF16, DType::FP8], [DType::Q5K, DType::IQ2S]] {
            let layouts = dtypes.map(Layout::of);
            kernels.extend([Shape::Few, Shape::Many].map(|shape| Product(layouts, shape)));
            kernels.push(Embed(layouts[1]));
        }
        for (kernel, subgroup_lanes) in kernels.iter().flat_map(|k| [(k, None), (k, Some(32))]) {
            println!("{kernel:?}");
            let source = kernel.source(subgroup_lanes, false);
            let module = naga::front::wgsl::parse_str(&source)
                .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)));
            let shared = msl::supported_capabilities() & hlsl::supported_capabilities();
            let mut validator = Validator::new(ValidationFlags::all(), shared);
            let info = validator
                .validate(&module)
                .unwrap_or_else(|error| panic!("{}", error.emit_to_string(&source)));

            let globals = module.global_variables.iter().map(|(_, global)| global);
            let in_workgroup = globals.filter(|it| it.space == naga::AddressSpace::WorkGroup);
            let bytes = in_workgroup.map(|it| module.types[it.ty].inner.size(module.to_ctx()));
            assert!(bytes.map(|it| it.next_multiple_of(16)).sum::<u32>() <= WORKGROUP_BYTES);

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
