//! The kinds of model, cache and hardware that are simulated. A token's cells take one byte.

use fastrand::Rng;
use lf_scheduler::{Config, MOST_DRAFT_ROWS, Policies};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    Plain,
    Windowed(usize),
    Recurrent,
}

pub const MEMORIES: [Memory; 3] = [Memory::Plain, Memory::Windowed(128), Memory::Recurrent];

/// A step's fixed seconds and its seconds for each row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hardware {
    pub narrow: (f64, f64),
    pub wide: (f64, f64),
    pub can_interrupt: bool,
}

pub const CPU: Hardware = Hardware { narrow: (0.05, 0.008), wide: (0.05, 0.007), can_interrupt: true };
pub const GPU: Hardware = Hardware { narrow: (0.02, 0.0005), wide: (0.025, 0.0003), can_interrupt: false };
/// Each wide ubatch copies the experts to the GPU.
pub const EXPERTS: Hardware = Hardware { narrow: (0.04, 0.02), wide: (2.0, 0.001), can_interrupt: false };

#[derive(Debug, Clone)]
pub struct Machine {
    pub memory: Memory,
    pub hardware: Hardware,
    pub slots: usize,
    pub cells: usize,
    /// Otherwise each slot has a stream of `cells`.
    pub is_pool: bool,
    /// The memory can be saved in blocks, and a pool's cells can be shared.
    pub has_blocks: bool,
    pub batch: usize,
    pub ubatch: usize,
    pub ram: usize,
    pub has_store: bool,
    pub reads_ahead: bool,
    pub clears_idle_slots: bool,
    pub noise: Rng,
}

impl Machine {
    pub fn new(memory: Memory) -> Self {
        Self {
            memory,
            hardware: CPU,
            slots: 4,
            cells: 8192,
            is_pool: true,
            has_blocks: true,
            batch: 2048,
            ubatch: 512,
            ram: 1 << 20,
            has_store: false,
            reads_ahead: true,
            clears_idle_slots: true,
            noise: Rng::with_seed(1),
        }
    }

    pub fn config(&self) -> Config {
        Config {
            policies: Policies {
                shares_prefixes: true,
                chunks_prefill: true,
                stores_prompts: self.has_store,
                reads_ahead: self.reads_ahead,
            },
            slots: self.slots,
            slot_cells: self.cells,
            batch: self.batch,
            ubatch: self.ubatch,
            needs_checkpoints: self.memory != Memory::Plain,
            most_checkpoints: 32,
            block: if self.has_blocks { 128 } else { usize::MAX },
            shares_cells: self.is_pool && self.has_blocks,
            window_cells: 0,
            least_similarity: 0.1,
            clears_idle_slots: self.clears_idle_slots && self.is_pool,
            can_interrupt: self.hardware.can_interrupt,
        }
    }

    pub fn state_bytes(&self) -> usize {
        match self.memory {
            Memory::Plain => 0,
            Memory::Windowed(window) => window,
            Memory::Recurrent => 200,
        }
    }

    /// The fewest tokens that a live state of `length` tokens can be cut back to.
    pub fn earliest(&self, length: usize) -> usize {
        match self.memory {
            Memory::Plain => 0,
            Memory::Windowed(window) => length.saturating_sub(window * (self.slots - 1) + self.ubatch),
            Memory::Recurrent => length,
        }
    }

    /// Where the base leaves checkpoints in a prompt of this length.
    pub fn checkpoints_of(&self, length: usize) -> Vec<usize> {
        let offsets = [4 + self.ubatch, 4].into_iter().filter(|_| self.memory != Memory::Plain);
        offsets.filter_map(|offset| length.checked_sub(offset)).filter(|at| *at > 0).collect()
    }

    pub fn exact_seconds(&self, rows: usize, depth: f64) -> f64 {
        let (fixed, per_row) = if rows <= MOST_DRAFT_ROWS { self.hardware.narrow } else { self.hardware.wide };
        fixed * rows.div_ceil(self.ubatch) as f64 + per_row * rows as f64 * (1.0 + depth / 20_000.0)
    }

    pub fn seconds(&mut self, rows: usize, depth: f64) -> f64 {
        self.exact_seconds(rows, depth) * (0.97 + 0.06 * self.noise.f64())
    }
}
