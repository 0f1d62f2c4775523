//! What `build` and `doctor` do on Windows, with stand-ins where the installers put the toolchains.

use std::process::Command;

use crate::support::*;
use crate::wine::*;

const BUILD_TOOLS: [&str; 5] =
    ["tools/cmake.exe", "tools/ninja.exe", "tools/cl.exe", "tools/cargo.exe", "tools/pip.exe"];

fn machine_with(toolkit: &[&str]) -> StandIns {
    let machine = StandIns::new(&[&BUILD_TOOLS, toolkit].concat());
    let targets = lf_overlay::build::PROGRAMS.map(|name| format!("bin/{name}.exe: CXX_EXECUTABLE_LINKER__{name}\n"));
    machine.write("tools/ninja.says", targets.concat());
    machine
}

fn tool_on(machine: &StandIns, args: &[&str]) -> Command {
    let mut tool = wine(given("WINE_TOOL"));
    tool.args(args).env("WINEPATH", machine.in_wine("tools")).env("LLAMA_OVERLAY_HOME", machine.in_wine("home"));
    for name in ["CC", "CXX", "CUDACXX", "CUDA_HOME", "CUDA_PATH", "HIP_PLATFORM", "HIP_DEVICE_LIB_PATH", "ROCM_PATH"] {
        tool.env_remove(name);
    }
    if args[0] == "build" {
        tool.args(["--base", &in_wine(lf_oracle::base())]);
    }
    tool
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn an_amd_card_is_built_for_with_the_sdks_clang_and_runs_with_the_sdks_runtime() {
    let kernels = "ROCm/bin/hipblaslt/library/TensileLibrary_lazy_gfx1201.dat";
    let machine = machine_with(&[
        "ROCm/bin/hipcc.exe",
        "ROCm/bin/hipInfo.exe",
        "ROCm/bin/amdhip64_7.dll",
        "ROCm/bin/libhipblaslt.dll",
        kernels,
        "ROCm/lib/cmake/hip/hip-config.cmake",
        "ROCm/lib/llvm/bin/clang.exe",
        "ROCm/lib/llvm/bin/clang++.exe",
        "ROCm/lib/llvm/amdgcn/bitcode/ocml.bc",
    ]);
    machine.write("ROCm/bin/hipInfo.says", "gcnArchName:   gfx1201\n");
    // The installer ends the value with a backslash.
    let run = |command: &str| tool_on(&machine, &[command]).env("HIP_PATH", machine.in_wine("ROCm/")).ok();
    let found = run("doctor");
    assert!(found.contains("libhipblaslt.dll") && found.contains("hipblaslt\\library"), "{found}");

    let bin = run("build").trim().trim_start_matches("Z:").replace('\\', "/");
    let variable = |name: &str, file: &str| format!("{name}={}", machine.in_wine(file));
    let configured = machine.calls("tools/cmake");
    assert_given(
        &configured,
        &[
            "-DGGML_HIP=ON",
            "-DGPU_TARGETS=gfx1201",
            "HIP_PLATFORM=amd",
            &variable("ROCM_PATH", "ROCm"),
            &variable("CC", "ROCm/lib/llvm/bin/clang.exe"),
            &variable("CXX", "ROCm/lib/llvm/bin/clang++.exe"),
            &variable("HIP_DEVICE_LIB_PATH", "ROCm/lib/llvm/amdgcn/bitcode"),
        ],
    );
    let made = ["llama-server.exe", "amdhip64_7.dll", "libhipblaslt.dll"];
    assert_eq!(made.map(|file| std::path::Path::new(&bin).join(file).exists()), [true, true, false]);

    run("build");
    assert!(machine.calls("tools/cmake") == configured, "a finished build was configured again");
}

#[test]
#[ignore = "scripts/check-windows runs it"]
fn an_nvidia_card_is_built_for_with_nvcc_and_msvc() {
    let machine = machine_with(&["CUDA/bin/nvcc.exe", "CUDA/bin/x64/cublasLt64_13.dll"]);
    let run = |args: &[&str]| tool_on(&machine, args).env("CUDA_PATH", machine.in_wine("CUDA")).ok();
    assert!(run(&["doctor"]).contains("cublasLt64_13.dll"));

    run(&["build", "--gpu-targets", "sm_89"]);
    let configured = machine.calls("tools/cmake");
    let compiler = format!("CXX={}", machine.in_wine("tools/cl.exe"));
    assert_given(&configured, &["-DGGML_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=89", &compiler]);
    let search_path = format!("\nPATH={};", machine.in_wine("CUDA/bin"));
    assert!(configured.replace('/', "\\").contains(&search_path), "nvcc does not lead the PATH");
}
