//! What this machine can do at best, with all threads at work.

use std::arch::asm;
use std::hint::black_box;
use std::time::Instant;

pub struct Limits {
    /// Byte products a second, summed in 16 bits.
    pub int8: f64,
    /// Products of 16-bit numbers a second.
    pub int16: f64,
    /// Bytes a second from main memory.
    pub memory: f64,
}

const ROUNDS: usize = 5_000_000;

/// Eight independent multiplications with their additions, in each round.
macro_rules! multiply {
    ($product:literal, $sum:literal) => {
        // SAFETY: the benches run only with AVX2, and the code touches only registers that it declares.
        |_| unsafe {
            asm!(
                "2:", ".irp r,0,1,2,3,4,5,6,7", concat!($product, " ymm8, ymm9, ymm10"), concat!($sum, " ymm\\r, ymm\\r, ymm8"), ".endr",
                "dec rcx", "jnz 2b", "vzeroupper", inout("rcx") ROUNDS => _, clobber_abi("C"),
            )
        }
    };
}

impl Limits {
    pub fn measure(threads: usize) -> Self {
        let words = vec![1u64; 1 << 26];
        let read = |thread: usize| {
            black_box(
                words
                    .chunks(words.len().div_ceil(threads))
                    .nth(thread)
                    .map(|part| part.iter().fold(0, |all, word| all ^ word)),
            );
        };
        let products = (8 * ROUNDS * threads) as f64;
        Self {
            int8: 32.0 * products / best_seconds(threads, multiply!("vpmaddubsw", "vpaddw")),
            int16: 16.0 * products / best_seconds(threads, multiply!("vpmaddwd", "vpaddd")),
            memory: size_of_val(&words[..]) as f64 / best_seconds(threads, read),
        }
    }
}

fn best_seconds(threads: usize, work: impl Fn(usize) + Sync) -> f64 {
    let once = |_| {
        let (start, work) = (Instant::now(), &work);
        std::thread::scope(|scope| (0..threads).for_each(|thread| drop(scope.spawn(move || work(thread)))));
        start.elapsed().as_secs_f64()
    };
    (0..10).map(once).fold(f64::INFINITY, f64::min)
}
