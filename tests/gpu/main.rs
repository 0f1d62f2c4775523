//! The GPU patches' real sources on the host shim, compiled once as for gfx1201 and once as for sm_90.
#![cfg(target_arch = "x86_64")]

mod attention;
mod faults;
mod first_use;
mod gemm;
mod graphs;
mod host;
mod mmvk;
mod model;
mod scene;
#[allow(dead_code)]
#[path = "../product/support/mod.rs"]
mod support;
mod trust;
