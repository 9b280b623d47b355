//! Files as people have them.

use reprise_image::{Pixels, media_type, size_of_file};

use crate::{fixture, pictures, sha256, size};

/// JPEG and lossy WebP need no tolerance, because their decoders round as libjpeg-turbo and libwebp do. The hashes
/// thus also show that the pixels are the same on every machine.
#[test]
fn every_file_gives_the_pixels_that_pillow_gives() {
    for picture in pictures() {
        let name = &picture.name;
        let pixels =
            Pixels::decode(&fixture(name)).unwrap_or_else(|error| panic!("{name} {error}"));
        assert_eq!(
            (pixels.size(), sha256(&pixels)),
            (size(picture.size), picture.sha256),
            "{name}"
        );
    }
}

#[test]
fn the_header_gives_the_media_type_and_the_upright_size() {
    for picture in pictures() {
        let file = fixture(&picture.name);
        assert_eq!(media_type(&file), Some(picture.media_type.as_str()), "{}", picture.name);
        assert_eq!(size_of_file(&file).unwrap(), size(picture.size), "{}", picture.name);
    }
}

#[test]
fn raw_pixels_must_fill_their_size() {
    assert_eq!(
        Pixels::from_rgb(size([2, 1]), vec![1, 2, 3, 4, 5, 6]).unwrap().bytes(),
        [1, 2, 3, 4, 5, 6]
    );
    for (sides, length) in
        [([2, 1], 5), ([2, 1], 7), ([0, 1], 0), ([1, 0], 0), ([usize::MAX, usize::MAX], 3)]
    {
        assert_eq!(Pixels::from_rgb(size(sides), vec![0; length]), None);
    }
}
