//! The threads that run one op together, and the work buffer that they share.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Two cache lines, since CPUs fetch lines in pairs.
const ALIGN: usize = 128;

/// One thread's view of the team.
pub struct Team<'a> {
    pub index: usize,
    pub size: usize,
    pub work: *mut u8,
    pub barrier: &'a dyn Fn(),
}

/// Cuts aligned parts from the work buffer. Run from a null pointer, it only adds up their sizes.
pub(crate) struct Carver {
    start: *mut u8,
    used: usize,
}

impl Carver {
    pub fn new(work: *mut u8) -> Self {
        Self { start: work.wrapping_add(work.addr().wrapping_neg() % ALIGN), used: 0 }
    }

    /// The bytes that `carve` needs of a buffer with any alignment.
    pub fn measure<T>(carve: impl FnOnce(&mut Self) -> T) -> usize {
        let mut carver = Self::new(std::ptr::null_mut());
        carve(&mut carver);
        carver.used + ALIGN
    }

    pub fn take<T>(&mut self, count: usize) -> *mut T {
        let part = self.start.wrapping_add(self.used).cast();
        self.used += (count * size_of::<T>()).next_multiple_of(ALIGN);
        part
    }

    /// Carves one set of parts for each of `threads`, and returns that of thread `index`.
    pub fn per_thread<T>(&mut self, index: usize, threads: usize, carve: impl Fn(&mut Self) -> T) -> T {
        let each = Self::measure(&carve) - ALIGN;
        let all: *mut u8 = self.take(each * threads);
        carve(&mut Self { start: all.wrapping_add(each * index), used: 0 })
    }
}

#[repr(align(128))]
struct Cursor(AtomicUsize);

/// Hands out item numbers. A thread works through its own run of neighbouring items, which keeps its reads in one
/// stream, and then helps the others.
pub(crate) struct Queue {
    /// How many items of each thread's run are taken.
    cursors: *mut Cursor,
}

impl Queue {
    pub fn carve(carver: &mut Carver, threads: usize) -> Self {
        Self { cursors: carver.take(threads) }
    }

    /// Waits for the team.
    ///
    /// # Safety
    /// The queue was carved from the team's buffer, and every thread of the team calls this.
    pub unsafe fn open(&self, team: &Team<'_>) {
        self.cursors.add(team.index).write(Cursor(AtomicUsize::new(0)));
        (team.barrier)();
    }

    /// This thread's part of `0..count`.
    ///
    /// # Safety
    /// The queue is open, and every thread gives the same count.
    pub unsafe fn items(&self, count: usize, team: &Team<'_>) -> impl Iterator<Item = usize> {
        (team.index..team.size).chain(0..team.index).flat_map(move |owner| {
            let (cursor, run) = (&(*self.cursors.add(owner)).0, share(count, owner, team.size));
            std::iter::from_fn(move || {
                // A plain read first leaves a finished thread's cache line shared.
                let taken =
                    (cursor.load(Ordering::Relaxed) < run.len()).then(|| cursor.fetch_add(1, Ordering::Relaxed));
                Some(run.start + taken?).filter(|item| *item < run.end)
            })
        })
    }
}

fn share(count: usize, thread: usize, threads: usize) -> Range<usize> {
    count * thread / threads..count * (thread + 1) / threads
}

impl Team<'_> {
    /// This thread's even part of `0..count`, for work that is too small to repay a queue.
    pub fn share(&self, count: usize) -> Range<usize> {
        share(count, self.index, self.size)
    }
}

/// Runs the queue on a clock of its own, with every other thread at half speed. It counts each thread's work, and returns
/// the share of the time to the last thread's end for which the team was busy.
#[cfg(test)]
pub(crate) fn busy_share(costs: &[usize], threads: usize) -> f64 {
    let mut room = vec![0; Carver::measure(|carver| Queue::carve(carver, threads))];
    let queue = Queue::carve(&mut Carver::new(room.as_mut_ptr()), threads);
    let team = |index| Team { index, size: threads, work: std::ptr::null_mut(), barrier: &|| () };
    let teams: Vec<_> = (0..threads).map(team).collect();
    // SAFETY: the queue has its room, and zeros are open cursors.
    let mut takers: Vec<_> = teams.iter().map(|team| unsafe { queue.items(costs.len(), team) }).collect();
    let (mut work, slowness) = (vec![0; threads], |thread: usize| 1 + thread % 2);
    loop {
        let free = (0..threads).min_by_key(|thread| work[*thread] * slowness(*thread)).unwrap();
        let Some(item) = takers[free].next() else { break };
        work[free] += costs[item];
    }
    assert_eq!(work.iter().sum::<usize>(), costs.iter().sum());
    let times = (0..threads).map(|thread| work[thread] * slowness(thread));
    times.clone().sum::<usize>() as f64 / (threads * times.max().unwrap()) as f64
}
