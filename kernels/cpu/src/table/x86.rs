//! The matmul kernels that only some x86 CPUs have. They come before a type's other rows.

use super::matmul::{ANY, Method, Row, row};
use crate::formats::elements::Element;
use crate::formats::format::{Format, Scheme};
use crate::formats::weights::{self, Layout, WeightType};
use crate::isa::Isa;
use crate::microkernels::byte_permutes::{self, ANY_TOKENS, Block, Iq2S, Iq2Xs, Iq2Xxs, Iq3S, Iq3Xxs};
use crate::microkernels::quantized::many;
use crate::microkernels::{amx, floats};
use crate::vector::Avx512;

type RowsOf = fn(WeightType) -> Vec<Row>;

/// Each is for those instruction sets.
const EXTENSIONS: [(&[Isa], RowsOf); 7] = [
    (&[Isa::Avx512, Isa::Amx], bf16_pairs),
    (&[Isa::Avx512, Isa::Amx], permutes::<Iq2Xxs>),
    (&[Isa::Avx512, Isa::Amx], permutes::<Iq2Xs>),
    (&[Isa::Avx512, Isa::Amx], permutes::<Iq2S>),
    (&[Isa::Avx512, Isa::Amx], permutes::<Iq3Xxs>),
    (&[Isa::Avx512, Isa::Amx], permutes::<Iq3S>),
    (&[Isa::Amx], WeightType::visit::<_, MatrixUnit>),
];

pub fn rows(isa: Isa, kind: WeightType) -> impl Iterator<Item = Row> {
    EXTENSIONS.into_iter().filter(move |(sets, _)| sets.contains(&isa)).flat_map(move |(_, rows)| rows(kind))
}

fn bf16_pairs(kind: WeightType) -> Vec<Row> {
    let method = Method::Whole(floats::multiply_in_bf16_pairs);
    Vec::from_iter(
        (kind == WeightType::BF16).then(|| Row { is_usable: floats::has_bf16_product, ..row(1..=ANY, method) }),
    )
}

fn permutes<B: Block>(kind: WeightType) -> Vec<Row> {
    let rows = [
        row(1..=1, Method::Whole(byte_permutes::multiply::<B, 1>)),
        row(2..=2, Method::Whole(byte_permutes::multiply::<B, 2>)),
        row(3..=B::MOST_TOKENS, Method::Whole(byte_permutes::multiply::<B, ANY_TOKENS>)),
    ];
    let restricted = |row| Row { layout: Some(Layout::Rows), is_usable: byte_permutes::is_usable::<B>, ..row };
    rows.into_iter().filter(|_| kind == B::KIND).map(restricted).collect()
}

struct MatrixUnit;

impl weights::Visitor<Vec<Row>> for MatrixUnit {
    fn floats<E: Element>() -> Vec<Row> {
        Vec::new()
    }

    fn quantized<F: Format>() -> Vec<Row> {
        if const { amx::takes::<F::Scheme>() } {
            let multiply = amx::multiply::<<F::Scheme as Scheme>::WithLongRuns>;
            vec![row(amx::FEWEST_TOKENS..=ANY, Method::Unpacked(many::unpack::<Avx512<false>, F>, multiply))]
        } else {
            Vec::new()
        }
    }
}
