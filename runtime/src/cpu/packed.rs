//! Weights that lie in main memory in the kernels' packed layout, which stock cannot read.
//!
//! A tensor's `extra` marks them. Before any op but our own matmul would read them, they go back to the file's layout.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use ggml_sys::ggml_tensor;
use lf_kernels::matmul::{GROUP_ROWS, Matmul, WeightType};
use once_cell::sync::Lazy;

use super::host::{Cpu, packed_mark};
use super::stage::Node;
use super::{first_use, matmul};
use crate::graph::Tensor;
use crate::log;
use crate::nodes::foreign::is_renumbered;

/// A thread packs about this much at a time, which is a huge page.
const CHUNK_BYTES: usize = 2 << 20;
/// More threads would only wait for memory.
const MOST_THREADS: usize = 8;

static CORES: Lazy<usize> = Lazy::new(|| std::thread::available_parallelism().map_or(1, usize::from));

static LAYOUTS_VERSION: AtomicU32 = AtomicU32::new(0);

/// It grows whenever weights change their layout.
pub(super) fn layouts_version() -> u32 {
    LAYOUTS_VERSION.load(Ordering::Acquire)
}

pub fn is_packed(tensor: &ggml_tensor) -> bool {
    tensor.extra.cast_const() == packed_mark()
}

/// Packs the rows of one tensor.
#[derive(Clone, Copy)]
pub struct Packer {
    kernel: Matmul,
    kind: WeightType,
    columns: usize,
}

impl Packer {
    /// For a stored matrix, or a stack of them, that packing makes faster.
    pub fn of(weights: &ggml_tensor) -> Option<Self> {
        let kind = WeightType::from_id(weights.type_).filter(|_| !is_renumbered(weights.type_))?;
        let is_whole = weights.view_src.is_null() && weights.is_packed(kind.row_bytes(weights.size(0)));
        let has_groups = weights.size(0) > 0 && weights.size(1) >= GROUP_ROWS;
        let kernel =
            first_use::kernel(Cpu::get().filter(|_| kind.is_quantized() && is_whole && has_groups)?, kind).ok()?;
        kernel.prefers_packed(kind).then_some(Self { kernel, kind, columns: weights.size(0) })
    }

    /// The rows start with a group, and end with a group or their matrix.
    pub fn pack(self, from: &[u8], to: &mut [u8]) {
        self.kernel.pack(self.kind, self.columns, from, to);
    }
}

/// Whether `node` is a matmul whose weights gain by packing, and that the patches take at every batch size.
///
/// Under `--numa` the thread that first reads a mapped page decides its place, so weights stay mapped.
pub fn suits(node: &ggml_tensor) -> bool {
    let is_taken = |cpu: Cpu| !cpu.is_numa() && matmul::takes_every_batch(cpu, node);
    Cpu::get().is_some_and(is_taken) && node.source(0).and_then(Packer::of).is_some()
}

/// Marks a tensor that has no values yet as packed, if it can be.
pub fn mark(tensor: &mut ggml_tensor) {
    if Packer::of(tensor).is_some() {
        tensor.extra = packed_mark().cast_mut();
    }
}

/// The bytes of a row and of a matrix.
fn sizes(tensor: &ggml_tensor, kind: WeightType) -> [usize; 2] {
    let row = kind.row_bytes(tensor.size(0));
    [row, row * tensor.size(1)]
}

/// Fills a packed tensor from `rows`, which are all its bytes as in the file. It calls `done` with each chunk that it has read.
///
/// # Safety
/// The tensor is allocated, and nothing else uses its data.
pub unsafe fn fill(tensor: &ggml_tensor, rows: &[u8], done: impl Fn(&[u8]) + Sync) {
    let packer = Packer::of(tensor).expect("it was marked");
    let [row_bytes, matrix_bytes] = sizes(tensor, packer.kind);
    assert_eq!(rows.len(), matrix_bytes * tensor.size(2) * tensor.size(3));
    // SAFETY: that is the tensor's size, and the caller promised the rest.
    let data = unsafe { std::slice::from_raw_parts_mut(tensor.data.cast::<u8>(), rows.len()) };
    let chunk = CHUNK_BYTES.next_multiple_of(GROUP_ROWS * row_bytes);
    let matrices = rows.chunks(matrix_bytes).zip(data.chunks_mut(matrix_bytes));
    let chunks = Mutex::new(matrices.flat_map(|(from, to)| from.chunks(chunk).zip(to.chunks_mut(chunk))));
    let next = || chunks.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        while let Some((from, to)) = next() {
            packer.pack(from, to);
            done(from);
        }
    };
    let threads = (rows.len() / CHUNK_BYTES).min(*CORES).min(MOST_THREADS);
    std::thread::scope(|scope| {
        // A thread that cannot be started leaves its chunks to the others.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
}

/// Puts a tensor back into the file's layout for good, if it is packed.
///
/// # Safety
/// `tensor` is valid, and no other thread computes with it.
pub unsafe fn restore(tensor: *mut ggml_tensor) {
    // SAFETY: passed on from the caller.
    let Some(packed) = unsafe { tensor.as_ref() }.filter(|tensor| is_packed(tensor)) else { return };
    let kind = WeightType::from_id(packed.type_).expect("it was marked");
    let ([_, matrix_bytes], columns, data) = (sizes(packed, kind), packed.size(0), packed.data.cast::<u8>());
    for matrix in 0..if data.is_null() { 0 } else { packed.size(2) * packed.size(3) } {
        // SAFETY: the matrix lies within the tensor.
        kind.restore_rows(
            unsafe { std::slice::from_raw_parts_mut(data.add(matrix * matrix_bytes), matrix_bytes) },
            columns,
        );
    }
    // SAFETY: passed on from the caller.
    unsafe { (*tensor).extra = std::ptr::null_mut() };
    LAYOUTS_VERSION.fetch_add(1, Ordering::Release);
}

/// Restores the packed weights that one of `nodes` would read other than through our matmul.
pub(super) fn restore_unreadable(cpu: Cpu, nodes: &[Node]) {
    for node in nodes {
        for (index, pointer) in node.src.iter().enumerate().filter(|(_, pointer)| !pointer.is_null()) {
            let Some(source) = node.source(index) else { continue };
            let owner = if source.view_src.is_null() { *pointer } else { source.view_src };
            // SAFETY: a view's tensor lives as long as the view.
            let Some(weights) = unsafe { owner.as_ref() }.filter(|owner| is_packed(owner)) else { continue };
            let is_ours = index == 0 && owner == *pointer && matmul::is_taken(cpu, node);
            if !is_ours && !node.ne.contains(&0) {
                log(format_args!(
                    "{} goes back to the file's layout, since stock's {} reads it",
                    weights.name(),
                    cpu.op_of(node)
                ));
                // SAFETY: no thread computes this graph yet.
                unsafe { restore(owner) };
            }
        }
    }
}
