//! The shim runs the base's own GPU code correctly, with and without 0013's hints.

use fastrand::Rng;
use ggml_sys::{GGML_TYPE_F32, ggml_tensor};
use lf_oracle::Graph;
use lf_oracle::attention::relative_error;
use lf_oracle::matmul::random_values;

use crate::host::{TARGETS, ggml};

/// A Gated DeltaNet step of two sequences, which keeps the states after its last `snapshots` tokens.
pub fn delta_net(
    graph: &mut Graph<'_>,
    random: &mut Rng,
    size: usize,
    tokens: usize,
    snapshots: usize,
) -> *mut ggml_tensor {
    let mut input = |shape: [usize; 4], change: fn(f32) -> f32| {
        let values: Vec<f32> = random_values(random, shape.iter().product()).into_iter().map(change).collect();
        graph.input(GGML_TYPE_F32, shape, &values)
    };
    let [q, k] = [(); 2].map(|()| input([size, 2, tokens, 2], |value| value / 8.0));
    let (v, state) = (input([size, 4, tokens, 2], |value| value), input([size, size, 4, 2], |value| value));
    let (gate, beta) = (input([1, 4, tokens, 2], |value| -value.abs()), input([1, 4, tokens, 2], f32::abs));
    graph.output(unsafe {
        graph.ggml.api.ggml_gated_delta_net(graph.context, q, k, v, gate, beta, state, snapshots as i64)
    })
}

#[test]
fn the_bases_delta_net_kernel_gives_what_its_cpu_code_gives() {
    let mut random = Rng::with_seed(1);
    for (size, tokens, snapshots) in [(32, 1, 1), (64, 5, 1), (128, 3, 3), (128, 7, 2)] {
        let mut graph = Graph::new(ggml());
        let node = delta_net(&mut graph, &mut random, size, tokens, snapshots);
        graph.compute(1);
        let on_cpu: Vec<f64> = graph.read::<f32>(node).into_iter().map(f64::from).collect();
        for target in TARGETS {
            unsafe { (*node).data.cast::<f32>().write_bytes(0xff, on_cpu.len()) };
            let shim = target.shim();
            let run = unsafe { shim.function::<extern "C" fn(*mut ggml_tensor)>("shim_stock") };
            run(node);
            assert!(relative_error(&graph.read(node), &on_cpu) < 1e-10, "{target:?} {size} {tokens}");
        }
    }
}

#[test]
fn the_bases_argmax_works_across_waves() {
    let mut random = Rng::with_seed(2);
    for threads in [32, 96, 1024].repeat(5) {
        let count = random.usize(1..5000);
        let row = random_values(&mut random, count);
        let wanted = (0..count).max_by(|a, b| row[*a].total_cmp(&row[*b])).unwrap();
        let shim = TARGETS[0].shim();
        let argmax = unsafe { shim.function::<extern "C" fn(*const f32, i64, i32) -> i32>("shim_base_argmax") };
        assert_eq!(argmax(row.as_ptr(), count as i64, threads), wanted as i32);
    }
}

#[test]
fn the_matrix_layouts_agree_with_the_bases() {
    #[repr(align(4))]
    struct Rows([[i8; 32]; 16]);
    let mut random = Rng::with_seed(3);
    let [a, b] = [(); 2].map(|()| Rows([(); 16].map(|()| [(); 32].map(|()| random.i8(..)))));
    let dot = |a: &[i8; 32], b: &[i8; 32]| a.iter().zip(b).map(|(a, b)| i32::from(*a) * i32::from(*b)).sum::<i32>();
    for target in TARGETS {
        let (shim, mut found) = (target.shim(), [[0; 16]; 16]);
        type Multiply = extern "C" fn(*const Rows, *const Rows, *mut [i32; 16]);
        unsafe { shim.function::<Multiply>("shim_base_tiles_multiply")(&a, &b, found.as_mut_ptr()) };
        assert_eq!(found, a.0.map(|a| b.0.map(|b| dot(&a, &b))), "{target:?}");
    }
}
