//! Internal to reprise: model files as one normalised checkpoint.
