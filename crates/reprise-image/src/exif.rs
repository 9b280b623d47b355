//! Finds a picture's EXIF orientation, and turns the picture upright.
//!
//! We look for the chunk ourselves. `image` misses one that follows a PNG's pixels, as Pillow allows, and
//! allocates whatever length a WebP's chunk claims.

use image::metadata::Orientation;
use image::{RgbImage, imageops};

use crate::{Error, Size};

/// The content of a PNG's `eXIf` chunk. A file that ends early is an error, as it may have lost that chunk.
pub fn in_png(file: &[u8]) -> Result<Option<&[u8]>, Error> {
    let (_signature, mut rest) = split(file, 8)?;
    loop {
        let [length, name, ..] = rest.as_chunks().0 else { return Err(Error::Truncated) };
        let (content, after) = split(&rest[8..], u32::from_be_bytes(*length) as usize)?;
        match name {
            b"eXIf" => return Ok(Some(content)),
            b"IEND" => return Ok(None),
            // A checksum follows the content.
            _ => rest = split(after, 4)?.1,
        }
    }
}

/// The content of a WebP's `EXIF` chunk. A file that ends early is an error here too.
pub fn in_webp(file: &[u8]) -> Result<Option<&[u8]>, Error> {
    let [_, length, ..] = file.as_chunks().0 else { return Err(Error::Truncated) };
    let (riff, _) = split(&file[8..], u32::from_le_bytes(*length) as usize)?;
    let (_, mut rest) = split(riff, b"WEBP".len())?;
    while let [name, length, ..] = rest.as_chunks().0 {
        let (content, after) = split(&rest[8..], u32::from_le_bytes(*length) as usize)?;
        if name == b"EXIF" {
            return Ok(Some(content));
        }
        // Chunks are padded to an even length.
        rest = after.get(content.len() % 2..).unwrap_or_default();
    }
    Ok(None)
}

fn split(bytes: &[u8], at: usize) -> Result<(&[u8], &[u8]), Error> {
    bytes.split_at_checked(at).ok_or(Error::Truncated)
}

/// As in every viewer, EXIF that cannot be read leaves the picture as it is stored.
pub fn orientation(exif: Option<&[u8]>) -> Orientation {
    // Some programs keep JPEG's prefix when they write another format.
    exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))
        .and_then(Orientation::from_exif_chunk)
        .unwrap_or(Orientation::NoTransforms)
}

pub fn upright_size(stored: Size, orientation: Orientation) -> Size {
    use Orientation::*;
    match orientation {
        NoTransforms | FlipHorizontal | FlipVertical | Rotate180 => stored,
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => {
            Size { width: stored.height, height: stored.width }
        }
    }
}

/// `DynamicImage::apply_orientation` does the same, but is not generic, and so would run unoptimised.
pub fn upright(mut picture: RgbImage, orientation: Orientation) -> RgbImage {
    use Orientation::*;
    match orientation {
        NoTransforms | FlipHorizontal => {}
        FlipVertical => imageops::flip_vertical_in_place(&mut picture),
        Rotate180 => imageops::rotate180_in_place(&mut picture),
        Rotate90 | Rotate90FlipH => picture = imageops::rotate90(&picture),
        Rotate270 | Rotate270FlipH => picture = imageops::rotate270(&picture),
    }
    if matches!(orientation, FlipHorizontal | Rotate90FlipH | Rotate270FlipH) {
        imageops::flip_horizontal_in_place(&mut picture);
    }
    picture
}
