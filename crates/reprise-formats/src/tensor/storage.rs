//! Where a tensor's bytes come from.

use std::ops::Range;
use std::sync::Arc;

use crate::file::ModelFile;
use crate::{DType, Error};

/// The bytes of a storage from `start` on.
#[derive(Clone)]
pub(super) struct View {
    pub storage: Arc<Storage>,
    pub start: usize,
}

impl View {
    pub fn new(storage: Storage) -> Self {
        Self { storage: storage.into(), start: 0 }
    }

    pub fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<(), Error> {
        self.storage.read(self.start + offset, out)
    }

    /// Calls `visit` with each part of a file that these `bytes` are made from.
    pub fn visit(&self, bytes: Range<usize>, visit: &mut dyn FnMut(&Arc<ModelFile>, Range<u64>)) {
        self.storage.visit(self.start + bytes.start..self.start + bytes.end, visit);
    }
}

/// All but the first two rearrange what is stored, through a buffer of at most twice the size that is asked for.
pub(super) enum Storage {
    File {
        file: Arc<ModelFile>,
        offset: u64,
    },
    Memory(Vec<u8>),
    /// Every other run of `run` bytes, from the first or the second.
    Alternate {
        whole: View,
        run: usize,
        phase: usize,
    },
    /// Each part's bytes in turn, with the offset at which they end.
    Joined(Vec<(View, usize)>),
    /// Each row, so many times.
    Repeated {
        rows: View,
        row_bytes: usize,
        times: usize,
    },
    /// The columns of a matrix whose type has no blocks.
    Transposed {
        matrix: View,
        dtype: DType,
        rows: usize,
        cols: usize,
    },
    /// MXFP4 as safetensors holds it: exponents apart, and neighbouring values in one byte.
    Mxfp4 {
        nibbles: Box<Storage>,
        exponents: Box<Storage>,
    },
}

impl Storage {
    fn visit(
        &self,
        Range { start, end }: Range<usize>,
        visit: &mut dyn FnMut(&Arc<ModelFile>, Range<u64>),
    ) {
        match self {
            Self::File { file, offset } => visit(file, offset + start as u64..offset + end as u64),
            Self::Memory(_) => {}
            Self::Alternate { whole, run, .. } => {
                whole.visit(start / run * 2 * run..end.div_ceil(*run) * 2 * run, visit)
            }
            Self::Joined(parts) => {
                let mut begin = 0;
                for (view, part_end) in parts {
                    if start < *part_end && begin < end {
                        view.visit(start.saturating_sub(begin)..end.min(*part_end) - begin, visit);
                    }
                    begin = *part_end;
                }
            }
            Self::Repeated { rows, times, .. } => {
                rows.visit(start / times..end.div_ceil(*times), visit)
            }
            Self::Transposed { matrix, dtype, rows, cols } => {
                matrix.visit(0..rows * cols * dtype.block_bytes(), visit)
            }
            Self::Mxfp4 { nibbles, exponents } => {
                let [start, end] = [start, end].map(|it| it / DType::MXFP4.block_bytes());
                nibbles.visit(16 * start..16 * end, visit);
                exponents.visit(start..end, visit);
            }
        }
    }

    /// `start` and the length are whole rows.
    fn read(&self, start: usize, out: &mut [u8]) -> Result<(), Error> {
        match self {
            _ if out.is_empty() => Ok(()),
            Self::File { file, offset } => file.read_values(offset + start as u64, out),
            Self::Memory(bytes) => {
                out.copy_from_slice(&bytes[start..][..out.len()]);
                Ok(())
            }
            Self::Alternate { whole, run, phase } => {
                read_alternate(whole, *run, *phase, start, out)
            }
            Self::Joined(parts) => read_joined(parts, start, out),
            Self::Repeated { rows, row_bytes, times } => {
                read_repeated(rows, *row_bytes, *times, start, out)
            }
            Self::Transposed { matrix, dtype, rows, cols } => {
                read_columns(matrix, dtype.block_bytes(), *rows, *cols, start, out)
            }
            Self::Mxfp4 { nibbles, exponents } => read_mxfp4(nibbles, exponents, start, out),
        }
    }
}

fn read_alternate(
    whole: &View,
    run: usize,
    phase: usize,
    start: usize,
    out: &mut [u8],
) -> Result<(), Error> {
    let place = |byte: usize| byte + (byte / run + phase) * run;
    let (head, rest) = out.split_at_mut((run - start % run).min(out.len()));
    let (runs, tail) = rest.split_at_mut(rest.len() / run * run);
    whole.read_at(place(start), head)?;
    let mut both = vec![0; (2 * runs.len()).saturating_sub(run)];
    whole.read_at(place(start + head.len()), &mut both)?;
    for (ours, pair) in runs.chunks_exact_mut(run).zip(both.chunks(2 * run)) {
        ours.copy_from_slice(&pair[..run]);
    }
    whole.read_at(place(start + head.len() + runs.len()), tail)
}

fn read_joined(parts: &[(View, usize)], mut start: usize, mut out: &mut [u8]) -> Result<(), Error> {
    for index in parts.partition_point(|(_, end)| *end <= start)..parts.len() {
        let ((view, end), begin) =
            (&parts[index], index.checked_sub(1).map_or(0, |it| parts[it].1));
        let (own, rest) = out.split_at_mut(out.len().min(end - start));
        view.read_at(start - begin, own)?;
        (start, out) = (*end, rest);
    }
    Ok(())
}

fn read_repeated(
    rows: &View,
    row_bytes: usize,
    times: usize,
    start: usize,
    out: &mut [u8],
) -> Result<(), Error> {
    let (first, last) = (start / row_bytes, (start + out.len()) / row_bytes - 1);
    let mut stored = vec![0; (last / times - first / times + 1) * row_bytes];
    rows.read_at(first / times * row_bytes, &mut stored)?;
    for (row, out) in (first..).zip(out.chunks_exact_mut(row_bytes)) {
        out.copy_from_slice(&stored[(row / times - first / times) * row_bytes..][..row_bytes]);
    }
    Ok(())
}

/// `size` is the bytes in one value.
fn read_columns(
    matrix: &View,
    size: usize,
    rows: usize,
    cols: usize,
    start: usize,
    out: &mut [u8],
) -> Result<(), Error> {
    let column_bytes = rows * size;
    let mut band = vec![0; out.len() / column_bytes * size];
    for row in 0..rows {
        matrix.read_at(row * cols * size + start / column_bytes * size, &mut band)?;
        for (column, value) in out.chunks_exact_mut(column_bytes).zip(band.chunks_exact(size)) {
            column[row * size..][..size].copy_from_slice(value);
        }
    }
    Ok(())
}

fn read_mxfp4(
    nibbles: &Storage,
    exponents: &Storage,
    start: usize,
    out: &mut [u8],
) -> Result<(), Error> {
    const BLOCK: usize = DType::MXFP4.block_bytes();
    let (first, blocks) = (start / BLOCK, out.as_chunks_mut::<BLOCK>().0);
    let (mut codes, mut scales) = (vec![[0; 16]; blocks.len()], vec![0; blocks.len()]);
    nibbles.read(first * 16, codes.as_flattened_mut())?;
    exponents.read(first, &mut scales)?;
    for ((block, codes), scale) in blocks.iter_mut().zip(codes).zip(scales) {
        block[0] = scale;
        for i in 0..8 {
            block[1 + 2 * i] = codes[i] & 15 | codes[i + 8] << 4;
            block[2 + 2 * i] = codes[i] >> 4 | codes[i + 8] & 0xf0;
        }
    }
    Ok(())
}
