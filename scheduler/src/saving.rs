//! What is copied out of the slots: to RAM when a slot is taken or swapped out, and to the store when the server is idle.

use std::collections::BTreeSet;

use crate::plan::{Action, Part, StepPlan};
use crate::prefixes::{Item, Key, Tier};
use crate::resume::Resume;
use crate::tokens::{Token, common, is_media};
use crate::{Scheduler, Slot, Snapshot};

/// A shorter prompt is quick to compute again, so it is not stored.
pub const LEAST_STORED: usize = 256;
/// While the server runs, a conversation is stored again once it has grown by this many tokens.
const LEAST_GROWTH: usize = 64;
/// The store keeps a prompt's first checkpoint, which usually ends the system prompt, and so many of its last ones.
const LAST_STORED_CHECKPOINTS: usize = 4;
/// A client that sends its next request within this time is served before anything is stored or read ahead.
pub const QUIET_SECONDS: f64 = 0.2;
/// Items are copied on the server's own thread, so only this many go at a time.
const ITEMS_PER_WRITE: usize = 32;

/// A request whose cells are in RAM.
pub struct Swapped {
    /// Its slot's scope, or one of its own if no other request could have computed its cells.
    scope: Key,
    is_private: bool,
    items: Vec<Key>,
}

#[derive(Default)]
pub struct Storing {
    last_active: f64,
    /// The items that were sent to the store since the server was last busy. One that fails is not sent again.
    sent: BTreeSet<Key>,
    /// The items that prompts have resumed from since the last write.
    used: BTreeSet<Key>,
    /// The size of a token's cells, once a whole block has been saved.
    token_bytes: usize,
    /// The items that the latest plan copies out.
    planned: Vec<Key>,
    /// The requests that the latest plan swaps in. Their items stay until it has been carried out.
    returning: Vec<Swapped>,
    /// The slot whose items are being written.
    open: Option<usize>,
    is_exiting: bool,
}

impl Storing {
    pub fn note_activity(&mut self, now: f64) {
        self.last_active = now;
        self.sent.clear();
    }

    pub fn is_quiet(&self, now: f64) -> bool {
        now - self.last_active >= QUIET_SECONDS
    }

    pub fn note_used(&mut self, items: &[Key]) {
        self.used.extend(items);
    }
}

fn part_of(slot: usize, item: &Item) -> Part {
    let (start, end) = (item.start, item.end());
    if item.is_checkpoint { Part::State { slot, end } } else { Part::Cells { slot, start, end } }
}

fn is_storable(slot: &Slot, tokens: &[Token]) -> bool {
    slot.is_storable && tokens.len() >= LEAST_STORED && !tokens.iter().any(|token| is_media(*token))
}

/// All of a list but its first and its `last` ones.
fn middle<T>(list: &[T], last: usize) -> &[T] {
    list.get(1..list.len().saturating_sub(last)).unwrap_or_default()
}

impl Scheduler {
    /// Whether the item of a [`Action::Save`] may take `bytes` of RAM. Other items may have gone to make space for it.
    pub fn reserve(&mut self, key: Key, bytes: usize, budget: usize) -> bool {
        let Some(entry) = self.prefixes.get(key) else { return false };
        if !entry.item.is_checkpoint && entry.item.tokens.len() >= self.config.block {
            self.storing.token_bytes = bytes / entry.item.tokens.len();
        }
        let has_parent = entry.item.start == 0 || self.is_in_ram(entry.item.parent);
        // A swapped request has nowhere else to be, so it may exceed the budget once every other item has gone.
        let is_needed = entry.pins > 0;
        let fits = has_parent && (bytes <= budget || is_needed) && self.prefixes.make_space(bytes, budget);
        if fits || is_needed {
            self.prefixes.add_to_ram(key, bytes);
        }
        fits || is_needed
    }

    /// The items that have left RAM, and whose bytes the caller can now free.
    pub fn take_freed(&mut self) -> Vec<Key> {
        self.prefixes.take_freed()
    }

