//! The processes of a run, their store, and all that is known of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use ringfold_engine::store::Server;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::audit::Audit;
use crate::protocol::{self, Label, Order, Phase, Report};
use crate::{Scenario, clock};

const POLL: Duration = Duration::from_millis(2);
const JOURNAL_LINES_SHOWN: usize = 150;

pub(crate) struct Crew<'a> {
    scenario: &'a Scenario,
    store: Server,
    /// Those that have not been killed and have not exited.
    pub(crate) workers: BTreeMap<Label, Worker>,
    pub(crate) audit: Audit,
    pub(crate) started: Label,
    /// Those that have been stopped for long. No other may be evicted.
    pub(crate) silent: BTreeSet<Label>,
    pub(crate) evicted: usize,
    /// What the victims of signals had last said that they were doing.
    pub(crate) hits: BTreeMap<Phase, usize>,
    /// Killed, and not yet reaped.
    dying: Vec<Child>,
    pipe: PipeWriter,
    lines: Receiver<String>,
    journal: (PathBuf, File),
    /// The workers' home, working and temporary folder, in which they must leave nothing.
    folder: TempDir,
    began: Duration,
}

pub(crate) struct Worker {
    pub(crate) child: Child,
    pub(crate) phase: Phase,
    ordered: usize,
    pub(crate) is_doomed: bool,
    /// The epoch of its last `Calm`, if it has had no order since.
    pub(crate) calm: Option<u64>,
    pub(crate) heap_bytes: usize,
    /// Since when, for how long, and since when in real time. With no length it waits for [`Crew::thaw`].
    pub(crate) stop: Option<(Duration, Option<Duration>, Instant)>,
    /// How long it has been stopped since it last took part in a step.
    pub(crate) silence: Duration,
}

