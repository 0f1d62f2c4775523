//! The recurrent step of a Mamba-2 layer. It takes the tokens one by one, so a token's bits depend on neither the batch
//! nor the threads.

use super::queue::Stealing;
use super::team::Team;
use crate::isa::Isa;
use crate::microkernels::selective_scan::BAND;
pub use crate::microkernels::selective_scan::SelectiveScan;
use crate::table::Table;

#[derive(Clone, Copy)]
pub struct Mamba(&'static Table);

impl Mamba {
    pub fn new(isa: Isa) -> Option<Self> {
        Table::of(isa).map(Self)
    }

    /// # Safety
    /// Every thread of `team` calls this with the same arguments. The pointers cover their shapes, no count is 0, and the
    /// scan [takes](SelectiveScan::takes) its sizes.
    pub unsafe fn scan(self, scan: &SelectiveScan, team: &Team<'_>) {
        let bands = scan.channels.div_ceil(BAND);
        for item in team.items(scan.sequences * scan.heads * bands, Stealing::for_tokens(scan.tokens)) {
            (self.0.selective_scan)(scan, item / bands, item % bands * BAND);
        }
    }
}
