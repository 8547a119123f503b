//! Short texts that only some ranks know, made known to all.

use std::collections::BTreeSet;
use std::fmt::Debug;

use ringfold::{Group, Op, Result};

/// Enough for the name of any transport.
pub(crate) const TRANSPORT_BYTES: usize = 8;
/// Over twice the longest that a workload's `Debug` form can be.
const DESCRIPTION_BYTES: usize = 512;

/// A list of `count` names, each cut to `BYTES`, of which this rank knows those in `known`. Ranks
/// that know the same entry must agree on it. One that nobody knows is empty.
pub(crate) fn share<const BYTES: usize>(
    group: &mut Group,
    count: usize,
    known: Vec<(usize, String)>,
) -> Result<Vec<String>> {
    let mut names = vec![[0u8; BYTES]; count];
    for (at, name) in known {
        names[at].iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
    }
    group.allreduce(names.as_flattened_mut(), Op::Or)?;
    Ok(names.iter().map(|name| String::from_utf8_lossy(name).replace('\0', "")).collect())
}

/// The first rank whose `workload` is not rank 0's.
pub(crate) fn dissenter(group: &mut Group, workload: &impl Debug) -> Result<Option<usize>> {
    let ours = format!("{workload:?}");
    let first = Vec::from_iter((group.rank() == 0).then(|| (0, ours.clone())));
    let agrees = share::<DESCRIPTION_BYTES>(group, 1, first)? == [ours];
    let mut rank = [if agrees { group.size() } else { group.rank() } as u64];
    group.allreduce(&mut rank, Op::Min)?;
    Ok(Some(rank[0] as usize).filter(|&rank| rank < group.size()))
}

/// Each transport once, as in `shm+tcp`.
pub(crate) fn joined<'a>(transports: impl Iterator<Item = &'a String>) -> String {
    let distinct: BTreeSet<_> =
        transports.map(String::as_str).filter(|it| !it.is_empty()).collect();
    if distinct.is_empty() { "none".into() } else { Vec::from_iter(distinct).join("+") }
}
