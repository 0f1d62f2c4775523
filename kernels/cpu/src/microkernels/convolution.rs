//! A convolution of four taps along time, with weights of its own for each channel.
//!
//! The input has each channel's times side by side, and the output each time's channels. So eight channels are
//! transposed as they are read, and a lane is a channel.

use std::ops::Range;

use crate::vector::{Baseline, Floats, Ints, Ints8, each, outlined};

#[derive(Debug, Clone, Copy)]
pub struct Convolution {
    /// `tokens + TAPS - 1` floats for each channel.
    pub input: *const f32,
    /// The bytes from one sequence's input to the next's.
    pub input_stride: usize,
    /// `TAPS` for each channel.
    pub weights: *const f32,
    /// Contiguous, by channel, token and sequence.
    pub out: *mut f32,
    /// A multiple of [`Self::CHANNEL_STEP`].
    pub channels: usize,
    pub tokens: usize,
    pub sequences: usize,
}

impl Convolution {
    pub const TAPS: usize = 4;
    /// A cache line of the output.
    pub const CHANNEL_STEP: usize = 16;

    /// An item is one step of channels of one sequence.
    pub(crate) fn items(&self) -> usize {
        self.sequences * (self.channels / Self::CHANNEL_STEP)
    }

    pub(crate) unsafe fn run(&self, items: Range<usize>) {
        outlined!(Baseline, {
            let (steps, times) = (self.channels / Self::CHANNEL_STEP, self.tokens + Self::TAPS - 1);
            for item in items {
                let (sequence, channel) = (item / steps, item % steps * Self::CHANNEL_STEP);
                let eight =
                    |first: *const f32, stride: usize| std::array::from_fn(|row| first.add(row * stride).cast());
                let input = self.input.byte_add(sequence * self.input_stride);
                let inputs = each!(half in [0, 1] => eight(input.add((channel + 8 * half) * times), times));
                let weights = each!(half in [0, 1] => {
                    Ints8::transposed(&eight(self.weights.add((channel + 8 * half) * Self::TAPS), Self::TAPS), 0)
                });
                for token in 0..self.tokens {
                    for half in 0..2 {
                        let window = Ints8::transposed(&inputs[half], 4 * token);
                        let mut sum = window[0].bits_as_floats().times(weights[half][0].bits_as_floats());
                        for tap in 1..Self::TAPS {
                            sum = window[tap].bits_as_floats().mul_add(weights[half][tap].bits_as_floats(), sum);
                        }
                        sum.store(self.out.add((sequence * self.tokens + token) * self.channels + channel + 8 * half));
                    }
                }
            }
        })
    }
}
