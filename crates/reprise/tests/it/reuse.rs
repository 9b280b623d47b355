//! What the cache spares, and that it changes nothing.

use reprise::{Chat, Context, Finish, GenerateOptions, Message, Model, Sampling, Token};

use crate::support::*;

#[allow(dead_code)]
#[path = "../../examples/beam_search.rs"]
mod example;

fn counts(context: &Context) -> (usize, usize, usize, u64) {
    let usage = context.usage();
    (usage.recorded, usage.processed, usage.reused, usage.computed)
}

fn replace(context: &mut Context, tokens: &[u32]) {
    context.reset().unwrap();
    context.append(tokens).unwrap();
}

/// Four turns of 24 generated tokens: 24 tokens of prompt, and then 20 more each time.
fn four_turns(answer: impl Fn(&mut Context) -> Vec<Token>) {
    four_turns_of(&load("llama"), 0, answer);
}

/// The same, where each turn also computes `overshoot` tokens that are rolled back.
pub fn four_turns_of(model: &Model, overshoot: u64, answer: impl Fn(&mut Context) -> Vec<Token>) {
    let (mut resent, mut appended) = (fresh(model, &[]), fresh(model, &[]));
    let mut chat = Vec::new();
    for (turn, (reused, processed)) in (0..).zip([(0, 47), (47, 91), (91, 135), (135, 179)]) {
        let question = tokens(turn, if turn == 0 { 24 } else { 20 });
        chat.extend(&question);
        replace(&mut resent, &chat);
        appended.append(&question).unwrap();
        let alone = answer(&mut fresh(model, &chat));
        assert_eq!(
            (alone.len(), &answer(&mut resent), &answer(&mut appended)),
            (24, &alone, &alone)
        );
        let computed = processed as u64 + (turn + 1) * overshoot;
        assert_eq!(counts(&resent), (processed + 1, processed, reused, computed));
        assert_eq!(counts(&appended), (processed + 1, processed, 0, computed));
        chat.extend(ids(&alone));
    }
}

#[test]
fn the_last_sampled_token_is_processed_on_the_next_turn() {
    four_turns(|context| generate(context, &exactly(24, seeded(1))));
}

#[test]
fn the_same_holds_after_an_early_end_token() {
    four_turns(|context| {
        let script = [tokens(9, 23), vec![0]].concat();
        let mut options = exactly(100, scripted(context.usage().recorded, &script));
        options.ignore_eos = false;
        let mut generation = context.generate(&options).unwrap();
        let answer = generation.by_ref().map(Result::unwrap).collect();
        assert_eq!(generation.finish(), Some(Finish::EndToken));
        answer
    });
}

#[test]
fn the_same_holds_after_a_dropped_iterator() {
    four_turns(|context| {
        context.generate(&exactly(100, seeded(1))).unwrap().take(24).map(Result::unwrap).collect()
    });
}

#[test]
fn the_same_holds_in_an_engine() {
    let (model, options) = (load("llama"), exactly(24, seeded(1)));
    let (engine, mut chat) = (engine(&model, Default::default()), tokens(0, 24));
    for cached in [0, 47, 91, 135] {
        let (answer, alone) =
            (ask(&engine, &chat, &options), generate(&mut fresh(&model, &chat), &options));
        assert_eq!((answer.cached, &answer.choices[0]), (cached, &alone));
        chat.extend([ids(&alone), tokens(cached as u64, 20)].concat());
    }
}

#[test]
fn work_is_lazy() {
    let mut context = fresh(&load("llama"), &tokens(0, 40));
    drop(context.generate(&GenerateOptions::default()).unwrap());
    assert_eq!(counts(&context), (40, 0, 0, 0));
    context.process().unwrap();
    assert_eq!(counts(&context), (40, 40, 0, 40));
    generate(&mut context, &exactly(1, seeded(1)));
    assert_eq!(counts(&context), (41, 40, 0, 40));
}

#[test]
fn old_tokens_appended_one_at_a_time_are_all_reused() {
    let text = tokens(0, 50);
    let mut context = fresh(&load("llama"), &text);
    let before = logits(&mut context);
    context.reset().unwrap();
    for (len, &token) in (1..).zip(&text) {
        context.append(&[token]).unwrap();
        context.process().unwrap();
        assert_eq!(counts(&context), (len, len, len, 50));
    }
    assert_eq!((logits(&mut context), context.usage().computed), (before, 50));
}

#[test]
fn the_same_prompt_twice_gives_the_same_answer_for_nothing() {
    let (model, options) = (load("llama"), exactly(10, seeded(1)));
    for prompt in [1, 15, 16, 17, 40].map(|len| tokens(0, len)) {
        let mut context = fresh(&model, &prompt);
        let first = generate(&mut context, &options);
        replace(&mut context, &prompt);
        assert_eq!(generate(&mut context, &options), first);
        assert!(context.usage().computed as usize <= prompt.len() + 2 * 9);
        let engine = engine(&model, Default::default());
        ask(&engine, &prompt, &options);
        let again = ask(&engine, &prompt, &options);
        assert_eq!((again.cached, again.choices), (prompt.len(), vec![first]));
    }
}

