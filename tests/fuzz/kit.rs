//! What the crates' `fuzz` modules share. Each of them includes this file.

// No crate uses all of it.
#![allow(dead_code)]

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A target's name, and one of the checks that get each of its inputs.
pub(crate) type Part = (&'static str, fn(Input<'_>));

pub(crate) fn feed(parts: &[Part], target: &str, bytes: &[u8]) {
    parts.iter().filter(|part| part.0 == target).for_each(|part| part.1(Input(bytes)));
}

/// Gives each part all the seeds of its target.
#[cfg(test)]
pub(crate) fn replay(parts: &[Part]) {
    let folders = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let seeds = folders.map(|folder| folder.join("tests/fuzz/seeds")).find(|it| it.is_dir());
    let seeds = seeds.expect("the seeds are in the repository");
    for (target, check) in parts {
        for seed in std::fs::read_dir(seeds.join(target)).unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            check(Input(&std::fs::read(path).unwrap()));
        }
    }
}

/// The fuzzer's bytes, as a series of choices. Zeroes follow the end.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl<'a> Input<'a> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub(crate) fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    /// Takes as few bytes as the limit needs.
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        let bytes = (limit - 1).checked_ilog2().map_or(0, |bit| bit / 8 + 1);
        (0..bytes).map(|place| usize::from(self.byte()) << (8 * place)).sum::<usize>() % limit
    }

    pub(crate) fn take(&mut self, bytes: usize) -> &'a [u8] {
        self.0.split_off(..bytes.min(self.0.len())).unwrap()
    }

    /// Overwrites up to three short runs. Genuine data, damaged so, gets further than noise does.
    pub(crate) fn damage(&mut self, bytes: &mut [u8]) {
        for _ in 0..if bytes.is_empty() { 0 } else { self.below(4) } {
            let (start, length) = (self.below(bytes.len()), 1 + self.below(8));
            bytes[start..].iter_mut().zip(self.take(length)).for_each(|(to, from)| *to = *from);
        }
    }

    /// The next value in postcard's encoding, which must also survive being written and read again.
    pub(crate) fn record<T: Serialize + DeserializeOwned>(&mut self) -> Option<T> {
        let (value, rest) = postcard::take_from_bytes::<T>(self.0).ok()?;
        self.0 = rest;
        let written = postcard::to_stdvec(&value).unwrap();
        let again: T = postcard::from_bytes(&written).unwrap();
        assert_eq!(postcard::to_stdvec(&again).unwrap(), written);
        Some(value)
    }
}

/// An error that quotes bad input must still be one line, with nothing that a terminal would obey.
#[track_caller]
pub(crate) fn assert_presentable(message: &str) {
    let is_fit = !message.is_empty() && !message.contains(char::is_control);
    assert!(is_fit, "{message:?} is no message for a terminal");
}
