//! How many cores this process may really use. ggml's barriers spin, so more threads than that crawl.

use std::collections::BTreeSet;
use std::fs;

/// The machine's physical cores, which is what llama.cpp counts.
pub fn physical() -> usize {
    distinct_cores(&fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default(), core_of)
}

/// The physical cores in the affinity mask, and no more than the cgroup's quota.
pub fn usable() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap_or_default();
    // The standard library reads the quota.
    let most = std::thread::available_parallelism().map_or(1, usize::from);
    Some(distinct_cores(allowed, core_of)).filter(|cores| *cores > 0).map_or(most, |cores| cores.min(most))
}

/// What the CPUs of one core have in common.
fn core_of(cpu: usize) -> String {
    fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings")).unwrap_or(cpu.to_string())
}

/// `list` names CPUs as the kernel does, as in `0-3,8`.
fn distinct_cores(list: &str, core_of: impl Fn(usize) -> String) -> usize {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten().map(core_of).collect::<BTreeSet<_>>().len()
}

#[test]
fn the_two_threads_of_a_core_count_once() {
    let cores = |list| distinct_cores(list, |cpu| (cpu % 8).to_string());
    assert_eq!(["\t0-15\n", "0-7", "0-1,8-9", "3", ""].map(cores), [8, 8, 2, 1, 0]);
}
