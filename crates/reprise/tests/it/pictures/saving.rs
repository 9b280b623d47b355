//! The mmproj file that is written beside a quantised model.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use reprise_formats::{Checkpoint, DType, Sizing, Vision, VisionConfig};
use reprise_image::Filter;
use tempfile::TempDir;

use super::faithful::error;
use super::gguf::{Gguf, Stored};
use super::*;

const OUT: &str = "out.gguf";
const MMPROJ: &str = "mmproj-for-out.gguf";

fn quantiser<'a>(source: &Path) -> Loader<'a> {
    Model::loader(format!("{}:Q4_0", source.display())).threads(1)
}

pub fn saved(source: &Path) -> TempDir {
    let folder = TempDir::new().unwrap();
    quantiser(source).save(folder.path().join(OUT)).unwrap();
    folder
}

pub fn config(model: &Path, mmproj: Option<&Path>) -> VisionConfig {
    let vision = Vision::open(model, &Checkpoint::open(model).unwrap(), mmproj);
    VisionConfig { has_planar_patches: true, ..vision.unwrap().unwrap().config }
}

fn encoder_of(model: &Path) -> Option<PathBuf> {
    try_load(model).unwrap().info().vision_encoder.clone()
}

fn names_in(folder: &Path) -> Vec<String> {
    let names =
        fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    with(Vec::from_iter(names), |names| names.sort())
}

/// The file in `folder` against that of llama.cpp's converter for the fixture `name`.
pub fn assert_is_as_the_converters(folder: &Path, name: &str) {
    let converted = |file| Gguf::read(fixture(&format!("vision/{name}/{file}")));
    let (mut ours, mut theirs) = (Gguf::read(folder.join(MMPROJ)), converted("mmproj-model.gguf"));
    for Gguf { keys, tensors } in [&mut ours, &mut theirs] {
        // llama.cpp takes either key for the projector.
        let projector = keys.remove("clip.vision.projector_type");
        keys.extend(projector.map(|it| ("clip.projector_type".into(), it)));
        let others = ["general.name", "size_label", "file_type", "audio", "reprise."];
        keys.retain(|key, _| !others.iter().any(|it| key.contains(it)));
        tensors.retain(|name, _| !name.starts_with("mm.a."));
    }
    assert_eq!(ours.keys, theirs.keys, "{name}");
    if name == "mistral3" {
        // llama.cpp requires this, although its converter left it out. `[IMG_BREAK]` is token 321.
        let row = ours.tensors.remove("v.token_embd.img_break").unwrap();
        let embeddings = converted("model.gguf").tensors["token_embd.weight"].values();
        assert!(row.shape == [64] && row.dtype == DType::F32);
        assert_eq!(row.values(), embeddings[321 * 64..][..64]);
    }
    assert_eq!(
        Vec::from_iter(ours.tensors.keys()),
        Vec::from_iter(theirs.tensors.keys()),
        "{name}"
    );
    for ((tensor, ours), theirs) in ours.tensors.iter().zip(theirs.tensors.values()) {
        assert_eq!(ours.shape, theirs.shape, "{name}: {tensor}");
        let is_transposed = name == "gemma3" && tensor == "mm.input_projection.weight";
        let allowed = match theirs.shape[..] {
            _ if theirs.dtype == DType::F32 => &[DType::F32][..],
            [_, _, _, _] => &[DType::F32, DType::F16],
            _ if tensor.contains("patch_embd") => &[DType::BF16, DType::F16],
            [_, cols] if cols % 32 == 0 && !is_transposed => &[DType::Q8_0],
            _ => &[DType::F16],
        };
        assert!(allowed.contains(&ours.dtype), "{name}: {tensor} is {}", ours.dtype);
        for (ours_block, block) in ours.values().chunks(32).zip(theirs.values().chunks(32)) {
            // Q8_0 has 127 steps up to a block's largest value, and its scale is rounded too.
            let largest = block.iter().fold(0.0, |most, it| it.abs().max(most));
            let bound = if ours.dtype == DType::Q8_0 { largest / 220.0 } else { 0.0 };
            let is_near = ours_block.iter().zip(block).all(|(a, b)| (a - b).abs() <= bound);
            assert!(is_near, "{name}: {tensor}");
        }
    }
}

