//! How a rank gets into its first view, and from each to the next.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Instant;

use ringfold_transport::fork::Generation;

use super::peer_store::Shelf;
use super::{Change, Group, Seat, State};
use crate::counters::Accounts;
use crate::device::Binding;
use crate::execute::Pace;
use crate::lane::{Circle, Era, Lane, Runner, Terms};
use crate::membership::{
    self, Alarm, Cause, Entered, FIRST_EPOCH, Fault, Joined, Next, Plea, Record, Tenure,
};
use crate::settings::Settings;
use crate::trace::{Span, Trace};
use crate::{Error, ErrorKind, Result};

impl Group {
    /// Returns when all the founders have joined or, for a newcomer, once it has been admitted.
    pub fn join(settings: &Settings) -> Result<Self> {
        settings.trace.as_deref().map(Trace::prepare).transpose()?;
        let joined = if settings.join {
            membership::apply(settings)?
        } else {
            match settings.place()? {
                (_, 1) if settings.rank.is_none() || settings.coordinator.is_none() => {
                    let mut group = Self::new(settings, None, Entered::alone(FIRST_EPOCH)?)?;
                    return group.open_view().map(|()| group);
                }
                place => membership::found(settings, place)?,
            }
        };
        let Joined { mut tenure, record, server, is_closed } = joined;
        let entered = tenure.enter(&record, None)?;
        let mut group = Self::new(settings, Some(tenure), entered)?;
        group.state.server = server;
        let mut outcome = group.open_view();
        // A newcomer's program has no group yet that it could call `recover` on.
        let is_passing =
            |error: &Error| matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Aborted);
        let deadline = Instant::now() + settings.timeout;
        while settings.join && outcome.as_ref().is_err_and(is_passing) && Instant::now() < deadline
        {
            outcome = group.mend().map(drop);
        }
        outcome?;
        group.state.server.iter().filter(|_| is_closed).for_each(|server| server.stop_listening());
        Ok(group)
    }

    fn new(settings: &Settings, tenure: Option<Tenure>, entered: Entered) -> Result<Self> {
        let alarm = tenure.as_ref().map_or_else(Arc::default, |it| Arc::clone(&it.agent.alarm));
        let (host_ranks, shelf) = (entered.host_ranks.clone(), Arc::<Shelf>::default());
        let group = tenure.as_ref().map_or(entered.view.me(), |tenure| tenure.group);
        let trace = |folder| Trace::start(folder, group, &entered.view);
        let lasting = Lasting {
            alarm,
            runner: Arc::default(),
            gpu: Arc::new(Binding::new(settings.cuda)),
            shelf: &shelf,
            accounts: tenure.as_ref().map(|it| Arc::clone(&it.agent.accounts)).unwrap_or_default(),
            trace: settings.trace.as_deref().map(trace).transpose()?,
        };
        let (circle, lane) = settle(entered, settings, tenure.as_ref(), lasting);
        let state = State {
            seat: Seat::new(&circle, shelf),
            circle,
            lane,
            host_ranks,
            paths: tenure.as_ref().map(|tenure| tenure.agent.paths()).unwrap_or_default(),
            offspring: Default::default(),
            broken: None,
            holds_state: !settings.join,
            settings: Arc::new(settings.clone()),
            lodging: tenure.as_ref().map(|tenure| tenure.agent.lodging()),
            tenure,
            server: None,
        };
        Ok(Self { generation: Generation::current(), state: ManuallyDrop::new(Box::new(state)) })
    }

    /// Gives up our view for the next, and does so again for as long as members are lost on the way.
    pub(super) fn mend(&mut self) -> Result<Change> {
        let _span = self.state.begin_change("recover");
        self.find_view().inspect(|_| self.state.circle.era.terms.accounts.count_recovery())
    }

    fn find_view(&mut self) -> Result<Change> {
        let deadline = Instant::now() + self.state.settings.timeout;
        loop {
            self.state.end_era(self.state.reason_to_recover());
            let Some(tenure) = &self.state.tenure else { return self.mend_alone() };
            match tenure.clerk.recover(deadline).and_then(|next| self.go_to(next)) {
                Err(error) if error.kind() == ErrorKind::PeerLost && Instant::now() < deadline => {}
                outcome => return outcome.map_err(|error| self.state.break_with(error)),
            }
        }
    }

    /// Moves to the planned view that some rank has seen.
    pub(super) fn follow_plan(&mut self) -> Result<Change> {
        let _span = self.state.begin_change("planned change");
        let deadline = Instant::now() + self.state.settings.timeout;
        let next =
            self.state.tenure.as_ref().expect("a plan needs a store").clerk.await_planned(deadline);
        match next.and_then(|next| self.go_to(next)) {
            Err(error) if error.kind() == ErrorKind::PeerLost => self.mend(),
            Err(error) => {
                self.state.lane.declare(Cause::Failed(error.to_string()));
                Err(self.state.break_with(error))
            }
            change => change,
        }
    }

    fn go_to(&mut self, next: Next) -> Result<Change> {
        self.state.end_era(Cause::Changing);
        match next {
            Next::View(record) => {
                self.state.enter(&record)?;
                self.open_view()?;
                Ok(Change { epoch: record.epoch, changed: true, detached: false })
            }
            Next::Detached(epoch) => {
                let message = format!("this rank was detached from the group in epoch {epoch}");
                self.state.break_with(Error::new(ErrorKind::Detached, message));
                Ok(Change { epoch, changed: true, detached: true })
            }
        }
    }

    /// Call 0 of every view. Once it is over, all members are known to have left their old views.
    fn open_view(&mut self) -> Result<()> {
        self.barrier()?;
        self.state.seat.move_to(&self.state.circle);
        if let Some(tenure) = &self.state.tenure {
            tenure.clerk.confirm();
            tenure.agent.pool.iter().for_each(|pool| pool.settle());
        }
        Ok(())
    }

    fn mend_alone(&mut self) -> Result<Change> {
        if let Some(error) = self.state.broken.as_ref().filter(|error| error.is_final()) {
            return Err(error.clone());
        }
        let entered = Entered::alone(self.epoch() + 1)?;
        drop(self.state.circle.era.dismantle());
        self.state.lane.alarm.reset();
        self.state.adopt(entered);
        self.open_view()?;
        Ok(Change { epoch: self.epoch(), changed: true, detached: false })
    }
}

