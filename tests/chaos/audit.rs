//! Holds the workers' reports against each other: one view an epoch, and one state in it.

use std::collections::{BTreeMap, HashMap};

use crate::protocol::{self, Label, Report, Tally, Version};

#[derive(Default)]
pub(crate) struct Audit {
    views: BTreeMap<u64, View>,
    /// What each worker took into each of its calls of `sync_state`, by the epoch at the start.
    offers: HashMap<Label, BTreeMap<u64, Option<Version>>>,
    epochs: HashMap<Label, u64>,
    pub(crate) work: Tally,
    pub(crate) syncs: u64,
}

struct View {
    /// By rank, as far as they are known.
    labels: Vec<Option<Label>>,
    state: Option<Version>,
}

impl Audit {
    pub(crate) fn handle_report(&mut self, label: Label, report: &Report) {
        match *report {
            Report::Placed { epoch, rank, size } => {
                let last = self.epochs.insert(label, epoch);
                assert!(last <= Some(epoch), "worker {label} went back to epoch {epoch}");
                self.place(epoch, size, rank, label);
            }
            Report::Roll { epoch, ref labels } => {
                for (rank, &label) in labels.iter().enumerate() {
                    self.place(epoch, labels.len(), rank, label);
                }
                self.check_order(epoch, labels);
                self.check_source(epoch, labels);
            }
            Report::Offer(version) => {
                self.offers.entry(label).or_default().insert(self.epochs[&label], version);
            }
            Report::Synced { epoch, version } => {
                let state = self.views.get_mut(&epoch).unwrap().state.get_or_insert(version);
                assert_eq!(*state, version, "epoch {epoch} has two states");
                self.syncs += 1;
            }
            Report::Calm { ref tally, .. } => protocol::add(&mut self.work, tally.clone()),
            Report::Phase(_) | Report::Detached | Report::Evicted => {}
        }
    }

    /// The newest epoch and its members, if all of them are known.
    pub(crate) fn newest(&self) -> Option<(u64, Vec<Label>)> {
        let (&epoch, view) = self.views.last_key_value()?;
        Some((epoch, view.labels.iter().copied().collect::<Option<_>>()?))
    }

    fn place(&mut self, epoch: u64, size: usize, rank: usize, label: Label) {
        let empty = || View { labels: vec![None; size], state: None };
        let labels = &mut self.views.entry(epoch).or_insert_with(empty).labels;
        let agrees = labels.len() == size && *labels[rank].get_or_insert(label) == label;
        assert!(agrees, "epoch {epoch} is {labels:?}, but has {label} at rank {rank} of {size}");
    }

    /// Survivors keep their order, and newcomers follow them.
    fn check_order(&self, epoch: u64, labels: &[Label]) {
        let whole = |view: &View| view.labels.iter().copied().collect::<Option<Vec<_>>>();
        let last = self.views.range(..epoch).rev().find_map(|(_, view)| whole(view));
        let mut survivors = last.unwrap_or_default();
        survivors.retain(|label| labels.contains(label));
        assert!(labels.starts_with(&survivors), "epoch {epoch} has reordered {survivors:?}");
    }

    /// The state is that of the most advanced holder; of equals, the lowest.
    fn check_source(&self, epoch: u64, labels: &[Label]) {
        let offer = |label| *self.offers[label].range(..=epoch).next_back().unwrap().1;
        let best = labels.iter().rev().filter_map(offer).max_by_key(|version| version.progress);
        assert_eq!(self.views[&epoch].state, best, "epoch {epoch} took the wrong state");
    }
}
