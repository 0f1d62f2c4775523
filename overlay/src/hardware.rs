//! What this machine has.

use std::fs;
use std::process::Command;

use lf_switches::Gpu;
use serde::{Deserialize, Serialize};

use crate::build::Backend;
use crate::store::sha256_hex;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hardware {
    /// Tells machines apart without naming them.
    pub id: String,
    pub cpu: String,
    pub cores: usize,
    pub gpus: Vec<String>,
}

impl Hardware {
    pub fn detect() -> Self {
        let cpu = cpu_info("model name").unwrap_or(std::env::consts::ARCH.to_owned());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let gpus: Vec<_> = visible_gpus().iter().map(Gpu::to_string).collect();
        let system =
            ["/etc/machine-id", "/proc/sys/kernel/hostname"].map(|path| fs::read_to_string(path).unwrap_or_default());
        let system = system.iter().find(|id| !id.trim().is_empty());
        let id = sha256_hex(format!("llama-overlay {system:?} {cpu} {cores} {gpus:?}").as_bytes())[..12].to_owned();
        Self { id, cpu, cores, gpus }
    }

    /// One thread for each physical core that this process may use.
    pub fn default_threads(&self) -> usize {
        crate::cores::usable()
    }
}

impl std::fmt::Display for Hardware {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {} cores", self.cpu, self.cores)?;
        self.gpus.iter().try_for_each(|gpu| write!(f, ", {gpu}"))
    }
}

pub fn cpu_info(field: &str) -> Option<String> {
    let info = fs::read_to_string("/proc/cpuinfo").ok()?;
    info.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(name, _)| name.trim() == field)
        .map(|(_, value)| value.trim().to_owned())
}

pub fn backend_of(gpu: &Gpu) -> Backend {
    if matches!(gpu, Gpu::Amd(_)) { Backend::Hip } else { Backend::Cuda }
}

pub fn visible_gpus() -> Vec<Gpu> {
    let list = |name: &str| std::env::var(name).ok();
    let amd = visible(amd_gpus(), list("ROCR_VISIBLE_DEVICES"));
    let amd = visible(amd, list("HIP_VISIBLE_DEVICES").or(list("CUDA_VISIBLE_DEVICES")));
    amd.into_iter().chain(visible(nvidia_gpus(), list("CUDA_VISIBLE_DEVICES"))).map(|(gpu, _)| gpu).collect()
}

/// The devices that `list` names by index or UUID. As in CUDA and HIP, the first entry that names none ends the list.
fn visible(gpus: Vec<(Gpu, String)>, list: Option<String>) -> Vec<(Gpu, String)> {
    let Some(list) = list else { return gpus };
    let named = |entry: &str| match entry.parse::<usize>() {
        Ok(index) => gpus.get(index),
        Err(_) => gpus.iter().find(|(_, uuid)| entry.starts_with("GPU-") && uuid.starts_with(entry)),
    };
    list.split(',').map_while(|entry| named(entry.trim()).cloned()).collect()
}

/// The kernel driver lists AMD GPUs, so they are found without ROCm.
fn amd_gpus() -> Vec<(Gpu, String)> {
    let properties =
        (0..).map_while(|node| fs::read_to_string(format!("/sys/class/kfd/kfd/topology/nodes/{node}/properties")).ok());
    properties.filter_map(|text| amd_gpu(&text)).collect()
}

fn amd_gpu(properties: &str) -> Option<(Gpu, String)> {
    let number = |name: &str| properties.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok());
    // The version is major * 10000 + minor * 100 + stepping, and 0 for a CPU's node.
    let version = number("gfx_target_version").filter(|version| *version > 0)?;
    let id = format!("{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100);
    Some((Gpu::Amd(id), format!("GPU-{:016x}", number("unique_id").unwrap_or(0))))
}

fn nvidia_gpus() -> Vec<(Gpu, String)> {
    let query = Command::new("nvidia-smi").args(["--query-gpu=compute_cap,uuid", "--format=csv,noheader"]).output();
    let listing = query.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let gpu = |line: &str| {
        let (capability, uuid) = line.split_once(',')?;
        Some((Gpu::Nvidia(capability.trim().replace('.', "").parse().ok()?), uuid.trim().to_owned()))
    };
    listing.lines().filter_map(gpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_drivers_version_number_becomes_a_target_name() {
        let name = |version: u32| {
            amd_gpu(&format!("simd_count 128\ngfx_target_version {version}\n")).map(|(gpu, _)| gpu.to_string())
        };
        assert_eq!(name(120001).as_deref(), Some("gfx1201"));
        assert_eq!(name(90010).as_deref(), Some("gfx90a"));
        assert_eq!(name(0), None);
    }

    #[test]
    fn a_visibility_list_picks_and_orders_devices() {
        let all = || vec![(Gpu::Nvidia(86), "GPU-aa11".to_owned()), (Gpu::Nvidia(90), "GPU-bb22".to_owned())];
        let seen = |list: &str| {
            visible(all(), Some(list.to_owned())).iter().map(|(gpu, _)| gpu.to_string()).collect::<Vec<_>>()
        };
        assert_eq!(seen("1, 0"), ["sm_90", "sm_86"]);
        assert_eq!(seen("GPU-bb"), ["sm_90"]);
        assert_eq!(seen("0,-1,1"), ["sm_86"]);
        assert!(seen("").is_empty());
    }
}
