use std::ops::Range;
use std::sync::Mutex;

use fastrand::Rng;
use lf_kernels::Team;
use lf_kernels::matmul::{Input, Matmul, Member, Routing, WeightType};
use lf_oracle::attention::relative_error;
use lf_oracle::matmul::{Weights, ours, ours_guarded, ours_rounded, ours_routed, random_values, reference, type_id};
use lf_oracle::{Edge, Ggml, instruction_sets, run_team};

const TYPES: usize = WeightType::ALL.len();

fn exact(weights: &Weights, input: &[f32]) -> Vec<(f64, f64)> {
    reference(&Ggml::stock().dequantize(type_id(weights.kind), &weights.bytes), input, weights.columns)
}

/// Checks each result, in each layout and with every instruction set, for an input that int8 holds without rounding.
fn assert_exact(weights: &Weights, input: &[f32], threads: usize) {
    let wanted = exact(weights, input);
    for weights in weights.in_each_layout() {
        for isa in instruction_sets() {
            for (index, (found, (sum, size))) in
                ours(isa, &[&weights], input, threads, 1)[0].iter().zip(&wanted).enumerate()
            {
                let shape = (isa, weights.kind, weights.layout, weights.rows, weights.columns, index);
                assert!((f64::from(*found) - sum).abs() <= 1e-5 * size, "{found} for {sum} in {shape:?}");
            }
        }
    }
}

fn random_shape(random: &mut Rng, kind: WeightType) -> (usize, usize) {
    let rows = if random.bool() { 8 * random.usize(1..20) } else { random.usize(1..150) };
    (rows, kind.block().0 * random.usize(1..=768 / kind.block().0))
}

#[test]
fn whole_number_inputs_give_the_exact_product() {
    let mut random = Rng::with_seed(1);
    for (round, kind) in WeightType::ALL.into_iter().cycle().take(25 * TYPES).enumerate() {
        let (rows, columns) = random_shape(&mut random, kind);
        let tokens = match () {
            _ if round < TYPES => 515,
            _ if round < 9 * TYPES => round / TYPES,
            // Around the counts at which the kernel changes.
            _ if round < 14 * TYPES => [9, 13, 16, 17, 33][round / TYPES - 9],
            _ => random.usize(1..70),
        };
        // Each block reaches 127 in a pair of its own and no other pair passes it, so every scale is a power of two.
        let value = |index: usize| match index % columns % 32 {
            0 => 127.0,
            1 => 0.0,
            _ => f32::from(random.i8(-63..=63)),
        } / (1 << (index / columns % 5)) as f32;
        let input: Vec<f32> = (0..tokens * columns).map(value).collect();
        assert_exact(&Weights::random(&mut random, kind, rows, columns), &input, [1, 2, 3, 16][round / TYPES % 4]);
    }
}

#[test]
fn sums_do_not_saturate_at_the_extremes() {
    for kind in WeightType::ALL {
        for byte in [0x00, 0x77, 0x7f, 0x80, 0x88, 0xff] {
            let weights = Weights::from_bytes(kind, 16, 512, || byte, || 1.0);
            let patterns = [[127.0, 0.0], [-127.0, 0.0], [127.0, -127.0]];
            assert_exact(&weights, &patterns.iter().flat_map(|pair| pair.repeat(256)).collect::<Vec<_>>(), 1);
            // So narrow a matrix needs this many tokens to reach AMX.
            assert_exact(&weights, &patterns.iter().flat_map(|pair| pair.repeat(128 * 256)).collect::<Vec<_>>(), 1);
            patterns.iter().for_each(|pair| assert_exact(&weights, &pair.repeat(256), 1));
            // Equal neighbours are the worst case for a sum of pairs. Types that bound the pair round each to 64 of 127.
            let input = [[1.0; 512], [-1.0; 512]].concat();
            for isa in instruction_sets() {
                for (found, (sum, size)) in ours(isa, &[&weights], &input, 1, 1)[0].iter().zip(exact(&weights, &input))
                {
                    assert!(
                        (f64::from(*found) - sum).abs() <= size / 126.0,
                        "{found} for {sum}: {kind:?} of {byte:#x}"
                    );
                }
            }
        }
    }
}

