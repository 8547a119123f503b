//! A job's status, for people. Ranks that do the same share a line, so only the list of members
//! grows with the job. What matters most comes last, where a terminal leaves it in sight.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use ringfold_engine::census::{Census, Lane, Late, Member, Phase, Position};
use ringfold_engine::{Attendee, Rank, Ranks, Roll, Transport};

use super::{TRANSPORTS, name};

/// No list but that of the members is longer.
const LINES_MAX: usize = 12;
const WAITED_FOR_MAX: usize = 4;

pub(super) fn describe(roll: &Roll, census: Option<&Census>) -> String {
    let mut lines = membership(roll);
    let sections = census.into_iter().flat_map(|census| {
        let (paths, counters) = (paths(census), counters(&census.members));
        let (calls, errors) = (calls(&census.lanes), errors(&census.members));
        let titles = ["paths", "counters", "calls", "errors", "late"];
        titles.into_iter().zip([paths, counters, calls, errors, late(census)])
    });
    for (title, body) in sections.filter(|(_, body)| !body.is_empty()) {
        lines.extend([String::new(), title.into()]);
        lines.extend(body.iter().map(|line| format!("  {}", printable(line))));
    }
    lines.join("\n")
}

fn membership(roll: &Roll) -> Vec<String> {
    let Roll { epoch, members, newcomers, wanted, size_min, size_max, obstacle, .. } = roll;
    let size = members.len();
    let mut lines =
        vec![format!("epoch {epoch}: size {size}, wanted {wanted}, from {size_min} to {size_max}")];
    lines.extend(obstacle.iter().map(|why| format!("cannot grow: {}", why.escape_debug())));
    for (rank, member) in members.iter().enumerate() {
        lines.push(format!("rank {rank:<4} {}", member.as_ref().map_or("lost".into(), process)));
    }
    lines.extend(newcomers.iter().map(|newcomer| format!("newcomer  {}", process(newcomer))));
    lines
}

fn paths(Census { members, paths, .. }: &Census) -> Vec<String> {
    let lines = paths.iter().map(|pairs| {
        let which = if pairs.transport == Some(Transport::Shm) {
            let hosts: Vec<_> = members.iter().enumerate().filter_map(host).collect();
            format!("among {}", abridge(hosts, 4, "hosts").join("; "))
        } else {
            let examples = pairs.examples.iter().map(|[one, other]| format!("{one} and {other}"));
            let such_as = if pairs.count > pairs.examples.len() { "such as " } else { "" };
            format!("{such_as}{}: {}", Vec::from_iter(examples).join(", "), pairs.reason)
        };
        let plural = if pairs.count == 1 { "" } else { "s" };
        format!("{:<4} {} pair{plural}, {which}", name(pairs.transport), pairs.count)
    });
    lines.collect()
}

/// The ranks that share memory with this one, if it is the first of them.
fn host((rank, member): (Rank, &Member)) -> Option<String> {
    let (_, peers) = member.paths.iter().find(|(it, _)| *it == Some(Transport::Shm))?;
    (peers.iter().next()? > rank).then(|| Ranks::from_iter(peers.iter().chain([rank])).to_string())
}

fn counters(members: &[Member]) -> Vec<String> {
    let totals = || members.iter().filter_map(|member| member.totals.as_ref());
    let Some(recoveries) = totals().map(|it| it.recoveries).max() else { return Vec::new() };
    let sum = |it| totals().map(|totals| totals.bytes_sent(it)).fold(0, u64::saturating_add);
    let sent = |transport| format!("{transport} {}", bytes(sum(transport)));
    let mut waited = BTreeMap::<Rank, Duration>::new();
    for (&peer, &time) in totals().flat_map(|totals| &totals.waited) {
        waited.entry(peer).and_modify(|sum| *sum = sum.saturating_add(time)).or_insert(time);
    }
    let mut waited = Vec::from_iter(waited);
    waited.sort_by_key(|&(_, time)| Reverse(time));
    let waited = waited.into_iter().map(|(peer, time)| format!("rank {peer} {time:.1?}"));
    let waited = abridge(waited.collect(), WAITED_FOR_MAX, "ranks").join(", ");
    vec![
        format!("sent        {}", TRANSPORTS.map(sent).join(", ")),
        format!("waited for  {}", if waited.is_empty() { "nobody" } else { &waited }),
        format!("recoveries  {recoveries}"),
    ]
}

