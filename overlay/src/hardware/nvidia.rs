//! NVIDIA's GPUs.

use std::ffi::{c_int, c_uint};
use std::process::Command;

use lf_switches::Gpu;
use libloading::Library;

use super::listing::{output_of, pick, variable};

/// `CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR` and `_MINOR`.
const CAPABILITY: [c_int; 2] = [75, 76];

/// Only the driver knows its own order, MIG's instances and WSL's GPUs. Without its library a build is still possible.
pub fn visible() -> Vec<Gpu> {
    from_driver().unwrap_or_else(from_smi)
}

fn from_driver() -> Option<Vec<Gpu>> {
    let name = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };
    // SAFETY: the types are those of cuda.h. The library starts threads, so it stays loaded.
    unsafe {
        let driver = Box::leak(Box::new(Library::new(name).ok()?));
        let start = driver.get::<extern "system" fn(c_uint) -> c_int>(b"cuInit").ok()?;
        let device_at = driver.get::<extern "system" fn(&mut c_int, c_int) -> c_int>(b"cuDeviceGet").ok()?;
        let read = driver.get::<extern "system" fn(&mut c_int, c_int, c_int) -> c_int>(b"cuDeviceGetAttribute").ok()?;
        let answer = |ask: &dyn Fn(&mut c_int) -> c_int| {
            let mut value = 0;
            (ask(&mut value) == 0).then_some(value)
        };
        let gpu = |index| {
            let device = answer(&|device| device_at(device, index))?;
            let [major, minor] = CAPABILITY.map(|attribute| answer(&|value| read(value, attribute, device)));
            Some(Gpu::Nvidia((10 * major? + minor?) as u32))
        };
        Some(if start(0) == 0 { (0..).map_while(gpu).collect() } else { Vec::new() })
    }
}

fn from_smi() -> Vec<Gpu> {
    let listing = output_of(Command::new("nvidia-smi").args(["--query-gpu=compute_cap,uuid", "--format=csv,noheader"]));
    let gpu = |line: &str| {
        let (capability, uuid) = line.split_once(',')?;
        Some((Gpu::Nvidia(capability.trim().replace('.', "").parse().ok()?), uuid.trim().to_owned()))
    };
    let all = listing.unwrap_or_default().lines().filter_map(gpu).collect();
    pick(all, variable("CUDA_VISIBLE_DEVICES")).into_iter().map(|(gpu, _)| gpu).collect()
}
