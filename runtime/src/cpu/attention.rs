//! `FLASH_ATTN_EXT` on the CPU: runs the kernel for the first patch that takes the node.

use ggml_sys::{ggml_compute_params, ggml_tensor};
pub use lf_kernels::attention::Split;
use lf_kernels::attention::{Attention, Problem};

use super::{Cpu, WORK_SIZE, decline, patches};
use crate::Decline;
pub use crate::nodes::attention::{CacheType, Call};
use crate::nodes::attention::{SHAPE, describe};

pub type Rule = fn(&Call) -> Result<Split, Decline>;

pub(super) fn work_size(cpu: Cpu, threads: usize, node: &ggml_tensor) -> usize {
    let size = |(_, rule)| {
        let (kernel, problem, split) = offer(cpu, rule, node).ok()?;
        Some(kernel.work_size(&problem, split, threads))
    };
    patches(|code| code.cpu_attention).find_map(size).unwrap_or(0)
}

pub(super) unsafe fn compute(cpu: Cpu, params: &ggml_compute_params, node: &ggml_tensor) -> bool {
    for (state, rule) in patches(|code| code.cpu_attention) {
        match offer(cpu, rule, node) {
            Err(reason) => decline(params, state, reason),
            Ok((kernel, problem, split)) if kernel.work_size(&problem, split, params.nth as usize) > params.wsize => {
                decline(params, state, WORK_SIZE);
            }
            Ok((kernel, problem, split)) => {
                if params.ith == 0 {
                    state.ran();
                }
                // SAFETY: `describe` checked the shapes, and the caller is every thread of the pool.
                cpu.with_team(params, |team| unsafe { kernel.run(&problem, split, team) });
                return true;
            }
        }
    }
    false
}

fn offer(cpu: Cpu, rule: Rule, node: &ggml_tensor) -> Result<(Attention, Problem, Split), Decline> {
    let split = rule(&Call::of(node)?)?;
    Ok((Attention::new(cpu.isa).ok_or(SHAPE)?, describe(node)?, split))
}
