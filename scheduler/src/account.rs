//! Where a request's prompt came from, and why no more of it was reused.

use std::fmt;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Account {
    pub from_slot: usize,
    pub from_other_slot: usize,
    pub from_ram: usize,
    pub from_store: usize,
    /// How many of the tokens from its slot were read while the server was idle.
    pub read_ahead: usize,
    /// How many of its leading tokens some earlier prompt of its scope had.
    pub known: usize,
    /// Whether that earlier prompt went on differently.
    pub diverged: bool,
    /// Why clearly fewer tokens were reused than were known.
    pub miss: Option<Miss>,
    /// Why the store gave nothing of a long prompt that was mostly read.
    pub store_miss: Option<StoreMiss>,
    /// How many of its leading tokens the store has.
    pub stored: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Miss {
    Unwanted,
    Unreadable,
    NoSpace,
    Evicted,
    NoCheckpoint,
    NotWorthCopying,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoreMiss {
    Absent,
    OtherServer,
    Media,
    Evicted,
    /// It has more of the prompt, and the request's [`Miss`] says why that was not used.
    Unused,
}

impl Miss {
    /// For programs, in the order of the variants.
    pub const NAMES: [&str; 6] =
        ["unwanted", "unreadable", "no_space", "evicted", "no_checkpoint", "not_worth_copying"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl StoreMiss {
    /// For programs, in the order of the variants.
    pub const NAMES: [&str; 5] = ["absent", "other_server", "media", "evicted", "unused"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl Account {
    pub fn reused(&self) -> usize {
        self.from_slot + self.from_other_slot + self.from_ram + self.from_store
    }

    /// The same account, given that the base reused `cached` tokens. It finds more in the slot by shifting cells, and
    /// uses none for a request that ends before its first step.
    pub fn with_cached(self, cached: usize) -> Self {
        match cached.checked_sub(self.reused() - self.from_slot) {
            Some(from_slot) => Self { from_slot, read_ahead: self.read_ahead.min(from_slot), ..self },
            None => Self { from_slot: cached, ..Self::default() },
        }
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { from_slot, from_other_slot, from_ram, from_store, read_ahead, known, stored, .. } = self;
        write!(f, "{from_slot} tokens from its slot")?;
        if *read_ahead > 0 {
            write!(f, " ({read_ahead} read ahead)")?;
        }
        write!(f, ", {from_other_slot} from another, {from_ram} from RAM, {from_store} from the store")?;
        if self.diverged {
            write!(f, "; it leaves a known prompt after token {known}")?;
        }
        let mut but = |why: &str| write!(f, "; {known} tokens were known, but {why}");
        match self.miss {
            None => Ok(()),
            Some(Miss::Unwanted) => but("the request has cache_prompt off or invokes an adapter"),
            Some(Miss::Unreadable) => but("a saved state could not be loaded"),
            Some(Miss::NoSpace) => but("the context had no space to load them (-c)"),
            Some(Miss::Evicted) => but("they had been evicted (--cache-ram)"),
            Some(Miss::NoCheckpoint) => but("this model resumes only from a checkpoint, and had no later one"),
            Some(Miss::NotWorthCopying) => but("reading the rest was quicker than copying them"),
        }?;
        match self.store_miss {
            None => Ok(()),
            Some(StoreMiss::Absent) => {
                write!(f, "; the store has {stored} of its tokens for this key, salt and adapter")
            }
            Some(StoreMiss::OtherServer) => write!(f, "; the store's entries are of another model, build or options"),
            Some(StoreMiss::Media) => write!(f, "; the store keeps no prompt that has an image or a sound"),
            Some(StoreMiss::Evicted) => write!(f, "; the store has dropped it (GGML_LF_PROMPT_STORE_MB)"),
            Some(StoreMiss::Unused) => write!(f, "; the store has {stored} of its tokens"),
        }
    }
}
