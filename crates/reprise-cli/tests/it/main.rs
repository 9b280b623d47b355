//! Drives the real binary on the tiny model.

mod arguments;
mod chat;
mod forms;
mod inspect;
mod run;
mod serve;
mod support;
