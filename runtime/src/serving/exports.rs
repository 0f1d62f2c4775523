//! The functions that the server's adapter calls. Times are in seconds.

use std::ffi::{CStr, c_char, c_void};

use lf_scheduler::{Policies, Scheduler, StepPlan};

use super::abi::{
    ActionKind, Bytes, Config, Duties, Key, Origin, PlanView, Request, Snapshot, State, StepResult, Write,
};
use super::{Change, Policy, SERVER, Server, UNREADABLE, cost, lock, policies_that_are_on, with_server};
use crate::sequences::{path, slice};

/// Starts the scheduler afresh. Call it after each load of the model.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_sched_open(config: &Config, origin: &Origin) -> Duties {
    // SAFETY: the adapter passes a C++ string, and a vector of them with its size.
    let origin = || unsafe {
        let files = slice(origin.files, origin.file_count).iter().map(|file| path(*file)).collect();
        let options = CStr::from_ptr(origin.options).to_string_lossy().into_owned();
        super::Origin { options, build: crate::build_of(origin.library), files }
    };
    let (mut sharing, mut chunking, mut store, mut reading_ahead) = (None, None, None, None);
    for (state, policy) in policies_that_are_on().filter(|_| config.is_causal) {
        match policy {
            Policy::SharePrefixes => sharing = Some(state),
            Policy::ChunkPrefill => chunking = Some(state),
            Policy::StorePrompts(open) => store = open(&origin()).map(|store| (state, store)),
            Policy::ReadAhead(allows) => reading_ahead = Some(state).filter(|_| allows(config.why_bits_vary())),
        }
    }
    let policies = Policies {
        shares_prefixes: sharing.is_some(),
        chunks_prefill: chunking.is_some(),
        stores_prompts: store.is_some(),
        reads_ahead: reading_ahead.is_some(),
    };
    let scheduler = Scheduler::new(config.with(policies));
    let (listed_for, staged, actions, rows, short_of_cells, freed) = Default::default();
    *lock(&SERVER) = Some(Server {
        scheduler,
        sharing,
        chunking,
        reading_ahead,
        store,
        listed_for,
        staged,
        actions,
        rows,
        short_of_cells,
        freed,
    });
    let (manages_prompts, reads_ahead) = (policies.manages_prompts(), policies.reads_ahead);
    Duties { plans_steps: manages_prompts || policies.chunks_prefill, manages_prompts, reads_ahead }
}

/// A hash of these parts, from which none of them can be told.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_sched_key_of(parts: *const Bytes, count: usize) -> Key {
    // SAFETY: the adapter passes an array with its size.
    lf_scheduler::Key::of(&unsafe { slice(parts, count) }.iter().map(Bytes::view).collect::<Vec<_>>()).into()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_media_token(hash: u32, is_first: bool) -> i32 {
    lf_scheduler::media_token(hash, is_first)
}

/// With `is_exiting`, the plan has only what is still to be stored. The scheduler must be open.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_plan_step(snapshot: &Snapshot, now: f64, is_exiting: bool) -> PlanView {
    let answer = |server: &mut Server| {
        let plan = snapshot.read(|snapshot| {
            let newest = snapshot.queue.iter().map(|request| request.id).max().max(server.listed_for);
            let is_idle = snapshot.slots.iter().all(|slot| slot.request.is_none()) && snapshot.queue.is_empty();
            if std::mem::replace(&mut server.listed_for, newest) != newest
                || (is_idle && !snapshot.is_writing)
                || is_exiting
            {
                server.list_store();
            }
            match is_exiting {
                true => StepPlan { actions: server.scheduler.plan_exit(snapshot), ..StepPlan::default() },
                false => server.scheduler.plan(snapshot, now),
            }
        });
        server.hand_over(&plan.actions);
        server.chunking.filter(|_| plan.is_chunked).into_iter().for_each(crate::State::ran);
        server.rows = plan.rows.into_iter().map(Into::into).collect();
        server.short_of_cells = plan.short_of_cells;
        PlanView {
            actions: server.actions.as_ptr(),
            action_count: server.actions.len(),
            rows: server.rows.as_ptr(),
            is_awaited: plan.is_chunked || plan.is_reading_ahead,
            wake_after: plan.wake_after.unwrap_or(0.0),
            short_of_cells: server.short_of_cells.as_ptr(),
            short_count: server.short_of_cells.len(),
        }
    };
    with_server(answer).expect("the scheduler is open")
}

/// Whether the item that is being saved may take `bytes` of RAM.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_reserve(key: Key, bytes: usize, budget: usize) -> bool {
    with_server(|server| server.scheduler.reserve(key.into(), bytes, budget)) == Some(true)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_ram_bytes() -> usize {
    with_server(|server| server.scheduler.ram_bytes()).unwrap_or(0)
}

/// The items that have left RAM since the last call. The list lasts until the next.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_take_freed(count: &mut usize) -> *const Key {
    let take = |server: &mut Server| {
        server.freed = server.scheduler.take_freed().into_iter().map(Into::into).collect();
        (server.freed.as_ptr(), server.freed.len())
    };
    let keys;
    (keys, *count) = with_server(take).unwrap_or((std::ptr::null(), 0));
    keys
}

