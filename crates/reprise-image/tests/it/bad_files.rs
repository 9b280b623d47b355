//! Files that are cut off, damaged, too large or of another kind.

use reprise_image::{Error, MAX_BYTES, MAX_PIXELS, Pixels, media_type, size_of_file};

use crate::{fixture, pictures, size};

/// The message for a file whose header is enough to refuse it.
fn refusal(file: &[u8]) -> String {
    let message = size_of_file(file).unwrap_err().to_string();
    assert_eq!(Pixels::decode(file).unwrap_err().to_string(), message);
    message
}

/// Decodes a file that may be bad. A panic in a decoder is caught, so it shows only in the message.
fn decode(file: &[u8]) -> Result<Pixels, Error> {
    let result = Pixels::decode(file);
    match &result {
        Ok(pixels) => assert_eq!(size_of_file(file).unwrap(), pixels.size()),
        Err(error) => assert!(!error.to_string().contains("panicked"), "{file:?}"),
    }
    result
}

/// The fixtures that are quick to decode many times.
fn small_files() -> impl Iterator<Item = (String, Vec<u8>)> {
    pictures()
        .into_iter()
        .filter(|it| it.size[0] * it.size[1] < 1000)
        .map(|it| (it.name.clone(), fixture(&it.name)))
}

#[test]
fn other_formats_are_named() {
    let files: [(&[u8], _, _); 8] = [
        (&fixture("unsupported.avif"), "AVIF", "image/avif"),
        (&fixture("unsupported.tiff"), "TIFF", "image/tiff"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC", "image/heic"),
        (b"\xff\x0a\xfa\x7f", "JPEG XL", "image/jxl"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL", "image/jxl"),
        (b"%PDF-1.7\n", "PDF", "application/pdf"),
        (b"<svg xmlns='http://www.w3.org/2000/svg'/>", "SVG", "image/svg+xml"),
        (b"\xef\xbb\xbf<?xml version='1.0'?>\r\n<svg/>", "SVG", "image/svg+xml"),
    ];
    for (file, name, expected) in files {
        let message =
            format!("is {name}, which is not supported; convert it to PNG, JPEG, WebP, GIF or BMP");
        assert_eq!((refusal(file), media_type(file)), (message, Some(expected)));
    }
}

#[test]
fn what_is_no_picture_is_refused() {
    assert!(refusal(b"").starts_with("is empty"));
    let video = b"\0\0\0\x14ftypisom\0\0\0\0mp41";
    for file in [
        &b"BMW makes cars and motorcycles."[..],
        b"<!DOCTYPE html><svg/>",
        b"RIFF\0\0\0\0WAVE",
        b"\xff",
        video,
    ] {
        assert!(refusal(file).starts_with("is in no known format"));
        assert_eq!(media_type(file), None);
    }
}

#[test]
fn a_file_may_fill_the_limit_on_bytes_but_not_pass_it() {
    let mut file = fixture("one-pixel.png");
    file.resize(MAX_BYTES, 0);
    assert_eq!(Pixels::decode(&file).unwrap().size(), size([1, 1]));
    file.push(0);
    assert!(refusal(&file).starts_with("has 33554433 bytes, and the limit is 33554432 (32 MiB)"));
}

#[test]
fn too_many_pixels_are_refused_from_the_header() {
    let jpeg = |width: u16, height: u16| {
        let mut file = fixture("baseline.jpg");
        let frame = file.windows(2).position(|marker| marker == b"\xff\xc0").unwrap();
        file[frame + 5..][..4]
            .copy_from_slice([height, width].map(u16::to_be_bytes).as_flattened());
        file
    };
    assert_eq!(size_of_file(&jpeg(16384, 8192)).unwrap(), size([16384, 8192]));
    assert!(
        refusal(&jpeg(16384, 8193))
            .starts_with(&format!("has 16384x8193 pixels, and the limit is {MAX_PIXELS}"))
    );
    assert!(refusal(&fixture("too-wide.png")).starts_with("has 65536x1 pixels"));
    // Its pixels have eight bytes each.
    assert!(
        refusal(&fixture("too-deep.png"))
            .starts_with("has 8192x8193 pixels, and the limit is 67108864")
    );

    let mut gif = fixture("interlaced.gif");
    gif[6..10].fill(0xff);
    assert!(refusal(&gif).starts_with("has 65535x65535 pixels"));
}

#[test]
fn a_gif_frame_cannot_get_past_the_limit() {
    let mut file = fixture("interlaced.gif");
    let frame = file.windows(9).position(|it| it == b",\0\0\0\0\x15\0\x13\0").unwrap();
    file[frame + 5..][..4].fill(0xff);
    assert!(decode(&file).unwrap_err().to_string().contains("too large"));
}

/// A cut may lose only what is not needed, such as a later frame.
#[test]
fn a_cut_never_changes_the_pixels_in_silence() {
    for (name, file) in small_files() {
        let whole = Pixels::decode(&file).unwrap();
        for length in 0..file.len() {
            assert!(
                decode(&file[..length]).ok().is_none_or(|pixels| pixels == whole),
                "{name} cut to {length}"
            );
        }
    }
}

#[test]
fn a_cut_is_named() {
    for name in ["baseline.jpg", "progressive.jpg", "rgb.png", "lossy.webp", "rgb.bmp"] {
        let file = fixture(name);
        let error = decode(&file[..file.len() - 30]).unwrap_err();
        assert!(matches!(error, Error::Truncated), "{name} {error}");
    }
    // `image` passes on only the words of the GIF decoder's error.
    assert!(
        decode(&fixture("interlaced.gif")[..100])
            .unwrap_err()
            .to_string()
            .contains("Unexpected End of File")
    );
}

#[test]
fn damage_among_the_pixels_is_found() {
    for name in ["baseline.jpg", "progressive.jpg", "restarts.jpg", "rgb.png"] {
        let mut file = fixture(name);
        // The file still ends as it should.
        file.drain(file.len() - 50..file.len() - 20);
        assert!(decode(&file).is_err(), "{name}");
    }
}

#[test]
fn no_mutation_panics() {
    let mut state = 1_u64;
    let mut below = |bound: usize| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize % bound
    };
    let (mut decoded, mut refused) = (0, 0);
    for (_, original) in small_files() {
        for _ in 0..300 {
            let mut file = original.clone();
            for _ in 0..=below(3) {
                let at = below(file.len());
                match below(5) {
                    0 => file[at] ^= 1 << below(8),
                    1 => file[at] = [0, 0x7f, 0x80, 0xff][below(4)],
                    2 => file[at] = below(256) as u8,
                    3 => file.insert(at, below(256) as u8),
                    _ => _ = file.remove(at),
                }
            }
            // A larger picture would only be slower.
            if size_of_file(&file).is_ok_and(|size| size.width * size.height > 1 << 18) {
                continue;
            }
            match decode(&file) {
                Ok(_) => decoded += 1,
                Err(_) => refused += 1,
            }
        }
    }
    assert!(decoded > 1000 && refused > 1000, "{decoded} were decoded and {refused} refused");
}
