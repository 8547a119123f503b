//! A call in progress, from the choice of its plan to its last flush.

use ringfold_transport::shm::arena;
use ringfold_transport::{Channel, Stop, Tag};

use super::brief::{Brief, Limits, Outcome, Pattern};
use super::direct::Lease;
use super::plans::Plans;
use super::run::{Context, Run, Workspace};
use super::subsets::Subsets;
use super::{Among, Work};
use crate::membership::LEAD_MAX;
use crate::plan::{Algorithm, Chooser, Forced, Planner, Topology, Tree, Tuning};
use crate::{Call, Rank};

/// What [`Executor::advance`] achieved.
#[derive(PartialEq)]
pub(crate) enum Progress {
    Done,
    /// It can go on at once. This is the driver's chance to look for failures.
    More,
}

/// Why an operation cannot go on.
pub(crate) enum Halt {
    /// Its plan needs links that are not open yet: see [`Executor::unopened`].
    Unopened,
    /// Its output stopped being shared in mid-call.
    Revoked,
    Link(Stop),
}

impl From<Stop> for Halt {
    #[inline]
    fn from(stop: Stop) -> Self {
        Self::Link(stop)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// In a barrier that comes before the call's own plan, which has this index.
    Fencing(usize),
    /// Waiting to see whether all ranks have offered their buffers.
    Negotiating,
    Running,
}

/// Every method that takes one also takes the work that it was started with.
pub(crate) struct Operation {
    tag: Tag,
    phase: Phase,
    plan: usize,
    run: Run,
    lease: Option<Lease>,
}

impl Operation {
    /// Changes whenever the operation gets further.
    #[inline]
    pub(crate) fn position(&self) -> (usize, usize) {
        self.run.position()
    }
}

/// Runs the operations of one channel, one at a time.
pub(crate) struct Executor {
    pub(crate) channel: Channel,
    place: (Rank, usize),
    chooser: Chooser,
    plans: Plans,
    subsets: Subsets,
    workspace: Workspace,
    /// From the first call that might take the short cut.
    brief_limits: Option<Limits>,
}

impl Executor {
    pub(crate) fn new(
        channel: Channel,
        topology: &Topology,
        rank: Rank,
        (forced, tuning): (Forced, Tuning),
    ) -> Self {
        let planner = Planner::new(topology, forced.reproducible).tuned(tuning);
        Self {
            channel,
            place: (rank, topology.size()),
            chooser: Chooser::new(&planner, forced),
            plans: Plans::new(topology.clone(), planner, rank),
            subsets: Subsets::default(),
            workspace: Workspace::new(topology.size()),
            brief_limits: None,
        }
    }

    /// Forgets its plans and its tree, and goes on with other thresholds.
    pub(crate) fn retune(&mut self, tuning: Tuning) {
        let Plans { topology, planner, rank, .. } = &self.plans;
        let planner = planner.clone().tuned(tuning);
        (self.chooser, self.subsets) = (self.chooser.renewed(&planner), Subsets::default());
        (self.plans, self.brief_limits) = (Plans::new(topology.clone(), planner, *rank), None);
    }

    /// Makes later allreduces follow a tree or, with none, choose for themselves again.
    pub(crate) fn set_tree(&mut self, tree: Option<&Tree>) {
        if let Some(tree) = tree {
            self.plans.insert(Algorithm::UserTree, 0, tree.plan(self.place.0));
        }
        self.chooser.follow_tree(tree.is_some());
        self.brief_limits = None;
    }

    /// # Safety
    /// The work's memory holds the call's elements, and its input and output share nothing but
    /// the rank's own part, or everything if they have no parts. It belongs to the operation until
    /// that is done or has been cancelled.
    #[inline]
    pub(crate) unsafe fn start(&mut self, work: &Work, tag: Tag) -> Operation {
        let (call, root) = (&work.call, work.call.collective.root());
        if let Some(role) = work.role.as_ref().filter(|role| role.among != Among::All) {
            let plan = self.subsets.plan(role.among, work, &mut self.plans);
            // SAFETY: the caller's promise.
            let run = unsafe { Run::new(self.plans.get(plan), call, work) };
            return Operation { tag, phase: Phase::Running, plan, run, lease: None };
        }
        let choice = work.choose(&self.chooser);
        let own = self.plans.find(choice.algorithm, root.unwrap_or(0));
        let lease = match choice.try_direct {
            true => Lease::offer(&mut self.channel, self.place, &tag, work),
            false => None,
        };
        let (phase, plan, first) = if is_fenced(call, &tag) {
            (Phase::Fencing(own), self.plans.find(self.chooser.barrier(), 0), &Call::BARRIER)
        } else {
            (if lease.is_some() { Phase::Negotiating } else { Phase::Running }, own, call)
        };
        // SAFETY: the caller's promise.
        let run = unsafe { Run::new(self.plans.get(plan), first, work) };
        Operation { tag, phase, plan, run, lease }
    }

