//! Internal to reprise: tokenizers, chat templates and streamed text.
