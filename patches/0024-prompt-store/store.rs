//! The entries of one identity, in a folder that other servers may use too.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use super::entry::{self, Unreadable};
use super::folder::{Folder, name_of, prefix_of};
use crate::serving::{Change, Item, Key, PromptStore, StoredState};

/// Some file systems keep times no finer than this, so a folder that changed more recently may change again unseen.
const TIME_GRAIN: Duration = Duration::from_secs(2);
/// An entry is dated this much earlier for each token up to its end, so that a prompt's last entries go before its first.
const AGE_PER_TOKEN: Duration = Duration::from_nanos(100);

pub enum Problem {
    Damaged(PathBuf),
    /// The tokens up to the entry's end, and the cause.
    NotWritten(usize, io::Error),
}

#[derive(Default)]
struct Listing {
    /// Every file that has been looked at, with its key if it is of use.
    seen: HashMap<String, Option<Key>>,
    /// The folder's date when it was last listed, if no later change could have the same.
    listed: Option<SystemTime>,
    /// Whether the folder then had entries, and none of this identity.
    is_foreign: bool,
}

pub struct Store {
    folder: Folder,
    identity: Key,
    listing: Mutex<Listing>,
    report: fn(Problem),
}

impl Store {
    pub fn open(folder: Folder, identity: Key, report: fn(Problem)) -> io::Result<Self> {
        folder.create()?;
        folder.make_space(0);
        Ok(Self { folder, identity, listing: Mutex::default(), report })
    }

    fn listing(&self) -> MutexGuard<'_, Listing> {
        self.listing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Reads a file with `read`, and removes it if it is damaged.
    fn checked<R>(&self, name: &str, read: impl FnOnce(&File) -> Result<R, Unreadable>) -> Option<R> {
        let path = self.folder.path.join(name);
        let result = File::open(&path).map_err(|_| Unreadable::Absent).and_then(|file| read(&file));
        if matches!(result, Err(Unreadable::Damaged)) {
            self.folder.remove(name);
            (self.report)(Problem::Damaged(path));
        }
        result.ok()
    }

    fn add(&self, item: &Item, state: &StoredState, date: SystemTime) -> io::Result<()> {
        let name = name_of(self.identity, item.key());
        self.folder.add(&name, date, |file| entry::write(file, self.identity, item, state))
    }

    /// A prompt whose later blocks would push its own first ones out gains nothing from them.
    fn fits(&self, item: &Item, state: &StoredState) -> bool {
        let cells = state.sections.iter().map(|section| section.len() as u64).sum::<u64>();
        let earlier = if item.is_checkpoint { 0 } else { cells * item.start as u64 / item.tokens.len().max(1) as u64 };
        earlier + entry::size(item, state) <= self.folder.most_bytes
    }
}

impl PromptStore for Store {
    fn changes(&self) -> (Vec<Item>, Vec<Key>) {
        let (mut listing, changed) = (self.listing(), self.folder.changed_at());
        if changed.is_some() && changed == listing.listed {
            return Default::default();
        }
        listing.listed = changed.filter(|time| time.elapsed().is_ok_and(|age| age > TIME_GRAIN));
        let prefix = prefix_of(self.identity);
        let (names, others): (HashSet<_>, _) = self.folder.entries().partition(|name| name.starts_with(&prefix));
        listing.is_foreign = names.is_empty() && !others.is_empty();
        let gone = listing.seen.extract_if(|name, _| !names.contains(name)).filter_map(|(_, key)| key).collect();
        let mut added = Vec::new();
        for name in names {
            listing.seen.entry(name).or_insert_with_key(|name| {
                let head = self.checked(name, |file| entry::read_head(file))?;
                let key = head.item.key();
                (head.identity == self.identity && *name == name_of(self.identity, key))
                    .then(|| added.push(head.item))?;
                Some(key)
            });
        }
        (added, gone)
    }

    fn is_foreign(&self) -> bool {
        self.listing().is_foreign
    }

    fn read(&self, key: Key, load: &dyn Fn(StoredState) -> bool) -> bool {
        let name = name_of(self.identity, key);
        let is_loaded = self.checked(&name, |file| {
            let bytes = entry::map(file)?;
            let (head, state) = entry::parse(&bytes)?;
            Ok(head.identity == self.identity && head.item.key() == key && load(state))
        });
        if is_loaded.is_none() {
            // The entry may be written again before the folder is next listed.
            self.listing().seen.remove(&name);
        }
        is_loaded == Some(true)
    }

