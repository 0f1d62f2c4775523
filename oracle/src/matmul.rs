//! Matmul cases: the data, a plain f64 reference, and the same product through our kernel or a ggml.

use fastrand::Rng;
use ggml_sys::*;
use lf_kernels::Isa;
use lf_kernels::matmul::{Input, Layout, Matmul, Member, WeightType};

use crate::{Edge, Ggml, Graph, Guarded, run_team};

pub fn type_id(kind: WeightType) -> ggml_type {
    kind.id()
}

pub fn random_values(random: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.f32() + random.f32() + random.f32() - 1.5).collect()
}

#[derive(Clone)]
pub struct Weights {
    pub kind: WeightType,
    pub layout: Layout,
    pub rows: usize,
    pub columns: usize,
    pub bytes: Vec<u8>,
}

impl Weights {
    /// Every code and integer scale comes from `byte`, and every float scale from `scale`.
    pub fn from_bytes(
        kind: WeightType,
        rows: usize,
        columns: usize,
        byte: impl FnMut() -> u8,
        scale: impl FnMut() -> f32,
    ) -> Self {
        Self { kind, layout: Layout::Rows, rows, columns, bytes: kind.sample(rows * columns, byte, scale) }
    }

    pub fn random(random: &mut Rng, kind: WeightType, rows: usize, columns: usize) -> Self {
        let mut scales = random.fork();
        Self::from_bytes(kind, rows, columns, || random.u8(..), || (scales.f32() - 0.3) * 0.01)
    }

    /// The same weights as the base repacks them; `None` if it does not.
    pub fn interleaved(&self, ggml: &Ggml) -> Option<Self> {
        (cfg!(target_arch = "x86_64") && self.kind.takes(Layout::Interleaved, self.rows, self.columns)).then(|| {
            let mut graph = Graph::new(ggml);
            let tensor = graph.repacked(type_id(self.kind), [self.columns, self.rows, 1, 1], &self.bytes);
            Self { layout: Layout::Interleaved, bytes: graph.read(tensor), ..*self }
        })
    }

    /// The same weights, which are that many matrices, as we pack them; `None` for floats.
    pub fn packed(&self, matrices: usize) -> Option<Self> {
        let (kernel, size) = (Matmul::new(Isa::choose("auto")?)?, self.bytes.len() / matrices);
        self.kind.is_quantized().then(|| {
            let mut bytes = vec![0; self.bytes.len()];
            for (from, to) in self.bytes.chunks(size).zip(bytes.chunks_mut(size)) {
                kernel.pack(self.kind, self.columns, from, to);
            }
            Self { layout: Layout::Packed, bytes, ..*self }
        })
    }

    /// One matrix in each layout that its type has.
    pub fn in_each_layout(&self) -> Vec<Self> {
        [Some(self.clone()), self.interleaved(Ggml::stock()), self.packed(1)].into_iter().flatten().collect()
    }
}

/// For each token and row: the exact product, and the sum of the terms' magnitudes.
pub fn reference(weights: &[f32], input: &[f32], columns: usize) -> Vec<(f64, f64)> {
    let dot = |row: &[f32], token: &[f32]| {
        let terms = row.iter().zip(token).map(|(weight, value)| f64::from(*weight) * f64::from(*value));
        terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()))
    };
    input.chunks(columns).flat_map(|token| weights.chunks(columns).map(move |row| dot(row, token))).collect()
}

/// Our kernel's product for each member of a group.
pub fn ours(isa: Isa, group: &[&Weights], input: &[f32], threads: usize, repeats: u64) -> Vec<Vec<f32>> {
    let columns = group[0].columns;
    ours_routed(isa, group, &Input::dense(input.as_ptr(), columns, input.len() / columns), threads, repeats)
}

/// The same where the rows of each member are those of all the matrices that the input's routing names.
pub fn ours_routed(isa: Isa, group: &[&Weights], input: &Input, threads: usize, repeats: u64) -> Vec<Vec<f32>> {
    // Loading it teaches the kernels their codebooks.
    Ggml::stock();
    let rows = |weights: &Weights| weights.rows / input.routing.matrices();
    let mut outputs: Vec<_> = group.iter().map(|weights| vec![f32::NAN; rows(weights) * input.products()]).collect();
    let member = |(weights, out): (&&Weights, &mut Vec<f32>)| Member {
        weights: weights.bytes.as_ptr(),
        kind: weights.kind,
        layout: weights.layout,
        rows: rows(weights),
        out: out.as_mut_ptr(),
    };
    let members: Vec<_> = group.iter().zip(&mut outputs).map(member).collect();
    let kernel = Matmul::new(isa).expect("this CPU has the instructions");
    // SAFETY: the buffers were made for these shapes.
    run_team(threads, kernel.work_size(group[0].kind, input, threads), repeats, |team| unsafe {
        kernel.run(&members, input, None, team)
    });
    outputs
}

/// Our kernel's product, with that edge of the weights, the input and the output against a guard page.
pub fn ours_guarded(isa: Isa, weights: &Weights, input: &[f32], edge: Edge) -> Vec<f32> {
    guarded(isa, weights, input, edge, false)
}

/// The same for an encoder, whose F16 weights are multiplied in 16-bit integers.
pub fn ours_rounded(isa: Isa, weights: &Weights, input: &[f32], edge: Edge) -> Vec<f32> {
    guarded(isa, weights, input, edge, true)
}

fn guarded(isa: Isa, weights: &Weights, input: &[f32], edge: Edge, may_round: bool) -> Vec<f32> {
    Ggml::stock();
    let Weights { kind, layout, rows, columns, .. } = *weights;
    let (bytes, values) = (Guarded::new(&weights.bytes, edge), Guarded::new(input, edge));
    let mut out = Guarded::new(&vec![f32::NAN; rows * input.len() / columns], edge);
    let member = Member { weights: bytes.as_ptr(), kind, layout, rows, out: out.as_mut_ptr() };
    let input = Input { may_round, ..Input::dense(values.as_ptr(), columns, values.len() / columns) };
    let kernel = Matmul::new(isa).expect("this CPU has the instructions");
    // SAFETY: the buffers were made for these shapes.
    run_team(1, kernel.work_size(kind, &input, 1), 1, |team| unsafe { kernel.run(&[member], &input, None, team) });
    out.to_vec()
}

/// Adds the product to `graph`, with the weights repacked if `repack` and the base does so for them.
pub fn node(graph: &mut Graph<'_>, weights: &Weights, input: *mut ggml_tensor, repack: bool) -> *mut ggml_tensor {
    let (kind, shape) = (type_id(weights.kind), [weights.columns, weights.rows, 1, 1]);
    let repack = repack
        && cfg!(target_arch = "x86_64")
        && weights.kind.takes(Layout::Interleaved, weights.rows, weights.columns);
    let tensor =
        if repack { graph.repacked(kind, shape, &weights.bytes) } else { graph.input(kind, shape, &weights.bytes) };
    product(graph, tensor, input)
}

#[allow(clippy::not_unsafe_ptr_arg_deref)]
pub fn product(graph: &mut Graph<'_>, weights: *mut ggml_tensor, input: *mut ggml_tensor) -> *mut ggml_tensor {
    // SAFETY: both tensors are the graph's.
    graph.output(unsafe { graph.ggml.api.ggml_mul_mat(graph.context, weights, input) })
}
