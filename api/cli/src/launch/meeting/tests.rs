use std::time::Duration;

use ringfold_engine::settings::Coordinator;
use ringfold_engine::store::{Change, Event};

use super::board::{Board, ROSTER_KEY, post_key};
use super::post::Post;
use super::roster::{Offer, Roster};
use crate::launch::Outcome;
use crate::launch::outcome::{Ending, Status};

fn offer(id: u64, host: &str, ranks: usize) -> Offer {
    Offer { id, host: host.to_owned(), ranks, size: 6, ..Offer::default() }
}

fn set(board: &mut Board, key: String, value: &impl serde::Serialize) {
    let value = Some(postcard::to_stdvec(value).unwrap());
    board.apply(&Event::Change(Change { key, revision: 1, value }));
}

fn depart(board: &mut Board, id: u64) {
    board.apply(&Event::Change(Change { key: post_key(id), revision: 0, value: None }));
}

/// Launchers 0, 1 and 2, on a, b and c, with two ranks each.
fn running() -> Board {
    let mut board = Board::new(Duration::from_secs(2));
    board.apply(&Event::Synced(String::new()));
    for (id, host) in (0..).zip(["a", "b", "c"]) {
        assert!(board.waiting().is_short());
        set(&mut board, post_key(id), &Post { offer: offer(id, host, 2), ..Post::default() });
    }
    let roster = board.waiting();
    set(&mut board, ROSTER_KEY.into(), &roster);
    assert!(board.is_busy() && board.waiting().0.is_empty());
    board
}

fn end(board: &mut Board, seat: usize, failure: Option<(Status, u8)>) {
    let offer = board.roster().0[seat].clone();
    let (rank, host) = (2 * seat, offer.host.clone());
    let failed = failure.map(|(status, precedence)| Ending {
        rank,
        host,
        pid: 7,
        status,
        out_of_memory: false,
        precedence,
    });
    let ending = Some(Outcome { failed: Vec::from_iter(failed), ..Outcome::default() });
    set(board, post_key(offer.id), &Post { offer, ending, ..Post::default() });
}

#[test]
fn the_coordinator_goes_first_and_the_rest_by_name() {
    let serving = Offer { serves: true, port: 99, ..offer(3, "node11", 1) };
    let roster = Roster::new(vec![offer(1, "node10", 3), serving, offer(2, "node9", 2)]);
    assert_eq!(
        (roster.list().as_str(), roster.flaw()),
        ("node11 (1), node9 (2), node10 (3)", None)
    );
    let place = roster.place(&roster.0[2], &Coordinator::Tcp("node11".into(), 5));
    assert_eq!((place.ranks, place.size, place.master), (3..6, 6, ("node11".into(), 99)));
}

#[test]
fn failures_are_in_the_order_of_the_store_but_a_kill_goes_before_an_exit() {
    let mut board = running();
    end(&mut board, 2, Some((Status::Exited(3), 3)));
    end(&mut board, 0, Some((Status::Exited(1), 3)));
    assert_eq!((board.is_over(), board.verdict(0).exit_code()), (false, 3));
    end(&mut board, 1, Some((Status::Killed(9), 0)));
    let ranks: Vec<_> = board.verdict(0).failed.iter().map(|ending| ending.rank).collect();
    assert_eq!((board.is_over(), ranks), (true, vec![2, 4, 0]));
}

#[test]
fn leaving_is_a_loss_only_before_an_ending() {
    let mut board = running();
    end(&mut board, 1, None);
    depart(&mut board, 1);
    assert!(board.cause().is_none());
    depart(&mut board, 2);
    assert_eq!(
        board.verdict(0).to_string(),
        "ringfold: the launcher on c went away, or was silent for 2s\n"
    );
}

#[test]
fn the_next_job_does_not_replace_ours() {
    let mut board = running();
    board.pin();
    set(&mut board, ROSTER_KEY.into(), &Roster::new(vec![offer(9, "z", 6)]));
    assert_eq!(board.roster().list(), "a (2), b (2), c (2)");
}
