//! The hosts that `--hosts` or `--hostfile` lists, and how many ranks each gets.

mod entry;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::path::Path;

use ringfold_engine::RANKS_MAX;

use super::Terms;
use super::place::host_name;

/// Room for a line of 256 bytes for each rank.
const FILE_BYTES_MAX: u64 = 1 << 20;

/// Where ssh goes. No part of it starts with a dash or means anything to a shell.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Host {
    pub(super) name: String,
    pub(super) user: Option<String>,
    pub(super) port: Option<u16>,
}

impl Host {
    /// Whether the name means this same host to whoever uses it.
    pub(super) fn is_loopback(&self) -> bool {
        self.name.eq_ignore_ascii_case("localhost")
            || self.name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Whether there is no need of ssh to get there.
    pub(super) fn is_here(&self) -> bool {
        (self.is_loopback() || self.name.eq_ignore_ascii_case(&host_name()))
            && (&self.user, self.port) == (&None, None)
    }
}

/// A host's part in a job.
pub(crate) struct Share {
    pub(super) host: Host,
    /// How many it starts with.
    pub(crate) ranks: usize,
    /// The most that it runs at once.
    pub(super) slots: usize,
}

/// Each host once, in the order of first mention, with its slots.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostList {
    slots: Vec<(Host, usize)>,
    /// Whether any entry gave a count.
    counted: bool,
}

impl HostList {
    /// Reads `a:4,b:4`.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut list = Self::default();
        for entry in text.split(',') {
            list.add(entry)?;
        }
        list.unless_empty()
    }

    pub(crate) fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read =
            File::open(path).and_then(|it| it.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
        let list =
            read.map_err(|error: io::Error| error.to_string()).and_then(|_| Self::decode(&bytes));
        list.map_err(|why| format!("host file {}: {why}", path.display()))
    }

    fn decode(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(format!("it is longer than {FILE_BYTES_MAX} bytes"));
        }
        let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
            let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
            String::from_utf16_lossy(&units)
        };
        // Comments may be in any encoding, since they are dropped.
        let text = match bytes {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
            _ => String::from_utf8_lossy(bytes).into_owned(),
        };
        let mut list = Self::default();
        for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
            // Files that were joined with `cat` have a byte-order mark in the middle.
            let entry = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default();
            list.add(entry).map_err(|why| format!("line {number}: {why}"))?;
        }
        list.unless_empty()
    }

    fn add(&mut self, text: &str) -> Result<(), String> {
        let Some((host, count)) = entry::parse(text)? else { return Ok(()) };
        self.counted |= count.is_some();
        let is_same = |other: &Host| {
            other.name.eq_ignore_ascii_case(&host.name)
                && (&other.user, other.port) == (&host.user, host.port)
        };
        match self.slots.iter_mut().find(|(other, _)| is_same(other)) {
            Some((_, slots)) => *slots += count.unwrap_or(1),
            None => self.slots.push((host, count.unwrap_or(1))),
        }
        match self.slots.len() {
            ..=RANKS_MAX => Ok(()),
            _ => Err(format!("there are more than {RANKS_MAX} hosts")),
        }
    }

    fn unless_empty(self) -> Result<Self, String> {
        if self.total() == 0 { Err("it lists no host with a slot".into()) } else { Ok(self) }
    }

    fn total(&self) -> usize {
        self.slots.iter().map(|(_, slots)| slots).sum()
    }

    /// As [`Self::deal`], but a job that is open to growth also has the hosts with no rank yet.
    pub(crate) fn share(self, ranks: Option<usize>, terms: Terms) -> Result<Vec<Share>, String> {
        let (total, hosts) = (self.total(), self.slots.len());
        let ranks = ranks.or(terms.max.filter(|&max| max < total));
        let even =
            terms.max.filter(|_| !self.counted && total == hosts).map(|it| it.div_ceil(hosts));
        let dealt = self.clone().deal(ranks)?;
        let share = |(host, slots): (Host, usize)| {
            let ranks = dealt.iter().find(|(other, _)| *other == host).map_or(0, |it| it.1);
            let slots = even.unwrap_or(slots).max(ranks);
            (ranks > 0 || (slots > 0 && terms.is_open())).then_some(Share { host, ranks, slots })
        };
        Ok(self.slots.into_iter().filter_map(share).collect())
    }

    /// The hosts that get ranks, and how many. Slots are filled in order, all of them by default.
    /// Bare names put no limit on their hosts, so more ranks than names are spread evenly.
    fn deal(self, ranks: Option<usize>) -> Result<Vec<(Host, usize)>, String> {
        let (total, hosts) = (self.total(), self.slots.len());
        let mut left = ranks.unwrap_or(total);
        if left > RANKS_MAX {
            return Err(format!(
                "the hosts have {total} slots, but a job has at most {RANKS_MAX} ranks: give -n"
            ));
        }
        let spread = left > total;
        if spread && (self.counted || total > hosts) {
            return Err(format!("-n is {left}, but the hosts have only {total} slots"));
        }
        let share = |((host, slots), index): ((Host, usize), usize)| {
            let share = if spread { left.div_ceil(hosts - index) } else { slots.min(left) };
            left -= share;
            (share > 0).then_some((host, share))
        };
        Ok(self.slots.into_iter().zip(0..).filter_map(share).collect())
    }
}
