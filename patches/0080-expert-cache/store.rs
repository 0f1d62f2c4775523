//! Which matrices are in memory, which are on their way, and which goes when room is needed.
//!
//! A matrix is one expert's part of one tensor. The one that goes has the lowest score, which counts its uses and halves
//! each of them as it ages.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use lf_kernels::matmul::GROUP_ROWS;

use super::disk::{CHUNK_BYTES, Chunk, Disk, ModelFile};
use super::slots::{Slot, Slots};
use super::totals::{BYTES_READ, HITS, MISSES};
use crate::cpu::matmul::MAX_GROUP;
use crate::cpu::packed::Packer;

/// In tokens. It was chosen on Granite's routing; docs/performance.md has the hit rates.
const HALF_LIFE: f64 = 32.0;
/// A batch counts as this many tokens at most, so that a long prompt does not push out what replies use.
const MOST_TOKENS_OF_BATCH: usize = 4;
/// Reads that run ahead of their use may take this part of the slots, or the fewest below.
const AHEAD_PART: usize = 16;
const FEWEST_AHEAD: usize = 48;
const PROBE_BYTES: usize = 128 << 20;

/// The experts' matrices of one tensor, and where they lie in their file.
pub struct Stack {
    pub file: Arc<ModelFile>,
    pub offset: u64,
    pub experts: usize,
    pub rows: usize,
    pub row_bytes: usize,
    pub packer: Option<Packer>,
    /// Stacks of one layer follow each other, and a token picks the same experts in each.
    pub layer: usize,
    /// Where each matrix lies, for the kernels. An address holds only while its matrix is held.
    pub addresses: Box<[AtomicUsize]>,
}

impl Stack {
    pub fn matrix_bytes(&self) -> usize {
        self.rows * self.row_bytes
    }
}

#[derive(Default)]
struct Matrix {
    stack: usize,
    pool: usize,
    /// As a binary logarithm, on a scale that grows with time, so that old scores need no update.
    score: f64,
    slot: Option<Slot>,
    chunks_left: usize,
    /// It keeps its slot.
    is_held: bool,
    /// It has been read, and not used since.
    is_new: bool,
    failure: Option<String>,
}

/// The matrices of one size.
struct Pool {
    matrix_bytes: usize,
    matrices: usize,
    slots: Slots,
    /// Those that can go, by their score's bits.
    idle: BTreeSet<(u64, usize)>,
    /// How many are held and new.
    ahead: usize,
}

pub struct Store {
    /// It comes first, so that its readers end before the slots are freed.
    disk: Disk,
    pub stacks: Arc<[Stack]>,
    first_matrices: Vec<usize>,
    matrices: Vec<Matrix>,
    pools: Vec<Pool>,
    /// In half-lives. It starts high enough that no score is negative, so their bits are ordered as they are.
    clock: f64,
}

impl Store {
    pub fn new(stacks: Arc<[Stack]>) -> std::io::Result<Self> {
        let (mut first_matrices, mut matrices, mut pools) = (Vec::new(), Vec::new(), Vec::<Pool>::new());
        for (index, stack) in stacks.iter().enumerate() {
            let matrix_bytes = stack.matrix_bytes();
            let pool = pools.iter().position(|pool| pool.matrix_bytes == matrix_bytes).unwrap_or_else(|| {
                let slots = Slots::new(matrix_bytes);
                pools.push(Pool { matrix_bytes, matrices: 0, slots, idle: BTreeSet::new(), ahead: 0 });
                pools.len() - 1
            });
            pools[pool].matrices += stack.experts;
            first_matrices.push(matrices.len());
            matrices.extend((0..stack.experts).map(|_| Matrix { stack: index, pool, ..Matrix::default() }));
        }
        Ok(Self { disk: Disk::start()?, stacks, first_matrices, matrices, pools, clock: 64.0 })
    }

    pub fn matrix(&self, stack: usize, expert: usize) -> usize {
        self.first_matrices[stack] + expert
    }

    /// In bytes a second, for reads of the first experts. Call it while no other read is under way.
    pub fn read_rate(&mut self) -> f64 {
        let Stack { file, offset, experts, .. } = &self.stacks[0];
        let (all, started) = (PROBE_BYTES.min(experts * self.stacks[0].matrix_bytes()), Instant::now());
        for start in (0..all).step_by(CHUNK_BYTES) {
            let (file, offset, bytes) = (Arc::clone(file), offset + start as u64, CHUNK_BYTES.min(all - start));
            self.disk.read(Chunk { matrix: 0, file, offset, bytes, to: None, packer: None });
        }
        while self.disk.next_done(true).is_some() {}
        all as f64 / started.elapsed().as_secs_f64()
    }

    pub fn all_bytes(&self) -> u64 {
        self.pools.iter().map(|pool| (pool.matrices * pool.matrix_bytes) as u64).sum()
    }

    pub fn taken_bytes(&self) -> u64 {
        self.pools.iter().map(|pool| (pool.slots.count() * pool.matrix_bytes) as u64).sum()
    }

    /// Each pool gets the same share of its matrices, and always enough for one expert of a group of matmuls.
    pub fn set_size(&mut self, bytes: u64) {
        let share = bytes as f64 / self.all_bytes() as f64;
        for pool in &mut self.pools {
            pool.slots.capacity = ((share * pool.matrices as f64).round() as usize).max(MAX_GROUP).min(pool.matrices);
        }
        if self.pools.iter().all(|pool| pool.slots.count() <= pool.slots.capacity) {
            return;
        }
        while self.wait_for_a_chunk() {}
        for pool in 0..self.pools.len() {
            while let Some(gone) = self.pools[pool].slots.shrink() {
                for matrix in 0..self.matrices.len() {
                    if self.matrices[matrix].slot.is_some_and(|slot| gone.contains(&slot)) {
                        self.change(matrix, |it| (it.slot, it.is_held, it.failure) = (None, false, None));
                    }
                }
            }
        }
    }

