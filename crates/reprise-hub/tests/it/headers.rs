//! Reading the start of a file before its download.

use reprise_hub::{Admit, Error, Query};

use crate::mock::*;

const FILE: &str = "m.gguf";
const MIB: usize = 1 << 20;

/// Checks the first `length` bytes of the file that is offered, and declines it.
fn look(mock: &Mock, length: usize) -> Error {
    let admit: Admit<'_> = &|offer, _, remote| {
        let (size, read_at) = remote(&offer.found.path).unwrap();
        let (mut head, half) = (vec![0; length], length / 2);
        read_at(half as u64, &mut head[half..])?;
        read_at(0, &mut head[..half])?;
        let file = &mock.state().files[FILE];
        assert!(size == file.len() as u64 && file.starts_with(&head));
        Err("seen".into())
    };
    mock.ask(Query { admit, ..Query::new(REPO) }).unwrap_err()
}

#[test]
fn a_long_header_is_read_in_bounded_ranges() {
    let mock = Mock::new(&[]);
    mock.state().files.insert(FILE.into(), contents(FILE).repeat(34_000));
    assert_eq!(look(&mock, 32 * MIB + 10).to_string(), "seen");
    let requests = mock.requests().into_iter().filter(|request| request.to_storage);
    let ranges = Vec::from_iter(requests.map(|request| (request.offset, request.end)));
    assert_eq!(ranges, [(0, Some(32 * MIB)), (32 * MIB, None)]);
    assert_eq!(count_files(&mock.cached("blobs")), 0);
}

#[test]
fn a_header_arrives_over_broken_connections_with_or_without_ranges() {
    for has_ranges in [true, false] {
        let mock = Mock::new(&[FILE]);
        mock.fault(move |request, response| match (request.to_storage, has_ranges) {
            (false, _) => {}
            (true, true) => response.cut = Some(200),
            (true, false) => {
                let cut = Some(request.offset + 200);
                *response = Response { cut, ..Response::new(200, contents(FILE)) };
            }
        });
        assert_eq!(look(&mock, 900).to_string(), "seen");
    }
}

#[test]
fn a_header_that_does_not_arrive_is_not_held_against_the_model() {
    let mock = Mock::new(&[FILE]);
    mock.fault(|request, response| {
        if request.path.contains("/resolve/") {
            *response = Response::new(401, "").with("x-error-code", "GatedRepo");
        }
    });
    assert!(matches!(look(&mock, 10), Error::Gated { .. }));
    assert_says(mock.ask(Query { is_model: &is_model, ..Query::new(REPO) }), "is gated");
}
