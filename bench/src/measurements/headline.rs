//! The defaults against stock at its best: its own defaults, unless other options are faster.

use std::ops::RangeInclusive;

use lf_overlay::Result;
use lf_overlay::manifest::Work;

use crate::measurements::contest::CONTENDING_SHARE;
use crate::measurements::meter::Meter;
use crate::measurements::sample::Sample;
use crate::processes::options::Attention;
use crate::processes::sides::Sides;
use crate::stats::{Ratio, abba, median};

#[derive(Debug, Clone)]
pub struct Headline {
    pub ratio: Ratio,
    /// Stock's, and the defaults'.
    pub tokens_per_second: [f64; 2],
    /// The options that stock was fastest with.
    pub stock_options: String,
    /// The last run of stock, and of the defaults.
    pub samples: [Sample; 2],
}

impl Headline {
    pub fn against(&self) -> String {
        format!("stock at its best ({})", self.stock_options)
    }
}

impl Meter<'_, '_> {
    pub fn headline(&self, work: &Work, depth: usize, blocks: RangeInclusive<usize>) -> Result<Headline> {
        let (stock, defaults) = (Sides::stock(self.rig.stock), self.rig.sides.defaults());
        let time = |side, attention| self.time(side, &self.timed_job_with(side, work, attention, depth)?);
        let contenders = self.contenders(|attention| Ok(time(&stock, attention)?.tokens_per_second))?;
        // The likeliest best comes first, since the runs stop when the first two sides are clearly apart.
        let mut sides: Vec<_> = contenders.iter().map(|attention| (&stock, *attention)).collect();
        sides.insert(1, (&defaults, Attention::flash(self.rig.served_cache())));
        let mut samples = vec![Sample::default(); sides.len()];
        let speeds = abba(sides.len(), blocks, 1.0, |index| {
            samples[index] = time(sides[index].0, sides[index].1)?;
            Ok(samples[index].tokens_per_second)
        })?;
        let by_speed = |a: &usize, b: &usize| median(&speeds[*a]).total_cmp(&median(&speeds[*b]));
        let best = (0..sides.len()).filter(|index| *index != 1).max_by(by_speed).unwrap_or(0);
        Ok(Headline {
            ratio: Ratio::of(&speeds[1], &speeds[best]),
            tokens_per_second: [best, 1].map(|index| median(&speeds[index])),
            stock_options: sides[best].1.to_string(),
            samples: [best, 1].map(|index| samples[index].clone()),
        })
    }

    /// The options that stock may be fastest with, fastest first.
    fn contenders(&self, speed_of: impl Fn(Attention<'static>) -> Result<f64>) -> Result<Vec<Attention<'static>>> {
        let (usual, others) = (Attention::STOCK, self.rig.stocks_other_attentions());
        if others.is_empty() {
            return Ok(vec![usual]);
        }
        let mut timed = vec![(usual, speed_of(usual)?)];
        // Options that stock cannot run with are not its best.
        timed.extend(others.into_iter().filter_map(|attention| Some((attention, speed_of(attention).ok()?))));
        timed.sort_by(|a, b| b.1.total_cmp(&a.1));
        let least = CONTENDING_SHARE * timed[0].1;
        Ok(timed.into_iter().filter(|(_, speed)| *speed >= least).map(|(attention, _)| attention).collect())
    }
}
