//! Why a file gave no picture.

use std::io::ErrorKind;

use image::ImageError;

use crate::{MAX_BYTES, MAX_SIDE};

const FORMATS: &str = "PNG, JPEG, WebP, GIF or BMP";

/// Why a file gave no picture. Each message continues a phrase such as "the picture at messages\[1\].content\[0\] ",
/// and names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum Error {
    #[error("is empty; send the bytes of a {FORMATS} file")]
    Empty,

    #[error("is in no known format; send the bytes of a {FORMATS} file")]
    Unknown,

    #[error("is {0}, which is not supported; convert it to {FORMATS}")]
    UnsupportedFormat(&'static str),

    #[error("uses a rare feature of its format that is not supported ({0}); save it again as PNG")]
    UnsupportedFeature(String),

    #[error("is cut off before its end; send the whole file")]
    Truncated,

    #[error("is damaged ({0}); save it again")]
    Damaged(String),

    #[error(
        "has {0} bytes, and the limit is {MAX_BYTES} ({mib} MiB); scale it down, or save it as JPEG",
        mib = MAX_BYTES >> 20
    )]
    TooManyBytes(usize),

    #[error(
        "has {width}x{height} pixels, and the limit is {limit} in all and {MAX_SIDE} on a side; scale it down"
    )]
    TooManyPixels { width: usize, height: usize, limit: u64 },
}

impl Error {
    /// This is not `From`, so that `image` stays out of the public API.
    pub(crate) fn from_image(error: ImageError) -> Self {
        match error {
            ImageError::IoError(error) if error.kind() == ErrorKind::UnexpectedEof => {
                Self::Truncated
            }
            ImageError::Unsupported(error) => Self::UnsupportedFeature(error.to_string()),
            ImageError::Limits(_) => {
                Self::Damaged("a part of it is too large for the whole".into())
            }
            error => Self::Damaged(error.to_string().trim_end_matches('.').into()),
        }
    }
}
