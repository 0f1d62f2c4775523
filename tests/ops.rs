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
use lf_oracle::{Ggml, Graph};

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
}

fn attention(patched: &Patched, random: &mut Rng) {
    let plain = |head_size, cache, tokens| Shape::causal(head_size, cache, [2, 2], tokens, 200);
    let mut cases = vec![
        (Shape { max_bias: 8.0, ..plain(64, GGML_TYPE_Q8_0, 3) }, "0009", Err("alibi")),
        (plain(72, GGML_TYPE_F16, 3), "0009", Err("head_size")),
        (plain(512, GGML_TYPE_Q8_0, 40), "0002", Err("head_size")),
        (plain(64, GGML_TYPE_Q4_0, 1), "0009", Err("kv_type")),
        (plain(64, GGML_TYPE_F16, 32), "0002", Err("kv_type")),
    ];
    for tokens in [1, 2, 16, 31, 32, 75].repeat(8) {
        let shape = Shape::random(random, tokens);
        let is_covered = tokens < 32 || shape.types == [GGML_TYPE_Q8_0; 2];
        cases.push((shape, if tokens < 32 { "0009" } else { "0002" }, if is_covered { Ok(1) } else { Err("kv_type") }));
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

    let (tensor, mut graph, exact) = with(GGML_TYPE_Q5_0, [256, 16, 1, 1]);
    let input = graph.input(GGML_TYPE_F32, [256, 64, 1, 1], &values);
    let node = matmul::product(&mut graph, tensor, input);
    patched.compute(&mut graph, 2, "0001", Err("weight_type"));
    assert_product(&graph, node, &exact, &values, 256);

    let (tensor, mut graph, exact) = with(GGML_TYPE_Q8_0, [256, 8, 2, 1]);
    let input = graph.input(GGML_TYPE_F32, [256, 32, 2, 1], &values);
    let node = matmul::product(&mut graph, tensor, input);
    patched.compute(&mut graph, 2, "0001", Err("not_dense"));
    let wanted = exact
        .chunks(8 * 256)
        .zip(values.chunks(32 * 256))
        .flat_map(|(weights, input)| matmul::reference(weights, input, 256));
    assert!(relative_error(&graph.read(node), &wanted.map(|(sum, _)| sum).collect::<Vec<_>>()) < 5e-4);

    let (tensor, mut graph, exact) = with(GGML_TYPE_Q4_K, [256, 16, 1, 1]);
    let input = graph.input(GGML_TYPE_F32, [256, 32, 2, 1], &values);
    let permuted = unsafe { api.ggml_permute(graph.context, input, 0, 2, 1, 3) };
    let node = matmul::product(&mut graph, tensor, permuted);
    patched.compute(&mut graph, 2, "0001", Err("\"input\""));
    let reordered: Vec<f32> =
        (0..64).flat_map(|token| values[(token % 2 * 32 + token / 2) * 256..][..256].to_vec()).collect();
    assert_product(&graph, node, &exact, &reordered, 256);

    // A type with no kernel still gives a token the same bits in any batch.
    for kind in [GGML_TYPE_Q5_0, GGML_TYPE_Q3_K, GGML_TYPE_F16] {
        let [alone, together] = [1, 9].map(|tokens| {
            let (tensor, mut graph, _) = with(kind, [256, 16, 1, 1]);
            let input = graph.input(GGML_TYPE_F32, [256, tokens, 1, 1], &values[..256 * tokens]);
            let node = matmul::product(&mut graph, tensor, input);
            patched.compute(&mut graph, tokens.min(3), "0006", Ok(1));
            graph.read::<u32>(node)
        });
        assert_eq!(alone, together[..16]);
    }
}
