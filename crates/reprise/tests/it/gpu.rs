//! The GPU back end. These need a GPU, or Mesa's software driver (on Debian, mesa-vulkan-drivers).

use std::sync::Arc;

use reprise::{
    Context, Device, Finish, GenerateOptions, Grammar, KvType, Mirostat, Model, Request, Sampler,
    Sampling, Scratch, Token, Xtc,
};
use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde_json::json;

use crate::exact::sweep;
use crate::faithful::{check_families, check_llamas};
use crate::reuse::four_turns_of;
use crate::support::*;

#[test]
fn llamas_give_transformers_logits() {
    check_llamas(on_gpu);
}

/// A back end does not see the file's format, and a software driver is slow.
#[test]
fn every_family_gives_transformers_logits() {
    check_families(on_gpu, &FAMILIES, &["model.gguf"]);
}

/// Those that have other operations than the tests below reach.
#[test]
fn hybrids_and_latent_attention_give_equal_logits_in_any_steps() {
    for name in ["deepseek_v3", "granite_hybrid", "lfm2_moe", "qwen4_exp"] {
        let (model, text) = (on_gpu(&format!("{name}/model.gguf")), tokens(0, 140));
        let options = with(pool(&model, 1024), |it| it.batch_size = Some(7));
        let mut context = context_with(&model, &options, &text);
        let answer = ids(&generate(&mut context, &exactly(4, seeded(1))));
        assert!(
            logits(&mut context) == logits(&mut fresh(&model, &[text, answer].concat())),
            "{name}"
        );
    }
}

#[test]
fn a_dense_layer_takes_six_dispatches_at_most() {
    // The embedding, the rotations, the final norm, the output head, the sampler and the serial number.
    const BESIDE_LAYERS: u64 = 6;
    for name in ["llama", "llama-linear/model.gguf", "qwen2", "qwen3"] {
        let model = on_gpu(name);
        let (layers, count) = (model.info().layers as u64, || model.dispatches().unwrap());
        let (mut context, before) =
            (context_with(&model, &pool(&model, 512), &tokens(0, 200)), count());
        context.process().unwrap();
        // A prompt needs no head and no sampler. Its last layer drops the rows of three buffers, in two dispatches each,
        // and then attends as in decode.
        assert_eq!(count() - before, 6 * layers + BESIDE_LAYERS - 2 + 7, "{name}");
        let mut generation = context.generate(&exactly(20, seeded(1))).unwrap();
        generation.nth(3).unwrap().unwrap();
        let before = count();
        generation.nth(9).unwrap().unwrap();
        assert_eq!(count() - before, 10 * (6 * layers + BESIDE_LAYERS), "{name}");
    }
}

#[test]
fn logits_are_equal_across_chunks_and_near_the_cpus() {
    for (name, kv, tolerance) in [
        ("llama", KvType::F16, 0.02),
        ("gemma4", KvType::F16, 0.02),
        ("qwen3_5", KvType::F16, 0.02),
        // These round values to 8 bits, where the least difference can make a whole step.
        ("llama", KvType::Q8_0, 0.12),
        ("gpt_oss", KvType::F16, 0.12),
    ] {
        let load = |device| Model::loader(fixture(name)).kv(kv).device(device).load().unwrap();
        let (gpu, cpu) = (load(Device::Gpu(0)), load(Device::Cpu));
        let whole = sweep(&gpu, None);
        assert!(sweep(&gpu, Some(7)) == whole, "{name}");
        let pairs = whole.concat().into_iter().zip(sweep(&cpu, None).concat());
        let error = pairs.map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp).unwrap();
        assert!(error < tolerance, "{name} is off by {error}");
    }
}