#[test]
fn a_rewind_to_any_length_costs_one_token() {
    let (model, text) = (load("llama"), tokens(0, 36));
    let mut context = fresh(&model, &text);
    context.process().unwrap();
    for (len, computed) in (1..36).rev().zip(37..) {
        context.rewind(len).unwrap();
        assert!(logits(&mut context) == logits(&mut fresh(&model, &text[..len])));
        assert_eq!(counts(&context), (len, len, len - 1, computed));
    }
}

#[test]
fn forks_around_a_page_edge_equal_their_fresh_runs() {
    let (model, options) = (load("llama"), exactly(20, seeded(1)));
    for len in [15, 16, 17, 31, 32, 33] {
        let mut parent = fresh(&model, &tokens(0, len));
        parent.process().unwrap();
        let mut child = parent.fork().unwrap();
        parent.append(&[3, 4]).unwrap();
        child.append(&[5]).unwrap();
        Context::process_all([&mut parent, &mut child]).unwrap();
        assert_eq!(counts(&child), (len + 1, len + 1, len, 1));

        let engine = engine(&model, Default::default());
        for (mut context, cached) in [(parent, 0), (child, len)] {
            let prompt = context.tokens();
            let alone = generate(&mut fresh(&model, &prompt), &options);
            assert_eq!(generate(&mut context, &options), alone);
            let answer = ask(&engine, &prompt, &options);
            assert_eq!((answer.cached, answer.choices), (cached, vec![alone]));
        }
    }
}

#[test]
fn history_that_comes_back_changed_is_reused_up_to_the_first_difference() {
    let model = load("llama");
    let (tokenizer, question) = (model.tokenizer(), Message::user("Well?"));
    let encode = |text: &str| tokenizer.encode_plain(text).unwrap();
    let prompt = tokenizer.encode_chat(&Chat::new([question.clone()])).unwrap();
    let by_letter = [encode("X:"), encode("t"), encode("e")].concat();
    assert_ne!(by_letter, encode("X:te"));
    for (generated, kept) in [(by_letter, 2), (encode("<think>Hm.</think>X:te"), 0)] {
        let mut context = fresh(&model, &prompt);
        generate(&mut context, &exactly(generated.len(), scripted(prompt.len(), &generated)));
        let chat = Chat::new([question.clone(), Message::assistant("X:te"), question.clone()]);
        let next = tokenizer.encode_chat(&chat).unwrap();
        replace(&mut context, &next);
        assert!(logits(&mut context) == logits(&mut fresh(&model, &next)));
        assert_eq!(context.usage().reused, prompt.len() + kept);
    }
}

#[test]
fn tools_keep_the_order_of_their_keys_and_so_their_prefix() {
    let folder = Folder::copy_of("llama");
    folder.edit_bytes("chat_template.jinja", |text| *text = "{{ tools | tojson }}".into());
    let model = folder.load().unwrap();
    let engine = engine(&model, Default::default());
    let tools = r#"[{"zone": 1, "amount": 2, "mode": 3}]"#;
    for is_cached in [false, true] {
        let chat =
            Chat::new([Message::user("Hi")]).tools(serde_json::from_str::<Vec<_>>(tools).unwrap());
        let prompt = model.tokenizer().encode_chat(&chat).unwrap();
        assert_eq!(model.tokenizer().decode(&prompt), tools);
        let cached = ask(&engine, &prompt, &exactly(1, Sampling::greedy())).cached;
        assert_eq!(cached, if is_cached { prompt.len() } else { 0 });
    }
}

#[test]
fn four_continuations_compute_their_question_once() {
    let (model, question) = (load("llama"), tokens(0, 1000));
    let mut context = fresh(&model, &question[..999]);
    context.process().unwrap();
    context.append(&question[999..]).unwrap();
    let scores = [3, 4, 5, 6].map(|token| context.score(&[token; 5]).unwrap());
    assert_eq!(counts(&context), (1000, 1000, 0, 1000 + 4 * 5));
    assert_eq!(scores[3], fresh(&model, &question).score(&[6; 5]).unwrap());
    assert_eq!((context.score(&[3; 5]).unwrap(), context.usage().computed), (scores[0], 1020));
}

#[test]
fn beam_search_reports_true_scores_and_one_beam_is_greedy() {
    let (model, prompt) = (load("llama"), tokens(0, 14));
    let search = |width| example::beam_search(fresh(&model, &prompt), width, 8).unwrap();
    let greedy = generate(&mut fresh(&model, &prompt), &exactly(8, Sampling::greedy()));
    let (one, four) = (search(1), search(4));
    assert_eq!(one[0].tokens, ids(&greedy));
    assert!(four.len() == 4 && four[0].logprob > one[0].logprob);
    for beam in four {
        assert!((beam.logprob - fresh(&model, &prompt).score(&beam.tokens).unwrap()).abs() < 1e-4);
    }
}
