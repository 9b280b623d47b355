//! Saved contexts.

use std::fs;
use std::path::PathBuf;

use reprise::{Chat, Context, Error, KvType, Message, Model};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;

fn messages() -> Vec<Message> {
    let call = json!([{ "name": "look", "arguments": { "zone": 1, "amount": 2 } }]);
    vec![Message::user("Hi 🦉"), Message::assistant("Yes?").with_field("tool_calls", call)]
}

/// A file with the state of 40 tokens.
fn saved(model: &Model, messages: &[Message]) -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let (path, mut context) = (folder.path().join("chat"), fresh(model, &tokens(0, 40)));
    context.process().unwrap();
    context.save_chat(&path, messages).unwrap();
    (folder, path)
}

/// Checks that a context goes on as a fresh one with `tokens` does, and returns what it had to compute.
#[track_caller]
fn cost(context: &mut Context, tokens: &[u32]) -> u64 {
    assert_eq!(context.tokens(), tokens);
    let mut alone = fresh(context.model(), tokens);
    assert!(logits(context) == logits(&mut alone));
    let (computed, options) = (context.usage().computed, exactly(3, seeded(1)));
    assert_eq!(generate(context, &options), generate(&mut alone, &options));
    computed
}

#[test]
fn a_loaded_context_computes_only_what_was_pending() {
    let (model, folder) = (load("llama"), TempDir::new().unwrap());
    let path = folder.path().join("state");
    for (processed, pending) in [(0, 5), (1, 0), (15, 1), (16, 0), (17, 0), (32, 1), (300, 7)] {
        let text = tokens(0, processed + pending);
        let mut context = fresh(&model, &text[..processed]);
        context.process().unwrap();
        context.append(&text[processed..]).unwrap();
        context.save(&path).unwrap();

        let other = Model::loader(fixture("llama")).isa("scalar").threads(2).load().unwrap();
        let mut loaded = fresh(if processed < 20 { &other } else { &model }, &[9, 9]);
        assert_eq!(loaded.load(&path).unwrap(), []);
        assert_eq!(loaded.usage().reused, processed);
        assert_eq!(cost(&mut loaded, &text), pending as u64);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn eight_bit_state_is_smaller_close_and_kept_apart() {
    let (half, text) = (load("llama"), tokens(0, 40));
    let eight = Model::loader(fixture("llama")).kv(KvType::Q8_0).threads(1).load().unwrap();
    assert_eq!(32 * eight.info().cache_bytes_per_token, 17 * half.info().cache_bytes_per_token);
    let [a, b] = [&half, &eight].map(|model| logits(&mut fresh(model, &text)));
    assert!(a != b && a.iter().zip(&b).all(|(a, b)| (a - b).abs() < 0.1));

    let (_folder, path) = saved(&eight, &[]);
    for (model, computed) in [(&eight, 0), (&half, 40)] {
        let mut context = fresh(model, &[]);
        context.load(&path).unwrap();
        assert_eq!(cost(&mut context, &text), computed);
    }
}

#[test]
fn a_file_holds_nothing_of_the_tokens_that_were_rewound() {
    let model = load("llama");
    let (folder, expected) = saved(&model, &[]);
    let mut context = fresh(&model, &tokens(0, 47));
    context.process().unwrap();
    context.rewind(40).unwrap();
    context.logits().unwrap();
    context.save(folder.path().join("rewound")).unwrap();
    assert!(fs::read(folder.path().join("rewound")).unwrap() == fs::read(expected).unwrap());
}

#[test]
fn state_is_not_reused_once_the_weights_or_the_config_change() {
    let changes: [fn(&Folder); 3] = [
        replace_weights,
        |folder| _ = folder.set("config.json", json!({ "rms_norm_eps": 1e-3 })),
        |folder| _ = folder.edit("config.json", |c| c["rope_parameters"]["factor"] = 4.into()),
    ];
    for change in changes {
        let folder = Folder::copy_of("llama");
        let (_folder, path) = saved(&folder.load().unwrap(), &messages());
        change(&folder);
        let mut context = fresh(&folder.load().unwrap(), &[]);
        assert_eq!(context.load(path).unwrap(), messages());
        assert_eq!(cost(&mut context, &tokens(0, 40)), 40);
    }
}

#[test]
fn damage_anywhere_gives_a_right_answer_or_a_clear_error() {
    let model = load("llama");
    let (_folder, path) = saved(&model, &messages());
    let whole = fs::read(&path).unwrap();
    // Where the head and the messages end, by the documented format.
    let next =
        |at: usize| at + 16 + u64::from_le_bytes(*whole[at..].first_chunk().unwrap()) as usize;
    let essential = next(next(12));
    let offsets = (0..essential + 24).chain((essential..whole.len()).step_by(997));
    for at in offsets.chain(whole.len() - 10..whole.len()) {
        for bytes in [whole[..at].to_vec(), with(whole.clone(), |bytes| bytes[at] ^= 0x40)] {
            fs::write(&path, bytes).unwrap();
            let mut context = context_with(&model, &pool(&model, 64), &[9]);
            let loaded = context.load(&path);
            if at < essential {
                assert!(matches!(loaded, Err(Error::State { .. })), "{at}: {loaded:?}");
                assert_eq!(context.tokens(), [9]);
            } else {
                assert_eq!(loaded.unwrap(), messages());
                assert!([40, 24, 8, 1].contains(&cost(&mut context, &tokens(0, 40))), "{at}");
            }
        }
    }
}

#[test]
fn errors_name_the_file_and_the_cause() {
    let model = load("llama");
    let ((folder, path), mut context) = (saved(&model, &[]), fresh(&model, &[]));
    let newer = with(fs::read(&path).unwrap(), |bytes| bytes[8] = 99);
    fs::write(&path, newer).unwrap();
    assert_refused(context.load(&path), &["chat", "format 99", "newer"]);
    assert_refused(context.load(fixture("llama/config.json")), &["not a reprise state file"]);
    assert_refused(context.load(folder.path().join("absent")), &["absent", "cannot be loaded"]);
    assert_refused(context.load(&folder), &["not a regular file"]);
    assert_refused(context.save(path.join("below")), &["below", "cannot be saved"]);
}

#[test]
fn a_chat_opens_where_its_tokens_do_not_fit_and_bare_tokens_are_refused() {
    let model = load("llama");
    let (chat, bare) = (saved(&model, &messages()), saved(&model, &[]));
    for (mut context, cause) in [
        (context_with(&model, &pool(&model, 32), &[9]), "40 tokens"),
        (fresh(&other_vocabulary(), &[9]), "vocabulary"),
    ] {
        assert_refused(context.load(&bare.1), &[cause]);
        assert_eq!(context.tokens(), [9]);
        assert_eq!(context.load(&chat.1).unwrap(), messages());
        assert_eq!(context.usage().recorded, 0);
    }
}

#[test]
fn state_that_finds_no_room_is_computed_again() {
    let model = load("llama");
    let (_folder, path) = saved(&model, &[]);
    let mut holder = context_with(&model, &pool(&model, 64), &tokens(1, 48));
    holder.process().unwrap();
    let mut context = holder.fork().unwrap();
    context.load(path).unwrap();
    assert_eq!(cost(&mut context, &tokens(0, 40)), 24);
}

/// `Context::save_chat` wrote the fixture in format 1. Never write it again: it stands for users' files.
#[test]
fn a_version_1_file_keeps_its_messages_and_tokens() {
    let (model, path) = (load("llama"), fixture("version-1.state"));
    let tokens = model.tokenizer().encode_chat(&Chat::new(messages())).unwrap();
    assert!(fs::read(&path).unwrap().starts_with(b"REPRISE\0\x01\0\0\0"));
    let mut context = fresh(&model, &[]);
    assert_eq!(context.load(path).unwrap(), messages());
    cost(&mut context, &tokens);
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::{FileTypeExt, PermissionsExt};
    use std::process::Command;

    use super::*;

    #[test]
    fn only_the_owner_can_read_a_file() {
        let model = load("llama");
        let (_folder, path) = saved(&model, &[]);
        let mode = || path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode(), 0o600);
        fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
        fresh(&model, &[3]).save(&path).unwrap();
        assert_eq!(mode(), 0o600);
    }

    #[test]
    fn a_pipe_is_neither_replaced_nor_waited_for() {
        let folder = TempDir::new().unwrap();
        let (path, mut context) = (folder.path().join("pipe"), fresh(&load("llama"), &[3]));
        assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
        assert_refused(context.save(&path), &["not a regular file"]);
        assert_refused(context.load(&path), &["not a regular file"]);
        assert!(path.metadata().unwrap().file_type().is_fifo());
    }

    #[test]
    fn the_old_file_survives_a_full_disk() {
        on_a_full_disk(|| {
            let (model, folder) = (load("llama"), TempDir::new().unwrap());
            let (path, mut context) = (folder.path().join("chat"), fresh(&model, &tokens(0, 40)));
            context.save_chat(&path, &messages()).unwrap();
            context.process().unwrap();
            assert_refused(context.save(&path), &["cannot be saved", "free space"]);
            assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
            assert_eq!(context.load(&path).unwrap(), messages());
            assert_eq!(cost(&mut context, &tokens(0, 40)), 40);
        });
    }
}