/// A stream that ends unforeseen has one more step under way, which shows that it was pipelined.
#[test]
fn four_turns_reuse_to_the_token_however_a_pipelined_answer_ends() {
    for name in ["llama", "qwen3_5"] {
        let model = on_gpu(name);
        four_turns_of(&model, 0, |context| generate(context, &exactly(24, seeded(1))));
        four_turns_of(&model, 1, |context| {
            let generation = context.generate(&exactly(100, seeded(1))).unwrap();
            generation.take(24).map(Result::unwrap).collect()
        });
    }
    let model = on_gpu("llama");
    four_turns_of(&model, 1, |context| {
        // A seed whose 24th token has not come before, so that it can be the end token.
        let trial = |seed| {
            (
                seed,
                ids(&generate(&mut fresh(&model, &context.tokens()), &exactly(24, seeded(seed)))),
            )
        };
        let (seed, ids) = (0..).map(trial).find(|(_, ids)| !ids[..23].contains(&ids[23])).unwrap();
        generate(
            context,
            &with(exactly(100, seeded(seed)), |options| options.stop_tokens.push(ids[23])),
        )
    });
}

#[test]
fn a_stop_string_rolls_the_next_step_back() {
    let (model, prompt) = (on_gpu("gemma3"), tokens(0, 30));
    let whole = generate(&mut fresh(&model, &prompt), &exactly(20, seeded(2)));
    let stop = whole[5..].iter().map(Token::text).find(|text| !text.is_empty()).unwrap();
    let options = with(exactly(20, seeded(2)), |options| options.stop.push(stop.into()));
    let mut context = fresh(&model, &prompt);
    let mut generation = context.generate(&options).unwrap();
    let len = 30 + generation.by_ref().count();
    assert_eq!(generation.finish(), Some(Finish::StopString));
    drop(generation);
    assert_eq!((context.usage().processed, context.usage().computed), (len - 1, len as u64));
    assert!(logits(&mut context) == logits(&mut fresh(&model, &context.tokens())));
}

fn settings() -> Vec<Sampling> {
    let changes: [fn(&mut Sampling); 8] = [
        |s| s.temperature = 0.0,
        |s| s.temperature = 1.5,
        |s| (s.top_k, s.temperature) = (5, 3.0),
        |s| s.top_p = 0.7,
        |s| (s.top_k, s.top_p, s.min_p) = (40, 0.9, 0.05),
        |s| (s.min_p, s.repetition_penalty) = (0.2, 1.3),
        |s| (s.typical_p, s.xtc) = (0.8, Some(Xtc::default())),
        |s| s.mirostat = Some(Mirostat::default()),
    ];
    (0..).zip(changes).map(|(seed, change)| with(seeded(seed), change)).collect()
}

#[test]
fn pipelined_batched_and_waited_steps_draw_the_same_as_the_hosts_sampler() {
    let (model, prompt) = (on_gpu("llama"), tokens(0, 9));
    let engine = engine(&model, Default::default());
    let ask =
        |sampling| engine.submit(Request::new(prompt.clone(), exactly(16, sampling))).unwrap();
    // The first five are pipelined together.
    let mut batched: Vec<_> = settings().into_iter().take(5).map(ask).collect();
    batched.reverse();
    for sampling in settings() {
        let answer = |sampling| generate(&mut fresh(&model, &prompt), &exactly(16, sampling));
        let alone = answer(sampling.clone());
        let idle = Arc::new(|_: &mut [f32], _: &[u32]| ());
        assert_eq!(answer(with(sampling.clone(), |s| s.stages.push(idle))), alone);
        assert!(batched.pop().is_none_or(|reply| collect(reply).choices[0] == alone));

        let (mut context, mut sampler) =
            (fresh(&model, &prompt), Sampler::new(&model, &sampling).unwrap());
        for token in ids(&alone) {
            let (logits, history) = (logits(&mut context), context.tokens());
            assert_eq!(sampler.sample(&logits, &history, &mut Scratch::default()).unwrap(), token);
            context.append(&[token]).unwrap();
        }
    }
}

#[test]
fn a_grammar_holds() {
    let options =
        with(GenerateOptions::new(seeded(1)), |o| o.grammar = Some(Grammar::regex("[a-f]{6}")));
    let text = text(&generate(&mut fresh(&on_gpu("llama"), &[3]), &options));
    assert!(text.len() == 6 && text.chars().all(|c| ('a'..='f').contains(&c)), "{text}");
}

