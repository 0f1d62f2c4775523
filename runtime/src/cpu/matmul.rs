//! `MUL_MAT` and `MUL_MAT_ID` on the CPU: reads the node, and plans it, or its whole group, for the first patch that takes it.

use std::ffi::c_void;
use std::rc::Rc;

use ggml_sys::{GGML_TYPE_F16, GGML_TYPE_F32, ggml_tensor};
use lf_kernels::Team;
pub use lf_kernels::matmul::{Epilogue, WeightType};
use lf_kernels::matmul::{Input, Layout, Matmul, Member, Routing, Supply};

use super::first_use;
use super::host::{Cpu, layout_of};
use super::patches::{first_to_take, patches};
use super::rules::PREFILL_ROWS;
pub use super::rules::{MatmulCall as Call, MatmulRules as Rules};
use super::stage::{Count, Node, Planner, Stage, Worker};
use crate::graph::{Tensor, is_leaf};
use crate::nodes::foreign::is_renumbered;
use crate::nodes::matmul::{HINT, INPUT, NOT_DENSE, Product, WEIGHT_TYPE, reads_same_input};
use crate::{Decline, State};

const LAYOUT: Decline = Decline::because("layout", "it does not know the layout of these weights");

pub const MAX_GROUP: usize = 8;

/// Experts that a patch brings into memory as they are needed, for a group of matmuls.
pub struct Supplied {
    /// For each matmul, the table of its experts' addresses, and their layout.
    pub members: Vec<(*const *const u8, Layout)>,
    pub supply: Box<dyn Supply>,
}

/// Answers for the weights of a group, if the patch holds them all.
pub type Supplier = fn(&[&ggml_tensor]) -> Option<Supplied>;

fn supplied(nodes: &[Node]) -> Option<Supplied> {
    let weights: Vec<_> = nodes.iter().map(|node| node.source(2).and(node.source(0))).collect::<Option<_>>()?;
    patches(|code| code.cpu_supply).find_map(|(_, supply)| supply(&weights))
}

/// Whether a patch would take the matmuls of these experts.
pub fn takes_experts(weights: &ggml_tensor) -> bool {
    let kind = WeightType::from_id(weights.type_).filter(|_| !is_renumbered(weights.type_) && weights.size(3) == 1);
    let has_kernel = |(cpu, kind): (Cpu, WeightType)| {
        kind.takes(Layout::Rows, weights.size(1), weights.size(0)) && first_use::kernel(cpu, kind).is_ok()
    };
    patches(|code| code.cpu_experts).next().is_some() && Cpu::get().zip(kind).is_some_and(has_kernel)
}

pub(super) fn is_matmul(cpu: Cpu, node: &ggml_tensor) -> bool {
    node.op == cpu.host.mul_mat || node.op == cpu.host.mul_mat_id
}

/// The patches that are asked about this kind of matmul.
fn candidates(cpu: Cpu, node: &ggml_tensor) -> impl Iterator<Item = (&'static State, Rules)> {
    let has_experts = node.op == cpu.host.mul_mat_id;
    patches(move |code| if has_experts { code.cpu_experts } else { code.cpu_matmul })
}

/// For batches from decode to prefill, whether a patch would take a matmul of the node's weights.
fn taken_batches(cpu: Cpu, node: &ggml_tensor) -> [bool; 4] {
    let weights = node.source(0).filter(|weights| is_matmul(cpu, node) && !is_renumbered(weights.type_));
    let Some(kind) = weights.and_then(|weights| WeightType::from_id(weights.type_)) else { return [false; 4] };
    [1, PREFILL_ROWS - 1, PREFILL_ROWS, usize::MAX].map(|tokens| {
        let call = Call { tokens, weights: Some(kind) };
        candidates(cpu, node).any(|(_, rules)| (rules.takes)(&call).is_ok()) && first_use::kernel(cpu, kind).is_ok()
    })
}

pub(super) fn takes_every_batch(cpu: Cpu, node: &ggml_tensor) -> bool {
    !taken_batches(cpu, node).contains(&false)
}

/// The base's repacking only serves the batches that are left to stock, and we must be able to read it for the others.
pub(crate) fn refuses_repacking(node: &ggml_tensor, traits: *const c_void) -> bool {
    let taken = Cpu::get().map_or([false; 4], |cpu| taken_batches(cpu, node));
    !taken.contains(&false) || taken.contains(&true) && layout_of(traits).is_none()
}

pub(super) fn is_taken(cpu: Cpu, node: &ggml_tensor) -> bool {
    is_matmul(cpu, node) && candidates(cpu, node).any(|(_, rules)| route(cpu, rules, node).is_ok())
}

