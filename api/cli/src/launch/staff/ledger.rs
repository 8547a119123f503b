//! How many newcomers the job needs, and on which hosts.
//!
//! Members are counted in the view, not as processes. So a worker is replaced once the group has
//! gone on without it, and never because it has finished.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use ringfold_engine::Roll;
use ringfold_engine::store::Revision;
use serde::{Deserialize, Serialize};

use super::{LauncherId, Name, Serial, Tally};

/// The launchers' decisions so far. It is in the store, so that any of them can take the next.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(in crate::launch) struct Ledger {
    pub(in crate::launch) job: u64,
    calls: BTreeMap<Serial, Call>,
    next_serial: Serial,
    /// The last request that has been seen to.
    request: Revision,
    /// The size that we supply. It is the wanted one, unless that has met an obstacle.
    level: usize,
    /// How many may be started without counting as restarts.
    credit: usize,
    restarts_left: usize,
    accounts: BTreeMap<LauncherId, Account>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
struct Call {
    launcher: LauncherId,
    /// A `resize` may be waiting for it.
    is_requested: bool,
    is_restart: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
struct Account {
    /// As in [`Tally`]. Starting these is no restart either.
    unused: usize,
    leaving: bool,
}

/// A launcher that is taking part.
pub(in crate::launch) struct Employer<'a> {
    pub(in crate::launch) id: LauncherId,
    pub(in crate::launch) slots: usize,
    pub(in crate::launch) tally: &'a Tally,
}

/// A size to ask for, and why it cannot be had.
pub(in crate::launch) type Amendment = (usize, Option<String>);

/// Who is in the group or on the way there, and is to stay.
struct Census {
    members: usize,
    /// With the newcomers.
    total: usize,
    loads: HashMap<LauncherId, usize>,
}

impl Ledger {
    pub(in crate::launch) fn new(job: u64, size: usize, restarts_left: usize) -> Self {
        Self { job, next_serial: size as Serial, level: size, restarts_left, ..Self::default() }
    }

    pub(in crate::launch) fn calls_on(&self, launcher: LauncherId) -> impl Iterator<Item = Serial> {
        self.calls.iter().filter(move |(_, it)| it.launcher == launcher).map(|(&serial, _)| serial)
    }

