//! How often a patch ran, and why it declined.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

#[derive(Debug, Default)]
pub struct Counters {
    ran: AtomicU64,
    declined: Mutex<BTreeMap<&'static str, u64>>,
}

impl Counters {
    pub const fn new() -> Self {
        Self { ran: AtomicU64::new(0), declined: Mutex::new(BTreeMap::new()) }
    }

    pub fn count_run(&self) {
        self.ran.fetch_add(1, Ordering::Relaxed);
    }

    /// Counts a decline under `reason`, a snake_case word, and says whether it is the first for that reason.
    pub fn count_decline(&self, reason: &'static str) -> bool {
        let mut declined = self.declined.lock().unwrap_or_else(PoisonError::into_inner);
        let count = declined.entry(reason).or_default();
        *count += 1;
        *count == 1
    }

    pub fn ran(&self) -> u64 {
        self.ran.load(Ordering::Relaxed)
    }

    pub fn declined(&self) -> BTreeMap<&'static str, u64> {
        self.declined.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