    /// Tries the short cut. If that does not get to the end, it says how many sends it has made.
    ///
    /// # Safety
    /// That of [`Self::start`].
    #[inline(always)]
    pub(crate) unsafe fn hasten(&mut self, brief: &Brief, tag: &Tag) -> Outcome {
        let limits =
            self.brief_limits.get_or_insert_with(|| Limits::survey(&self.chooser, &mut self.plans));
        if !limits.admits(brief) || is_fenced(&brief.call, tag) {
            return Err(0);
        }
        let may_be_asked =
            brief.pattern == Pattern::Allreduce && brief.bytes > limits.unasked_bytes;
        if may_be_asked && arena::locate(brief.buffers.output, brief.bytes).is_some() {
            return Err(0);
        }
        let links = self.channel.local_links().ok_or(0usize)?;
        if may_be_asked {
            links.board().decline(tag);
        }
        // SAFETY: the caller's promise.
        unsafe { brief.run(links, self.place.0, tag) }
    }

    /// Like [`Self::start`], after the short cut has made so many sends.
    ///
    /// # Safety
    /// That of [`Self::start`].
    pub(crate) unsafe fn resume(&mut self, work: &Work, tag: Tag, sends: usize) -> Operation {
        self.channel.announce();
        // SAFETY: the caller's promise.
        let mut operation = unsafe { self.start(work, tag) };
        operation.run.skip_sends(&self.plans.get(operation.plan).plan, sends);
        operation
    }

    /// Never waits. After an error other than `Blocked` or `Unopened`, cancel the operation.
    #[inline]
    pub(crate) fn advance(
        &mut self,
        operation: &mut Operation,
        work: &Work,
    ) -> Result<Progress, Halt> {
        if operation.phase == Phase::Negotiating {
            self.negotiate(operation, work)?;
        }
        let prepared = self.plans.get(operation.plan);
        if !prepared.unopened.is_empty() {
            prepared.unopened.retain(|&peer| !self.channel.is_open(peer));
            if !prepared.unopened.is_empty() {
                return Err(Halt::Unopened);
            }
        }
        let Operation { tag, run, lease, .. } = operation;
        let context =
            &mut Context { channel: &mut self.channel, workspace: &mut self.workspace, tag, work };
        let verify =
            |channel: &Channel| lease.as_ref().map_or(Ok(()), |lease| lease.verify(channel));
        if !run.advance(prepared, context, verify)? {
            return Ok(Progress::More);
        }
        if let Phase::Fencing(own) = operation.phase {
            self.switch(operation, work, own);
            return Ok(Progress::More);
        }
        if operation.lease.is_some()
            && operation.lease.take().is_some_and(|lease| !lease.end(&mut self.channel))
        {
            return Err(Halt::Revoked);
        }
        self.channel.finish()?;
        Ok(Progress::Done)
    }

    /// The peers that an operation has no link to yet.
    pub(crate) fn unopened(&mut self, operation: &Operation) -> &[Rank] {
        &self.plans.get(operation.plan).unopened
    }

    /// Gives the buffers back to the caller: nothing writes to them afterwards. The channel is
    /// left in mid-call, and is of no further use.
    pub(crate) fn cancel(&mut self, operation: &mut Operation, work: &Work) -> std::io::Result<()> {
        // Peers may need what we have sent to finish an earlier call.
        let _ = self.channel.flush();
        self.channel.cancel();
        operation.lease.take().map_or(Ok(()), |lease| lease.revoke(&mut self.channel, work))
    }

    fn negotiate(&mut self, operation: &mut Operation, work: &Work) -> Result<(), Stop> {
        let lease = operation.lease.as_ref().expect("an offer was made");
        if lease.negotiate(&mut self.channel, &mut self.workspace.peers)? {
            let direct = self.plans.find(Algorithm::Direct, 0);
            self.switch(operation, work, direct);
            // We read our block from each peer, and write it back.
            let (bytes, size) = (work.call.bytes(), self.place.1);
            self.channel.odometer().add(2 * (bytes - bytes / size));
        } else {
            (operation.lease, operation.phase) = (None, Phase::Running);
        }
        Ok(())
    }

    fn switch(&mut self, operation: &mut Operation, work: &Work, plan: usize) {
        // SAFETY: promised to `start`.
        operation.run = unsafe { Run::new(self.plans.get(plan), &work.call, work) };
        (operation.plan, operation.phase) = (plan, Phase::Running);
    }
}

/// In a call with a root some ranks wait for nobody, so unless some began with a barrier, they could
/// get any number of calls ahead.
#[inline]
fn is_fenced(call: &Call, tag: &Tag) -> bool {
    tag.sequence.is_multiple_of(LEAD_MAX) && call.collective.root().is_some()
}
