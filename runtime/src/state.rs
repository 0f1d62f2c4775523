//! A patch in a running process: its code, where it is on, and its counters.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use ggml_sys::ggml_type;
use lf_switches::{Counters, Device, Patch, Placement, Settings};

use crate::decline::Decline;
use crate::process::{log, machine, machine_version, settings};
use crate::{cpu, gpu, serving};

/// The options of the first llama context.
#[derive(Debug, Clone, Copy)]
pub struct Context {
    pub flash_attention: bool,
    pub type_k: ggml_type,
    pub type_v: ggml_type,
    pub has_gpu: bool,
}

/// A counter of a patch's own, for `/metrics`.
pub struct Total {
    pub(crate) name: &'static str,
    pub(crate) help: &'static str,
    pub(crate) value: AtomicU64,
}

impl Total {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help, value: AtomicU64::new(0) }
    }

    pub fn add(&self, count: u64) {
        self.value.fetch_add(count, Ordering::Relaxed);
    }
}

/// What the runtime asks of a patch. A patch with hooks of its own needs none of it.
pub struct Code {
    /// What a user should know when a context starts with the patch on, such as an option that it needs.
    pub advise: fn(&Context) -> Option<String>,
    pub cpu_attention: Option<cpu::rules::AttentionRule>,
    /// Whether attention may round a cache of floats to integers.
    pub cpu_rounds_cache: Option<fn() -> bool>,
    /// Whether a graph is an encoder's, for a patch that wants those multiplied in 16-bit integers.
    pub cpu_is_encoder: Option<fn(cpu::Cpu, &[cpu::Node]) -> bool>,
    pub cpu_matmul: Option<cpu::rules::MatmulRules>,
    /// For `MUL_MAT_ID`.
    pub cpu_experts: Option<cpu::rules::MatmulRules>,
    pub cpu_supply: Option<cpu::matmul::Supplier>,
    pub cpu_ops: &'static [cpu::Op],
    pub cpu_fusion: Option<cpu::Fusion>,
    pub gpu: Option<gpu::Rules>,
    pub totals: &'static [&'static Total],
    pub policy: Option<serving::Policy>,
}

impl Code {
    pub const NONE: Self = Self {
        advise: |_| None,
        cpu_attention: None,
        cpu_rounds_cache: None,
        cpu_is_encoder: None,
        cpu_matmul: None,
        cpu_experts: None,
        cpu_supply: None,
        cpu_ops: &[],
        cpu_fusion: None,
        gpu: None,
        totals: &[],
        policy: None,
    };
}

pub struct State {
    pub patch: &'static Patch,
    /// `None` where the build leaves the patch out.
    pub code: Option<&'static Code>,
    pub counters: Counters,
    /// The CPU's multiply-adds: those that the patch computed, and those that it declined and no other took.
    work: [AtomicU64; 2],
    /// A bit for each device, below the version of the machine that they hold for.
    on: AtomicU32,
}

impl State {
    pub const fn new(patch: &'static Patch, code: Option<&'static Code>) -> Self {
        Self { patch, code, counters: Counters::new(), work: [const { AtomicU64::new(0) }; 2], on: AtomicU32::new(0) }
    }

    pub fn is_on(&self, device: Device) -> bool {
        let (version, mut on) = (machine_version(), self.on.load(Ordering::Relaxed));
        if on >> 8 != version {
            on = self.placement().on.iter().fold(version << 8, |bits, device| bits | 1 << *device as u8);
            self.on.store(on, Ordering::Relaxed);
        }
        on & 1 << device as u8 != 0
    }

    /// Where the switches put the patch, less the places where this build cannot run it.
    pub(crate) fn placement(&self) -> Placement {
        if self.code.is_none() {
            return Placement { on: Vec::new(), why: "it is not in this build".to_owned() };
        }
        if self.code.is_some_and(|code| code.policy.is_some()) && !serving::has_adapter() {
            return Placement { on: Vec::new(), why: "the scheduler's hooks did not fit this base".to_owned() };
        }
        let mut placement = self.patch.place(settings(), &machine());
        if let Some(why) = cpu::host::obstacle(settings()).filter(|_| placement.on.contains(&Device::Cpu)) {
            placement.on.retain(|device| *device != Device::Cpu);
            placement.why += &format!("; off on {}: {why}", Device::Cpu.name());
        }
        placement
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
