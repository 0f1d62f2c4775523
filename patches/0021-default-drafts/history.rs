//! One sequence's tokens, indexed so that earlier occurrences of its last tokens are found in bounded time.

/// The lengths of the n-grams that are indexed. The long ones find a passage among many that end alike.
const ORDERS: [usize; 4] = [1, 2, 4, 12];
/// How many of an n-gram's latest occurrences are looked at.
const OCCURRENCES: usize = 8;
/// A match is followed back no further than this.
const LONGEST_MATCH: usize = 32;
const FEWEST_BUCKETS: usize = 256;
/// Room for a draft's tokens after the real ones.
const DRAFT_CAPACITY: usize = 32;

/// A hash chain for each order. A link is the position that follows an n-gram, so 0 can end a chain.
type Links = [u32; ORDERS.len()];

#[derive(Default)]
pub struct History {
    /// The real tokens, then any that are only supposed.
    tokens: Vec<i32>,
    /// For each real token, the chains' next links.
    earlier: Vec<Links>,
    /// The chains' heads.
    buckets: Vec<Links>,
}

impl History {
    pub fn new(tokens: &[i32]) -> Self {
        let buckets = ((tokens.len() + 1).next_power_of_two() / 2).max(FEWEST_BUCKETS);
        let mut history = Self {
            tokens: Vec::with_capacity(2 * buckets + DRAFT_CAPACITY),
            earlier: Vec::with_capacity(2 * buckets),
            buckets: vec![Links::default(); buckets],
        };
        tokens.iter().for_each(|token| history.push(*token));
        history
    }

    pub fn tokens(&self) -> &[i32] {
        &self.tokens
    }

    pub fn push(&mut self, token: i32) {
        if self.earlier.len() == 2 * self.buckets.len() {
            *self = Self::new(&self.tokens);
        }
        let (position, mut links) = (self.tokens.len() as u32, Links::default());
        for (chain, bucket) in self.buckets_of_end().into_iter().enumerate() {
            if let Some(bucket) = bucket {
                links[chain] = std::mem::replace(&mut self.buckets[bucket][chain], position);
            }
        }
        self.earlier.push(links);
        self.tokens.push(token);
    }

    /// Adds a token that look-ups start from and never find, until [`Self::forget_supposed`].
    pub fn suppose(&mut self, token: i32) {
        self.tokens.push(token);
    }

    pub fn forget_supposed(&mut self) {
        self.tokens.truncate(self.earlier.len());
    }

    /// The bucket of the last n-gram of each order, if the sequence is that long.
    fn buckets_of_end(&self) -> [Option<usize>; ORDERS.len()] {
        let (mut hash, mut hashed) = (0u64, 0);
        ORDERS.map(|order| {
            let start = self.tokens.len().checked_sub(order)?;
            for token in &self.tokens[start..self.tokens.len() - hashed] {
                hash = (hash.rotate_left(23) ^ *token as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
            hashed = order;
            Some((hash >> 32) as usize & (self.buckets.len() - 1))
        })
    }

    /// Positions that may follow the same tokens as the sequence ends in. [`Self::match_length`] tells which do.
    pub fn occurrences(&self) -> impl Iterator<Item = usize> {
        self.buckets_of_end().into_iter().enumerate().flat_map(move |(chain, bucket)| {
            let head = bucket.map(|bucket| self.buckets[bucket][chain] as usize);
            std::iter::successors(head, move |position| Some(self.earlier.get(*position)?[chain] as usize))
                .take_while(|position| *position != 0)
                .take(OCCURRENCES)
        })
    }

    /// How many of the tokens before `position` equal the sequence's last ones.
    pub fn match_length(&self, position: usize) -> usize {
        let pairs = self.tokens[..position].iter().rev().zip(self.tokens.iter().rev());
        pairs.take(LONGEST_MATCH).take_while(|(then, now)| then == now).count()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn it_stays_under_64_bytes_a_token_and_its_look_ups_stay_short() {
        for token_at in [|_| 7, |position| position * position % 49_152] {
            let mut history = History::default();
            for position in 0..140_000i64 {
                history.push(token_at(position) as i32);
                let bytes = 4 * history.tokens.capacity()
                    + size_of::<Links>() * (history.earlier.capacity() + history.buckets.capacity());
                assert!(position < 256 || bytes < 64 * position as usize, "{bytes} bytes for {position} tokens");
            }
            assert!((1..=ORDERS.len() * OCCURRENCES).contains(&history.occurrences().count()));
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_repeated_passage_is_found_among_short_matches(text in prop::collection::vec(0..3i32, 40..900), from: prop::sample::Index) {
            let start = from.index(text.len() - 20);
            let mut history = History::default();
            text.iter().for_each(|token| history.push(*token));
            text[start..start + 12].iter().for_each(|token| history.suppose(*token));
            prop_assert!(history.occurrences().any(|position| history.match_length(position) >= 12));
            history.forget_supposed();
            prop_assert_eq!(history.tokens(), &text);
        }
    }
}
