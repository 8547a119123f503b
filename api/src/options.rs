//! Settings given in code.

use std::fmt;
use std::time::Duration;

use ringfold_engine::settings::{Settings, is_secret};

use crate::Result;

/// Settings for [`init_with`](crate::init_with). Those not given come from the environment:
/// from `RINGFOLD_` variables, and then from those of `srun`, `mpirun` or `torchrun`.
///
/// Values are checked by `init_with`. Here two threads form a group with no launcher:
///
/// ```
/// let place = format!("unix:example-{}", std::process::id());
/// let options = ringfold::Options::new().size(2).coordinator(place).secret("known to both");
/// std::thread::scope(|scope| {
///     for rank in 0..2 {
///         let options = options.clone().rank(rank);
///         scope.spawn(move || {
///             let mut total = [rank as u32 + 1];
///             ringfold::init_with(&options).unwrap().allreduce(&mut total, ringfold::Op::Sum).unwrap();
///             assert_eq!(total, [3]);
///         });
///     }
/// });
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Options {
    settings: Vec<(String, String)>,
}

impl Options {
    /// No settings yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Any setting, as the text that its variable would hold. The name is the variable's in lower
    /// case, without `RINGFOLD_`: `set("transport", "tcp")`.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.settings.retain(|(given, _)| *given != name);
        self.settings.push((name, value.into()));
        self
    }

    /// This rank, from 0.
    pub fn rank(self, rank: usize) -> Self {
        self.set("rank", rank.to_string())
    }

    /// The number of ranks. With 1, the process is alone whatever launcher started it.
    pub fn size(self, size: usize) -> Self {
        self.set("size", size.to_string())
    }

    /// Where the ranks meet: `HOST:PORT`, or `unix:NAME` within one host. If nothing listens
    /// there, rank 0 does.
    pub fn coordinator(self, address: impl Into<String>) -> Self {
        self.set("coordinator", address)
    }

    /// The text that all ranks, and nobody else, know.
    pub fn secret(self, secret: impl Into<String>) -> Self {
        self.set("secret", secret)
    }

    /// How long one call, or `init`, may wait for the other ranks.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set("timeout", timeout.as_secs_f64().to_string())
    }

    /// How long a rank's process may be silent before it counts as lost.
    pub fn liveness(self, liveness: Duration) -> Self {
        self.set("liveness", liveness.as_secs_f64().to_string())
    }

    pub(crate) fn load(&self) -> Result<Settings> {
        Settings::load(&self.settings)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self
            .settings
            .iter()
            .map(|(name, value)| (name, if is_secret(name) { ".." } else { value }));
        f.debug_map().entries(shown).finish()
    }
}
