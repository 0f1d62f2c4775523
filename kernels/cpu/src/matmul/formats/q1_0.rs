//! Q1_0, 128 weights: `| f16 d | a bit each: 16 |`. A weight is `d` or `-d`.

use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (128, 18);
    const ROUNDING: Rounding = Rounding::Block { zero_code: 1 };
    type Scheme = Blocked<8, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        for at in 0..source.columns / 128 {
            let (factors, bits) = (source.f16_at(18 * at), source.words(18 * at + 2));
            for part in 0..4 {
                for side in 0..2 {
                    let set = steps!(step => bits[part].repeat_byte(2 * side + step / 2).has_bits(bits_of_step(step)));
                    sink.four_steps(8 * at + 2 * part + side, steps!(step => set[step].and(0x0202_0202)));
                }
                sink.end_block(4 * at + part, factors, None);
            }
        }
    }
}
