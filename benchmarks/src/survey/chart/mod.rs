//! The survey as text, which stays within a screen or two however large the job is.

use std::collections::BTreeMap;
use std::fmt::{Formatter, Result};

use super::hosts::Hosts;
use super::matrix::{HIGH_LATENCY_FACTOR, LOW_BANDWIDTH_SHARE, Link, Matrix};
use super::summary::{Figures, Side, Summary};
use crate::report::{counted, figure};
use crate::size;
use crate::workload::{Operation, name};

/// The most ranks whose matrix shows figures.
const GRID_RANKS_MAX: usize = 16;
const MAP_CELLS_MAX: usize = 64;
const LISTED_MAX: usize = 10;

pub(super) fn summary(f: &mut Formatter<'_>, summary: &Summary, hosts: &Hosts) -> Result {
    let operation = name(&summary.operation);
    let sides = [("intra-host", &summary.intra_host), ("inter-host", &summary.inter_host)];
    let sides = Vec::from_iter(sides.iter().filter_map(|(name, it)| Some((name, it.as_ref()?))));
    let line = |label: &str, cells: &dyn Fn(&Side) -> [String; 4]| {
        let cells = sides.iter().map(|(_, side)| cells(side));
        let cells = cells.map(|[a, b, c, d]| format!("  {a:>12} {b:>6} {c:>9} {d:>10}"));
        format!("{label:17}{}", String::from_iter(cells))
    };

    write!(
        f,
        "{} on {}\n\n{:17}",
        counted(hosts.ranks(), "rank"),
        counted(hosts.all.len(), "host"),
        ""
    )?;
    sides.iter().try_for_each(|(name, _)| write!(f, "  {:-^40}", format!(" {name} ")))?;
    for headings in [["transport", "ranks", "latency", "bandwidth"], ["", "", "µs", "GB/s"]] {
        write!(f, "\n{}", line("", &|_| headings.map(String::from)))?;
    }
    for (at, label) in ["one pair", "all pairs at once", &operation].into_iter().enumerate() {
        write!(f, "\n{}", line(label, &|side| cells(side.rows()[at])))?;
    }

    let [short, long] = sizes(&sides[0].1.one_pair);
    writeln!(
        f,
        "\n\nPairs swap {short} for latency, and {long} for bandwidth: each way, summed over the pairs."
    )?;
    let collective = sides.iter().find_map(|(_, side)| side.collective.as_ref());
    if let Some([short, long]) =
        collective.filter(|_| summary.operation != Operation::Barrier).map(sizes)
    {
        writeln!(f, "For {operation} they are p50 at {short} and busbw at {long}.")?;
    }
    let absence = match (&summary.intra_host, &summary.inter_host) {
        (_, None) => "All ranks are on one host, so there are no inter-host figures.",
        (None, _) => "No host has two ranks, so there are no intra-host figures.",
        (Some(Side { collective: None, .. }), _) => {
            "No host's ranks share a network namespace, which they need for a group of their own."
        }
        _ => return Ok(()),
    };
    writeln!(f, "{absence}")
}

fn cells(figures: Option<&Figures>) -> [String; 4] {
    let Some(it) = figures else { return ["-"; 4].map(String::from) };
    let bandwidth = if it.bandwidth_bytes == 0 { "-".into() } else { figure(it.gb_per_s) };
    [it.transport.clone(), it.ranks.len().to_string(), figure(it.latency_us), bandwidth]
}

fn sizes(figures: &Figures) -> [String; 2] {
    [figures.latency_bytes, figures.bandwidth_bytes].map(size::show)
}

pub(super) fn matrix(f: &mut Formatter<'_>, matrix: &Matrix, hosts: &Hosts) -> Result {
    if hosts.ranks() <= GRID_RANKS_MAX {
        writeln!(
            f,
            "\nLatency of each pair by itself, in µs at {}",
            size::show(matrix.latency_bytes)
        )?;
        grid(f, matrix, hosts, |link| (link.latency_us, link.high_latency))?;
        writeln!(
            f,
            "\nBandwidth of each pair by itself, in GB/s each way at {}",
            size::show(matrix.bandwidth_bytes)
        )?;
        grid(f, matrix, hosts, |link| (link.gb_per_s, link.low_bandwidth))?;
    } else {
        map(f, matrix, hosts)?;
    }
    slow_links(f, matrix, hosts)
}

