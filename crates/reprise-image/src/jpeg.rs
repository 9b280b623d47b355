//! Decodes JPEG with `zune-jpeg`, the decoder inside `image`. We call it directly for two settings that `image` hides:
//! strict mode, without which a file that is cut off comes out half grey, and the portable code, with which the
//! pixels cannot depend on the CPU.

use std::borrow::Cow;

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::{Error, MAX_SIDE, Size};

/// A file whose headers have been read.
pub struct Jpeg<'a>(JpegDecoder<ZCursor<Cow<'a, [u8]>>>);

impl<'a> Jpeg<'a> {
    pub fn open(file: &'a [u8]) -> Result<Self, Error> {
        let options = DecoderOptions::default()
            .set_max_width(MAX_SIDE)
            .set_max_height(MAX_SIDE)
            .set_use_unsafe(false);
        let mut decoder =
            JpegDecoder::new_with_options(ZCursor::new(without_last_restart(file)), options);
        decoder.decode_headers().map_err(explain)?;
        // Only now, because stray bytes between the headers are common and harm no pixel.
        decoder.set_options(options.set_strict_mode(true));
        Ok(Self(decoder))
    }

    pub fn size(&self) -> Size {
        let (width, height) = self.0.dimensions().unwrap_or_default();
        Size { width, height }
    }

    pub fn exif(&self) -> Option<&[u8]> {
        self.0.exif().map(Vec::as_slice)
    }

    pub fn rgb(&mut self) -> Result<Vec<u8>, Error> {
        self.0.decode().map_err(explain)
    }
}

/// Some encoders put a restart marker after the last block too. It says nothing, but strict mode would refuse it.
fn without_last_restart(file: &[u8]) -> Cow<'_, [u8]> {
    match file {
        [start @ .., 0xff, 0xd0..=0xd7, 0xff, 0xd9] => [start, &[0xff, 0xd9]].concat().into(),
        _ => file.into(),
    }
}

fn explain(error: DecodeErrors) -> Error {
    match error {
        error if error.is_recoverable_eof() => Error::Truncated,
        DecodeErrors::Unsupported(scheme) => Error::UnsupportedFeature(format!("{scheme:?}")),
        error => Error::Damaged(error.to_string().trim().trim_matches(['"', '.']).into()),
    }
}
