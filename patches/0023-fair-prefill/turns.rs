//! Whose step it is when requests cannot share a batch, as with different LoRA adapters.

/// A change of adapters rebuilds the graph, so the others wait this long before they take over.
const TURN_SECONDS: f64 = 0.2;

/// The request that runs next, with those that can share its batch. `waited` has the seconds since each last ran or arrived.
pub fn next_turn(waited: &[f64]) -> Option<usize> {
    let by_wait = |a: &usize, b: &usize| waited[*a].total_cmp(&waited[*b]);
    let overdue = (0..waited.len()).max_by(by_wait).filter(|at| waited[*at] >= TURN_SECONDS);
    overdue.or((0..waited.len()).min_by(by_wait))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nobody_waits_for_more_than_a_turn_and_a_step_of_each(steps in prop::collection::vec(0.001..0.5f64, 2..6)) {
            let mut waited = vec![0.0; steps.len()];
            for _ in 0..1000 {
                let chosen = next_turn(&waited).unwrap();
                waited[chosen] = 0.0;
                waited.iter_mut().for_each(|seconds| *seconds += steps[chosen]);
                prop_assert!(waited.iter().all(|seconds| *seconds <= TURN_SECONDS + steps.iter().sum::<f64>()));
            }
        }
    }

    #[test]
    fn the_request_that_ran_last_goes_on_until_another_is_overdue() {
        assert_eq!([[0.1, 0.01], [0.2, 0.01]].map(|waited| next_turn(&waited)), [Some(1), Some(0)]);
    }
}
