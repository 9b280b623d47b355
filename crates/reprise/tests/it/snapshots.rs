//! Reuse on state that cannot be cut back: windows and recurrent layers.

use reprise::{Chat, Context, Engine, EngineOptions, Message, Model, Request, Speculation};
use tempfile::TempDir;

use crate::support::*;

/// DeltaNet, convolutions and Mamba2, a model with a window of 32 beside full layers, and one with windows alone.
fn models() -> [Model; 5] {
    ["qwen3_5", "lfm2", "nemotron_h", "gemma3", "mistral"].map(load)
}

/// Answers `prompt` as a fresh context does, and returns how many of its tokens were computed.
#[track_caller]
fn cost(context: &mut Context, prompt: &[u32]) -> usize {
    let (options, before) = (exactly(8, seeded(1)), context.usage().computed);
    context.reset().unwrap();
    context.append(prompt).unwrap();
    context.logits().unwrap();
    let computed = context.usage().computed - before;
    assert_eq!(
        generate(context, &options),
        generate(&mut fresh(context.model(), prompt), &options)
    );
    computed as usize
}

fn chat(model: &Model, messages: &[&str]) -> Vec<u32> {
    let roles = ["system"].into_iter().chain(["user", "assistant"].into_iter().cycle());
    let messages: Vec<_> =
        roles.zip(messages).map(|(role, text)| Message::new(role, *text)).collect();
    model.tokenizer().encode_chat(&Chat::new(messages)).unwrap()
}

#[test]
fn a_window_that_has_moved_on_gives_a_fresh_run() {
    let mut context = fresh(&load("gemma3"), &[]);
    assert_eq!(cost(&mut context, &tokens(0, 200)), 200);
    assert_eq!(cost(&mut context, &[tokens(0, 60), vec![3; 10]].concat()), 70);
    // The place where the two parted has a snapshot now.
    assert_eq!(cost(&mut context, &[tokens(0, 60), vec![4; 10]].concat()), 10);
}

#[test]
fn a_window_that_has_not_moved_is_reused_to_the_token() {
    let mut context = fresh(&load("gemma3"), &[]);
    cost(&mut context, &tokens(0, 30));
    assert_eq!(cost(&mut context, &[tokens(0, 7), vec![3; 10]].concat()), 10);
}

#[test]
fn regenerating_editing_and_a_new_chat_cost_about_their_tails() {
    let [system, question, answer] =
        ["Be brief. ", "Why? ", "Because. "].map(|text| text.repeat(25));
    for model in models() {
        let mut context = fresh(&model, &[]);
        let mut chat = |messages: &[&str]| {
            let prompt = chat(&model, messages);
            (prompt.len(), cost(&mut context, &prompt))
        };
        let (first, computed) = chat(&[&system, &question]);
        assert_eq!(computed, first);
        let (second, computed) = chat(&[&system, &question, &answer, &question]);
        assert_eq!(computed, second - first);
        assert_eq!(chat(&[&system, &question, &answer, &question]).1, 0, "regenerating");
        assert!(chat(&[&system, &question, &answer, "How?"]).1 < 25, "an edit");
        assert!(chat(&[&system, "Who?"]).1 < 25, "a new chat");
    }
}

#[test]
fn a_think_tag_that_history_drops_costs_only_the_generation_prompt() {
    for model in models() {
        let (mut context, question) = (fresh(&model, &[]), "Why? ".repeat(40));
        let first = chat(&model, &["Be brief and be right.", &question]);
        cost(
            &mut context,
            &[&first[..], &model.tokenizer().encode_fragment("<think>\n").unwrap()].concat(),
        );
        let second = chat(&model, &["Be brief and be right.", &question, "So.", "And?"]);
        assert!(cost(&mut context, &second) < second.len() - first.len() + 16);
    }
}

#[test]
fn snapshots_thin_out_with_distance_from_the_end() {
    for model in models() {
        // In a prompt, and in an answer.
        for prompt in [2000, 1] {
            let (text, mut context) = (tokens(0, 2000), fresh(&model, &tokens(0, prompt)));
            context.process().unwrap();
            generate(&mut context, &exactly(2000 - prompt, scripted(prompt, &text[prompt..])));
            for (len, resumed) in [(1900, 1792), (1300, 1280), (1000, 512)] {
                assert_eq!(
                    cost(&mut context, &text[..len]),
                    len - resumed,
                    "{model:?} after {prompt}"
                );
            }
        }
    }
}

#[test]
fn windows_free_the_pages_that_they_have_left_behind() {
    let model = load("mistral");
    let bytes = 4 * model.info().snapshot_bytes as u64;
    let options = with(speculating(Speculation::Context), |options| {
        (options.cache_size, options.batch_size) = (Some(bytes), Some(16));
    });
    let (mut context, answer) =
        (context_with(&model, &options, &tokens(0, 1000)), exactly(500, seeded(1)));
    assert_eq!(context.limit(), 2048);
    assert_eq!(
        generate(&mut context, &answer),
        generate(&mut fresh(&model, &tokens(0, 1000)), &answer)
    );
}

#[test]
fn a_chat_that_outgrows_the_cache_keeps_its_latest_snapshots() {
    let model = load("mistral");
    let options = with(speculating(Speculation::Off), |options| {
        (options.cache_size, options.batch_size) = (Some(200 << 10), Some(32));
    });
    let (mut context, text) = (context_with(&model, &options, &[]), tokens(0, 1500));
    for len in (75..=1500).step_by(75) {
        assert_eq!([(); 2].map(|()| cost(&mut context, &text[..len])), [75, 0], "at {len}");
    }
}