    fn apply(&self, changes: &[Change]) {
        let now = SystemTime::now();
        let date_of = |item: &Item| now - AGE_PER_TOKEN * item.end() as u32;
        let size = |change: &Change| match change {
            Change::Add(item, state) if self.fits(item, state) => entry::size(item, state),
            _ => 0,
        };
        let added: u64 = changes.iter().map(size).sum();
        if added > 0 {
            self.folder.make_space(added);
        }
        for change in changes {
            match change {
                Change::Add(item, state) => {
                    let too_large =
                        || io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than GGML_LF_PROMPT_STORE_MB");
                    let written =
                        if self.fits(item, state) { self.add(item, state, date_of(item)) } else { Err(too_large()) };
                    // The entries that follow would be of no use without this one.
                    if let Err(error) = written {
                        (self.report)(Problem::NotWritten(item.end(), error));
                        break;
                    }
                }
                Change::Touch(item) => self.folder.touch(&name_of(self.identity, item.key()), date_of(item)),
                Change::Remove(key) => self.folder.remove(&name_of(self.identity, *key)),
            }
        }
        // Another server may have written at the same time.
        if added > 0 {
            self.folder.make_space(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    const STATE: StoredState = StoredState { positions: [0, 0], sections: [&[7; 9000], &[], &[]] };

    fn open(path: &Path, most_bytes: u64, identity: u8) -> Store {
        Store::open(Folder { path: path.to_owned(), most_bytes }, Key([identity; 16]), |_| ()).unwrap()
    }

    fn first_block(token: i32) -> Item {
        Item { parent: Key::default(), start: 0, tokens: vec![token; 128], is_checkpoint: false }
    }

    fn has(store: &Store, item: &Item) -> bool {
        store.read(item.key(), &|state| state == STATE)
    }

    #[test]
    fn a_second_server_sees_what_comes_and_goes_of_its_own_identity_only() {
        let folder = tempfile::tempdir().unwrap();
        let ([writer, reader, other], item) = ([1, 1, 2].map(|id| open(folder.path(), u64::MAX, id)), first_block(1));
        assert_eq!(reader.changes(), Default::default());
        writer.apply(&[Change::Add(item.clone(), STATE)]);
        assert_eq!([reader.changes(), other.changes()], [(vec![item.clone()], vec![]), Default::default()]);
        assert!(has(&reader, &item) && !has(&other, &item));
        assert!(!reader.is_foreign() && other.is_foreign());
        writer.apply(&[Change::Remove(item.key())]);
        assert_eq!(reader.changes(), (vec![], vec![item.key()]));
    }

    #[test]
    fn the_least_recently_used_go_with_those_of_the_first_format_and_no_file_of_anothers() {
        let folder = tempfile::tempdir().unwrap();
        let theirs = ["notes.lfps", "00000000-0000000000000000.lfps.bak"].map(|name| folder.path().join(name));
        theirs.iter().for_each(|path| fs::write(path, [0; 50_000]).unwrap());
        let ours = ["00000000-0000000000000000.00000001.lfps-part", "00000000-0000000000000000.lfps"];
        let ours = ours.map(|name| folder.path().join(name));
        ours.iter().for_each(|path| fs::write(path, [0; 9000]).unwrap());
        File::options().write(true).open(&ours[1]).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let (store, items) = (open(folder.path(), 25_000, 1), [1, 2, 3].map(first_block));
        let add = |at: usize| Change::Add(items[at].clone(), STATE);
        for change in [add(0), add(1), Change::Touch(items[0].clone()), add(2)] {
            store.apply(&[change]);
        }
        assert_eq!(items.each_ref().map(|item| has(&store, item)), [true, false, true]);
        assert!(theirs.iter().all(|path| path.exists()) && !ours.iter().any(|path| path.exists()));
    }

    #[test]
    fn a_prompt_that_is_larger_than_the_store_keeps_its_first_blocks() {
        let folder = tempfile::tempdir().unwrap();
        let (store, items) =
            (open(folder.path(), 25_000, 1), [0, 1, 2, 3].map(|at| Item { start: 128 * at, ..first_block(at as i32) }));
        store.apply(&items.clone().map(|item| Change::Add(item, STATE)));
        assert_eq!(items.each_ref().map(|item| has(&store, item)), [true, true, false, false]);
    }

    #[test]
    fn a_damaged_entry_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let (store, item) = (open(folder.path(), u64::MAX, 1), first_block(1));
        store.apply(&[Change::Add(item.clone(), STATE)]);
        let path = folder.path().join(name_of(Key([1; 16]), item.key()));
        File::options().write(true).open(&path).unwrap().set_len(5000).unwrap();
        assert!(!has(&store, &item) && !path.exists());
    }

    #[test]
    #[ignore = "a timing: cargo test --release -p ggml-lf -- --ignored ten_thousand --nocapture"]
    fn ten_thousand_entries() {
        let folder = tempfile::tempdir().unwrap();
        let (store, empty) = (open(folder.path(), u64::MAX, 1), StoredState { positions: [0; 2], sections: [&[]; 3] });
        store.apply(&(0..10_000).map(|token| Change::Add(first_block(token), empty)).collect::<Vec<_>>());
        for (when, pause, count) in
            [("first", 0, 10_000), ("just after a change", 0, 0), ("settling", 3, 0), ("later", 0, 0)]
        {
            std::thread::sleep(Duration::from_secs(pause));
            let start = std::time::Instant::now();
            assert_eq!(store.changes().0.len(), count);
            println!("{when}: {:?}", start.elapsed());
        }
    }
}
