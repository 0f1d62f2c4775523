//! The smallest set of patches under which a check fails.

use std::collections::BTreeMap;

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    PassesWithAllOn,
    FailsWithAllOff,
    /// Indices of the patches, in order.
    Guilty(Vec<usize>),
}

/// `fails` runs the check with the given patches on and the rest off. It is asked once about each set.
///
/// No patch can be dropped from the result, and no set of one or two patches that is smaller fails.
pub fn search<E>(count: usize, mut fails: impl FnMut(&[usize]) -> Result<bool, E>) -> Result<Outcome, E> {
    let mut known: BTreeMap<Vec<usize>, bool> = BTreeMap::new();
    let mut fails = |set: &[usize]| -> Result<bool, E> {
        if !known.contains_key(set) {
            known.insert(set.to_vec(), fails(set)?);
        }
        Ok(known[set])
    };
    let mut guilty: Vec<usize> = (0..count).collect();
    if !fails(&guilty)? {
        return Ok(Outcome::PassesWithAllOn);
    }
    if fails(&[])? {
        return Ok(Outcome::FailsWithAllOff);
    }
    // Drop halves, then quarters, down to single patches, and start over at a size for as long as that helps.
    let mut part = count.div_ceil(2);
    loop {
        let mut smaller = None;
        for dropped in guilty.chunks(part) {
            let rest: Vec<_> = guilty.iter().copied().filter(|patch| !dropped.contains(patch)).collect();
            if fails(&rest)? {
                smaller = Some(rest);
                break;
            }
        }
        match smaller {
            Some(rest) => guilty = rest,
            None if part == 1 => break,
            None => {}
        }
        part = part.div_ceil(2).min(guilty.len());
    }
    // With two separate faults, the search above may have closed in on the larger one.
    let singles = (0..count).map(|patch| vec![patch]);
    let pairs = (0..count).flat_map(|second| (0..second).map(move |first| vec![first, second]));
    for set in singles.chain(pairs).take_while(|set| set.len() < guilty.len()) {
        if fails(&set)? {
            return Ok(Outcome::Guilty(set));
        }
    }
    Ok(Outcome::Guilty(guilty))
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_set, vec};
    use proptest::prelude::*;

    use super::*;

    fn with_faults(faults: &[Vec<usize>]) -> Outcome {
        search(12, |on| Ok::<_, ()>(faults.iter().any(|fault| fault.iter().all(|patch| on.contains(patch))))).unwrap()
    }

    #[test]
    fn a_check_that_no_patch_changes_is_named_as_such() {
        assert_eq!(with_faults(&[]), Outcome::PassesWithAllOn);
        assert_eq!(with_faults(&[vec![]]), Outcome::FailsWithAllOff);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_smallest_of_several_faults_is_found(faults in vec(btree_set(0..12usize, 1..=3), 1..4)) {
            let faults: Vec<Vec<_>> = faults.into_iter().map(Vec::from_iter).collect();
            let Outcome::Guilty(found) = with_faults(&faults) else { panic!("no patch was blamed") };
            prop_assert!(faults.contains(&found));
            prop_assert_eq!(found.len(), faults.iter().map(Vec::len).min().unwrap());
        }
    }
}
