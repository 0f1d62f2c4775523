#![cfg(target_arch = "x86_64")]

use fastrand::Rng;
use ggml_sys::{GGML_TYPE_F16, GGML_TYPE_Q8_0};
use half::f16;
use lf_kernels::attention::Split;
use lf_oracle::attention::{Case, Mask, Shape, relative_error};
use lf_oracle::{Ggml, Graph};

/// 16-bit queries and weights give errors of about 1e-4, whose square this bounds. The base's own tests allow 5e-4.
const TOLERANCE: f64 = 1e-6;

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn the_reference_agrees_with_the_base() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(1));
    for _ in 0..30 {
        let shape = Shape::random(&mut random, 5);
        let case = Case::new(ggml, &mut random, shape);
        let mut graph = Graph::new(ggml);
        let node = case.node(&mut graph);
        graph.compute(2);
        assert!(relative_error(&graph.read(node), &case.reference(ggml)) < 5e-4, "{shape:?}");
    }
}

#[test]
fn random_shapes_match_the_reference() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(2));
    for round in 0..240 {
        let (split, tokens) =
            if round % 4 == 0 { (Split::Rows, random.usize(1..100)) } else { (Split::Columns, random.usize(1..32)) };
        let shape = Shape::random(&mut random, tokens);
        let case = Case::new(ggml, &mut random, shape);
        let error = relative_error(&case.ours(split, [1, 2, 3, 16][random.usize(..4)], 1), &case.reference(ggml));
        assert!(error < TOLERANCE, "{error:e} for {split:?} {shape:?}");
    }
}

#[test]
fn a_long_cache_matches_the_reference() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(3));
    for (split, cache, columns) in [
        (Split::Columns, GGML_TYPE_Q8_0, 40_001),
        (Split::Columns, GGML_TYPE_F16, 9000),
        (Split::Rows, GGML_TYPE_Q8_0, 9000),
    ] {
        let case = Case::new(ggml, &mut random, Shape::causal(64, cache, [1, 2], 3, columns));
        assert!(relative_error(&case.ours(split, 3, 1), &case.reference(ggml)) < TOLERANCE);
    }
}

/// The first `token + 1` columns past the prefix, alone, in a cache that is padded with cells full of NaN.
fn as_decoded(batch: &Case, token: usize, padding: usize) -> Case {
    let shape = batch.shape;
    let used = shape.columns - shape.tokens + token + 1;
    let mut case = batch.clone();
    case.shape = Shape { tokens: 1, columns: used + padding, ..shape };
    case.q = batch.q.chunks(batch.q.len() / shape.tokens).nth(token).unwrap().to_vec();
    case.mask = batch.mask[token * shape.columns..][..used].to_vec();
    case.mask.resize(used + padding, f16::NEG_INFINITY);
    for cache in &mut case.caches {
        let cell_bytes = cache.len() / shape.columns;
        cache.truncate(used * cell_bytes);
        cache.resize((used + padding) * cell_bytes, 0xff);
    }
    case
}

#[test]
fn a_row_depends_on_neither_the_other_rows_the_padding_nor_the_threads() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(4));
    for round in 0..60 {
        let tokens = random.usize(2..32);
        let mask = Mask::Window(if round % 3 == 0 { 150 } else { usize::MAX });
        let columns = tokens + [random.usize(..300), 250, 2040, random.usize(..3000)][round % 4];
        let shape = Shape { sequences: 1, kv_rows: false, mask, columns, ..Shape::random(&mut random, tokens) };
        let batch = Case::new(ggml, &mut random, shape);
        let verified = batch.ours(Split::Columns, 2, 1);
        for token in [0, random.usize(..tokens), tokens - 1] {
            let decoded = as_decoded(&batch, token, random.usize(..600)).ours(Split::Columns, [1, 3, 16][round % 3], 1);
            assert!(
                bits(&decoded) == bits(&verified[token * decoded.len()..][..decoded.len()]),
                "token {token} of {shape:?}"
            );
        }
    }
}

#[test]
fn extreme_codes_do_not_overflow() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(5));
    let mut case = Case::new(ggml, &mut random, Shape::causal(256, GGML_TYPE_Q8_0, [1, 1], 7, 512));
    case.q.fill(-1.0);
    for block in case.caches.iter_mut().flat_map(|cache| cache.chunks_mut(34)) {
        block.fill(0x80);
        block[..2].copy_from_slice(&f16::from_f32(0.01).to_le_bytes());
    }
    assert!(relative_error(&case.ours(Split::Rows, 1, 1), &case.reference(ggml)) < TOLERANCE);
}

#[test]
fn a_nan_that_a_row_sees_reaches_its_result() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(6));
    for (cache, place) in
        [GGML_TYPE_Q8_0, GGML_TYPE_F16].into_iter().flat_map(|cache| (0..3).map(move |place| (cache, place)))
    {
        let mut case = Case::new(ggml, &mut random, Shape::causal(64, cache, [1, 1], 1, 300));
        match case.caches.get_mut(place) {
            Some(cache) => cache[..2].copy_from_slice(&f16::NAN.to_le_bytes()),
            None => case.q[5] = f32::NAN,
        }
        assert!(case.ours(Split::Columns, 2, 1)[0].is_nan(), "type {cache}, place {place}");
    }
}