fn grid(
    f: &mut Formatter<'_>,
    matrix: &Matrix,
    hosts: &Hosts,
    cell: fn(&Link) -> (f64, bool),
) -> Result {
    let ranks = 0..hosts.ranks();
    let width = hosts.all.iter().map(|host| host.name.len()).max().unwrap_or(0);
    let headings = String::from_iter(ranks.clone().map(|rank| format!(" {rank:>6}")));
    writeln!(f, "{:width$}  {headings}", "")?;
    for row in ranks.clone() {
        let cells = ranks.clone().map(|column| {
            match matrix.link([row.min(column), row.max(column)]).map(cell) {
                Some((value, is_slow)) => {
                    format!("{:>6}{}", figure(value), if is_slow { '!' } else { ' ' })
                }
                None => format!("{:>6} ", "-"),
            }
        });
        writeln!(
            f,
            "{:width$} {row:>2}{}",
            hosts.of(row).name,
            String::from_iter(cells).trim_end()
        )?;
    }
    Ok(())
}

/// One character for a pair, or for a square of pairs.
fn map(f: &mut Formatter<'_>, matrix: &Matrix, hosts: &Hosts) -> Result {
    let (size, span) = (hosts.ranks(), hosts.ranks().div_ceil(MAP_CELLS_MAX));
    let side = size.div_ceil(span);
    let mut cells = vec![vec![' '; side]; side];
    for link in &matrix.links {
        let [one, other] = link.ranks.map(|rank| rank / span);
        let mark = if link.is_slow() || cells[one][other] == '!' { '!' } else { '.' };
        (cells[one][other], cells[other][one]) = (mark, mark);
    }
    let (measured, all, span_ranks) =
        (matrix.links.len(), size * (size - 1) / 2, counted(span, "rank"));
    writeln!(
        f,
        "\n{measured} of {all} pairs, each by itself; {span_ranks} to a row or column, blank where not measured"
    )?;
    let headings = String::from_iter((0..size).step_by(8 * span).map(|rank| format!("{rank:<8}")));
    writeln!(f, "     {}", headings.trim_end())?;
    cells.into_iter().enumerate().try_for_each(|(row, cells)| {
        writeln!(f, "{:>4} {}", row * span, String::from_iter(cells).trim_end())
    })
}

fn slow_links(f: &mut Formatter<'_>, matrix: &Matrix, hosts: &Hosts) -> Result {
    let mut slow = Vec::from_iter(matrix.links.iter().filter(|link| link.is_slow()));
    if slow.is_empty() {
        return writeln!(f, "\nNo link is much slower than the others of its kind.");
    }
    let (count, percent) = (counted(slow.len(), "slow link"), LOW_BANDWIDTH_SHARE * 100.0);
    writeln!(
        f,
        "\n! {count}: under {percent}% of the usual bandwidth, or over {HIGH_LATENCY_FACTOR} times the usual latency"
    )?;
    slow.sort_by(|one, other| other.slowdown().total_cmp(&one.slowdown()));
    for link in slow.iter().take(LISTED_MAX) {
        let [one, other] = link.ranks.map(|rank| format!("{rank} ({})", hosts.of(rank).name));
        let [rate, latency, usual_rate, usual_latency] =
            [link.gb_per_s, link.latency_us, link.usual_gb_per_s, link.usual_latency_us]
                .map(figure);
        writeln!(
            f,
            "  ranks {one} and {other}, {}: {rate} GB/s and {latency} µs; usually {usual_rate} and {usual_latency}",
            link.transport
        )?;
    }
    if slow.len() > LISTED_MAX {
        writeln!(f, "  and {} more, which --json lists", slow.len() - LISTED_MAX)?;
    }
    suspects(f, &slow, hosts)
}

/// Names the rank, or else the host or two hosts, that most of the slow links have in common.
fn suspects(f: &mut Formatter<'_>, slow: &[&Link], hosts: &Hosts) -> Result {
    let commonest = |owner: &dyn Fn(usize) -> usize| {
        let mut counts = BTreeMap::new();
        for [one, other] in slow.iter().map(|link| link.ranks.map(owner)) {
            *counts.entry(one).or_insert(0) += 1;
            *counts.entry(other).or_insert(0) += usize::from(one != other);
        }
        let most = counts.values().copied().max().unwrap_or(0);
        counts.retain(|_, count| *count == most && most > 1 && 2 * most > slow.len());
        (Vec::from_iter(counts.into_keys()), most)
    };
    let (ranks, count) = commonest(&|rank| rank);
    if let [rank] = ranks[..] {
        return writeln!(f, "Rank {rank} ({}) is in {count} of them.", hosts.of(rank).name);
    }
    let (suspects, count) = commonest(&|rank| hosts.index_of(rank));
    match Vec::from_iter(suspects.into_iter().map(|at| &hosts.all[at].name))[..] {
        [host] if hosts.all.len() > 1 => writeln!(f, "Host {host} is in {count} of them."),
        [one, other] if hosts.all.len() > 2 => {
            writeln!(f, "Hosts {one} and {other} are each in {count} of them.")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests;
