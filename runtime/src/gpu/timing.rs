//! Which of two ways to do some work is faster.

/// A difference of times within this is noise.
pub const LEAST_GAIN: f64 = 1.03;

/// The median times of sides 0 and 1, in ABBA order; `None` if one failed.
pub fn race(time: impl Fn(usize) -> f32) -> Option<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for side in [0, 1, 1, 0].repeat(3) {
        times[side].push(Some(time(side)).filter(|time| time.is_finite())?);
    }
    Some(times.map(|mut times| {
        times.sort_by(f32::total_cmp);
        f64::from(times[2] + times[3]) / 2.0
    }))
}