#[test]
fn saved_state_serves_only_the_back_end_that_made_it() {
    let (folder, prompt) = (tempfile::tempdir().unwrap(), tokens(0, 40));
    let (path, models) = (folder.path().join("state"), [on_gpu("qwen3_5"), load("qwen3_5")]);
    for (maker, reader, computed) in [(0, 0, 0), (0, 1, 40), (1, 0, 40)] {
        let (mut made, mut read) = (fresh(&models[maker], &prompt), fresh(&models[reader], &[]));
        made.process().unwrap();
        made.save(&path).unwrap();
        read.load(&path).unwrap();
        read.append(&[7]).unwrap();
        assert!(logits(&mut read) == logits(&mut fresh(&models[reader], &read.tokens())));
        assert_eq!(read.usage().computed, computed + 1);
    }
}

#[test]
fn a_file_holds_nothing_of_the_tokens_that_were_rewound() {
    let folder = tempfile::tempdir().unwrap();
    for kv in [KvType::F16, KvType::Q8_0] {
        let model = Model::loader(fixture("llama")).kv(kv).device(Device::Gpu(0)).load().unwrap();
        let file = |secret| {
            let mut context = fresh(&model, &[tokens(0, 19), tokens(secret, 9)].concat());
            context.process().unwrap();
            context.rewind(19).unwrap();
            context.save(folder.path().join("state")).unwrap();
            std::fs::read(folder.path().join("state")).unwrap()
        };
        assert!(file(1) == file(2));
    }
}

#[test]
fn the_logits_of_the_largest_vocabulary_fit_a_small_binding() {
    const VOCAB_SIZE: usize = 1 << 18;
    let folder = Folder::copy_of("llama");
    folder.set("config.json", json!({"vocab_size": VOCAB_SIZE}));
    folder.edit_bytes("model.safetensors", |bytes| {
        let (file, zeros) =
            (SafeTensors::deserialize(bytes).unwrap(), vec![0; VOCAB_SIZE * 96 * 2]);
        let table = TensorView::new(Dtype::BF16, vec![VOCAB_SIZE, 96], &zeros).unwrap();
        let widened = file.iter().map(|(name, tensor)| {
            (name, if tensor.shape()[0] == 320 { table.clone() } else { tensor })
        });
        *bytes = safetensors::serialize(widened, None).unwrap();
    });
    let model = Model::loader(folder.path("")).device(Device::Gpu(0)).threads(1).load().unwrap();
    assert_eq!(logits(&mut fresh(&model, &[1, 2, 3])).len(), VOCAB_SIZE);
}

#[test]
fn what_the_device_cannot_do_is_refused() {
    let model = on_gpu("llama");
    let huge = with(pool(&model, 64), |options| options.cache_size = Some(1 << 40));
    assert_refused(Context::new(&model, &huge), &["lower the cache size"]);
    assert_refused("cuda".parse::<Device>(), &["cuda", "cpu, gpu or gpu:N"]);
    let loader = Model::loader(fixture("llama")).device(Device::Gpu(0));
    assert_refused(loader.isa("avx2").load(), &["isa", "GPU"]);
}

#[test]
fn the_real_smollm2_answers_as_on_the_cpu() {
    let answer = |device| {
        let model =
            Model::loader("HuggingFaceTB/SmolLM2-135M-Instruct").device(device).load().unwrap();
        let prompt = model.tokenizer().encode("The capital of France is").unwrap();
        generate(
            &mut context_with(&model, &pool(&model, 32), &prompt),
            &exactly(2, Sampling::greedy()),
        )
    };
    let (gpu, cpu) = (answer(Device::Gpu(0)), answer(Device::Cpu));
    assert_eq!((text(&gpu), ids(&gpu)), (text(&cpu), ids(&cpu)));
    assert!(text(&gpu).starts_with(" Paris"), "{}", text(&gpu));
    assert!(
        gpu.iter()
            .zip(&cpu)
            .all(|(a, b)| (a.logprob().unwrap() - b.logprob().unwrap()).abs() < 0.02)
    );
}