/// The whole group's collectives, and the other lanes in which something is going on.
fn calls(lanes: &[Lane]) -> Vec<String> {
    let is_active = |it: &Position| it.phase == Phase::Busy || it.unmarked.is_some();
    let active = lanes.iter().enumerate();
    let active = active.filter(|(index, lane)| *index == 0 || lane.positions.iter().any(is_active));
    let mut active: Vec<_> = active.map(|(_, lane)| lane).collect();
    active.sort_by_key(|lane| Reverse(longest_wait(lane.positions.iter())));
    active.truncate(LINES_MAX);
    let mut lines = Vec::new();
    for Lane { title, positions, .. } in &active {
        let alike = group_by(positions, |it| (&it.call, it.phase, &it.unmarked));
        lines.push(title.clone());
        let steps =
            abridge(alike.into_values().map(|it| position(&it)).collect(), LINES_MAX, "calls");
        lines.extend(steps.iter().map(|line| format!("  {line}")));
    }
    let rest = lanes.len() - active.len();
    lines.extend((rest > 0).then(|| format!("other lanes: {rest}, which --json lists")));
    lines
}

fn position(alike: &[&Position]) -> String {
    let Position { call, phase, unmarked, .. } = alike[0];
    let ranks = Ranks::from_iter(alike.iter().map(|it| it.rank));
    let mut line = match (call, phase) {
        (None, _) => format!("{ranks}: no call yet"),
        (Some((_, call)), Phase::Idle) => format!("{ranks}: after {call}"),
        (Some((_, call)), Phase::Busy) => format!("{ranks}: in {call}"),
        (Some((_, call)), Phase::Broken) => format!("{ranks}: broken, in or after {call}"),
    };
    if let Some(time) = longest_wait(alike.iter().copied()) {
        let peers = Ranks::from_iter(alike.iter().filter_map(|it| Some(it.waiting?.0)));
        line += &format!(", waiting {time:.1?} for {peers}");
    }
    line.extend(unmarked.iter().map(|tensor| format!(", waiting for the tensor {tensor:?}")));
    line
}

fn longest_wait<'a>(positions: impl Iterator<Item = &'a Position>) -> Option<Duration> {
    positions.filter_map(|it| Some(it.waiting?.1)).max()
}

fn errors(members: &[Member]) -> Vec<String> {
    let errors =
        members.iter().enumerate().filter_map(|(rank, it)| Some((rank, it.error.as_ref()?)));
    let lines = group_by(errors, |&(_, error)| error).into_iter().map(|(error, alike)| {
        format!("{}: {error}", Ranks::from_iter(alike.iter().map(|&(rank, _)| rank)))
    });
    abridge(lines.collect(), LINES_MAX, "errors")
}

fn late(Census { members, late, .. }: &Census) -> Vec<String> {
    let line = |(reason, alike): (&String, Vec<&Late>)| {
        let (rank, more) = (alike[0].rank, Ranks::from_iter(alike[1..].iter().map(|it| it.rank)));
        let mut line = format!("rank {rank}");
        line.extend(members[rank].process.iter().map(|it| format!(" ({})", process(it))));
        line += &format!(" {reason}");
        let waited = alike.iter().filter_map(|it| it.waited).max();
        line.extend(waited.map(|time| format!("; others have waited {time:.1?}")));
        line.extend((alike.len() > 1).then(|| format!("; likewise {more}")));
        line
    };
    let lines: Vec<_> = group_by(late, |it| &it.reason).into_iter().map(line).collect();
    if lines.is_empty() { vec!["nobody".into()] } else { abridge(lines, LINES_MAX, "reasons") }
}

fn group_by<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups
}

fn abridge(mut items: Vec<String>, most: usize, noun: &str) -> Vec<String> {
    if items.len() > most + 1 {
        let rest = items.drain(most..).count();
        items.push(format!("and {rest} more {noun}"));
    }
    items
}

fn process(attendee: &Attendee) -> String {
    format!("{}, pid {}", attendee.host.escape_debug(), attendee.pid)
}

fn bytes(count: u64) -> String {
    match count.max(1).ilog2() as usize / 10 {
        0 => format!("{count} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power - 1];
            format!("{:.1} {unit}", count as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}

/// An error may quote a user's text, which must not steer the terminal.
fn printable(line: &str) -> String {
    let shown = |it: char| if it.is_control() { it.escape_debug().to_string() } else { it.into() };
    line.chars().map(shown).collect()
}
