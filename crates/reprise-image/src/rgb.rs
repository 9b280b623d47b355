//! Turns a decoder's samples into 8-bit RGB, as Pillow does.

use image::ColorType;

pub fn from_samples(mut samples: Vec<u8>, colour: ColorType) -> Vec<u8> {
    if colour.bytes_per_pixel() > colour.channel_count() {
        samples = samples
            .as_chunks()
            .0
            .iter()
            .map(|&sample| (u16::from_ne_bytes(sample) >> 8) as u8)
            .collect();
    }
    match colour.channel_count() {
        1 => map_pixels(&samples, |[grey]| [grey; 3]),
        2 => map_pixels(&samples, |[grey, alpha]| [on_white(grey, alpha); 3]),
        3 => samples,
        _ => map_pixels(&samples, |[red, green, blue, alpha]| {
            [red, green, blue].map(|it| on_white(it, alpha))
        }),
    }
}

fn map_pixels<const CHANNELS: usize>(
    samples: &[u8],
    to_rgb: impl Fn([u8; CHANNELS]) -> [u8; 3],
) -> Vec<u8> {
    samples.as_chunks().0.iter().map(|&pixel| to_rgb(pixel)).collect::<Vec<_>>().into_flattened()
}

/// Rounds to the nearest byte, which agrees with Pillow's `alpha_composite` for every value and alpha.
fn on_white(value: u8, alpha: u8) -> u8 {
    let (value, alpha) = (u16::from(value), u16::from(alpha));
    ((value * alpha + 255 * (255 - alpha) + 127) / 255) as u8
}
