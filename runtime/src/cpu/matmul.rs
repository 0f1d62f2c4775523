//! `MUL_MAT` on the CPU: reads the node, and runs it, or its whole group, for the first patch that takes it.

use std::ffi::c_void;

use ggml_sys::*;
pub use lf_kernels::matmul::WeightType;
use lf_kernels::matmul::{Input, Layout, Matmul, Member};
use once_cell::sync::OnceCell;

use super::{Cpu, WORK_SIZE, decline, patches};
use crate::Decline;
use crate::graph::Tensor;
use crate::nodes::matmul::{Product, WEIGHT_TYPE, reads_same_input, tokens_of};

/// What a patch chooses by.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub tokens: usize,
    /// `None` for a type that has no kernel.
    pub weights: Option<WeightType>,
    pub is_quantized: bool,
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub takes: fn(&Call) -> Result<(), Decline>,
    /// Whether matmuls that read one input form one launch.
    pub groups: fn() -> bool,
    pub mixes_types: fn() -> bool,
    /// Whether weights that have no kernel go through the base's kernel for one token, to keep a token's bits.
    pub row_by_row: bool,
}

const LAYOUT: Decline = Decline::because("layout", "it does not know the layout of these weights");

const MAX_GROUP: usize = 8;

/// The `extra` that the base gives to weights that it has interleaved by 8 rows and 8 bytes.
static INTERLEAVED: OnceCell<[usize; 4]> = OnceCell::new();

pub(crate) fn note_interleaved(traits: [*const c_void; 4]) {
    INTERLEAVED.get_or_init(|| traits.map(<*const c_void>::addr));
}

enum Route {
    Kernel(Member, Input),
    RowByRow,
}

pub(super) fn work_size(cpu: Cpu, threads: usize, node: &ggml_tensor) -> usize {
    match (patches(|code| code.cpu_matmul).find_map(|(_, rules)| offer(cpu, rules, node).ok()), Matmul::new(cpu.isa)) {
        (Some(Route::Kernel(_, input)), Some(kernel)) => kernel.work_size(&input, threads),
        _ => 0,
    }
}

pub(super) unsafe fn compute(cpu: Cpu, params: &ggml_compute_params, node: &ggml_tensor) -> bool {
    for (state, rules) in patches(|code| code.cpu_matmul) {
        // SAFETY: `offer` checked the shapes, and the caller is every thread of the pool.
        let outcome = offer(cpu, rules, node).and_then(|route| unsafe {
            match route {
                Route::Kernel(member, input) => launch(cpu, params, &[member], &input),
                Route::RowByRow => {
                    row_by_row(cpu, params, node);
                    Ok(())
                }
            }
        });
        match outcome {
            Err(reason) => decline(params, state, reason),
            Ok(()) => {
                if params.ith == 0 {
                    state.ran();
                }
                return true;
            }
        }
    }
    false
}

pub(super) unsafe fn compute_group(cpu: Cpu, params: &ggml_compute_params, nodes: &[&ggml_tensor]) -> usize {
    let first = nodes[0];
    let candidates = nodes.iter().take(MAX_GROUP).take_while(|node| reads_same_input(node, first, cpu.host.mul_mat));
    if candidates.clone().count() < 2 {
        return 0;
    }
    let taker =
        patches(|code| code.cpu_matmul).find_map(|(state, rules)| Some((state, rules, offer(cpu, rules, first).ok()?)));
    let Some((state, rules, Route::Kernel(leader, input))) = taker.filter(|(_, rules, _)| (rules.groups)()) else {
        return 0;
    };
    let fits = |member: &Member| {
        member.kind == leader.kind || ((rules.mixes_types)() && member.kind.shares_input(leader.kind))
    };
    let mut members = [leader; MAX_GROUP];
    let mut count = 1;
    for node in candidates.skip(1) {
        match offer(cpu, rules, node) {
            Ok(Route::Kernel(member, _)) if fits(&member) => members[count] = member,
            _ => break,
        }
        count += 1;
    }
    // SAFETY: `offer` checked each member, and the caller is every thread of the pool.
    if count < 2 || unsafe { launch(cpu, params, &members[..count], &input) }.is_err() {
        return 0;
    }
    if params.ith == 0 {
        (0..count).for_each(|_| state.ran());
    }
    count
}

