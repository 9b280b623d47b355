//! Internal to reprise: model families.
