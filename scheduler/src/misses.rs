//! Finds out why a prompt resumes no later than it does. No decision rests on this.

use crate::account::{Account, Miss, StoreMiss};
use crate::prefixes::{Item, Key, Prefixes, Tier};
use crate::resume::LEAST_GAIN;
use crate::saving::LEAST_STORED;
use crate::tokens::{Token, is_media};
use crate::{Request, Scheduler, Snapshot};

/// The history starts afresh when it has so many tokens, which take four bytes each.
const MOST_REMEMBERED: usize = 1 << 21;

/// The tokens, without their cells, of the prompts that have left a slot or have been in the store.
pub struct History {
    prefixes: Prefixes,
    block: usize,
    tokens: usize,
    /// Whether the store has entries, and none that this server can use.
    pub is_store_foreign: bool,
}

impl History {
    pub fn new(block: usize) -> Self {
        Self { prefixes: Prefixes::new(block), block, tokens: 0, is_store_foreign: false }
    }

    pub fn note_displaced(&mut self, scope: Key, tokens: &[Token]) {
        self.stay_bounded();
        self.prefixes.missing(Tier::Ram, scope, tokens, &[]).into_iter().for_each(|item| self.add(item, false));
    }

    pub fn note_stored(&mut self, item: &Item) {
        self.stay_bounded();
        self.add(item.clone(), true);
    }

    fn add(&mut self, item: Item, is_stored: bool) {
        let length = item.tokens.len();
        let (_, entry) = self.prefixes.insert(item);
        if entry.bytes.replace(0).is_none() {
            self.tokens += length;
        }
        entry.is_stored |= is_stored;
    }

    fn stay_bounded(&mut self) {
        if self.tokens > MOST_REMEMBERED {
            (self.prefixes, self.tokens) = (Prefixes::new(self.block), 0);
        }
    }
}

impl Scheduler {
    /// Adds the reasons to the account of a start in slot `at`. `obstacle` is what kept it from a better one.
    pub(crate) fn explain(
        &self,
        snapshot: &Snapshot,
        at: usize,
        request: &Request,
        mut account: Account,
        obstacle: Option<Miss>,
    ) -> Account {
        let (scope, tokens, reused) = (request.scope, request.tokens, account.reused());
        let is_much = |count: usize| count.min(tokens.len() - 1) >= reused + LEAST_GAIN;
        let remembered = self.history.prefixes.find(scope, tokens, |_| true).reach;
        if request.wanted().len() + LEAST_GAIN < tokens.len() {
            let known = self.longest(snapshot, at, scope, tokens).account.known.max(remembered);
            if known >= request.wanted().len() + LEAST_GAIN {
                return Account { known, diverged: false, miss: Some(Miss::Unwanted), ..account };
            }
        }
        let is_evicted = remembered >= account.known + LEAST_GAIN;
        if is_evicted {
            (account.known, account.diverged) = (remembered, false);
        }
        let usual = match self.config.needs_checkpoints {
            _ if is_evicted => Miss::Evicted,
            true => Miss::NoCheckpoint,
            false => Miss::NotWorthCopying,
        };
        account.miss = is_much(account.known).then_some(obstacle.unwrap_or(usual));

        let is_mostly_read = tokens.len() - reused >= LEAST_STORED.max(reused);
        if self.config.policies.stores_prompts && request.reusable > 0 && account.from_store == 0 && is_mostly_read {
            let stored_in = |prefixes: &Prefixes| prefixes.find(scope, tokens, |entry| entry.is_stored).reach;
            account.stored = stored_in(&self.prefixes);
            account.store_miss = Some(match () {
                () if is_much(account.stored) || account.miss == Some(Miss::Unreadable) => StoreMiss::Unused,
                () if is_much(stored_in(&self.history.prefixes)) => StoreMiss::Evicted,
                () if tokens.iter().any(|token| is_media(*token)) => StoreMiss::Media,
                () if self.history.is_store_foreign => StoreMiss::OtherServer,
                () => StoreMiss::Absent,
            });
        }
        account
    }

    /// Whether the store has entries, and none that this server can use.
    pub fn note_store_is_foreign(&mut self, is_foreign: bool) {
        self.history.is_store_foreign = is_foreign;
    }
}
