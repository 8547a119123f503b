//! An operator's session with a job's store.

use std::time::{Duration, Instant};

use ringfold_engine::census::Census;
use ringfold_engine::store::{self, Outage, Store};
use ringfold_engine::{Attendee, Observer, Roll};
use serde_json::{Value, json};

use super::Access;

/// How long the store has to answer.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("the coordinator cannot be used: {0}")]
    Unreachable(#[from] Outage),
    #[error("no group is running: its workers have not all called init yet, or have ended")]
    NoGroup,
    #[error("{0}")]
    OutOfRange(String),
    #[error("{0}")]
    Failed(String),
}

pub(super) struct Client {
    store: Box<dyn Store>,
    observer: Observer,
}

impl Client {
    /// Returns once the store has told all that it holds.
    pub(super) fn connect(access: &Access) -> Result<Self, Refusal> {
        let deadline = Instant::now() + PATIENCE;
        let mut store = store::connect(&access.coordinator, &access.secret, PATIENCE, deadline)?;
        store.attend();
        store.watch(Observer::PREFIX);
        let mut client = Self { store, observer: Observer::default() };
        while !client.observer.is_synced() {
            if !client.listen(deadline)? {
                return Err(Outage::Deadline.into());
            }
        }
        Ok(client)
    }

    pub(super) fn roll(&self) -> Result<Roll, Refusal> {
        let is_running = |roll: &Roll| roll.members.iter().any(Option::is_some);
        self.observer.roll().filter(is_running).ok_or(Refusal::NoGroup)
    }

    /// Asks the members what they are doing. Afterwards, the roll is that of the census.
    pub(super) fn census(&mut self, patience: Duration) -> Result<Census, Refusal> {
        self.roll()?;
        Census::take(&mut *self.store, &mut self.observer, patience)?.ok_or(Refusal::NoGroup)
    }

    /// Returns the roll from before the request.
    pub(super) fn request(&mut self, size: usize) -> Result<Roll, Refusal> {
        let roll = self.roll()?;
        roll.allow(size).map_err(Refusal::OutOfRange)?;
        roll.request(&mut *self.store, size)?;
        Ok(roll)
    }

    pub(super) fn await_size(
        &mut self,
        before: &Roll,
        size: usize,
        deadline: Instant,
    ) -> Result<(), Refusal> {
        // What comes ahead of our request is not an answer to it.
        let mut is_heard = false;
        while self.listen(deadline)? {
            let roll = self.roll()?;
            is_heard |= roll.wanted_revision != before.wanted_revision && roll.wanted == size;
            match roll.obstacle {
                _ if !is_heard => {}
                _ if roll.members.len() == size => return Ok(()),
                Some(obstacle) => return Err(Refusal::Failed(obstacle)),
                None if roll.wanted == size => {}
                None => {
                    return Err(Refusal::Failed(format!(
                        "a later request asks for {}",
                        roll.wanted
                    )));
                }
            }
        }
        let why =
            "RINGFOLD_TIMEOUT has passed, and the request stands; does the program call update?";
        Err(Refusal::Failed(why.into()))
    }

    /// Takes in one event, and says whether that came in time.
    fn listen(&mut self, deadline: Instant) -> Result<bool, Outage> {
        while Instant::now() < deadline {
            if let Some(event) = self.store.next_event(deadline)? {
                self.observer.handle_event(&event);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The membership, as the HTTP route gives it. `ringfold status --json` adds to it.
pub(super) fn describe(roll: &Roll) -> Value {
    let process = |it: &Attendee| json!({ "host": it.host, "pid": it.pid });
    json!({
        "epoch": roll.epoch,
        "size": roll.members.len(),
        "wanted": roll.wanted,
        "min": roll.size_min,
        "max": roll.size_max,
        "obstacle": roll.obstacle,
        "members": roll.members.iter().map(|it| it.as_ref().map(process)).collect::<Vec<_>>(),
        "newcomers": roll.newcomers.iter().map(process).collect::<Vec<_>>(),
    })
}
