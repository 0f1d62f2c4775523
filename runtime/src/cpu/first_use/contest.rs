//! One matmul of made-up weights on one thread: by stock, by each form of our kernel, and in plain arithmetic.

use std::cell::Cell;
use std::ffi::c_void;
use std::time::Instant;

use lf_kernels::matmul::{Input, Layout, Matmul, Member, WeightType};
use lf_kernels::{Isa, Team};

use crate::compare::{Finding, Output, Tolerance, compare};
use crate::cpu::host::{Cpu, Rival, layout_of};

const COLUMNS: usize = 2048;

/// The rows and the tokens repeat after these many, which keeps the reference quick. No tile has such a size.
const DISTINCT_ROWS: usize = 17;
const DISTINCT_TOKENS: usize = 11;

thread_local! {
    static IS_TIMING_STOCK: Cell<bool> = const { Cell::new(false) };
}

/// The hooks then leave everything to stock.
pub fn is_timing_stock() -> bool {
    IS_TIMING_STOCK.get()
}

pub struct Contest<'a> {
    rival: &'a Rival,
    member: Member,
    input: Input,
    wanted: &'a Output,
    found: Vec<f32>,
    work: Vec<u8>,
}

/// `None` if ggml has no memory for it.
pub fn hold<T>(
    cpu: Cpu,
    kind: WeightType,
    rows: usize,
    tokens: usize,
    mut judge: impl FnMut(&mut Contest<'_>) -> T,
) -> Option<T> {
    let (mut bytes, mut scales) = (fastrand::Rng::with_seed(1), fastrand::Rng::with_seed(2));
    let distinct = kind.sample(DISTINCT_ROWS * COLUMNS, || bytes.u8(..), || (scales.f32() - 0.3) * 0.01);
    // Whole numbers, with 127 in a pair of its own in each block. Rounding them to int8 then loses nothing.
    let value = |at: usize| [127.0, 0.0].get(at % 32).copied().unwrap_or_else(|| bytes.i8(-63..=63).into());
    let values: Vec<f32> = (0..DISTINCT_TOKENS * COLUMNS).map(value).collect();
    let wanted = reference(cpu, kind, &distinct, &values, [rows, tokens]);
    let (weights, values) =
        (distinct.repeat(rows.div_ceil(DISTINCT_ROWS)), values.repeat(tokens.div_ceil(DISTINCT_TOKENS)));

    let mut outcome = None;
    let mut visit = |rival: &Rival| {
        // SAFETY: the node is a matmul, and lives through this call.
        let stored = unsafe { &*(*rival.node).src[0] };
        // Where we would refuse stock's layout, a model's weights stay in rows.
        let (data, layout) = match layout_of(stored.extra) {
            Some(layout) => (stored.data.cast_const().cast(), layout),
            None => (weights.as_ptr(), Layout::Rows),
        };
        let member = Member { weights: data, kind, layout, rows, out: std::ptr::null_mut() };
        let (input, found) = (Input::dense(values.as_ptr(), COLUMNS, tokens), vec![0.0; rows * tokens]);
        outcome = Some(judge(&mut Contest { rival, member, input, wanted: &wanted, found, work: Vec::new() }));
    };
    unsafe extern "C" fn call(visit: *mut c_void, rival: *const Rival) {
        // SAFETY: both come from the call below.
        unsafe { (*visit.cast::<&mut dyn FnMut(&Rival)>())(&*rival) }
    }
    let (mut visit, sizes): (&mut dyn FnMut(&Rival), _) = (&mut visit, [COLUMNS, rows, tokens].map(|size| size as i64));
    IS_TIMING_STOCK.set(true);
    // SAFETY: the weights and the values cover the sizes.
    unsafe {
        (cpu.host.with_rival)(
            kind.id(),
            weights.as_ptr(),
            values.as_ptr(),
            sizes.as_ptr(),
            call,
            (&raw mut visit).cast(),
        )
    };
    IS_TIMING_STOCK.set(false);
    outcome
}

/// From the base's dequantizer, in f64.
fn reference(cpu: Cpu, kind: WeightType, weights: &[u8], values: &[f32], [rows, tokens]: [usize; 2]) -> Output {
    let mut floats = vec![0.0; DISTINCT_ROWS * COLUMNS];
    for (block, floats) in weights.chunks(kind.block().1).zip(floats.chunks_mut(kind.block().0)) {
        // SAFETY: there is room for a block of this type.
        unsafe { (cpu.host.dequantize)(kind.id(), block.as_ptr(), block.len(), floats.as_mut_ptr()) };
    }
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| f64::from(*a) * f64::from(*b)).sum::<f64>() as f32;
    let products: Vec<Vec<f32>> =
        values.chunks(COLUMNS).map(|token| floats.chunks(COLUMNS).map(|row| dot(row, token)).collect()).collect();
    let values = products.iter().cycle().take(tokens).flat_map(|token| token.iter().copied().cycle().take(rows));
    Output { values: values.collect(), token: rows, block: 16 }
}

fn microseconds(run: impl FnOnce()) -> f64 {
    let start = Instant::now();
    run();
    1e6 * start.elapsed().as_secs_f64()
}

impl Contest<'_> {
    pub fn fault_of(&mut self, isa: Isa) -> Option<String> {
        self.found.fill(f32::NAN);
        self.time_ours(isa);
        match compare(self.wanted, &self.found, Tolerance::FLOAT) {
            Finding::Close { .. } => None,
            Finding::Wrong(fault) => Some(fault),
            Finding::Inconclusive => Some("the base's dequantizer gives no reference for it".to_owned()),
        }
    }

    pub fn time_ours(&mut self, isa: Isa) -> f64 {
        let Some(kernel) = Matmul::new(isa) else { return f64::INFINITY };
        self.work.resize(kernel.work_size(self.member.kind, &self.input, 1), 0);
        let team = Team { index: 0, size: 1, work: self.work.as_mut_ptr(), barrier: &|| () };
        let member = Member { out: self.found.as_mut_ptr(), ..self.member };
        // SAFETY: `hold` made the buffers for these shapes, which every type takes.
        microseconds(|| unsafe { kernel.run(&[member], &self.input, &team) })
    }

    pub fn time_stock(&self) -> f64 {
        // SAFETY: the rival is still lent.
        microseconds(|| unsafe { (self.rival.run)(self.rival) })
    }
}
