//! Q2_0, 64 weights: `| f16 d | 2 bits each, in order: 16 |`. A weight is `d * (code - 1)`.

use super::prelude::*;

pub struct Weights;

/// The value of whichever two bits of a nibble are in use.
const EITHER_PAIR: [u8; 16] = [0, 1, 2, 3, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0];

impl Format for Weights {
    const BLOCK: (usize, usize) = (64, 18);
    const ROUNDING: Rounding = Rounding::Block { zero_code: 1 };
    type Scheme = Blocked<8, false>;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let table = Words::load_twice(EITHER_PAIR.as_ptr());
        for at in 0..source.columns / 64 {
            let (factors, packed) = (source.f16_at(18 * at), source.words(18 * at + 2));
            for part in 0..4 {
                let codes = steps!(step => {
                    let own_bits = packed[part].repeat_byte(step).and(0xc030_0c03);
                    table.pick(own_bits.or(own_bits.shift(-4).and(0x0f0f_0000)).and(NIBBLES))
                });
                sink.four_steps(4 * at + part, codes);
                if part % 2 == 1 {
                    sink.end_block(2 * at + part / 2, factors, None);
                }
            }
        }
    }
}
