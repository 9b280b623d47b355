//! The mixtures of types that a model can be quantised to.

use std::fmt;

use reprise_formats::DType;

/// A mixture of types, with llama.cpp's name and meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(non_camel_case_types, reason = "these are the names that users know")]
pub enum Scheme {
    /// 8.5 bits for each weight.
    Q8_0,
    /// 4.5 bits, with a scale for each 32 weights.
    Q4_0,
    /// 4.5 bits, and 6.6 in the most sensitive tensors.
    Q4_K_M,
    /// 5.5 bits, and 6.6 in the most sensitive tensors.
    Q5_K_M,
    /// 6.6 bits.
    Q6_K,
}

impl Scheme {
    /// Every scheme.
    pub const ALL: [Scheme; 5] = [Self::Q8_0, Self::Q4_0, Self::Q4_K_M, Self::Q5_K_M, Self::Q6_K];

    /// Its name, such as `Q4_K_M`.
    pub const fn name(self) -> &'static str {
        self.facts().0
    }

    /// The scheme of this name, in any case.
    pub fn parse(name: &str) -> Option<Scheme> {
        Self::ALL.into_iter().find(|scheme| scheme.name().eq_ignore_ascii_case(name))
    }

    /// The type of most matrices.
    pub(crate) const fn dtype(self) -> DType {
        self.facts().1
    }

    /// GGUF's `general.file_type`.
    pub(crate) const fn file_type(self) -> u32 {
        self.facts().2
    }

    const fn facts(self) -> (&'static str, DType, u32) {
        match self {
            Self::Q8_0 => ("Q8_0", DType::Q8_0, 7),
            Self::Q4_0 => ("Q4_0", DType::Q4_0, 2),
            Self::Q4_K_M => ("Q4_K_M", DType::Q4K, 15),
            Self::Q5_K_M => ("Q5_K_M", DType::Q5K, 17),
            Self::Q6_K => ("Q6_K", DType::Q6K, 18),
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
