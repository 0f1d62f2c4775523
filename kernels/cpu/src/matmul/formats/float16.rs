//! F16.

use std::mem::MaybeUninit;

use super::float32::padded;
use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (1, 2);
    const ROUNDING: Rounding = Rounding::None;
    type Scheme = Plain;

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let mut padding = MaybeUninit::uninit();
        let source = padded(source, 2, &mut padding);
        for part in 0..8 {
            let words = source.words(16 * part);
            for side in 0..2 {
                let columns = steps!(step => {
                    let [even, odd] = words[2 * side + step / 2].halves();
                    [even, odd][step % 2].bits()
                });
                sink.four_steps(2 * part + side, columns);
            }
        }
    }
}
