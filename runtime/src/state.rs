//! A patch in a running process: its code, where it is on, and its counters.

use std::sync::atomic::{AtomicU8, Ordering};

use lf_switches::{Counters, Device, Patch, Settings};

use crate::runtime::{self, Context, log};
use crate::{cpu, gpu};

/// What the runtime asks of a patch. A patch with hooks of its own needs none of it.
pub struct Code {
    /// What a user should know when a context starts with the patch on, such as an option that it needs.
    pub advise: fn(&Context) -> Option<String>,
    pub cpu_attention: Option<cpu::attention::Rule>,
    pub cpu_matmul: Option<cpu::matmul::Rules>,
    pub gpu: Option<gpu::Rules>,
}

impl Code {
    pub const NONE: Self = Self { advise: |_| None, cpu_attention: None, cpu_matmul: None, gpu: None };
}

/// Why a patch left a call to stock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decline {
    /// Its name in the counters.
    pub reason: &'static str,
    /// Logged the first time. `None` where the call was never the patch's to take.
    pub explanation: Option<&'static str>,
}

impl Decline {
    pub const BATCH_SIZE: Self = Self::routine("batch_size");

    pub const fn routine(reason: &'static str) -> Self {
        Self { reason, explanation: None }
    }

    pub const fn because(reason: &'static str, explanation: &'static str) -> Self {
        Self { reason, explanation: Some(explanation) }
    }
}

pub struct State {
    pub patch: &'static Patch,
    /// `None` where the build leaves the patch out.
    pub code: Option<&'static Code>,
    pub counters: Counters,
    /// A bit for each device.
    on: AtomicU8,
}

impl State {
    pub const fn new(patch: &'static Patch, code: Option<&'static Code>) -> Self {
        Self { patch, code, counters: Counters::new(), on: AtomicU8::new(0) }
    }

    pub fn is_on(&self, device: Device) -> bool {
        runtime::start();
        self.on.load(Ordering::Relaxed) & 1 << device as u8 != 0
    }

    pub(crate) fn turn_on(&self, devices: &[Device]) {
        self.on.store(devices.iter().fold(0, |bits, device| bits | 1 << *device as u8), Ordering::Relaxed);
    }

    pub fn has_cpu_kernel(&self, settings: &Settings) -> bool {
        self.code.is_some_and(|code| cpu::obstacle(code, settings).is_none())
    }

    pub fn ran(&self) {
        self.counters.count_run();
    }

    pub fn decline(&self, decline: Decline) {
        if let (true, Some(explanation)) = (self.counters.count_decline(decline.reason), decline.explanation) {
            self.log(format_args!("leaves some calls to stock ({}): {explanation}", decline.reason));
        }
    }

    pub fn log(&self, message: impl std::fmt::Display) {
        log(format_args!("{} {}: {message}", self.patch.id, self.patch.name));
    }
}
