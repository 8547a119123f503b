//! Steps that fail, and sets that outlive a change of membership.

use std::time::Duration;

use ringfold::{ErrorKind, Op};
use ringfold_tests::{Job, assert_error, on_each_transport, oracle};
use rustix::process::Signal;

use crate::*;

#[test]
fn sets_that_differ_are_told_the_first_tensor_that_does_and_the_group_works_on() {
    Job::on_hosts(&[0, 0, 1]).run(|rank| {
        let mut group = rank.init();
        let (a, plain) = (|| Tensor::new::<f32>("a", 4), GradientOptions::new);
        let usual = vec![a(), Tensor::new::<f32>("b", 8), Tensor::new::<f32>("c", 1)];
        for (odd, options, complaints) in [
            (
                vec![a(), Tensor::new::<f32>("b", 9)],
                plain(),
                ["tensor 1 is \"b\" (8 f32)", "\"b\" (9 f32)"],
            ),
            (vec![a(), Tensor::new::<f64>("b", 8)], plain(), ["tensor 1", "\"b\" (8 f64)"]),
            (vec![a(), Tensor::new::<f32>("\n", 8)], plain(), ["tensor 1", "\"\\n\" (8 f32)"]),
            (usual[..2].to_vec(), plain(), ["tensor 2 is \"c\"", "missing"]),
            (usual.clone(), plain().average(true), ["average false", "average true"]),
        ] {
            let (tensors, options) =
                if rank.index == 2 { (&odd, options) } else { (&usual, plain()) };
            let set = group.gradient_set(tensors, &options).unwrap();
            set.gradient::<f32>(0).unwrap().ready().unwrap();
            let error = assert_error(set.wait(), ErrorKind::Mismatch, &complaints);
            assert!(error.to_string().contains(&rank.name_of(2)));
        }
        Model::new(&mut group, &COUNTS, &plain()).step(&group, 0).unwrap();
    });
}

#[test]
fn a_second_mark_and_a_wait_before_the_mark_are_refused_and_the_step_goes_on() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        let mut model = Model::new(&mut group, &COUNTS, &small_chunks());
        model.mark(rank.index, 0, 3..COUNTS.len()).unwrap();
        assert_error(
            model.gradients[3].ready(),
            ErrorKind::InvalidArgument,
            &["\"layer.3\" was marked twice"],
        );
        assert_error(
            model.gradients[2].wait(),
            ErrorKind::InvalidArgument,
            &["\"layer.2\"", "nothing to wait for"],
        );
        model.mark(rank.index, 0, 0..3).and(model.set.wait()).unwrap();
        model.assert_holds(|tensor, index| sum(0..2, tensor, 0, index));
        model.gradients[0].wait().unwrap();
        assert_error(
            model.gradients[0].wait(),
            ErrorKind::InvalidArgument,
            &["nothing to wait for"],
        );
    });
}

#[test]
fn a_tensor_that_is_never_marked_is_named_on_every_rank_and_the_step_can_run_again() {
    for (job, does_wait) in on_each_transport(3).into_iter().zip([true, false]) {
        job.run(|rank| {
            let mut group = rank.init();
            let mut model =
                Model::new(&mut group, &COUNTS, &small_chunks().timeout(Duration::from_secs(2)));
            rank.meet("made", 3);
            model.step(&group, 0).unwrap();
            rank.meet("checked", 3);
            model
                .mark(rank.index, 1, (0..COUNTS.len()).filter(|&it| (rank.index, it) != (1, 4)))
                .unwrap();
            let outcome =
                if rank.index == 1 && !does_wait { group.barrier() } else { model.set.wait() };
            let error =
                assert_error(outcome, ErrorKind::Timeout, &[&rank.name_of(1), "\"layer.4\""]);
            assert_eq!(error.rank(), Some(1));
            assert_error(group.barrier(), ErrorKind::Timeout, &["gradient step", "\"layer.4\""]);
            rank.meet("failed", 3);
            group.recover().unwrap();
            model.step(&group, 1).unwrap();
        });
    }
}

