//! A patch in a running process: its code, where it is on, and its counters.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use lf_switches::{Counters, Device, Patch, Settings};

use crate::runtime::{self, Context, log};
use crate::{cpu, gpu};

/// What the runtime asks of a patch. A patch with hooks of its own needs none of it.
pub struct Code {
    /// What a user should know when a context starts with the patch on, such as an option that it needs.
    pub advise: fn(&Context) -> Option<String>,
    pub cpu_attention: Option<cpu::attention::Rule>,
    pub cpu_matmul: Option<cpu::matmul::Rules>,
    /// For `MUL_MAT_ID`.
    pub cpu_experts: Option<cpu::matmul::Rules>,
    pub cpu_ops: &'static [cpu::Op],
    pub cpu_fusion: Option<cpu::Fusion>,
    pub gpu: Option<gpu::Rules>,
}

impl Code {
    pub const NONE: Self = Self {
        advise: |_| None,
        cpu_attention: None,
        cpu_matmul: None,
        cpu_experts: None,
        cpu_ops: &[],
        cpu_fusion: None,
        gpu: None,
    };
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
    /// The CPU's multiply-adds: those that the patch computed, and those that it declined and no other took.
    work: [AtomicU64; 2],
    /// A bit for each device.
    on: AtomicU8,
}

impl State {
    pub const fn new(patch: &'static Patch, code: Option<&'static Code>) -> Self {
        Self { patch, code, counters: Counters::new(), work: [const { AtomicU64::new(0) }; 2], on: AtomicU8::new(0) }
    }

    pub fn is_on(&self, device: Device) -> bool {
        runtime::start();
        self.on.load(Ordering::Relaxed) & 1 << device as u8 != 0
    }

    pub(crate) fn turn_on(&self, devices: &[Device]) {
        self.on.store(devices.iter().fold(0, |bits, device| bits | 1 << *device as u8), Ordering::Relaxed);
    }

    pub fn has_cpu_kernel(&self, settings: &Settings) -> bool {
        self.code.is_some() && cpu::host::obstacle(settings).is_none()
    }

    pub fn ran(&self) {
        self.counters.count_run();
    }

    pub(crate) fn ran_on(&self, work: u64) {
        self.ran();
        self.work[0].fetch_add(work, Ordering::Relaxed);
    }

    pub(crate) fn left_to_stock(&self, work: u64) {
        self.work[1].fetch_add(work, Ordering::Relaxed);
    }

    pub(crate) fn work(&self) -> [u64; 2] {
        self.work.each_ref().map(|work| work.load(Ordering::Relaxed))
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