#[test]
fn requests_that_arrive_together_compute_their_prefix_once() {
    for model in models() {
        let (engine, options) =
            (engine(&model, speculating(Speculation::Off)), exactly(4, seeded(1)));
        // The stage holds the engine until all are submitted.
        let gate = std::sync::Arc::new(std::sync::Mutex::new(()));
        let (closed, own) = (gate.lock().unwrap(), std::sync::Arc::clone(&gate));
        let holding = with(seeded(1), |s| {
            s.stages.push(std::sync::Arc::new(move |_: &mut [f32], _: &[u32]| drop(own.lock())))
        });
        let _first = engine.submit(Request::new(vec![9], exactly(1, holding))).unwrap();
        let prompts: Vec<_> = (3..9).map(|own| [tokens(0, 333), vec![own; 20]].concat()).collect();
        let submit = |prompt: &Vec<u32>| {
            engine.submit(Request::new(prompt.clone(), options.clone())).unwrap()
        };
        let replies: Vec<_> = prompts.iter().map(submit).collect();
        drop(closed);
        for (index, (prompt, reply)) in prompts.iter().zip(replies).enumerate() {
            let answer = collect(reply);
            assert_eq!(answer.cached, if index == 0 { 0 } else { 333 });
            assert_eq!(answer.choices, [generate(&mut fresh(&model, prompt), &options)]);
        }
    }
}

#[test]
fn right_and_wrong_drafts_leave_the_state_as_without_them() {
    let script: Vec<_> = (10..90).flat_map(|new| [8, 9, 10, 11, 12, 13, new]).collect();
    let options = exactly(script.len(), scripted(20, &script));
    for model in models() {
        let expected = generate(&mut fresh(&model, &tokens(0, 20)), &options);
        for speculation in [Speculation::Context, Speculation::Draft(model.clone())] {
            let is_drafted = matches!(speculation, Speculation::Draft(_));
            let mut context = context_with(&model, &speculating(speculation), &tokens(0, 20));
            assert_eq!(generate(&mut context, &options), expected);
            let wasted = context.usage().computed as usize - (20 + script.len() - 1);
            assert!(
                if is_drafted { wasted == 0 } else { (1..script.len()).contains(&wasted) },
                "{wasted}"
            );
        }
    }
}

#[test]
fn saved_state_goes_on_without_computing() {
    let (folder, text) = (TempDir::new().unwrap(), tokens(0, 100));
    let path = folder.path().join("state");
    for model in models() {
        let mut context = fresh(&model, &text);
        context.process().unwrap();
        context.save(&path).unwrap();
        let whole = std::fs::read(&path).unwrap();
        for (len, computed) in [(whole.len(), 0), (whole.len() - 2000, 100)] {
            std::fs::write(&path, &whole[..len]).unwrap();
            let mut loaded = fresh(&model, &[]);
            loaded.load(&path).unwrap();
            assert_eq!(loaded.usage().processed, 100 - computed);
            assert_eq!(cost(&mut loaded, &text), computed);
        }
    }
}

#[test]
fn the_disk_cache_keeps_the_ends_of_prompts_answers_and_messages() {
    let (system, question) = ("Be brief. ".repeat(25), "Why? ".repeat(25));
    for model in models() {
        let (folder, options) = (TempDir::new().unwrap(), exactly(30, seeded(1)));
        let visit = |prompt: &[u32]| {
            let disk_cache = Some((folder.path().into(), 1 << 26));
            let engine =
                Engine::new(&model, &with(EngineOptions::default(), |o| o.disk_cache = disk_cache));
            let answer = ask(&engine.unwrap(), prompt, &options);
            assert_eq!(answer.choices, [generate(&mut fresh(&model, prompt), &options)]);
            (prompt.len() - answer.cached, ids(&answer.choices[0]))
        };
        let prompt = chat(&model, &[&system, &question]);
        let (computed, answer) = visit(&prompt);
        assert_eq!((computed, visit(&prompt).0), (prompt.len(), 0));
        assert_eq!(visit(&[&prompt[..], &answer, &[3; 9]].concat()).0, 10);
        assert!(visit(&chat(&model, &[&system, "Who?"])).0 < 25, "a new chat");
        // gpt-oss has its instructions in the second message.
        visit(&chat(&model, &["The template's own words.", &system, &question, &question]));
        assert!(visit(&chat(&model, &["The template's own words.", &system, "Who?"])).0 < 35);
        assert!(
            visit(&[&prompt[..prompt.len() - 2], &[3; 9]].concat()).0 < 25,
            "another generation prompt"
        );
    }
}

#[test]
fn the_context_limit_chooses_rope_factors_and_keeps_their_state_apart() {
    let (model, folder, text) = (load("phi3"), TempDir::new().unwrap(), tokens(0, 40));
    let [mut short, mut long] = [256, 257].map(|limit| {
        context_with(
            &model,
            &with(speculating(Speculation::Off), |o| o.context = Some(limit)),
            &text,
        )
    });
    assert!(logits(&mut short) != logits(&mut fresh(&model, &text)));
    short.save(folder.path().join("state")).unwrap();
    long.load(folder.path().join("state")).unwrap();
    assert_eq!(cost(&mut long, &text), 40);
}
