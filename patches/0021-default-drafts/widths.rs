//! How much of each sequence's draft a step verifies: the widths with the most expected tokens a second.

use super::drafter::Guess;
use crate::serving::{DraftCosts, MOST_DRAFT_ROWS};

/// Drafts must promise this much, since chances and costs are estimates.
const LEAST_GAIN: f64 = 1.04;
/// No client's expected speed may fall under this share of its undrafted speed for the sake of another's draft.
const LEAST_SPEED: f64 = 0.985;

/// A sequence that generates in this step.
#[derive(Debug, Clone, Default)]
pub struct Lane {
    pub draft: Vec<Guess>,
    /// The share of the draft's chances that its request's record bears out.
    pub trust: f32,
    /// The widest draft that fits its context and its reply.
    pub max_width: usize,
}

#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub costs: DraftCosts,
    /// The most rows in the step.
    pub most_rows: usize,
    /// Sequences of unequal length would go in separate ubatches. A draft that is too short is then padded.
    pub equal_widths: bool,
    /// A miss in a wider draft than this costs a checkpoint's restore and another step.
    pub free_rollback: usize,
}

impl Lane {
    fn chance(&self, width: usize) -> f64 {
        self.draft.get(width - 1).map_or(0.0, |guess| (self.trust * guess.chance).into())
    }

    fn tokens(&self, width: usize) -> f64 {
        1.0 + (1..=width).map(|width| self.chance(width)).sum::<f64>()
    }
}

/// The expected speed of all lanes together as a multiple of their undrafted speed, unless one of them would lose.
fn gain(lanes: &[Lane], widths: &[usize], rules: &Rules) -> Option<f64> {
    let (mut tokens, mut no_replay, mut replayed_rows) = (Vec::new(), 1.0, 0.0);
    for (lane, width) in lanes.iter().zip(widths.iter().copied()) {
        tokens.push(lane.tokens(width));
        if width > rules.free_rollback {
            // A replay reads the accepted tokens again with the corrected one, and so yields a token of its own.
            let hit = lane.chance(width);
            replayed_rows += lane.tokens(width) - hit * (width + 1) as f64 + (1.0 - hit);
            no_replay *= hit;
            *tokens.last_mut()? += 1.0 - hit;
        }
    }
    let replay = 1.0 - no_replay;
    let replay_time = replay * rules.costs.of((replayed_rows / replay.max(1e-9)).round() as usize);
    // After a miss the next step most likely has no draft.
    let all_hit: f64 =
        lanes.iter().zip(widths).filter(|it| *it.1 > 0).map(|(lane, width)| lane.chance(*width)).product();
    let aftermath = replay_time + (1.0 - all_hit) * rules.costs.narrowing;
    let time = (rules.costs.of(lanes.len() + widths.iter().sum::<usize>()) + aftermath) / rules.costs.of(lanes.len());
    let all_keep_pace = tokens.iter().all(|tokens| tokens / time >= LEAST_SPEED);
    all_keep_pace.then(|| tokens.iter().sum::<f64>() / lanes.len() as f64 / time)
}

/// Gives out `rows`: first to the lanes that would fall behind in a step of that size, then to the likeliest tokens.
fn share_out(lanes: &[Lane], rows: usize, costs: &DraftCosts) -> Option<Vec<usize>> {
    let needed = LEAST_SPEED * costs.of(lanes.len() + rows) / costs.of(lanes.len());
    let mut widths = vec![0; lanes.len()];
    for _ in 0..rows {
        let claim = |at: usize| f64::from(lanes[at].tokens(widths[at]) < needed) + lanes[at].chance(widths[at] + 1);
        let open = (0..lanes.len()).filter(|at| widths[*at] < lanes[*at].draft.len().min(lanes[*at].max_width));
        let next = open.max_by(|a, b| claim(*a).total_cmp(&claim(*b)))?;
        widths[next] += 1;
    }
    Some(widths)
}