/// An action has failed, and its slot has been emptied. `item` is the one that it was loading, or null.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_note_failure(slot: usize, item: Option<&Key>) {
    with_server(|server| {
        server.sharing.into_iter().for_each(|state| state.decline(UNREADABLE));
        server.scheduler.note_failure(slot, item.map(|key| (*key).into()));
        server.list_store();
    });
}

/// Copies a text to the place that its first argument stands for.
type Report = unsafe extern "C" fn(*mut c_void, *const c_char, usize);

/// Hands `report` a JSON object with the fields for the `timings` of the slot's request, which reused `cached` tokens.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_sched_describe_cost(slot: usize, cached: usize, report: Report, to: *mut c_void) {
    let account = with_server(|server| server.scheduler.account(slot)).flatten().unwrap_or_default();
    let text = cost::timings(&account.with_cached(cached)).to_string();
    // SAFETY: the adapter passes a function that goes with `to`.
    unsafe { report(to, text.as_ptr().cast(), text.len()) }
}

/// The slot's request has ended, having reused `cached` tokens of its prompt and read `read`. This counts them, and
/// hands `report` the same as text. Returns the token at which it left a known prompt, or else 0.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_sched_finish_prompt(
    slot: usize,
    cached: usize,
    read: usize,
    report: Report,
    to: *mut c_void,
) -> usize {
    let finish = |server: &mut Server| {
        let account = server.scheduler.finish(slot)?.with_cached(cached);
        server.sharing.filter(|_| account.from_ram > 0).into_iter().for_each(crate::State::ran);
        server.store.iter().filter(|_| account.from_store > 0).for_each(|(state, _)| state.ran());
        Some(account)
    };
    let account = with_server(finish).flatten().unwrap_or_default();
    cost::add_to_totals(&account, read);
    let text = account.to_string();
    // SAFETY: the adapter passes a function that goes with `to`.
    unsafe { report(to, text.as_ptr().cast(), text.len()) };
    if account.diverged { account.known } else { 0 }
}

/// Any other task of the slot has ended. If it was a guess, it has read `read_ahead` tokens.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_finish(slot: usize, read_ahead: usize) {
    with_server(|server| server.scheduler.finish(slot));
    cost::READ_AHEAD.add_to("read", read_ahead as u64);
}

/// Returns the slot to which all the rows must belong, if a newcomer may interrupt the batch, and otherwise -1.
#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_begin_batch(rows: usize, now: f64) -> i32 {
    with_server(|server| server.scheduler.begin_batch(rows, now)).flatten().map_or(-1, |slot| slot as i32)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_interrupts_for(snapshot: &Snapshot, newcomer: &Request, now: f64) -> bool {
    let decide = |server: &mut Server| snapshot.read(|it| server.scheduler.interrupts_for(it, &newcomer.view(), now));
    with_server(decide) == Some(true)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_interrupts_for_cancel(request: i32, now: f64) -> bool {
    with_server(|server| server.scheduler.interrupts_for_cancel(request, now)) == Some(true)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_observe(step: &StepResult) {
    let step = lf_scheduler::StepResult::from(step);
    with_server(|server| {
        let was_guess = server.scheduler.is_guess_running();
        server.scheduler.observe(&step);
        if let Some(state) = server.chunking.filter(|_| step.was_interrupted && !was_guess) {
            state.ran();
            state.log(format_args!("a batch of {} tokens made way for another request, and is read again", step.rows));
        }
    });
}

/// Hands an item of the store to `load`. Returns whether it was there and whole, and `load` took it.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_sched_read(
    key: Key,
    load: unsafe extern "C" fn(*mut c_void, *const State) -> bool,
    to: *mut c_void,
) -> bool {
    let store = with_server(|server| server.store.clone()).flatten();
    // SAFETY: the adapter passes a function that goes with `to`, and it copies what it keeps.
    store.is_some_and(|(_, store)| store.read(key.into(), &|state| unsafe { load(to, &State::of(state)) }))
}

/// Carries out a plan's actions on the store. This takes as long as the disk does, so it has a thread of its own.
#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_lf_sched_change_store(writes: *const Write, count: usize) {
    let take = |server: &mut Server| Some((server.store.clone()?.1, std::mem::take(&mut server.staged)));
    let Some((store, staged)) = with_server(take).flatten() else { return };
    // SAFETY: the adapter passes a vector with its size.
    let changes = unsafe { slice(writes, count) }.iter().filter_map(|write| {
        let item = || staged.get(&write.key.into()).cloned();
        Some(match write.kind {
            ActionKind::Store => Change::Add(item()?, write.state.view()),
            ActionKind::Touch => Change::Touch(item()?),
            _ => Change::Remove(write.key.into()),
        })
    });
    store.apply(&changes.collect::<Vec<_>>());
}

#[unsafe(no_mangle)]
extern "C" fn ggml_lf_sched_may_interrupt() -> bool {
    with_server(|server| server.chunking.or(server.reading_ahead).is_some()) == Some(true)
}
