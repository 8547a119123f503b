//! One process of the group, which does as the conductor says.

use std::error::Error;
use std::io::{stdin, stdout};
use std::time::Duration;

use ringfold::{ErrorKind, Group, Op};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::{Order, Reply, receive, send};
use crate::measure::now;
use crate::trial::BATCH_CALLS;

const ELEMENTS: usize = 256;
/// Stands for the rest of a step, and leaves the newcomer a core to start on.
const STEP: Duration = Duration::from_micros(500);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

struct Worker {
    group: Group,
    /// The epoch of the last allreduce, and how many there have been in it.
    calls: (u64, u64),
    wrong: u64,
}

/// Joins the group, and obeys standard input until it is detached.
pub fn work() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let mut worker = Worker { group: ringfold::init()?, calls: (0, 0), wrong: 0 };
    worker.allreduce(worker.group.size())?;
    worker.reply(Vec::new())?;
    while let Some(order) = receive(&mut stdin().lock())? {
        let seconds = match order {
            Order::Idle(batches) => worker.idle(batches)?,
            Order::Survive => vec![worker.survive()?],
            Order::Shrink => vec![worker.shrink()?],
            Order::Admit => vec![worker.admit()?],
        };
        if worker.group.is_detached() {
            break;
        }
        worker.reply(seconds)?;
    }
    Ok(())
}

impl Worker {
    fn idle(&mut self, batches: usize) -> Result<Vec<f64>> {
        let mut seconds = Vec::new();
        for is_update in [false, true].repeat(batches) {
            self.group.barrier()?;
            let start = now();
            for _ in 0..BATCH_CALLS {
                match is_update {
                    true => self.wrong += u64::from(self.group.update()?.changed),
                    false => self.group.barrier()?,
                }
            }
            seconds.push((now() - start) / BATCH_CALLS as f64);
        }
        Ok(seconds)
    }

    fn survive(&mut self) -> Result<f64> {
        let size = self.group.size();
        self.allreduce(size)?;
        self.reply(Vec::new())?;
        loop {
            match self.allreduce(size) {
                Err(error) if error.kind() == ErrorKind::PeerLost => break,
                outcome => outcome?,
            }
        }
        self.group.recover()?;
        self.allreduce(size - 1)?;
        Ok(now())
    }

    fn shrink(&mut self) -> Result<f64> {
        self.group.barrier()?;
        let (size, start) = (self.group.size() - 1, now());
        if !self.group.resize(size)?.detached {
            self.allreduce(size)?;
        }
        Ok(now() - start)
    }

    fn admit(&mut self) -> Result<f64> {
        let size = self.group.size() + 1;
        if self.group.rank() == 0 {
            self.group.propose(size)?;
        }
        loop {
            std::thread::sleep(STEP);
            self.group.barrier()?;
            let start = now();
            if self.group.update()?.changed {
                self.allreduce(size)?;
                return Ok(now() - start);
            }
        }
    }

    /// The sum is right only if there are `size` ranks, and all are in the same call.
    fn allreduce(&mut self, size: usize) -> ringfold::Result<()> {
        let epoch = self.group.epoch();
        self.calls = (epoch, if self.calls.0 == epoch { self.calls.1 + 1 } else { 0 });
        let unit = |index: usize| (epoch << 24) + (self.calls.1 << 8) + index as u64;
        let (rank, size) = (self.group.rank() as u64, size as u64);
        let mut values: [u64; ELEMENTS] = std::array::from_fn(|index| unit(index) * (rank + 1));
        self.group.allreduce(&mut values, Op::Sum)?;
        let sums = (0..ELEMENTS).map(|index| unit(index) * (size * (size + 1) / 2));
        self.wrong += sums.zip(values).filter(|(due, got)| due != got).count() as u64;
        Ok(())
    }

    fn reply(&mut self, seconds: Vec<f64>) -> Result<()> {
        let transport = (0..self.group.size()).find_map(|peer| self.group.transport(peer));
        let transport = transport.map(|transport| transport.to_string()).unwrap_or_default();
        let wrong = std::mem::take(&mut self.wrong);
        Ok(send(&mut stdout(), &Reply { seconds, wrong, transport })?)
    }
}
