//! Internal to reprise: CPU kernels and their thread pool.
