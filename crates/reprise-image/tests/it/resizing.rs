//! Resizing and cropping.

use reprise_image::{Filter, Pixels};
use serde::Deserialize;

use crate::{cases, fixture, sha256, size};

/// A file, the sizes that it is given one after the other, and what torchvision makes of that.
#[derive(Debug, Deserialize)]
struct Resize {
    name: String,
    filter: String,
    sizes: Vec<[usize; 2]>,
    sha256: String,
}

#[test]
fn resizing_gives_the_bytes_that_torchvision_gives() {
    for case in cases::<Resize>("resizes.jsonl") {
        let filter = match case.filter.as_str() {
            "bilinear" => Filter::Bilinear,
            "bicubic" => Filter::Bicubic,
            "lanczos" => Filter::Lanczos,
            other => panic!("no filter is called {other}"),
        };
        let mut pixels = Pixels::decode(&fixture(&case.name)).unwrap();
        for &sides in &case.sizes {
            pixels = pixels.resized(size(sides), filter);
            assert_eq!(pixels.size(), size(sides));
        }
        assert_eq!(sha256(&pixels), case.sha256, "{case:?}");
    }
}

fn counting() -> Pixels {
    Pixels::from_rgb(size([3, 4]), (0..36).collect()).unwrap()
}

#[test]
fn a_crop_keeps_its_rectangle() {
    let expected = Pixels::from_rgb(size([2, 2]), (21..27).chain(30..36).collect()).unwrap();
    assert_eq!(counting().cropped(1, 2, size([2, 2])), expected);
    assert_eq!(counting().cropped(0, 0, size([3, 4])), counting());
}

#[test]
#[should_panic(expected = "cannot crop")]
fn a_crop_cannot_reach_outside() {
    counting().cropped(0, 3, size([1, 2]));
}
