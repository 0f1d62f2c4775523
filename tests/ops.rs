//! Single ops through the patched ggml: each is computed within tolerance of the reference, or declined and counted.
#![cfg(target_arch = "x86_64")]

use std::ffi::{c_char, c_void};
use std::path::PathBuf;
use std::process::Command;

use fastrand::Rng;
use ggml_sys::*;
use lf_kernels::matmul::WeightType;
use lf_oracle::attention::{Case, Shape, relative_error};
use lf_oracle::matmul::{self, Weights, random_values, type_id};
use lf_oracle::{Ggml, Graph, delta_net, mamba};

struct Patched {
    ggml: Ggml,
    runtime: libloading::Library,
}

impl Patched {
    /// The counter that has all of `labels`.
    fn count(&self, labels: &[&str]) -> u64 {
        type Append = unsafe extern "C" fn(*mut c_void, *const c_char, usize);
        unsafe extern "C" fn append(to: *mut c_void, text: *const c_char, size: usize) {
            unsafe { (*to.cast::<Vec<u8>>()).extend(std::slice::from_raw_parts(text.cast::<u8>(), size)) }
        }
        let mut text = Vec::<u8>::new();
        unsafe {
            self.runtime.get::<unsafe extern "C" fn(Append, *mut c_void)>(b"ggml_lf_write_metrics").unwrap()(
                append,
                (&raw mut text).cast(),
            )
        };
        let text = String::from_utf8(text).unwrap();
        text.lines()
            .find(|line| labels.iter().all(|label| line.contains(label)))
            .map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }

    /// Computes `graph`, and checks that `id` ran `runs` times for it, or else declined for `reason`.
    #[track_caller]
    fn compute(&self, graph: &mut Graph<'_>, threads: usize, id: &str, outcome: Result<u64, &str>) {
        let labels = [id, outcome.map_or_else(|reason| reason, |_| "runs_total")];
        let before = self.count(&labels);
        graph.compute(threads);
        assert_eq!(self.count(&labels) - before, outcome.unwrap_or(1), "{labels:?}");
    }
}

