//! The positions behind an attention mask's columns. ggml's op knows only cells, so llama's side hangs them on the mask.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};

use ggml_sys::ggml_tensor;
use lf_kernels::attention::{Order, Problem};
use once_cell::sync::OnceCell;

use crate::graph::Tensor;

/// No graph has this many masks, so an older one belongs to a graph that is done.
const MOST_MASKS: usize = 256;

/// Until the CPU has attention to compute, a GPU's masks are spared the work.
static IS_WANTED: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
struct Positions {
    keys: Vec<u64>,
    owners: Vec<i32>,
    /// All layers share it.
    order: OnceCell<Order>,
}

thread_local! {
    /// By the address of the mask, oldest first. The thread that fills a graph's inputs then waits while the CPU computes it.
    static MASKS: RefCell<VecDeque<(usize, Box<Positions>)>> = RefCell::default();
}

pub(super) fn want() {
    IS_WANTED.store(true, Ordering::Relaxed);
}

/// Room for a key for each of the mask's columns, which the caller fills. `owner` gives each token's sequence.
pub(crate) fn attach(mask: &mut ggml_tensor, tokens: usize, owner: impl Fn(usize) -> i32) -> Option<*mut u64> {
    if !IS_WANTED.load(Ordering::Relaxed) || !tokens.is_multiple_of(mask.size(3)) {
        return None;
    }
    MASKS.with_borrow_mut(|masks| {
        let address = std::ptr::from_ref(mask).addr();
        let reused = masks.iter().position(|(other, _)| *other == address).or((masks.len() == MOST_MASKS).then_some(0));
        let mut positions = reused.and_then(|index| masks.remove(index)).map(|(_, old)| old).unwrap_or_default();
        positions.keys.resize(mask.size(0) * mask.size(3), 0);
        (positions.owners, positions.order) = ((0..tokens).map(owner).collect(), OnceCell::new());
        let keys = positions.keys.as_mut_ptr();
        masks.push_back((address, positions));
        // Tensors in main memory have no other use for the field, and a copy for another device leaves it behind.
        mask.extra = std::ptr::from_mut(&mut *masks.back_mut()?.1).cast();
        Some(keys)
    })
}

/// Gives `part`, which is made of these `rows` of `whole`, the positions that `whole` has.
pub(crate) fn attach_rows(part: &mut ggml_tensor, whole: &ggml_tensor, rows: &[i32]) {
    let found = MASKS.with_borrow(|masks| {
        let (_, positions) = masks.iter().find(|(address, _)| *address == std::ptr::from_ref(whole).addr())?;
        Some((positions.keys.clone(), positions.owners.clone()))
    });
    let Some((keys, owners)) = found.filter(|(keys, _)| keys.len() == part.size(0) * part.size(3)) else { return };
    if let Some(space) = attach(part, rows.len(), |row| owners[rows[row] as usize]) {
        // SAFETY: `attach` has made space for this many keys.
        unsafe { space.copy_from_nonoverlapping(keys.as_ptr(), keys.len()) }
    }
}

/// The order of the columns of `mask`, if it carries positions that suit `problem`.
///
/// # Safety
/// The mask is the problem's, and it and the problem's `kv_rows` are filled.
pub(super) unsafe fn order_of<'a>(mask: &'a ggml_tensor, problem: &Problem) -> Option<&'a Order> {
    // SAFETY: only `attach` sets the field of a mask, and its entry outlives the graph's computation.
    let Positions { keys, owners, order } = unsafe { mask.extra.cast::<Positions>().as_ref() }?;
    let suits = [mask.size(0), mask.size(3)] == [problem.columns, problem.sequences]
        && owners.len() == problem.tokens * problem.sequences;
    // SAFETY: passed on from the caller.
    suits.then(|| order.get_or_init(|| unsafe { Order::by_positions(problem, keys, owners) }))
}
