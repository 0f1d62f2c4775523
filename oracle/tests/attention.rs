use fastrand::Rng;
use ggml_sys::{GGML_TYPE_F16, GGML_TYPE_Q8_0};
use half::f16;
use lf_kernels::attention::{CacheType, Split};
use lf_oracle::attention::{Case, Mask, Shape, relative_error};
use lf_oracle::{Ggml, Graph, instruction_sets};

/// 16-bit queries and weights give errors of about 1e-4, whose square this bounds. The base's own tests allow 5e-4.
const TOLERANCE: f64 = 1e-6;

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[test]
fn the_reference_agrees_with_the_base() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(1));
    for _ in 0..30 {
        let shape = Shape::random_for_cpu(&mut random, 5);
        let case = Case::new(ggml, &mut random, shape);
        let mut graph = Graph::new(ggml);
        let node = case.node(&mut graph);
        graph.compute(2);
        assert!(relative_error(&graph.read(node), &case.reference(ggml)) < 5e-4, "{shape:?}");
    }
}

#[test]
fn random_shapes_match_the_reference() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(2));
    for round in 0..240 {
        let (split, tokens) =
            if round % 4 == 0 { (Split::Rows, random.usize(1..100)) } else { (Split::Columns, random.usize(1..32)) };
        let shape = Shape::random_for_cpu(&mut random, tokens);
        let case = Case::new(ggml, &mut random, shape);
        let found = case.ours(split, [1, 2, 3, 16][random.usize(..4)], 1);
        for isa in instruction_sets() {
            assert!(bits(&case.ours_on(isa, Split::Rows, 1, 1)) == bits(&found), "{isa:?} {shape:?}");
        }
        let error = relative_error(&found, &case.reference(ggml));
        assert!(error < TOLERANCE, "{error:e} for {split:?} {shape:?}");
    }
}

#[test]
fn a_long_cache_matches_the_reference() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(3));
    for (split, cache, columns) in [
        (Split::Columns, GGML_TYPE_Q8_0, 40_001),
        (Split::Columns, GGML_TYPE_F16, 9000),
        (Split::Rows, GGML_TYPE_Q8_0, 9000),
    ] {
        let case = Case::new(ggml, &mut random, Shape::causal(64, cache, [1, 2], 3, columns));
        assert!(relative_error(&case.ours(split, 3, 1), &case.reference(ggml)) < TOLERANCE);
    }
}

/// The first `token + 1` columns past the prefix, alone, in a cache that is padded with cells full of NaN.
fn as_decoded(batch: &Case, token: usize, padding: usize) -> Case {
    let shape = batch.shape;
    let used = shape.columns - shape.tokens + token + 1;
    let mut case = batch.clone();
    case.shape = Shape { tokens: 1, columns: used + padding, ..shape };
    case.q = batch.q.chunks(batch.q.len() / shape.tokens).nth(token).unwrap().to_vec();
    case.mask = batch.mask[token * shape.columns..][..used].to_vec();
    case.mask.resize(used + padding, f16::NEG_INFINITY);
    for cache in &mut case.caches {
        let cell_bytes = cache.len() / shape.columns;
        cache.truncate(used * cell_bytes);
        cache.resize((used + padding) * cell_bytes, 0xff);
    }
    case
}

#[test]
fn a_row_depends_on_neither_the_other_rows_the_padding_nor_the_threads() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(4));
    for round in 0..60 {
        let tokens = random.usize(2..70);
        let mask = Mask::Window(if round % 3 == 0 { 150 } else { usize::MAX });
        let columns = tokens + [random.usize(..300), 250, 2040, random.usize(..3000)][round % 4];
        let shape = Shape { sequences: 1, kv_rows: false, mask, columns, ..Shape::random_for_cpu(&mut random, tokens) };
        let batch = Case::new(ggml, &mut random, shape);
        let verified = batch.ours([Split::Rows, Split::Columns][round % 2], 2, 1);
        for token in [0, random.usize(..tokens), tokens - 1] {
            let decoded = as_decoded(&batch, token, random.usize(..600)).ours(Split::Columns, [1, 3, 16][round % 3], 1);
            assert!(
                bits(&decoded) == bits(&verified[token * decoded.len()..][..decoded.len()]),
                "token {token} of {shape:?}"
            );
        }
    }
}

#[test]
fn extreme_codes_do_not_overflow() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(5));
    let mut case = Case::new(ggml, &mut random, Shape::causal(256, GGML_TYPE_Q8_0, [1, 1], 7, 512));
    case.q.fill(-1.0);
    for block in case.caches.iter_mut().flat_map(|cache| cache.chunks_mut(34)) {
        block.fill(0x80);
        block[..2].copy_from_slice(&f16::from_f32(0.01).to_le_bytes());
    }
    assert!(relative_error(&case.ours(Split::Rows, 1, 1), &case.reference(ggml)) < TOLERANCE);
}

