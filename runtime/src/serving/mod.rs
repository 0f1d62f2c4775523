//! The server's one scheduler, between its C++ adapter and the patches that turn its policies on.

mod abi;
mod cost;
mod exports;
mod store;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) use cost::TOTALS;
use lf_scheduler::{Action, Part, Scheduler};
pub use lf_scheduler::{DraftCosts, Item, Key, MOST_DRAFT_ROWS};
pub use store::{Change, Origin, PromptStore, State as StoredState};

use crate::series::{left_out, states};
use crate::{Decline, State};

/// What a patch makes the scheduler do.
#[derive(Clone, Copy)]
pub enum Policy {
    SharePrefixes,
    ChunkPrefill,
    /// With the function that opens the store.
    StorePrompts(fn(&Origin) -> Option<Arc<dyn PromptStore>>),
    /// With the function that says whether to, given what makes this server's bits depend on the batch, if anything does.
    ReadAhead(fn(Option<&str>) -> bool),
}

/// Whether draft widths may follow measured times. Where a token's bits depend on its batch, replies would then vary.
pub static DRAFTS_FOLLOW_CLOCK: AtomicBool = AtomicBool::new(false);

static SERVER: Mutex<Option<Server>> = Mutex::new(None);

const UNREADABLE: Decline =
    Decline::because("unreadable_state", "a state did not load, so its tokens are taken from elsewhere or read again");

struct Server {
    scheduler: Scheduler,
    /// The patches whose policies are on, which count what those do.
    sharing: Option<&'static State>,
    chunking: Option<&'static State>,
    reading_ahead: Option<&'static State>,
    store: Option<(&'static State, Arc<dyn PromptStore>)>,
    /// The newest request for which the store has been listed.
    listed_for: Option<i32>,
    /// The items that the adapter is about to write.
    staged: BTreeMap<Key, Item>,
    /// What the last answer to the adapter points into.
    actions: Vec<abi::Action>,
    rows: Vec<abi::Rows>,
    short_of_cells: Vec<i32>,
    freed: Vec<abi::Key>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does nothing unless the scheduler is open.
fn with_server<R>(act: impl FnOnce(&mut Server) -> R) -> Option<R> {
    lock(&SERVER).as_mut().map(act)
}

/// The runtime's note on what did not fit the base has the `gives` of each such part.
pub(crate) fn has_adapter() -> bool {
    !left_out("0000").is_some_and(|note| note.contains("the server's scheduler"))
}

fn policies_that_are_on() -> impl Iterator<Item = (&'static State, Policy)> {
    let is_on = |state: &&State| state.patch.devices.iter().any(|device| state.is_on(*device));
    states().filter_map(|state| Some((state, state.code?.policy?))).filter(move |(state, _)| is_on(state))
}

/// What steps with drafts cost, in seconds; `None` before the first step, and where widths may not follow a clock.
pub fn draft_costs() -> Option<DraftCosts> {
    with_server(|server| server.scheduler.draft_costs())
        .flatten()
        .filter(|_| DRAFTS_FOLLOW_CLOCK.load(Ordering::Relaxed))
}

impl Server {
    /// Takes in what any server has added to the store or removed from it.
    fn list_store(&mut self) {
        if let Some((_, store)) = &self.store {
            let (added, removed) = store.changes();
            removed.into_iter().for_each(|key| self.scheduler.note_unstored(key));
            added.into_iter().for_each(|item| self.scheduler.note_stored(item));
            self.scheduler.note_store_is_foreign(store.is_foreign());
        }
    }

    fn hand_over(&mut self, actions: &[Action]) {
        for action in actions {
            match *action {
                Action::Store { key, .. } | Action::Touch { key } => {
                    self.staged.extend(self.scheduler.item(key).map(|item| (key, item.clone())));
                }
                Action::Share { .. } | Action::SwapOut { .. } | Action::LoadCells { from: Part::Cells { .. }, .. } => {
                    self.sharing.into_iter().for_each(State::ran);
                }
                Action::ReadAhead { .. } => self.reading_ahead.into_iter().for_each(State::ran),
                _ => {}
            }
        }
        self.actions = actions.iter().map(|action| abi::Action::from(*action)).collect();
    }
}
