//! An elastic training loop that checks every result, and says what it is doing.

use std::io::stderr;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use ringfold::{AbortHandle, ErrorKind, Group, Op, Result, StatePart};
use ringfold_tests::oracle;
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::drills::{Drills, Load};
use crate::fuse;
use crate::holdings::heap_bytes;
use crate::protocol::{self, Label, Order, Phase, Report, Version};

const WEIGHTS: usize = 100_000;

struct Worker {
    label: Label,
    group: Group,
    orders: Receiver<Order>,
    obeyed: usize,
    /// The size that it has been told to resize to, or 0.
    wish: usize,
    version: Version,
    weights: Vec<u64>,
    holds_state: bool,
    /// The epochs of the last `sync_state`, and of the last `Calm` with its count of orders.
    synced: u64,
    calm: (u64, usize),
    drills: Drills,
    is_resting: bool,
}

pub(crate) fn main(label: Label, load: Load) -> ! {
    set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    let outcome = ringfold::init().and_then(|group| {
        let mut worker = Worker::new(label, group, load)?;
        let outcome = worker.train();
        // Half of them leave without finalizing.
        if label.is_multiple_of(2) {
            std::mem::forget(worker);
        }
        outcome
    });
    match outcome {
        Ok(()) => report(label, Report::Detached),
        Err(error) if error.kind() == ErrorKind::Evicted => report(label, Report::Evicted),
        Err(error) => panic!("worker {label}: {error:?}"),
    }
    std::process::exit(0)
}

fn report(label: Label, report: Report) {
    protocol::send(&mut stderr(), &(label, report)).unwrap();
}

/// Acts at once on what cannot wait for a step, and passes every order on to the calling thread.
fn listen(abort: AbortHandle) -> Receiver<Order> {
    let (sender, orders) = mpsc::channel();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines() {
            let order = protocol::parse(&line.unwrap()).unwrap();
            match order {
                Order::Abort => abort.abort(),
                Order::Doom(phase) => fuse::lay(phase),
                _ => {}
            }
            let _ = sender.send(order);
        }
    });
    orders
}

fn weights(Version { progress, digest }: Version) -> impl Iterator<Item = u64> {
    let key = oracle::bits(0, progress as usize, digest as usize) | 1;
    (1..=WEIGHTS as u64).map(move |index| index.wrapping_mul(key))
}

impl Worker {
    fn new(label: Label, mut group: Group, load: Load) -> Result<Self> {
        let holds_state = std::env::var("RINGFOLD_JOIN").is_err();
        // A newcomer would win every election, if it could stand.
        let progress = if holds_state { 0 } else { u64::MAX };
        let version = Version { progress, digest: label.into() };
        Ok(Self {
            label,
            orders: listen(group.abort_handle()),
            obeyed: 0,
            wish: 0,
            version,
            weights: weights(version).collect(),
            holds_state,
            synced: 0,
            calm: (0, 0),
            drills: Drills::new(&mut group, load)?,
            is_resting: false,
            group,
        })
    }

    /// Returns once it is detached.
    fn train(&mut self) -> Result<()> {
        let mut is_broken = false;
        while !self.group.is_detached() {
            let outcome = match () {
                () if is_broken => self.recover(),
                () if self.synced < self.group.epoch() => self.synchronise(),
                () => self.step(),
            };
            is_broken = outcome.is_err();
            if let Err(error) = outcome {
                let line = format!("{} in epoch {}: {error:?}\n", self.label, self.group.epoch());
                eprint!("{line}");
                if !matches!(error.kind(), ErrorKind::PeerLost | ErrorKind::Aborted) {
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    fn recover(&mut self) -> Result<()> {
        let epoch = self.group.epoch();
        // Otherwise the same buffer goes into the next view's calls.
        if epoch.is_multiple_of(2) {
            self.drills.memory.retire(&self.group)?;
        }
        self.enter(Phase::Recover);
        let change = self.group.recover()?;
        assert!(change.changed && change.epoch > epoch, "{change:?} after epoch {epoch}");
        Ok(())
    }

    fn synchronise(&mut self) -> Result<()> {
        self.report_place();
        self.report(Report::Offer(self.holds_state.then_some(self.version)));
        self.enter(Phase::Sync);
        let (epoch, mut digest) = (self.group.epoch(), [self.version.digest]);
        let parts = &mut [StatePart::new(&mut self.weights), StatePart::new(&mut digest)];
        let outcome = self.group.sync_state(&mut self.version.progress, parts);
        self.version.digest = digest[0];
        assert!(self.weights.iter().copied().eq(weights(self.version)), "the state is torn");
        let change = outcome?;
        assert_eq!(change.changed, change.epoch > epoch);
        if change.detached {
            return Ok(());
        }
        (self.synced, self.holds_state) = (change.epoch, true);
        self.report_place();
        self.report(Report::Synced { epoch: change.epoch, version: self.version });
        self.enter(Phase::Step);

        let mut labels = vec![0; self.group.size()];
        labels[self.group.rank()] = self.label;
        self.group.allreduce(&mut labels, Op::Sum)?;
        self.report(Report::Roll { epoch: change.epoch, labels });
        Ok(())
    }

    fn step(&mut self) -> Result<()> {
        while let Ok(order) = self.orders.try_recv() {
            self.obeyed += 1;
            match order {
                Order::Propose(size) => self.group.propose(size)?,
                Order::Resize(size) => self.wish = size,
                // The phase that the fuse was laid for may have been missed.
                Order::Ping => fuse::light_if(|phase| phase != Phase::Resize),
                Order::Rest => {
                    self.drills.rest(&mut self.group)?;
                    self.is_resting = true;
                }
                Order::Abort | Order::Doom(_) => {}
            }
        }
        let mut wish = [self.wish as u64];
        self.group.allreduce(&mut wish, Op::Max)?;

        // Only ranks with one state make the same calls.
        let (epoch, Version { progress, digest }) = (self.group.epoch(), self.version);
        let digest = oracle::bits(epoch as usize, progress as usize, digest as usize);
        self.is_resting &= self.group.size() == 1;
        match self.is_resting {
            true => std::thread::sleep(Duration::from_millis(5)),
            false => self.drills.run(&mut self.group, digest)?,
        }
        self.version = Version { progress: progress + 1, digest };
        self.weights.clear();
        self.weights.extend(weights(self.version));

        let change = if wish == [0] {
            self.group.update()?
        } else {
            self.wish = 0;
            self.enter(Phase::Resize);
            let change = self.group.resize(wish[0] as usize)?;
            self.enter(Phase::Step);
            change
        };
        assert_eq!(change.changed, change.epoch > epoch);
        if wish == [0] && !change.changed && self.calm != (epoch, self.obeyed) {
            self.calm = (epoch, self.obeyed);
            self.drills.memory.check_retired();
            let (obeyed, tally) = (self.obeyed, std::mem::take(&mut self.drills.tally));
            self.report(Report::Calm { epoch, obeyed, tally, heap_bytes: heap_bytes() });
        }
        Ok(())
    }

    fn enter(&self, phase: Phase) {
        self.report(Report::Phase(phase));
        fuse::light_if(|doomed| doomed == phase);
    }

    fn report_place(&self) {
        let (epoch, rank, size) = (self.group.epoch(), self.group.rank(), self.group.size());
        self.report(Report::Placed { epoch, rank, size });
    }

    fn report(&self, news: Report) {
        report(self.label, news);
    }
}
