//! Every setting, defined once. Code and flags override the environment, and both override what
//! another launcher says.

mod coordinator;
mod cuda;
mod etcd;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod launchers;
mod network;
mod rdma;
mod review;
mod secret;
mod tuning;

use std::path::PathBuf;
use std::time::Duration;

use ringfold_transport::Transports;
use ringfold_transport::control::Secret;
use ringfold_transport::tcp::STREAMS_MAX;
use tracing::level_filters::LevelFilter;

pub use self::coordinator::Coordinator;
pub use self::cuda::Cuda;
pub use self::etcd::Etcd;
pub(crate) use self::etcd::{Credentials, EtcdMember};
pub(crate) use self::launchers::{JobId, Mpirun, Site};
use self::launchers::{Launch, Meeting};
pub use self::network::Network;
pub use self::rdma::Rdma;
pub use self::review::{Environment, IGNORE, Verdict, is_secret};
pub use self::secret::personal_file;
pub(crate) use self::secret::{is_personal, personal_folder};
pub use self::tuning::Thresholds;
use crate::plan::{Algorithm, Forced};
use crate::{Error, RANKS_MAX, Rank, Result};

const PREFIX: &str = "RINGFOLD_";
const LABEL_BYTES_MAX: usize = 100;
const DURATION_MAX: Duration = Duration::from_secs(10 * 365 * 86_400);
/// Below this, an ordinary scheduling delay looks like a death.
const LIVENESS_MIN: Duration = Duration::from_millis(100);

/// What one rank was told. `docs/settings.md` explains each.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Settings {
    /// Set if the user or any launcher has made this process a rank.
    pub rank: Option<Rank>,
    pub size: Option<usize>,
    /// Only one that the user or our own launcher named.
    pub coordinator: Option<Coordinator>,
    /// Whether this process is to join a group that is already running.
    pub join: bool,
    pub size_min: Option<usize>,
    pub size_max: Option<usize>,
    pub worker: Option<String>,
    /// What another launcher says. An error here counts only once the answer is needed.
    launch: Result<Option<Launch>>,
    secret: Option<Secret>,
    secret_file: Option<PathBuf>,
    etcd: Credentials,
    pub transports: Transports,
    pub shm_domain: Option<String>,
    pub tcp_streams: usize,
    pub network: Network,
    pub rdma: Rdma,
    pub cuda: Cuda,
    pub timeout: Duration,
    pub liveness: Duration,
    pub forced: Forced,
    pub tuning: Thresholds,
    pub log: Option<LevelFilter>,
    pub trace: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rank: None,
            size: None,
            coordinator: None,
            join: false,
            size_min: None,
            size_max: None,
            worker: None,
            launch: Ok(None),
            secret: None,
            secret_file: None,
            etcd: Credentials::default(),
            transports: Transports::AUTO,
            shm_domain: None,
            tcp_streams: 1,
            network: Network::default(),
            rdma: Rdma::default(),
            cuda: Cuda::default(),
            timeout: Duration::from_secs(30 * 60),
            liveness: Duration::from_secs(10),
            forced: Forced::default(),
            tuning: Thresholds::default(),
            log: None,
            trace: None,
        }
    }
}

type Setter = fn(&mut Settings, &str) -> Result<(), String>;

/// A setting's variable is its name in capitals, after `RINGFOLD_`.
const SETTINGS: &[(&str, Setter)] = &[
    ("rank", |to, text| put(&mut to.rank, number(text, 0, RANKS_MAX - 1))),
    ("size", |to, text| put(&mut to.size, number(text, 1, RANKS_MAX))),
    ("coordinator", |to, text| put(&mut to.coordinator, text.parse())),
    ("join", |to, text| switch(text).map(|value| to.join = value)),
    ("min_size", |to, text| put(&mut to.size_min, number(text, 1, RANKS_MAX))),
    ("max_size", |to, text| put(&mut to.size_max, number(text, 1, RANKS_MAX))),
    ("worker", |to, text| put(&mut to.worker, label(text))),
    ("secret", |to, text| put(&mut to.secret, secret::parse(text))),
    ("secret_file", |to, text| put(&mut to.secret_file, Ok(PathBuf::from(text)))),
    ("transport", |to, text| text.parse().map(|value| to.transports = value)),
    ("shm_domain", |to, text| put(&mut to.shm_domain, label(text))),
    ("tcp_streams", |to, text| number(text, 1, STREAMS_MAX).map(|value| to.tcp_streams = value)),
    ("timeout", |to, text| {
        at_least(text, Duration::from_millis(1)).map(|value| to.timeout = value)
    }),
    ("liveness", |to, text| at_least(text, LIVENESS_MIN).map(|value| to.liveness = value)),
    ("allreduce_algorithm", |to, text| {
        algorithm(&mut to.forced.allreduce, text, Algorithm::ALLREDUCE)
    }),
    ("broadcast_algorithm", |to, text| {
        algorithm(&mut to.forced.broadcast, text, Algorithm::BROADCAST)
    }),
    ("barrier_algorithm", |to, text| algorithm(&mut to.forced.barrier, text, Algorithm::BARRIER)),
    ("reproducible", |to, text| switch(text).map(|value| to.forced.reproducible = value)),
    ("tuning", |to, text| Thresholds::load(text).map(|value| to.tuning = value)),
    ("trace", |to, text| put(&mut to.trace, Ok(PathBuf::from(text)))),
    ("log", |to, text| put(&mut to.log, level(text))),
];

