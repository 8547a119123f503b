//! Host files and `--hosts`, from any bytes.

use std::fmt::Write;

use ringfold_engine::RANKS_MAX;

use super::{Host, HostList};
use crate::fuzz::kit::{Input, assert_presentable};
use crate::launch::Terms;

/// A list names nothing that ssh or a shell could take for more than a name, reads the same in any
/// encoding and when written out again, and gives out exactly the ranks that are asked for.
pub(crate) fn lists(input: Input<'_>) {
    let (text, file) = (String::from_utf8_lossy(input.0), HostList::decode(input.0));
    if str::from_utf8(input.0).is_ok() {
        let units = "\u{feff}".encode_utf16().chain(text.encode_utf16());
        let wide = HostList::decode(&units.flat_map(u16::to_le_bytes).collect::<Vec<_>>());
        assert_eq!(wide.map(|list| list.slots), file.clone().map(|list| list.slots));
    }
    for list in [file, HostList::parse(&text)] {
        match list {
            Ok(list) => check(&list, input.0.len()),
            Err(why) => assert_presentable(&why),
        }
    }
}

fn check(list: &HostList, ranks: usize) {
    let mut written = String::new();
    for (Host { name, user, port }, slots) in &list.slots {
        for word in user.iter().chain([name]) {
            let is_inert = |it: char| it.is_ascii_alphanumeric() || "._-@:%".contains(it);
            assert!(!word.is_empty() && !word.starts_with('-') && word.chars().all(is_inert));
        }
        // One entry has at most so many slots, and entries for a host add up.
        for share in (0..=slots / RANKS_MAX).map(|full| RANKS_MAX.min(slots - full * RANKS_MAX)) {
            write!(written, "\n[{name}]:{share}").unwrap();
            user.iter().for_each(|user| write!(written, " user={user}").unwrap());
            port.iter().for_each(|port| write!(written, " port={port}").unwrap());
        }
    }
    assert_eq!(HostList::decode(written.as_bytes()).unwrap().slots, list.slots);

    for (ranks, max) in [(None, None), (Some(ranks), None), (Some(1), Some(ranks))] {
        match list.clone().share(ranks, Terms { max, ..Terms::default() }) {
            Ok(shares) => {
                let total: usize = shares.iter().map(|share| share.ranks).sum();
                assert!(total == ranks.unwrap_or(list.total()) && total <= RANKS_MAX);
                assert!(shares.iter().all(|share| share.ranks <= share.slots));
            }
            Err(why) => assert_presentable(&why),
        }
    }
}
