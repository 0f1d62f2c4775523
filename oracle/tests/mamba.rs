use fastrand::Rng;
use lf_oracle::attention::relative_error;
use lf_oracle::mamba::Case;
use lf_oracle::{Ggml, Graph, instruction_sets};

/// Of the squared error. Only the rounding of f32 differs from the reference.
const TOLERANCE: f64 = 1e-10;

#[test]
fn the_base_and_our_kernel_match_the_reference() {
    let mut random = Rng::with_seed(1);
    for (round, (size, channels)) in [(16, 4), (48, 36), (128, 64), (256, 80)].repeat(8).into_iter().enumerate() {
        let (case, mut graph) = (Case::random(&mut random, size, channels, 1 + round % 3), Graph::new(Ggml::stock()));
        let (node, wanted) = (case.node(&mut graph), case.reference());
        graph.compute(1);
        assert!(relative_error(&graph.read(node), &wanted) < TOLERANCE);
        let found = case.ours(instruction_sets()[0], [1, 3, 16][round % 3]);
        assert!(relative_error(&found, &wanted) < TOLERANCE, "{channels} rows of {size}");
        assert!(instruction_sets().into_iter().all(|isa| case.ours(isa, 2) == found));
    }
}

#[test]
fn a_batch_gives_the_bits_of_its_tokens_one_by_one() {
    let (mut random, isa) = (Rng::with_seed(2), instruction_sets()[0]);
    for _ in 0..10 {
        let batch = Case { snapshots: 1, ..Case::random(&mut random, 48, 40, 1) };
        let (mut single, mut outputs) = (Case { tokens: 1, ..batch.clone() }, Vec::new());
        for _ in 0..batch.tokens {
            let mut out = single.ours(isa, 1);
            (single.states, single.ids) = (out.split_off(40 * batch.heads), vec![0]);
            outputs.extend(out);
            single.inputs.iter_mut().for_each(|(length, parts, data)| drop(data.drain(..*length * *parts)));
        }
        assert!([outputs, single.states].concat() == batch.ours(isa, 3));
    }
}
