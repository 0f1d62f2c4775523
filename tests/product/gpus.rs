//! Which GPUs the tool finds, and which toolkit it builds with, on pretend machines.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::support::*;

/// A driver with these compute capabilities, in its own order.
const DRIVER: &str = "static const int found[] = { CAPABILITIES };
int cuInit(unsigned flags) { return flags; }
int cuDeviceGet(int * device, int index) { *device = index; return index >= sizeof found / sizeof *found; }
int cuDeviceGetAttribute(int * to, int which, int device) { *to = which == 75 ? found[device] / 10 : found[device] % 10; return 0; }";

struct Machine(tempfile::TempDir);

impl Machine {
    fn with(amd: &[&str], nvidia: &str) -> Self {
        let machine = Self(scratch());
        let agent = |name: &&str| {
            format!("Agent 1\n*******\n  Name:   {name}  \n  Uuid:  GPU-{name}\n  ISA 1\n    Name:  amdgcn\n")
        };
        let agents: String = ["AMD Ryzen 9"].iter().chain(amd).map(agent).collect();
        machine.program("rocm/bin/rocminfo", &format!("echo 'HSA Agents\n{agents}'"));
        let source = write(machine.path().join("driver.c"), DRIVER.replace("CAPABILITIES", nvidia));
        Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(machine.path().join("libcuda.so.1")).ok();
        machine
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn program(&self, name: &str, script: &str) {
        let path = write(self.path().join(name), format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn tool(&self, args: &[&str]) -> Command {
        let mut tool = tool(args);
        tool.env_remove("CUDA_VISIBLE_DEVICES").env_remove("HIP_VISIBLE_DEVICES").env_remove("CUDACXX");
        tool.env("ROCM_PATH", self.path().join("rocm")).env("CUDA_PATH", self.path().join("cuda"));
        tool.env("LD_LIBRARY_PATH", self.path());
        tool
    }
}

#[test]
fn the_list_is_the_runtimes_own() {
    let machine = Machine::with(&["gfx1201", "gfx1100"], "120, 86");
    assert!(machine.tool(&["doctor"]).run().out.contains("gfx1201, gfx1100, sm_120, sm_86"));
    let picked = machine.tool(&["doctor"]).env("HIP_VISIBLE_DEVICES", "GPU-gfx1100,0").run();
    assert!(picked.out.contains("gfx1100, gfx1201, sm_120, sm_86"));
}

#[test]
fn a_built_in_gpu_beside_a_card_decides_nothing() {
    let on = |tool: &mut Command| tool.json()["patches"]["0001"]["on"].clone();
    assert_eq!(
        on(&mut Machine::with(&["gfx1036", "gfx1201"], "").tool(&["switches", "--json"])),
        json!(["cpu", "gpu"])
    );
    assert_eq!(on(&mut tool(&["switches", "--json", "--assume-gpu", "gfx1201,gfx1036"])), json!(["cpu", "gpu"]));

    let machine = Machine::with(&["gfx1036"], "89");
    machine.program("cuda/bin/nvcc", "");
    machine.tool(&["path"]).fails(1, &["found a sm_89, so the backend is cuda"]);
}

#[test]
fn cmake_finds_a_compiler_that_is_not_on_the_path() {
    let machine = Machine::with(&[], "");
    machine
        .program("tools/cmake", "echo \"CMake Error: I would use $(command -v nvcc) and $(command -v hipcc)\"; exit 1");
    // Its home has only the base, which the patched build has fetched.
    patched();
    std::os::unix::fs::symlink(lf_oracle::home().join("bases"), machine.path().join("bases")).unwrap();
    for (backend, compiler) in [("cuda", "cuda/bin/nvcc"), ("hip", "rocm/bin/hipcc")] {
        machine.program(compiler, "");
        let mut build = machine.tool(&["build", "--stock", "--backend", backend]);
        // Only the tools that a build asks for, so that this machine's own toolkits stay out of it.
        build.env("PATH", machine.path().join("tools")).env("LLAMA_OVERLAY_HOME", machine.path());
        ["cc", "c++", "ninja"].iter().for_each(|name| machine.program(&format!("tools/{name}"), ""));
        build.env_remove("CC").env_remove("CXX").fails(1, &[machine.path().join(compiler).to_str().unwrap()]);
    }
}
