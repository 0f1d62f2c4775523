//! Asks the patches in turn whether they take a node, and counts the outcome.

use ggml_sys::ggml_compute_params;
use lf_switches::Device;

use crate::series::states;
use crate::{Code, Decline, State};

pub const WORK_SIZE: Decline = Decline::because("work_size", "the graph was planned with too small a work buffer");

/// The patches that are on for the CPU, each with the part of its code that `part` picks.
pub fn patches<T>(part: impl Fn(&'static Code) -> Option<T>) -> impl Iterator<Item = (&'static State, T)> {
    states().filter_map(move |state| Some((state, part(state.code?)?))).filter(|(state, _)| state.is_on(Device::Cpu))
}

/// Whether one of `patches` computed a node of this many multiply-adds. One thread counts for the team.
pub fn first_to_compute<T>(
    params: &ggml_compute_params,
    patches: impl Iterator<Item = (&'static State, T)>,
    work: u64,
    mut compute: impl FnMut(T) -> Result<(), Decline>,
) -> bool {
    let (counts, mut answerable) = (params.ith == 0, None);
    for (state, part) in patches {
        match compute(part) {
            Ok(()) if counts => {
                state.ran_on(work);
                return true;
            }
            Ok(()) => return true,
            Err(decline) if counts => {
                state.decline(decline);
                // A patch that explains itself would have taken such a node.
                answerable = if decline.explanation.is_some() { Some(state) } else { answerable.or(Some(state)) };
            }
            Err(_) => {}
        }
    }
    answerable.inspect(|state| state.left_to_stock(work));
    false
}
