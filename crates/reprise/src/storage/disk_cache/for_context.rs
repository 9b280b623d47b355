//! The disk cache of a context. No other request has to be kept moving, so the caller's thread waits for the files.

use std::slice;
use std::time::Instant;

use super::{DiskCache, PAUSE, Restore};
use crate::Result;
use crate::runtime::{Job, Runtime};

pub struct ContextDisk {
    disk: DiskCache,
    phase: Phase,
}

/// How far the context's generation has come.
enum Phase {
    Idle,
    Restoring(Restore),
    Prefill { reused: usize },
    Decode,
}

impl ContextDisk {
    pub fn new(disk: DiskCache) -> Self {
        Self { disk, phase: Phase::Idle }
    }

    /// Takes the place of a step: reads some of the prompt back, or else runs the step and saves some of its work.
    pub fn step(&mut self, runtime: &mut Runtime, job: &mut Job) -> Result<()> {
        if let Phase::Idle = self.phase {
            let catch_up = self.disk.link.catch_up();
            while !catch_up.is_over() {
                std::thread::sleep(PAUSE);
            }
            let cache = &mut runtime.cache;
            let copy = cache.open_input(cache[job.slot].partition(), &cache[job.slot].input());
            self.phase = Phase::Restoring(Restore::new(copy));
        }
        if let Phase::Restoring(restore) = &mut self.phase {
            if restore.advance(&self.disk, runtime, false) {
                self.leave_phase(runtime);
                runtime.cache.reuse(job.slot, job.need());
                self.phase = Phase::Prefill { reused: runtime.cache[job.slot].processed() };
            } else {
                std::thread::sleep(PAUSE);
            }
            return Ok(());
        }
        runtime.step(slice::from_mut(job))?;
        if let Phase::Prefill { reused } = self.phase
            && job.has_token()
        {
            let shared = [&job.shared_prefixes[..], &[reused]].concat();
            self.disk.remember(&mut runtime.cache, job.slot, &shared);
            self.phase = Phase::Decode;
        }
        self.disk.save_some(runtime);
        Ok(())
    }

    /// Hands the writer all that a generation has computed, however it has ended.
    pub fn finish(&mut self, runtime: &mut Runtime, job: &Job) {
        if let Phase::Prefill { .. } | Phase::Decode = self.phase {
            self.disk.remember(&mut runtime.cache, job.slot, &job.shared_prefixes);
        }
        self.leave_phase(runtime);
        self.disk.save_some(runtime);
        let start = Instant::now();
        while self.disk.has_unsaved() && self.disk.link.is_worth_waiting_for(start) {
            std::thread::sleep(PAUSE);
            self.disk.save_some(runtime);
        }
    }

    fn leave_phase(&mut self, runtime: &mut Runtime) {
        if let Phase::Restoring(restore) = std::mem::replace(&mut self.phase, Phase::Idle) {
            restore.close(&mut runtime.cache);
        }
    }
}