#[test]
fn a_peer_lost_in_mid_step_fails_every_pending_tensor_and_the_survivors_run_it_again() {
    for job in on_each_transport(3) {
        job.victim(1).run(|rank| {
            let mut group = rank.init();
            let mut model = Model::new(&mut group, &COUNTS, &small_chunks());
            (0..5).for_each(|step| model.step(&group, step).unwrap());
            let first = if rank.index == 1 { 9 } else { 0 };
            model.mark(rank.index, 5, (first..COUNTS.len()).rev()).unwrap();
            model.gradients[9].wait().unwrap();
            rank.meet("in mid-step", 3);
            if rank.index == 1 {
                rank.raise(Signal::KILL);
            }
            for gradient in &mut model.gradients[..9] {
                assert_error(gradient.wait(), ErrorKind::PeerLost, &[&rank.name_of(1)]);
            }
            assert_error(model.set.wait(), ErrorKind::PeerLost, &["crashed"]);
            assert_error(model.step(&group, 5), ErrorKind::PeerLost, &["crashed"]);
            group.recover().unwrap();
            (5..8).for_each(|step| model.step(&group, step).unwrap());
        });
    }
}

#[test]
fn a_stopped_peer_that_wakes_up_writes_to_no_tensor() {
    Job::new(3).coordinated().set("LIVENESS", "2s").run_with(
        |rank| {
            let mut group = rank.init();
            let mut model = Model::new(&mut group, &[1_000_000; 8], &GradientOptions::new());
            let failure = (0..).try_for_each(|step| {
                if (rank.index, step) == (2, 3) {
                    rank.post("running");
                }
                model.gradients.iter_mut().try_for_each(|it| it.skip()).and(model.set.wait())
            });
            assert!(failure.is_err());
            if rank.index == 2 {
                return rank.post("woken");
            }
            group.recover().unwrap();
            model.step(&group, 0).unwrap();
            rank.post(&format!("recovered-{}", rank.index));
            rank.wait_for("woken");
            model.assert_holds(|tensor, index| sum(0..2, tensor, 0, index));
        },
        |running| {
            running.wait_for("running");
            running.signal(2, Signal::STOP);
            (0..2).for_each(|rank| drop(running.wait_for(&format!("recovered-{rank}"))));
            running.resume(2);
        },
    );
}

#[test]
fn a_newcomer_fits_in_and_a_step_that_a_change_cuts_short_says_so() {
    for job in on_each_transport(2) {
        job.newcomers(1).run(|rank| {
            let mut group = rank.init();
            if rank.index < 2 {
                Model::new(&mut group, &[7], &small_chunks()).step(&group, 0).unwrap();
            }
            let mut model = Model::new(&mut group, &COUNTS, &small_chunks());
            if rank.index < 2 {
                (0..5).for_each(|step| model.step(&group, step).unwrap());
                model.mark(rank.index, 5, 6..COUNTS.len()).unwrap();
                group.resize(3).unwrap();
                assert_error(
                    model.mark(rank.index, 5, 0..6),
                    ErrorKind::Aborted,
                    &["membership has changed"],
                );
                assert_error(model.set.wait(), ErrorKind::Aborted, &["membership has changed"]);
            }
            (5..10).for_each(|step| model.step(&group, step).unwrap());
            if group.resize(2).unwrap().detached {
                return drop(assert_error(
                    model.step(&group, 10),
                    ErrorKind::Detached,
                    &["detached"],
                ));
            }
            model.step(&group, 10).unwrap();
        });
    }
}

#[test]
fn a_set_that_is_made_anew_after_a_change_meets_the_newcomers_first() {
    Job::new(2).newcomers(1).run(|rank| {
        let mut group = rank.init();
        let mut model = Model::new(&mut group, &COUNTS, &small_chunks());
        if rank.index < 2 {
            model.step(&group, 0).unwrap();
            group.resize(3).unwrap();
            model = Model::new(&mut group, &COUNTS, &small_chunks());
        }
        model.step(&group, 1).unwrap();
    });
}

#[test]
fn a_rank_that_drops_its_set_or_leaves_fails_only_the_steps_that_it_has_not_made() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            let mut group = rank.init();
            for step in 0..30 {
                Model::new(&mut group, &COUNTS[..8], &small_chunks()).step(&group, step).unwrap();
            }
            let mut model = Model::new(&mut group, &COUNTS, &small_chunks());
            if rank.index > 0 {
                assert_error(model.step(&group, 0), ErrorKind::PeerLost, &["left"]);
            }
            drop(model);
            oracle::allreduce(&mut group, &mut [0u8; 9], Op::Sum);
            Model::new(&mut group, &COUNTS, &small_chunks()).step(&group, 0).unwrap();
        });
    }
}
