//! Sizes the pieces in which prompts are read while several clients are served, and says whose turn it is.

/// A step should take this long, which keeps a stream's pauses under half a second.
const STEP_SECONDS: f64 = 0.42;
/// On a slow model a step takes this many decode steps, or reading would crawl.
const DECODE_STEPS: f64 = 4.0;
/// With fewer rows than this, a step's time is mostly that of reading the weights.
const FEWEST_ROWS: usize = 16;
/// While prompts could fill a step, drafts get one in so many of its rows.
const ROWS_PER_DRAFT_ROW: usize = 64;
/// The piece that is read before any has been timed.
const FIRST_PIECE: usize = 32;
/// Each so many steps the oldest prompt goes first, so that short ones cannot starve it.
const OLDEST_EVERY: u64 = 4;
/// A reply that overtakes a prompt has the steps to itself for this share of the prompt's time, up to so many seconds.
const YIELDED_SHARE: f64 = 0.1;
const YIELDED_SECONDS: f64 = 3.0;
/// A batch is not interrupted if it will end within this time.
const INTERRUPT_SECONDS: f64 = 0.6;

/// A prompt that is being read.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Prompt {
    /// Requests are numbered as they arrive.
    pub request: i32,
    pub unread: usize,
    /// The tokens that were unread at first, and the seconds for which it has stood back since.
    pub size: usize,
    pub yielded: f64,
}

/// The replies that generate in a step.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub struct Replies {
    pub rows: usize,
    pub newest: i32,
    /// How long the newest has been generating.
    pub newest_seconds: f64,
}

#[derive(Debug, Default)]
pub struct Pacer {
    seconds_per_token: Option<f64>,
    decode_seconds: Option<f64>,
    steps: u64,
}

/// An estimate that rises at once and falls slowly, since a step that is too long costs more than one that is too short.
fn follow(estimate: &mut Option<f64>, measured: f64) {
    let old = estimate.unwrap_or(measured);
    *estimate = Some(old + if measured > old { 0.7 } else { 0.3 } * (measured.min(4.0 * old) - old));
}

/// The kernels work on whole tiles of rows. A small step takes small tiles: its fixed cost makes each token look slow,
/// so rounding down by much would keep it small for good.
fn whole_tiles(rows: usize) -> usize {
    let tile = match rows {
        ..64 => 4,
        64..128 => 8,
        _ => 16,
    };
    rows / tile * tile
}

impl Pacer {
    pub const fn new() -> Self {
        Self { seconds_per_token: None, decode_seconds: None, steps: 0 }
    }

    pub fn record(&mut self, rows: usize, prompt_tokens: usize, seconds: f64) {
        if prompt_tokens > 0 && rows >= FEWEST_ROWS {
            follow(&mut self.seconds_per_token, seconds / rows as f64);
        } else if prompt_tokens == 0 && rows <= 4 {
            follow(&mut self.decode_seconds, seconds);
        }
    }

    /// Whether a batch of `tokens` that has run for `elapsed` seconds would keep a newcomer waiting.
    pub fn is_worth_interrupting(&self, tokens: usize, elapsed: f64) -> bool {
        let left = self.seconds_per_token.map(|each| each * tokens as f64 - elapsed);
        tokens > 2 * FIRST_PIECE && left.is_none_or(|left| left > INTERRUPT_SECONDS)
    }

    /// The prompt tokens of a step that also has `rows` of replies.
    fn piece(&self, rows: usize) -> usize {
        let seconds = STEP_SECONDS.max(DECODE_STEPS * self.decode_seconds.unwrap_or(0.0));
        let fitting = self.seconds_per_token.map_or(FIRST_PIECE, |each| (seconds / each) as usize);
        whole_tiles(fitting).max(FEWEST_ROWS).saturating_sub(rows).max(FEWEST_ROWS / 2)
    }

    /// Whether a prompt stands back for a short reply that came after it.
    fn yields(&self, prompt: &Prompt, replies: Replies) -> bool {
        let allowed = YIELDED_SHARE * self.seconds_per_token.unwrap_or(0.0) * prompt.size as f64;
        let is_overtaken = replies.rows > 0 && replies.newest > prompt.request;
        is_overtaken && replies.newest_seconds < YIELDED_SECONDS && prompt.yielded < allowed
    }

    /// The longest draft for each reply, before any has drafted. A drafted row takes a prompt token's place in the step.
    pub fn draft_limit(&self, prompts: &[Prompt], replies: Replies) -> Option<usize> {
        let unread: usize = prompts.iter().filter(|it| !self.yields(it, replies)).map(|it| it.unread).sum();
        let piece = self.piece(replies.rows);
        let spare = piece.saturating_sub(unread).max(piece / ROWS_PER_DRAFT_ROW);
        spare.checked_div(replies.rows).filter(|_| unread > 0)
    }

