//! The recurrent layer of a Gated DeltaNet: a short convolution over time, and then the delta rule.
//!
//! Both take the tokens one by one, so a token's bits depend on neither the batch nor the threads.

mod convolution;
mod rule;

pub use convolution::Convolution;
pub use rule::DeltaRule;

use crate::simd::with_simd;
use crate::{Isa, Team};

#[derive(Debug, Clone, Copy)]
pub struct DeltaNet(Isa);

impl DeltaNet {
    pub fn new(isa: Isa) -> Option<Self> {
        isa.is_present().then_some(Self(isa))
    }

    pub fn work_size(self, threads: usize) -> usize {
        rule::work_size(threads)
    }

    /// # Safety
    /// Every thread of `team` calls this with the same arguments, and the buffer holds [`Self::work_size`] bytes.
    /// The pointers cover their shapes, no count is 0, and the rule [takes](DeltaRule::takes_size) its size.
    pub unsafe fn apply(self, rule: &DeltaRule, team: &Team<'_>) {
        with_simd!(self.0, S => rule::run::<S>(rule, team));
    }

    /// # Safety
    /// Every thread of `team` calls this with the same arguments, and the pointers cover their shapes.
    pub unsafe fn convolve(self, convolution: &Convolution, team: &Team<'_>) {
        convolution.run(team);
    }
}