/// The node's multiply-adds.
fn work(node: &ggml_tensor) -> u64 {
    node.source(0).map_or(0, |weights| weights.ne[0] * node.ne.iter().product::<i64>()) as u64
}

/// The node's work, and why the patches would leave it to stock, if one of them would explain that.
pub(super) fn foresee(cpu: Cpu, node: &ggml_tensor) -> (u64, Option<Decline>) {
    let outcomes: Option<Vec<_>> = candidates(cpu, node).map(|(_, rules)| route(cpu, rules, node).err()).collect();
    match outcomes.and_then(|declines| declines.into_iter().find(|decline| decline.explanation.is_some())) {
        // The base's special kernels are cheap, and take one row at a time.
        Some(HINT) => (0, None),
        refusal => (work(node), refusal),
    }
}

/// Matmuls of one input that are computed in one launch.
pub struct Group {
    kernel: Matmul,
    members: Vec<Member>,
    input: Input,
    supply: Option<Box<dyn Supply>>,
    counts: Vec<Count>,
}

impl Group {
    fn new(
        planner: Planner,
        kernel: Matmul,
        nodes: &[Node],
        mut members: Vec<Member>,
        input: Input,
        counts: Vec<Count>,
    ) -> Self {
        let supply = supplied(nodes).map(|supplied| {
            for (member, (addresses, layout)) in members.iter_mut().zip(supplied.members) {
                (member.weights, member.layout) = (addresses.cast(), layout);
            }
            supplied.supply
        });
        Self { kernel, members, input: Input { may_round: planner.is_encoder, ..input }, supply, counts }
    }

    /// The longest that `nodes` start with, if a patch takes the first of them.
    pub fn find(planner @ Planner { cpu, .. }: Planner, nodes: &[Node]) -> Option<Self> {
        // Weights that are a result could be written within the same stage.
        let has_stored_weights = |node: &ggml_tensor| node.source(0).is_some_and(is_leaf);
        let first =
            *nodes.first().filter(|node| is_matmul(cpu, node) && cpu.computes(node) && has_stored_weights(node))?;
        let (state, rules, (kernel, leader, input)) =
            candidates(cpu, first).find_map(|(state, rules)| Some((state, rules, route(cpu, rules, first).ok()?)))?;
        let is_supplied = supplied(&[first]).is_some();
        let follower = |node: &Node| {
            let joins = (rules.groups)() && reads_same_input(node, first, first.op) && node.src[2] == first.src[2];
            let joins = joins && supplied(&[node]).is_some() == is_supplied;
            let (_, member, other) = (joins && has_stored_weights(node)).then(|| route(cpu, rules, node).ok())??;
            let may_mix = (rules.mixes_types)() && member.kind.shares_input(leader.kind);
            let may_mix = may_mix && (leader.kind.is_quantized() || !planner.is_encoder);
            ((member.kind == leader.kind || may_mix) && other.routing == input.routing).then_some(member)
        };
        let members: Vec<_> =
            [leader].into_iter().chain(nodes[1..].iter().map_while(follower)).take(MAX_GROUP).collect();
        let counts = nodes[..members.len()].iter().map(|node| Count::Ran(state, work(node))).collect();
        Some(Self::new(planner, kernel, &nodes[..members.len()], members, input, counts))
    }

    pub fn nodes(&self) -> usize {
        self.members.len()
    }

    /// Whether each thread converts all of the input for itself, with no barrier.
    pub fn has_small_input(&self) -> bool {
        self.input.is_small()
    }

    pub fn work_size(&self, threads: usize) -> usize {
        self.kernel.work_size(self.members[0].kind, &self.input, threads)
    }

    /// For a small input, `values` may be this thread's own copy of it, with the same strides.
    ///
    /// # Safety
    /// Every thread of the team calls this, with [`Self::work_size`] bytes of work buffer, once the input is computed. With
    /// an epilogue, all members have as many rows.
    pub unsafe fn run(&self, values: Option<*const f32>, epilogue: Option<Epilogue<'_>>, team: &Team<'_>) {
        let input = Input { data: values.unwrap_or(self.input.data), ..self.input };
        // SAFETY: `route` checked each member, and the caller promised the rest.
        unsafe {
            match &self.supply {
                Some(supply) => self.kernel.run_supplied(&self.members, &input, &**supply, epilogue, team),
                None => self.kernel.run(&self.members, &input, epilogue, team),
            }
        }
    }

