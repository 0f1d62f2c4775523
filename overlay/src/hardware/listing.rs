//! Lists of GPUs, and the variables that pick from them.

use std::process::Command;

use lf_switches::Gpu;

/// Each GPU with its UUID.
pub type Listing = Vec<(Gpu, String)>;

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// What a program prints, if it succeeds.
pub fn output_of(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The devices that `list` names by index or UUID. As in CUDA and HIP, the first entry that names none ends the list.
pub fn pick(gpus: Listing, list: Option<String>) -> Listing {
    let Some(list) = list else { return gpus };
    let named = |entry: &str| match entry.parse::<usize>() {
        Ok(index) => gpus.get(index),
        Err(_) => gpus.iter().find(|(_, uuid)| entry.starts_with("GPU-") && uuid.starts_with(entry)),
    };
    list.split(',').map_while(|entry| named(entry.trim()).cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visibility_list_picks_and_orders_devices() {
        let all = || vec![(Gpu::Nvidia(86), "GPU-aa11".to_owned()), (Gpu::Nvidia(90), "GPU-bb22".to_owned())];
        let seen =
            |list: &str| pick(all(), Some(list.to_owned())).iter().map(|(gpu, _)| gpu.to_string()).collect::<Vec<_>>();
        assert_eq!(seen("1, 0"), ["sm_90", "sm_86"]);
        assert_eq!(seen("GPU-bb"), ["sm_90"]);
        assert_eq!(seen("0,-1,1"), ["sm_86"]);
        assert!(seen("").is_empty());
    }
}
