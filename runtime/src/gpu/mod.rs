//! Offers each op of the GPU backend to the patches, and lets a path run only once it has passed its first-use check.

pub mod abi;
pub mod algorithms;
mod check;
pub mod gemm;
pub mod gemm_switches;
mod offer;
mod saved;
mod verdicts;

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::{Mutex, PoisonError, RwLock};

use ggml_sys::ggml_tensor;
use lf_switches::{Gpu, Machine, Place};
use once_cell::sync::OnceCell;

use self::abi::{Host, Work};
pub use self::check::Tolerance;
use self::check::{Side, Trial};
pub use self::offer::Offer;
use self::verdicts::Verdicts;
use crate::graph::{self, Tensor};
use crate::series::states;
use crate::{Decline, State, runtime, settings};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Matmul,
    Attention,
    GatedDeltaNet,
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub op: Op,
    pub takes: fn(&Offer<'_>) -> Result<Path, Decline>,
    /// Whether matmuls that read one input should stand together.
    pub groups: fn() -> bool,
    /// Called once, if the patch is on for every GPU.
    pub on_every_gpu: fn(),
}

impl Rules {
    pub const fn new(op: Op, takes: fn(&Offer<'_>) -> Result<Path, Decline>) -> Self {
        Self { op, takes, groups: || false, on_every_gpu: || () }
    }
}

/// `struct ggml_lf_gpu_plan`
#[repr(C)]
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Plan {
    pub chunk_rows: i32,
    pub keep: i32,
    pub is_fp8: bool,
    pub is_direct: bool,
    pub compares_conversions: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The function of `lf/paths/NAME.cu`.
    Kernel(&'static CStr),
    /// Stock's own kernel, whose hook asks [`takes_hints`].
    Hints,
}

/// How a patch would compute the leading nodes.
#[derive(Debug, Clone)]
pub struct Path {
    pub route: Route,
    pub nodes: usize,
    pub plan: Plan,
    /// Calls of one variant share a first-use check.
    pub variant: String,
    pub tolerance: Tolerance,
    /// Whether the user set the patch's switch, which keeps a slower path on.
    pub is_wanted: bool,
}

struct Card {
    gpu: Gpu,
    description: String,
    /// The patches that are on for this GPU.
    patches: RwLock<Vec<(&'static State, Rules)>>,
    verdicts: Mutex<Verdicts>,
}

impl Card {
    fn patches(&self) -> std::sync::RwLockReadGuard<'_, Vec<(&'static State, Rules)>> {
        self.patches.read().unwrap_or_else(PoisonError::into_inner)
    }
}

static BACKEND: OnceCell<(Host, Vec<Card>)> = OnceCell::new();

thread_local! {
    static HINTS: Cell<bool> = const { Cell::new(false) };
}

/// Whether the node that this thread is about to give to stock's kernel was taken by a [`Route::Hints`]. It answers once.
pub fn takes_hints() -> bool {
    HINTS.take()
}

fn card(index: usize) -> Option<(&'static Host, &'static Card)> {
    let (host, cards) = BACKEND.get()?;
    Some((host, cards.get(index)?))
}

/// `names` are each GPU's target and description.
fn attach(host: Host, names: Vec<[String; 2]>) {
    let build = saved::build_of(host.run as *const c_void);
    let card = |[target, description]: [String; 2]| {
        let description = format!("{target}, {description}");
        let verdicts = Mutex::new(Verdicts::new(&saved::folder(), &description, &build));
        Ok(Card { gpu: target.parse()?, description, patches: RwLock::default(), verdicts })
    };
    let cards = match names.into_iter().map(card).collect::<Result<Vec<_>, String>>() {
        Ok(cards) => &BACKEND.get_or_init(|| (host, cards)).1,
        Err(problem) => return runtime::log(format_args!("error: no GPU kernel runs, since {problem}")),
    };
    runtime::change_machine(|machine| machine.gpus = cards.iter().map(|card| card.gpu.clone()).collect());
    for (state, rules) in cards.first().map(|first| first.patches().clone()).unwrap_or_default() {
        if cards.iter().all(|card| card.patches().iter().any(|(other, _)| std::ptr::eq(*other, state))) {
            (rules.on_every_gpu)();
        }
    }
}

pub(crate) fn refresh(machine: &Machine) {
    for card in BACKEND.get().into_iter().flat_map(|(_, cards)| cards) {
        let on = states().filter(|state| state.patch.decide(settings(), machine, Place::Gpu(&card.gpu)).is_ok());
        *card.patches.write().unwrap_or_else(PoisonError::into_inner) =
            on.filter_map(|state| Some((state, state.code?.gpu?))).collect();
    }
}

fn order_graph(gpu: usize, nodes: &mut [&ggml_tensor]) {
    if let Some((host, _)) = card(gpu).filter(|(_, card)| card.patches().iter().any(|(_, rules)| (rules.groups)())) {
        graph::gather_matmuls(nodes, host.mul_mat);
    }
}

/// How many of the leading `nodes` a patch computed.
///
/// # Safety
/// `call` is the backend's, for these allocated nodes.
unsafe fn compute(call: *mut c_void, gpu: usize, nodes: &[&ggml_tensor]) -> usize {
    HINTS.set(false);
    let Some((host, card)) = card(gpu) else { return 0 };
    let op = match nodes[0].op {
        op if op == host.mul_mat || op == host.mul_mat_id => Op::Matmul,
        op if op == host.flash_attn_ext => Op::Attention,
        op if op == host.gated_delta_net => Op::GatedDeltaNet,
        _ => return 0,
    };
    runtime::announce(None);
    for (state, rules) in card.patches().iter().filter(|(_, rules)| rules.op == op) {
        let mut offered = nodes;
        let outcome = loop {
            let path = match (rules.takes)(&Offer { host, gpu: &card.gpu, nodes: offered }) {
                Ok(path) => path,
                Err(decline) => break Err(decline),
            };
            match (Call { host, call, op, nodes: &nodes[..path.nodes], path: &path }).run_checked(state, card) {
                // Another member of the group may be the cause.
                Err(_) if path.nodes > 1 => offered = &nodes[..1],
                outcome => break outcome.map(|()| path),
            }
        };
        match outcome {
            Err(decline) => state.decline(decline),
            Ok(path) => {
                (0..path.nodes).for_each(|_| state.ran());
                return if path.route == Route::Hints { 0 } else { path.nodes };
            }
        }
    }
    0
}

/// A path and the nodes that it takes. One exists only inside [`compute`], whose promise makes its calls to the host safe.
struct Call<'a> {
    host: &'static Host,
    call: *mut c_void,
    op: Op,
    nodes: &'a [&'a ggml_tensor],
    path: &'a Path,
}

