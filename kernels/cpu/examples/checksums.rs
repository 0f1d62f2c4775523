//! Prints a checksum of each kernel's results on seeded random shapes, for each instruction set of this CPU.
//!
//! The tests judge AVX2 against plain references. `scripts/check-emulated` shows that the other sets print the same.

use std::hash::{DefaultHasher, Hasher};

use fastrand::Rng;
use lf_kernels::attention::{Attention, Cache, CacheType, Order, Problem, Rows, Split};
use lf_kernels::delta_net::{Convolution, DeltaNet, DeltaRule};
use lf_kernels::mamba::{Mamba, SelectiveScan};
use lf_kernels::matmul::{Input, Layout, Matmul, Member, Routing, WeightType};
use lf_kernels::{Isa, Queue, Team};

fn floats(random: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| random.f32() - 0.5).collect()
}

fn weights(random: &mut Rng, kind: WeightType, count: usize) -> Vec<u8> {
    let mut scales = random.fork();
    kind.sample(count, || random.u8(..), || (scales.f32() - 0.3) * 0.02)
}

fn rows<T>(data: &[T], row_bytes: usize, [inner, outer]: [usize; 2]) -> Rows {
    Rows { data: data.as_ptr().cast(), strides: [row_bytes, row_bytes * inner, row_bytes * inner * outer] }
}

