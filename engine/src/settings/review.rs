//! What is wrong with the `RINGFOLD_` variables of an environment.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::{PREFIX, Settings, every_setting, refuse, shown, variable};
use crate::{Error, thread};

/// Lists the variables that get no warning, though they are not settings.
pub const IGNORE: &str = "RINGFOLD_IGNORE";

/// Where each launcher puts a rank's place on its host.
const LOCAL_RANKS: [&str; 4] =
    ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"];

/// The variables of a process. An empty one counts as unset.
pub struct Environment(BTreeMap<String, String>);

/// What one variable amounts to.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    /// Its value, unless that is secret.
    Good(Option<String>),
    /// What `init` would fail with.
    Bad(Error),
    /// It is no setting. Its value is never shown, since it may be a secret under a wrong name.
    Unknown {
        /// The variable that was most likely meant.
        nearest: String,
    },
}

impl Environment {
    /// Of two variables with one name, the later counts.
    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let mut all = BTreeMap::from_iter(variables.into_iter().map(|it| (text(it.0), text(it.1))));
        all.retain(|_, value| !value.is_empty());
        Self(all)
    }

    /// This process's.
    pub fn current() -> Self {
        Self::new(std::env::vars_os())
    }

    /// Each of our variables that is set, in the order of their names.
    pub fn review(&self) -> impl Iterator<Item = (&str, Verdict)> {
        let ours = self.0.iter().filter(|(name, _)| name.starts_with(PREFIX));
        ours.filter_map(|(name, text)| Some((name.as_str(), self.judge(name, text)?)))
    }

    fn judge(&self, name: &str, text: &str) -> Option<Verdict> {
        match every_setting().find(|(setting, _)| variable(setting) == name) {
            Some((setting, set)) => Some(match set(&mut Settings::default(), text) {
                Ok(()) => Verdict::Good((!is_secret(setting)).then(|| shown(text))),
                Err(why) => Verdict::Bad(refuse(name, text, &why)),
            }),
            None if name == IGNORE => Some(Verdict::Good(Some(shown(text)))),
            None if self.ignored().any(|it| it == name) || self.describes_a_service(name) => None,
            None => Some(Verdict::Unknown { nearest: variable(nearest(name)) }),
        }
    }

    fn ignored(&self) -> impl Iterator<Item = &str> {
        self.0.get(IGNORE).into_iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    /// For a service named `ringfold-x`, Kubernetes gives every pod `RINGFOLD_X_SERVICE_HOST`, and
    /// more that begin with `RINGFOLD_X_SERVICE_` or `RINGFOLD_X_PORT`.
    fn describes_a_service(&self, name: &str) -> bool {
        let mut marks = name.match_indices("_SERVICE_").chain(name.match_indices("_PORT"));
        marks.any(|(end, _)| self.0.contains_key(&format!("{}_SERVICE_HOST", &name[..end])))
    }

    /// Warns of unknown variables, once in a process, and only in the first rank of a host. If there
    /// are any, returns the value of [`IGNORE`] that keeps our children from repeating the warning.
    pub fn warn(&self) -> Option<String> {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        let (mut names, mut warning) = (Vec::from_iter(self.ignored()), String::new());
        for (name, verdict) in self.review() {
            if let Verdict::Unknown { nearest } = verdict {
                names.push(name);
                warning += &format!(
                    "ringfold: {} is not a setting, and has no effect; the nearest is {nearest}\n",
                    name.escape_debug()
                );
            }
        }
        if warning.is_empty() {
            return None;
        }
        let is_first = LOCAL_RANKS.iter().all(|&name| self.0.get(name).is_none_or(|it| it == "0"));
        if is_first && !HAS_WARNED.swap(true, Relaxed) {
            // Our threads block SIGPIPE, which a closed stream would raise in the program's own.
            let say = move || _ = io::stderr().write_all(warning.as_bytes());
            let _ = thread::spawn("ringfold-warn", say).map(|thread| thread.join());
        }
        Some(names.join(","))
    }
}

