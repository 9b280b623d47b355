//! Drives the real binary on the tiny model.

mod arguments;
mod batch;
mod chat;
mod forms;
mod inspect;
mod perplexity;
mod run;
mod serve;
mod support;