impl Call<'_> {
    fn run_checked(&self, state: &State, card: &Card) -> Result<(), Decline> {
        card.verdicts.lock().unwrap_or_else(PoisonError::into_inner).admit(state.patch.id, self.path, || {
            // SAFETY: see the type.
            if unsafe { (self.host.is_capturing)(self.call) } {
                return Err(abi::CAPTURING);
            }
            check::first_use(self, self.path.tolerance)
        })?;
        if self.path.route == Route::Hints {
            // The backend goes on to stock's kernel, which it may fuse.
            HINTS.set(true);
            return Ok(());
        }
        self.run(Side::Ours)
    }

    fn with_work<T>(&self, side: Side, call: unsafe extern "C" fn(*mut c_void, &Work) -> T) -> T {
        let path = match (side, self.path.route) {
            (Side::Ours, Route::Kernel(name)) => name.as_ptr(),
            _ => std::ptr::null(),
        };
        let work =
            Work { path, nodes: self.nodes.as_ptr().cast(), n_nodes: self.nodes.len() as i32, plan: self.path.plan };
        HINTS.set(side == Side::Ours && self.path.route == Route::Hints);
        // SAFETY: see the type.
        let result = unsafe { call(self.call, &work) };
        HINTS.set(false);
        result
    }
}

impl Trial for Call<'_> {
    fn run(&self, side: Side) -> Result<(), Decline> {
        abi::outcome(self.with_work(side, self.host.run))
    }

    fn time(&self, side: Side) -> f32 {
        self.with_work(side, self.host.time)
    }

    fn erase(&self) {
        // SAFETY: see the type.
        self.nodes.iter().for_each(|node| unsafe { (self.host.erase)(self.call, node) });
    }

    fn results(&self) -> Vec<(usize, Vec<f32>)> {
        let read = |node: &&ggml_tensor| {
            let mut values = vec![0.0; node.ne.iter().product::<i64>() as usize];
            // SAFETY: see the type. The results of these ops are f32 with no gaps.
            unsafe { (self.host.read)(self.call, node, values.as_mut_ptr()) };
            (node.size(0) * if self.op == Op::Attention { node.size(1) } else { 1 }, values)
        };
        self.nodes.iter().map(read).collect()
    }
}
