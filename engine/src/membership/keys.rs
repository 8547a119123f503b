//! Where things are kept in the store.
//!
//! | Key | Value | Lasts |
//! |---|---|---|
//! | `identity` | A random number, which tells a store from its replacement | always |
//! | `formed` | The newest group, which is the one that newcomers and launchers attend to | always |
//! | `join/N/ROUND/RANK` | See `joining/rendezvous.rs` | while the group forms |
//! | `group/G/founder/MEMBER` | A founder's card | with the member |
//! | `group/G/status/MEMBER` | Its `Status` | with the member |
//! | `group/G/report/MEMBER` | Its answer to the last question that it has heard | with the member |
//! | `group/G/news/question` | An operator's last `Question` | always |
//! | `group/G/news/card/MEMBER` | A newcomer's card | with the member |
//! | `group/G/news/view` | The `Record` | always, unless the group ends with its first view |
//! | `group/G/news/lead` | The `Lead` | with its holder |
//! | `group/G/news/wanted` | The [`Wanted`] size | always |
//! | `group/G/news/notice/WORKER` | Nothing: that worker is to leave | with its launcher |
//!
//! Every member watches the news, so only what all of them need goes there.

use std::sync::Arc;
use std::time::Instant;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::card::Card;
use super::diagnosis::census::Question;
use super::protocol::roster::{Lead, Record, Status};
use super::view::MemberId;
use crate::store::{Change, Outage, Revision, Store, Write};

pub(super) const FORMED: &str = "formed";
const IDENTITY: &str = "identity";

/// The keys of one group. It is named after its first rank 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Keys(pub(super) MemberId);

/// The newest group. The revision numbers the one that forms next.
#[derive(Clone, Copy)]
pub(super) struct Formed {
    pub(super) revision: Revision,
    pub(super) group: Option<Keys>,
}

/// The size that was last asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Wanted {
    pub(super) size: usize,
    /// Why a launcher cannot provide it.
    pub(super) obstacle: Option<String>,
}

/// A change to one of a group's keys. With no value, the key has gone.
pub(super) enum Entry {
    Founder(MemberId, Option<Card>),
    Newcomer(MemberId, Option<Card>),
    Status(MemberId, Option<Status>),
    View(Option<Arc<Record>>),
    Lead(Option<Lead>),
    Wanted(Wanted),
    Notice(String),
    Question(Question),
}

impl Keys {
    pub(super) fn key(self, rest: &str) -> String {
        format!("group/{:016x}/{rest}", self.0.0)
    }

    pub(super) fn of(self, folder: &str, member: MemberId) -> String {
        self.key(&format!("{folder}/{:016x}", member.0))
    }

    pub(super) fn want(self, size: usize, obstacle: Option<String>) -> Write {
        Write::new(self.key("news/wanted"), &Wanted { size, obstacle })
    }

    /// `None` for a key that is not one of these.
    pub(super) fn read(self, change: &Change) -> Option<Entry> {
        let rest = change.key.strip_prefix(&self.key(""))?;
        if let Some(worker) = rest.strip_prefix("news/notice/") {
            return change.value.is_some().then(|| Entry::Notice(worker.into()));
        }
        let member = MemberId::from_hex;
        Some(match rest.rsplit_once('/')? {
            ("founder", id) => Entry::Founder(member(id)?, decode(change)),
            ("status", id) => Entry::Status(member(id)?, decode(change)),
            ("news/card", id) => Entry::Newcomer(member(id)?, decode(change)),
            ("news", "view") => {
                Entry::View(decode::<Record>(change).filter(Record::is_sound).map(Arc::new))
            }
            ("news", "lead") => Entry::Lead(decode(change)),
            ("news", "wanted") => Entry::Wanted(decode(change)?),
            ("news", "question") => {
                Entry::Question(Question { revision: change.revision, lost: decode(change)? })
            }
            _ => return None,
        })
    }
}

impl Formed {
    pub(super) fn read(store: &mut dyn Store, deadline: Instant) -> Result<Self, Outage> {
        let (revision, value) = store.get(FORMED, deadline)?;
        Ok(Self { revision, group: postcard::from_bytes(&value).ok() })
    }

    pub(super) fn successor(self, group: &Keys) -> Write {
        Write::new(FORMED, group).expecting(self.revision)
    }
}

pub(super) fn decode<T: DeserializeOwned>(change: &Change) -> Option<T> {
    postcard::from_bytes(change.value.as_ref()?).ok()
}

/// A store that was restarted has forgotten the views, and must not be asked to choose the next.
pub(super) fn identity(
    store: &mut dyn Store,
    proposal: MemberId,
    deadline: Instant,
) -> Result<Vec<u8>, Outage> {
    if let (1.., identity) = store.get(IDENTITY, deadline)? {
        return Ok(identity);
    }
    store.write(Write::new(IDENTITY, &proposal).expecting(0), deadline)?;
    Ok(store.get(IDENTITY, deadline)?.1)
}
