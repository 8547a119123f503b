//! How a rank gets into its first view, and from each to the next.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Instant;

use ringfold_transport::fork::Generation;

use super::drive::Driver;
use super::{Change, Group, Shared, State};
use crate::execute::Executor;
use crate::membership::{self, Cause, Entered, FIRST_EPOCH, Joined, Next, Record, Tenure};
use crate::settings::Settings;
use crate::{Error, ErrorKind, Result};

impl Group {
    /// Returns when all the founders have joined or, for a newcomer, once it has been admitted.
    pub fn join(settings: &Settings) -> Result<Self> {
        let joined = if settings.join {
            membership::apply(settings)?
        } else {
            match settings.place()? {
                (_, 1) if settings.rank.is_none() || settings.coordinator.is_none() => {
                    let mut group = Self::new(settings, None, Entered::alone(FIRST_EPOCH)?);
                    return group.open_view().map(|()| group);
                }
                place => membership::found(settings, place)?,
            }
        };
        let Joined { mut tenure, record, server, is_closed } = joined;
        let entered = tenure.enter(&record, None)?;
        let mut group = Self::new(settings, Some(tenure), entered);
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

    fn new(settings: &Settings, tenure: Option<Tenure>, entered: Entered) -> Self {
        let alarm = tenure.as_ref().map_or_else(Arc::default, |it| Arc::clone(&it.agent.alarm));
        let (view, ledger) = (Arc::clone(&entered.view), Arc::clone(&entered.ledger));
        let mut state = State {
            shared: Shared { view, ledger, alarm },
            host_ranks: Vec::new(),
            next: 0,
            broken: None,
            holds_state: !settings.join,
            settings: settings.clone(),
            lodging: tenure.as_ref().map(|tenure| tenure.agent.lodging()),
            tenure,
            driver: None,
            server: None,
        };
        state.adopt(entered);
        Self { generation: Generation::current(), state: ManuallyDrop::new(Box::new(state)) }
    }

    /// Gives up our view for the next, and does so again for as long as members are lost on the way.
    pub(super) fn mend(&mut self) -> Result<Change> {
        let deadline = Instant::now() + self.state.settings.timeout;
        loop {
            let Some(tenure) = &self.state.tenure else { return self.mend_alone() };
            match tenure.clerk.recover(deadline).and_then(|next| self.go_to(next)) {
                Err(error) if error.kind() == ErrorKind::PeerLost && Instant::now() < deadline => {}
                outcome => return outcome.map_err(|error| self.state.break_with(error)),
            }
        }
    }

    /// Moves to the planned view that some rank has seen.
    pub(super) fn follow_plan(&mut self) -> Result<Change> {
        let deadline = Instant::now() + self.state.settings.timeout;
        let next =
            self.state.tenure.as_ref().expect("a plan needs a store").clerk.await_planned(deadline);
        match next.and_then(|next| self.go_to(next)) {
            Err(error) if error.kind() == ErrorKind::PeerLost => self.mend(),
            Err(error) => {
                self.state.declare(Cause::Failed(error.to_string()));
                Err(self.state.break_with(error))
            }
            change => change,
        }
    }

    fn go_to(&mut self, next: Next) -> Result<Change> {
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
        self.state.tenure.iter().for_each(|tenure| tenure.clerk.confirm());
        Ok(())
    }

    fn mend_alone(&mut self) -> Result<Change> {
        if let Some(error) = self.state.broken.as_ref().filter(|error| error.is_final()) {
            return Err(error.clone());
        }
        let entered = Entered::alone(self.epoch() + 1)?;
        self.state.shared.alarm.reset();
        self.state.adopt(entered);
        self.open_view()?;
        Ok(Change { epoch: self.epoch(), changed: true, detached: false })
    }
}

impl State {
    fn enter(&mut self, record: &Record) -> Result<()> {
        let last = self.driver.take().map(|driver| (&*self.shared.view, driver.executor.channel));
        let entered = self.tenure.as_mut().expect("views come from a store").enter(record, last)?;
        self.adopt(entered);
        Ok(())
    }

    fn adopt(&mut self, Entered { view, ledger, host_ranks, links }: Entered) {
        self.driver = links.map(|(mut channel, pace)| {
            channel.set_looks(pace.looks());
            let executor = Executor::new(channel, &view.topology, view.rank, self.settings.forced);
            Driver { executor, pace, timeout: self.settings.timeout }
        });
        (self.shared.view, self.shared.ledger) = (view, ledger);
        (self.host_ranks, self.next, self.broken) = (host_ranks, 0, None);
    }
}
