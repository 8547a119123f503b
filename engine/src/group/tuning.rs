//! The thresholds in use, and trying others.

use super::Group;
use crate::Result;
use crate::plan::Tuning;

impl Group {
    /// What the hardware and the settings have decided for this epoch.
    pub fn tuning(&self) -> Tuning {
        self.state.circle.era.terms.tuning
    }

    /// For a benchmark: has this group's own collectives use other thresholds, and no tree, until the
    /// next epoch. Every rank passes the same, within the ranges of `RINGFOLD_TUNING`.
    pub fn retune(&mut self, tuning: Tuning) -> Result<()> {
        self.barrier()?;
        self.state.lane.retune(tuning);
        Ok(())
    }
}
