//! The verdict: as a table, as JSON, and as a file for `RINGFOLD_TUNING`.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::report::counted;
use crate::size;

/// What was tried and chosen. It is the same on every rank.
#[derive(Deserialize, Serialize)]
pub struct Report {
    pub(super) ranks: usize,
    pub(super) hosts: usize,
    pub(super) rounds: u32,
    /// Those that this job's layout lets it measure.
    pub(super) thresholds: Vec<Row>,
    /// A value for `RINGFOLD_TUNING`.
    pub(super) setting: String,
    pub(super) wrong: u64,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Row {
    pub(super) name: String,
    pub(super) derived: usize,
    /// The best of the other values, or the one measured.
    pub(super) candidate: Option<usize>,
    /// Its time over the derived value's, on the calls that it changes.
    pub(super) time_share: Option<f64>,
    pub(super) chosen: usize,
}

impl Report {
    /// Wrong elements, over all ranks and calls.
    pub fn wrong(&self) -> u64 {
        self.wrong
    }

    /// The setting, under the table as a comment.
    pub fn file(&self) -> String {
        let heading =
            "Written by `ringfold bench tune`. Name this file in RINGFOLD_TUNING, on every rank.";
        let comment = [heading.into(), String::new()].into_iter().chain(self.table());
        let comment = comment.map(|line| format!("# {line}").trim_end().to_owned() + "\n");
        comment.collect::<String>() + &self.setting.replace(',', "\n") + "\n"
    }

    fn table(&self) -> Vec<String> {
        let (ranks, hosts) = (counted(self.ranks, "rank"), counted(self.hosts, "host"));
        let line = |[name, derived, candidate, time, chosen]: [&str; 5]| {
            format!("{name:<15} {derived:>10} {candidate:>10} {time:>9} {chosen:>10}")
        };
        let rows = self.thresholds.iter().map(|row| {
            let candidate = row.candidate.map_or("-".into(), size::show);
            let time = row.time_share.map_or("-".into(), |share| format!("{share:.2}x"));
            line([&row.name, &size::show(row.derived), &candidate, &time, &size::show(row.chosen)])
        });
        let title = format!("{ranks} in {hosts}, {} rounds", self.rounds);
        let heading = line(["threshold", "derived", "candidate", "its time", "chosen"]);
        [title, String::new(), heading].into_iter().chain(rows).collect()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n", self.table().join("\n"))?;
        match self.wrong {
            0 => writeln!(f, "RINGFOLD_TUNING={}", self.setting),
            wrong => writeln!(f, "{wrong} elements were wrong, so there is no setting."),
        }
    }
}
