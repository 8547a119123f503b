//! `RINGFOLD_TRACE`.

use std::fs;
use std::path::Path;
use std::time::Duration;

use ringfold::{Call, ErrorKind, Op, Options};
use ringfold_tests::{Job, assert_error, oracle};
use rustix::process::Signal;

use crate::perfetto::{self, Slice};
use crate::{AWKWARD, gradient_set, mark};

/// Gives `test` a folder that does not exist yet. A rank has its own from the environment.
fn with_folder(test: impl FnOnce(&Path)) {
    match std::env::var_os("TEST_JOB") {
        Some(_) => test(Path::new("")),
        None => test(&tempfile::tempdir().unwrap().path().join("new/trace")),
    }
}

/// Those on a rank's track of this name or, with none, on the rank's own.
fn on<'a>(slices: &'a [Slice], rank: usize, track: Option<&str>) -> Vec<&'a Slice> {
    let is_there = |it: &&Slice| {
        it.track[0].starts_with(&format!("rank {rank} ("))
            && it.track.get(1).map(|it| &**it) == track
    };
    slices.iter().filter(is_there).collect()
}

fn outermost<'a>(slices: &[&'a Slice]) -> Vec<&'a str> {
    slices.iter().filter(|it| it.within.is_empty()).map(|it| &*it.name).collect()
}

#[test]
fn one_file_has_every_ranks_calls_chunks_and_waits_on_one_time_axis() {
    with_folder(|folder| {
        Job::on_hosts(&[0, 0, 1]).set("TRACE", folder.display()).run(|rank| {
            let mut group = rank.init();
            (0..200).for_each(|_| oracle::allreduce(&mut group, &mut [0i32; 3], Op::Sum));
            oracle::broadcast(&mut group, &mut vec![0u8; 3 << 20], 0);
            let set = gradient_set(&mut group);
            [1, 0].into_iter().for_each(|tensor| mark(&set, tensor));
            set.wait().unwrap();
            if let Some(mut subgroup) = group.subgroup(&[2, 1]).unwrap() {
                subgroup.barrier().unwrap();
            }
            if rank.index == 0 {
                let before = group.counters().waited(2);
                let request = group.start(Call::receive(vec![0u8; 9], 2)).unwrap();
                rank.wait_until(|| group.counters().waited(2) > before + Duration::from_millis(20));
                rank.post("waited");
                request.wait().unwrap();
            } else if rank.index == 2 {
                rank.wait_for("waited");
                group.run(Call::send(&[1u8; 9], 0)).unwrap();
            }
            group.barrier().unwrap();
            if rank.index == 1 {
                // It exits without finalizing.
                std::mem::forget(group);
            }
        });
        let slices = perfetto::read(folder);
        let collectives = [0, 1, 2].map(|rank| on(&slices, rank, Some("collectives")));
        for (rank, calls) in collectives.iter().enumerate() {
            assert_eq!(outermost(&on(&slices, rank, None)), [format!("epoch 1: rank {rank} of 3")]);
            let expected = [&["init"][..], &["allreduce"; 200], &["broadcast", "barrier"]];
            assert_eq!(outermost(calls), expected.concat());
            let chunks: Vec<_> = calls.iter().filter(|it| it.name.starts_with("chunk")).collect();
            assert!(chunks.len() >= 12);
            for (index, chunk) in chunks.iter().enumerate() {
                assert_eq!(chunk.name, format!("chunk {index}"));
                assert_eq!(chunk.within, ["broadcast"]);
            }
            let step = on(&slices, rank, Some("gradient set 0"));
            let chunk = step.iter().find(|it| it.name == "gradient chunk").unwrap();
            assert_eq!(chunk.within, ["step 0", &format!("{AWKWARD} and 1 more")]);
        }
        // No rank can finish an allreduce before all have begun it.
        for number in 1..=200 {
            let call = format!("allreduce #{number} (sum of 3 i32)");
            let all =
                collectives.each_ref().map(|it| it.iter().find(|it| it.detail == call).unwrap());
            assert!(all.map(|it| Some(it.start)).iter().max() < all.map(|it| it.end).iter().min());
        }
        assert_eq!(outermost(&on(&slices, 1, Some("collectives of ranks 1-2"))), ["barrier"]);
        let receive = on(&slices, 0, Some("sends from 2 to 0"));
        let wait = receive.iter().find(|it| it.name == "waiting for rank 2").unwrap();
        assert_eq!(wait.within, ["send or receive"]);
    });
}

#[test]
fn a_killed_rank_leaves_the_call_that_it_was_in_and_the_survivors_their_recovery() {
    with_folder(|folder| {
        let job = Job::new(3).newcomers(1).coordinated().victim(1);
        job.set("TRACE", folder.display()).run_with(
            |rank| {
                let mut group = rank.init();
                if rank.index < 3 {
                    rank.meet("formed", 3);
                    match rank.index {
                        1 => drop(group.allreduce(&mut [0u8; 77], Op::Max)),
                        _ => drop(rank.wait_for("killed")),
                    }
                    // The victim's part of the first has arrived, so that one may succeed.
                    (0..2).try_for_each(|_| group.allreduce(&mut [0u8; 77], Op::Max)).unwrap_err();
                    group.recover().unwrap();
                    while group.size() < 3 {
                        group.resize(3).unwrap();
                    }
                }
                group.barrier().unwrap();
            },
            |job| {
                job.wait_for("formed-1");
                let has_call = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains("77 u8");
                job.wait_until(|| {
                    let file = fs::read_dir(folder).unwrap().next()?.unwrap().path();
                    has_call(fs::read(file).unwrap()).then_some(())
                });
                job.signal(1, Signal::KILL);
                job.wait_for_exit(1);
                job.post("killed");
            },
        );
        let slices = perfetto::read(folder);
        let last = on(&slices, 1, Some("collectives"));
        let last = last.iter().rfind(|it| it.within.is_empty()).unwrap();
        assert_eq!((&*last.detail, last.end), ("allreduce #1 (max of 77 u8)", None));
        let failure = slices.iter().find(|it| it.name == "failed").unwrap();
        assert!(failure.detail.starts_with("rank 1 ("), "{failure:?}");
        let epochs = on(&slices, 0, None);
        assert!(epochs[1].detail.contains("1 gone: rank 1 ("), "{epochs:?}");
        let last = &epochs.last().unwrap().name;
        assert!(last.ends_with("rank 0 of 3") && epochs.iter().all(|it| it.end.is_some()));
        assert_eq!(outermost(&on(&slices, 0, Some("membership")))[0], "recover");
        let newcomer = last.replace("rank 0", "rank 2");
        assert!(slices.iter().any(|it| it.name == newcomer));
    });
}

#[test]
fn a_folder_that_cannot_be_written_fails_init_and_says_why() {
    let file = tempfile::NamedTempFile::new().unwrap();
    // Not even root can make a file in the last.
    for folder in [file.path(), &file.path().join("below"), Path::new("/proc/self")] {
        let options = Options::new().set("size", "1").set("trace", folder.to_str().unwrap());
        let parts = ["cannot write a trace in", "RINGFOLD_TRACE", folder.to_str().unwrap()];
        assert_error(ringfold::init_with(&options), ErrorKind::System, &parts);
    }
}
