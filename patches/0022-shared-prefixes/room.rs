//! Who runs when the requests do not fit a unified cache together. The oldest always does, so every request ends.

/// Cells that a request must find spare before it starts or comes back, so that it is not stopped again at once.
const HEADROOM: usize = 32;

#[derive(Debug, Clone, Copy)]
pub struct Request {
    /// The cells that it needs to go on: one for a token, the rest of a prompt, or its whole state if that is swapped out.
    pub needed: usize,
    pub is_generating: bool,
    /// Whether it has cells that could be swapped out.
    pub is_resident: bool,
    /// Such a request does not run, but it may hold cells that the one that it waits for needs.
    pub waits_for_prefix: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Move an idle slot to the prompt cache, and ask again.
    EvictIdle,
    /// Move this request's cells to memory, and ask again.
    SwapOut(usize),
    /// Each request runs or waits, and so many cells are left for drafts.
    Run { runs: Vec<bool>, spare: usize },
}

/// `requests` are in the order of their claim, with those that wait for a prefix last.
pub fn next_step(free: usize, has_idle: bool, requests: &[Request]) -> Step {
    let (mut spare, mut runs) = (free, Vec::new());
    for (at, request) in requests.iter().enumerate() {
        if request.waits_for_prefix {
            runs.push(false);
            continue;
        }
        let headroom = if at == 0 || request.is_generating { 0 } else { HEADROOM };
        let fits = request.needed + headroom <= spare;
        if !fits && has_idle {
            return Step::EvictIdle;
        }
        let youngest = (1..requests.len()).rfind(|other| requests[*other].is_resident);
        if let Some(youngest) = youngest.filter(|_| !fits && at == 0) {
            return Step::SwapOut(youngest);
        }
        runs.push(fits || at == 0);
        spare -= if runs[at] { request.needed.min(spare) } else { 0 };
    }
    Step::Run { runs, spare }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn idle_slots_go_before_anyone_waits_and_a_small_request_passes_a_large_one() {
        let prompt = |needed| Request { needed, is_generating: false, is_resident: false, waits_for_prefix: false };
        let requests = [prompt(600), prompt(600), prompt(50)];
        assert_eq!(next_step(1024, true, &requests), Step::EvictIdle);
        assert_eq!(next_step(1024, false, &requests), Step::Run { runs: vec![true, false, true], spare: 374 });
    }

    #[test]
    fn a_request_that_waits_for_a_prefix_gives_its_cells_to_the_reader() {
        let reader = Request { needed: 700, is_generating: false, is_resident: false, waits_for_prefix: false };
        let waiter = Request { is_resident: true, waits_for_prefix: true, ..reader };
        assert_eq!(next_step(400, false, &[reader, waiter]), Step::SwapOut(1));
        assert_eq!(next_step(2000, true, &[reader, waiter]), Step::Run { runs: vec![true, false], spare: 1300 });
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn requests_that_fit_alone_all_end_and_never_overfill_the_cache(sizes in prop::collection::vec((1..500usize, 1..500usize), 1..8)) {
            const CELLS: usize = 1000;
            // For each request: its prompt, its final length, its tokens so far, and whether they are in the cache.
            let mut open: Vec<_> = sizes.iter().map(|(prompt, reply)| (*prompt, prompt + reply, 0, false)).collect();
            let mut swaps = 0;
            while !open.is_empty() {
                let used: usize = open.iter().filter(|it| it.3).map(|it| it.2).sum();
                prop_assert!(used <= CELLS);
                let request = |&(prompt, _, length, is_resident): &(usize, usize, usize, bool)| Request {
                    needed: prompt.max(length + 1) - if is_resident { length } else { 0 },
                    is_generating: is_resident && length >= prompt,
                    is_resident,
                    waits_for_prefix: false,
                };
                match next_step(CELLS - used, false, &open.iter().map(request).collect::<Vec<_>>()) {
                    Step::EvictIdle => prop_assert!(false),
                    Step::SwapOut(at) => (open[at].3, swaps) = (false, swaps + 1),
                    Step::Run { runs, .. } => {
                        prop_assert!(runs[0]);
                        for (it, _) in open.iter_mut().zip(runs).filter(|(_, runs)| *runs) {
                            (it.2, it.3) = (it.0.min(it.2 + 64).max(it.2 + 1), true);
                        }
                        open.retain(|it| it.2 < it.1);
                    }
                }
            }
            prop_assert!(swaps <= 8 * sizes.len(), "{swaps} swaps");
        }
    }
}
