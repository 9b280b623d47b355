//! Internal to reprise: the operations that a back end provides.