pub fn choose(lanes: &[Lane], rules: &Rules) -> Vec<usize> {
    let spare_rows = rules.most_rows.min(MOST_DRAFT_ROWS).saturating_sub(lanes.len());
    let choices: Vec<Vec<usize>> = if rules.equal_widths {
        let widest = lanes.iter().map(|lane| lane.max_width.min(spare_rows / lanes.len())).min().unwrap_or(0);
        (1..=widest).map(|width| vec![width; lanes.len()]).collect()
    } else {
        (1..=spare_rows).map_while(|rows| share_out(lanes, rows, &rules.costs)).collect()
    };
    (choices.into_iter())
        .filter_map(|widths| Some((gain(lanes, &widths, rules).filter(|gain| *gain >= LEAST_GAIN)?, widths)))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_else(|| vec![0; lanes.len()], |(_, widths)| widths)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each of its tokens is right with this chance.
    fn lane(chance: f32) -> Lane {
        Lane {
            draft: (1..=30).map(|count| Guess { token: 0, chance: chance.powi(count) }).collect(),
            trust: 1.0,
            max_width: 99,
        }
    }

    fn rules(per_row: f64) -> Rules {
        Rules { costs: DraftCosts::linear(per_row), most_rows: 512, equal_widths: false, free_rollback: usize::MAX }
    }

    #[test]
    fn the_width_follows_the_chance_and_the_cost_and_can_be_zero() {
        let width = |chance, per_row| choose(&[lane(chance)], &rules(per_row))[0];
        assert_eq!([width(0.3, 0.4), width(0.3, 0.15), width(0.8, 0.15), width(0.999, 0.15)], [0, 1, 5, 30]);
        assert_eq!(width(0.999, 1.0), 0);
    }

    #[test]
    fn doubt_or_a_dear_way_back_stops_a_marginal_draft_and_not_a_sure_one() {
        let mut dear = rules(0.4);
        dear.costs.narrowing = 0.4;
        let widths = |chance| {
            let doubted = Lane { trust: 0.7, ..lane(chance) };
            [(lane(chance), rules(0.4)), (lane(chance), dear), (doubted, rules(0.4))]
                .map(|(lane, rules)| choose(&[lane], &rules)[0])
        };
        assert_eq!(widths(0.55), [1, 0, 0]);
        assert!(widths(0.99).iter().all(|width| *width >= 10), "{:?}", widths(0.99));
    }

    #[test]
    fn one_clients_copy_does_not_slow_anothers_new_text() {
        assert_eq!(choose(&[lane(0.99), lane(0.01)], &rules(0.3)), [0, 0]);
        let both = choose(&[lane(0.99), lane(0.97)], &rules(0.2));
        assert!(both.iter().all(|width| *width >= 5), "{both:?}");
    }

    #[test]
    fn where_a_miss_costs_a_replay_only_a_sure_draft_is_wide() {
        let width = |chance, free_rollback| choose(&[lane(chance)], &Rules { free_rollback, ..rules(0.15) })[0];
        assert_eq!([width(0.3, 0), width(0.9, 7), width(0.999, 7)], [0, 7, 30]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_widths_keep_every_limit(lanes in prop::collection::vec((0.0..1.0f32, 0..40usize, 0..31usize), 1..40), per_row in 0.0..0.5, most_rows in 0..40usize, equal_widths: bool, free_rollback in 0..40usize) {
            let lane = |(chance, max_width, length): &(f32, usize, usize)| Lane { draft: lane(chance.sqrt()).draft[..*length].to_vec(), trust: 1.0, max_width: *max_width };
            let lanes: Vec<_> = lanes.iter().map(lane).collect();
            let widths = choose(&lanes, &Rules { most_rows, equal_widths, free_rollback, ..rules(per_row) });
            prop_assert!(widths.iter().sum::<usize>() <= most_rows.min(MOST_DRAFT_ROWS).saturating_sub(lanes.len()));
            for (lane, width) in lanes.iter().zip(&widths) {
                let fits = if equal_widths { *width == widths[0] } else { *width <= lane.draft.len() };
                prop_assert!(*width <= lane.max_width && fits);
            }
        }
    }
}