/// Whether the value of the setting with this name must never be shown.
pub fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase();
    name.ends_with("secret") || name.ends_with("password")
}

/// The setting that a slip or two would explain, or else one that has words in common with `name`.
pub(super) fn nearest(name: &str) -> &'static str {
    const SLIPS_MAX: usize = 2;
    let name = name.strip_prefix(PREFIX).unwrap_or(name).to_lowercase();
    let remoteness = |setting: &&str| {
        let edits = strsim::osa_distance(&name, setting);
        let common = setting.split('_').filter(|word| name.split('_').any(|it| it == *word));
        (edits.min(SLIPS_MAX + 1), Reverse(common.count()), edits)
    };
    every_setting().map(|(setting, _)| *setting).min_by_key(remoteness).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn review(variables: &[(&str, &str)]) -> Vec<(String, Verdict)> {
        let all = Environment::new(variables.iter().map(|it| (it.0.into(), it.1.into())));
        all.review().map(|(name, verdict)| (name.into(), verdict)).collect()
    }

    #[test]
    fn any_setting_with_a_letter_dropped_or_two_swapped_is_recognised() {
        for (setting, _) in every_setting() {
            for at in 0..setting.len() - 1 {
                let [mut dropped, mut swapped] = [(); 2].map(|()| setting.as_bytes().to_vec());
                dropped.remove(at);
                swapped.swap(at, at + 1);
                for slip in [dropped, swapped].map(|it| String::from_utf8(it).unwrap()) {
                    // Another setting may be just as near.
                    let found = nearest(&variable(&slip));
                    assert!(found == *setting || strsim::osa_distance(found, &slip) == 1, "{slip}");
                }
            }
        }
    }

    #[test]
    fn a_name_from_memory_leads_to_the_setting_with_its_words() {
        for (guess, setting) in [
            ("RINGFOLD_LOG_LEVEL", "log"),
            ("RINGFOLD_GID_INDEX", "rdma_gid_index"),
            ("RINGFOLD_GPU_DIRECT", "gpudirect"),
            ("RINGFOLD_ALLREDUCE_ALGO", "allreduce_algorithm"),
            ("RINGFOLD_timeout", "timeout"),
        ] {
            assert_eq!(nearest(guess), setting, "{guess}");
        }
    }

    #[test]
    fn only_variables_that_nobody_accounts_for_are_unknown() {
        let found = review(&[
            ("NCCL_DEBUG", "INFO"),
            ("RINGFOLD_COORDINATOR_PORT", "tcp://198.18.0.1:7000"),
            ("RINGFOLD_COORDINATOR_PORT_7000_TCP_ADDR", "198.18.0.1"),
            ("RINGFOLD_COORDINATOR_SERVICE_HOST", "198.18.0.1"),
            ("RINGFOLD_COORDINATOR_SERVICE_PORT_HTTP", "7001"),
            ("RINGFOLD_EMPTY", ""),
            ("RINGFOLD_HOME", "/opt"),
            ("RINGFOLD_IGNORE", "RINGFOLD_ROOT, RINGFOLD_HOME"),
            ("RINGFOLD_PORT", "7000"),
        ]);
        assert_eq!(found[0].0, IGNORE);
        let unknown = Verdict::Unknown { nearest: "RINGFOLD_PORTS".into() };
        assert_eq!(found[1..], [("RINGFOLD_PORT".into(), unknown)]);
    }

    #[test]
    fn no_verdict_shows_a_secret() {
        let found = review(&[
            ("RINGFOLD_COORDINATOR", "etcd://me:hush@a:1"),
            ("RINGFOLD_ETCD_PASSWORD", "hush"),
            ("RINGFOLD_SECERT", "hush"),
            ("RINGFOLD_SECRET", "hush"),
        ]);
        assert!(found.len() == 4 && !format!("{found:?}").contains("hush"), "{found:?}");
    }
}