    /// A stage for this many nodes, the group's among them, in which each thread calls `run`.
    pub fn into_stage(
        mut self,
        nodes: usize,
        work_size: usize,
        has_epilogue: bool,
        run: impl Fn(&Self, &Worker<'_>) + 'static,
    ) -> Stage {
        let counts = std::mem::take(&mut self.counts);
        let group = Rc::new(self);
        let next = Rc::clone(&group);
        let prefetch = move |team: &Team<'_>| next.kernel.prefetch(&next.members, &next.input, has_epilogue, team);
        let stage = Stage::new(nodes, work_size, move |worker| run(&group, worker));
        Stage { counts, prefetch: Some(Box::new(prefetch)), ..stage }
    }

    fn into_own_stage(self, threads: usize) -> Stage {
        let (nodes, work_size) = (self.nodes(), self.work_size(threads));
        // SAFETY: every thread runs the stage, with that much work buffer.
        self.into_stage(nodes, work_size, false, |group, worker| unsafe { group.run(None, None, &worker.team) })
    }
}

pub(super) fn plan(planner @ Planner { cpu, threads, .. }: Planner, node: Node) -> Result<Stage, Vec<Count>> {
    let work = if node.op_params[1] == 0 { work(node) } else { 0 };
    first_to_take(candidates(cpu, node), work, |rules| {
        let (kernel, member, input) = route(cpu, rules, node)?;
        Ok(Group::new(planner, kernel, &[node], vec![member], input, Vec::new()).into_own_stage(threads))
    })
}

/// A stage for two or more of the leading nodes.
pub(super) fn plan_group(planner: Planner, nodes: &[Node]) -> Option<Stage> {
    Group::find(planner, nodes).filter(|group| group.nodes() > 1).map(|group| group.into_own_stage(planner.threads))
}

fn route(cpu: Cpu, rules: Rules, node: &ggml_tensor) -> Result<(Matmul, Member, Input), Decline> {
    let product = Product::of(node, cpu.host.mul_mat_id)?;
    (rules.takes)(&Call { tokens: product.tokens, weights: WeightType::from_id(product.weights.type_) })?;
    let (input, member) = (input_of(&product)?, member_of(&product)?);
    Ok((first_use::kernel(cpu, member.kind)?, member, input))
}

fn member_of(&Product { node, weights, rows, columns, .. }: &Product<'_>) -> Result<Member, Decline> {
    let kind = WeightType::from_id(weights.type_).ok_or(WEIGHT_TYPE)?;
    let layout = layout_of(weights.extra).ok_or(LAYOUT)?;
    // A convolution multiplies its patches, and some projectors a transposed copy of their weights.
    // SAFETY: a view's owner lives as long as the graph.
    let is_result = !is_leaf(unsafe { &*weights.owner() });
    let is_float_result = is_result && !kind.is_quantized() && weights.size(2) == 1;
    if !(is_leaf(weights) || is_float_result) || weights.size(3) != 1 {
        return Err(NOT_DENSE);
    }
    let is_readable = kind.takes(layout, rows, columns) && weights.is_packed(kind.row_bytes(columns));
    is_readable
        .then_some(Member { weights: weights.data.cast(), kind, layout, rows, out: node.data.cast() })
        .ok_or(LAYOUT)
}

fn input_of(&Product { node, weights, input, rows, columns, .. }: &Product<'_>) -> Result<Input, Decline> {
    let has_float_rows = |tensor: &ggml_tensor| tensor.type_ == GGML_TYPE_F32 && tensor.nb[0] == 4;
    let products = node.size(1) * node.size(2) * node.size(3);
    if node.op_params[1] != 0 {
        return Err(HINT);
    }
    let takes_f16 = WeightType::from_id(weights.type_).is_some_and(WeightType::takes_f16_input);
    let is_f16 = takes_f16 && input.type_ == GGML_TYPE_F16 && input.nb[0] == 2;
    let is_covered = (is_f16 || has_float_rows(input)) && has_float_rows(node) && node.is_packed(4 * rows);
    if !is_covered || products * rows * columns == 0 || products > u32::MAX as usize {
        return Err(INPUT);
    }
    let routing = match node.source(2) {
        None => Routing::Stacked { matrices: weights.size(2) },
        Some(ids) if ids.nb[0] != 4 => return Err(INPUT),
        Some(ids) => {
            Routing::Experts { ids: ids.data.cast(), stride: ids.nb[1], used: ids.size(0), experts: weights.size(2) }
        }
    };
    let (counts, strides) = ([1, 2, 3].map(|dimension| input.size(dimension)), [input.nb[1], input.nb[2], input.nb[3]]);
    Ok(Input { data: input.data.cast(), is_f16, may_round: false, columns, counts, strides, routing })
}