#[test]
fn every_family_gets_the_converters_file_in_8_bits_from_either_format() {
    for (name, file) in SEEING.iter().flat_map(|name| ["", "/model.gguf"].map(|it| (*name, it))) {
        let source = fixture(&format!("vision/{name}{file}"));
        let folder = saved(&source);
        let [out, mmproj] = [OUT, MMPROJ].map(|it| folder.path().join(it));
        assert_eq!(encoder_of(&out), Some(mmproj.clone()));
        assert_eq!(config(&out, None), config(&source, None), "{name}{file}");
        // This file is copied, and so lacks the row that the comparison looks for.
        if (name, file) != ("mistral3", "/model.gguf") {
            assert_is_as_the_converters(folder.path(), name);
        }
        if name.starts_with("qwen3_vl") {
            let key = format!("{}.n_deepstack_layers", name.replace('_', ""));
            let converted = Gguf::read(fixture(&format!("vision/{name}/model.gguf")));
            assert_eq!(Gguf::read(&out).keys[&key], converted.keys[&key]);
        }
    }
}

#[test]
fn only_the_rounding_of_its_matrices_moves_the_logits() {
    for name in SEEING {
        let mmproj = saved(&fixture(&format!("vision/{name}")));
        let (mmproj, converted) =
            (mmproj.path().join(MMPROJ), fixture(&format!("vision/{name}/mmproj-model.gguf")));
        let (ours, theirs) = (Gguf::read(&mmproj), Gguf::read(converted));
        let error_with = |matrix: &dyn Fn(&str, &Stored) -> Stored| {
            let mut file = ours.clone();
            for (name, tensor) in file.tensors.iter_mut().filter(|(_, it)| it.dtype == DType::Q8_0)
            {
                *tensor = matrix(name, tensor);
            }
            file.write(&mmproj);
            error(&loader(name).mmproj(&mmproj).load().unwrap(), name)
        };
        let exact = error_with(&|name, _| theirs.tensors[name].clone());
        let rounded = error_with(&|_, own| {
            let bytes = own.values().into_iter().flat_map(f32::to_le_bytes).collect();
            Stored { dtype: DType::F32, bytes, ..own.clone() }
        });
        // The kernels for Q8_0 round their inputs too, by as much again.
        let run = error_with(&|_, own| own.clone());
        assert!(exact < 0.02 && run < 3.0 * rounded, "{name}: {exact}, {rounded}, {run}");
    }
}

#[test]
fn a_folders_settings_survive_where_llama_cpp_has_no_key_for_them() {
    for (name, file, pointer, value) in [
        (
            "idefics3",
            "preprocessor_config.json",
            "",
            json!({"do_image_splitting": false, "resample": 2}),
        ),
        (
            "qwen3_vl",
            "config.json",
            "/vision_config",
            json!({"rope_theta": 77, "hidden_act": "gelu"}),
        ),
        ("gemma4", "processor_config.json", "/image_processor", json!({"max_soft_tokens": 70})),
        ("gemma4", "config.json", "/text_config", json!({"use_bidirectional_attention": "vision"})),
        (
            "mistral3",
            "config.json",
            "/vision_config",
            json!({"rope_theta": 77, "_name_or_path": "/home/me"}),
        ),
    ] {
        let source = Folder::copy_of(&format!("vision/{name}"));
        let usual = config(&source.path(""), None);
        source.edit(file, |json| {
            let object = json.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
            object.extend(value.as_object().unwrap().clone());
        });
        let (own, folder) = (config(&source.path(""), None), saved(&source.path("")));
        assert_ne!(own, usual);
        assert_eq!(config(&folder.path().join(OUT), None), own, "{name}");
        let kept = &Gguf::read(folder.path().join(MMPROJ)).keys["reprise.vision"];
        assert!(!String::from_utf8_lossy(kept).contains("/home/me"));
    }
}

/// The file was written from the first case above. It must never be written again.
#[test]
fn the_first_version_of_the_file_still_opens_and_a_later_one_is_refused() {
    let (model, stored) = (fixture("vision/idefics3/model.gguf"), fixture("version-1.mmproj"));
    let VisionConfig { sizing, filter, .. } = config(&model, Some(&stored));
    assert_eq!(sizing, Sizing::Tiles { side: 32, longest_edge: 96, splits: false });
    assert_eq!(filter, Filter::Bilinear);
    alone(&Model::loader(&model).mmproj(&stored).load().unwrap(), &question("wide.png", "Hm?"));

    for (key, value) in [("reprise.version", json!(2)), ("reprise.vision", json!("{}"))] {
        let folder = TempDir::new().unwrap();
        with(Gguf::read(&stored), |file| file.set(key, &value)).write(folder.path().join(MMPROJ));
        assert_refused(Model::loader(&model).mmproj(folder.path().join(MMPROJ)).load(), &[key]);
    }
}