impl<'a> Crew<'a> {
    pub(crate) fn new(scenario: &'a Scenario, name: &str) -> Self {
        let ((reader, pipe), (sender, lines)) = (io::pipe().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            BufReader::new(reader).lines().try_for_each(|line| sender.send(line.unwrap()))
        });
        let file = format!("chaos-{name}-{}.log", std::process::id());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file);
        Self {
            scenario,
            store: Server::private().unwrap(),
            workers: BTreeMap::new(),
            audit: Audit::default(),
            started: 0,
            silent: BTreeSet::new(),
            evicted: 0,
            hits: BTreeMap::new(),
            dying: Vec::new(),
            pipe,
            lines,
            journal: (path.clone(), File::create(path).unwrap()),
            folder: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
            began: clock::now(),
        }
    }

    /// Starts this test again, as one of so many founders or else as a newcomer.
    pub(crate) fn start(&mut self, host: usize, founders: Option<usize>) {
        let Scenario { transport, rdma_ports, size_min, size_max, liveness, .. } = self.scenario;
        let (label, mut command) = (self.started, Command::new(std::env::current_exe().unwrap()));
        command.arg(std::thread::current().name().unwrap());
        command.args(["--exact", "--include-ignored", "--nocapture"]);
        let mut set = |name: &str, value: &dyn ToString| {
            command.env(format!("RINGFOLD_{name}"), value.to_string());
        };
        set("COORDINATOR", &self.store.address());
        set("SECRET", &self.store.secret());
        set("TRANSPORT", transport);
        set("SHM_DOMAIN", &host);
        set("MIN_SIZE", size_min);
        set("MAX_SIZE", size_max);
        set("LIVENESS", &format!("{}ms", liveness.as_millis()));
        // No timeout is to get a run out of a hang.
        set("TIMEOUT", &"24h");
        self.scenario.settings.iter().for_each(|(name, value)| set(name, value));
        rdma_ports.iter().cycle().nth(host).inspect(|port| set("RDMA_DEVICES", port));
        match founders {
            Some(size) => {
                set("RANK", &label);
                set("SIZE", &size);
            }
            None => set("JOIN", &1),
        }
        let folder = self.folder.path();
        command.current_dir(folder).envs([("HOME", folder), ("TMPDIR", folder)]);
        // Otherwise the C library keeps large blocks that have been freed, and they look leaked.
        command.env("MALLOC_MMAP_THRESHOLD_", "262144");
        command.env(protocol::LABEL, label.to_string()).stdin(Stdio::piped()).stdout(Stdio::null());
        let child = command.stderr(self.pipe.try_clone().unwrap()).spawn().unwrap();
        self.note(format_args!("start {label}, pid {}, on host {host}", child.id()));
        let (ordered, is_doomed, calm, heap_bytes, stop, silence) = Default::default();
        let phase = Phase::Init;
        let worker = Worker { child, phase, ordered, is_doomed, calm, heap_bytes, stop, silence };
        self.workers.insert(label, worker);
        self.started += 1;
    }

    pub(crate) fn order(&mut self, label: Label, order: Order) {
        self.note(format_args!("order {label}: {order:?}"));
        let worker = self.workers.get_mut(&label).unwrap();
        (worker.ordered, worker.calm) = (worker.ordered + 1, None);
        worker.is_doomed |= matches!(order, Order::Doom(_));
        // It may just have exited.
        let _ = protocol::send(worker.child.stdin.as_mut().unwrap(), &order);
    }

    pub(crate) fn kill(&mut self, label: Label) {
        let Worker { mut child, phase, .. } = self.workers.remove(&label).unwrap();
        *self.hits.entry(phase).or_default() += 1;
        child.kill().unwrap();
        self.dying.push(child);
        self.note(format_args!("kill {label}"));
    }

    pub(crate) fn stop(&mut self, label: Label, length: Option<Duration>) {
        let worker = self.workers.get_mut(&label).unwrap();
        *self.hits.entry(worker.phase).or_default() += 1;
        worker.stop = Some((clock::now(), length, Instant::now()));
        // It may be woken, and learn of its eviction, before we resume it.
        let is_long = length.is_none_or(|length| length > self.scenario.liveness / 2);
        self.silent.extend(is_long.then_some(label));
        kill_process(Pid::from_child(&worker.child), Signal::STOP).unwrap();
        self.note(format_args!("stop {label} for {length:?}"));
    }

    /// Resumes all that are stopped.
    pub(crate) fn thaw(&mut self) {
        self.resume_if(|_, _| true);
    }

    fn resume_if(&mut self, is_due: impl Fn(Duration, Option<Duration>) -> bool) {
        let mut resumed = Vec::new();
        for (&label, worker) in &mut self.workers {
            if let Some((.., since)) = worker.stop.take_if(|it| is_due(clock::now() - it.0, it.1)) {
                kill_process(Pid::from_child(&worker.child), Signal::CONT).unwrap();
                // In real time, since its peers ran on while we may have been held up.
                worker.silence += since.elapsed();
                self.silent.extend((worker.silence > self.scenario.liveness / 2).then_some(label));
                resumed.push(label);
            } else if worker.stop.is_some() {
                // Whoever suspends and continues the whole run continues this one too.
                kill_process(Pid::from_child(&worker.child), Signal::STOP).unwrap();
            }
        }
        resumed.into_iter().for_each(|label| self.note(format_args!("resume {label}")));
    }

    /// Takes in one line, if one comes soon, and sees to exits and to stops that are over.
    pub(crate) fn poll(&mut self, patience: Duration) {
        if let Ok(line) = self.lines.recv_timeout(patience.min(POLL)) {
            self.note(format_args!("{line}"));
            protocol::parse(&line)
                .into_iter()
                .for_each(|(label, it)| self.handle_report(label, it));
            return;
        }
        self.resume_if(|elapsed, length| length.is_some_and(|length| elapsed >= length));
        self.dying.retain_mut(|child| child.try_wait().unwrap().is_none());
        self.workers.retain(|label, worker| {
            let Some(status) = worker.child.try_wait().unwrap() else { return true };
            if worker.is_doomed && status.signal() == Some(libc::SIGKILL) {
                *self.hits.entry(worker.phase).or_default() += 1;
            } else {
                assert!(status.success(), "worker {label} ended with {status}");
            }
            false
        });
    }

    fn handle_report(&mut self, label: Label, report: Report) {
        self.audit.handle_report(label, &report);
        if let Report::Evicted = report {
            assert!(self.silent.contains(&label), "worker {label} was evicted, but was not silent");
            self.evicted += 1;
        }
        let Some(worker) = self.workers.get_mut(&label) else { return };
        match report {
            Report::Phase(phase) => worker.phase = phase,
            Report::Calm { epoch, obeyed, heap_bytes, .. } if obeyed == worker.ordered => {
                (worker.calm, worker.heap_bytes) = (Some(epoch), heap_bytes);
            }
            _ => {}
        }
    }

    pub(crate) fn note(&mut self, text: std::fmt::Arguments) {
        let line = format!("{:9.4} {text}\n", (clock::now() - self.began).as_secs_f64());
        self.journal.1.write_all(line.as_bytes()).unwrap();
    }
}

impl Drop for Crew<'_> {
    fn drop(&mut self) {
        while let Ok(line) = self.lines.try_recv() {
            self.note(format_args!("{line}"));
        }
        let workers = self.workers.values_mut().map(|worker| &mut worker.child);
        let mut children: Vec<_> = workers.chain(&mut self.dying).collect();
        children.iter_mut().for_each(|child| _ = child.kill());
        children.iter_mut().for_each(|child| _ = child.wait());
        let path = &self.journal.0;
        if !std::thread::panicking() {
            let left: Vec<_> = fs::read_dir(self.folder.path()).unwrap().collect();
            assert!(left.is_empty(), "the workers have left files: {left:?}");
            return fs::remove_file(path).unwrap();
        }
        let journal = fs::read_to_string(path).unwrap_or_default();
        let lines: Vec<_> = journal.lines().collect();
        let shown = &lines[lines.len().saturating_sub(JOURNAL_LINES_SHOWN)..];
        eprintln!("the end of {}:\n{}", path.display(), shown.join("\n"));
    }
}
