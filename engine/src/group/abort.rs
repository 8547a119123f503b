//! How another thread ends a group's calls.

use std::sync::Arc;

use ringfold_transport::fork::Generation;

use super::Group;
use crate::membership::Alarm;

/// Ends a group's calls from another thread.
#[derive(Clone)]
pub struct AbortHandle {
    generation: Generation,
    alarm: Arc<Alarm>,
}

impl Group {
    /// Lets another thread end this group's calls.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle { generation: self.generation, alarm: Arc::clone(&self.state.lane.alarm) }
    }
}

impl AbortHandle {
    /// Fails the call in progress and every later one, on all ranks, until they `recover`. It never
    /// blocks.
    pub fn abort(&self) {
        if self.generation.is_current() {
            self.alarm.abort();
        }
    }
}

impl std::fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AbortHandle").finish_non_exhaustive()
    }
}
