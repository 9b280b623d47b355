//! What is written, and how the writing ends.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::Path;
use std::{fs, io};

use reprise_formats::{Checkpoint, DType};
use reprise_quantize::{Error, Scheme, is_source, quantize};

use crate::generated::{Generated, SMALL};
use crate::{bytes, fixture, quantized};

/// The quantised file is the same model, with each tensor as near as its type allows.
fn check_round_trip(source: &Path, scheme: Scheme) {
    let folder = quantized(source, scheme);
    let [before, after] = [source, folder.path()].map(|path| Checkpoint::open(path).unwrap());
    assert_eq!(before.tensors().count(), after.tensors().count(), "{source:?}");
    for tensor in before.tensors() {
        let written = after.tensor(tensor.name(), tensor.shape()).unwrap();
        let bound = match written.dtype() {
            DType::Q4_0 | DType::Q4K => 0.11,
            DType::Q5_0 | DType::Q5_1 | DType::Q5K => 0.055,
            DType::Q6K => 0.02,
            DType::Q8_0 => 0.007,
            DType::F16 => 0.0005,
            _ => 0.0,
        };
        let (values, read) = (tensor.to_f32().unwrap(), written.to_f32().unwrap());
        let missed: f32 = values.iter().zip(read).map(|(a, b)| (a - b).powi(2)).sum();
        let error = (missed / values.iter().map(|it| it * it).sum::<f32>()).sqrt();
        assert!(error <= bound, "{source:?} as {scheme}: {} is off by {error}", tensor.name());
    }
}

#[test]
fn every_scheme_reads_back() {
    let model = SMALL.write();
    for scheme in Scheme::ALL {
        check_round_trip(model.path(), scheme);
    }
}

#[test]
fn every_family_reads_back() {
    let folders = fs::read_dir(fixture("")).unwrap().map(|entry| entry.unwrap().path());
    let mut models: Vec<_> = folders.filter(|path| path.join("config.json").exists()).collect();
    models.sort();
    assert!(models.len() >= 16);
    for (model, &scheme) in models.iter().zip(Scheme::ALL.iter().cycle()) {
        // GGUF has DeltaNet's heads in another order, so only another GGUF file has the same tensors.
        let is_reordered =
            ["qwen3_5", "qwen3_5_moe", "qwen4_exp"].iter().any(|name| model.ends_with(name));
        check_round_trip(&model.join(if is_reordered { "model.gguf" } else { "" }), scheme);
    }
    check_round_trip(&fixture("gpt_oss/model.gguf"), Scheme::Q5_K_M);
    check_round_trip(&fixture("llama-yarn/model-00002-of-00003.gguf"), Scheme::Q4_K_M);
}

#[test]
fn threads_change_nothing() {
    let model = SMALL.write();
    let [one, others @ ..] =
        [1, 0, 3, usize::MAX].map(|n| bytes(model.path(), Scheme::Q4_K_M, n).unwrap());
    assert!(others.iter().all(|other| *other == one));
}

#[test]
fn progress_rises_to_the_size_of_the_file() {
    let (mut file, mut calls) = (Vec::new(), Vec::new());
    let mut progress = |done, total| calls.push((done, total));
    quantize(&fixture("llama-yarn"), Scheme::Q4_0, &mut file, 2, &mut progress).unwrap();
    let size = file.len() as u64;
    assert!(calls.len() > 20 && calls.is_sorted() && calls.iter().all(|call| call.1 == size));
    assert_eq!(calls.last(), Some(&(size, size)));
}

#[test]
fn progress_can_stop_the_work() {
    let (mut file, mut calls) = (Vec::new(), Vec::new());
    let mut progress = |done, _| {
        calls.push(done);
        if calls.len() == 3 {
            resume_unwind(Box::new("stop"));
        }
    };
    let run = || quantize(&fixture("gemma3"), Scheme::Q8_0, &mut file, 4, &mut progress);
    assert_eq!(catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast_ref(), Some(&"stop"));
    assert_eq!(file.len() as u64, calls[2]);
}

#[test]
fn a_full_disk_is_an_error() {
    let mut room = [0; 60_000];
    let result = quantize(&fixture("llama"), Scheme::Q8_0, &mut &mut room[..], 4, &mut |_, _| ());
    assert!(matches!(result, Err(Error::Write(cause)) if cause.kind() == io::ErrorKind::WriteZero));
}

#[test]
fn only_unquantised_models_are_sources() {
    for name in ["llama", "llama/model.gguf", "gpt_oss", "gpt_oss/model.gguf"] {
        assert!(is_source(&fixture(name)).unwrap(), "{name}");
    }
    let own = quantized(&fixture("gpt_oss"), Scheme::Q8_0);
    for path in [&fixture("llama-linear/model.gguf"), own.path()] {
        assert!(!is_source(path).unwrap());
        let message = bytes(path, Scheme::Q4_0, 1).unwrap_err().to_string();
        assert!(message.contains("already quantised (it has Q8_0 tensors)"), "{message}");
    }
    assert!(matches!(is_source(&fixture("rope.jsonl")), Err(Error::Source(_))));
}

#[test]
fn weights_that_cannot_be_stored_are_named() {
    for (tensor, value, words) in [
        ("lm_head", f32::NAN, "output.weight holds NaN in row 1099"),
        ("model.norm", f32::NEG_INFINITY, "output_norm.weight holds -inf in row 0"),
        ("model.layers.0.mlp.up_proj", 7e4, "blk.0.ffn_up.weight holds 7e4 in row 255"),
    ] {
        let model = Generated { flaw: Some((tensor, value)), ..SMALL }.write();
        let message = bytes(model.path(), Scheme::Q4_0, 3).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}
