//! Progress bars on stderr. They are drawn only on a terminal, and leave nothing behind.

use std::time::{Duration, Instant};

use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use reprise::{Activity, Progress};

use crate::output;

/// A prompt that is done sooner gets no bar.
const PATIENCE: Duration = Duration::from_millis(400);

fn bar(total: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Shows each file that is downloaded or quantised: as a bar, or as one line where stderr is not a terminal.
pub fn files() -> impl FnMut(Progress<'_>) {
    const TEMPLATE: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";
    let mut current: Option<(String, ProgressBar)> = None;
    move |Progress { activity, file, done, total, .. }| {
        current.take_if(|(name, _)| name != file);
        let (_, bar) = current.get_or_insert_with(|| {
            let verb = if activity == Activity::Quantizing { "quantising" } else { "downloading" };
            let message = output::harmless(&format!("{verb} {file}"));
            let bar = bar(total, TEMPLATE).with_message(message).with_position(done);
            // Bytes from an earlier run do not count toward the speed.
            bar.reset_eta();
            if bar.is_hidden() {
                output::note(format_args!("{} ({})", bar.message(), HumanBytes(total)));
            }
            (file.to_owned(), bar)
        });
        bar.set_position(done);
        if done == total {
            bar.finish_and_clear();
        }
    }
}

/// A bar over `total` things, of which `done` were finished before.
pub fn items(done: usize, total: usize, name: &'static str) -> ProgressBar {
    let bar = bar(total as u64, "{bar:30} {pos}/{len} {msg} {eta}").with_message(name);
    bar.set_position(done as u64);
    bar.reset_eta();
    bar
}

/// A bar over the bytes of an input. If their number is not known, it shows only its message.
pub fn reading(bytes: Option<u64>) -> ProgressBar {
    match bytes {
        Some(bytes) => bar(bytes, "{bar:30} {percent}% {msg} {eta}"),
        None => bar(0, "{spinner} {msg}"),
    }
}

/// Shows that something is being done, until it is dropped.
pub fn waiting(message: &'static str) -> ProgressBar {
    let bar = bar(0, "{spinner} {msg}").with_message(message);
    bar.enable_steady_tick(PATIENCE);
    bar
}

/// Shows how many of a long prompt's tokens are processed, until it is dropped. That number stands still while a picture
/// is encoded, so the time is shown too.
pub fn prefill(total: usize) -> impl FnMut(usize) {
    let (start, mut shown) = (Instant::now(), None);
    move |done| {
        if start.elapsed() > PATIENCE {
            // Not the full width: the echo of a Ctrl-C would wrap the line, and leave it behind.
            const TEMPLATE: &str = "reading the prompt {bar:30} {pos}/{len} tokens {elapsed}";
            let new = || bar(total as u64, TEMPLATE).with_elapsed(start.elapsed());
            shown.get_or_insert_with(new).set_position(done as u64);
        }
    }
}
