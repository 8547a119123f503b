//! What lasts of a group from epoch to epoch, for those that use it from other threads.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::shelf::Shelf;
use crate::lane::Circle;
use crate::membership::{LaneId, Scope, Strand};
use crate::thread::lock;

pub(crate) struct Seat {
    pub(super) shelf: Arc<Shelf>,
    current: Mutex<Current>,
    recoveries: AtomicU64,
}

struct Current {
    circle: Arc<Circle>,
    /// By ticket, the number of each gradient set in this epoch. An epoch counts only the sets that
    /// are left, so that a newcomer's agree with those of the others.
    sets: BTreeMap<u64, u32>,
    numbers: u32,
    tickets: u64,
}

impl Seat {
    pub(super) fn new(circle: &Arc<Circle>, shelf: Arc<Shelf>) -> Arc<Self> {
        let current =
            Current { circle: Arc::clone(circle), sets: BTreeMap::new(), numbers: 0, tickets: 0 };
        Arc::new(Self { shelf, current: Mutex::new(current), recoveries: AtomicU64::new(0) })
    }

    /// Only once all members are known to have left the last epoch, since lanes can open at once.
    pub(super) fn move_to(&self, circle: &Arc<Circle>) {
        let mut current = lock(&self.current);
        current.sets.values_mut().zip(0..).for_each(|(number, place)| *number = place);
        (current.circle, current.numbers) = (Arc::clone(circle), current.sets.len() as u32);
    }

    pub(super) fn count_recovery(&self) {
        self.recoveries.fetch_add(1, Relaxed);
    }

    pub(crate) fn recoveries(&self) -> u64 {
        self.recoveries.load(Relaxed)
    }

    /// Returns the new set's ticket.
    pub(crate) fn add_set(&self) -> u64 {
        let Current { sets, numbers, tickets, .. } = &mut *lock(&self.current);
        sets.insert(*tickets, *numbers);
        (*numbers, *tickets) = (numbers.wrapping_add(1), *tickets + 1);
        *tickets - 1
    }

    /// Where the steps of a set run now, unless it has been removed.
    pub(crate) fn find_set(&self, ticket: u64) -> Option<(Arc<Circle>, Strand)> {
        let current = lock(&self.current);
        Some((Arc::clone(&current.circle), Strand::Gradients(*current.sets.get(&ticket)?)))
    }

    /// Closes its lane too.
    pub(crate) fn remove_set(&self, ticket: u64) {
        let mut current = lock(&self.current);
        let (circle, number) = (Arc::clone(&current.circle), current.sets.remove(&ticket));
        drop(current);
        if let Some(strand) = number.map(Strand::Gradients) {
            circle.era.close(Scope::Lane(LaneId { group: circle.id, strand }));
        }
    }
}