fn every_setting() -> impl Iterator<Item = &'static (&'static str, Setter)> {
    [SETTINGS, network::SETTINGS, rdma::SETTINGS, cuda::SETTINGS, etcd::SETTINGS]
        .into_iter()
        .flatten()
}

fn variable(setting: &str) -> String {
    format!("{PREFIX}{}", setting.to_uppercase())
}

fn variable_text(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned())
}

impl Settings {
    /// Takes each setting from `overrides` if it is there, and else from the environment.
    pub fn load(overrides: &[(String, String)]) -> Result<Self> {
        Self::load_from(overrides, variable_text)
    }

    fn load_from(
        overrides: &[(String, String)],
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let mut settings = Self::default();
        for (name, set) in every_setting() {
            // A file that code names also overrides the variable that it is the file for.
            let overridden = overrides
                .iter()
                .any(|(given, _)| given == name || given.strip_suffix("_file") == Some(name));
            let variable = variable(name);
            if let Some(text) = env(&variable).filter(|text| !overridden && !text.is_empty()) {
                set(&mut settings, &text).map_err(|why| refuse(&variable, &text, &why))?;
            }
        }
        for (name, text) in overrides {
            let Some((_, set)) = every_setting().find(|(known, _)| known == name) else {
                let names: Vec<_> = every_setting().map(|(name, _)| *name).collect();
                let (nearest, names) = (review::nearest(name), names.join(", "));
                return Err(Error::invalid(format!(
                    "{name:?} is not a setting; the nearest is {nearest:?}, and there are {names}"
                )));
            };
            set(&mut settings, text)
                .map_err(|why| refuse(&format!("setting {name}"), text, &why))?;
        }
        if let Some(Coordinator::Etcd(etcd)) = &mut settings.coordinator {
            etcd.credentials = Some(settings.etcd.clone());
        }
        // A program that asks to be alone has nothing to do with the job that it was started in.
        let is_given = |name: &str| overrides.iter().any(|(given, _)| given == name);
        if is_given("size") && settings.size == Some(1) && !is_given("coordinator") {
            (settings.coordinator, settings.join) = (None, false);
        }
        settings.consult_launcher(&env)?;
        Ok(settings)
    }

    /// Takes from another launcher what our own settings leave open.
    fn consult_launcher(&mut self, env: &dyn Fn(&str) -> Option<String>) -> Result<()> {
        let is_placed = self.rank.is_some() && self.size.is_some();
        if self.join || self.size == Some(1) || (is_placed && self.coordinator.is_some()) {
            return Ok(());
        }
        self.launch = launchers::detect(env, launchers::ancestors);
        match self.launch.clone() {
            _ if is_placed => {}
            Err(error) => return Err(error),
            Ok(None) => self.launch = launchers::check_alone(env).map(|()| None),
            Ok(Some(launch)) => {
                self.rank.get_or_insert(launch.rank);
                self.size.get_or_insert(launch.size);
            }
        }
        Ok(())
    }

    /// Where a group of `size` meets if it has no coordinator.
    pub(crate) fn meeting(&self, size: usize) -> Result<Meeting> {
        let needs = format!("a group of {size} needs RINGFOLD_COORDINATOR");
        match self.launch.clone()? {
            Some(launch) if launch.size == size => launch.meeting,
            Some(Launch { launcher, size, .. }) => Err(Error::invalid(format!(
                "{needs}, as it is not the job of {size} that {launcher} started"
            ))),
            None => Err(Error::invalid(format!(
                "{needs}: set it, or start the program with `ringfold run`, srun, mpirun or torchrun"
            ))),
        }
    }

    /// This rank and the group's size. With neither set, the process is a group of one.
    pub(crate) fn place(&self) -> Result<(Rank, usize)> {
        match (self.rank, self.size) {
            (None, None) => self.launch.clone().map(|_| (0, 1)),
            (None, Some(1)) => Ok((0, 1)),
            (Some(rank), Some(size)) if rank < size => Ok((rank, size)),
            (Some(rank), Some(size)) => Err(Error::invalid(format!(
                "RINGFOLD_RANK is {rank}, but must be below RINGFOLD_SIZE, which is {size}"
            ))),
            _ => Err(Error::invalid("RINGFOLD_RANK and RINGFOLD_SIZE must be set together")),
        }
    }

