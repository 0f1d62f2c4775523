//! How many compilers run at once.

use crate::backend::Backend;
use crate::os;

/// One for each core, as far as the memory allows.
pub fn default_count(backend: Backend) -> usize {
    let cores = std::thread::available_parallelism().map_or(2, usize::from);
    let jobs = count(backend, cores, os::available_memory());
    if jobs < cores {
        eprintln!("note: the memory allows {jobs} of {cores} compile jobs; LLAMA_OVERLAY_JOBS sets another number");
    }
    jobs
}

fn count(backend: Backend, cores: usize, memory: u64) -> usize {
    // An allowance for the largest source files. A GPU compiler also holds the device's code.
    let bytes_per_job: u64 = if backend == Backend::Cpu { 1 << 30 } else { 2 << 30 };
    cores.min((memory / bytes_per_job) as usize).max(1)
}

/// The next step, if `log` shows that a compiler ran out of memory or was killed for it.
pub fn advice_on_memory(log: &str, jobs: usize) -> Option<String> {
    // From gcc, clang, nvcc, cargo, the shell, and an allocation that fails.
    let signs = [
        "Killed signal terminated",
        "unable to execute command: Killed",
        "died due to signal 9",
        "signal: 9, SIGKILL",
        "\nKilled\n",
        "out of memory",
        "virtual memory exhausted",
    ];
    signs.iter().any(|sign| log.contains(sign)).then(|| match jobs {
        1 => "a compiler ran out of memory even with LLAMA_OVERLAY_JOBS=1: close other programs or add swap".to_owned(),
        _ => format!("a compiler ran out of memory: run the command again with LLAMA_OVERLAY_JOBS={}", jobs / 2),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_limits_the_jobs_but_never_to_none() {
        let jobs = |backend, gibibytes: u64| count(backend, 16, gibibytes << 30);
        assert_eq!([0, 6, 64].map(|memory| jobs(Backend::Cpu, memory)), [1, 6, 16]);
        assert_eq!(jobs(Backend::Cuda, 6), 3);
    }
}
