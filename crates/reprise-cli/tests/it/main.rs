//! Drives the real binary on the tiny model.

mod arguments;
mod batch;
mod chat;
mod chat_commands;
mod device;
mod disk_cache;
mod documents;
mod drafts_and_experts;
mod embed;
mod forms;
mod housekeeping;
#[allow(dead_code)]
#[path = "../../../reprise-hub/tests/it/mock.rs"]
mod hub;
mod inspect;
mod ollama_store;
mod online;
mod perplexity;
mod pictures;
mod reasoning;
mod repositories;
mod run;
mod serve;
mod several;
mod suffix;
mod support;
mod verify;
