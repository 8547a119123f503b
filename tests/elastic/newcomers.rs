//! Newcomers that stall before they have a place.

use std::time::{Duration, Instant};

use ringfold_engine::Observer;
use ringfold_engine::settings::Settings;
use ringfold_engine::store;
use ringfold_tests::{Job, Rank};
use rustix::process::Signal;

use crate::roll_call;

/// Returns once the store has the cards of so many newcomers.
fn await_newcomers(count: usize) {
    const PATIENCE: Duration = Duration::from_secs(100);
    let (settings, deadline) = (Settings::load(&[]).unwrap(), Instant::now() + PATIENCE);
    let (secret, mut observer) = (settings.secret().unwrap(), Observer::default());
    let mut store =
        store::connect(&settings.coordinator.unwrap(), &secret, PATIENCE, deadline).unwrap();
    store.watch(Observer::PREFIX);
    while !observer.is_synced() || observer.roll().is_none_or(|it| it.newcomers.len() != count) {
        observer.handle_event(&store.next_event(deadline).unwrap().expect("no news came"));
    }
}

#[test]
fn one_that_slept_through_a_later_ones_admission_gets_in_with_only_shared_memory() {
    let job = Job::new(1).newcomers(2).coordinated().set("TRANSPORT", "shm").set("LIVENESS", "3s");
    let body = |rank: Rank| {
        if rank.index == 2 {
            rank.wait_for("lapsed");
        }
        let mut group = rank.init();
        if rank.index == 0 {
            await_newcomers(1);
            rank.post("applied");
            rank.wait_for("stopped");
            await_newcomers(0);
            rank.post("lapsed");
            group.resize(2).unwrap();
            rank.post("overtaken");
        }
        if rank.index != 1 {
            group.resize(3).unwrap();
        }
        assert_eq!((roll_call(&rank, &mut group), group.local_size()), (vec![0, 2, 1], 3));
    };
    job.run_with(body, |running| {
        running.wait_for("applied");
        running.signal(1, Signal::STOP);
        running.post("stopped");
        running.wait_for("overtaken");
        running.resume(1);
    });
}
