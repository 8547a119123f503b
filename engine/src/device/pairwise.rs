//! In an all-to-all, a gather or a scatter, a rank knows only its own parts. Its GPU needs no more,
//! but the hosts must compare the parts, and go on for as many rounds as the longest takes.

use super::program::Steps;
use crate::execute::{Among, Work};
use crate::lane::Caller;
use crate::membership::Cause;
use crate::reduce::{DType, Op};
use crate::{Collective, Rank};

pub(super) struct Pairwise {
    steps: Steps,
    call: (Collective, DType),
    place: (Rank, usize),
    /// The lengths of our parts, and of those that we expect, with their senders.
    given: Vec<u64>,
    expected: Vec<(Rank, u64)>,
    rounds: usize,
    /// The calls of a round in which we have no data.
    idle_round: Box<dyn Fn() -> Vec<Work> + Send + Sync>,
}

impl Pairwise {
    /// `None` unless the call is pairwise.
    pub(super) fn new(
        work: &Work,
        place @ (rank, size): (Rank, usize),
        rounds: usize,
        idle_round: impl Fn() -> Vec<Work> + Send + Sync + 'static,
    ) -> Option<Self> {
        let parts = work.parts.as_ref().filter(|_| work.call.is_pairwise())?;
        let everyone_if = |is_root: bool| 0..if is_root { size } else { 0 };
        let (receivers, senders) = match work.call.collective {
            Collective::Gather(root) => (root..root + 1, everyone_if(rank == root)),
            Collective::Scatter(root) => (everyone_if(rank == root), root..root + 1),
            _ => (0..size, 0..size),
        };
        Some(Self {
            steps: Steps::of(work),
            call: (work.call.collective, work.call.dtype),
            place,
            given: receivers.map(|peer| parts.input.part(peer).len() as u64).collect(),
            expected: senders.map(|peer| (peer, parts.output.part(peer).len() as u64)).collect(),
            rounds,
            idle_round: Box::new(idle_round),
        })
    }

    /// Returns how many rounds some other rank has beyond ours.
    pub(super) async fn agree(&self, caller: &Caller) -> usize {
        let (Self { steps, place, call: (collective, dtype), .. }, mut most) =
            (self, [self.rounds as u64]);
        let mut offered = vec![0; self.expected.len()];
        let voting = (Collective::Allreduce(Op::Max), Among::All);
        let vote = steps.on_words(voting, None, &mut most, *place);
        let telling =
            steps.on_words((*collective, Among::All), Some(&self.given), &mut offered, *place);
        // SAFETY: the words belong to the script.
        unsafe {
            caller.call(vote).await;
            caller.call(telling).await;
        }
        let mut pairs = self.expected.iter().zip(offered);
        if let Some(((peer, expected), offered)) = pairs.find(|(ours, theirs)| ours.1 != *theirs) {
            let how =
                format!("expects {expected} {dtype} from rank {peer}, which sends it {offered}");
            caller.fail(Cause::Disputed(how)).await;
        }
        most[0] as usize - self.rounds
    }

    pub(super) async fn idle(&self, caller: &Caller, rounds: usize) {
        for _ in 0..rounds {
            for work in (self.idle_round)() {
                // SAFETY: it has no elements.
                unsafe { caller.call(work) }.await;
            }
        }
    }
}
