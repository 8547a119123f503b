//! The launchers' keys in the store, with any values.

use std::time::Duration;

use ringfold_engine::store::{Change, Event};

use super::board::{Board, LEDGER_KEY, ROSTER_KEY, post_key};
use crate::fuzz::kit::Input;

/// The board can always say who is waiting and how the job has ended.
pub(crate) fn posts(mut input: Input<'_>) {
    let mut board = Board::new(Duration::from_secs(10));
    board.apply(&Event::Synced(String::new()));
    for revision in 1.. {
        let key = match input.below(6) {
            4 => ROSTER_KEY.into(),
            5 => LEDGER_KEY.into(),
            id => post_key(id as u64),
        };
        let Some(value) = input.record() else { return };
        board.apply(&Event::Change(Change { key, revision, value }));
        for roster in [&board.waiting(), board.roster()] {
            drop((roster.is_short(), roster.flaw(), roster.list()));
        }
        drop((board.employers(), board.ledger(), board.has_members(), board.is_busy()));
        if board.is_over() {
            let outcome = board.verdict(0);
            drop((outcome.exit_code(), outcome.to_string()));
        }
    }
}
