//! Short texts that only some ranks know, made known to all.

use std::collections::BTreeSet;

use ringfold::{Group, Op, Result};

/// Enough for the name of any transport.
pub(crate) const TRANSPORT_BYTES: usize = 8;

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

/// Each transport once, as in `shm+tcp`.
pub(crate) fn joined<'a>(transports: impl Iterator<Item = &'a String>) -> String {
    let distinct: BTreeSet<_> =
        transports.map(String::as_str).filter(|it| !it.is_empty()).collect();
    if distinct.is_empty() { "none".into() } else { Vec::from_iter(distinct).join("+") }
}
