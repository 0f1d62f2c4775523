//! BF16: the high half of an f32.

use std::mem::MaybeUninit;

use super::float32::padded;
use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (1, 2);
    const ROUNDING: Rounding = Rounding::None;
    type Scheme = Plain;

    fn set_scales(block: &mut [u8], scale: &mut dyn FnMut() -> f32) {
        block.copy_from_slice(&scale().to_le_bytes()[2..]);
    }

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let mut padding = MaybeUninit::uninit();
        let source = padded(source, 2, &mut padding);
        for part in 0..8 {
            let words = source.words(16 * part);
            for side in 0..2 {
                let columns = steps!(step => {
                    let pair = words[2 * side + step / 2];
                    [pair.shift(16), pair.and(0xffff_0000)][step % 2]
                });
                sink.four_steps(2 * part + side, columns);
            }
        }
    }
}