#[test]
fn mxfp4_converts_every_code_at_every_exponent() {
    let mut weights = Weights::from_bytes(WeightType::MXFP4, 256 * 16, 32, || 0, || 1.0);
    for (row, block) in weights.bytes.chunks_mut(17).enumerate() {
        (block[0], block[1]) = ((row / 16) as u8, (row % 16) as u8);
    }
    let mut input = [0.0; 32];
    input[0] = 127.0;
    let values = Ggml::stock().dequantize(type_id(WeightType::MXFP4), &weights.bytes);
    let wanted: Vec<f32> = values.iter().step_by(32).map(|weight| weight * 127.0).collect();
    for weights in weights.in_each_layout() {
        assert_eq!(ours(instruction_sets()[0], &[&weights], &input, 1, 1)[0], wanted);
    }
}

#[test]
fn nvfp4_and_fp8_convert_every_byte() {
    let mut nvfp4 = Weights::from_bytes(WeightType::NVFP4, 256, 64, || 0x93, || 1.0);
    nvfp4
        .bytes
        .chunks_mut(36)
        .zip(0..=255u8)
        .for_each(|(block, byte)| block[..4].copy_from_slice(&[byte, !byte, 7, byte]));
    let mut fp8 = Weights::from_bytes(WeightType::F8_E4M3, 256, 64, || 0, || 0.0);
    fp8.bytes.chunks_mut(64).zip(0..=255).for_each(|(row, byte)| row[0] = byte);
    let input: Vec<f32> = (0..64).map(|column| if column % 16 == 0 { 127.0 } else { 0.0 }).collect();
    assert_exact(&nvfp4, &input, 1);
    for isa in instruction_sets() {
        for (found, (wanted, _)) in ours(isa, &[&fp8], &input, 1, 1)[0].iter().zip(exact(&fp8, &input)) {
            assert!(f64::from(*found) == wanted || found.is_nan() && wanted.is_nan(), "{found} for {wanted}");
        }
    }
}

#[test]
fn whole_panels_stay_in_their_operands_and_have_the_bits_of_single_tokens() {
    let mut random = Rng::with_seed(12);
    for kind in WeightType::ALL.into_iter().filter(|kind| kind.is_quantized()) {
        // One thread takes such rows in panels of four groups, and ends with one of one to three.
        let (rows, columns) = (512 + random.usize(1..48), kind.block().0 * random.usize(1..=600 / kind.block().0));
        let (weights, input) =
            (Weights::random(&mut random, kind, rows, columns), random_values(&mut random, 50 * columns));
        for (isa, edge) in instruction_sets().into_iter().zip([Edge::Start, Edge::End].into_iter().cycle()) {
            let single: Vec<_> =
                input.chunks(columns).flat_map(|token| ours_guarded(isa, &weights, token, edge)).collect();
            for tokens in (3..=21).chain([50]) {
                let found = ours_guarded(isa, &weights, &input[..tokens * columns], edge);
                assert!(found == single[..tokens * rows], "{isa:?} {kind:?} {rows}x{columns}, {tokens} tokens");
            }
        }
    }
}

#[test]
fn floats_times_many_tokens_stay_in_their_operands_and_have_the_bits_of_small_batches() {
    let mut random = Rng::with_seed(8);
    let kinds = WeightType::ALL.into_iter().filter(|kind| !kind.is_quantized());
    // With these rows, one thread takes all tokens in one pass, over panels of one, two and four groups.
    for (kind, rows) in kinds.flat_map(|kind| [137, 261, 530].map(|rows| (kind, rows))) {
        let (columns, tokens) = (kind.block().0 * random.usize(1..1200 / kind.block().0), random.usize(192..230));
        let weights = Weights::random(&mut random, kind, rows, columns);
        let input = random_values(&mut random, tokens * columns);
        for (isa, edge) in instruction_sets().into_iter().zip([Edge::End, Edge::Start].into_iter().cycle()) {
            let small = input.chunks(30 * columns).flat_map(|batch| ours(isa, &[&weights], batch, 1, 1).remove(0));
            assert!(small.eq(ours_guarded(isa, &weights, &input, edge)), "{isa:?} {kind:?} {rows}x{columns}");
        }
    }
}

#[test]
fn no_kernel_touches_memory_outside_its_operands() {
    let mut random = Rng::with_seed(7);
    for (kind, rows) in WeightType::ALL.into_iter().flat_map(|kind| [1, 8, 16, 21].map(|rows| (kind, rows))) {
        let columns = kind.block().0 * random.usize(1..=(300 / kind.block().0));
        for weights in Weights::random(&mut random, kind, rows, columns).in_each_layout() {
            for (isa, tokens) in instruction_sets().into_iter().flat_map(|isa| [1, 2, 3, 4, 7, 50].map(|it| (isa, it)))
            {
                let input = random_values(&mut random, tokens * columns);
                let [start, end] = [Edge::Start, Edge::End].map(|edge| ours_guarded(isa, &weights, &input, edge));
                assert!(start == end, "{kind:?}, {:?}, {rows} rows, {tokens} tokens", weights.layout);
            }
        }
    }
}

