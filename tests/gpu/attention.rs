//! 0002's and 0009's kernels.

use std::ffi::CStr;

use fastrand::Rng;
use ggml_lf::gpu::GemmPlan;
use ggml_sys::{GGML_TYPE_F16, GGML_TYPE_Q8_0, ggml_type};
use half::f16;
use lf_oracle::Graph;
use lf_oracle::attention::{Case, Mask, Shape, relative_error};

use crate::host::{Shim, TARGETS, Target, bits, ggml};

/// V and the weights each lose about 7e-4 to e4m3, and int8 scores a little more.
const F8_TOLERANCE: f64 = 2.5e-3;
/// The base's own tests allow 5e-4.
const BAND_TOLERANCE: f64 = 2e-6;

fn run(shim: &Shim, path: &CStr, case: &Case) -> Vec<f32> {
    let mut graph = Graph::new(ggml());
    let node = case.node(&mut graph);
    shim.run(path, &[node], GemmPlan::default()).unwrap();
    graph.read(node)
}

fn random_case(random: &mut Rng, head_size: usize, cache: ggml_type, tokens: usize) -> Case {
    let shape = Shape { head_sizes: [head_size; 2], types: [cache; 2], softcap: 0.0, ..Shape::random(random, tokens) };
    Case::new(ggml(), random, shape)
}

fn assert_close(path: &CStr, case: &Case, tolerance: f64) {
    let reference = case.reference(ggml());
    for target in TARGETS {
        let error = relative_error(&run(&target.shim(), path, case), &reference);
        assert!(error < tolerance, "{error:e} for {target:?} {:?}", case.shape);
    }
}

#[test]
fn f8_matches_the_reference() {
    let mut random = Rng::with_seed(1);
    for head_size in [64, 128, 256].repeat(10) {
        let tokens = random.usize(1..90);
        assert_close(c"f8", &random_case(&mut random, head_size, GGML_TYPE_Q8_0, tokens), F8_TOLERANCE);
    }
    // Few queries over a long cache, which is split.
    let shape = Shape { sinks: true, ..Shape::causal(64, GGML_TYPE_Q8_0, [1, 2], 33, 5001) };
    assert_close(c"f8", &Case::new(ggml(), &mut random, shape), F8_TOLERANCE);
}

/// With values of one size and sign, any loss of weight shows as a bias.
#[test]
fn f8_rows_sum_to_one_and_keep_a_long_weak_tail() {
    let (mut random, columns) = (Rng::with_seed(2), 8192);
    let mut case = Case::new(ggml(), &mut random, Shape::causal(64, GGML_TYPE_Q8_0, [1, 8], 128, columns));
    let filled = |value: &dyn Fn(usize) -> f32| {
        let blocks = (0..columns * 2).map(|block| f16::from_f32(value(block / 2) / 64.0).to_le_bytes());
        blocks.flat_map(|scale| scale.into_iter().chain([64; 32])).collect::<Vec<u8>>()
    };
    case.caches[1] = filled(&|_| 1.0);
    case.mask.iter_mut().step_by(3).for_each(|bias| *bias = f16::NEG_INFINITY);
    let worst = |target: Target, case: &Case| {
        run(&target.shim(), c"f8", case).iter().map(|sum| (sum - 1.0).abs()).max_by(f32::total_cmp).unwrap()
    };
    // NVIDIA's short accumulator loses up to 2^-13 of a tile's sum, twice. Over the whole context it would lose far more.
    assert!(worst(Target::Sm90, &case) < 2.5e-4);
    // The total keeps a weight under e4m3's range, as it must for a cell with a tiny V. Each is off by 2^-18 of its tile's largest.
    assert!(worst(Target::Gfx1201, &case) < 63.0 / (1 << 18) as f32);
    // With scores a third as far apart, the total is that of the rounded weights.
    case.q.iter_mut().for_each(|value| *value /= 3.0);
    assert!(worst(Target::Gfx1201, &case) < 1e-5);
    let shim = TARGETS[0].shim();

    // The first cell is e^14 times as strong as each other one, which is more than e4m3 spans, and its value is 0.
    case.q.fill(0.0);
    case.caches[1] = filled(&|cell| f32::from(cell > 0));
    case.mask
        .iter_mut()
        .enumerate()
        .for_each(|(at, bias)| *bias = f16::from_f32(if at % columns == 0 { 14.0 } else { 0.0 }));
    assert!(relative_error(&run(&shim, c"f8", &case), &case.reference(ggml())) < F8_TOLERANCE);
}

