//! The reprise command line.
fn main() {}
