use reprise_formats::DType::{self, *};

use super::{LIMIT, encode};

/// Each type's relative RMS error when ggml encodes [`noise`] as it is, with outliers, and shifted by 1; rounded up.
const ORACLE: [(DType, [f32; 3]); 7] = [
    (Q4_0, [0.0829, 0.1578, 0.0541]),
    (Q5_0, [0.041, 0.086, 0.0269]),
    (Q5_1, [0.0372, 0.0514, 0.0103]),
    (Q8_0, [0.0052, 0.0109, 0.0035]),
    (Q4K, [0.0692, 0.0963, 0.0265]),
    (Q5K, [0.0352, 0.0479, 0.0131]),
    (Q6K, [0.0171, 0.0314, 0.0115]),
];

/// Bell-shaped values within ±1.
fn noise() -> Vec<f32> {
    let mut state = 1_u64;
    let value = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state.to_le_bytes()[4..].iter().map(|&byte| f32::from(byte) - 127.5).sum::<f32>() / 512.0
    };
    (0..1 << 14).map(value).collect()
}

fn changed(change: impl Fn(usize, f32) -> f32) -> Vec<f32> {
    noise().into_iter().enumerate().map(|(i, value)| change(i, value)).collect()
}

fn decoded(dtype: DType, values: &[f32]) -> Vec<f32> {
    let mut decoded = vec![0.0; values.len()];
    dtype.decode(&encode(dtype, values), &mut decoded);
    decoded
}

fn error(dtype: DType, values: &[f32]) -> f32 {
    let missed = decoded(dtype, values).into_iter().zip(values).map(|(a, b)| (a - b).powi(2));
    (missed.sum::<f32>() / values.iter().map(|value| value * value).sum::<f32>()).sqrt()
}

#[test]
fn errors_are_no_larger_than_ggmls() {
    let outliers = changed(|i, value| if i % 101 == 0 { value * 16.0 } else { value });
    let cases = [noise(), outliers, changed(|_, value| value + 1.0)];
    for (dtype, bounds) in ORACLE {
        for (case, (values, bound)) in cases.iter().zip(bounds).enumerate() {
            let error = error(dtype, values);
            assert!(error <= bound, "{dtype}, case {case}: {error} is above {bound}");
        }
    }
}

#[test]
fn the_size_of_the_weights_does_not_matter() {
    for (dtype, [bound, ..]) in ORACLE {
        for scale in [1.0 / 256.0, LIMIT] {
            let error = error(dtype, &changed(|_, value| value * scale));
            assert!(error <= bound * 1.05, "{dtype} times {scale}: {error}");
        }
    }
}

#[test]
fn zeros_stay_zero_and_tiny_values_tiny() {
    for (dtype, _) in ORACLE {
        for scale in [0.0, 1e-44, 1e-38, 1e-20, 1e-14, 1e-9, 1e-7, 1e-5] {
            let values = decoded(dtype, &changed(|_, value| value * scale));
            assert!(values.iter().all(|it| it.abs() <= 2.0 * scale), "{dtype} times {scale}");
        }
        let sparse = decoded(dtype, &changed(|i, value| if i % 96 < 32 { 0.0 } else { value }));
        assert!(sparse.chunks(32).step_by(3).all(|group| group == [0.0; 32]), "{dtype}");
    }
}

#[test]
fn constants_and_extremes_are_kept() {
    for (dtype, _) in ORACLE {
        for size in [0.01, -0.01, 3.0, LIMIT, -LIMIT] {
            assert!(error(dtype, &[size; 256]) < 0.005, "{dtype}: all {size}");
            let lone = changed(|i, _| if i % 256 == 77 { size } else { 0.0 });
            assert!(error(dtype, &lone) < 0.02, "{dtype}: one {size}");
            let signs = changed(|_, value| size * value.signum());
            assert!(error(dtype, &signs) < 0.1, "{dtype}: ±{size}");
        }
    }
}

fn hash(types: &[DType]) -> u64 {
    let bytes = types.iter().flat_map(|&dtype| encode(dtype, &noise()));
    bytes.fold(0, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3))
}

/// The hash is that of ggml's bytes. The noise has few distinct values, so many of them lie between two codes.
#[test]
fn short_blocks_equal_ggmls() {
    assert_eq!(hash(&[Q4_0, Q5_0, Q5_1, Q8_0]), 9853456048821287675);
}

/// Files are cached under [`VERSION`](crate::VERSION), and must be the same on every machine.
#[test]
fn k_quants_change_only_with_the_version() {
    assert_eq!((crate::VERSION, hash(&[Q4K, Q5K, Q6K])), (1, 13015841689837466639));
}
