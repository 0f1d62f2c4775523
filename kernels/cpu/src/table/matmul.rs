//! The matmul kernels. Each weight type has a list of rows, and the first that fits a panel multiplies it.

use std::marker::PhantomData;
use std::ops::RangeInclusive;

use crate::formats::elements::Element;
use crate::formats::format::{Format, Scheme};
use crate::formats::weights::{self, Layout, WeightType};
use crate::microkernels::packing::{self, Source};
use crate::microkernels::panel::{Panel, Slab};
use crate::microkernels::prefetcher::Prefetcher;
use crate::microkernels::quantized::few::{self, Products, Strip};
use crate::microkernels::quantized::many;
use crate::microkernels::unpacked::Unpacked;
use crate::microkernels::{floats, floats_many, floats_rounded};
use crate::vector::Simd;

pub type Pack = unsafe fn(&Source, *mut u8, &mut Prefetcher);
pub type MultiplyPacked = unsafe fn(Strip<'_>, &Products<'_>, &mut Prefetcher);
pub type Unpack = unsafe fn(Strip<'_>, *mut Unpacked, &mut Prefetcher);
pub type MultiplySlab<W> = unsafe fn(&Slab<'_, W>, &mut Prefetcher);

/// How to multiply a panel. Quantized groups that are not packed go through a [`Pack`] first.
#[derive(Clone, Copy)]
pub enum Method {
    /// One microkernel does it all.
    Whole(unsafe fn(&Panel<'_>)),
    Transposed(unsafe fn(&Slab<'_, f32>), MultiplySlab<f32>),
    /// The kernels are for 1, 2 and more tokens. Any further tokens take further turns.
    Packed(&'static [MultiplyPacked]),
    Unpacked(Unpack, MultiplySlab<Unpacked>),
}

pub(super) struct Row {
    pub tokens: RangeInclusive<usize>,
    /// The one layout that the kernel reads, if it does not take all.
    pub layout: Option<Layout>,
    /// For a kernel that needs more than its instruction set.
    pub is_usable: fn() -> bool,
    pub method: Method,
}

/// No limit on the tokens.
pub(super) const ANY: usize = usize::MAX;

pub(super) fn row(tokens: RangeInclusive<usize>, method: Method) -> Row {
    Row { tokens, layout: None, is_usable: || true, method }
}

/// One weight type's.
pub struct Kernels {
    pub(super) rows: Vec<Row>,
    pack_rows: Option<Pack>,
    pack_interleaved: Option<Pack>,
}

impl Kernels {
    pub(super) fn of<S: Simd>(kind: WeightType) -> Self {
        kind.visit::<_, Filler<S>>()
    }

    /// For F16 weights and an input of 16-bit integers.
    pub(super) fn of_rounded_floats<S: Simd>() -> Self {
        let method = Method::Transposed(floats_rounded::round_weights::<S::Plain>, floats_rounded::multiply::<S>);
        Self { rows: vec![row(1..=ANY, method)], pack_rows: None, pack_interleaved: None }
    }

    /// For weights that [take](WeightType::takes) `layout`, and one or more tokens.
    pub fn method(&self, layout: Layout, tokens: usize) -> Method {
        let fits = |row: &&Row| {
            row.tokens.contains(&tokens) && row.layout.is_none_or(|only| only == layout) && (row.is_usable)()
        };
        self.rows.iter().find(fits).expect("the last row takes any panel").method
    }

    /// What packs a quantized type from `layout`. The last rows of a packed matrix are as in the file.
    pub fn packer(&self, layout: Layout) -> Option<Pack> {
        if layout == Layout::Interleaved { self.pack_interleaved } else { self.pack_rows }
    }
}

/// Gives each type the rows that every instruction set has.
struct Filler<S>(PhantomData<S>);

impl<S: Simd> weights::Visitor<Kernels> for Filler<S> {
    fn floats<E: Element>() -> Kernels {
        let mut rows = Vec::new();
        if const { !E::IS_BF16 } {
            let method = Method::Transposed(floats_many::transpose::<E>, floats_many::multiply::<S::Plain>);
            rows.push(row(floats_many::FEWEST_TOKENS..=ANY, method));
        }
        rows.push(row(1..=ANY, Method::Whole(floats::multiply::<S::Plain, E>)));
        Kernels { rows, pack_rows: None, pack_interleaved: None }
    }

    fn quantized<F: Format>() -> Kernels {
        macro_rules! for_tokens {
            ($($tokens:literal),*) => { &[$(few::multiply::<S, F, $tokens>),*] };
        }
        // Only AVX-512's registers hold eight tokens' sums beside what unpacking needs.
        let few: &[MultiplyPacked] = if const { F::IS_COMMON && S::REGISTERS > 16 && S::HAS_32_BIT_RUNS } {
            for_tokens![1, 2, 3, 4, 5, 6, 7, 8]
        } else if const { F::IS_COMMON } {
            for_tokens![1, 2, 3, 4]
        } else {
            for_tokens![1, 2]
        };
        let turns = if F::UNPACKS_QUICKLY { 2 } else { 1 };
        let unpack = if const { S::HAS_MATRIX_PRODUCT } { many::unpack::<S, F> } else { many::unpack::<S::Plain, F> };
        let multiply = if const { S::HAS_32_BIT_RUNS } {
            many::multiply::<S, <F::Scheme as Scheme>::WithLongRuns>
        } else {
            many::multiply::<S, F::Scheme>
        };
        Kernels {
            rows: vec![
                row(1..=turns * few.len(), Method::Packed(few)),
                row(1..=ANY, Method::Unpacked(unpack, multiply)),
            ],
            pack_rows: Some(packing::pack_rows::<F>),
            pack_interleaved: if const { F::INTERLEAVING.is_some() } {
                Some(packing::pack_interleaved::<F>)
            } else {
                None
            },
        }
    }
}
