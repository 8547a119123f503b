//! What the doctor has found, as text and as JSON.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::launch::host_name;

/// The widths of the first two columns.
const NAME_COLUMN: usize = 15;
const STATUS_COLUMN: usize = 9;

/// Worse is greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    #[default]
    Ok,
    /// Something is absent or limited, and jobs work without it.
    Info,
    /// A job would fail, or do without something that the host has or the user asked for.
    Problem,
}

#[derive(Deserialize, Serialize)]
struct Finding {
    status: Status,
    text: String,
    fix: Option<String>,
}

/// All that is known of one part of the host.
#[derive(Default, Deserialize, Serialize)]
pub(super) struct Check {
    /// The worst of its findings'.
    status: Status,
    findings: Vec<Finding>,
    /// For programs, what the findings say in words.
    facts: Map<String, Value>,
}

impl Check {
    pub(super) fn ok(&mut self, text: impl Display) {
        self.find(Status::Ok, text, None);
    }

    pub(super) fn info(&mut self, text: impl Display) {
        self.find(Status::Info, text, None);
    }

    pub(super) fn problem(&mut self, text: impl Display, fix: impl Display) {
        self.find(Status::Problem, text, Some(fix.to_string()));
    }

    pub(super) fn fact(&mut self, name: &str, value: impl Serialize) {
        self.facts.insert(name.into(), json!(value));
    }

    fn find(&mut self, status: Status, text: impl Display, fix: Option<String>) {
        self.status = self.status.max(status);
        self.findings.push(Finding { status, text: text.to_string(), fix });
    }

    fn text(&self, name: &str) -> String {
        let (mut name, mut lines) = (name.replace('_', " "), String::new());
        for Finding { status, text, fix } in &self.findings {
            let status = match status {
                Status::Ok => "ok",
                Status::Info => "info",
                Status::Problem => "PROBLEM",
            };
            for (label, text) in
                [(status, text)].into_iter().chain(fix.iter().map(|it| ("fix", it)))
            {
                let name = std::mem::take(&mut name);
                lines += &format!("{name:NAME_COLUMN$}{label:STATUS_COLUMN$}{text}\n");
            }
        }
        lines
    }
}

#[derive(Serialize)]
pub(super) struct Report {
    version: &'static str,
    host: String,
    pub(super) problems: usize,
    checks: Map<String, Value>,
    /// Whether each check is printed as it comes.
    #[serde(skip)]
    is_aloud: bool,
}

impl Report {
    pub(super) fn new(is_aloud: bool) -> Self {
        let version = env!("CARGO_PKG_VERSION");
        let host = host_name();
        if is_aloud {
            super::print(&format!("ringfold {version} on {host}\n\n"));
        }
        Self { version, host, problems: 0, checks: Map::new(), is_aloud }
    }

    pub(super) fn add(&mut self, name: &str, check: Check) {
        if self.is_aloud {
            super::print(&check.text(name));
        }
        self.problems += check.findings.iter().filter(|it| it.status == Status::Problem).count();
        self.checks.insert(name.into(), json!(check));
    }

    pub(super) fn conclusion(&self) -> String {
        match self.problems {
            0 => "\nNo problem found.\n".into(),
            1 => "\n1 problem found.\n".into(),
            problems => format!("\n{problems} problems found.\n"),
        }
    }
}

/// Such as `64 KiB` or `3.3 MiB`.
pub(super) fn size(bytes: u64) -> String {
    let (shift, unit) = match bytes.checked_ilog2().unwrap_or(0) {
        ..20 => (10, "KiB"),
        20..30 => (20, "MiB"),
        30.. => (30, "GiB"),
    };
    let tenths = (bytes as f64 / f64::from(1 << shift) * 10.0).round();
    format!("{} {unit}", tenths / 10.0)
}
