//! `ringfold bench model`: starts a job of this same command for each transport, or is a rank of one.

use ringfold_benchmarks::model::{Report, Workload, measure};
use ringfold_engine::settings::Settings;

use super::{Failed, Ranks, agree, broken, fail, in_a_job, print, refuse, write};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    workload: Workload,

    #[command(flatten)]
    ranks: Ranks,

    /// Print each tensor's name and bytes, and measure nothing
    #[arg(long, conflicts_with = "json")]
    list: bool,
}

pub(super) fn main(arguments: &Arguments, settings: &Settings) -> Result<(), Failed> {
    let Arguments { workload, ranks, list } = arguments;
    workload.validate().map_err(refuse)?;
    if *list {
        return write(&workload.listing());
    } else if in_a_job(settings) {
        return join(arguments, settings);
    }
    workload.fits(ranks.count(), ranks.count()).map_err(refuse)?;
    let report = Report::new(workload, ranks.count(), ranks.start(&["bench", "model"])?);
    print(&report, report.wrong(), ranks.json)
}

fn join(Arguments { workload, ranks, .. }: &Arguments, settings: &Settings) -> Result<(), Failed> {
    let mut group = ringfold::init_with(&ranks.options(settings)?).map_err(fail)?;
    let broken = broken(&group);
    agree(workload.dissenter(&mut group).map_err(&broken)?)?;
    workload.fits(group.size(), group.local_size()).map_err(refuse)?;
    // No rank may take its buffers while another is still asking how much memory is free.
    group.barrier().map_err(&broken)?;
    let run = measure(&mut group, workload).map_err(&broken)?;
    if ranks.hand_over(&group, &run)? || group.rank() != 0 {
        return Ok(());
    }
    let report = Report::new(workload, group.size(), vec![run]);
    print(&report, report.wrong(), ranks.json)
}
