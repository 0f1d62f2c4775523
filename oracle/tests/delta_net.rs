use fastrand::Rng;
use lf_oracle::attention::relative_error;
use lf_oracle::delta_net::Case;
use lf_oracle::{Ggml, Graph, instruction_sets};

/// Of the squared error. Only the rounding of f32 differs from the reference.
const TOLERANCE: f64 = 1e-10;

#[test]
fn the_base_and_our_kernel_match_the_reference() {
    let mut random = Rng::with_seed(1);
    for (round, size) in [16, 48, 64, 128, 144].repeat(8).into_iter().enumerate() {
        let (case, mut graph) = (Case::random(&mut random, size), Graph::new(Ggml::stock()));
        let (node, wanted) = (case.node(&mut graph), case.reference());
        graph.compute(1);
        assert!(relative_error(&graph.read(node), &wanted) < TOLERANCE);
        let found = case.ours(instruction_sets()[0], [1, 3, 16][round % 3]);
        assert!(relative_error(&found, &wanted) < TOLERANCE, "size {size}");
        assert!(instruction_sets().into_iter().all(|isa| case.ours(isa, 2) == found));
    }
}

#[test]
fn a_batch_gives_the_bits_of_its_tokens_one_by_one() {
    let (mut random, isa) = (Rng::with_seed(2), instruction_sets()[0]);
    for _ in 0..10 {
        let mut batch = Case { sequences: 1, snapshots: 1, ..Case::random(&mut random, 48) };
        batch.states.truncate(48 * 48 * batch.heads);
        let (mut single, mut outputs) = (Case { tokens: 1, ..batch.clone() }, Vec::new());
        for _ in 0..batch.tokens {
            let mut out = single.ours(isa, 1);
            single.states = out.split_off(48 * batch.heads);
            outputs.extend(out);
            single.inputs.iter_mut().for_each(|(length, heads, data)| drop(data.drain(..*length * *heads)));
        }
        assert!([outputs, single.states].concat() == batch.ours(isa, 3));
    }
}
