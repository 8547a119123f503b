//! What members tell each other and keep in the store, with any contents, and the code that acts on it.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::card::{self, Card, Proofs};
use super::keys::{Entry, Keys};
use super::protocol::roster::{self, News, Roster, Stage};
use super::protocol::watch::{Deed, Message, Output, SideWatch, Watch};
use super::view::Member;
use super::{Charter, Fault, Intercom, LaneId, Ledger, MemberId, View};
use crate::fuzz::kit::Input;
use crate::plan::Topology;
use crate::store::Change;

const SIZE: usize = 3;
const ME: MemberId = MemberId(0);
const LIVENESS: Duration = Duration::from_secs(10);

/// Every fault that control messages raise can be explained, and none is passed on twice, so that
/// every flood ends.
pub(crate) fn messages(mut input: Input<'_>) {
    let members = (0..SIZE as u64).map(|id| Member::unknown(MemberId(id))).collect();
    let view = Arc::new(View::new(1, members, Topology::new(0..SIZE), 0));
    let (ledger, mut now) = (Arc::new(Ledger::new()), Instant::now());
    ledger.begin(1, &[3, 0, 0, 0]);
    if input.flag() {
        ledger.finish(1);
    }
    let mut watch = Watch::new(ME, LIVENESS, Arc::clone(&ledger), now);
    view.members[1..].iter().for_each(|member| watch.handle_link(member.id, true, now));
    let mut side_watch = SideWatch::new(ME, Arc::clone(&ledger));
    side_watch.enrol(&Charter {
        id: LaneId::of_group(1),
        group: Arc::clone(&view),
        ledger: Arc::clone(&ledger),
        alarm: Arc::new(Intercom::default().alarm(Default::default())),
        stopwatch: None,
        deliveries: mpsc::channel().0,
        berth: None,
        excuse: None,
        porter: None,
    });

    let explain = |fault: &Fault| assert!(!fault.explain(&view, &ledger).to_string().is_empty());
    while let (from, Some(message)) = (input.below(SIZE), input.record::<Message>()) {
        for is_repeated in [false, true] {
            if let Message::Rumour(rumour) = &message {
                side_watch.hear(rumour.clone());
            }
            watch.handle_message(MemberId(from as u64), message.clone(), now);
            if !is_repeated {
                now += Duration::from_millis(250);
                watch.handle_tick(now);
                side_watch.handle_tick(now);
            }
            while let Some(output) = watch.poll_output() {
                // An inquest that has ended can be opened again.
                let is_inquest = matches!(message, Message::Overdue { .. });
                assert!(!is_repeated || is_inquest, "{message:?} was news twice");
                if let Output::Raise(fault) = output {
                    explain(&fault);
                    side_watch.handle_world_fault(&fault);
                }
            }
            while let Some(deed) = side_watch.poll_deed() {
                match deed {
                    Deed::Raise(_, fault) => explain(&fault),
                    Deed::Spread(_, is_ours) => assert!(is_ours || !is_repeated),
                    Deed::Serve(_) => {}
                }
            }
        }
    }
}

/// Whatever the store holds, the roster comes to rest, and commits only sound views.
pub(crate) fn records(mut input: Input<'_>) {
    let (keys, mut now) = (Keys(ME), Instant::now());
    let mut roster = Roster::new(ME, LIVENESS);
    roster.handle_connected(now);
    roster.ready(Vec::new(), true);
    [News::Synced, News::StatusesSynced].into_iter().for_each(|it| roster.handle_news(it, now));
    for revision in 1.. {
        let (choice, member) = (input.below(6), MemberId(input.below(8) as u64));
        let key = match choice {
            0 => keys.key("news/view"),
            1 => keys.key("news/lead"),
            2 => keys.key("news/wanted"),
            3 => keys.key(&input.record::<String>().unwrap_or_default()),
            _ => keys.of("status", member),
        };
        let Some(value) = input.record() else { return };
        let news = match keys.read(&Change { key, revision, value }) {
            Some(Entry::View(record)) => News::View(revision, record),
            Some(Entry::Lead(lead)) => News::Lead(revision, lead),
            Some(Entry::Wanted(wanted)) => News::Wanted(wanted.size),
            Some(Entry::Status(member, status)) => News::Status(member, status),
            _ => continue,
        };
        roster.handle_news(news, now);
        match (roster.stage(), input.below(4)) {
            (Stage::Admitted, _) => roster.enter(roster.record().unwrap().epoch),
            (_, 1) => roster.recover(),
            (_, 2) => now += LIVENESS,
            _ => {}
        }
        let outputs: Vec<_> = std::iter::from_fn(|| roster.poll_output(now)).take(16).collect();
        assert!(outputs.len() < 16, "the roster does not come to rest");
        for output in outputs.into_iter().chain(roster.commit(false)) {
            if let roster::Output::Commit(_, record) = output {
                assert!(record.is_sound(), "{record:?}");
            }
        }
    }
}

/// Ranks are put in one host only if each pair has proved that it shares memory.
pub(crate) fn cards(mut input: Input<'_>) {
    let posts = std::iter::from_fn(|| input.record::<(Card, Proofs)>());
    let (cards, proofs): (Vec<_>, Vec<_>) = posts.take(8).unzip();
    let Some(ours) = cards.first() else { return };
    for theirs in &cards {
        let reaches = |one: &Card, other| one.local_address(other).is_some();
        assert_eq!(reaches(theirs, ours), reaches(ours, theirs));
        theirs.member.tcp.iter().for_each(|endpoint| drop(endpoint.to_string()));
    }
    ours.placement.pace(cards.iter().map(|card| &card.placement), None);
    let names = ["A", "B"].map(String::from);
    match card::compare_settings(&names, &cards).and_then(|()| card::topology(&cards, &proofs)) {
        Ok(topology) => {
            assert_eq!(topology.size(), cards.len());
            for (rank, proven) in proofs.iter().enumerate() {
                let mut lower = topology.local_ranks(rank).iter().filter(|&&peer| peer < rank);
                assert!(lower.all(|peer| proven.contains(peer)));
            }
        }
        Err(error) => assert!(error.to_string().contains("rank "), "{error}"),
    }
}
