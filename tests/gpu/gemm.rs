//! 0001's and 0003's conversions, through a GEMM that the host computes from their bytes.

use std::ffi::CStr;

use fastrand::Rng;
use ggml_lf::gpu::GemmPlan;
use ggml_lf::gpu::abi::Operands;
use lf_kernels::matmul::WeightType::{self, *};
use lf_oracle::Graph;
use lf_oracle::matmul::{Weights, random_values, type_id};

use crate::host::{Shim, TARGETS, bits, ggml};
use crate::mmvk::{error_of, exact, nodes};

/// Q4_0 goes through the base's dequantizer.
const TYPES: [WeightType; 7] = [Q4_K, Q5_K, Q6_K, Q8_0, IQ4_XS, IQ4_NL, Q4_0];

const F16: GemmPlan =
    GemmPlan { chunk_rows: 4096, keep: 0, operands: Operands::F16, is_direct: true, compares_conversions: false };
const FP8: GemmPlan = GemmPlan { operands: Operands::Fp8, ..F16 };
const INT8: GemmPlan = GemmPlan { operands: Operands::Int8, ..F16 };

/// For each operand, 3 and 10 bits of fraction give squared errors near 7e-4 and 4e-8, and 127 steps to a peak of 3.5 give 6e-5.
fn tolerance(plan: GemmPlan) -> f64 {
    match plan.operands {
        Operands::F16 => 2e-7,
        Operands::Fp8 => 2.5e-3,
        Operands::Int8 => 2.5e-4,
    }
}

fn run(
    shim: &Shim,
    path: &CStr,
    plan: GemmPlan,
    group: &[Weights],
    input: &[f32],
) -> Result<Vec<Vec<f32>>, &'static str> {
    let mut graph = Graph::new(ggml());
    let nodes = nodes(&mut graph, group, input);
    shim.run(path, &nodes, plan)?;
    Ok(nodes.iter().map(|node| graph.read(*node)).collect())
}

fn k1(shim: &Shim, plan: GemmPlan, weights: &Weights, input: &[f32]) -> Vec<f32> {
    run(shim, c"k1", plan, std::slice::from_ref(weights), input).unwrap().remove(0)
}

/// Bell-shaped, as a model's are.
pub fn quantized(random: &mut Rng, kind: WeightType, rows: usize, columns: usize) -> Weights {
    let bytes = ggml().quantize(type_id(kind), &random_values(random, rows * columns), columns);
    Weights { bytes, ..Weights::random(random, kind, rows, columns) }
}

/// Token i is 1 in channel i, so the results are the converted weights.
fn identity(columns: usize) -> Vec<f32> {
    (0..columns * columns).map(|index| f32::from(index / columns == index % columns)).collect()
}

#[test]
fn random_groups_match_the_reference() {
    for target in TARGETS {
        let (shim, mut random) = (target.shim(), Rng::with_seed(1));
        for (round, kind) in TYPES.into_iter().cycle().take(63).enumerate() {
            let columns = kind.block().0 * random.usize(1..=1280 / kind.block().0);
            let keep = [0, 8, 64, 248][random.usize(..4)].min(columns) as i32;
            let plan = GemmPlan {
                chunk_rows: [32, 4096][random.usize(..2)],
                ..[F16, GemmPlan { keep, ..FP8 }, INT8][round % 3]
            };
            let mut member = |_| {
                let rows = 16 * random.usize(1..6);
                quantized(&mut random, kind, rows, columns)
            };
            let group: Vec<_> = (0..round / 3 % 3 + 1).map(&mut member).collect();
            let tokens = if round < 3 { 301 } else { random.usize(8..40) };
            let input = random_values(&mut random, tokens * columns);
            for (found, weights) in run(&shim, c"k1", plan, &group, &input).unwrap().iter().zip(&group) {
                let error = error_of(found, weights, &input);
                assert!(error < tolerance(plan), "{error:e} for {target:?} {kind:?} {plan:?}");
                assert!(bits(found) == bits(&k1(&shim, plan, weights, &input)), "sharing the input changes the result");
            }
        }
    }
}

#[test]
fn direct_conversion_gives_the_dequantizers_bytes() {
    for target in TARGETS {
        let (shim, mut random) = (target.shim(), Rng::with_seed(2));
        for (kind, plan) in
            TYPES[..6].iter().flat_map(|kind| [F16, GemmPlan { keep: 16, ..FP8 }, INT8].map(|plan| (*kind, plan)))
        {
            let (weights, input) = (Weights::random(&mut random, kind, 48, 512), identity(512));
            shim.set("dequantized", 0);
            let direct = k1(&shim, plan, &weights, &input);
            assert_eq!(shim.get("dequantized"), 0);
            let indirect = k1(&shim, GemmPlan { is_direct: false, ..plan }, &weights, &input);
            assert!(shim.get("dequantized") > 0 && bits(&direct) == bits(&indirect), "{target:?} {kind:?} {plan:?}");
        }
    }
}

#[test]
fn a_large_weight_is_dequantized_in_pieces_with_the_same_scales() {
    let (shim, mut random) = (TARGETS[0].shim(), Rng::with_seed(3));
    let (weights, input) = (Weights::random(&mut random, Q8_0, 1040, 4096), random_values(&mut random, 2 * 4096));
    for plan in [GemmPlan { keep: 8, ..FP8 }, INT8] {
        let [direct, indirect] =
            [true, false].map(|is_direct| k1(&shim, GemmPlan { is_direct, ..plan }, &weights, &input));
        assert!(bits(&direct) == bits(&indirect), "{plan:?}");
    }
}