/// The tokens are the last columns and see three each, so a spoiled cell shares its tile with rows that do not see it.
#[test]
fn a_hidden_cell_reaches_no_row() {
    let mut random = Rng::with_seed(5);
    let kernels = [(c"f8", GGML_TYPE_Q8_0), (c"band", GGML_TYPE_Q8_0), (c"band", GGML_TYPE_F16)];
    for ((kernel, cache), (head_size, columns)) in
        kernels.into_iter().flat_map(|kernel| [(kernel, (64, 700)), (kernel, (256, 40))])
    {
        let shape = Shape { mask: Mask::Window(3), ..Shape::causal(head_size, cache, [1, 2], 16, columns) };
        let sound = Case::new(ggml(), &mut random, shape);
        for target in TARGETS {
            let shim = target.shim();
            let wanted = run(&shim, kernel, &sound);
            for (side, value) in
                [0, 1].into_iter().flat_map(|side| [f16::NAN, f16::INFINITY, f16::MAX].map(|value| (side, value)))
            {
                // The first value of token 5's own cell, or for q8_0 its first scale.
                let (mut case, at) = (sound.clone(), sound.caches[side].len() / columns * (columns - 11));
                case.caches[side][at..at + 2].copy_from_slice(&value.to_le_bytes());
                let found = run(&shim, kernel, &case);
                for (token, (found, wanted)) in
                    found.chunks(2 * head_size).zip(wanted.chunks(2 * head_size)).enumerate()
                {
                    let is_right = match token {
                        5..8 if value.is_nan() => found.iter().any(|value| value.is_nan()),
                        5..8 => true,
                        _ => bits(found) == bits(wanted),
                    };
                    assert!(is_right, "token {token} with {value} in cache {side}: {target:?} {kernel:?} {shape:?}");
                }
            }
        }
    }
}

#[test]
fn band_matches_the_reference() {
    let mut random = Rng::with_seed(3);
    for (round, head_size) in [64, 128, 256].repeat(16).into_iter().enumerate() {
        let case = random_case(&mut random, head_size, [GGML_TYPE_Q8_0, GGML_TYPE_F16][round % 2], round / 3 + 1);
        assert_close(c"band", &case, BAND_TOLERANCE);
    }
    let shape = Shape::causal(128, GGML_TYPE_Q8_0, [1, 6], 16, 9001);
    assert_close(c"band", &Case::new(ggml(), &mut random, shape), BAND_TOLERANCE);
}

#[test]
fn a_band_rows_bits_depend_on_neither_the_batch_nor_the_padding() {
    let mut random = Rng::with_seed(4);
    // The tokens lie across the end of the first run of cells, and of the last split's.
    for (head_size, cache, columns) in
        [(64, GGML_TYPE_Q8_0, 136), (128, GGML_TYPE_F16, 776), (256, GGML_TYPE_Q8_0, 300)]
    {
        let shape = Shape { mask: Mask::Window(700), ..Shape::causal(head_size, cache, [2, 6], 16, columns) };
        let whole = Case::new(ggml(), &mut random, shape);
        let row = shape.heads() * head_size;
        for target in TARGETS {
            let shim = target.shim();
            let together = run(&shim, c"band", &whole);
            for (first, tokens) in [(0, 1), (7, 1), (15, 1), (0, 8), (8, 8), (3, 5)] {
                // The cache ends at the batch's last token.
                let seen = columns - 16 + first + tokens;
                let part = Case {
                    shape: Shape { tokens, columns: seen, ..shape },
                    q: whole.q[first * row..][..tokens * row].to_vec(),
                    caches: whole.caches.clone().map(|cache| cache[..cache.len() / columns * seen].to_vec()),
                    mask: whole
                        .mask
                        .chunks(columns)
                        .skip(first)
                        .take(tokens)
                        .flat_map(|mask| &mask[..seen])
                        .copied()
                        .collect(),
                    ..whole.clone()
                };
                let is_same = bits(&run(&shim, c"band", &part)) == bits(&together[first * row..][..tokens * row]);
                assert!(is_same, "{target:?} {head_size}: {tokens} from {first}");
            }
        }
    }
}
