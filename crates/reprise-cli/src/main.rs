//! The `reprise` binary.

fn main() -> std::process::ExitCode {
    reprise_cli::run(std::env::args_os()).into()
}
