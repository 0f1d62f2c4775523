use fastrand::Rng;
use ggml_sys::{GGML_TYPE_F16, GGML_TYPE_F32, GGML_TYPE_Q8_0};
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

/// Keys along the query give the largest dot products, and one number in each gives the largest codes. Equal values
/// under equal weights give the largest weighted sums.
#[test]
fn extreme_floats_do_not_overflow() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(9));
    for (size, spread) in [(64, 1), (64, 64), (576, 1), (576, 64), (576, 73), (576, 576)] {
        for sign in [1.0, -1.0] {
            let mut case = Case::new(ggml, &mut random, Shape::causal(size, GGML_TYPE_F16, [1, 4], 12, 256));
            case.shape.may_round = true;
            let row =
                |first: usize| (0..size).map(move |at| if (at + size - first) % size < spread { sign } else { 0.0 });
            case.q = (0..48).flat_map(|query| row(query / 4 % 2)).collect();
            // Every other key is half as long, so that a wrong score changes the result.
            let keys: Vec<f32> =
                (0..256).flat_map(|cell| row(0).map(move |at| at.abs() / (1 + cell % 2) as f32)).collect();
            let values: Vec<f32> = (0..256 * size).map(|at| sign * [60_000.0, 50_000.0][at / size % 2]).collect();
            case.caches = [keys, values].map(|numbers| ggml.quantize(GGML_TYPE_F16, &numbers, size));
            let found = case.ours(Split::Rows, 1, 1);
            assert!(relative_error(&found, &case.reference(ggml)) < TOLERANCE, "{size} {spread} {sign}");
            assert!(
                instruction_sets().into_iter().all(|isa| bits(&case.ours_on(isa, Split::Rows, 1, 1)) == bits(&found))
            );
        }
    }
}

/// The errors of ours, of ours in integers and of the base, on an f16 cache, against attention over the f32 that it was made from.
/// Every key and query has `biases` added to its last number, as Qwen2.5 has in its slowest RoPE pair.
fn errors_of_f16(size: usize, [key_bias, query_bias]: [f32; 2], sinks: bool) -> [f64; 3] {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(10));
    let mut case = Case::new(ggml, &mut random, Shape { sinks, ..Shape::causal(size, GGML_TYPE_F32, [1, 4], 8, 2048) });
    let mut caches = case.caches.each_ref().map(|cache| ggml.dequantize(GGML_TYPE_F32, cache));
    caches[0].chunks_mut(size).for_each(|key| key[size - 1] += key_bias);
    case.q.chunks_mut(size).for_each(|query| query[size - 1] += query_bias);
    case.caches = caches.each_ref().map(|numbers| ggml.quantize(GGML_TYPE_F32, numbers, size));
    let reference = case.reference(ggml);

    case.shape.types = [GGML_TYPE_F16; 2];
    case.caches = caches.map(|numbers| ggml.quantize(GGML_TYPE_F16, &numbers, size));
    let mut graph = Graph::new(ggml);
    let node = case.node(&mut graph);
    graph.compute(2);
    let in_floats = case.ours(Split::Columns, 2, 1);
    case.shape.may_round = true;
    [in_floats, case.ours(Split::Columns, 2, 1), graph.read(node)].map(|found| relative_error(&found, &reference))
}

/// A KLD grows as the squared error does, so 0002's budget applies to that.
#[test]
fn an_f16_cache_keeps_the_accuracy_that_it_has_in_the_base() {
    const KLD_BUDGET: f64 = 1.5;
    for size in [64, 80, 128, 256, 576] {
        // Just below a power of two, f16 rounds a bias most finely.
        let biased = [[200.0, 0.0], [250.0, 0.0], [200.0, 10.0], [30.0, 30.0]].map(|biases| (biases, false));
        for (biases, sinks) in [([0.0, 0.0], false), ([0.0, 0.0], true)].into_iter().chain(biased) {
            let [ours, in_integers, stock] = errors_of_f16(size, biases, sinks).map(f64::sqrt);
            println!("heads of {size}, biases {biases:?}, sinks {sinks}: {stock:.2e} / {ours:.2e} / {in_integers:.2e}");
            assert!((ours.max(in_integers) / stock).powi(2) <= KLD_BUDGET);
        }
    }
}

