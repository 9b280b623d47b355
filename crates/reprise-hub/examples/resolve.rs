//! Prints the local path of a model, downloading it first if need be.

use std::process::ExitCode;

fn main() -> ExitCode {
    let Some(model) = std::env::args().nth(1) else {
        eprintln!("usage: resolve MODEL");
        return ExitCode::FAILURE;
    };
    let resolved = reprise_hub::resolve(&model, &mut |progress| {
        if progress.done == progress.total {
            eprintln!("{}: {} bytes", progress.file, progress.total);
        }
    });
    match resolved {
        Ok(path) => {
            println!("{}", path.display());
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