#[test]
fn a_nan_that_a_row_sees_reaches_its_result() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(6));
    for (cache, place) in
        [GGML_TYPE_Q8_0, GGML_TYPE_F16].into_iter().flat_map(|cache| (0..3).map(move |place| (cache, place)))
    {
        let mut case = Case::new(ggml, &mut random, Shape::causal(64, cache, [1, 1], 1, 300));
        match case.caches.get_mut(place) {
            Some(cache) => cache[..2].copy_from_slice(&f16::NAN.to_le_bytes()),
            None => case.q[5] = f32::NAN,
        }
        assert!(case.ours(Split::Columns, 2, 1)[0].is_nan(), "type {cache}, place {place}");
    }
}

/// Two clients' cells, shuffled into one cache, and their tokens in one batch.
fn shared(clients: [&Case; 2], random: &mut Rng) -> Case {
    let mut places: Vec<_> =
        (0..2).flat_map(|client| (0..clients[client].shape.columns).map(move |at| (client, at))).collect();
    // Some tiles stay whole, and others are scattered.
    let kept = random.usize(..places.len());
    random.shuffle(&mut places[kept..]);
    let owners: Vec<i32> = (0..2).flat_map(|client| vec![client as i32; clients[client].shape.tokens]).collect();
    let mut case = clients[0].clone();
    case.shape = Shape { tokens: owners.len(), columns: places.len(), ..case.shape };
    case.q.extend(&clients[1].q);
    case.caches = [0, 1].map(|side| {
        let bytes = clients[0].caches[side].len() / clients[0].shape.columns;
        places.iter().flat_map(|(client, at)| &clients[*client].caches[side][at * bytes..][..bytes]).copied().collect()
    });
    case.mask.clear();
    for (owner, client) in clients.iter().enumerate() {
        for row in client.mask.chunks(client.shape.columns) {
            case.mask
                .extend(places.iter().map(|(client, at)| if *client == owner { row[*at] } else { f16::NEG_INFINITY }));
        }
    }
    case.positions = Some((places.iter().map(|(_, at)| (*at as u64) << 32).collect(), owners));
    case
}

#[test]
fn a_row_depends_on_neither_the_other_clients_nor_where_its_cells_lie() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(7));
    for round in 0..40 {
        let mask = Mask::Window([150, usize::MAX][round % 2]);
        let shape = Shape { sequences: 1, kv_rows: false, mask, ..Shape::random_for_cpu(&mut random, 1) };
        let [first, mut second] = [(); 2].map(|()| {
            let shape = Shape { tokens: random.usize(1..40), columns: random.usize(40..900), ..shape };
            Case::new(ggml, &mut random, shape)
        });
        second.sinks.clone_from(&first.sinks);
        let alone = [first.ours(Split::Rows, 1, 1), second.ours(Split::Rows, 1, 1)].concat();
        let together = shared([&first, &second], &mut random).ours(Split::Columns, [1, 2, 16][round % 3], 1);
        assert!(bits(&together) == bits(&alone), "{shape:?}");
    }
}

#[test]
fn a_value_that_a_row_does_not_see_never_reaches_it() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(8));
    for (kind, side) in CacheType::ALL.into_iter().flat_map(|kind| [(kind, 0), (kind, 1)]) {
        // All ones are NaN in every type, and 0x7c00 is an infinite f16 scale or value.
        for (tokens, poison) in [(3, [0xff, 0xff]), (40, [0xff, 0xff]), (40, [0x00, 0x7c])] {
            let mut case = Case::new(ggml, &mut random, Shape::causal(64, kind.id(), [1, 2], tokens, 200));
            let clean = case.ours(Split::Rows, 2, 1);
            // Only the last two tokens see this cell.
            let cell = case.caches[side].chunks_mut(kind.row_bytes(64)).nth(198).unwrap();
            cell.iter_mut().zip(poison.into_iter().cycle()).for_each(|(byte, poison)| *byte = poison);
            let (found, untouched) = (case.ours(Split::Rows, 2, 1), (tokens - 2) * 2 * 64);
            assert!(bits(&found[..untouched]) == bits(&clean[..untouched]), "{kind:?}, side {side}, {tokens} tokens");
            assert!(poison[0] == 0 || found[untouched..].iter().all(|value| value.is_nan()), "{kind:?}, side {side}");
        }
    }
}
