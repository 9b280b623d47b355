//! A local LLM engine that never computes a token twice.