/// One test, since the counters are the process's and its switches are read once.
#[test]
fn ops_are_computed_or_declined() {
    let mut build = Command::new(env!("CARGO_BIN_EXE_llama-overlay"));
    let output =
        build.args(["build", "--backend", "cpu"]).env("LLAMA_OVERLAY_HOME", lf_oracle::home()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let bin = PathBuf::from(String::from_utf8(output.stdout).unwrap().trim());
    // SAFETY: no other thread runs.
    unsafe { std::env::set_var("GGML_CUDA_MMVK", "4") };
    let patched = Patched {
        ggml: Ggml::load(&bin),
        runtime: unsafe { libloading::Library::new(bin.join("libggml-lf.so")) }.unwrap(),
    };
    let mut random = Rng::with_seed(1);
    attention(&patched, &mut random);
    matmuls(&patched, &mut random);
    odd_matmuls(&patched, &mut random);
    packed_weights(&patched, &mut random);
    experts(&patched, &mut random);
    delta_net(&patched, &mut random);
    mamba(&patched, &mut random);
    convolution_snapshots(&patched, &mut random);
}

fn attention(patched: &Patched, random: &mut Rng) {
    let plain = |head_size, cache, tokens| Shape::causal(head_size, cache, [2, 2], tokens, 200);
    let mut cases = vec![
        (Shape { max_bias: 8.0, ..plain(64, GGML_TYPE_Q8_0, 3) }, "0009", Ok(1)),
        (plain(68, GGML_TYPE_F16, 3), "0009", Err("head_size")),
        (plain(2048, GGML_TYPE_Q8_0, 40), "0002", Err("head_size")),
        (plain(256, GGML_TYPE_Q6_K, 1), "0009", Err("kv_type")),
        (plain(256, GGML_TYPE_Q6_K, 32), "0002", Err("kv_type")),
    ];
    for tokens in [1, 2, 16, 31, 32, 75].repeat(8) {
        cases.push((Shape::random_for_cpu(random, tokens), if tokens < 32 { "0009" } else { "0002" }, Ok(1)));
    }
    for (shape, id, outcome) in cases {
        let (case, mut graph) = (Case::new(&patched.ggml, random, shape), Graph::new(&patched.ggml));
        let node = case.node(&mut graph);
        patched.compute(&mut graph, [1, 3, 16][random.usize(..3)], id, outcome);
        let tolerance = if outcome.is_ok() { 1e-6 } else { 5e-4 };
        assert!(relative_error(&graph.read(node), &case.reference(&patched.ggml)) < tolerance, "{shape:?}");
    }
}

#[track_caller]
fn assert_product(graph: &Graph<'_>, node: *mut ggml_tensor, weights: &[f32], input: &[f32], columns: usize) {
    let wanted: Vec<f64> = matmul::reference(weights, input, columns).iter().map(|(sum, _)| *sum).collect();
    assert!(relative_error(&graph.read(node), &wanted) < 5e-4);
}

fn matmuls(patched: &Patched, random: &mut Rng) {
    for (kind, tokens) in WeightType::ALL.into_iter().flat_map(|kind| [1, 31, 32].map(|tokens| (kind, tokens))) {
        let mut graph = Graph::new(&patched.ggml);
        let values = random_values(random, tokens * 512);
        // Hybrid models keep their tokens in two dimensions.
        let input =
            graph.input(GGML_TYPE_F32, if tokens == 32 { [512, 16, 2, 1] } else { [512, tokens, 1, 1] }, &values);
        let group = [(40, true), (13, false), (24, false)].map(|(rows, repack)| {
            let weights = Weights::random(random, kind, rows, 512);
            (matmul::node(&mut graph, &weights, input, repack), weights)
        });
        let id = if tokens < 32 {
            "0006"
        } else if kind == WeightType::MXFP4 {
            "0003"
        } else {
            "0001"
        };
        patched.compute(&mut graph, [1, 3, 16][random.usize(..3)], id, Ok(3));
        for (node, weights) in group {
            assert_product(&graph, node, &patched.ggml.dequantize(type_id(kind), &weights.bytes), &values, 512);
        }
    }
}

fn odd_matmuls(patched: &Patched, random: &mut Rng) {
    let (ggml, api) = (&patched.ggml, &patched.ggml.api);
    let (values, weights) = (random_values(random, 64 * 256), random_values(random, 16 * 256));
    let with = |kind: ggml_type, shape: [usize; 4]| {
        let (mut graph, bytes) = (Graph::new(ggml), ggml.quantize(kind, &weights, 256));
        (graph.input(kind, shape, &bytes), graph, ggml.dequantize(kind, &bytes))
    };

    let (tensor, mut graph, exact) = with(GGML_TYPE_Q8_0, [256, 8, 2, 1]);
    let input = graph.input(GGML_TYPE_F32, [256, 32, 2, 1], &values);
    let node = matmul::product(&mut graph, tensor, input);
    patched.compute(&mut graph, 2, "0001", Ok(1));
    let wanted = exact
        .chunks(8 * 256)
        .zip(values.chunks(32 * 256))
        .flat_map(|(weights, input)| matmul::reference(weights, input, 256));
    assert!(relative_error(&graph.read(node), &wanted.map(|(sum, _)| sum).collect::<Vec<_>>()) < 5e-4);

    let (tensor, mut graph, exact) = with(GGML_TYPE_Q4_K, [256, 16, 1, 1]);
    let input = graph.input(GGML_TYPE_F32, [256, 32, 2, 1], &values);
    let permuted = unsafe { api.ggml_permute(graph.context, input, 0, 2, 1, 3) };
    let node = matmul::product(&mut graph, tensor, permuted);
    patched.compute(&mut graph, 2, "0001", Ok(1));
    let reordered: Vec<f32> =
        (0..64).flat_map(|token| values[(token % 2 * 32 + token / 2) * 256..][..256].to_vec()).collect();
    assert_product(&graph, node, &exact, &reordered, 256);

    let (tensor, mut graph, _) = with(GGML_TYPE_Q8_0, [256, 8, 2, 1]);
    let view = unsafe { api.ggml_permute(graph.context, tensor, 0, 2, 1, 3) };
    let input = graph.input(GGML_TYPE_F32, [256, 8, 8, 1], &values);
    matmul::product(&mut graph, view, input);
    patched.compute(&mut graph, 2, "0001", Err("not_dense"));
}

/// Packed weights give the bits of plain ones, and go back to the file's layout for an op that only stock computes.
fn packed_weights(patched: &Patched, random: &mut Rng) {
    let (ggml, values) = (&patched.ggml, random_values(random, 3 * 256));
    for kind in [WeightType::Q8_0, WeightType::Q6_K, WeightType::NVFP4] {
        let (weights, mut graph) = (Weights::random(random, kind, 40, 256), Graph::new(ggml));
        let input = graph.input(GGML_TYPE_F32, [256, 3, 1, 1], &values);
        let plain = matmul::node(&mut graph, &weights, input, false);
        let tensor = graph.packed(kind.id(), [256, 40, 1, 1], &weights.bytes);
        let packed = matmul::product(&mut graph, tensor, input);
        patched.compute(&mut graph, 3, "0006", Ok(2));
        assert!(graph.read::<u8>(tensor) == weights.packed(1).unwrap().bytes);
        assert_eq!(graph.read::<u32>(packed), graph.read::<u32>(plain));

        let view = unsafe { ggml.api.ggml_permute(graph.context, tensor, 0, 1, 2, 3) };
        let by_stock = matmul::product(&mut graph, view, input);
        patched.compute(&mut graph, 3, "0006", Err("not_dense"));
        assert_product(&graph, by_stock, &ggml.dequantize(kind.id(), &weights.bytes), &values, 256);
        assert_eq!(graph.read::<u32>(packed), graph.read::<u32>(plain));
    }
}

fn experts(patched: &Patched, random: &mut Rng) {
    for (kind, tokens) in
        [WeightType::Q4_K, WeightType::MXFP4, WeightType::IQ2_S, WeightType::BF16].into_iter().zip([1, 8, 40, 3])
    {
        let (mut graph, values) = (Graph::new(&patched.ggml), random_values(random, tokens * 256));
        let ids: Vec<i32> = (0..2 * tokens).map(|_| random.i32(-1..5)).collect();
        let (input, id_tensor) = (
            graph.input(GGML_TYPE_F32, [256, 1, tokens, 1], &values),
            graph.input(GGML_TYPE_I32, [2, tokens, 1, 1], &ids),
        );
        let gate_and_up = [true, false].map(|repack| {
            let (weights, shape) = (Weights::random(random, kind, 5 * 24, 256), [256, 24, 5, 1]);
            let tensor = match weights.interleaved(&patched.ggml).filter(|_| repack) {
                Some(_) => graph.repacked(kind.id(), shape, &weights.bytes),
                None => graph.input(kind.id(), shape, &weights.bytes),
            };
            (
                graph.output(unsafe { patched.ggml.api.ggml_mul_mat_id(graph.context, tensor, input, id_tensor) }),
                weights,
            )
        });
        patched.compute(&mut graph, 3, "0016", Ok(2));
        for (node, weights) in gate_and_up {
            let all = matmul::reference(&patched.ggml.dequantize(kind.id(), &weights.bytes), &values, 256);
            let wanted =
                |at: usize| usize::try_from(ids[at / 24]).map_or(0.0, |id| all[(at / 48 * 5 + id) * 24 + at % 24].0);
            assert!(
                relative_error(&graph.read(node), &(0..tokens * 48).map(wanted).collect::<Vec<_>>()) < 5e-4,
                "{kind:?}"
            );
        }
    }
}

fn mamba(patched: &Patched, random: &mut Rng) {
    for (size, channels, outcome) in
        [(128, 64, Ok(1)), (16, 36, Ok(1)), (24, 8, Err("head_size")), (16, 6, Err("head_size"))]
    {
        let (case, mut graph) = (mamba::Case::random(random, size, channels, 2), Graph::new(&patched.ggml));
        let node = case.node(&mut graph);
        patched.compute(&mut graph, 3, "0090", outcome);
        assert!(relative_error(&graph.read(node), &case.reference()) < 1e-10, "{channels} rows of {size}");
    }
    let (case, mut graph) = (mamba::Case::random(random, 16, 4, 1), Graph::new(&patched.ggml));
    mamba::Case { a: vec![-0.5; 16 * case.heads], snapshots: 1, ..case }.node(&mut graph);
    patched.compute(&mut graph, 3, "0090", Err("mamba_1"));
}

fn delta_net(patched: &Patched, random: &mut Rng) {
    for size in [24, 16, 48, 128] {
        let (case, mut graph) = (delta_net::Case::random(random, size), Graph::new(&patched.ggml));
        let node = case.node(&mut graph);
        patched.compute(&mut graph, 3, "0018", if size == 24 { Err("head_size") } else { Ok(1) });
        let wanted = case.reference();
        assert!(relative_error(&graph.read(node)[..wanted.len()], &wanted) < 1e-10, "size {size}");
    }
    for (taps, channels, tokens) in [(4, 48, 1), (4, 160, 37), (3, 48, 5), (4, 40, 5)] {
        let (mut graph, times) = (Graph::new(&patched.ggml), tokens + taps - 1);
        let (values, weights) = (random_values(random, 2 * channels * times), random_values(random, channels * taps));
        let input = graph.input(GGML_TYPE_F32, [times, channels, 2, 1], &values);
        let kernel = graph.input(GGML_TYPE_F32, [taps, channels, 1, 1], &weights);
        let node = graph.output(unsafe { patched.ggml.api.ggml_ssm_conv(graph.context, input, kernel) });
        patched.compute(&mut graph, 3, "0018", if taps == 4 && channels != 40 { Ok(1) } else { Err("convolution") });
        let wanted = |at: usize| {
            let (channel, token, sequence) = (at % channels, at / channels % tokens, at / channels / tokens);
            let window = &values[(sequence * channels + channel) * times + token..][..taps];
            matmul::reference(window, &weights[channel * taps..][..taps], taps)[0].0
        };
        assert!(relative_error(&graph.read(node), &(0..2 * tokens * channels).map(wanted).collect::<Vec<_>>()) < 1e-12);
    }
}

fn convolution_snapshots(patched: &Patched, random: &mut Rng) {
    for (channels, sequences) in [(1, 1), (50, 1), (37, 3)] {
        let (mut graph, slots) = (Graph::new(&patched.ggml), [3, 0]);
        let [mut wanted, windows] = [5, 2].map(|rows| random_values(random, 3 * rows * channels * sequences));
        let sources = [
            graph.input(GGML_TYPE_F32, [3, 5, channels, sequences], &wanted),
            graph.input(GGML_TYPE_F32, [3, 2, channels, sequences], &windows),
            graph.input::<i32>(GGML_TYPE_I32, [2, 1, 1, 1], &slots),
        ];
        graph.output(unsafe { patched.ggml.api.ggml_set_rows(graph.context, sources[0], sources[1], sources[2]) });
        patched.compute(&mut graph, 3, "0018", Ok(1));
        for (at, window) in windows.chunks(3).enumerate() {
            wanted[3 * (at / 2 * 5 + slots[at % 2] as usize)..][..3].copy_from_slice(window);
        }
        assert_eq!(graph.read::<f32>(sources[0]), wanted);
    }
}
