//! The defaults' predictions against those of stock with its own defaults.

use lf_overlay::Result;
use serde::Serialize;

use crate::measurements::meter::Meter;

#[derive(Debug, Clone, Serialize)]
pub struct Accuracy {
    pub kld: f64,
    pub kld_floor: f64,
    pub top1: f64,
    /// How often stock's likeliest token survives a harmless change of rounding.
    pub top1_floor: f64,
    /// How it passes its budget, if it does.
    pub over_budget: Option<String>,
}

impl Accuracy {
    pub fn measure(meter: &Meter<'_, '_>, cache: &str) -> Result<Self> {
        let (found, floor) = (meter.divergence(&meter.rig.sides.defaults(), cache, "f16")?.0, meter.floor()?);
        Ok(Self {
            kld: found.decode.mean,
            kld_floor: floor.decode.mean,
            top1: found.decode.top1,
            top1_floor: floor.decode.top1,
            over_budget: found.excess(&floor, meter.rig.options.defaults_budget),
        })
    }
}
