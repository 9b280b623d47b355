//! Quantised products of many tokens on AMX, with the same results as in [`super::quantised`].
//!
//! The matrix unit takes each run's integer sums, while the vector units scale those of the run before. Only the
//! unpacking is compiled for each type.

use std::arch::asm;
use std::marker::PhantomData;
use std::mem::{MaybeUninit, offset_of};

use super::blocks::Block;
use super::inputs::{ANCHOR, Input, RUN};
use super::quantised::Product;
use crate::simd::{Amx, Floats, Kernel, LANES, Simd, Words, unrolled};

/// Tokens in a tile. With two panels, their totals just fit the vector registers.
const TOKENS: usize = 12;
/// Fewer tokens do not pay for the unpacking.
pub const MIN_TOKENS: usize = 3 * TOKENS;
/// Runs that are unpacked at a time. They stay in the first-level cache.
const STRETCH: usize = 8;

/// Scaling sets the pace. With a minimum or a second scale in each run, the vector kernels are as fast.
pub const fn suits<B: Block>() -> bool {
    B::SCALES == 1 && !B::HAS_MIN
}

pub fn multiply<B: Block>(amx: Amx, Product { panels, inputs, out }: Product<'_, B>) {
    out.fill([0.0; LANES]);
    let (unit, out) = (MatrixUnit::new(amx), out.as_chunks_mut::<2>().0);
    let (tokens, len, blocks) = (out.len(), panels[0].len(), STRETCH / B::RUNS);
    // The next two panels follow these, and are prefetched meanwhile.
    let mut ahead = panels[1].as_ptr_range().end.cast();
    let pace = (2 * size_of::<B>() / B::RUNS).div_ceil(tokens.div_ceil(TOKENS));
    let mut room = [MaybeUninit::uninit(); STRETCH];
    for start in (0..len).step_by(blocks) {
        let end = len.min(start + blocks);
        let room = &mut room[..(end - start) * B::RUNS];
        amx.run(Unpack { panels: panels.map(|panel| &panel[start..end]), room });
        // SAFETY: `Unpack` wrote them.
        let runs = unsafe { room.assume_init_ref() };
        let mut add_tile = |first: usize, totals: &mut _| {
            let inputs = &inputs[start * B::RUNS * tokens + first..];
            unit.add(runs, inputs, tokens, totals, (&mut ahead, pace));
        };
        // Tokens that fill no tile join some from the one before, whose totals are then thrown away.
        let last = *out.last_chunk().expect("there are enough tokens");
        let (tiles, rest) = out.as_chunks_mut();
        for (index, totals) in tiles.iter_mut().enumerate() {
            add_tile(index * TOKENS, totals);
        }
        if !rest.is_empty() {
            let mut totals = last;
            add_tile(tokens - TOKENS, &mut totals);
            rest.copy_from_slice(&totals[TOKENS - rest.len()..]);
        }
    }
}

/// One run of a panel, with its codes as signed bytes.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Unpacked {
    codes: [Words; 8],
    scale: Floats,
    /// Takes [`ANCHOR`] out of a scaled sum.
    offset: Floats,
}

struct Unpack<'a, B> {
    panels: [&'a [B]; 2],
    /// `[run][panel]`.
    room: &'a mut [MaybeUninit<[Unpacked; 2]>],
}

impl<B: Block> Kernel for Unpack<'_, B> {
    #[inline(always)]
    fn run<S: Simd>(self, s: S) {
        let unbias = s.splat_word(u32::from_le_bytes([-B::BIAS as u8; 4]));
        for (index, room) in self.room.iter_mut().enumerate() {
            let room: &mut [MaybeUninit<Unpacked>; 2] = room.as_mut();
            for p in 0..2 {
                let (block, run) = (&self.panels[p][index / B::RUNS], index % B::RUNS);
                let (mut codes, scale) = ([[0; LANES]; 8], block.scale(s, run, 0));
                unrolled!(for quad in 0..8 => {
                    codes[quad] = s.words(s.add_bytes(block.codes(s, run, quad), unbias));
                });
                let offset = s.floats(s.mul(scale, s.splat(-ANCHOR)));
                room[p].write(Unpacked { codes, scale: s.floats(scale), offset });
            }
        }
    }
}