#[test]
fn packed_weights_go_back_to_the_bytes_of_the_file() {
    let mut random = Rng::with_seed(8);
    for kind in WeightType::ALL.into_iter().filter(|kind| kind.is_quantized()) {
        let weights = Weights::random(&mut random, kind, 37, 512);
        let mut bytes = weights.packed(1).unwrap().bytes;
        assert_ne!(bytes, weights.bytes);
        kind.restore_rows(&mut bytes, 512);
        assert!(bytes == weights.bytes, "{kind:?}");
    }
}

#[test]
fn an_epilogue_follows_each_result_once_whether_or_not_threads_keep_their_rows() {
    let (mut random, kind, isa) = (Rng::with_seed(9), WeightType::Q4_K, instruction_sets()[0]);
    for (rows, tokens, threads, keeps_rows) in
        [(1000, 1, 3, false), (37, 20, 5, false), (300, 70, 2, true), (20, 2, 4, true)]
    {
        let group = [(); 2].map(|()| Weights::random(&mut random, kind, rows, 256));
        let values = random_values(&mut random, tokens * 256);
        let (input, kernel) = (Input::dense(values.as_ptr(), 256, tokens), Matmul::new(isa).unwrap());
        let mut outs = [(); 2].map(|()| vec![f32::NAN; rows * tokens]);
        let members = [0, 1].map(|at| Member {
            weights: group[at].bytes.as_ptr(),
            kind,
            layout: group[at].layout,
            rows,
            out: outs[at].as_mut_ptr(),
        });
        let sums = Mutex::new(vec![0.0; rows * tokens]);
        let add_both = |finished: Range<usize>, products: &[u32]| {
            for at in
                products.iter().flat_map(|product| finished.clone().map(move |row| *product as usize * rows + row))
            {
                // SAFETY: this thread has just written both.
                sums.lock().unwrap()[at] += unsafe { *members[0].out.add(at) + *members[1].out.add(at) };
            }
        };
        // SAFETY: the buffers were made for these shapes.
        run_team(threads, kernel.work_size(kind, &input, threads), 1, |team| unsafe {
            kernel.run(&members, &input, Some(&add_both), &Team { keeps_rows, ..*team })
        });
        let alone = ours(isa, &[&group[0], &group[1]], &values, 1, 1);
        assert!(sums.into_inner().unwrap() == Vec::from_iter(alone[0].iter().zip(&alone[1]).map(|(a, b)| a + b)));
    }
}

#[test]
fn real_valued_inputs_round_about_as_finely_as_in_the_base() {
    let mut random = Rng::with_seed(2);
    for kind in WeightType::ALL {
        let (weights, input) = (Weights::random(&mut random, kind, 64, 1024), random_values(&mut random, 40 * 1024));
        let wanted: Vec<f64> = exact(&weights, &input).iter().map(|(sum, _)| *sum).collect();
        let mut graph = lf_oracle::Graph::new(Ggml::stock());
        let tokens = graph.input(ggml_sys::GGML_TYPE_F32, [1024, 40, 1, 1], &input);
        let node = lf_oracle::matmul::node(&mut graph, &weights, tokens, false);
        graph.compute(1);
        let (found, stock) = (
            relative_error(&ours(instruction_sets()[0], &[&weights], &input, 2, 1)[0], &wanted),
            relative_error(&graph.read(node), &wanted),
        );
        // Bounding a pair's sum widens the step by up to the square root of 2 on such data.
        let allowed = if kind.shares_input(WeightType::Q8_0) { 2.0 } else { 1.05 };
        // With F32 weights neither rounds the input, and what is left is the order of the sums.
        assert!(found < (allowed * stock).max(1e-12), "{kind:?}: {found:e} against {stock:e}");
    }
}