/// Runs `kernel` on one thread, and adds the `count` floats that it writes to the checksum.
fn add(sum: &mut DefaultHasher, work_size: usize, count: usize, kernel: impl FnOnce(*mut f32, &Team<'_>)) {
    let (mut work, mut out) = (vec![0; work_size], vec![f32::NAN; count]);
    kernel(out.as_mut_ptr(), &Team::alone(&mut work, &Queue::new(1)));
    assert!(out.iter().all(|value| value.is_finite()) && out.iter().any(|value| *value != 0.0));
    out.iter().for_each(|value| sum.write_u32(value.to_bits()));
}

fn matmul(isa: Isa, kind: WeightType, random: &mut Rng, sum: &mut DefaultHasher) {
    let kernel = Matmul::new(isa).expect("the CPU has the set");
    for (tokens, experts) in [(1, 1), (2, 1), (random.usize(3..12), 1), (random.usize(33..40), 1), (13, 3)] {
        // F16 is rounded to integers only in steps of 16 columns.
        let may_round = tokens % 2 == 1;
        let step = kind.block().0.max(if may_round { 16 } else { 1 });
        let (rows, columns) = (random.usize(1..60), step * random.usize(1..=512 / step));
        let (bytes, values) = (weights(random, kind, experts * rows * columns), floats(random, tokens * columns));
        let ids: Vec<i32> = (0..2 * tokens).map(|_| random.i32(0..experts as i32)).collect();
        let mut input = Input { may_round, ..Input::dense(values.as_ptr(), columns, tokens) };
        if experts > 1 {
            (input.counts, input.strides) = ([1, tokens, 1], [0, 4 * columns, 0]);
            input.routing = Routing::Experts { ids: ids.as_ptr(), stride: 8, used: 2, experts };
        }
        let mut layouts = vec![(Layout::Rows, bytes.clone())];
        if kind.is_quantized() {
            let (mut packed, matrix) = (bytes.clone(), bytes.len() / experts);
            bytes
                .chunks(matrix)
                .zip(packed.chunks_mut(matrix))
                .for_each(|(from, to)| kernel.pack(kind, columns, from, to));
            layouts.push((Layout::Packed, packed));
        }
        for (layout, bytes) in layouts {
            add(sum, kernel.work_size(kind, &input, 1), rows * input.products(), |out, team| {
                let member = Member { weights: bytes.as_ptr(), kind, layout, rows, out };
                // SAFETY: the buffers were made for these shapes.
                unsafe { kernel.run(&[member], &input, None, team) }
            });
        }
    }
}

fn attention(isa: Isa, kind: CacheType, random: &mut Rng, sum: &mut DefaultHasher) {
    let kernel = Attention::new(isa).expect("the CPU has the set");
    // A cache of floats is rounded only where heads share it.
    let batches = [(1, 0.0), (random.usize(2..8), 20.0), (random.usize(12..20), 0.0)];
    for ((tokens, softcap), heads) in batches.into_iter().flat_map(|batch| [(batch, 2), (batch, 6)]) {
        let (size, columns) = (32 * random.usize(1..4), random.usize(130..300));
        let same = WeightType::from_id(kind.id()).expect("weights come in each type of cache");
        let cells = |random: &mut Rng| weights(random, same, 2 * columns * size);
        let (keys, values, queries) = (cells(random), cells(random), floats(random, tokens * heads * size));
        let mask: Vec<u16> = (0..tokens * columns).map(|_| if random.u8(..5) == 0 { 0xfc00 } else { 0 }).collect();
        let cache =
            |cells: &[u8]| Cache { rows: rows(cells, kind.row_bytes(size), [columns, 2]), kind, head_size: size };
        let problem = Problem {
            q: rows(&queries, 4 * size, [tokens, heads]),
            k: cache(&keys),
            v: cache(&values),
            mask: Some(rows(&mask, 2 * columns, [tokens, 1])),
            mask_sequences: 1,
            kv_rows: None,
            sinks: None,
            out: std::ptr::null_mut(),
            tokens,
            columns,
            heads,
            kv_heads: 2,
            sequences: 1,
            kv_sequences: 1,
            scale: 2.0,
            softcap,
            max_bias: 0.0,
            may_round: true,
        };
        add(sum, kernel.work_size(&problem, Split::Rows, 1), tokens * heads * size, |out, team| {
            // SAFETY: as above.
            unsafe { kernel.run(&Problem { out, ..problem }, &Order::by_columns(&problem), Split::Rows, team) }
        });
    }
}

fn delta_net(isa: Isa, random: &mut Rng, sum: &mut DefaultHasher) {
    let kernel = DeltaNet::new(isa).expect("the CPU has the set");
    for has_gate_per_column in [false, true] {
        let (size, heads, tokens) = (16 * random.usize(1..6), 2, random.usize(1..9));
        let [queries, keys, values, gates, betas] = [(); 5].map(|()| floats(random, size * heads * tokens));
        let (states, by_head) = (floats(random, size * size * heads), |data| rows(data, 4 * size, [heads, tokens]));
        add(sum, 0, (tokens + size) * heads * size, |out, team| {
            let rule = DeltaRule {
                queries: by_head(&queries),
                keys: by_head(&keys),
                values: by_head(&values),
                gates: by_head(&gates),
                betas: by_head(&betas),
                has_gate_per_column,
                states: states.as_ptr(),
                out,
                new_states: out.wrapping_add(tokens * heads * size),
                snapshots: 1,
                size,
                heads,
                key_heads: heads,
                tokens,
                sequences: 1,
            };
            // SAFETY: as above.
            unsafe { kernel.apply(&rule, team) }
        });
        add(sum, 0, size * tokens, |out, team| {
            let (input, weights) = (states.as_ptr(), states.as_ptr());
            let convolution =
                Convolution { input, input_stride: 0, weights, out, channels: size, tokens, sequences: 1 };
            // SAFETY: the states are larger than both the input and the weights.
            unsafe { kernel.convolve(&convolution, team) }
        });
    }
}

fn mamba(isa: Isa, random: &mut Rng, sum: &mut DefaultHasher) {
    let (size, channels, heads, tokens) = (48, 36, 2, 5);
    let [x, dt, b, c] = [channels, 1, size, size].map(|length| (floats(random, length * heads * tokens), 4 * length));
    let (states, by_head) = (floats(random, size * channels * heads), |(data, bytes): &(Vec<f32>, usize)| {
        rows(data, *bytes, [heads, tokens])
    });
    add(sum, 0, (tokens + size) * heads * channels, |out, team| {
        let scan = SelectiveScan {
            x: by_head(&x),
            dt: by_head(&dt),
            a: [-0.5, -2.0].as_ptr(),
            b: by_head(&b),
            c: by_head(&c),
            states: states.as_ptr(),
            ids: &0,
            out,
            new_states: out.wrapping_add(tokens * heads * channels),
            snapshots: 1,
            size,
            channels,
            heads,
            groups: heads,
            tokens,
            sequences: 1,
        };
        // SAFETY: as above.
        unsafe { Mamba::new(isa).expect("the CPU has the set").scan(&scan, team) }
    });
}

fn main() {
    // No ggml is at hand, and any codebook of small entries shows a difference.
    lf_kernels::learn_codebooks(&|id, block, values| {
        // As many as a codebook's byte tables can hold.
        let is_iq3 = matches!(WeightType::from_id(id), Some(WeightType::IQ3_XXS | WeightType::IQ3_S));
        let magnitudes = if is_iq3 { 8 } else { 4 };
        let mut random =
            Rng::with_seed(block.iter().fold(0, |seed: u64, byte| seed.wrapping_mul(31) ^ u64::from(*byte)));
        values.fill_with(|| (2 * random.u8(..magnitudes) + 1).into());
    });
    for isa in Isa::present() {
        let print = |name: String, run: &dyn Fn(&mut Rng, &mut DefaultHasher)| {
            let mut sum = DefaultHasher::new();
            run(&mut Rng::with_seed(1), &mut sum);
            println!("{} {name} {:016x}", isa.name(), sum.finish());
        };
        for kind in WeightType::ALL {
            print(format!("matmul {kind:?}"), &|random, sum| matmul(isa, kind, random, sum));
        }
        for kind in CacheType::ALL {
            print(format!("attention {kind:?}"), &|random, sum| attention(isa, kind, random, sum));
        }
        print("delta-net".to_owned(), &|random, sum| delta_net(isa, random, sum));
        print("mamba".to_owned(), &|random, sum| mamba(isa, random, sum));
    }
    // As a machine's only process, it must not end before the serial port has sent all.
    if std::process::id() == 1 {
        std::thread::sleep(std::time::Duration::from_millis(500));
    }
}
