//! The scheduler against a fake server with a fake clock. A failure names its seed, and `LF_SEED=N` runs only that one.

mod base;
mod cases;
mod machine;
mod misses;
mod random;
mod reading_ahead;
mod stock;

/// A seeded run of tokens.
fn tokens(seed: u64, count: usize) -> Vec<lf_scheduler::Token> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| random.i32(1000..50_000)).collect()
}