    /// Fails if settings that are each good contradict one another, as `init` would find.
    pub fn check(&self) -> Result<()> {
        if let Some((min, max)) = self.size_min.zip(self.size_max).filter(|(min, max)| min > max) {
            return Err(Error::invalid(format!(
                "RINGFOLD_MIN_SIZE is {min}, but RINGFOLD_MAX_SIZE is only {max}"
            )));
        }
        // A size with no rank is one for `ringfold run`.
        if self.rank.is_some() && !self.join {
            self.place()?;
        }
        if let Some(Coordinator::Etcd(_)) = self.coordinator {
            self.etcd.login().map_err(Error::invalid)?;
        }
        Ok(())
    }

    /// The settings that every rank must have the same, by variable.
    pub(crate) fn shared(&self) -> Vec<(String, String)> {
        let forced =
            |algorithm: Option<Algorithm>| algorithm.map_or("auto", Algorithm::name).to_owned();
        vec![
            ("RINGFOLD_LIVENESS".into(), format!("{:?}", self.liveness)),
            ("RINGFOLD_MIN_SIZE".into(), self.size_min.unwrap_or(1).to_string()),
            ("RINGFOLD_MAX_SIZE".into(), self.size_max.unwrap_or(RANKS_MAX).to_string()),
            ("RINGFOLD_TCP_STREAMS".into(), self.tcp_streams.to_string()),
            ("RINGFOLD_REPRODUCIBLE".into(), u8::from(self.forced.reproducible).to_string()),
            ("RINGFOLD_ALLREDUCE_ALGORITHM".into(), forced(self.forced.allreduce)),
            ("RINGFOLD_BROADCAST_ALGORITHM".into(), forced(self.forced.broadcast)),
            ("RINGFOLD_BARRIER_ALGORITHM".into(), forced(self.forced.barrier)),
            ("RINGFOLD_TUNING".into(), self.tuning.to_string()),
        ]
    }
}

/// Reads `500ms`, `10s`, `1.5m`, `2h`, or a bare number of seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let seconds = match unit {
        "ms" => Some(1e-3),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds =
        seconds.zip(number.trim().parse::<f64>().ok()).map(|(unit, number)| unit * number);
    match seconds.filter(|seconds| *seconds >= 0.0) {
        Some(seconds) if seconds <= DURATION_MAX.as_secs_f64() => {
            Ok(Duration::from_secs_f64(seconds.abs()))
        }
        Some(_) => Err("expected at most ten years".into()),
        None => Err("expected a duration such as 500ms, 10s, 30m, 2h, or 10 for seconds".into()),
    }
}

fn refuse(name: &str, text: &str, why: &str) -> Error {
    Error::invalid(format!("{name} is {:?}: {why}", shown(text)))
}

fn shown(text: &str) -> String {
    // An address may have been written with a password in it.
    let text = text.rsplit_once('@').map_or(text.into(), |(_, rest)| format!("...@{rest}"));
    text.chars().take(200).collect()
}

fn put<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *field = Some(value))
}

fn number(text: &str, min: usize, max: usize) -> Result<usize, String> {
    let value = text.trim().parse().ok().filter(|value| (min..=max).contains(value));
    value.ok_or_else(|| format!("expected a whole number from {min} to {max}"))
}

fn label(text: &str) -> Result<String, String> {
    let fits = text.len() <= LABEL_BYTES_MAX && !text.contains(char::is_control);
    fits.then(|| text.into())
        .ok_or_else(|| format!("expected at most {LABEL_BYTES_MAX} bytes of printable text"))
}

fn switch(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err("expected 1 or 0".into()),
    }
}

fn level(text: &str) -> Result<LevelFilter, String> {
    // `tracing` would also take a number, or nothing.
    let name = Some(text.trim()).filter(|name| name.starts_with(char::is_alphabetic));
    name.and_then(|name| name.parse().ok())
        .ok_or_else(|| "expected off, error, warn, info, debug or trace".into())
}

fn at_least(text: &str, min: Duration) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    if duration >= min { Ok(duration) } else { Err(format!("expected at least {min:?}")) }
}

fn algorithm(
    field: &mut Option<Algorithm>,
    text: &str,
    choices: &[Algorithm],
) -> Result<(), String> {
    let text = text.trim().to_lowercase();
    *field = choices.iter().copied().find(|choice| choice.name() == text);
    if field.is_some() || text == "auto" {
        return Ok(());
    }
    let names: Vec<_> = choices.iter().map(|choice| choice.name()).collect();
    Err(format!("expected auto or one of {}", names.join(", ")))
}

#[cfg(test)]
mod tests;
