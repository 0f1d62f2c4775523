//! The one place that chooses a microkernel: by instruction set, type and number of tokens.
//!
//! A table is filled once, and only for a set that this CPU has. So its functions may be called.

mod matmul;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::marker::PhantomData;
use std::sync::OnceLock;

pub use self::matmul::{Method, MultiplyPacked, MultiplySlab, Pack, Unpack};
use crate::formats::caches::{self, Blocks, CacheType};
use crate::formats::elements::Element;
use crate::formats::format::Rounding;
use crate::formats::weights::{InputType, WeightType};
use crate::isa::Isa;
use crate::microkernels::attention::{self, Reader};
use crate::microkernels::delta_rule::{self, DeltaRule};
use crate::microkernels::selective_scan::{self, SelectiveScan};
use crate::microkernels::unpacked::Token;
use crate::microkernels::{floats, floats_rounded, rounding};
use crate::vector::{self, Simd};

pub struct Table {
    weights: [matmul::Kernels; WeightType::ALL.len()],
    rounded_floats: matmul::Kernels,
    caches: [Reader; CacheType::ALL.len()],
    pub attention: attention::Kernels,
    pub delta_rule: unsafe fn(&DeltaRule, usize, usize),
    pub selective_scan: unsafe fn(&SelectiveScan, usize, usize),
    pub round_to_bf16: unsafe fn(&[f32], &mut [u16]),
    pub round_to_int16: unsafe fn(&[f32], *mut f32),
    pub round_to_int8: unsafe fn(&[f32], Rounding, &mut Token),
}

impl Table {
    /// `None` if this CPU lacks the set.
    pub fn of(isa: Isa) -> Option<&'static Self> {
        static TABLES: [OnceLock<Option<Box<Table>>>; Isa::ALL.len()] = [const { OnceLock::new() }; Isa::ALL.len()];
        let fill = || match isa {
            _ if !isa.is_present() => None,
            #[cfg(target_arch = "x86_64")]
            Isa::AvxVnni => Some(Self::fill::<vector::Avx<true>>(isa)),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bw => Some(Self::fill::<vector::Avx512<false>>(isa)),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 | Isa::Amx => Some(Self::fill::<vector::Avx512<true>>(isa)),
            #[cfg(target_arch = "aarch64")]
            Isa::I8mm => Some(Self::fill::<vector::Neon<true>>(isa)),
            _ => Some(Self::fill::<vector::Baseline>(isa)),
        };
        TABLES[isa as usize].get_or_init(fill).as_deref()
    }

    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables, unused_mut))]
    fn fill<S: Simd>(isa: Isa) -> Box<Self> {
        let weights = WeightType::ALL.map(|kind| {
            let mut kernels = matmul::Kernels::of::<S>(kind);
            #[cfg(target_arch = "x86_64")]
            kernels.rows.splice(..0, x86::rows(isa, kind));
            kernels
        });
        Box::new(Self {
            weights,
            rounded_floats: matmul::Kernels::of_rounded_floats::<S>(),
            caches: CacheType::ALL.map(CacheType::visit::<_, Filler<S>>),
            attention: attention::Kernels::of::<S>(),
            delta_rule: delta_rule::run_band::<S::Plain>,
            selective_scan: selective_scan::run_band::<S::Plain>,
            round_to_bf16: floats::round_to_bf16::<S::Plain>,
            round_to_int16: floats_rounded::round_token::<S::Plain>,
            round_to_int8: rounding::round::<S::Plain>,
        })
    }

    pub fn weights(&self, kind: WeightType) -> &matmul::Kernels {
        &self.weights[kind as usize]
    }

    pub fn weights_for(&self, kind: WeightType, input: InputType) -> &matmul::Kernels {
        if input == InputType::Int16 { &self.rounded_floats } else { self.weights(kind) }
    }

    pub fn reader(&self, kind: CacheType) -> &Reader {
        &self.caches[kind as usize]
    }
}

/// Gives each cache type its reader for `S`.
struct Filler<S>(PhantomData<S>);

impl<S: Simd> caches::Visitor<Reader> for Filler<S> {
    fn floats<E: Element>() -> Reader {
        Reader::of_floats::<S::Plain, E>()
    }

    fn blocks<B: Blocks>() -> Reader {
        Reader::of_blocks::<B>()
    }
}
