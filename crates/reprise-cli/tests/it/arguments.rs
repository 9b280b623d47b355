use crate::support::{Outcome, Sandbox};

/// The model does not exist, so any other complaint came before the attempt to get it.
#[test]
fn mistakes_are_refused_before_the_model_is_fetched() {
    let sandbox = Sandbox::new();
    for (line, cause) in [
        ("run no/model hi", "offline"),
        ("run no/model", "the prompt is empty"),
        ("run no/model --file absent.txt", "absent.txt"),
        ("run no/model hi --file a.txt", "a.txt"),
        ("run no/model hi -f - -f -", "stdin holds only one"),
        ("run no/model hi -f -", "'stdin' is empty"),
        ("run no/model hi -f MODEL/../vision/wide.png", "--image"),
        ("run no/model hi --raw --thinking off", "cannot be used with"),
        ("run no/model hi --json --hide-thinking", "cannot be used with"),
        ("run no/model hi --thinking maybe", "--thinking"),
        ("chat no/model --thinking off --reasoning-effort high", "contradict"),
        ("chat no/model --disk-cache 64", "64MiB"),
        ("run no/model hi --raw --system s", "cannot be used with"),
        ("run no/model hi --draft d --no-speculation", "cannot be used with"),
        ("run no/model hi --draft no/draft", "no/draft"),
        ("run no/model hi --logprobs 2", "--json"),
        ("run no/model hi --json --logprobs 21", "--logprobs"),
        ("run no/model hi --guidance-scale 2", "--negative-prompt"),
        ("run no/model hi --negative-prompt x", "--guidance-scale"),
        ("run no/model hi --temperature -1", "0 or more"),
        ("run no/model hi --top-p nan", "from 0 to 1"),
        ("run no/model hi --logit-bias 5", "42=-inf"),
        ("run no/model hi --temprature 1", "--temperature"),
        ("chat no/model --dry-base 2", "--dry-multiplier"),
        ("chat no/model --xtc-threshold 0.2", "--xtc-probability"),
        ("chat no/model --state absent/chat", "no folder 'absent'"),
        ("serve no/model --mirostat-eta 0.2", "--mirostat-tau"),
        ("serve no/model --disk-cache 64", "64MiB"),
        ("serve no/model --logprobs 5", "unexpected argument"),
        ("serve no/model --keep-alive soon", "like 30m"),
        ("serve no/model --api-key a,,b", "--api-key has a key that is empty"),
        ("serve no/model --allow-origin example.org", "a scheme and a host"),
        ("serve no/model --allow-host example.org:80", "without scheme or port"),
        ("serve no/model --chat-template absent.jinja", "absent.jinja"),
        ("run no/model hi --schema absent.json", "absent.json"),
        ("run no/model hi --schema MODEL/chat_template.jinja", "not JSON"),
        ("run no/model hi --regex a --schema MODEL/config.json", "cannot be used with"),
        ("run no/model hi --raw --chat-template MODEL/chat_template.jinja", "cannot be used with"),
        ("tokenize no/model hi --chat-template MODEL/chat_template.jinja", "--chat"),
        ("info no/model --threads 0", "--threads"),
        ("tokenize no/model hi --system s", "--chat"),
        ("bench no/model --prefill 0 --decode 0", "nothing to measure"),
        ("bench no/model --draft d", "unexpected argument"),
    ] {
        sandbox.run(line).refuses(cause);
    }
}

#[test]
fn settings_that_do_not_suit_the_model_are_refused() {
    let sandbox = Sandbox::new();
    for (line, cause) in [
        ("run MODEL hi --context 4096", "2048"),
        ("run MODEL hi --context 2048 --cache-size 64KiB", "at least"),
        ("run MODEL xxxxxxxxx --raw --context 8", "9 tokens do not fit the context of 8"),
        ("run MODEL hi --penalty-window 8", "nothing to act on"),
        ("run MODEL hi --regex ([", "grammar"),
        ("run MODEL --raw", "the prompt is empty"),
        ("serve MODEL --port 0 --logit-bias 320=1", "vocabulary"),
        ("bench MODEL --depth 0,2000", "2512 tokens"),
    ] {
        sandbox.run(line).refuses(cause);
    }
}

#[test]
fn an_unknown_instruction_set_is_refused_by_every_command_that_computes() {
    let sandbox = Sandbox::new();
    for line in ["run MODEL hi", "chat MODEL", "info MODEL", "bench MODEL", "serve MODEL --port 0"]
    {
        let child = sandbox.command(line).env("REPRISE_ISA", "nonsense").spawn().unwrap();
        Outcome::of(child).refuses("nonsense");
    }
}

#[test]
fn every_command_has_help() {
    let sandbox = Sandbox::new();
    for name in ["run", "chat", "serve", "info", "tokenize", "bench"] {
        let help = sandbox.run(&format!("{name} --help")).ok().stdout;
        let model = if matches!(name, "info" | "serve") { "[MODEL]" } else { "<MODEL>" };
        assert!(help.contains(&format!("{name} [OPTIONS] {model}")), "{help}");
    }
}

/// The other groups' flags are made from the schema. These read files or sizes, so they are written by hand.
#[test]
fn the_schemas_formats_and_resources_have_flags() {
    use reprise_surface::options::{FormatOptions, Group, LimitOptions, LoadOptions};

    let help = Sandbox::new().run("run --help").ok().stdout;
    for option in [FormatOptions::OPTIONS, LoadOptions::OPTIONS, LimitOptions::OPTIONS].concat() {
        let flags = match option.name {
            "grammar" => vec!["--gbnf".to_owned(), "--lark".to_owned()],
            "speculation" => vec!["--no-speculation".to_owned()],
            name => vec![format!("--{}", name.replace('_', "-"))],
        };
        for flag in flags {
            assert!(help.split_whitespace().any(|word| word == flag), "run has no {flag}");
        }
    }
}