#[test]
fn whatever_the_output_is_called_its_encoder_is_its_own_and_no_other_models() {
    let (folder, source) = (TempDir::new().unwrap(), fixture("vision/idefics3"));
    let names = [
        "model.gguf",
        "F16.gguf",
        "m",
        "m.gguf",
        "m.bin",
        ".m.gguf",
        "a-model-b.gguf",
        "mmproj.gguf",
        "é ü.GGUF",
    ];
    for name in names {
        quantiser(&source).save(folder.path().join(name)).unwrap();
    }
    for name in names {
        let own = folder.path().join(format!("mmproj-for-{name}"));
        assert_eq!(encoder_of(&folder.path().join(name)), Some(own));
    }
    for other in ["m-big.gguf", "for-m.gguf", "other.gguf"] {
        fs::copy(source.join("model.gguf"), folder.path().join(other)).unwrap();
        assert_eq!(encoder_of(&folder.path().join(other)), None);
    }
}

#[test]
fn the_encoder_may_be_named_or_left_out_and_only_a_named_one_must_work() {
    let (source, folder) = (Folder::copy_of("vision/gemma3"), TempDir::new().unwrap());
    let (model, out, eyes) =
        (source.path("model.gguf"), folder.path().join(OUT), source.path("eyes"));
    fs::copy(source.path("mmproj-model.gguf"), &eyes).unwrap();
    source.edit_bytes("mmproj-model.gguf", |it| it.truncate(9000));
    assert_refused(
        quantiser(&model).mmproj(source.path("mmproj-model.gguf")).save(&out),
        &["cut off"],
    );
    assert!(names_in(folder.path()).is_empty());
    // The encoder of the model that is replaced must not pass for the new one's.
    for blind in
        [quantiser(&model), quantiser(&source.path("")).no_mmproj(), quantiser(&fixture("llama"))]
    {
        quantiser(&model).mmproj(&eyes).save(&out).unwrap();
        assert_eq!(names_in(folder.path()), [MMPROJ, OUT]);
        blind.save(&out).unwrap();
        assert_eq!(names_in(folder.path()), [OUT]);
    }
}

#[test]
fn no_file_of_the_source_is_replaced() {
    let source = Folder::copy_of("vision/idefics3");
    quantiser(&source.path("model.gguf")).save(source.path(OUT)).unwrap();
    let (model, before) = (source.path("model.gguf"), names_in(&source.path("")));
    for (loader, out) in [
        (quantiser(&model), "mmproj-model.gguf"),
        (quantiser(&model).no_mmproj(), "mmproj-model.gguf"),
        (quantiser(&model).mmproj(source.path(MMPROJ)), OUT),
        (quantiser(&source.path("")), "preprocessor_config.json"),
    ] {
        assert_refused(loader.save(source.path(out)), &["one of the model's own files"]);
    }
    assert_eq!(names_in(&source.path("")), before);
}

#[test]
fn an_mmproj_file_is_replaced_or_removed_only_with_the_model_that_it_was_written_for() {
    let source = fixture("vision/idefics3");
    let (orphan, foreign) = (saved(&source), saved(&source));
    fs::remove_file(orphan.path().join(OUT)).unwrap();
    fs::copy(source.join("mmproj-model.gguf"), foreign.path().join(MMPROJ)).unwrap();
    for folder in [orphan.path(), foreign.path()] {
        let contents = || (names_in(folder), fs::read(folder.join(MMPROJ)).unwrap());
        let before = contents();
        for model in [fixture("vision/gemma3"), fixture("llama"), fixture("absent")] {
            assert_refused(quantiser(&model).save(folder.join(OUT)), &[MMPROJ, "move it"]);
        }
        assert!(contents() == before);
    }
}

#[test]
fn a_cancel_during_either_file_leaves_both_as_they_were() {
    let folder = saved(&fixture("vision/gemma3"));
    let contents = || [OUT, MMPROJ].map(|it| fs::read(folder.path().join(it)).unwrap());
    let before = contents();
    for is_in_encoder in [true, false] {
        let flag = Arc::new(AtomicBool::new(false));
        let loader =
            quantiser(&fixture("vision/idefics3")).cancel_on(flag.clone()).on_progress(|it| {
                flag.fetch_or(
                    it.file.contains("vision encoder") == is_in_encoder,
                    Ordering::Relaxed,
                );
            });
        assert!(matches!(loader.save(folder.path().join(OUT)), Err(reprise::Error::Cancelled)));
        assert!(contents() == before && names_in(folder.path()) == [MMPROJ, OUT]);
    }
}