#[test]
fn f16_weights_in_integers_are_as_accurate_as_an_input_in_f16_and_depend_on_nothing_else() {
    // The mean squared error of rounding to f16: a step of 2^-10 gives 2^-20 / 12, and a mantissa's 1 / m² averages 0.54.
    const OF_F16: f64 = 4.3e-8;
    let mut random = Rng::with_seed(13);
    for round in 0..24 {
        let (rows, tokens) = (random.usize(20..600), random.usize(16..110));
        let columns = 16 * [2, 3, 4, 5, 33, random.usize(2..90)][round % 6];
        let (weights, mut input) = (
            Weights::random(&mut random, WeightType::F16, rows, columns),
            random_values(&mut random, tokens * columns),
        );
        // Real activations have a few channels that are far larger than the rest.
        input.iter_mut().skip(5).step_by(columns).for_each(|value| *value *= [1.0, 100.0][round / 12]);
        let wanted: Vec<f64> = exact(&weights, &input).iter().map(|(sum, _)| *sum).collect();
        let found = ours_rounded(instruction_sets()[0], &weights, &input, Edge::End);
        let error = relative_error(&found, &wanted);
        // This is 0029's budget, since a KLD grows as the squared error does.
        assert!(error <= 1.5 * OF_F16, "{rows}x{columns}: {error:e}");
        assert!(found != ours_guarded(instruction_sets()[0], &weights, &input, Edge::End), "it was not rounded");
        for isa in instruction_sets() {
            let batches = input.chunks(random.usize(1..tokens) * columns);
            assert!(
                batches.flat_map(|batch| ours_rounded(isa, &weights, batch, Edge::Start)).eq(found.iter().copied())
            );
        }
        input[columns - 1] = f32::NAN;
        let found = ours_rounded(instruction_sets()[0], &weights, &input, Edge::End);
        assert!(found.iter().enumerate().all(|(at, value)| value.is_nan() == (at < rows)));
    }
}

#[test]
fn an_input_of_f16_gives_the_bits_of_its_floats() {
    let (mut random, isa) = (Rng::with_seed(10), instruction_sets()[0]);
    for (columns, tokens) in [(5, 1), (64, 3), (588, 40)] {
        let weights = Weights::random(&mut random, WeightType::F16, 21, columns);
        let halves = Weights::random(&mut random, WeightType::F16, tokens, columns).bytes;
        let floats = Ggml::stock().dequantize(ggml_sys::GGML_TYPE_F16, &halves);
        let dense = Input::dense(halves.as_ptr().cast(), columns, tokens);
        let (input, kernel) =
            (Input { is_f16: true, strides: [2 * columns, 0, 0], ..dense }, Matmul::new(isa).unwrap());
        let (mut out, &Weights { kind, layout, rows, .. }) = (vec![f32::NAN; 21 * tokens], &weights);
        let member = Member { weights: weights.bytes.as_ptr(), kind, layout, rows, out: out.as_mut_ptr() };
        // SAFETY: the buffers were made for these shapes.
        run_team(2, kernel.work_size(kind, &input, 2), 1, |team| unsafe { kernel.run(&[member], &input, None, team) });
        assert_eq!(out, ours(isa, &[&weights], &floats, 1, 1)[0]);
    }
}

#[test]
fn a_token_has_the_same_bits_in_any_batch_group_layout_thread_count_and_instruction_set() {
    let mut random = Rng::with_seed(3);
    let sets = instruction_sets();
    for (round, kind) in WeightType::ALL.into_iter().cycle().take(8 * TYPES).enumerate() {
        // Floats are summed in blocks of columns, the last of which may be ragged.
        let columns = if kind.is_quantized() { 512 } else { kind.block().0 * random.usize(1..2600 / kind.block().0) };
        let ((rows, _), tokens) = (random_shape(&mut random, kind), random.usize(2..140));
        let partner = WeightType::ALL.into_iter().rfind(|other| other.shares_input(kind)).unwrap();
        let (weights, other) =
            (Weights::random(&mut random, kind, rows, columns), Weights::random(&mut random, partner, 21, columns));
        let input = random_values(&mut random, tokens * columns);
        let layouts = weights.in_each_layout();
        let repacked = &layouts[layouts.len() - 1 - round / TYPES % layouts.len()];
        let batch = ours(sets[round % sets.len()], &[&other, repacked, &other], &input, [2, 3, 16][round % 3], 1);
        let picks = [0, random.usize(..tokens), tokens - 1];
        for &set in &sets {
            let pair = ours(set, &[repacked], &input[..2 * columns], 1, 1);
            assert!(pair[0].iter().zip(&batch[1]).all(|(a, b)| a.to_bits() == b.to_bits()), "two tokens of {kind:?}");
            let members = [(&weights, &batch[1]), (repacked, &batch[1]), (&other, &batch[2])];
            for (token, (alone, together)) in picks.into_iter().flat_map(|token| members.map(|it| (token, it))) {
                let found = &ours(set, &[alone], &input[token * columns..][..columns], 1, 1)[0];
                assert!(
                    found.iter().zip(&together[token * alone.rows..]).all(|(a, b)| a.to_bits() == b.to_bits()),
                    "{kind:?}"
                );
            }
        }
    }
}

