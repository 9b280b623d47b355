//! The codebooks of the IQ types, with a byte for each value and two words for each entry. They lie first among the vectors.

use reprise_formats::DType;
use reprise_formats::codebooks::*;

use crate::kernels::shared::IN_VECTORS;

/// A value of IQ1 is a level plus or minus an eighth. In eighths, the codebook has `8 * level + 8`, and a shader adds 0 or 2.
pub const IQ1_BIAS: usize = 9;
const IQ1_CODES: [i8; 3] =
    [8 * IQ1_S_LEVELS[0] + 8, 8 * IQ1_S_LEVELS[1] + 8, 8 * IQ1_S_LEVELS[2] + 8];

/// Each one's types, its entries, and the values that their nibbles stand for.
static BOOKS: [(&[DType], &[u32], &[i8]); 6] = [
    (&[DType::IQ1S, DType::IQ1M], &IQ1_S, &IQ1_CODES),
    (&[DType::IQ2XXS], &IQ2_XXS, &IQ2_XXS_LEVELS),
    (&[DType::IQ2XS], &IQ2_XS, &IQ2_XS_LEVELS),
    (&[DType::IQ2S], &IQ2_S, &IQ2_S_LEVELS),
    (&[DType::IQ3XXS], &IQ3_XXS, &IQ3_XXS_LEVELS),
    (&[DType::IQ3S], &IQ3_S, &IQ3_S_LEVELS),
];

pub fn words() -> impl Iterator<Item = u32> {
    BOOKS.iter().flat_map(|&(_, entries, levels)| {
        let quad = |nibbles: u32| {
            let level = |byte: u8| levels[usize::from(byte & 15)].cast_unsigned();
            u32::from_le_bytes(nibbles.to_le_bytes().map(level))
        };
        entries.iter().flat_map(move |&entry| [quad(entry), quad(entry >> 4)])
    })
}

pub fn address(dtype: DType) -> Option<usize> {
    let index = BOOKS.iter().position(|book| book.0.contains(&dtype))?;
    Some(IN_VECTORS + BOOKS[..index].iter().map(|book| 2 * book.1.len()).sum::<usize>())
}