impl State {
    /// What the others are told. After a failure it must read as a loss, as that failure may have been.
    pub(super) fn reason_to_recover(&self) -> Cause {
        if self.lane.alarm.fault(u64::MAX).is_some() { Cause::Abandoned } else { Cause::Recovering }
    }

    fn begin_change(&self, name: &str) -> Option<Span> {
        self.circle.era.terms.trace.as_ref().map(|trace| trace.begin_change(name))
    }

    /// Ends all that is in flight. The others' side lanes end too, since we may be what they wait for.
    fn end_era(&self, cause: Cause) {
        let era = &self.circle.era;
        if cause != Cause::Changing || era.has_side_lanes() {
            let fault = Fault { from: 0, culprit: self.circle.view.me(), cause };
            era.terms.intercom.post(Plea::EndAll(fault));
        }
        era.halt(&Cause::Changing);
    }

    fn enter(&mut self, record: &Record) -> Result<()> {
        let last = self.circle.era.dismantle().map(|channel| (&*self.circle.view, channel));
        let entered = self.tenure.as_mut().expect("views come from a store").enter(record, last)?;
        self.adopt(entered);
        Ok(())
    }

    fn adopt(&mut self, entered: Entered) {
        let Terms { runner, gpu, accounts, trace, .. } = &self.circle.era.terms;
        let lasting = Lasting {
            alarm: Arc::clone(&self.lane.alarm),
            runner: Arc::clone(runner),
            gpu: Arc::clone(gpu),
            shelf: &self.seat.shelf,
            accounts: Arc::clone(accounts),
            trace: trace.clone(),
        };
        (self.host_ranks, self.broken) = (entered.host_ranks.clone(), None);
        (self.circle, self.lane) = settle(entered, &self.settings, self.tenure.as_ref(), lasting);
        self.offspring.clear();
    }
}

/// What lasts through all of a member's views.
struct Lasting<'a> {
    alarm: Arc<Alarm>,
    runner: Arc<Runner>,
    gpu: Arc<Binding>,
    shelf: &'a Arc<Shelf>,
    accounts: Arc<Accounts>,
    trace: Option<Arc<Trace>>,
}

/// Begins the era of a view.
fn settle(
    Entered { view, ledger, links, .. }: Entered,
    settings: &Settings,
    tenure: Option<&Tenure>,
    Lasting { alarm, runner, gpu, shelf, accounts, trace }: Lasting<'_>,
) -> (Arc<Circle>, Arc<Lane>) {
    let (channel, pace) = links.unzip();
    accounts.enter(&view);
    trace.iter().for_each(|trace| trace.enter(&view));
    let era = Era::new(Terms {
        world: Arc::clone(&view),
        accounts,
        trace,
        intercom: tenure.map(|tenure| tenure.agent.intercom(view.epoch)).unwrap_or_default(),
        runner,
        gpu,
        pace: pace.unwrap_or(Pace::Crowded),
        forced: settings.forced,
        tuning: settings.tuning.over(view.tuning()),
        timeout: settings.timeout,
    });
    let circle = Arc::new(Circle { era, id: 0, view, label: "".into() });
    let pool = tenure.and_then(|tenure| tenure.agent.pool.clone());
    let lane = circle.found((ledger, alarm), (channel, pool), shelf.porter(&circle));
    (circle, lane)
}
