//! Tells a file's format from its first bytes. `image` has a guess of its own, but it does not know HEIC, JPEG XL, SVG
//! or PDF, and takes any text that starts with "BM" for a picture.

/// The formats that we decode, and those that people often send instead.
#[derive(Clone, Copy)]
pub enum Format {
    Png,
    Jpeg,
    WebP,
    Gif,
    Bmp,
    Unsupported { name: &'static str, media_type: &'static str },
}

/// The media type that the bytes really have, such as "image/png". It also knows HEIC, AVIF, TIFF, SVG, PDF and
/// JPEG XL, which cannot be decoded.
pub fn media_type(file: &[u8]) -> Option<&'static str> {
    Some(match Format::of(file)? {
        Format::Png => "image/png",
        Format::Jpeg => "image/jpeg",
        Format::WebP => "image/webp",
        Format::Gif => "image/gif",
        Format::Bmp => "image/bmp",
        Format::Unsupported { media_type, .. } => media_type,
    })
}

impl Format {
    pub fn of(file: &[u8]) -> Option<Self> {
        let at =
            |offset: usize, magic: &[u8]| file.get(offset..offset + magic.len()) == Some(magic);
        let unsupported = |name, media_type| Some(Self::Unsupported { name, media_type });
        if at(0, b"\x89PNG\r\n\x1a\n") {
            Some(Self::Png)
        } else if at(0, b"\xff\xd8\xff") {
            Some(Self::Jpeg)
        } else if at(0, b"RIFF") && at(8, b"WEBP") {
            Some(Self::WebP)
        } else if at(0, b"GIF87a") || at(0, b"GIF89a") {
            Some(Self::Gif)
        } else if at(0, b"BM") && at(15, &[0; 3]) {
            // The zeros are the high bytes of the header's length.
            Some(Self::Bmp)
        } else if has_brand(file, &[b"avif", b"avis"]) {
            unsupported("AVIF", "image/avif")
        } else if has_brand(file, &[b"heic", b"heix", b"hevc", b"mif1", b"msf1"]) {
            // AVIF files have the last two brands as well, so they are looked for first.
            unsupported("HEIC", "image/heic")
        } else if at(0, b"II*\0") || at(0, b"MM\0*") || at(0, b"II+\0") || at(0, b"MM\0+") {
            unsupported("TIFF", "image/tiff")
        } else if at(0, b"\xff\x0a") || at(0, b"\0\0\0\x0cJXL ") {
            unsupported("JPEG XL", "image/jxl")
        } else if at(0, b"%PDF-") {
            unsupported("PDF", "application/pdf")
        } else if is_svg(file) {
            unsupported("SVG", "image/svg+xml")
        } else {
            None
        }
    }
}

/// Whether the file starts with an ISO `ftyp` box that lists one of these brands.
fn has_brand(file: &[u8], brands: &[&[u8; 4]]) -> bool {
    let [length, [b'f', b't', b'y', b'p'], rest @ ..] = file.as_chunks().0 else { return false };
    let listed = (u32::from_be_bytes(*length) as usize / 4).saturating_sub(2);
    rest.iter().take(listed).any(|brand| brands.contains(&brand))
}

fn is_svg(file: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&file[..file.len().min(4096)]);
    let start = start.trim_start_matches('\u{feff}').trim_start();
    // A web page may hold an `<svg>` too, but it starts otherwise.
    ["<svg", "<?xml", "<!--", "<!DOCTYPE svg"].iter().any(|it| start.starts_with(it))
        && start.contains("<svg")
}
