//! Seeded clients on seeded machines. The fake server itself checks each cell, and the bounds of the cache and of RAM.

use std::collections::BTreeMap;

use fastrand::Rng;
use lf_scheduler::Form;

use crate::base::{Base, Chat, Disk, Job};
use crate::machine::{CPU, EXPERTS, GPU, MEMORIES, Machine};
use crate::stock::Stock;
use crate::tokens;

/// Names the seed if the test fails while it lives.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("LF_SEED={} repeats this failure", self.0);
        }
    }
}

/// Whether all seeds run, and those that do. `LF_SEEDS=N` runs more of them.
fn seeds(count: u64) -> (bool, impl Iterator<Item = Seed>) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let range = number("LF_SEED").map_or(0..number("LF_SEEDS").unwrap_or(count).max(count), |seed| seed..seed + 1);
    (number("LF_SEED").is_none(), range.map(Seed))
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn machine(random: &mut Rng) -> Machine {
    Machine {
        hardware: pick(random, &[CPU, GPU, EXPERTS]),
        slots: pick(random, &[1, 2, 4, 4, 8]),
        cells: pick(random, &[2048, 2048, 4096, 16_384]),
        is_pool: random.u8(..4) > 0,
        has_blocks: random.u8(..5) > 0,
        ubatch: pick(random, &[64, 512]),
        ram: pick(random, &[0, 3000, 1 << 20]),
        has_store: random.u8(..3) == 0,
        clears_idle_slots: random.bool(),
        noise: random.fork(),
        ..Machine::new(pick(random, &MEMORIES))
    }
}

/// A conversation's next request: a new turn, an edit, a repeat, or a fresh start on one of two system prompts.
fn next_job(random: &mut Rng, history: &[i32]) -> Job {
    let mut prompt = history.to_vec();
    if prompt.is_empty() || prompt.len() > 1300 || random.u8(..6) == 0 {
        prompt = tokens(random.u64(..2), pick(random, &[10, 130, 400, 900]));
    }
    match random.u8(..6) {
        0 => prompt.truncate(prompt.len() - random.usize(..prompt.len().min(200))),
        1 => {}
        _ => prompt.extend(tokens(random.u64(2..40), pick(random, &[3, 70, 200]))),
    }
    Job::new(prompt, pick(random, &[1, 8, 30, 30, 500]))
}

#[test]
fn whatever_the_clients_do_every_request_ends_with_its_own_cells_and_within_the_bounds() {
    let (is_all, seeds) = seeds(60);
    let (mut steps, mut swaps, mut interruptions, mut read_ahead) = (0, 0, 0, 0);
    for seed in seeds {
        let mut random = Rng::with_seed(seed.0);
        let (machine, mut disk) = (machine(&mut random), Disk::new());
        // The second server starts from what the first has stored.
        for _ in 0..2 {
            let mut base = Base::new(machine.clone(), disk);
            let mut clients = vec![(None::<(usize, Job)>, 6); random.usize(1..10)];
            loop {
                for (client, (open, left)) in clients.iter_mut().enumerate() {
                    if let Some((id, _)) = open.as_ref().filter(|_| random.u32(..600) == 0) {
                        base.cancel(*id);
                    }
                    let form = if client % 3 == 0 { Form::Bare } else { Form::Echoed };
                    let next_turn =
                        |(id, job): &(usize, Job)| Some(job.next_turn(base.outcomes[*id].tokens.as_ref()?, form));
                    let history = open.as_ref().map_or(Some(Vec::new()), next_turn);
                    let Some(history) = history.filter(|_| *left > 0) else { continue };
                    let mut job = Job { owner: client as u8 % 2, ..next_job(&mut random, &history) };
                    let chat = Chat { reasoning: random.usize(..job.reply), shows_reasoning: random.bool() };
                    job.chat = Some(chat).filter(|_| random.bool());
                    match random.u8(..12) {
                        0 => job.slot = Some(random.usize(..machine.slots)),
                        1 => job.choices = random.usize(1..=machine.slots.min(3)),
                        2 => job.uses_cache = false,
                        _ => {}
                    }
                    (*open, *left) = (Some((base.send(3.0 * random.f64().powi(3), job.clone()), job)), *left - 1);
                }
                if !base.step() && clients.iter().all(|(_, left)| *left == 0) {
                    break;
                }
                assert!(base.totals.steps < 100_000, "the requests do not end");
            }
            assert!(base.outcomes.iter().all(|outcome| outcome.tokens.is_some()));
            (steps, swaps) = (steps + base.totals.steps, swaps + base.totals.swaps);
            (interruptions, read_ahead) =
                (interruptions + base.totals.interruptions, read_ahead + base.totals.read_ahead);
            disk = base.stop();
        }
    }
    println!("{steps} steps, {swaps} swaps, {interruptions} interruptions, {read_ahead} tokens read ahead");
    assert!(!is_all || (steps >= 100_000 && swaps > 0 && interruptions > 0 && read_ahead > 0));
}