    pub fn ram_bytes(&self) -> usize {
        self.prefixes.ram_bytes()
    }

    pub fn item(&self, key: Key) -> Option<&Item> {
        self.prefixes.get(key).map(|entry| &entry.item)
    }

    /// Some server has written this item to the store.
    pub fn note_stored(&mut self, item: Item) {
        self.history.note_stored(&item);
        self.prefixes.insert(item).1.is_stored = true;
    }

    pub fn note_unstored(&mut self, key: Key) {
        self.prefixes.remove(key, Tier::Store);
    }

    fn is_in_ram(&self, key: Key) -> bool {
        self.prefixes.get(key).is_some_and(|entry| entry.is_in(Tier::Ram))
    }

    /// Forgets the items that the last plan did not get saved, and brings RAM back within its budget.
    pub(crate) fn settle(&mut self, budget: usize) {
        std::mem::take(&mut self.storing.returning).into_iter().for_each(|swapped| self.release(swapped));
        for key in std::mem::take(&mut self.storing.planned) {
            if self.prefixes.get(key).is_some_and(|entry| !entry.is_in(Tier::Ram)) {
                self.prefixes.remove(key, Tier::Ram);
            }
        }
        self.prefixes.touch(std::iter::empty());
        self.prefixes.make_space(0, budget);
    }

    /// A state that is larger than the whole budget would only push the others out.
    pub(crate) fn fits_ram(&self, snapshot: &Snapshot, tokens: usize) -> bool {
        snapshot.ram_budget > 0 && tokens * self.storing.token_bytes <= snapshot.ram_budget
    }

