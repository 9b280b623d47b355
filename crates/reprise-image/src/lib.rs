//! Internal to reprise: decodes and resizes pictures.
//!
//! A file is known by its content, never by its name. Its pixels are those that transformers would give a model, and
//! they do not depend on the CPU or the system.

mod decode;
mod error;
mod exif;
mod format;
mod jpeg;
mod resize;
mod rgb;
mod weights;

pub use decode::size_of_file;
pub use error::Error;
pub use format::media_type;
pub use weights::Filter;

/// The most bytes in one file.
pub const MAX_BYTES: usize = 32 << 20;

/// The most pixels in one file, which leaves room for a photo of 108 megapixels. A file with more than four bytes to
/// a pixel may have fewer in proportion, so that no decoder's output exceeds 512 MiB. At its peak, decoding takes
/// up to three times that.
pub const MAX_PIXELS: u64 = 1 << 27;

/// The longest side, as in JPEG and GIF. Resizing takes time for each row, however narrow the picture is.
const MAX_SIDE: usize = 65_535;

/// A width and a height in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size {
    /// The number of columns.
    pub width: usize,
    /// The number of rows.
    pub height: usize,
}

/// A picture of at least one pixel, as 8-bit RGB, row after row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pixels {
    size: Size,
    bytes: Vec<u8>,
}

impl Pixels {
    /// Decodes a PNG, JPEG, WebP, GIF or BMP file, turns it as EXIF says, and composites it on white. An animation
    /// gives its first frame. As in Pillow, colour profiles are not applied.
    pub fn decode(file: &[u8]) -> Result<Self, Error> {
        decode::pixels(file)
    }

    /// Returns `None` if a side is 0, or there are not three bytes for each pixel.
    pub fn from_rgb(size: Size, bytes: Vec<u8>) -> Option<Self> {
        let length = size.width.checked_mul(size.height)?.checked_mul(3)?;
        (length > 0 && length == bytes.len()).then_some(Self { size, bytes })
    }

    /// The width and the height.
    pub fn size(&self) -> Size {
        self.size
    }

    /// The red, green and blue of each pixel, from the top left.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Gives the same bytes as torchvision's `resize` of a `uint8` tensor with `antialias=True`.
    ///
    /// # Panics
    ///
    /// If a side of `size` is 0.
    pub fn resized(&self, size: Size, filter: Filter) -> Self {
        assert!(size.width > 0 && size.height > 0, "cannot resize a picture to {size:?}");
        Self { size, bytes: resize::resize(self, size, filter) }
    }

    /// The part of this size that starts at column `left` and row `top`.
    ///
    /// # Panics
    ///
    /// If that part is empty or reaches outside the picture.
    pub fn cropped(&self, left: usize, top: usize, size: Size) -> Self {
        let fits = |start, length, side: usize| (1..=side.saturating_sub(start)).contains(&length);
        assert!(
            fits(left, size.width, self.size.width) && fits(top, size.height, self.size.height),
            "cannot crop {size:?} at ({left}, {top}) from {:?}",
            self.size
        );
        let rows = self.rows().skip(top).take(size.height);
        let parts: Vec<_> = rows.map(|row| &row[3 * left..][..3 * size.width]).collect();
        Self { size, bytes: parts.concat() }
    }

    fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.chunks_exact(3 * self.size.width)
    }
}
