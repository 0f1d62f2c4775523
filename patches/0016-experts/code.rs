//! Experts: the matmuls of a mixture of experts, with the tokens grouped by expert and all experts in one launch.

use crate::Code;
use crate::cpu::matmul::Rules;

pub static CODE: Code = Code {
    cpu_experts: Some(Rules { takes: |_| Ok(()), groups: || true, mixes_types: || true, row_by_row: false }),
    ..Code::NONE
};