#[test]
fn zeros_give_zero_and_a_nan_stays_in_its_own_token() {
    let mut random = Rng::with_seed(4);
    for kind in WeightType::ALL {
        let mut input = [vec![0.0; 256], random_values(&mut random, 512)].concat();
        input[300] = f32::NAN;
        let out = &ours(instruction_sets()[0], &[&Weights::random(&mut random, kind, 8, 256)], &input, 1, 1)[0];
        assert!(out[..8].iter().all(|value| *value == 0.0) && out[8..16].iter().all(|value| value.is_nan()));
        assert!(out[16..].iter().all(|value| value.is_finite()));
    }
}

/// Checks each product against its matrix alone, bit for bit. `routes` has each one's matrix, if any, and input row.
fn assert_routed(weights: &Weights, values: &[f32], input: &Input, routes: &[(Option<usize>, usize)], threads: usize) {
    let (isa, rows) = (instruction_sets()[0], weights.rows / input.routing.matrices());
    let dense = &ours(isa, &[weights], values, 1, 1)[0];
    let product = |&(matrix, row): &(Option<usize>, usize)| {
        matrix.map_or(vec![0.0; rows], |matrix| dense[row * weights.rows + matrix * rows..][..rows].to_vec())
    };
    let wanted: Vec<f32> = routes.iter().flat_map(product).collect();
    let repacked = weights.interleaved(Ggml::stock()).filter(|_| rows.is_multiple_of(8)).unwrap_or(weights.clone());
    let packed = weights.packed(input.routing.matrices()).unwrap_or(weights.clone());
    for isa in instruction_sets() {
        for found in ours_routed(isa, &[weights, &repacked, &packed], input, threads, 1) {
            assert!(found == wanted, "{isa:?}, {:?}, {input:?}", weights.kind);
        }
    }
}

#[test]
fn an_expert_gives_a_token_the_bits_of_a_dense_matmul() {
    let mut random = Rng::with_seed(5);
    for (round, kind) in WeightType::ALL.into_iter().cycle().take(4 * TYPES).enumerate() {
        let ((rows, columns), experts) = (random_shape(&mut random, kind), random.usize(1..7));
        let (used, tokens) = (random.usize(1..5), [1, 8, 70, 300][round / TYPES]);
        let weights = Weights::random(&mut random, kind, (rows % 48 + 8) * experts, columns);
        // Gate and up read one row for all of a token's experts, and down one row for each.
        let inner = if random.bool() { 1 } else { used };
        let values = random_values(&mut random, tokens * inner * columns);
        // The ids are a view with gaps, and one expert is far more popular than the others.
        let ids: Vec<i32> =
            (0..tokens * (used + 3)).map(|_| random.i32(-1..2 * experts as i32).min(experts as i32 - 1)).collect();
        let input = Input {
            counts: [inner, tokens, 1],
            strides: [4 * columns, 4 * columns * inner, 0],
            routing: Routing::Experts { ids: ids.as_ptr(), stride: 4 * (used + 3), used, experts },
            ..Input::dense(values.as_ptr(), columns, 1)
        };
        let route = |product: usize| {
            let (token, slot) = (product / used, product % used);
            (usize::try_from(ids[token * (used + 3) + slot]).ok(), token * inner + slot % inner)
        };
        let routes: Vec<_> = (0..tokens * used).map(route).collect();
        assert_routed(&weights, &values, &input, &routes, [1, 2, 3, 16][round % 4]);
    }
}

#[test]
fn a_stack_of_matrices_reads_a_permuted_input() {
    let mut random = Rng::with_seed(6);
    for kind in [WeightType::Q8_0, WeightType::F16, WeightType::Q4_K] {
        let (weights, values) =
            (Weights::random(&mut random, kind, 3 * 24, 256), random_values(&mut random, 2 * 5 * 6 * 256));
        // Two sequences of five tokens of six heads, and two heads to a matrix.
        let input = Input {
            counts: [5, 6, 2],
            strides: [6 * 1024, 1024, 30 * 1024],
            routing: Routing::Stacked { matrices: 3 },
            ..Input::dense(values.as_ptr(), 256, 1)
        };
        let routes: Vec<_> = (0..60).map(|at| (Some(at / 10 % 3), at / 30 * 30 + at % 5 * 6 + at / 5 % 6)).collect();
        assert_routed(&weights, &values, &input, &routes, 3);
    }
}
