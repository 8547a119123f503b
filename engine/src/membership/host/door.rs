//! Sockets in `/dev/shm`, for containers that share that folder but no network namespace.
//!
//! An abstract socket cannot be reached from another network namespace, but one with a file can.
//! The usual memfds pass through this *door*, so such ranks are as local as any: the folder's size
//! does not matter, and no page of it is ever mapped. A door is there only while ranks pair.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringfold_transport::control::{Address, remove_if_abandoned};

use crate::Rank;
use crate::membership::card::Card;
use crate::membership::view::MemberId;

pub(crate) const FOLDER: &str = "/dev/shm";
const SUFFIX: &str = ".door";
/// A younger file may be one whose socket is still being set up.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// The doors of all that share our folder. Dropping this removes them all, so that a rank that is
/// killed leaves nothing while one beside it lives.
pub(crate) struct Doors(Vec<PathBuf>);

impl Doors {
    /// `None` if no rank of the job needs one.
    pub(crate) fn plan(cards: &[Card], rank: Rank) -> Option<Self> {
        let sharing = || cards.iter().filter(|card| card.shares);
        // For each folder: its first user's network, and whether another differs.
        let mut folders = HashMap::new();
        for Card { placement, .. } in sharing() {
            let Some(folder) = placement.shm_folder() else { continue };
            let (first, mixed) = folders.entry(folder).or_insert((placement.network(), false));
            *mixed |= *first != placement.network();
        }
        folders.retain(|_, (_, mixed)| *mixed);
        let ours = cards[rank].placement.shm_folder().filter(|folder| folders.contains_key(folder));
        let beside = sharing().filter(|card| ours.is_some() && card.placement.shm_folder() == ours);
        (!folders.is_empty()).then(|| Self(beside.map(|card| path(card.member.id)).collect()))
    }

    /// A newcomer's own.
    pub(crate) fn single(member: MemberId) -> Self {
        Self(vec![path(member)])
    }

    /// Where this member's door is, if it is to have one in our folder.
    pub(crate) fn of(&self, member: MemberId) -> Option<Address> {
        Some(path(member)).filter(|path| self.0.contains(path)).map(Address::File)
    }
}

impl Drop for Doors {
    fn drop(&mut self) {
        self.0.iter().for_each(|path| _ = fs::remove_file(path));
        if !self.0.is_empty() {
            sweep(Path::new(FOLDER), ABANDONED_AFTER);
        }
    }
}

pub(crate) fn path(member: MemberId) -> PathBuf {
    Path::new(FOLDER).join(member.socket_name() + SUFFIX)
}

/// Removes this user's doors from jobs whose ranks were all killed as they paired.
fn sweep(folder: &Path, age_min: Duration) {
    let is_door = |name: &str| name.starts_with("ringfold-") && name.ends_with(SUFFIX);
    let is_old = |file: fs::Metadata| {
        file.modified().is_ok_and(|made| made.elapsed().is_ok_and(|age| age >= age_min))
    };
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_door) && entry.metadata().is_ok_and(is_old) {
            remove_if_abandoned(&entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;

    #[test]
    fn only_old_doors_with_nobody_behind_them_are_swept() {
        let folder = tempfile::tempdir().unwrap();
        let paths =
            ["ringfold-live.door", "ringfold-dead.door", "other.door", "ringfold-file.door"]
                .map(|name| folder.path().join(name));
        let _live = UnixListener::bind(&paths[0]).unwrap();
        paths[1..3].iter().for_each(|path| drop(UnixListener::bind(path).unwrap()));
        fs::write(&paths[3], "").unwrap();
        sweep(folder.path(), ABANDONED_AFTER);
        assert!(paths.iter().all(|path| path.exists()));
        sweep(folder.path(), Duration::ZERO);
        assert_eq!(paths.map(|path| path.exists()), [true, false, true, true]);
    }
}
