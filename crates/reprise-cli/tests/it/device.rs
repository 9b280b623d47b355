//! Choosing a device. These need a GPU, or Mesa's software driver (on Debian, mesa-vulkan-drivers).

use crate::support::{Outcome, Sandbox};

fn run_with(variable: &str, value: &str, line: &str) -> Outcome {
    Outcome::of(Sandbox::new().command(line).env(variable, value).spawn().unwrap())
}

#[test]
fn the_flag_goes_over_the_variable_and_the_cpu_is_the_default() {
    let listed = Sandbox::new().run("info --json").json()["devices"].take();
    assert_eq!([&listed[0]["device"], &listed[1]["device"]], ["cpu", "gpu:0"]);
    let gpu = listed[1]["name"].as_str().unwrap();
    assert!(Sandbox::new().run("info").ok().stdout.contains(gpu));
    for (variable, flag, is_on_gpu) in [
        ("", "", false),
        ("gpu", "", true),
        ("", "--device gpu:0", true),
        ("gpu", "--device cpu", false),
    ] {
        let info =
            run_with("REPRISE_DEVICE", variable, &format!("info MODEL --json {flag}")).json();
        assert_eq!(info["device"].as_str().unwrap().contains(gpu), is_on_gpu, "{variable} {flag}");
    }
}

#[test]
fn an_unknown_device_is_refused() {
    for name in ["cuda", "gpu:", "gpu:-1", "gpu:0,1"] {
        Sandbox::new().run(&format!("run MODEL Hi --device {name}")).refuses("cpu, gpu or gpu:N");
        run_with("REPRISE_DEVICE", name, "run MODEL Hi").refuses("REPRISE_DEVICE");
    }
    run_with("REPRISE_ISA", "nonsense", "run MODEL Hi --device gpu").refuses("nonsense");
    Sandbox::new().run("run MODEL Hi --device gpu:99").refuses("there is no gpu:99; gpu:0 is");
}

#[test]
fn the_limit_on_weights_holds_on_a_gpu() {
    // A software driver's warning may come first.
    let outcome = run_with("REPRISE_MAX_WEIGHTS", "1K", "info MODEL --device gpu");
    assert!(
        outcome.status == Some(1) && outcome.stderr.contains("the limit is 1.0"),
        "{outcome:?}"
    );
}

/// Only Vulkan's drivers can be hidden.
#[cfg(target_os = "linux")]
#[test]
fn without_a_driver_all_but_the_gpu_works() {
    let run = |line| {
        let sandbox = Sandbox::new();
        let mut command = sandbox.command(line);
        command.env("VK_DRIVER_FILES", "none.json").env("VK_ICD_FILENAMES", "none.json");
        Outcome::of(command.spawn().unwrap())
    };
    assert_eq!(run("info --json").json()["devices"].as_array().unwrap().len(), 1);
    assert_eq!(run("run MODEL Hi -n 3 --ignore-eos --json").json()["finish_reason"], "length");
    run("run MODEL Hi --device gpu").refuses("no GPU was found; install");
}

#[test]
fn bench_counts_dispatches_only_on_a_gpu() {
    let line = "bench MODEL --prefill 0 --decode 8 --repetitions 1";
    let count = |flags| {
        Sandbox::new().run(&format!("{line} --json {flags}")).json()["results"][0]["dispatches_per_token"].take()
    };
    assert!(count("").is_null());
    let on_gpu = count("--device gpu").as_f64().unwrap();
    assert!((10.0..30.0).contains(&on_gpu), "{on_gpu}");
}

#[test]
fn check_reports_on_each_instruction_set_or_on_the_gpu() {
    let report = Sandbox::new().run("check --types q4_0").ok().stdout;
    let sections = Vec::from_iter(report.split("\n## CPU, ").skip(1));
    assert!(
        report.starts_with("# reprise ") && sections.last().unwrap().starts_with("scalar"),
        "{report}"
    );
    for section in sections {
        assert!(
            section.contains("Equal bits in any batch: 1 of 1 pass")
                && section.contains("| down in Q4_0 | "),
            "{section}"
        );
    }
    let report = run_with("REPRISE_DEVICE", "gpu", "check --types Q4_K --no-benchmark").ok().stdout;
    assert!(
        report.contains("\n## GPU, ") && report.contains("1 of 1 pass") && !report.contains('|'),
        "{report}"
    );
    Sandbox::new().run("check --types Q9").refuses("must be one of F32, F16");
    Sandbox::new().run("check --device gpu:99").refuses("there is no gpu:99");
}
