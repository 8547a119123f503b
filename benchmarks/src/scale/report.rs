//! The figures, as tables or for serialising.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::Workload;
use super::holdings::Holdings;
use super::ranks::{LARGE_BYTES, SMALL_BYTES, Startup};
use super::sizes::Sweep;
use crate::report::{counted, figure, verdict};
use crate::size;
use crate::workload::name;

/// One run for each transport. It displays as two tables.
#[derive(Serialize)]
pub struct Report {
    rounds: u32,
    runs: Vec<Run>,
}

/// The figures of one transport.
#[derive(Serialize)]
pub struct Run {
    by_ranks: Vec<Startup>,
    by_size: Option<Sweep>,
}

impl Run {
    /// Either may have been left out.
    pub fn new(by_ranks: Vec<Startup>, by_size: Option<Sweep>) -> Self {
        Self { by_ranks, by_size }
    }
}

impl Report {
    /// Gathers `runs`, which all measured `workload`.
    pub fn new(workload: &Workload, runs: Vec<Run>) -> Self {
        Self { rounds: workload.rounds, runs }
    }

    /// How many elements were wrong.
    pub fn wrong(&self) -> u64 {
        let rows = self.sweeps().flat_map(|sweep| &sweep.rows);
        self.startups().map(|it| it.wrong).chain(rows.map(|row| row.wrong)).sum()
    }

    fn startups(&self) -> impl Iterator<Item = &Startup> {
        self.runs.iter().flat_map(|run| &run.by_ranks)
    }

    fn sweeps(&self) -> impl Iterator<Item = &Sweep> {
        self.runs.iter().flat_map(|run| &run.by_size)
    }

    fn by_ranks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [small, large] = [SMALL_BYTES, LARGE_BYTES].map(size::show);
        writeln!(
            f,
            "start-up in one host, and what a rank holds after calls of {small} and {large}\n"
        )?;
        let names = ["ranks", "start", "init", "init CPU", "exit"];
        line(f, "", names.iter().chain(&MEMORY).chain(&["files", "threads"]))?;
        line(f, "", ["", "ms", "ms", "ms", "ms", "MiB", "MiB", "MiB"])?;
        for it in self.startups() {
            let times = [it.start_ms, it.init_ms, it.init_cpu_ms, it.exit_ms].map(figure);
            let counts = [it.held.descriptors, it.held.threads].map(|count| count.to_string());
            let cells = [&[it.ranks.to_string()][..], &times, &memory(it.held), &counts];
            line(f, &it.transport, cells.concat())?;
        }
        writeln!(f)
    }

    fn by_size(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ranks = Workload::PAIR;
        writeln!(
            f,
            "allreduce of f32, sum, in place, {ranks} ranks, and what a rank then holds\n"
        )?;
        line(f, "", ["buffers", "size", "p50", "a byte", "growth"].iter().chain(&MEMORY))?;
        line(f, "", ["", "", "ms", "ps", "", "MiB", "MiB", "MiB"])?;
        for Sweep { transport, rows } in self.sweeps() {
            for row in rows {
                let case = [name(&row.buffers), size::show(row.bytes)];
                let times = [row.p50_ms, row.ps_per_byte, row.growth].map(figure);
                line(f, transport, [&case[..], &times, &memory(row.held)].concat())?;
            }
        }
        writeln!(f)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.startups().next().is_some() {
            self.by_ranks(f)?;
        }
        if self.sweeps().next().is_some() {
            self.by_size(f)?;
        }
        let rounds = counted(self.rounds as usize, "round");
        writeln!(
            f,
            "Times are medians of {rounds}. Memory is a mean over the ranks, without their buffers."
        )?;
        verdict(f, self.wrong())
    }
}

const MEMORY: [&str; 3] = ["private", "shared", "tables"];

fn memory(held: Holdings) -> [String; 3] {
    [held.private_bytes, held.shared_bytes, held.page_table_bytes]
        .map(|bytes| format!("{:.2}", bytes as f64 / f64::from(1 << 20)))
}

fn line(
    f: &mut Formatter<'_>,
    transport: &str,
    cells: impl IntoIterator<Item: Display>,
) -> fmt::Result {
    let cells = String::from_iter(cells.into_iter().map(|cell| format!(" {cell:>9}")));
    writeln!(f, "{transport:<7}{cells}")
}
