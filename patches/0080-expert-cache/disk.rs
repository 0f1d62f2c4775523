//! Threads that read matrices from a model's files and pack them, so that several reads are under way at once.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use memmap2::MmapMut;

use super::slots::Slot;
use crate::cpu::packed::Packer;
use crate::os;

const READERS: usize = 8;
/// Direct reads must start and end on the disk's blocks, and no disk has larger ones.
const BLOCK: usize = 4096;
/// A larger matrix is read in chunks of about this size, by several threads.
pub const CHUNK_BYTES: usize = 1 << 20;

pub struct ModelFile {
    name: PathBuf,
    length: u64,
    /// One for each reader, since Windows runs a handle's reads one after another.
    handles: Vec<File>,
    is_direct: bool,
}

impl ModelFile {
    /// Reads pass by the system's cache where the file system allows it, since that would hold the experts a second time.
    pub fn open(path: &std::path::Path, tries_direct: bool) -> io::Result<Self> {
        let open = |is_direct| -> io::Result<Self> {
            let handles: Vec<_> = (0..READERS).map(|_| os::open_to_read(path, is_direct)).collect::<Result<_, _>>()?;
            os::read_at(&handles[0], &mut MmapMut::map_anon(BLOCK)?, 0)?;
            let name = path.canonicalize().unwrap_or_else(|_| path.to_owned());
            Ok(Self { name, length: handles[0].metadata()?.len(), handles, is_direct })
        };
        open(tries_direct).or_else(|_| open(false))
    }

    fn blame(&self, error: io::Error) -> String {
        format!("cannot read experts from {}: {error}", self.name.display())
    }

    pub fn check_length(&self) -> Result<(), String> {
        let length = self.handles[0].metadata().map_err(|error| self.blame(error))?.len();
        let changed = || io::Error::other(format!("it had {} bytes when it was loaded, and has {length}", self.length));
        if length == self.length { Ok(()) } else { Err(self.blame(changed())) }
    }

    fn read<'a>(&self, reader: usize, offset: u64, bytes: usize, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let (file, skipped) = (&self.handles[reader], (offset % BLOCK as u64) as usize);
        let (start, blocks) = (offset - skipped as u64, &mut buffer[..(skipped + bytes).next_multiple_of(BLOCK)]);
        let mut done = 0;
        while done < skipped + bytes {
            match os::read_at(file, &mut blocks[done..], start + done as u64) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if !self.is_direct {
            os::drop_from_file_cache(file, start, done);
        }
        Ok(&blocks[skipped..][..bytes])
    }
}

/// Whole groups of rows of one matrix.
pub struct Chunk {
    pub matrix: usize,
    pub file: Arc<ModelFile>,
    pub offset: u64,
    pub bytes: usize,
    /// Nobody else touches these bytes until the chunk is reported as done. A read that is only timed has none.
    pub to: Option<Slot>,
    pub packer: Option<Packer>,
}

impl Chunk {
    fn load(&self, reader: usize, buffer: &mut Option<MmapMut>) -> io::Result<()> {
        let capacity = self.bytes.max(CHUNK_BYTES) + 2 * BLOCK;
        let buffer = match buffer {
            Some(buffer) if buffer.len() >= capacity => buffer,
            _ => buffer.insert(MmapMut::map_anon(capacity)?),
        };
        let rows = self.file.read(reader, self.offset, self.bytes, buffer);
        let Some(slot) = self.to else { return rows.map(drop) };
        // SAFETY: the chunk's owner has set these bytes aside for it.
        let to = unsafe { std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(slot), self.bytes) };
        // The graph goes on after a failure, and zeros keep NaNs out of it.
        let rows = rows.inspect_err(|_| to.fill(0))?;
        match self.packer {
            Some(packer) => packer.pack(rows, to),
            None => to.copy_from_slice(rows),
        }
        Ok(())
    }
}

/// The matrix of a chunk, and what went wrong with it.
pub type Done = (usize, Result<(), String>);

/// `None` once the readers are to end.
type Queue = (Mutex<Option<VecDeque<Chunk>>>, Condvar);

pub struct Disk {
    queue: Arc<Queue>,
    done: Receiver<Done>,
    readers: Vec<JoinHandle<()>>,
    under_way: usize,
}

impl Disk {
    pub fn start() -> io::Result<Self> {
        let (sender, done) = channel();
        let queue = Arc::new((Mutex::new(Some(VecDeque::new())), Condvar::new()));
        let mut disk = Self { queue, done, readers: Vec::new(), under_way: 0 };
        for reader in 0..READERS {
            let (queue, sender) = (Arc::clone(&disk.queue), sender.clone());
            disk.readers.push(os::spawn_quiet("expert reader", move || serve(reader, &queue, &sender))?);
        }
        Ok(disk)
    }

    /// Chunks are started in the order in which they come.
    pub fn read(&mut self, chunk: Chunk) {
        self.queue.0.lock().unwrap().get_or_insert_default().push_back(chunk);
        self.queue.1.notify_one();
        self.under_way += 1;
    }

    /// A chunk that has ended. With `waits`, there is none only if nothing is under way.
    pub fn next_done(&mut self, waits: bool) -> Option<Done> {
        let done = if waits && self.under_way > 0 { self.done.recv().ok() } else { self.done.try_recv().ok() };
        done.inspect(|_| self.under_way -= 1)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        *self.queue.0.lock().unwrap() = None;
        self.queue.1.notify_all();
        self.readers.drain(..).for_each(|reader| drop(reader.join()));
    }
}

fn serve(reader: usize, (chunks, arrived): &Queue, done: &Sender<Done>) {
    let is_idle = |chunks: &mut Option<VecDeque<Chunk>>| chunks.as_ref().is_some_and(VecDeque::is_empty);
    let next = || arrived.wait_while(chunks.lock().unwrap(), is_idle).unwrap().as_mut()?.pop_front();
    let mut buffer = None;
    while let Some(chunk) = next() {
        let outcome = chunk.load(reader, &mut buffer).map_err(|error| chunk.file.blame(error));
        let _ = done.send((chunk.matrix, outcome));
    }
}
