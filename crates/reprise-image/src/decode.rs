//! Reads a file's header and checks the limits, and only then decodes its pixels.

use std::io::Cursor;
use std::panic::{self, UnwindSafe};

use image::codecs::bmp::BmpDecoder;
use image::codecs::gif::GifDecoder;
use image::codecs::png::PngDecoder;
use image::codecs::webp::WebPDecoder;
use image::metadata::Orientation;
use image::{ImageDecoder, ImageResult, Limits, RgbImage};

use crate::format::Format;
use crate::jpeg::Jpeg;
use crate::{Error, MAX_BYTES, MAX_PIXELS, MAX_SIDE, Pixels, Size, exif, rgb};

/// Room for a PNG's text and colour profile, which are compressed and could otherwise grow without bound.
const MAX_METADATA: u64 = 64 << 20;

/// The size that [`Pixels::decode`] would give, from the header alone, with the limits checked. Damage that lies
/// beyond the header is not found.
pub fn size_of_file(file: &[u8]) -> Result<Size, Error> {
    catching_panics(|| {
        Header::read(file).map(|header| exif::upright_size(header.size, header.orientation))
    })
}

pub fn pixels(file: &[u8]) -> Result<Pixels, Error> {
    catching_panics(|| {
        let Header { size, orientation, decoder } = Header::read(file)?;
        let stored = RgbImage::from_raw(size.width as u32, size.height as u32, decoder.rgb()?);
        stored
            .map(|picture| exif::upright(picture, orientation).into_raw())
            .and_then(|bytes| Pixels::from_rgb(exif::upright_size(size, orientation), bytes))
            .ok_or_else(|| Error::Damaged("its pixels do not match its header".into()))
    })
}

/// The decoders are not ours, and a bug in one must fail only the request that met it.
fn catching_panics<T>(work: impl FnOnce() -> Result<T, Error> + UnwindSafe) -> Result<T, Error> {
    panic::catch_unwind(work).unwrap_or_else(|_| Err(Error::Damaged("the decoder panicked".into())))
}

/// What a file says before its pixels. It is within the limits.
struct Header<'a> {
    /// The size as stored, before any turn.
    size: Size,
    orientation: Orientation,
    decoder: Decoder<'a>,
}

impl<'a> Header<'a> {
    fn read(file: &'a [u8]) -> Result<Self, Error> {
        match file.len() {
            0 => return Err(Error::Empty),
            length if length > MAX_BYTES => return Err(Error::TooManyBytes(length)),
            _ => {}
        }
        let reader = Cursor::new(file);
        match Format::of(file).ok_or(Error::Unknown)? {
            Format::Png => Self::of_image(
                PngDecoder::with_limits(reader, limits(MAX_METADATA)),
                exif::in_png(file)?,
            ),
            Format::Jpeg => Self::of_jpeg(Jpeg::open(file)?),
            Format::WebP => Self::of_image(WebPDecoder::new(reader), exif::in_webp(file)?),
            Format::Gif => Self::of_image(GifDecoder::new(reader), None),
            Format::Bmp => Self::of_image(BmpDecoder::new(reader), None),
            Format::Unsupported { name, .. } => Err(Error::UnsupportedFormat(name)),
        }
    }

    fn of_jpeg(jpeg: Jpeg<'a>) -> Result<Self, Error> {
        let size = checked(jpeg.size(), MAX_PIXELS)?;
        Ok(Self {
            size,
            orientation: exif::orientation(jpeg.exif()),
            decoder: Decoder::Jpeg(Box::new(jpeg)),
        })
    }

    fn of_image(
        decoder: ImageResult<impl ImageDecoder + 'a>,
        exif: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let decoder = decoder.map_err(Error::from_image)?;
        let (width, height) = decoder.dimensions();
        let limit = MAX_PIXELS * 4 / u64::from(decoder.color_type().bytes_per_pixel().max(4));
        let size = checked(Size { width: width as usize, height: height as usize }, limit)?;
        Ok(Self {
            size,
            orientation: exif::orientation(exif),
            decoder: Decoder::Image(Box::new(decoder)),
        })
    }
}

enum Decoder<'a> {
    Jpeg(Box<Jpeg<'a>>),
    Image(Box<dyn ImageDecoder + 'a>),
}

impl Decoder<'_> {
    fn rgb(self) -> Result<Vec<u8>, Error> {
        match self {
            Self::Jpeg(mut jpeg) => jpeg.rgb(),
            Self::Image(mut decoder) => {
                let (colour, length) = (decoder.color_type(), decoder.total_bytes());
                // A GIF's frame states its own size, which the header's check has not seen.
                decoder.set_limits(limits(length)).map_err(Error::from_image)?;
                let mut samples = vec![0; length as usize];
                decoder.read_image(&mut samples).map_err(Error::from_image)?;
                Ok(rgb::from_samples(samples, colour))
            }
        }
    }
}

fn checked(size: Size, limit: u64) -> Result<Size, Error> {
    let Size { width, height } = size;
    if width == 0 || height == 0 {
        Err(Error::Damaged(format!("its header gives a size of {width}x{height}")))
    } else if width.max(height) > MAX_SIDE || width as u64 * height as u64 > limit {
        Err(Error::TooManyPixels { width, height, limit })
    } else {
        Ok(size)
    }
}

/// Limits what a decoder allocates for itself.
fn limits(bytes: u64) -> Limits {
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(bytes);
    limits
}
