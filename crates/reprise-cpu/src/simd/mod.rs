//! Sixteen lanes, on every instruction set.
//!
//! Kernels are written once against [`Simd`]. Each of its operations is exact or correctly rounded, so
//! every implementation gives the same bits. Everything between [`Isa::run`] and these operations must be
//! `#[inline(always)]`, or it is compiled without the instruction set.

/// Runs `$kernel` with `$features` enabled, which `$set` must prove. As a method of the kernel, the code is
/// compiled with the kernel's module, and so side by side with other modules'.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! run_with {
    ($features:literal, $set:expr, $kernel:expr) => {{
        trait Enabled: Kernel {
            unsafe fn enabled(self, s: impl Simd);
        }
        impl<K: Kernel> Enabled for K {
            #[target_feature(enable = $features)]
            unsafe fn enabled(self, s: impl Simd) {
                self.run(s);
            }
        }
        // SAFETY: only detection makes a set.
        unsafe { $kernel.enabled($set) }
    }};
}

/// A loop of up to eight turns, written out: the compiler keeps long bodies rolled, and with them shifts
/// and offsets that could be constants.
macro_rules! unrolled {
    (for $index:ident in 0..$count:expr => $body:block) => {
        unrolled!(@ $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (for $index:ident in 0..$count:expr, at most 2 => $body:block) => {
        unrolled!(@ $index, $count, $body, 0 1)
    };
    (@ $index:ident, $count:expr, $body:block, $($value:literal)*) => {$(
        if const { $value < $count } {
            let $index: usize = $value;
            $body
        }
    )*};
}
pub(crate) use unrolled;

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod isa;
#[cfg(target_arch = "aarch64")]
mod neon;
mod scalar;

#[cfg(target_arch = "x86_64")]
pub use amx::Amx;
pub use isa::Isa;

/// Lanes in a vector, which is also the rows in a panel of weights.
pub const LANES: usize = 16;

/// The most panels that any instruction set takes side by side.
pub const MAX_PANELS: usize = 2;

/// See [`Simd::load_fp8`].
pub const FP8_UNIT: f32 = 256.0;

/// A vector of f32 in memory.
pub type Floats = [f32; LANES];
/// A vector of f16 or bf16 in memory.
pub type Halves = [u16; LANES];
/// A vector of 32-bit words in memory.
pub type Words = [u32; LANES];

/// Code that runs on whichever instruction set is at hand.
pub trait Kernel {
    /// Whether it uses the integer dot products or [`Simd::SIGNS`]. Instruction sets that differ only in those
    /// share one compiled copy of every other kernel.
    #[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
    const USES_DOTS: bool = false;

    fn run<S: Simd>(self, s: S);
}

/// How an instruction set multiplies signed codes with signed inputs. x86 wants one side unsigned.
pub enum Signs {
    /// As they are.
    Plain,
    /// With the codes raised by 128.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Raised,
    /// The same, where two neighbouring products must fit 16 bits together. They do if their inputs have opposite
    /// signs. So in a pair with like signs the second input is negated, and its code inverted.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Opposed,
}

/// Proof that an instruction set is present, and its operations.
pub trait Simd: Copy {
    /// Sixteen f32.
    type F: Copy;
    /// Sixteen 32-bit words.
    type I: Copy;

    const SIGNS: Signs;
    /// Whether [`Self::dot`] sums in 32 bits, so that [`Self::dot_end`] has nothing to do.
    const HAS_WIDE_SUMS: bool = !matches!(Self::SIGNS, Signs::Opposed);
    /// Tokens in the tile of a quantised product, whose sums must fit in registers: 1, 4 or 6.
    const TOKENS: usize;
    /// Panels that a tile takes side by side. Where the registers hold two, each input that is loaded serves both.
    const PANELS: usize = 1;
    /// Whether it has [`Self::matrix_dot`]. Then its [`Signs`] are plain, and all its sums are i32.
    const HAS_MATRIX_DOT: bool = false;

    fn splat(self, value: f32) -> Self::F;
    fn load(self, values: &Floats) -> Self::F;
    fn load_f16(self, values: &Halves) -> Self::F;
    fn load_bf16(self, values: &Halves) -> Self::F;
    fn load_i8(self, values: &[i8; LANES]) -> Self::F;
    /// FP8 over [`FP8_UNIT`], which is what its bits come to as the upper ones of an f16.
    fn load_fp8(self, values: &[u8; LANES]) -> Self::F;
    fn floats(self, a: Self::F) -> Floats;
    fn halves(self, a: Self::F) -> Halves;

    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`, rounded once.
    fn fma(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// `if a > b { a } else { b }`.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// `if a < b { a } else { b }`.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;

    /// Lane `i` takes lane `i ^ distance`, for a distance of 1, 2, 4 or 8.
    fn swap(self, a: Self::F, distance: usize) -> Self::F;

    fn splat_word(self, word: u32) -> Self::I;
    fn load_words(self, words: &Words) -> Self::I;
    fn words(self, a: Self::I) -> Words;
    /// The lanes, which fit them, as bytes.
    fn bytes(self, a: Self::I) -> [i8; LANES];
    fn add_words(self, a: Self::I, b: Self::I) -> Self::I;
    fn and(self, a: Self::I, b: Self::I) -> Self::I;
    fn or(self, a: Self::I, b: Self::I) -> Self::I;
    fn xor(self, a: Self::I, b: Self::I) -> Self::I;
    fn shl(self, a: Self::I, bits: u32) -> Self::I;
    fn shr(self, a: Self::I, bits: u32) -> Self::I;
    fn shr_signed(self, a: Self::I, bits: u32) -> Self::I;
    /// Replaces each byte, which is below 16, with that entry of `table`.
    fn look_up(self, table: [i8; 16], a: Self::I) -> Self::I;
    /// An entry for each lane. The table's length is a power of two, and cuts the indices short.
    #[inline(always)]
    fn gather<const N: usize>(self, table: &'static [u32; N], indices: [usize; LANES]) -> Self::I {
        let mut words = [0; LANES];
        for (word, index) in words.iter_mut().zip(indices) {
            *word = table[index % N];
        }
        self.load_words(&words)
    }
    /// The same with one instruction, where that is faster. The indices lie end to end, with `BITS` each.
    #[inline(always)]
    fn gather_at_once<const BITS: usize, const N: usize>(
        self,
        _table: &'static [u32; N],
        _indices: &[[u8; BITS]; 2],
    ) -> Option<Self::I> {
        None
    }
    /// Turns eight words of each row into eight vectors, with a row in each lane.
    #[inline(always)]
    fn transpose(self, rows: [&[u8; 32]; LANES]) -> [Self::I; 8] {
        let column = |i: usize| rows.map(|row| u32::from_le_bytes(row.as_chunks().0[i]));
        std::array::from_fn(|i| self.load_words(&column(i)))
    }
    /// Adds bytes, and wraps.
    fn add_bytes(self, a: Self::I, b: Self::I) -> Self::I;
    /// Replaces each signed byte with the third of the range that it lies in: 0 below -42, 2 above 42, and else 1.
    fn thirds(self, a: Self::I) -> Self::I;

    /// To the nearest integer, ties to even.
    fn round(self, a: Self::F) -> Self::I;
    fn to_float(self, a: Self::I) -> Self::F;
    fn reinterpret(self, a: Self::I) -> Self::F;

    /// Begins a sum of `(code - bias) * input` in each lane. `compensation` holds minus the totals of the inputs that
    /// will meet bytes 0 and 1 of a lane, and bytes 2 and 3. Either half of the result must fit 16 bits.
    fn dot_start(self, bias: i16, compensation: [i16; 2]) -> Self::I;
    /// Adds the products of each lane's four codes, all below 128, with four signed inputs.
    fn dot(self, sum: Self::I, codes: Self::I, inputs: u32) -> Self::I;
    /// The finished sums, as i32.
    fn dot_end(self, sum: Self::I) -> Self::I;

    /// As [`Self::dot`], but to sums that are i32 already, and for codes of eight bits as [`Self::SIGNS`] says.
    fn wide_dot(self, sum: Self::I, codes: Self::I, inputs: u32) -> Self::I;

    /// Puts a run's quads of codes in the order that [`Self::matrix_dot`] takes. Each half keeps to itself.
    #[inline(always)]
    fn arrange(self, codes: [Self::I; 8]) -> [Self::I; 8] {
        codes
    }
    /// Adds a whole tile's products at once, for sets with matrix instructions such as i8mm. `codes` are
    /// four or eight arranged quads of each panel, and `inputs` as many quads of each token.
    fn matrix_dot<const P: usize, const T: usize>(
        self,
        _sums: &mut [[Self::I; P]; T],
        _codes: &[[Self::I; P]],
        _inputs: [&[u32]; T],
    ) {
        unreachable!("this instruction set has no matrix instructions")
    }

    /// Hints that `address`, which may be anywhere, will be read soon.
    fn prefetch(self, address: *const u8);

    /// The sum of the lanes in every lane, by one fixed tree.
    #[inline(always)]
    fn sum_lanes(self, mut a: Self::F) -> Self::F {
        for distance in [8, 4, 2, 1] {
            a = self.add(a, self.swap(a, distance));
        }
        a
    }

    /// The largest lane in every lane.
    #[inline(always)]
    fn max_lane(self, mut a: Self::F) -> Self::F {
        for distance in [8, 4, 2, 1] {
            a = self.max(a, self.swap(a, distance));
        }
        a
    }

    /// `e^x` to about one part in 10^7: exactly 0 below -87.7, and level above 88.
    #[inline(always)]
    fn exp(self, x: Self::F) -> Self::F {
        self.exp_of_parts(
            self.exp_parts(self.min(self.max(x, self.splat(-88.0)), self.splat(88.0))),
        )
    }

    /// The first half of [`Self::exp`], for an `x` within ±88: a small `r` and a power of two, with `e^x = e^r * power`.
    #[inline(always)]
    fn exp_parts(self, x: Self::F) -> [Self::F; 2] {
        // ln 2 in two parts, the first so short that its product with `n` is exact.
        const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        let exponent = self.round(self.mul(x, self.splat(std::f32::consts::LOG2_E)));
        let n = self.to_float(exponent);
        let r = self.fma(n, self.splat(-LN_2[1]), self.fma(n, self.splat(-LN_2[0]), x));
        [r, self.reinterpret(self.shl(self.add_words(exponent, self.splat_word(127)), 23))]
    }

    #[inline(always)]
    fn exp_of_parts(self, [r, power]: [Self::F; 2]) -> Self::F {
        let mut series = self.splat(1.0 / 720.0);
        for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = self.fma(series, r, self.splat(coefficient));
        }
        self.mul(series, power)
    }
}
