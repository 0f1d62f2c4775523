//! 0006's kernel.

use fastrand::Rng;
use ggml_lf::gpu::GemmPlan;
use ggml_sys::{GGML_TYPE_F32, ggml_tensor};
use lf_kernels::matmul::WeightType::{self, *};
use lf_oracle::Graph;
use lf_oracle::attention::relative_error;
use lf_oracle::matmul::{Weights, node, random_values, reference, type_id};

use crate::host::{Shim, TARGETS, bits, ggml};

const TYPES: [WeightType; 6] = [Q4_K, Q5_K, Q6_K, IQ4_XS, IQ4_NL, MXFP4];

/// The matmuls of `group` with one input.
pub fn nodes(graph: &mut Graph<'_>, group: &[Weights], input: &[f32]) -> Vec<*mut ggml_tensor> {
    let columns = group[0].columns;
    let input = graph.input(GGML_TYPE_F32, [columns, input.len() / columns, 1, 1], input);
    group.iter().map(|weights| node(graph, weights, input, false)).collect()
}

/// For each result: the exact product, and the sum of its terms' magnitudes.
pub fn exact(weights: &Weights, input: &[f32]) -> Vec<(f64, f64)> {
    reference(&ggml().dequantize(type_id(weights.kind), &weights.bytes), input, weights.columns)
}

pub fn error_of(found: &[f32], weights: &Weights, input: &[f32]) -> f64 {
    relative_error(found, &exact(weights, input).iter().map(|(sum, _)| *sum).collect::<Vec<_>>())
}

fn run(shim: &Shim, group: &[Weights], input: &[f32]) -> Vec<Vec<f32>> {
    let mut graph = Graph::new(ggml());
    let nodes = nodes(&mut graph, group, input);
    shim.run(c"mmvk", &nodes, GemmPlan::default()).unwrap();
    nodes.iter().map(|node| graph.read(*node)).collect()
}

fn random_group(random: &mut Rng, first: WeightType, members: usize) -> Vec<Weights> {
    let is_alone = members == 1;
    let columns = if is_alone && first.block().0 == 32 { 32 * random.usize(1..70) } else { 256 * random.usize(1..10) };
    let member = |index: usize| {
        let (kind, rows) = (if index == 0 { first } else { TYPES[random.usize(..6)] }, random.usize(1..70));
        Weights::random(random, kind, rows, columns)
    };
    (0..members).map(member).collect()
}

#[test]
fn inputs_that_int8_holds_give_the_exact_product() {
    for target in TARGETS {
        let (shim, mut random) = (target.shim(), Rng::with_seed(1));
        for round in 0..96 {
            let (tokens, members) = (round / 6 % 8 + 1, random.usize(1..=4));
            let group = random_group(&mut random, TYPES[round % 6], members);
            // Each slice reaches 127 times a power of two.
            let value = |index: usize| {
                f32::from(if index % 32 == round % 32 { -127 } else { random.i8(-127..) })
                    / (1 << (index / 32 % 5)) as f32
            };
            let input: Vec<f32> = (0..tokens * group[0].columns).map(value).collect();
            for (found, weights) in run(&shim, &group, &input).iter().zip(&group) {
                for (found, (sum, size)) in found.iter().zip(exact(weights, &input)) {
                    assert!(
                        (f64::from(*found) - sum).abs() <= 1e-5 * size,
                        "{found} for {sum}: {target:?} {:?}",
                        weights.kind
                    );
                }
            }
        }
    }
}

#[test]
fn a_token_has_the_same_bits_in_any_batch_and_group() {
    for target in TARGETS {
        let (shim, mut random) = (target.shim(), Rng::with_seed(2));
        for kind in TYPES {
            let group = random_group(&mut random, kind, 3);
            let (rows, columns) = (group[0].rows, group[0].columns);
            let input = random_values(&mut random, 8 * columns);
            let alone: Vec<f32> =
                input.chunks(columns).flat_map(|token| run(&shim, &group[..1], token).remove(0)).collect();
            assert!(error_of(&alone, &group[0], &input) < 1e-4);
            for tokens in 1..=8 {
                let found = run(&shim, &group, &input[(8 - tokens) * columns..]).remove(0);
                assert!(bits(&found) == bits(&alone[(8 - tokens) * rows..]), "{target:?} {kind:?} at {tokens}");
            }
        }
    }
}

#[test]
fn a_zero_token_gives_zeros_and_an_infinity_spoils_only_its_own() {
    for target in TARGETS {
        let mut random = Rng::with_seed(3);
        let group = [Weights::random(&mut random, Q4_K, 20, 512)];
        let mut input = random_values(&mut random, 3 * 512);
        input[..512].fill(0.0);
        input[600] = f32::INFINITY;
        let found = run(&target.shim(), &group, &input).remove(0);
        assert!(found[..20].iter().all(|value| *value == 0.0) && found[20..40].iter().all(|value| value.is_nan()));
        assert!(error_of(&found[40..], &group[0], &input[1024..]) < 1e-4);
    }
}
