//! What lasts of a group from epoch to epoch, for those that use it from other threads.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::peer_store::Shelf;
use crate::lane::Circle;
use crate::membership::{LaneId, Scope, Strand};
use crate::thread::lock;

pub(crate) struct Seat {
    pub(super) shelf: Arc<Shelf>,
    current: Mutex<Current>,
    recoveries: AtomicU64,
}

/// The ranks must give a gradient set the same number, though a newcomer has made fewer of them. So
/// an epoch counts the older sets that are left when the first number is needed, and then its own.
struct Current {
    circle: Arc<Circle>,
    /// The tickets of the sets that exist. They count all that were ever made.
    sets: BTreeSet<u64>,
    next_ticket: u64,
    /// The first ticket of this epoch.
    first_ticket: u64,
    elders: Option<Vec<u64>>,
}

impl Current {
    fn strand(&mut self, ticket: u64) -> Strand {
        let elders = self
            .elders
            .get_or_insert_with(|| self.sets.range(..self.first_ticket).copied().collect());
        let place = elders.partition_point(|&elder| elder < ticket) as u64;
        Strand::Gradients(place + ticket.saturating_sub(self.first_ticket))
    }
}

impl Seat {
    pub(super) fn new(circle: &Arc<Circle>, shelf: Arc<Shelf>) -> Arc<Self> {
        let (sets, next_ticket, first_ticket, elders) = Default::default();
        let current =
            Current { circle: Arc::clone(circle), sets, next_ticket, first_ticket, elders };
        Arc::new(Self { shelf, current: Mutex::new(current), recoveries: AtomicU64::new(0) })
    }

    /// Only once all members are known to have left the last epoch, since lanes can open at once.
    pub(super) fn move_to(&self, circle: &Arc<Circle>) {
        let mut current = lock(&self.current);
        if !Arc::ptr_eq(&current.circle, circle) {
            current.circle = Arc::clone(circle);
            (current.first_ticket, current.elders) = (current.next_ticket, None);
        }
    }

    pub(super) fn count_recovery(&self) {
        self.recoveries.fetch_add(1, Relaxed);
    }

    pub(crate) fn recoveries(&self) -> u64 {
        self.recoveries.load(Relaxed)
    }

    /// Returns the new set's ticket.
    pub(crate) fn add_set(&self) -> u64 {
        let Current { sets, next_ticket, .. } = &mut *lock(&self.current);
        sets.insert(*next_ticket);
        std::mem::replace(next_ticket, *next_ticket + 1)
    }

    /// Where the steps of a set run now, unless it has been removed.
    pub(crate) fn find_set(&self, ticket: u64) -> Option<(Arc<Circle>, Strand)> {
        let mut current = lock(&self.current);
        current
            .sets
            .contains(&ticket)
            .then(|| (Arc::clone(&current.circle), current.strand(ticket)))
    }

    /// Closes its lane too, if it has a number.
    pub(crate) fn remove_set(&self, ticket: u64) {
        let mut current = lock(&self.current);
        if current.sets.remove(&ticket)
            && (ticket >= current.first_ticket || current.elders.is_some())
        {
            let (circle, strand) = (Arc::clone(&current.circle), current.strand(ticket));
            drop(current);
            circle.era.close(Scope::Lane(LaneId { group: circle.id, strand }));
        }
    }
}
