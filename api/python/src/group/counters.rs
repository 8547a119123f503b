//! What a rank has sent, and whom it has waited for.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use ringfold_engine::Transport;

use super::Group;

/// What a rank has done since `init`, in the whole group and all of its subgroups together.
#[pyclass(frozen, get_all, module = "ringfold")]
pub(crate) struct Counters {
    /// The bytes of data that it has sent, by transport: "shm", "rdma" and "tcp". Data that several
    /// ranks read counts once for each.
    bytes_sent: BTreeMap<String, u64>,
    /// By rank, the seconds for which its calls have waited for that rank.
    waited: Vec<f64>,
    /// How often it has recovered from a failure.
    recoveries: u64,
}

#[pymethods]
impl Group {
    /// This rank's `Counters` as they stand. Any thread may ask, even during a call.
    fn counters(&self) -> Counters {
        let read = self.core.gauge.read();
        let transports = [Transport::Shm, Transport::Rdma, Transport::Tcp];
        Counters {
            bytes_sent: transports.map(|it| (it.to_string(), read.bytes_sent(it))).into(),
            waited: (0..self.size()).map(|peer| read.waited(peer).as_secs_f64()).collect(),
            recoveries: read.recoveries(),
        }
    }
}

#[pymethods]
impl Counters {
    fn __repr__(&self) -> String {
        let Self { bytes_sent, waited, recoveries } = self;
        format!(
            "<ringfold.Counters: bytes_sent={bytes_sent:?}, waited={waited:.3?}, recoveries={recoveries}>"
        )
    }
}
