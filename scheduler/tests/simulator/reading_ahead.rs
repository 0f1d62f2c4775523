//! What an idle server reads of a conversation's next turn. The fake server checks that nothing is evicted for it.

use lf_scheduler::{Form, Token};

use crate::base::{Base, CLOSING, Chat, Disk, Job};
use crate::machine::{CPU, EXPERTS, GPU, Hardware, MEMORIES, Machine, Memory};
use crate::tokens;

const NEW: usize = 14;
/// The client's own tokens, and the last one before them.
const LEAST_READ: usize = NEW + 1;

fn start(machine: Machine) -> Base {
    Base::new(machine, Disk::new())
}

/// A reply of 600 tokens, a third of them reasoning.
fn chat(prompt: Vec<Token>, shows_reasoning: bool) -> Job {
    Job { chat: Some(Chat { reasoning: 200, shows_reasoning }), ..Job::new(prompt, 600) }
}

fn following(job: &Job, ended: &[Token], form: Form) -> Job {
    Job { prompt: [job.next_turn(ended, form), tokens(ended.len() as u64, NEW)].concat(), ..job.clone() }
}

/// The tokens that are read for each turn after the first, with a pause before it.
fn read_by_turns<const N: usize>(base: &mut Base, mut job: Job, forms: [Form; N]) -> [usize; N] {
    let mut outcome = base.ask(job.clone());
    forms.map(|form| {
        job = following(&job, outcome.tokens.as_ref().unwrap(), form);
        outcome = base.ask(job.clone());
        outcome.read
    })
}

/// Sends the job, and returns as soon as its reply has ended.
fn ask_without_pause(base: &mut Base, job: &Job) -> Vec<Token> {
    let id = base.send(0.0, job.clone());
    while base.outcomes[id].tokens.is_none() {
        base.step();
    }
    base.outcomes[id].tokens.clone().unwrap()
}

#[test]
fn after_a_pause_a_turn_reads_only_what_is_new() {
    for (memory, hardware) in MEMORIES.into_iter().flat_map(|memory| [(memory, CPU), (memory, GPU)]) {
        let [with, without] = [true, false].map(|reads_ahead| {
            let mut base = start(Machine { hardware, reads_ahead, ..Machine::new(memory) });
            (read_by_turns(&mut base, chat(tokens(1, 700), false), [Form::Echoed; 3]), base.outcomes[3].account)
        });
        assert!(with.0 == [LEAST_READ; 3] && without.0.iter().all(|read| *read > 400), "{with:?} {without:?}");
        assert!(with.1.read_ahead >= 400 && without.1.read_ahead == 0, "{with:?} {without:?}");
    }
}

#[test]
fn reasoning_stays_until_the_client_has_left_it_out_and_again_once_it_has_sent_it() {
    use Form::{Bare, Echoed};
    for memory in MEMORIES {
        let mut base = start(Machine::new(memory));
        let read = read_by_turns(&mut base, chat(tokens(1, 700), true), [Echoed, Echoed]);
        assert!(read == [1 + CLOSING.len() + NEW; 2] && base.totals.read_ahead == 0, "{read:?}");

        let read = read_by_turns(&mut base, chat(tokens(2, 700), true), [Bare, Bare, Bare, Echoed, Echoed]);
        assert!(read[0] > 400 && read[1..3] == [LEAST_READ; 2] && read[4] == 1 + CLOSING.len() + NEW, "{read:?}");
    }
}

#[test]
fn one_clients_habit_does_not_cost_the_next_in_its_slot() {
    let mut base = start(Machine { slots: 1, ..Machine::new(Memory::Plain) });
    read_by_turns(&mut base, chat([tokens(0, 500), tokens(1, 200)].concat(), true), [Form::Bare; 2]);
    let read = read_by_turns(&mut base, chat([tokens(0, 500), tokens(2, 200)].concat(), true), [Form::Echoed]);
    assert_eq!(read, [1 + CLOSING.len() + NEW]);
}