    /// Lets time pass for a matmul of one stack, and returns the weight of one of its tokens.
    pub fn start_batch(&mut self, tokens: usize) -> f64 {
        let counted = tokens.min(MOST_TOKENS_OF_BATCH) as f64;
        self.clock += counted / HALF_LIFE / self.stacks.len() as f64;
        counted / tokens as f64
    }

    pub fn add_use(&mut self, matrix: usize, weight: f64) {
        let added = self.clock + weight.log2();
        self.change(matrix, |it| it.score = added.max(it.score) + (1.0 + (-(added - it.score).abs()).exp2()).log2());
    }

    /// Holds a matrix that has a slot, and says whether it has.
    pub fn hold(&mut self, matrix: usize) -> bool {
        let has_slot = self.matrices[matrix].slot.is_some();
        self.change(matrix, |it| it.is_held = has_slot);
        has_slot
    }

    /// Holds a matrix, and starts to read it if need be. False if that must wait until others are released.
    pub fn fetch(&mut self, matrix: usize) -> bool {
        if self.hold(matrix) {
            return true;
        }
        let Some(slot) = self.free_slot(self.matrices[matrix].pool) else { return false };
        let (stacks, index) = (Arc::clone(&self.stacks), self.matrices[matrix].stack);
        let (stack, expert) = (&stacks[index], matrix - self.first_matrices[index]);
        let (bytes, group) = (stack.matrix_bytes(), GROUP_ROWS * stack.row_bytes);
        let chunk = bytes.div_ceil(bytes.div_ceil(CHUNK_BYTES)).next_multiple_of(group);
        for start in (0..bytes).step_by(chunk) {
            let (file, offset) = (Arc::clone(&stack.file), stack.offset + (expert * bytes + start) as u64);
            let (bytes, to, packer) = (chunk.min(bytes - start), Some(slot + start), stack.packer);
            self.disk.read(Chunk { matrix, file, offset, bytes, to, packer });
        }
        BYTES_READ.add(bytes as u64);
        stack.addresses[expert].store(slot, Ordering::Relaxed);
        let chunks = bytes.div_ceil(chunk);
        self.change(matrix, |it| (it.slot, it.chunks_left, it.is_held, it.is_new) = (Some(slot), chunks, true, true));
        true
    }

    fn free_slot(&mut self, pool: usize) -> Option<Slot> {
        let Pool { slots, idle, ahead, .. } = &mut self.pools[pool];
        if *ahead >= FEWEST_AHEAD.max(slots.capacity / AHEAD_PART) {
            return None;
        }
        if let Some(slot) = slots.take() {
            return Some(slot);
        }
        let (_, coldest) = *idle.first()?;
        self.change(coldest, |it| it.slot.take())
    }

    /// For a matrix that is held.
    pub fn has_arrived(&self, matrix: usize) -> bool {
        self.matrices[matrix].chunks_left == 0
    }

    pub fn is_new(&self, matrix: usize) -> bool {
        self.matrices[matrix].is_new
    }

    pub fn release(&mut self, matrix: usize) {
        self.change(matrix, |it| it.is_held = false);
    }

    /// Releases a matrix that has been multiplied, and says whether it had been read well.
    pub fn finish(&mut self, matrix: usize) -> Result<(), String> {
        if self.is_new(matrix) { &MISSES } else { &HITS }.add(1);
        let failure = self.matrices[matrix].failure.clone();
        self.change(matrix, |it| (it.is_held, it.is_new) = (false, false));
        failure.map_or(Ok(()), Err)
    }

    /// False if nothing is under way.
    pub fn wait_for_a_chunk(&mut self) -> bool {
        self.take_in_chunk(true)
    }

    pub fn take_in_chunks(&mut self) {
        while self.take_in_chunk(false) {}
    }

    fn take_in_chunk(&mut self, waits: bool) -> bool {
        let Some((matrix, outcome)) = self.disk.next_done(waits) else { return false };
        self.change(matrix, |it| {
            (it.chunks_left, it.failure) = (it.chunks_left - 1, outcome.err().or(it.failure.take()))
        });
        true
    }

    /// Every change of a matrix comes here, which keeps its pool's lists true.
    fn change<T>(&mut self, index: usize, change: impl FnOnce(&mut Matrix) -> T) -> T {
        let matrix = &mut self.matrices[index];
        let pool = &mut self.pools[matrix.pool];
        let is_idle = |it: &Matrix| it.slot.is_some() && it.chunks_left == 0 && !it.is_held;
        if is_idle(matrix) {
            pool.idle.remove(&(matrix.score.to_bits(), index));
        }
        pool.ahead -= usize::from(matrix.is_held && matrix.is_new);
        let result = change(matrix);
        pool.ahead += usize::from(matrix.is_held && matrix.is_new);
        // What could not be read is tried again at its next use.
        if is_idle(matrix) && matrix.failure.take().is_some() {
            pool.slots.give_back(matrix.slot.take().expect("it is idle"));
        } else if is_idle(matrix) {
            pool.idle.insert((matrix.score.to_bits(), index));
        }
        result
    }
}
