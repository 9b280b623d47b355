//! Drives the real binary on the tiny model.

mod arguments;
mod chat;
mod inspect;
mod run;
mod serve;
mod support;