#[test]
fn a_nan_that_a_row_sees_reaches_its_result() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(6));
    let kinds = [(GGML_TYPE_Q8_0, 1), (GGML_TYPE_F16, 1), (GGML_TYPE_F16, 2)];
    for ((cache, group), place) in kinds.into_iter().flat_map(|kind| (0..3).map(move |place| (kind, place))) {
        let mut case = Case::new(ggml, &mut random, Shape::causal(64, cache, [1, group], 1, 300));
        case.shape.may_round = true;
        match case.caches.get_mut(place) {
            Some(cache) => cache[..2].copy_from_slice(&f16::NAN.to_le_bytes()),
            None => case.q[5] = f32::NAN,
        }
        assert!(case.ours(Split::Columns, 2, 1)[0].is_nan(), "type {cache}, group {group}, place {place}");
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

/// Clients whose caches start with the same `prefix` cells, which the batch holds once. With `kv_rows` each is a
/// sequence that lists its cells in an order of its own. Without, they share one mask.
fn with_common_prefix(clients: &[Case], prefix: usize, kv_rows: bool, random: &mut Rng) -> Case {
    let Shape { tokens, columns, .. } = clients[0].shape;
    let cells = prefix + clients.len() * (columns - prefix);
    let cell_of =
        |client: usize, at: usize| if at < prefix { at } else { prefix + (at - prefix) * clients.len() + client };
    let mut case = clients[0].clone();
    // A sequence lists all cells, and its mask hides the other clients'.
    case.shape = Shape { columns: cells, kv_rows, ..case.shape };
    *(if kv_rows { &mut case.shape.sequences } else { &mut case.shape.tokens }) *= clients.len();
    case.q = clients.iter().flat_map(|client| client.q.clone()).collect();
    for (side, cache) in case.caches.iter_mut().enumerate() {
        let bytes = cache.len() / columns;
        cache.resize(case.shape.cells() * bytes, 0xff);
        for (client, at) in (0..clients.len()).flat_map(|client| (0..columns).map(move |at| (client, at))) {
            cache[cell_of(client, at) * bytes..][..bytes]
                .copy_from_slice(&clients[client].caches[side][at * bytes..][..bytes]);
        }
    }
    let (mut positions, mut owners) = (Vec::new(), Vec::new());
    case.mask.clear();
    for (owner, client) in clients.iter().enumerate() {
        let mut listed: Vec<usize> = (0..cells).collect();
        let position = |cell: usize| if cell < prefix { cell } else { prefix + (cell - prefix) / clients.len() };
        if kv_rows {
            listed.rotate_left(random.usize(..cells));
            case.kv_rows.extend(listed.iter().map(|cell| *cell as i32));
        }
        if kv_rows || owner == 0 {
            positions.extend(listed.iter().map(|cell| (position(*cell) as u64) << 32));
        }
        for row in client.mask.chunks(columns) {
            let bias = |cell: &usize| {
                if cell_of(owner, position(*cell)) == *cell { row[position(*cell)] } else { f16::NEG_INFINITY }
            };
            case.mask.extend(listed.iter().map(bias));
        }
        owners.extend(vec![owner as i32; tokens]);
    }
    Case { positions: Some((positions, owners)), ..case }
}

#[test]
fn clients_that_share_a_prefix_get_what_each_gets_alone() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(11));
    for round in 0..40 {
        let (tokens, prefix) = ([1, random.usize(1..30)][round / 2 % 2], random.usize(100..900));
        let (mask, columns) =
            (Mask::Window([usize::MAX, usize::MAX, 300][round % 3]), prefix + tokens + random.usize(..300));
        let shape = Shape { sequences: 1, kv_rows: false, mask, columns, ..Shape::random_for_cpu(&mut random, tokens) };
        let mut clients: Vec<Case> = (0..random.usize(2..5)).map(|_| Case::new(ggml, &mut random, shape)).collect();
        let first = clients[0].clone();
        for client in &mut clients {
            client.sinks.clone_from(&first.sinks);
            for (cache, common) in client.caches.iter_mut().zip(&first.caches) {
                let bytes = prefix * common.len() / columns;
                cache[..bytes].copy_from_slice(&common[..bytes]);
            }
        }
        let alone: Vec<f32> = clients.iter().flat_map(|client| client.ours(Split::Rows, 1, 1)).collect();
        let together = with_common_prefix(&clients, prefix, round % 2 == 0, &mut random);
        assert!(
            bits(&together.ours(Split::Columns, [1, 2, 16][random.usize(..3)], 1)) == bits(&alone),
            "{round} {shape:?}"
        );
    }
}

#[test]
fn a_value_that_a_row_does_not_see_never_reaches_it() {
    let (ggml, mut random) = (Ggml::stock(), Rng::with_seed(8));
    for (kind, side) in CacheType::ALL.into_iter().flat_map(|kind| [(kind, 0), (kind, 1)]) {
        // All ones are NaN in every type, and 0x7c00 is an infinite f16 scale or value.
        let cases = [(3, [0xff, 0xff]), (40, [0xff, 0xff]), (40, [0x00, 0x7c])];
        for ((tokens, poison), group) in cases.into_iter().flat_map(|case| [(case, 1), (case, 2)]) {
            let mut case = Case::new(ggml, &mut random, Shape::causal(64, kind.id(), [1, group], tokens, 200));
            case.shape.may_round = true;
            let clean = case.ours(Split::Rows, 2, 1);
            // Only the last two tokens see this cell.
            let cell = case.caches[side].chunks_mut(kind.row_bytes(64)).nth(198).unwrap();
            cell.iter_mut().zip(poison.into_iter().cycle()).for_each(|(byte, poison)| *byte = poison);
            let (found, untouched) = (case.ours(Split::Rows, 2, 1), (tokens - 2) * group * 64);
            assert!(bits(&found[..untouched]) == bits(&clean[..untouched]), "{kind:?}, side {side}, {tokens} tokens");
            assert!(poison[0] == 0 || found[untouched..].iter().all(|value| value.is_nan()), "{kind:?}, side {side}");
        }
    }
}
