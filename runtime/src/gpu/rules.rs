//! What a patch tells the runtime about its GPU kernel.

use std::ffi::CStr;

use ggml_sys::ggml_tensor;

use super::abi::GemmPlan;
use super::request::Request;
use super::variant::Variant;
use crate::Decline;
use crate::compare::Tolerance;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    Matmul,
    Attention,
    GatedDeltaNet,
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub op: Op,
    pub takes: fn(&Request<'_>) -> Result<Launch, Decline>,
    /// Whether matmuls that read one input should stand together.
    pub groups: fn() -> bool,
    /// Whether the patch takes these weights at some batch size. Only such matmuls are moved.
    pub takes_weights: fn(&Request<'_>, &ggml_tensor) -> bool,
    /// Called before the first graph is allocated, if the patch is on for every GPU.
    pub on_every_gpu: fn(),
    /// Whether it takes a prompt's batches, for whose scratch memory the server must leave room.
    pub takes_prompts: bool,
}

impl Rules {
    pub const fn new(op: Op, takes: fn(&Request<'_>) -> Result<Launch, Decline>) -> Self {
        Self { op, takes, groups: || false, takes_weights: |_, _| true, on_every_gpu: || (), takes_prompts: false }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The function of `lf/paths/NAME.cu`.
    Kernel(&'static CStr),
    /// Stock's own kernel, whose hook asks [`super::takes_hints`].
    Hints,
}

/// How a patch would compute the leading nodes.
#[derive(Debug, Clone)]
pub struct Launch {
    pub route: Route,
    pub nodes: usize,
    pub plan: GemmPlan,
    pub variant: Variant,
    pub tolerance: Tolerance,
    /// Whether the user set the patch's switch, which keeps a slower kernel on.
    pub is_wanted: bool,
    /// Whether the patch has another launch to offer, should this one be slower than stock or be refused.
    pub has_second_try: bool,
}

impl Launch {
    /// For one node, and no GEMM.
    pub fn new(route: Route, variant: Variant, tolerance: Tolerance, is_wanted: bool) -> Self {
        Self { route, nodes: 1, plan: GemmPlan::default(), variant, tolerance, is_wanted, has_second_try: false }
    }
}
