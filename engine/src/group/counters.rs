//! A rank's counters, for any of its threads.

use std::sync::Arc;

use ringfold_transport::fork::Generation;

use super::Group;
use crate::counters::{Accounts, Counters, Totals};
use crate::membership::View;

/// Reads a group's counters, even while another thread is in a call.
pub struct Gauge {
    generation: Generation,
    accounts: Arc<Accounts>,
    /// That of a subgroup, which never has another.
    view: Option<Arc<View>>,
}

impl Group {
    /// It follows the group from view to view.
    pub fn gauge(&self) -> Gauge {
        let circle = &self.state.circle;
        Gauge {
            generation: self.generation,
            accounts: Arc::clone(&circle.era.terms.accounts),
            view: self.state.is_subgroup().then(|| Arc::clone(&circle.view)),
        }
    }
}

impl Gauge {
    /// A forked child has done nothing, and may find the accounts locked.
    pub fn read(&self) -> Counters {
        let totals = || self.accounts.totals(self.view.as_deref());
        Counters(if self.generation.is_current() { totals() } else { Totals::default() })
    }
}
