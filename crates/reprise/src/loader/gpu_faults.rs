//! What real drivers do and a software driver does not: lose the device, drop work, and compile kernels in ways of their own.

use reprise_gpu::{Gpu, Traits};
use serde_json::json;

use super::Purpose;
use crate::support::*;
use crate::{ContextOptions, Model, Request, Result, Sampling};

const LOST: [&str; 2] = ["the GPU was lost", "load the model again"];

/// One that no other test shares, whose compiler changes each shader like this.
fn own_gpu(rewrite_shader: fn(String) -> String) -> Gpu {
    Gpu::open_adjusted(0, |traits| Traits { rewrite_shader, ..traits }).unwrap()
}

fn llama_on(gpu: Gpu) -> Result<Model> {
    Model::loader(fixture("llama")).load_onto(gpu, Purpose::Keep)
}

/// With so little work in a submission that a prompt takes several.
fn impatient_gpu() -> Gpu {
    Gpu::open_adjusted(0, |traits| Traits { submission_work: 8_000_000, ..traits }).unwrap()
}

fn logits_in_steps_of(model: &Model, batch_size: usize) -> Vec<f32> {
    let options = with(ContextOptions::default(), |it| it.batch_size = Some(batch_size));
    logits(&mut context_with(model, &options, &tokens(0, 140)))
}

#[test]
fn a_lost_gpu_is_an_error_everywhere_and_spoils_no_file() {
    let gpu = own_gpu(|source| source);
    let (switch, model) = (gpu.twin(), llama_on(gpu).unwrap());
    let (engine, folder) = (engine(&model, pool(&model, 64)), tempfile::tempdir().unwrap());
    let [mut context, mut idle] =
        [(); 2].map(|()| context_with(&model, &pool(&model, 64), &tokens(0, 5)));
    idle.process().unwrap();
    let mut generation = context.generate(&exactly(20, seeded(1))).unwrap();
    generation.by_ref().take(3).for_each(|token| _ = token.unwrap());

    switch.lose();
    assert_refused(generation.text(), &LOST);
    assert_refused(context.logits(), &LOST);
    assert_refused(idle.save(folder.path().join("state")), &LOST);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    let mut reply = engine.submit(Request::new(tokens(0, 5), exactly(5, seeded(1)))).unwrap();
    assert_refused(reply.next().unwrap(), &LOST);
    assert!(!engine.is_running());
    assert_refused(model.context(), &LOST);
}

#[test]
fn a_prompt_takes_several_submissions_and_a_decode_step_one() {
    let gpu = impatient_gpu();
    let (counter, model) = (gpu.twin(), llama_on(gpu).unwrap());
    let (mut context, before) =
        (context_with(&model, &pool(&model, 512), &tokens(0, 140)), counter.submissions());
    context.process().unwrap();
    assert!(counter.submissions() - before > 4);
    assert!(logits(&mut context) == logits_in_steps_of(&on_gpu("llama"), 512));

    // The first token needs only the output head.
    let before = counter.submissions();
    generate(&mut context, &exactly(10, Sampling::greedy()));
    assert_eq!(counter.submissions() - before, 10);
}

#[test]
fn a_dropped_submission_is_a_lost_gpu_and_nothing_of_its_step_is_kept() {
    let submissions = |dropped: Option<u64>| {
        let gpu = impatient_gpu();
        let (switch, model) = (gpu.twin(), llama_on(gpu).unwrap());
        let mut context = context_with(&model, &pool(&model, 512), &tokens(0, 140));
        let before = switch.submissions();
        dropped.inspect(|&index| switch.drop_submission(index));
        match (context.process(), dropped) {
            (result, None) => result.unwrap(),
            (result, Some(_)) => {
                assert_refused(result, &[LOST[0], "dropped some work", LOST[1]]);
                assert_eq!(context.usage().processed, 0);
                assert_refused(context.logits(), &LOST);
            }
        }
        switch.submissions() - before
    };
    let all = submissions(None);
    for dropped in [0, all / 2, all - 1] {
        submissions(Some(dropped));
    }
}

#[test]
fn so_is_a_dropped_step_of_a_pipelined_stream_or_a_dropped_upload() {
    let gpu = own_gpu(|source| source);
    let (switch, model) = (gpu.twin(), llama_on(gpu).unwrap());
    let expected = generate(&mut fresh(&on_gpu("llama"), &[3]), &exactly(12, seeded(1)));
    let mut context = context_with(&model, &pool(&model, 64), &[3]);
    switch.drop_submission(6);
    let mut generation = context.generate(&exactly(12, seeded(1))).unwrap();
    for token in &expected[..5] {
        assert_eq!(generation.next().unwrap().unwrap(), *token);
    }
    assert_refused(generation.next().unwrap(), &LOST);

    let gpu = own_gpu(|source| source);
    llama_on(gpu.twin()).unwrap();
    gpu.drop_submission(0);
    assert_refused(llama_on(gpu), &LOST);
}

#[test]
fn a_driver_that_gives_wrong_numbers_is_refused() {
    let in_products =
        |source: String| source.replace("fma(w.x, x.x, sum)", "fma(w.x, 1.01 * x.x, sum)");
    let in_attention =
        |source: String| source.replace("score *= p.scale", "score *= 1.01 * p.scale");
    let in_sampler = |source: String| source.replace("0x7f4a7c15u", "0x7f4a7c17u");
    let faults =
        [(in_products as fn(_) -> _, "linear"), (in_attention, "attend"), (in_sampler, "sampler")];
    for (fault, operation) in faults {
        assert_refused(
            llama_on(own_gpu(fault)),
            &["gives wrong numbers", operation, "reprise check"],
        );
    }
}

#[test]
fn shapes_that_agree_run_if_decode_and_prefill_round_differently() {
    let in_products =
        |source: String| source.replace("totals[0] + sums[0]", "totals[0] + sums[0] * 1.000001");
    let in_attention = |source: String| {
        source.replace(
            "scatter(in_record(group, part, i), sums.value",
            "scatter(in_record(group, part, i), sums.value * 1.000001",
        )
    };
    for fault in [in_products as fn(_) -> _, in_attention] {
        let model = llama_on(own_gpu(fault)).unwrap();
        assert!(model.info().device.ends_with("with slower kernels that keep results exact"));
        assert!(logits_in_steps_of(&model, 512) == logits_in_steps_of(&model, 3));
    }
    assert!(on_gpu("llama").info().device.ends_with(')'));
}

#[test]
fn a_driver_on_which_no_shape_is_exact_is_named_as_such() {
    let by_place = |source: String| {
        source
            .replace("let x = staged[at][i];", "let x = staged[at][i] * (1.0 + 1e-6 * f32(token));")
    };
    assert!(
        llama_on(own_gpu(by_place)).unwrap().info().device.ends_with("results depend on the batch")
    );
}

#[test]
fn sizes_that_no_kernel_takes_are_refused_before_any_upload() {
    let (gpu, folder) = (own_gpu(|source| source), Folder::copy_of("llama-yarn"));
    // The same matrices, as twice as many heads.
    folder.set(
        "config.json",
        json!({ "head_dim": 12, "num_attention_heads": 8, "num_key_value_heads": 2 }),
    );
    assert_refused(
        Model::loader(folder.path("")).load_onto(gpu.twin(), Purpose::Keep),
        &["heads of 12 values", "device cpu"],
    );
    assert_eq!(gpu.submissions(), 0);
}
