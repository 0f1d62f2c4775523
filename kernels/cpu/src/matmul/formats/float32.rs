//! F32.

use std::mem::MaybeUninit;

use super::prelude::*;

pub struct Weights;

impl Format for Weights {
    const BLOCK: (usize, usize) = (1, 4);
    const ROUNDING: Rounding = Rounding::None;
    type Scheme = Plain;

    fn set_scales(block: &mut [u8], scale: &mut dyn FnMut() -> f32) {
        block.copy_from_slice(&scale().to_le_bytes());
    }

    #[inline(always)]
    unsafe fn unpack(source: &Source, sink: &mut impl Sink) {
        let mut padding = MaybeUninit::uninit();
        let source = padded(source, 4, &mut padding);
        for index in 0..16 {
            sink.four_steps(index, source.words(16 * index));
        }
    }
}

/// `source`, or where its rows end inside the tile, a copy of them in `room` that goes on with zeros.
#[inline(always)]
pub unsafe fn padded(source: &Source, element_bytes: usize, room: &mut MaybeUninit<[[u8; 256]; 8]>) -> Source {
    let mut padded = *source;
    if source.columns < Rounding::None.tile_columns() {
        for (row, copy) in padded.rows.iter_mut().zip(room.write([[0; 256]; 8])) {
            copy.as_mut_ptr().copy_from_nonoverlapping(*row, source.columns * element_bytes);
            *row = copy.as_ptr();
        }
    }
    padded
}
