//! Prints a checksum of each matmul kernel's results on fixed random bytes. Every instruction set must print the same,
//! which `scripts/check-neon` uses to check NEON under an emulator.

use std::hash::{DefaultHasher, Hasher};

use lf_kernels::matmul::{Input, Layout, Matmul, Member, WeightType};
use lf_kernels::{Isa, Team};

fn main() {
    let name = std::env::args().nth(1).expect("name an instruction set");
    let kernel = Isa::choose(&name).and_then(Matmul::new).expect("this CPU has that instruction set");
    let mut state = 1u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    let forms = WeightType::ALL.into_iter().flat_map(|kind| [(kind, Layout::Rows), (kind, Layout::Interleaved)]);
    for (kind, layout) in forms.filter(|(kind, layout)| kind.takes(*layout, 8, 256)) {
        let (mut checksum, mut finite) = (DefaultHasher::new(), 0);
        for _ in 0..40 {
            let rows = if layout == Layout::Rows { 1 + random(70) } else { 8 + 8 * random(8) };
            let (columns, tokens) = (kind.block().0 * (1 + random(512 / kind.block().0)), 1 + random(40));

            let weights: Vec<u8> = (0..rows * kind.row_bytes(columns)).map(|_| random(256) as u8).collect();
            let values: Vec<f32> = (0..tokens * columns).map(|_| random(2001) as f32 / 1e3 - 1.0).collect();
            let mut out = vec![0f32; rows * tokens];
            let input = Input { data: values.as_ptr(), columns, tokens };
            let mut work = vec![0u8; kernel.work_size(&input, 1)];
            let member = Member { weights: weights.as_ptr(), kind, layout, rows, out: out.as_mut_ptr() };
            // SAFETY: the buffers were made for these shapes.
            unsafe {
                kernel.run(&[member], &input, &Team { index: 0, size: 1, work: work.as_mut_ptr(), barrier: &|| () })
            };
            // Some random scales are NaN, whose bits differ between CPUs.
            out.iter().for_each(|value| checksum.write_u32(if value.is_nan() { 0 } else { value.to_bits() }));
            finite += out.iter().filter(|value| value.is_finite()).count();
        }
        println!("{kind:?} {layout:?}: {finite} finite results, checksum {:016x}", checksum.finish());
    }
}
