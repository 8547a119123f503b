//! Groups within a group. They share its threads, its rings and its watch.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::peer_store::Shelf;
use super::{Group, Seat, State};
use crate::call::digest;
use crate::lane::Circle;
use crate::{Error, Motion, Rank, Result};

/// An error names so many of a subgroup's ranks.
const LABEL_RANKS_MAX: usize = 8;

impl Group {
    /// Puts the ranks of each colour in a subgroup, in the order of their keys and then of their ranks.
    pub fn split(&mut self, color: Option<u64>, key: i64) -> Result<Option<Self>> {
        let mut wishes = vec![[0; 3]; self.size()];
        wishes[self.rank()] = [color.is_some().into(), color.unwrap_or(0), key.cast_unsigned()];
        self.vote(Motion::Split, wishes.as_flattened_mut())?;
        let Some(color) = color else { return Ok(None) };
        let mut ranks: Vec<_> =
            (0..self.size()).filter(|&rank| wishes[rank][..2] == [1, color]).collect();
        ranks.sort_by_key(|&rank| wishes[rank][2].cast_signed());
        self.subgroup(&ranks)
    }

    /// The subgroup of these ranks, in this order, if ours is one of them. Nothing is exchanged: its
    /// members find each other by the list, and by how often they have used that list before.
    pub fn subgroup(&mut self, ranks: &[Rank]) -> Result<Option<Self>> {
        self.usable()?;
        let mut is_listed = vec![false; self.size()];
        for &rank in ranks {
            match is_listed.get_mut(rank).map(|listed| std::mem::replace(listed, true)) {
                Some(false) => {}
                Some(true) => {
                    return Err(Error::invalid(format!("rank {rank} is in the list twice")));
                }
                None => {
                    let last = self.size() - 1;
                    return Err(Error::invalid(format!(
                        "the list has {rank}, but the ranks are 0 to {last}"
                    )));
                }
            }
        }
        if !is_listed[self.rank()] {
            return Ok(None);
        }
        let parent = &mut **self.state;
        let list = digest(ranks.iter().map(|&rank| rank as u64));
        let elders = parent.offspring.entry(list).or_default();
        let circle = Arc::new(Circle {
            era: Arc::clone(&parent.circle.era),
            id: digest([parent.circle.id, list, *elders]) | 1,
            view: Arc::new(parent.circle.view.select(ranks)),
            label: label(&parent.circle.label, ranks).into(),
        });
        let shelf = Arc::<Shelf>::default();
        *elders += 1;
        let lane = circle.inaugurate(shelf.porter(&circle))?;
        let is_here = |&place: &Rank| parent.host_ranks.binary_search(&ranks[place]).is_ok();
        let state = State {
            seat: Seat::new(&circle, shelf),
            circle,
            lane,
            host_ranks: (0..ranks.len()).filter(is_here).collect(),
            paths: parent.paths.clone(),
            offspring: Default::default(),
            broken: None,
            holds_state: true,
            settings: Arc::clone(&parent.settings),
            tenure: None,
            lodging: None,
            server: None,
        };
        Ok(Some(Self { generation: self.generation, state: ManuallyDrop::new(Box::new(state)) }))
    }

    /// Refuses a call that only the whole group can make.
    #[inline]
    pub(super) fn check_whole(&self, call: &str) -> Result<()> {
        self.check_process()?;
        match self.state.is_subgroup() {
            true => Err(Error::invalid(format!(
                "{call} is for the whole group, and this is a subgroup"
            ))),
            false => Ok(()),
        }
    }
}

/// The ranks in the rest of an error are those of the subgroup.
fn label(parents: &str, ranks: &[Rank]) -> String {
    let listed: Vec<_> = ranks.iter().take(LABEL_RANKS_MAX).map(Rank::to_string).collect();
    let more = if ranks.len() > LABEL_RANKS_MAX { ", ..." } else { "" };
    format!("{parents}in the subgroup [{}{more}]: ", listed.join(", "))
}