    /// The tokens of a slot that a later prompt could resume from, and the checkpoints among them.
    fn resumable<'a>(&self, slot: &'a Slot) -> (&'a [Token], Vec<usize>) {
        let tokens = slot.shared_tokens();
        let is_cut = tokens.len() < slot.tokens.len();
        if is_cut && self.config.block == usize::MAX {
            return (&[], Vec::new());
        }
        if !self.config.needs_checkpoints {
            return (tokens, Vec::new());
        }
        let live = Some(tokens.len()).filter(|end| *end >= slot.earliest);
        let ends: BTreeSet<_> = slot.checkpoints.iter().copied().chain(live).collect();
        let ends: Vec<_> = ends.into_iter().filter(|end| (1..=tokens.len()).contains(end)).collect();
        let is_whole = self.config.block == usize::MAX;
        (if is_whole { tokens } else { &tokens[..ends.last().copied().unwrap_or(0)] }, ends)
    }

    /// The actions that bring these tokens of a slot to RAM, and all the items that will then hold them.
    fn copy_to_ram(
        &mut self,
        at: usize,
        scope: Key,
        tokens: &[Token],
        checkpoints: &[usize],
    ) -> (Vec<Action>, Vec<Key>) {
        let had = self.prefixes.find(scope, tokens, |entry| entry.is_in(Tier::Ram));
        let (mut actions, mut keys) = (Vec::new(), had.keys().collect::<Vec<_>>());
        for item in self.prefixes.missing(Tier::Ram, scope, tokens, checkpoints) {
            let (from, (key, _)) = (part_of(at, &item), self.prefixes.insert(item));
            actions.push(Action::Save { key, from });
            keys.push(key);
            self.storing.planned.push(key);
        }
        self.prefixes.touch(keys.iter().copied());
        (actions, keys)
    }

    /// Keeps an idle slot's conversation in RAM, if it fits there.
    pub(crate) fn save(&mut self, snapshot: &Snapshot, at: usize) -> Vec<Action> {
        let slot = &snapshot.slots[at];
        self.history.note_displaced(slot.scope, slot.shared_tokens());
        let (tokens, checkpoints) = self.resumable(slot);
        if !self.fits_ram(snapshot, tokens.len()) {
            return Vec::new();
        }
        // A conversation keeps about as many checkpoints in RAM as its slot may have.
        let had = self.prefixes.find(slot.scope, tokens, |entry| entry.is_in(Tier::Ram)).checkpoints;
        let earlier: Vec<_> = had.into_iter().filter(|(end, _)| !checkpoints.contains(end)).collect();
        for (_, key) in middle(&earlier, self.config.most_checkpoints.saturating_sub(checkpoints.len())) {
            self.prefixes.remove(*key, Tier::Ram);
        }
        let (actions, keys) = self.copy_to_ram(at, slot.scope, tokens, &checkpoints);
        if self.config.policies.stores_prompts && self.slots[at].has_news && is_storable(slot, tokens) {
            let skipped = middle(&checkpoints, LAST_STORED_CHECKPOINTS);
            for key in keys {
                if let Some(entry) = self.prefixes.get_mut(key) {
                    let is_wanted = checkpoints.contains(&entry.item.end()) && !skipped.contains(&entry.item.end());
                    entry.awaits_store |= !entry.item.is_checkpoint || is_wanted;
                }
            }
        }
        actions
    }

    pub(crate) fn evict(&mut self, snapshot: &Snapshot, at: usize) -> Vec<Action> {
        let mut actions = self.save(snapshot, at);
        actions.push(Action::Clear { slot: at });
        actions
    }

    pub(crate) fn swap_out(&mut self, snapshot: &Snapshot, at: usize) -> Vec<Action> {
        let slot = &snapshot.slots[at];
        let has_shifted =
            slot.request.is_some_and(|it| it.shifts_cells || it.tokens.len() + slot.generated > self.config.slot_cells);
        let is_private =
            has_shifted || slot.shareable < slot.tokens.len() || slot.request.is_some_and(|it| it.reusable == 0);
        let own = Key::of(&[b"swapped", &self.run_mut(at).request.to_le_bytes()]);
        let scope = if is_private { own } else { slot.scope };
        let end = Some(slot.tokens.len()).filter(|end| self.config.needs_checkpoints && *end > 0);
        let (mut actions, mut items) = self.copy_to_ram(at, scope, slot.tokens, end.as_slice());
        // The path may also have earlier checkpoints, and a last block that is too short or goes on differently.
        let is_needed = |item: &Item| {
            let fits =
                item.start + common(&item.tokens, &slot.tokens[item.start..]) == item.end().min(slot.tokens.len());
            let is_whole = item.tokens.len() >= self.config.block || item.end() >= slot.tokens.len();
            if item.is_checkpoint { Some(item.end()) == end } else { fits && is_whole }
        };
        items.retain(|key| self.item(*key).is_some_and(is_needed));
        for key in &items {
            self.prefixes.get_mut(*key).into_iter().for_each(|entry| entry.pins += 1);
        }
        self.run_mut(at).swapped = Some(Swapped { scope, is_private, items });
        actions.push(Action::SwapOut { slot: at });
        actions
    }

    pub(crate) fn swapped_scope(&self, at: usize) -> Key {
        self.run(at).and_then(|run| run.swapped.as_ref()).map_or_else(Key::default, |swapped| swapped.scope)
    }

    pub(crate) fn swap_in(&mut self, at: usize, mut resume: Resume) -> Vec<Action> {
        self.storing.returning.extend(self.slots[at].run.as_mut().and_then(|run| run.swapped.take()));
        resume.actions.push(Action::SwapIn { slot: at });
        resume.actions
    }

    /// A swapped request no longer needs its items.
    pub(crate) fn release(&mut self, swapped: Swapped) {
        for key in swapped.items {
            let Some(entry) = self.prefixes.get_mut(key) else { continue };
            entry.pins -= 1;
            if swapped.is_private || !entry.is_in(Tier::Ram) {
                self.prefixes.remove(key, Tier::Ram);
            }
        }
    }

    pub(crate) fn store_when_quiet(&mut self, snapshot: &Snapshot, now: f64, plan: &mut StepPlan) {
        if !self.config.policies.stores_prompts {
            return self.storing.used.clear();
        }
        if snapshot.is_writing || !self.storing.is_quiet(now) {
            plan.wake_after = Some(QUIET_SECONDS);
        } else {
            plan.actions = self.next_writes(snapshot, LEAST_GROWTH);
        }
    }

    /// What is still to be written when the server ends, the prompts that are being served included. The caller asks
    /// again after each write, until there is nothing.
    pub fn plan_exit(&mut self, snapshot: &Snapshot) -> Vec<Action> {
        self.settle(snapshot.ram_budget);
        if !std::mem::replace(&mut self.storing.is_exiting, true) {
            self.slots.iter_mut().for_each(|record| record.has_news = true);
        }
        if self.config.policies.stores_prompts { self.next_writes(snapshot, 1) } else { Vec::new() }
    }

    fn next_writes(&mut self, snapshot: &Snapshot, least_growth: usize) -> Vec<Action> {
        for at in 0..self.slots.len() {
            if self.slots[at].has_news && !self.is_swapped(at) {
                let actions = self.writes_of_slot(snapshot, at, least_growth);
                if !actions.is_empty() {
                    return actions;
                }
            }
        }
        let waiting = self.prefixes.entries().filter(|(_, it)| it.awaits_store && it.is_in(Tier::Ram));
        let mut waiting: Vec<_> = waiting.map(|(key, entry)| (entry.item.start, key)).collect();
        waiting.sort();
        let mut actions = Vec::new();
        for (_, key) in waiting {
            let Some(entry) = self.prefixes.get_mut(key).filter(|_| actions.len() < ITEMS_PER_WRITE) else { break };
            entry.awaits_store = false;
            if !entry.is_stored {
                let item = entry.item.clone();
                self.write(item, Part::Item(key), &mut actions);
            }
            self.storing.used.insert(key);
        }
        if actions.is_empty() {
            let used = std::mem::take(&mut self.storing.used).into_iter();
            let stored = used.filter(|key| self.prefixes.get(*key).is_some_and(|entry| entry.is_stored));
            actions.extend(stored.map(|key| Action::Touch { key }));
        }
        actions
    }

    fn writes_of_slot(&mut self, snapshot: &Snapshot, at: usize, least_growth: usize) -> Vec<Action> {
        let slot = &snapshot.slots[at];
        let (tokens, mut checkpoints) = self.resumable(slot);
        let skipped = middle(&checkpoints, LAST_STORED_CHECKPOINTS).to_vec();
        checkpoints.retain(|end| !skipped.contains(end));
        let had = self.prefixes.find(slot.scope, tokens, |entry| entry.is_stored);
        let last_checkpoint = had.checkpoints.last().map_or(0, |(end, _)| *end).min(had.reach);
        let stored = if self.config.needs_checkpoints { last_checkpoint } else { had.reach };
        let mut actions = Vec::new();
        if is_storable(slot, tokens) && (tokens.len() - stored >= least_growth || self.storing.open == Some(at)) {
            let mut missing = self.prefixes.missing(Tier::Store, slot.scope, tokens, &checkpoints);
            missing.retain(|item| !self.storing.sent.contains(&item.key()));
            for item in missing.into_iter().take(ITEMS_PER_WRITE) {
                self.write(item.clone(), part_of(at, &item), &mut actions);
            }
            self.storing.used.extend(had.keys());
        }
        self.storing.open = Some(at).filter(|_| !actions.is_empty());
        if actions.is_empty() && std::mem::take(&mut self.slots[at].has_news) && stored == tokens.len() {
            let earlier = middle(&had.checkpoints, LAST_STORED_CHECKPOINTS);
            actions.extend(earlier.iter().map(|(_, key)| Action::Unstore { key: *key }));
        }
        actions
    }

    fn write(&mut self, item: Item, from: Part, actions: &mut Vec<Action>) {
        let outgrown = self.prefixes.outgrown_by(&item, Tier::Store);
        let (key, _) = self.prefixes.insert(item);
        self.storing.sent.insert(key);
        self.storing.planned.push(key);
        actions.push(Action::Store { key, from });
        actions.extend(outgrown.into_iter().map(|key| Action::Unstore { key }));
    }
}
