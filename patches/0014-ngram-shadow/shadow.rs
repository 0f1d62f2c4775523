//! Scores one sequence's n-gram guesses against the tokens that really came.

#[derive(Debug, Default)]
pub struct Shadow {
    guess: Vec<i32>,
    /// The position of the guess's first token.
    guessed_at: usize,
    streak: usize,
}

impl Shadow {
    /// The correct tokens in a row so far.
    pub fn streak(&self) -> usize {
        self.streak
    }

    /// Scores the last guess, now that the sequence is `earlier` and then `last`.
    pub fn score(&mut self, earlier: &[i32], last: i32) {
        let guess = std::mem::take(&mut self.guess);
        // After a context shift the positions no longer line up.
        let came = earlier.get(self.guessed_at..).map(|came| came.iter().chain([&last]));
        let pairs: Vec<_> = came.into_iter().flatten().zip(&guess).collect();
        let is_right = !pairs.is_empty() && pairs.iter().all(|(came, guessed)| came == guessed);
        self.streak = if is_right { self.streak + pairs.len() } else { 0 };
        self.guessed_at = earlier.len() + 1;
    }

    /// Notes a guess at the tokens after those that were last scored. Of several drafters, the first with one counts.
    pub fn note(&mut self, guess: &[i32]) -> bool {
        let counts = self.guess.is_empty();
        if counts {
            self.guess = guess.to_vec();
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn no_guess_and_a_shifted_context_end_the_streak() {
        for (guess, earlier) in [(&[][..], &[1, 2, 3][..]), (&[4], &[1])] {
            let mut shadow = Shadow::default();
            shadow.score(&[1], 2);
            shadow.note(&[3]);
            shadow.score(&[1, 2], 3);
            assert_eq!(shadow.streak(), 1);
            shadow.note(guess);
            shadow.score(earlier, 4);
            assert_eq!(shadow.streak(), 0);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_streak_counts_the_checked_tokens_since_the_last_miss(rounds in prop::collection::vec((1..9usize, 1..9usize, 0..30usize), 1..40)) {
            let (mut shadow, mut length, mut expected) = (Shadow::default(), 5, 0);
            let text: Vec<i32> = (0..400).collect();
            shadow.score(&text[..length - 1], text[length - 1]);
            for (guessed, produced, wrong_at) in rounds {
                let guess: Vec<_> = (0..guessed).map(|index| if index == wrong_at { -1 } else { text[length + index] }).collect();
                shadow.note(&guess);
                length += produced;
                shadow.score(&text[..length - 1], text[length - 1]);
                expected = if wrong_at < guessed.min(produced) { 0 } else { expected + guessed.min(produced) };
                prop_assert_eq!(shadow.streak(), expected);
            }
        }
    }
}
