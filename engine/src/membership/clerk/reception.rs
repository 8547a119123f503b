//! How a newcomer gets ready, while the group trains on.
//!
//! Rank 0 greets it, which shows that it can be reached, and so does every senior that may share
//! memory with it. It is ready when they all have, or once it has waited for the liveness time.

use std::sync::mpsc;
use std::time::Instant;

use ringfold_transport::control::Address;

use super::desk::{Filed, Papers};
use super::session::Brief;
use crate::membership::agent::switch::{Greeting, Request, dialling_time};
use crate::membership::card::Card;
use crate::membership::host::door::Doors;
use crate::membership::protocol::roster::{Record, Stage};
use crate::membership::view::MemberId;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct Reception {
    first_greeted: Option<Instant>,
    /// How many have yet to meet us, and when that number last fell.
    estranged: Option<(usize, Instant)>,
    door: Option<Doors>,
    /// The epoch for which the cards were last weeded.
    weeded: u64,
}

impl Reception {
    pub(super) fn attend(&mut self, papers: &mut Papers, brief: &Brief) {
        let Some(record) = papers.roster.record().cloned() else { return };
        let Some(ours) = papers.cards.get(&brief.card.member.id).map(|filed| filed.seniority)
        else {
            return;
        };
        if std::mem::replace(&mut self.weeded, record.epoch) < record.epoch {
            let members: std::collections::HashSet<_> =
                record.places.iter().map(|it| it.id).collect();
            papers.cards.retain(|id, filed| filed.is_present || members.contains(id));
        }
        let is_first = record.places[0].id == brief.card.member.id;
        for (&member, filed) in &mut papers.cards {
            if filed.is_greeted || !filed.is_present || filed.seniority <= ours && !is_first {
                continue;
            }
            let local = filed.card.local_address(&brief.card).filter(|_| filed.seniority > ours);
            if filed.seniority == 0 || record.rank_of(member).is_some() {
                filed.is_greeted = true;
            } else if local.is_some() || is_first {
                let tcp = filed.card.member.tcp.clone().filter(|_| brief.card.member.tcp.is_some());
                brief.inbox.post(Request::Greet(Greeting { member, local, tcp }));
                filed.is_greeted = true;
            }
        }
        if papers.roster.stage() == Stage::Outside && papers.refusal.is_none() {
            papers.refusal = refusal(papers, &record, brief);
            if papers.refusal.is_none() {
                self.await_greetings(papers, &record, brief, ours);
            }
        }
        self.mind_strangers(papers, &record, brief, ours);
    }

    pub(super) fn is_estranged(&self) -> bool {
        self.estranged.is_some()
    }

    /// A greeting is tried once, and never made to a member. So one that was missed during a stall
    /// could keep us out for good, whereas all would greet a new id.
    fn mind_strangers(&mut self, papers: &mut Papers, record: &Record, brief: &Brief, ours: u64) {
        let stage = papers.roster.stage();
        let is_stranger = |&(id, filed): &(&MemberId, &Filed)| {
            let is_owed = match brief.card.local_address(&filed.card) {
                Some(_) => filed.seniority < ours || record.rank_of(*id).is_some(),
                None => stage == Stage::Outside && record.places[0].id == *id,
            };
            let has_met = papers.greetings.contains_key(id) || papers.juniors.contains(id);
            filed.is_present && is_owed && !has_met
        };
        let cards = stage.awaits_a_place().then_some(&papers.cards).into_iter().flatten();
        let strangers = cards.filter(is_stranger).count();
        self.estranged = match self.estranged {
            Some((before, since)) if strangers >= before => Some((strangers, since)),
            _ => (strangers > 0).then(|| (strangers, Instant::now())),
        };
        let patience = 2 * dialling_time(brief.settings.liveness);
        if self.estranged.is_some_and(|(_, since)| since.elapsed() > patience)
            && !std::mem::replace(&mut papers.starts_over, true)
        {
            tracing::info!("applying again, since {strangers} of the others never connected");
        }
    }

    fn await_greetings(&mut self, papers: &mut Papers, record: &Record, brief: &Brief, ours: u64) {
        let seniors = papers.cards.iter().filter(|(_, it)| it.is_present && it.seniority < ours);
        let mut is_complete =
            record.places.iter().all(|place| papers.cards.contains_key(&place.id));
        for (member, senior) in seniors {
            let Some(address) = brief.card.local_address(&senior.card) else { continue };
            is_complete &= papers.greetings.contains_key(member);
            if matches!(address, Address::File(_)) && self.door.is_none() {
                self.door = Some(Doors::single(brief.card.member.id));
                brief.inbox.post(Request::Listen { address, reply: mpsc::channel().0 });
            }
        }
        if !record.places.iter().any(|place| papers.greetings.contains_key(&place.id)) {
            return;
        }
        let waited = self.first_greeted.get_or_insert_with(Instant::now).elapsed();
        if is_complete || waited > brief.settings.liveness {
            let paired = papers.greetings.iter().filter(|(_, shares_memory)| **shares_memory);
            let proofs = paired.map(|(&member, _)| member).collect();
            papers.roster.ready(proofs, brief.card.member.tcp.is_some());
            self.door = None;
        }
    }
}

/// Why the group could never work with us.
fn refusal(
    papers: &Papers,
    record: &Record,
    Brief { card: ours, settings, .. }: &Brief,
) -> Option<Error> {
    let names = settings.shared();
    let objection = |theirs: &Card| {
        let mut values = theirs.settings.iter().zip(&names);
        // A newcomer takes the group's range of sizes as it finds it.
        let differing =
            values.find(|(theirs, (name, ours))| *theirs != ours && !name.ends_with("_SIZE"));
        let is_wired = ours.member.tcp.is_some() && theirs.member.tcp.is_some();
        match differing {
            Some((theirs, (name, ours))) => {
                Some(format!("has {name} at {theirs}, but this process has {ours}; it must be the same on every rank"))
            }
            None if is_wired || ours.local_address(theirs).is_some() => None,
            None => Some("shares no memory with this process, and RINGFOLD_TRANSPORT leaves them nothing else".into()),
        }
    };
    record.places.iter().enumerate().find_map(|(rank, place)| {
        let theirs = &papers.cards.get(&place.id).filter(|filed| filed.is_present)?.card;
        let message = format!("{} {}", theirs.member.named(rank), objection(theirs)?);
        Some(Error::new(ErrorKind::Mismatch, message).blaming(rank))
    })
}
