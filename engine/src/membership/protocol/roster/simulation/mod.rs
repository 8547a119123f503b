//! The protocol under faults. Each seed is one history: faults strike at random while safety is
//! checked, and then they stop and the group must get back to its wanted size.
//!
//! `SEED=7 cargo test -p ringfold-engine simulation` replays one.

mod store;
mod world;

use fastrand::Rng;

use self::world::{LIVENESS, Program, World};
use super::{Stage, Terms};

const SEEDS: u64 = 10_000;
const FAULTY_TICKS: u32 = 4 * LIVENESS;
const HEALING_TICKS_MAX: u32 = 40 * LIVENESS;

#[test]
fn there_is_one_view_an_epoch_one_live_group_and_progress_after_healing() {
    let seeds = match std::env::var("SEED") {
        Ok(seed) => seed.parse().map(|seed| seed..seed + 1).unwrap(),
        Err(_) => 0..SEEDS,
    };
    let (mut views, mut survivals) = (0, 0);
    for seed in seeds.clone() {
        let outcome = std::panic::catch_unwind(|| simulate(seed));
        let (epochs, survived) = outcome.unwrap_or_else(|_| panic!("replay with SEED={seed}"));
        (views, survivals) = (views + epochs, survivals + u64::from(survived));
    }
    println!("{views} views; {survivals} groups survived");
    // Else the faults are too mild, or too harsh, to show anything.
    assert!(seeds.end - seeds.start < SEEDS || (views > 3 * SEEDS && survivals > SEEDS * 3 / 4));
}

/// Returns the number of views, and whether any veteran was left.
fn simulate(seed: u64) -> (u64, bool) {
    let mut random = Rng::with_seed(seed);
    let size_max = match seed {
        _ if seed % 2500 == 1 => 1024,
        _ if seed % 100 == 2 => random.usize(13..=128),
        _ => random.usize(2..=12),
    };
    let size_first = if size_max > 12 { size_max } else { random.usize(1..=size_max) };
    let terms = Terms { size_min: random.usize(1..=size_first), size_max, size_first };
    let (mut world, mut wanted) = (World::new(random, terms), size_first);
    let calm = world.random.u32(4..40);
    while world.tick < FAULTY_TICKS {
        while world.random.u32(..calm) == 0 {
            strike(&mut world, &mut wanted, terms);
        }
        replenish(&mut world, wanted);
        world.advance();
    }
    world.nodes.iter_mut().for_each(|node| node.side = false);
    let survived = heal(&mut world, wanted);
    check_history(&world, terms);
    (world.store.history.len() as u64, survived)
}

fn strike(world: &mut World, wanted: &mut usize, terms: Terms) {
    let (index, size) = (world.random.usize(..world.nodes.len()), world.nodes.len());
    // Mostly one member, but sometimes a host or more.
    let count =
        if world.random.u8(..6) == 0 { world.random.usize(1..=size.div_ceil(3)) } else { 1 };
    let victims = index..size.min(index + count);
    let until = world.tick + world.random.u32(..3 * LIVENESS);
    match world.random.u8(..9) {
        0 | 1 => victims.for_each(|index| world.end(index)),
        2 => world.nodes[victims].iter_mut().for_each(|node| {
            (node.paused_until, node.suspect) = (node.paused_until.max(until), true)
        }),
        3 => {
            let victims = if world.random.bool() { victims } else { 0..size };
            for node in &mut world.nodes[victims] {
                (node.cut_from_store_until, node.suspect) = (until, true);
            }
        }
        4 if world.nodes.iter().any(|node| node.side) => {
            world.nodes.iter_mut().for_each(|node| node.side = false)
        }
        4 => {
            world.split_since = world.tick;
            world.nodes[victims].iter_mut().for_each(|node| node.side = true);
        }
        5 => world.fail_call(index),
        6 => world.nodes[victims].iter_mut().for_each(|node| node.roster.give_notice()),
        _ => {
            *wanted = world.random.usize(terms.size_min..=terms.size_max);
            world.store.want(*wanted);
        }
    }
}

/// As a launcher would.
fn replenish(world: &mut World, wanted: usize) {
    if world.nodes.iter().any(|node| node.side) {
        world.nodes.iter_mut().for_each(|node| node.suspect = true);
    }
    let has_notice = |node: &world::Node| node.roster.status.leaving;
    let running = world.nodes.iter().filter(|it| it.program != Program::Ended && !has_notice(it));
    (running.count()..wanted).for_each(|_| world.start_newcomer());
}

fn heal(world: &mut World, wanted: usize) -> bool {
    // By then every pause and outage is over, and those with notice have been killed.
    let healed = world.tick + 3 * LIVENESS;
    while world.last_step.2 <= healed || world.last_step.1 != wanted {
        if world.tick == healed {
            let doomed = |index: &usize| world.nodes[*index].roster.status.leaving;
            let doomed: Vec<_> = (0..world.nodes.len()).filter(doomed).collect();
            doomed.into_iter().for_each(|index| world.end(index));
        }
        replenish(world, wanted);
        world.advance();
        let mut living = world.nodes.iter().filter(|node| node.program != Program::Ended);
        // With no veteran left, the rest must be told so, or still be waiting to get in.
        if living.all(|node| !node.roster.status.veteran && node.roster.stage() == Stage::Waiting) {
            return false;
        }
        if world.tick > healed + HEALING_TICKS_MAX {
            let states: Vec<_> = (world.nodes.iter().enumerate())
                .filter(|(_, node)| node.program != Program::Ended)
                .map(|(index, node)| {
                    (index, node.program, node.roster.stage(), &node.roster.status)
                })
                .collect();
            panic!(
                "no progress towards {wanted}: {:?}\n{states:?}",
                world.store.history.values().last()
            );
        }
    }
    true
}

/// Survivors keep their order, newcomers come after them, and sizes stay within the terms.
fn check_history(world: &World, terms: Terms) {
    let views: Vec<_> = world.store.history.values().collect();
    for pair in views.windows(2) {
        let (old, new) = (pair[0], pair[1]);
        assert_eq!(new.epoch, old.epoch + 1);
        assert!(new.places.len() <= terms.size_max);
        let survivors = old.places.iter().filter(|place| new.rank_of(place.id).is_some());
        assert!(survivors.clone().count() > 0 && survivors.zip(&new.places).all(|(a, b)| a == b));
    }
}
