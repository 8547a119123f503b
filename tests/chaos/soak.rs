//! Runs of the full load, one after another and each with other settings, for a given time.

use std::time::Duration;

use fastrand::Rng;

use crate::drills::Load;
use crate::holdings::Holdings;
use crate::protocol::{self, Tally};
use crate::{Length, Scenario, clock, setting, supervisor};

/// The transports, the hosts and the least size. The runs take these in turn.
const LAYOUTS: [(&str, usize, usize); 6] = [
    ("shm", 1, 1),
    ("shm,tcp", 2, 1),
    ("shm", 1, 2),
    ("tcp", 1, 1),
    ("shm", 1, 1),
    ("shm,tcp", 3, 2),
];
/// A run in the second lap or later has each of these settings with a chance of one in three.
const SETTINGS: [(&str, &[&str]); 5] = [
    ("TCP_STREAMS", &["2", "5"]),
    ("REPRODUCIBLE", &["1"]),
    (
        "ALLREDUCE_ALGORITHM",
        &["two-round", "recursive-doubling", "halving-doubling", "ring", "tree"],
    ),
    ("BROADCAST_ALGORITHM", &["flat", "binomial", "chain"]),
    ("BARRIER_ALGORITHM", &["flat", "dissemination"]),
];
const RUN_SECONDS_MIN: usize = 20;

/// What every run has, and all that a worker needs to know.
pub(crate) fn scenario() -> Scenario {
    Scenario {
        load: Load::full(setting("CHAOS_MIB", 16) << 20),
        // It may share the machine with work of a higher priority.
        liveness: Duration::from_secs(4),
        ..Scenario::over("shm")
    }
}

pub(crate) fn run(seed: u64) {
    let seconds = setting("CHAOS_SECONDS", 60);
    let runs = (seconds / RUN_SECONDS_MIN).clamp(1, 2 * LAYOUTS.len());
    let only = std::env::var("CHAOS_RUN").is_ok().then(|| setting("CHAOS_RUN", 0));
    let length = Duration::from_secs(seconds as u64) / runs as u32;
    let (mut faults, mut work, mut first) = (0, Tally::new(), None);
    for number in (0..runs).filter(|&number| only.is_none_or(|only| only == number)) {
        let seed = seed * 100 + number as u64;
        let (transport, hosts, size_min) = LAYOUTS[number % LAYOUTS.len()];
        let settings = if number < LAYOUTS.len() { Vec::new() } else { settings(seed) };
        println!(
            "run {number} of {runs}: {transport}, hosts {hosts}, least size {size_min}, {settings:?}"
        );
        let length = Length::Time(length);
        let scenario = Scenario { length, transport, hosts, size_min, settings, ..scenario() };
        let (struck, tally) = supervisor::run(&scenario, seed);
        faults += struck;
        protocol::add(&mut work, tally);

        // The store ran in this process. So did the thread that read the workers' lines, which ends by itself.
        let (holdings, since) = (|| Holdings::of(std::process::id(), 0), clock::now());
        let first = *first.get_or_insert_with(holdings);
        while !holdings().has_no_more_open_than(&first) {
            let has_time = clock::now() < since + Duration::from_secs(10);
            assert!(has_time, "the store has grown from {first:?} to {:?}", holdings());
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    println!("nothing was wrong, stuck or leaked in {:.0?} with {faults} faults", clock::now());
    println!("checked, over all ranks:");
    work.iter().for_each(|(what, count)| println!("{count:>12}  {what}"));
}

fn settings(seed: u64) -> Vec<(&'static str, &'static str)> {
    let mut random = Rng::with_seed(seed);
    let choose = |(name, values): (_, &[_])| {
        (random.u8(..3) == 0).then(|| (name, *random.choice(values).unwrap()))
    };
    let mut settings: Vec<_> = SETTINGS.into_iter().filter_map(choose).collect();
    // Most algorithms cannot keep the fixed order.
    if settings.iter().any(|&(name, _)| name == "REPRODUCIBLE") {
        settings.retain(|&(name, _)| name != "ALLREDUCE_ALGORITHM");
    }
    settings
}