/// This thread's matrix registers: `tmm0` to `tmm3` for sums, `tmm4` and `tmm5` for inputs, and the others for codes.
struct MatrixUnit(PhantomData<*mut ()>);

/// The matrix unit is slower on rows that straddle two cache lines.
#[repr(align(64))]
struct Aligned<T>(T);

/// What every sum starts from.
static ANCHORS: Aligned<Words> = Aligned([ANCHOR.to_bits(); LANES]);

impl MatrixUnit {
    fn new(_: Amx) -> Self {
        let (sums, inputs, codes) = ((TOKENS, 4 * LANES), (TOKENS, RUN), (RUN / 4, 4 * LANES));
        let shapes = [sums, sums, sums, sums, inputs, inputs, codes, codes];
        let mut config = [0_u8; 64];
        config[0] = 1;
        for (register, (rows, row_bytes)) in shapes.into_iter().enumerate() {
            (config[48 + register], config[16 + 2 * register]) = (rows as u8, row_bytes as u8);
        }
        // SAFETY: `Amx` proves that the instruction is present, and the shapes are within its limits.
        unsafe { asm!("ldtilecfg [{}]", in(reg) &config, options(nostack, readonly)) };
        Self(PhantomData)
    }

    /// Adds the runs' products to a tile's totals. Its inputs for one run lie `stride` before those for the next. With
    /// each run it prefetches 256 bytes at `ahead`, and moves that on by `pace`.
    ///
    /// Rust has no stable intrinsics for AMX, and each needless load or spill shows in the time. So it is assembly.
    fn add<I: Input>(
        &self,
        runs: &[[Unpacked; 2]],
        inputs: &[I],
        stride: usize,
        totals: &mut [[Floats; 2]; TOKENS],
        (ahead, pace): (&mut *const u8, usize),
    ) {
        assert!(!runs.is_empty() && inputs.len() >= (runs.len() - 1) * stride + TOKENS);
        // `[slot][panel][token]`.
        let mut sums = MaybeUninit::<Aligned<[[[Words; TOKENS]; 2]; 2]>>::uninit();
        // SAFETY: `self` proves that the instructions are present. They read the runs and the inputs that the
        // assertion covers, and write only `sums` and `totals`.
        unsafe {
            asm!(
                include_str!("amx.s"),
                run = inout(reg) runs.as_ptr() => _,
                left = inout(reg) runs.len() => _,
                inputs = inout(reg) inputs.as_ptr() => _,
                next_inputs = inout(reg) inputs.as_ptr() => _,
                stride = in(reg) stride * size_of::<I>(),
                input_size = in(reg) size_of::<I>(),
                row = in(reg) size_of::<Words>(),
                zero = in(reg) 0_usize,
                anchors = in(reg) &ANCHORS.0,
                sums = in(reg) &raw mut sums,
                totals = in(reg) totals,
                ahead = inout(reg) *ahead,
                pace = in(reg) pace,
                PANEL = const size_of::<Unpacked>(),
                SCALE = const offset_of!(Unpacked, scale),
                OFFSET = const offset_of!(Unpacked, offset),
                TILE = const size_of::<[Words; TOKENS]>(),
                INPUT = const size_of::<I>(),
                INPUT_SCALE = const I::SCALE_OFFSET,
                out("zmm0") _, out("zmm1") _, out("zmm2") _, out("zmm3") _, out("zmm4") _, out("zmm5") _,
                out("zmm6") _, out("zmm7") _, out("zmm8") _, out("zmm9") _, out("zmm10") _, out("zmm11") _,
                out("zmm12") _, out("zmm13") _, out("zmm14") _, out("zmm15") _, out("zmm16") _, out("zmm17") _,
                out("zmm18") _, out("zmm19") _, out("zmm20") _, out("zmm21") _, out("zmm22") _, out("zmm23") _,
                out("zmm24") _, out("zmm25") _, out("zmm26") _, out("zmm27") _, out("zmm28") _, out("zmm29") _,
                options(nostack),
            );
        }
    }
}

impl Drop for MatrixUnit {
    /// Registers that are in use make every switch of threads save 8 KiB more.
    fn drop(&mut self) {
        // SAFETY: `self` proves that the instruction is present.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) };
    }
}