#[test]
fn no_more_tokens_are_read_than_by_stocks_rules() {
    let ((is_all, seeds), mut totals) = (seeds(300), BTreeMap::new());
    for seed in seeds {
        let mut random = Rng::with_seed(seed.0);
        let machine = Machine { has_store: false, ..machine(&mut random) };
        let (mut base, mut stock) = (Base::new(machine.clone(), Disk::new()), Stock::new(machine.clone()));
        let mut histories = vec![Vec::new(); random.usize(1..6)];
        for _ in 0..40 {
            let client = random.usize(..histories.len());
            let job = next_job(&mut random, &histories[client]);
            let asked = job.prompt.len();
            histories[client] = base.ask(Job { reply: job.reply.min(20), ..job }).tokens.unwrap();
            stock.serve(&histories[client][..histories[client].len() - 1], asked);
        }
        let read: usize = base.outcomes.iter().map(|outcome| outcome.read).sum();
        // Where both must drop conversations, either may happen to keep the one that is asked for next.
        assert!(read <= stock.read || machine.ram < 1 << 20, "{read} against {}", stock.read);
        let total: &mut (usize, usize) = totals.entry((machine.ram, machine.state_bytes())).or_default();
        *total = (total.0 + read, total.1 + stock.read);
    }
    println!("ours and stock's, by RAM and kind of memory: {totals:?}");
    assert!(!is_all || totals.values().all(|(ours, stocks)| ours <= stocks));
}

#[test]
fn beside_a_stream_a_prompt_loses_at_most_a_fifth_and_pauses_are_as_short_as_that_allows() {
    for seed in seeds(120).1 {
        let mut random = Rng::with_seed(seed.0);
        let mut hardware = pick(&mut random, &[CPU, GPU, EXPERTS]);
        let scale = |random: &mut Rng| 0.3 * 10f64.powf(random.f64());
        hardware.wide = (hardware.wide.0 * scale(&mut random), hardware.wide.1 * scale(&mut random));
        let machine = Machine { hardware, cells: 32_768, noise: random.fork(), ..Machine::new(MEMORIES[0]) };
        let length = random.usize(4000..12_000);
        let alone = Base::new(machine.clone(), Disk::new()).ask(Job::new(tokens(1, length), 1)).last_token;

        let mut base = Base::new(machine.clone(), Disk::new());
        // A server that has never read a prompt must first learn its costs.
        base.ask(Job::new(tokens(2, 600), 20));
        let (stream, prompt) =
            (base.send(0.0, Job::new(tokens(3, 10), 2000)), base.send(4.0, Job::new(tokens(1, length), 1)));
        base.run();
        let (stream, prompt) = (&base.outcomes[stream], &base.outcomes[prompt]);
        let slowdown = (prompt.last_token - prompt.arrived) / alone;
        // The shortest steps with which the prompt would lose a tenth. Steps of 48 rows are tried in any case, to learn
        // the fixed part, and those of over half a ubatch are not worth cutting.
        let step = |rows: usize| machine.exact_seconds(rows, length as f64);
        let rows = (48..=256).find(|rows| step(*rows + 1) / *rows as f64 <= 1.1 * step(512) / 512.0).unwrap_or(512);
        let (pause, allowed) = (stream.longest_pause, 1.05 * step(rows).max(0.5));
        assert!(slowdown <= 1.2 && pause <= allowed, "{slowdown} times, {pause} s of {allowed}: {hardware:?}");
    }
}