unsafe fn launch(cpu: Cpu, params: &ggml_compute_params, members: &[Member], input: &Input) -> Result<(), Decline> {
    let kernel = Matmul::new(cpu.isa)
        .filter(|kernel| kernel.work_size(input, params.nth as usize) <= params.wsize)
        .ok_or(WORK_SIZE)?;
    // SAFETY: passed on from the caller.
    cpu.with_team(params, |team| unsafe { kernel.run(members, input, team) });
    Ok(())
}

/// Gives each token the bits that it would get alone from the base.
unsafe fn row_by_row(cpu: Cpu, params: &ggml_compute_params, node: &ggml_tensor) {
    let (Some(weights), Some(input)) = (node.source(0), node.source(1)) else { return };
    // This keeps the call from coming back here.
    let plain = ggml_compute_params { use_ref: true, ..*params };
    // A batch of matrices of one token each, from token `first` on.
    let compute = |first: usize, count: usize| {
        let tokens = |tensor: &ggml_tensor| {
            let row = 4 * tensor.size(0);
            let data = tensor.data.wrapping_byte_add(first * row);
            ggml_tensor { ne: [tensor.ne[0], 1, count as i64, 1], nb: [4, row, row, count * row], data, ..*tensor }
        };
        let (mut rows, mut product) = (tokens(input), tokens(node));
        product.src[1] = &raw mut rows;
        // SAFETY: the copies describe the same memory, and the work size was planned for all its tokens.
        unsafe { (cpu.host.compute_forward)(&mut { plain }, &mut product) }
    };
    if weights.extra.is_null() {
        // The base takes one dot product for each row and token, and still reads the weights only once.
        return compute(0, tokens_of(input));
    }
    for token in 0..tokens_of(input) {
        compute(token, 1);
        // SAFETY: every thread takes this path.
        unsafe { (cpu.host.barrier)(params.threadpool) };
    }
}

fn offer(cpu: Cpu, rules: Rules, node: &ggml_tensor) -> Result<Route, Decline> {
    let product = Product::of(node, cpu.host.mul_mat_id)?;
    let Product { weights, input, tokens, rows, columns, .. } = product;
    let kind = weight_type(weights.type_);
    let is_quantized = !matches!(weights.type_, GGML_TYPE_F32 | GGML_TYPE_F16 | GGML_TYPE_BF16);
    (rules.takes)(&Call { tokens, weights: kind, is_quantized })?;
    product.require_dense()?;
    let layout = match weights.extra.addr() {
        0 => Some(Layout::Rows),
        extra => INTERLEAVED.get().is_some_and(|known| known.contains(&extra)).then_some(Layout::Interleaved),
    };
    match kind.zip(layout) {
        Some((kind, layout)) if kind.takes(layout, rows, columns) && weights.is_packed(kind.row_bytes(columns)) => {
            Ok(Route::Kernel(
                Member { weights: weights.data.cast(), kind, layout, rows, out: node.data.cast() },
                Input { data: input.data.cast(), columns, tokens },
            ))
        }
        _ if rules.row_by_row => Ok(Route::RowByRow),
        _ => Err(if kind.is_some() { LAYOUT } else { WEIGHT_TYPE }),
    }
}

fn weight_type(id: ggml_type) -> Option<WeightType> {
    Some(match id {
        GGML_TYPE_Q4_K => WeightType::Q4_K,
        GGML_TYPE_Q5_K => WeightType::Q5_K,
        GGML_TYPE_Q6_K => WeightType::Q6_K,
        GGML_TYPE_Q8_0 => WeightType::Q8_0,
        GGML_TYPE_Q4_0 => WeightType::Q4_0,
        GGML_TYPE_IQ4_NL => WeightType::IQ4_NL,
        GGML_TYPE_IQ4_XS => WeightType::IQ4_XS,
        GGML_TYPE_MXFP4 => WeightType::MXFP4,
        _ => return None,
    })
}