#[test]
fn a_request_waits_for_no_guess_and_the_guess_goes_on_afterwards() {
    for (hardware, most_wait, pause) in [(CPU, 0.0, 1.0), (GPU, 0.11, 0.25), (EXPERTS, 0.11, 1.0)] {
        let [with, without] = [true, false].map(|reads_ahead| {
            let machine =
                Machine { hardware, reads_ahead, clears_idle_slots: false, ..Machine::new(Memory::Recurrent) };
            let (mut base, job) = (start(machine), chat(tokens(1, 700), false));
            let ended = ask_without_pause(&mut base, &job);
            let id = base.send(pause, Job::new(tokens(2, 1), 1));
            while base.outcomes[id].tokens.is_none() {
                base.step();
            }
            let (wait, read_before) = (base.now - base.outcomes[id].arrived, base.totals.read_ahead);
            base.run();
            (wait, read_before, base.ask(following(&job, &ended, Form::Echoed)).read)
        });
        assert!(with.0 <= 1.07 * without.0 + most_wait, "{hardware:?}: {with:?} {without:?}");
        assert!((1..400).contains(&with.1) && with.2 == LEAST_READ, "{hardware:?}: {with:?}");
    }
}

#[test]
fn a_client_that_comes_back_early_keeps_what_was_read_and_never_waits_longer() {
    for memory in MEMORIES {
        let run = |reads_ahead, pause| {
            let (mut base, job) = (start(Machine { reads_ahead, ..Machine::new(memory) }), chat(tokens(1, 700), false));
            let ended = ask_without_pause(&mut base, &job);
            let id = base.send(pause, Job { reply: 1, chat: None, ..following(&job, &ended, Form::Echoed) });
            base.run();
            (base.outcomes[id].read, base.totals.read_ahead)
        };
        let (plain, _) = run(false, 0.0);
        assert_eq!(run(true, 0.1), (plain, 0));
        let (read, read_ahead) = run(true, 2.0);
        assert!(read + read_ahead == plain && read_ahead > 100 && read > 100, "{read} + {read_ahead} of {plain}");
    }
}

#[test]
fn nothing_is_read_ahead_where_even_the_shortest_step_would_hold_up_a_request() {
    let hardware = Hardware { narrow: (0.3, 0.1), ..EXPERTS };
    let mut base = start(Machine { hardware, ..Machine::new(Memory::Plain) });
    base.ask(chat(tokens(1, 700), false));
    assert_eq!(base.totals.read_ahead, 0);
}

#[test]
fn a_guess_serves_only_its_own_scope_and_no_request_that_wants_no_cache() {
    let (mut base, job) = (start(Machine::new(Memory::Plain)), chat(tokens(1, 700), false));
    base.ask(Job { uses_cache: false, ..job.clone() });
    assert_eq!(base.totals.read_ahead, 0);
    let next = following(&job, &base.ask(job.clone()).tokens.unwrap(), Form::Echoed);
    let read = [1, 0].map(|owner| base.ask(Job { owner, reply: 1, chat: None, ..next.clone() }).read);
    assert_eq!(read, [next.prompt.len(), LEAST_READ]);
}

#[test]
fn a_guess_that_needs_more_cells_than_are_free_is_not_read() {
    for (cells, is_read) in [(1000, false), (1001, true)] {
        let mut base = start(Machine { cells, ram: 0, ..Machine::new(Memory::Plain) });
        base.ask(Job::new(tokens(1, 500), 1));
        // The guess is one token shorter in its reasoning, and two longer at its end.
        base.ask(Job { chat: Some(Chat { reasoning: 1, shows_reasoning: false }), ..Job::new(tokens(2, 400), 100) });
        assert_eq!((base.totals.read_ahead > 0, base.ask(Job::new(tokens(1, 500), 1)).read), (is_read, 1));
    }
}

#[test]
fn the_store_gets_the_next_turn_and_not_the_reasoning() {
    let machine = Machine { has_store: true, ..Machine::new(Memory::Plain) };
    let (mut base, job) = (start(machine.clone()), chat(tokens(1, 700), false));
    let next = following(&job, &base.ask(job.clone()).tokens.unwrap(), Form::Echoed);
    assert_eq!(base.totals.written_bytes, next.prompt.len() - LEAST_READ);
    assert_eq!(Base::new(machine, base.stop()).ask(next).read, LEAST_READ);
}