#[test]
fn each_token_keeps_its_precision_whatever_the_others_hold() {
    let sizes = [1.0, 1.0, 1.0, 0.3, 5.0, 3e4, 1e-6, 1e20, 1e-20, 0.0, f32::INFINITY, f32::NAN];
    for (target, plan) in
        TARGETS.into_iter().flat_map(|target| [F16, GemmPlan { keep: 8, ..FP8 }, INT8].map(|plan| (target, plan)))
    {
        let mut random = Rng::with_seed(4);
        let weights = quantized(&mut random, Q4_K, 256, 256);
        for count in [7, sizes.len()] {
            let token =
                |size: &f32| random_values(&mut random, 256).into_iter().map(|value| value * size).collect::<Vec<_>>();
            let input: Vec<f32> = sizes[..count].iter().flat_map(token).collect();
            let found = k1(&target.shim(), plan, &weights, &input);
            for ((found, token), size) in found.chunks(256).zip(input.chunks(256)).zip(sizes) {
                let is_right = match size {
                    0.0 => found.iter().all(|value| *value == 0.0),
                    _ if size.is_finite() => error_of(found, &weights, token) < tolerance(plan),
                    _ => found.iter().all(|value| value.is_nan()),
                };
                assert!(is_right, "a token of size {size} in {target:?} {plan:?}");
            }
        }
        assert!(k1(&target.shim(), plan, &weights, &[0.0; 512]).iter().all(|value| *value == 0.0));
    }
}

#[test]
fn keep_corrects_the_strongest_channels() {
    for target in TARGETS {
        let (shim, mut random) = (target.shim(), Rng::with_seed(5));
        let (weights, mut input) = (quantized(&mut random, Q6_K, 32, 1280), random_values(&mut random, 300 * 1280));
        let is_strong = |index: usize| index % 80 == 79;
        input.iter_mut().enumerate().filter(|(index, _)| is_strong(*index)).for_each(|(_, value)| *value *= 300.0);
        let [none, half, all] =
            [0, 8, 16].map(|keep| error_of(&k1(&shim, GemmPlan { keep, ..FP8 }, &weights, &input), &weights, &input));
        assert!(half < 0.6 * none && all < 0.01 * none, "{target:?}: {none:e}, {half:e}, {all:e}");
    }
}

#[test]
fn int8_loses_little_to_channels_that_are_strong_in_all_tokens_or_in_one() {
    for target in TARGETS {
        let (shim, mut random) = (target.shim(), Rng::with_seed(6));
        let (weights, plain) = (quantized(&mut random, Q6_K, 32, 1280), random_values(&mut random, 300 * 1280));
        let in_all: Vec<f32> =
            plain.iter().enumerate().map(|(at, value)| value * if at % 1280 == 7 { 40.0 } else { 1.0 }).collect();
        let mut in_one = plain;
        in_one.chunks_mut(1280).for_each(|token| {
            token[random.usize(..1280)] = 40.0 * token.iter().map(|it| it.abs()).sum::<f32>() / 1280.0
        });
        for input in [in_all, in_one] {
            let error = error_of(&k1(&shim, INT8, &weights, &input), &weights, &input);
            assert!(error < tolerance(INT8), "{target:?}: {error:e}");
        }
    }
}

/// Sixteen rows of two blocks with these exponents, in which each code stands in each place.
fn every_code(exponents: [u8; 2]) -> [Weights; 1] {
    let block = |row: u8, exponent: u8| [exponent].into_iter().chain((0..16).map(move |at| (row + at) % 16 * 0x11));
    let bytes = (0..16).flat_map(|row| exponents.into_iter().flat_map(move |exponent| block(row, exponent))).collect();
    [Weights { bytes, ..Weights::random(&mut Rng::with_seed(0), MXFP4, 16, 64) }]
}

/// Whether M4 takes the weights. If so, they must have converted without rounding.
fn converts(shim: &Shim, plan: GemmPlan, exponents: [u8; 2]) -> bool {
    let (group, input) = (every_code(exponents), identity(64));
    let outcome = run(shim, c"m4", plan, &group, &input);
    if let Ok(found) = &outcome {
        let is_exact = found[0].iter().zip(exact(&group[0], &input)).all(|(found, (sum, _))| f64::from(*found) == sum);
        assert!(is_exact, "{exponents:?} {plan:?}");
    }
    assert!(matches!(outcome, Ok(_) | Err("exponents")));
    outcome.is_ok()
}

#[test]
fn every_mxfp4_code_at_every_exponent_is_exact_or_declined() {
    for target in TARGETS {
        let shim = target.shim();
        let taken = |plan| (0..=255).filter(|exponent| converts(&shim, plan, [*exponent; 2])).collect::<Vec<u8>>();
        // The codes reach from 2^-1 to 6, fp8 from 2^-9 to 448 under a scale within 2^±60, and f16 from 2^-24 to 65504.
        assert_eq!(taken(FP8), (127 - 68..=127 + 66).collect::<Vec<u8>>(), "{target:?}");
        assert_eq!(taken(F16), (127 - 23..=127 + 13).collect::<Vec<u8>>(), "{target:?}");
        for span in 0..20 {
            assert_eq!(
                converts(&shim, GemmPlan { keep: 8, ..FP8 }, [120 - span, 120]),
                span <= 14,
                "{target:?} {span}"
            );
        }
    }
}
