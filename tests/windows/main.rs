//! The tool and its zip for Windows, under Wine. `scripts/check-windows` builds them and runs these.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod building;
mod figures;
mod powershell;
mod serving;
#[path = "../product/support/mod.rs"]
#[allow(dead_code)]
mod support;
mod wine;
mod zip;
