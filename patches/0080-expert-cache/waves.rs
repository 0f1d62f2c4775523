//! Leads a group of matmuls through its experts in waves: those in memory at once, and the others as they arrive.

use std::collections::VecDeque;

use super::store::Store;

/// New reads start only between waves, so a wave must not outlast those that are under way.
const MOST_IN_WAVE: usize = 32;

/// The store, with what it holds for the matmuls that come next.
pub struct Reading {
    pub store: Store,
    held_ahead: Vec<usize>,
}

impl Reading {
    pub fn new(store: Store) -> Self {
        Self { store, held_ahead: Vec::new() }
    }
}

pub struct Waves<'a> {
    reading: &'a mut Reading,
    stacks: &'a [usize],
    /// The experts that lack a slot for one of their matrices.
    waiting: VecDeque<usize>,
    /// Those whose matrices are all held, though some may be on their way.
    fetched: Vec<usize>,
    current: Vec<usize>,
    /// Matrices of later matmuls, in the order of their use.
    ahead: VecDeque<usize>,
    failure: Option<String>,
}

impl<'a> Waves<'a> {
    /// `uses` has each expert that the batch chose, and how many of its `tokens` did.
    pub fn new(reading: &'a mut Reading, stacks: &'a [usize], uses: &[(usize, usize)], tokens: usize) -> Self {
        let store = &mut reading.store;
        store.take_in_chunks();
        reading.held_ahead.drain(..).for_each(|matrix| store.release(matrix));
        let weight = stacks.iter().fold(0.0, |_, _| store.start_batch(tokens));
        let (mut waiting, mut fetched) = (VecDeque::new(), Vec::new());
        for &(expert, count) in uses {
            let mut has_all = true;
            for stack in stacks {
                let matrix = store.matrix(*stack, expert);
                has_all &= store.hold(matrix);
                store.add_use(matrix, weight * count as f64);
            }
            if has_all { fetched.push(expert) } else { waiting.push_back(expert) }
        }
        let ahead = later_matrices(store, stacks, uses);
        Self { reading, stacks, waiting, fetched, current: Vec::new(), ahead, failure: None }
    }

    /// Ends the last wave, and waits until there is another. It is empty only if no expert is left.
    pub fn next(&mut self) -> &[usize] {
        self.finish_current();
        loop {
            self.reading.store.take_in_chunks();
            self.fetch_more();
            let (store, stacks) = (&self.reading.store, self.stacks);
            let is_ready = |expert: usize| stacks.iter().all(|stack| store.has_arrived(store.matrix(*stack, expert)));
            self.current.extend(self.fetched.iter().filter(|expert| is_ready(**expert)));
            // Using those that were just read makes room for more reads.
            self.current.sort_by_key(|expert| !store.is_new(store.matrix(stacks[0], *expert)));
            self.current.truncate(if self.waiting.is_empty() && self.ahead.is_empty() {
                usize::MAX
            } else {
                MOST_IN_WAVE
            });
            self.fetched.retain(|expert| !self.current.contains(expert));
            if !self.current.is_empty() || self.is_last() {
                self.current.sort_unstable();
                return &self.current;
            }
            if !self.reading.store.wait_for_a_chunk() {
                self.make_room_for_first();
            }
        }
    }

    /// Whether the current wave leaves no expert.
    pub fn is_last(&self) -> bool {
        self.waiting.is_empty() && self.fetched.is_empty()
    }

    /// Fails if a matrix that was multiplied could not be read.
    pub fn end(mut self) -> Result<(), String> {
        self.finish_current();
        self.fetch_more();
        self.failure.map_or(Ok(()), Err)
    }

    fn finish_current(&mut self) {
        let store = &mut self.reading.store;
        for expert in self.current.drain(..) {
            for stack in self.stacks {
                self.failure = store.finish(store.matrix(*stack, expert)).err().or(self.failure.take());
            }
        }
    }

    fn fetch_more(&mut self) {
        let Reading { store, held_ahead } = self.reading;
        while let Some(&expert) = self.waiting.front() {
            if !self.stacks.iter().all(|stack| store.fetch(store.matrix(*stack, expert))) {
                return;
            }
            self.fetched.extend(self.waiting.pop_front());
        }
        while self.ahead.front().is_some_and(|matrix| store.fetch(*matrix)) {
            held_ahead.extend(self.ahead.pop_front());
        }
    }

    /// In a tiny cache, experts that have only some of their matrices can hold every slot.
    fn make_room_for_first(&mut self) {
        let store = &mut self.reading.store;
        for expert in self.waiting.iter().skip(1) {
            self.stacks.iter().for_each(|stack| store.release(store.matrix(*stack, *expert)));
        }
        let has_room = self.stacks.iter().all(|stack| store.fetch(store.matrix(*stack, self.waiting[0])));
        assert!(has_room, "there is no memory for one expert");
    }
}

/// The same experts in the rest of this layer. A batch that uses nearly all experts will also use the next layer's.
fn later_matrices(store: &Store, stacks: &[usize], uses: &[(usize, usize)]) -> VecDeque<usize> {
    let (all, last) = (&store.stacks, *stacks.iter().max().expect("a group has a member"));
    let of_layer = |layer: usize| (last + 1..all.len()).take_while(move |at| all[*at].layer <= layer);
    let (layer, is_wide) = (all[last].layer, 10 * uses.len() >= 9 * all[last].experts);
    let mut later: VecDeque<_> =
        of_layer(layer).flat_map(|stack| uses.iter().map(move |(expert, _)| store.matrix(stack, *expert))).collect();
    let next: Vec<_> = of_layer(layer + 1).filter(|stack| is_wide && all[*stack].layer > layer).collect();
    // The last stack is the down projection, which is multiplied after the others.
    if let Some((_, first @ [leader, ..])) = next.split_last() {
        later
            .extend((0..all[*leader].experts).flat_map(|expert| first.iter().map(move |it| store.matrix(*it, expert))));
    }
    later
}
