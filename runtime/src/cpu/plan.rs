//! Turns a graph into stages: which patch takes which nodes, with what kernel and how much of the work buffer.

use ggml_sys::ggml_tensor;

use super::host::Cpu;
use super::patches::{first_to_take, patches};
use super::rules::Op;
use super::stage::{Count, Node, Planner, Stage};
use super::{attention, coverage, matmul, packed, positions};
use crate::{State, graph};

/// What becomes of one node.
pub struct Step {
    pub node: Node,
    /// A stage for it and some nodes after it. ggml does not ask for this when its fusions are off.
    pub fused: Option<Stage>,
    /// How many steps that stage stands for.
    pub fused_steps: usize,
    /// A stage for it alone, or else the counts of those that declined it.
    pub alone: Result<Stage, Vec<Count>>,
}

pub struct GraphPlan {
    /// One for each node that ggml computes, in order.
    pub steps: Vec<Step>,
    pub work_size: usize,
}

impl GraphPlan {
    pub fn new(planner: Planner, nodes: &[Node]) -> Self {
        packed::restore_unreadable(planner.cpu, nodes);
        let (mut steps, mut fused_until) = (Vec::new(), 0);
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| planner.cpu.computes(node)) {
            let fused = (index >= fused_until).then(|| plan_fused(planner, &nodes[index..])).flatten();
            let covered = &nodes[index..][..fused.as_ref().map_or(0, |stage| stage.nodes)];
            let fused_steps = covered.iter().filter(|node| planner.cpu.computes(node)).count();
            fused_until = fused_until.max(index + covered.len());
            steps.push(Step { node, fused, fused_steps, alone: plan_alone(planner, node) });
        }
        let work_size = steps.iter().flat_map(Step::stages).map(|stage| stage.work_size).max().unwrap_or(0);
        Self { steps, work_size }
    }
}

impl Step {
    pub fn stages(&self) -> impl Iterator<Item = &Stage> {
        self.fused.iter().chain(&self.alone)
    }
}

/// The patches that compute this kind of node by themselves.
fn own_ops(cpu: Cpu, node: &ggml_tensor) -> impl Iterator<Item = (&'static State, &'static Op)> {
    let name = cpu.op_of(node);
    patches(move |code| code.cpu_ops.iter().find(|op| op.name == name))
}

fn plan_alone(planner: Planner, node: Node) -> Result<Stage, Vec<Count>> {
    match planner.cpu {
        cpu if node.op == cpu.host.flash_attn_ext => attention::plan(planner, node),
        cpu if matmul::is_matmul(cpu, node) => matmul::plan(planner, node),
        cpu => first_to_take(own_ops(cpu, node), 0, |op| (op.plan)(planner, node)),
    }
}

fn plan_fused(planner: Planner, nodes: &[Node]) -> Option<Stage> {
    let by_a_patch = patches(|code| code.cpu_fusion).find_map(|(state, fusion)| {
        let mut stage = (fusion.plan)(planner, nodes)?;
        stage.counts.push(Count::Ran(state, 0));
        Some(stage)
    });
    by_a_patch.or_else(|| matmul::plan_group(planner, nodes))
}

/// Whether a patch other than `own` takes the first of `nodes`, or has a fusion that starts there.
pub fn is_wanted_by_another(planner: Planner, own: &State, nodes: &[Node]) -> bool {
    let mut fusions = patches(|code| code.cpu_fusion).filter(|(state, _)| !std::ptr::eq(*state, own));
    own_ops(planner.cpu, nodes[0]).any(|(_, op)| (op.plan)(planner, nodes[0]).is_ok())
        || fusions.any(|(_, fusion)| (fusion.plan)(planner, nodes).is_some())
}

/// Sees each of the CPU's graphs before it is allocated.
pub(crate) fn order_graph(nodes: &mut [Node]) {
    let Some(cpu) = Cpu::get() else { return };
    if patches(|code| code.cpu_matmul).any(|(_, rules)| (rules.groups)()) {
        graph::gather_matmuls(nodes, cpu.host.mul_mat);
    }
    if patches(|code| code.cpu_attention).next().is_some()
        && nodes.iter().any(|node| node.op == cpu.host.flash_attn_ext)
    {
        positions::want();
    }
    patches(|code| code.cpu_fusion).for_each(|(_, fusion)| (fusion.order)(cpu, nodes));
    // A context reserves its graphs when it is made, so this comes before any thread reads those weights.
    packed::restore_unreadable(cpu, nodes);
    coverage::review(cpu, nodes);
}
