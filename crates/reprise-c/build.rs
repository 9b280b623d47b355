//! Hides the C functions that dependencies export, such as llguidance's. On Linux they would take the
//! place of those in another library of the process; macOS and Windows bind each name to its library.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,--exclude-libs,ALL");
    }
}
