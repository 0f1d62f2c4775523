//! Mamba-2 scans: the data, a plain f64 reference, and the same scan through our kernel or a ggml.

use fastrand::Rng;
use ggml_sys::*;
use lf_kernels::Isa;
use lf_kernels::attention::Rows;
use lf_kernels::mamba::{Mamba, SelectiveScan};

use crate::matmul::random_values;
use crate::{Graph, run_team};

#[derive(Clone)]
pub struct Case {
    pub size: usize,
    pub channels: usize,
    pub heads: usize,
    pub tokens: usize,
    /// At most the tokens, so that all are written.
    pub snapshots: usize,
    /// x, dt, B and C: each one's row length, heads or groups, and data.
    pub inputs: [(usize, usize, Vec<f32>); 4],
    pub a: Vec<f32>,
    pub states: Vec<f32>,
    /// For each sequence, its set of `states`.
    pub ids: Vec<i32>,
}

impl Case {
    pub fn random(random: &mut Rng, size: usize, channels: usize, sequences: usize) -> Self {
        let (groups, tokens, sets) = (random.usize(1..3), random.usize(1..20), 3);
        let heads = groups * random.usize(1..4);
        let shapes = [(channels, heads), (1, heads), (size, groups), (size, groups)];
        let mut inputs =
            shapes.map(|(length, heads)| (length, heads, random_values(random, length * heads * tokens * sequences)));
        // The exponential of such a step would overflow.
        inputs[1].2[0] = 100.0;
        Self {
            size,
            channels,
            heads,
            tokens,
            snapshots: random.usize(1..=tokens.min(4)),
            inputs,
            a: (0..heads).map(|_| -random.f32()).collect(),
            states: random_values(random, size * channels * heads * sets),
            ids: (0..sequences).map(|_| random.i32(0..sets as i32)).collect(),
        }
    }

    /// The rows of all sequences' states.
    fn rows(&self) -> usize {
        self.channels * self.heads * self.ids.len()
    }

    fn result_floats(&self) -> usize {
        self.rows() * (self.tokens + self.snapshots * self.size)
    }

    pub fn reference(&self) -> Vec<f64> {
        let (size, of_set, mut out) = (self.size, self.channels * self.heads, vec![0.0; self.result_floats()]);
        for index in 0..self.rows() {
            let (sequence, channel, head) = (index / of_set, index % of_set, index % of_set / self.channels);
            let start = &self.states[(self.ids[sequence] as usize * of_set + channel) * size..][..size];
            let mut row: Vec<f64> = start.iter().copied().map(f64::from).collect();
            for token in 0..self.tokens {
                let time = sequence * self.tokens + token;
                let [x, dt, b, c] = self.inputs.each_ref().map(|(length, parts, data)| {
                    move |at: usize| f64::from(data[(time * parts + head * parts / self.heads) * length + at % length])
                });
                let step = dt(0).exp().ln_1p();
                (0..size).for_each(|at| {
                    row[at] = row[at] * (step * f64::from(self.a[head])).exp() + b(at) * step * x(channel)
                });
                out[time * of_set + channel] = (0..size).map(|at| row[at] * c(at)).sum();
                let back = self.tokens - 1 - token;
                if back < self.snapshots {
                    out[self.rows() * (self.tokens + back * size) + index * size..][..size].copy_from_slice(&row);
                }
            }
        }
        out
    }

    pub fn ours(&self, isa: Isa, threads: usize) -> Vec<f32> {
        let Self { size, channels, heads, tokens, snapshots, .. } = *self;
        let mut out = vec![f32::NAN; self.result_floats()];
        let [x, dt, b, c] = self.inputs.each_ref().map(|(length, parts, data)| Rows {
            data: data.as_ptr().cast(),
            strides: [4 * length, 4 * length * parts, 4 * length * parts * tokens],
        });
        let scan = SelectiveScan {
            x,
            dt,
            a: self.a.as_ptr(),
            b,
            c,
            states: self.states.as_ptr(),
            ids: self.ids.as_ptr(),
            out: out.as_mut_ptr(),
            new_states: out.as_mut_ptr().wrapping_add(self.rows() * tokens),
            snapshots,
            size,
            channels,
            heads,
            groups: self.inputs[2].1,
            tokens,
            sequences: self.ids.len(),
        };
        let kernel = Mamba::new(isa).expect("this CPU has the instructions");
        // SAFETY: the buffers were made for these shapes.
        run_team(threads, 0, 1, |team| unsafe { kernel.scan(&scan, team) });
        out
    }

    /// Adds the scan to `graph`.
    pub fn node(&self, graph: &mut Graph<'_>) -> *mut ggml_tensor {
        let (sequences, sets) = (self.ids.len(), self.states.len() / (self.size * self.channels * self.heads));
        let [x, b, c] = [0, 2, 3].map(|index| {
            let (length, parts, data) = &self.inputs[index];
            graph.input(GGML_TYPE_F32, [*length, *parts, self.tokens, sequences], data)
        });
        let dt = graph.input(GGML_TYPE_F32, [self.heads, self.tokens, sequences, 1], &self.inputs[1].2);
        let a = graph.input(GGML_TYPE_F32, [self.a.len() / self.heads, self.heads, 1, 1], &self.a);
        let states = graph.input(GGML_TYPE_F32, [self.size, self.channels, self.heads, sets], &self.states);
        let ids = graph.input(GGML_TYPE_I32, [sequences, 1, 1, 1], &self.ids);
        // SAFETY: the tensors are the graph's, in the shapes that ggml.h asks for.
        graph.output(unsafe {
            graph.ggml.api.ggml_ssm_scan(graph.context, states, x, dt, a, b, c, ids, self.snapshots as i64)
        })
    }
}
