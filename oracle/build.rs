//! Sets `cfg(runs = "NAME")` for each instruction set that the tests can run, so that the others show as ignored.

#[allow(dead_code)]
#[path = "../kernels/cpu/src/isa.rs"]
mod isa;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(runs, values(any()))");
    // Tests for another architecture run under an emulator.
    let is_emulated = std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|target| target != std::env::consts::ARCH);
    let runs = |isa: &isa::Isa| if is_emulated { *isa == isa::Isa::Neon } else { isa.is_present() };
    isa::Isa::ALL.into_iter().filter(runs).for_each(|isa| println!("cargo::rustc-cfg=runs=\"{}\"", isa.name()));
}
