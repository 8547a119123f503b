//! Times changes of membership. A conductor starts the workers, kills them, and gives the orders.

mod report;
mod worker;

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::report::Figure;
pub use self::report::{Report, Run};
pub use self::worker::work;
use crate::measure::now;

/// A kill comes so long after the last worker has begun to train, when all are back in their calls.
const SETTLING: Duration = Duration::from_millis(2);
/// A batch of calls is so much shorter than a change that more of them are affordable.
const BATCHES_PER_REPETITION: usize = 10;

/// Each has one [`Reply`].
#[derive(Clone, Copy, Deserialize, Serialize)]
enum Order {
    /// Times so many batches of barriers, and between them as many of updates.
    Idle(usize),
    /// Reduces until a peer is lost, recovers, and reduces once more. It also replies as it starts.
    Survive,
    /// Resizes to one rank fewer, and reduces.
    Shrink,
    /// Updates until there is one rank more, and reduces.
    Admit,
}

#[derive(Default, Deserialize, Serialize)]
struct Reply {
    /// Durations, or for `Survive` the time of its end.
    seconds: Vec<f64>,
    /// Elements, since the last reply.
    wrong: u64,
    transport: String,
}

struct Worker {
    child: Child,
    replies: BufReader<ChildStdout>,
}

struct Conductor<F> {
    command: F,
    /// By rank.
    workers: Vec<Worker>,
    wrong: u64,
}

/// `command` makes a process that calls [`work`], and has a coordinator but no rank.
pub fn measure(ranks: usize, repetitions: usize, command: impl Fn() -> Command) -> io::Result<Run> {
    let mut conductor = Conductor { command, workers: Vec::new(), wrong: 0 };
    for rank in 0..ranks {
        conductor.start(&[("RINGFOLD_RANK", rank), ("RINGFOLD_SIZE", ranks)])?;
    }
    let Reply { transport, wrong, .. } = conductor.workers[0].reply()?;
    conductor.wrong += wrong;
    conductor.slowest(1..ranks)?;

    conductor.order(Order::Idle(repetitions * BATCHES_PER_REPETITION))?;
    let batches = conductor.slowest(0..ranks)?;
    let every_other = |first| Figure::of(batches.iter().copied().skip(first).step_by(2).collect());

    let (mut crashes, mut shrinks, mut admissions) = (Vec::new(), Vec::new(), Vec::new());
    for repetition in 0..repetitions {
        crashes.push(conductor.crash(repetition % ranks)?);
        admissions.push(conductor.admit()?);
        shrinks.push(conductor.shrink()?);
        admissions.push(conductor.admit()?);
    }
    Ok(Run {
        transport,
        crash: Figure::of(crashes),
        shrink: Figure::of(shrinks),
        admission: Figure::of(admissions),
        barrier: every_other(0),
        update: every_other(1),
        wrong: conductor.wrong,
    })
}

impl<F: Fn() -> Command> Conductor<F> {
    fn crash(&mut self, victim: usize) -> io::Result<f64> {
        self.order(Order::Survive)?;
        self.slowest(0..self.workers.len())?;
        std::thread::sleep(SETTLING);
        let (mut victim, killed) = (self.workers.remove(victim), now());
        victim.child.kill()?;
        Ok(self.slowest(0..self.workers.len())?[0] - killed)
    }

    fn shrink(&mut self) -> io::Result<f64> {
        self.order(Order::Shrink)?;
        let seconds = self.slowest(0..self.workers.len() - 1)?[0];
        let status = self.workers.pop().expect("a group has ranks").child.wait()?;
        let failed = || io::Error::other(format!("a detached worker ended with {status}"));
        status.success().then_some(seconds).ok_or_else(failed)
    }

    fn admit(&mut self) -> io::Result<f64> {
        let members = self.workers.len();
        self.order(Order::Admit)?;
        self.start(&[("RINGFOLD_JOIN", 1)])?;
        // The newcomer is heard first, since the members would wait for ever if it had failed.
        self.slowest(members..members + 1)?;
        Ok(self.slowest(0..members)?[0])
    }

    fn start(&mut self, place: &[(&str, usize)]) -> io::Result<()> {
        let mut command = (self.command)();
        command.envs(place.iter().map(|(name, value)| (name, value.to_string())));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let replies = BufReader::new(child.stdout.take().expect("it is piped"));
        self.workers.push(Worker { child, replies });
        Ok(())
    }

    fn order(&mut self, order: Order) -> io::Result<()> {
        let mut pipes = self.workers.iter_mut().filter_map(|worker| worker.child.stdin.as_mut());
        pipes.try_for_each(|pipe| send(pipe, &order))
    }

    /// Takes a reply from each of these ranks, and returns the greatest of each of their times.
    fn slowest(&mut self, ranks: std::ops::Range<usize>) -> io::Result<Vec<f64>> {
        let mut slowest = Vec::new();
        for worker in &mut self.workers[ranks] {
            let Reply { seconds, wrong, .. } = worker.reply()?;
            slowest.resize(seconds.len(), 0f64);
            slowest.iter_mut().zip(seconds).for_each(|(most, own)| *most = most.max(own));
            self.wrong += wrong;
        }
        Ok(slowest)
    }
}

impl Worker {
    fn reply(&mut self) -> io::Result<Reply> {
        match receive(&mut self.replies)? {
            Some(reply) => Ok(reply),
            None => Err(io::Error::other(format!("a worker ended with {}", self.child.wait()?))),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    pipe.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}

fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> io::Result<Option<T>> {
    pipe.lines().next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
}