    /// The tokens that each prompt may read in this step. Without replies, at least one prompt reads.
    pub fn share_out(&mut self, prompts: &[Prompt], replies: Replies) -> Vec<usize> {
        self.steps += 1;
        let mut order: Vec<_> = (0..prompts.len()).filter(|at| !self.yields(&prompts[*at], replies)).collect();
        let is_oldests_turn = self.steps.is_multiple_of(OLDEST_EVERY);
        // A prompt that ends in this step goes first in any case.
        let mut left = self.piece(replies.rows);
        order.sort_by_key(|at| {
            let Prompt { request, unread, .. } = prompts[*at];
            (if is_oldests_turn && unread > left / 2 { usize::MAX } else { unread }, request)
        });
        let mut shares = vec![0; prompts.len()];
        for at in order {
            shares[at] = prompts[at].unread.min(left);
            left -= shares[at];
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NONE: Replies = Replies { rows: 0, newest: -1, newest_seconds: 0.0 };
    const STREAM: Replies = Replies { rows: 1, newest: 0, newest_seconds: 60.0 };

    fn prompt(request: i32, unread: usize) -> Prompt {
        Prompt { request, unread, size: unread, yielded: 0.0 }
    }

    fn reading(tokens_per_second: f64) -> Pacer {
        let mut pacer = Pacer::new();
        pacer.record(512, 512, 512.0 / tokens_per_second);
        pacer
    }

    #[test]
    fn a_step_keeps_to_its_time_as_the_depth_slows_it() {
        let (mut pacer, mut read, mut longest) = (Pacer::new(), 0, 0.0f64);
        while read < 20_000 {
            let tokens = pacer.share_out(&[prompt(1, 20_000 - read)], STREAM)[0];
            let seconds = 0.03 + (tokens + 1) as f64 * (0.003 + read as f64 * 4e-7);
            pacer.record(tokens + 1, tokens, seconds);
            (read, longest) = (read + tokens, longest.max(seconds));
        }
        assert!((0.35..0.5).contains(&longest), "{longest}");
    }

    #[test]
    fn steps_grow_back_after_a_slow_moment_though_part_of_their_cost_is_fixed() {
        for fixed in [0.04, 0.08, 0.1] {
            let (mut pacer, mut seconds) = (reading(20.0), 0.0);
            for _ in 0..30 {
                let tokens = pacer.share_out(&[prompt(1, 9000)], STREAM)[0];
                seconds = fixed + (tokens + 1) as f64 * 0.009;
                pacer.record(tokens + 1, tokens, seconds);
            }
            assert!((0.34..=STEP_SECONDS).contains(&seconds), "{seconds} with {fixed}");
        }
    }

    #[test]
    fn drafts_get_the_rows_that_no_prompt_is_waiting_for() {
        let limit = |speed, unread, replies| reading(speed).draft_limit(&[prompt(1, unread)], replies);
        assert_eq!(limit(120.0, 2400, STREAM), Some(0));
        assert_eq!(limit(120.0, 10, Replies { rows: 2, ..STREAM }), Some(18));
        assert_eq!(limit(5000.0, 20_000, STREAM), Some(32));
        // The prompt stands back for this reply.
        assert_eq!(limit(120.0, 2400, Replies { rows: 1, newest: 2, newest_seconds: 1.0 }), None);
    }

    #[test]
    fn a_short_prompt_passes_a_long_one_which_then_stands_back_for_its_reply() {
        let mut pacer = reading(120.0);
        assert_eq!(pacer.share_out(&[prompt(1, 2400), prompt(2, 20)], NONE), [28, 20]);
        let reply = Replies { rows: 1, newest: 2, newest_seconds: 1.0 };
        assert_eq!(pacer.share_out(&[prompt(1, 2400)], reply), [0]);
        assert_eq!(pacer.share_out(&[Prompt { yielded: 2.1, ..prompt(1, 2400) }], reply), [47]);
        assert_eq!(pacer.share_out(&[prompt(1, 2400)], STREAM), [47]);
    }

    #[test]
    fn shorter_prompts_cannot_starve_a_long_one() {
        let mut pacer = reading(120.0);
        let read: usize = (2..42).map(|next| pacer.share_out(&[prompt(1, 9000), prompt(next, 500)], NONE)[0]).sum();
        assert_eq!(read, 10 * 48);
    }

    #[test]
    fn only_a_batch_with_long_to_go_is_interrupted() {
        let pacer = reading(120.0);
        assert!(pacer.is_worth_interrupting(512, 1.0) && Pacer::new().is_worth_interrupting(512, 9.0));
        assert!(!pacer.is_worth_interrupting(512, 4.0) && !reading(5000.0).is_worth_interrupting(512, 0.0));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn some_work_is_done_in_every_step(sizes in prop::collection::vec(1..5000usize, 1..9), speed in 0.1..1e5, rows in 0..40usize, steps in 0..4u64) {
            let prompts: Vec<_> = (0..).zip(&sizes).map(|(request, size)| prompt(request, *size)).collect();
            let shares = Pacer { steps, ..reading(speed) }.share_out(&prompts, Replies { rows, newest: 4, newest_seconds: 0.0 });
            prop_assert!(rows + shares.iter().sum::<usize>() > 0);
            prop_assert!(shares.iter().zip(&sizes).all(|(share, size)| share <= size));
        }
    }
}