    /// Brings the calls into line with the roll.
    pub(in crate::launch) fn revise(
        &mut self,
        roll: &Roll,
        employers: &[Employer<'_>],
    ) -> Option<Amendment> {
        let names: HashSet<_> = Name::of_members(roll).flatten().collect();
        let arrivals = self.open_accounts(employers, &names);
        let mut obstacle = self.close_calls(employers, &names);
        let mut census = self.census(roll, &names);
        let staying: Vec<_> = employers.iter().filter(|it| !it.tally.leaving).collect();

        if std::mem::replace(&mut self.request, roll.wanted_revision) != roll.wanted_revision {
            self.level = self.level.min(roll.wanted);
            if roll.obstacle.is_none() {
                obstacle = self.accept(roll, &staying, &census).err();
            }
        }
        // Until the group is full, any of them might be admitted just as it was being stopped.
        if census.members >= roll.wanted {
            self.calls.retain(|&serial, call| names.contains(&Name(call.launcher, serial)));
        }
        while census.total < self.level && self.call_one(&staying, &mut census) {}
        self.credit = self.credit.min(self.level.saturating_sub(census.total));

        let brought: usize = arrivals.iter().map(|id| self.accounts[id].unused).sum();
        let grown = (census.total.min(roll.wanted) + brought).min(roll.size_max);
        match obstacle {
            Some(_) => Some((roll.wanted, obstacle)),
            None => (brought > 0 && grown > self.level).then_some((grown, None)),
        }
    }

    /// Returns the launchers that are new.
    fn open_accounts(
        &mut self,
        employers: &[Employer<'_>],
        names: &HashSet<Name>,
    ) -> Vec<LauncherId> {
        let before = std::mem::take(&mut self.accounts);
        for &Employer { id, tally: &Tally { unused, leaving, .. }, .. } in employers {
            let known = before.get(&id).copied().unwrap_or(Account { unused, leaving: false });
            if leaving && !known.leaving {
                self.credit += names.iter().filter(|name| name.0 == id).count();
            }
            let unused = if leaving { 0 } else { known.unused };
            self.accounts.insert(id, Account { unused, leaving });
        }
        self.accounts.keys().copied().filter(|id| !before.contains_key(id)).collect()
    }

    /// Returns why a newcomer that was asked for will not come, if one will not.
    fn close_calls(&mut self, employers: &[Employer<'_>], names: &HashSet<Name>) -> Option<String> {
        let mut obstacle = None;
        self.calls.retain(|&serial, call| {
            let tally = employers.iter().find(|it| it.id == call.launcher).map(|it| it.tally);
            let answer = tally.and_then(|it| it.answered.iter().find(|it| it.0 == serial));
            let failure = match answer {
                Some((_, failure)) => failure.clone(),
                None if tally.is_some_and(|tally| !tally.leaving) => return true,
                None if names.contains(&Name(call.launcher, serial)) => return tally.is_some(),
                None => {
                    // A host that has died takes calls until its lease runs out.
                    self.restarts_left += usize::from(call.is_restart);
                    Some("a newcomer's host left before it had joined".to_owned())
                }
            };
            if let Some(failure) = failure.filter(|_| call.is_requested) {
                self.level = self.level.saturating_sub(1);
                obstacle.get_or_insert(failure);
            }
            false
        });
        obstacle
    }

    fn census(&self, roll: &Roll, names: &HashSet<Name>) -> Census {
        let is_leaving = |name: &&Name| self.accounts.get(&name.0).is_some_and(|it| it.leaving);
        let members = roll.members.len() - names.iter().filter(is_leaving).count();
        let called = self.calls.iter().map(|(&serial, call)| Name(call.launcher, serial));
        let coming: Vec<_> = called.filter(|name| !names.contains(name)).collect();
        let strangers =
            roll.newcomers.iter().filter(|it| Name::parse(it.worker.as_deref()).is_none());
        let mut loads: HashMap<_, _> = self.accounts.keys().map(|&id| (id, 0)).collect();
        for name in names.iter().chain(&coming) {
            loads.entry(name.0).and_modify(|load| *load += 1);
        }
        Census { members, total: members + coming.len() + strangers.count(), loads }
    }

    /// Takes on a request, or says why not.
    fn accept(
        &mut self,
        roll: &Roll,
        staying: &[&Employer<'_>],
        census: &Census,
    ) -> Result<(), String> {
        let free = staying.iter().map(|it| it.slots.saturating_sub(census.loads[&it.id]));
        let room = census.total + free.sum::<usize>();
        if roll.wanted > room.max(roll.members.len()) {
            return Err(format!(
                "the job's hosts have slots for {room} workers, not {}; add a host, or give them more slots",
                roll.wanted
            ));
        }
        (self.level, self.credit) = (roll.wanted, roll.wanted.saturating_sub(census.total));
        self.calls.values_mut().for_each(|call| call.is_requested = true);
        Ok(())
    }

    /// Says whether there was a slot for another newcomer, and leave to start it.
    fn call_one(&mut self, staying: &[&Employer<'_>], census: &mut Census) -> bool {
        let open = staying.iter().filter(|it| census.loads[&it.id] < it.slots).map(|it| it.id);
        let best = open.min_by_key(|id| (Reverse(self.accounts[id].unused > 0), census.loads[id]));
        let Some((launcher, account)) = best.and_then(|id| Some((id, self.accounts.get_mut(&id)?)))
        else {
            return false;
        };
        let is_requested = self.credit > 0;
        let is_restart = !is_requested && account.unused == 0;
        if !is_restart {
            self.credit = self.credit.saturating_sub(1);
            account.unused = account.unused.saturating_sub(1);
        } else if self.restarts_left > 0 {
            self.restarts_left -= 1;
        } else {
            return false;
        }
        self.calls.insert(self.next_serial, Call { launcher, is_requested, is_restart });
        self.next_serial += 1;
        census.total += 1;
        census.loads.entry(launcher).and_modify(|load| *load += 1);
        true
    }
}
