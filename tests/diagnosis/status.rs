//! `ringfold status` on jobs that have no launcher of ours.

use std::process::Command;

use ringfold::{Call, Op};
use ringfold_tests::{Job, Rank, Running, artifacts, oracle, stdout_of};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{AWKWARD, gradient_set, mark};

/// One who knows a job's coordinator and its secret.
struct Operator {
    coordinator: String,
    secret: String,
}

impl Operator {
    fn invite(rank: &Rank) {
        for name in ["RINGFOLD_COORDINATOR", "RINGFOLD_SECRET"] {
            rank.post_text(name, &std::env::var(name).unwrap());
        }
    }

    fn of(job: &mut Running) -> Self {
        let coordinator = job.wait_for("RINGFOLD_COORDINATOR");
        Self { coordinator, secret: job.wait_for("RINGFOLD_SECRET") }
    }

    fn command(&self) -> Command {
        let mut command = Command::new(artifacts().join("ringfold"));
        command.args(["status", "--coordinator", &self.coordinator]);
        command.env("RINGFOLD_SECRET", &self.secret);
        command
    }

    /// Every rank that is not lost must be able to answer.
    fn text(&self) -> String {
        stdout_of(self.command().args(["--wait", "2m"]))
    }

    /// The first status in which the ranks are in these states, and these are late.
    fn await_status(&self, job: &Running, states: &[&str], late: &[usize]) -> Value {
        job.wait_until(|| {
            // The first view may not be in the store yet.
            let output = self.command().arg("--json").output().unwrap();
            let status = serde_json::from_slice(&output.stdout).ok()?;
            let has = |list: &str, field, values: Value| column(&status, list, field) == values;
            (has("ranks", "state", json!(states)) && has("late", "rank", json!(late)))
                .then_some(status)
        })
    }
}

fn column(status: &Value, list: &str, field: &str) -> Value {
    status[list].as_array().into_iter().flatten().map(|row| row[field].clone()).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

/// The command may have to be built first, and the ranks must not give up meanwhile.
fn patient(job: Job) -> Job {
    if std::env::var_os("TEST_JOB").is_none() {
        artifacts();
    }
    job.set("TIMEOUT", "10m").set("LIVENESS", "10m")
}

#[test]
fn a_stuck_job_shows_its_paths_its_calls_its_counters_and_who_is_late() {
    patient(Job::on_hosts(&[0, 0, 1, 1]).set("TRANSPORT", "shm,tcp")).run_with(
        |rank| {
            let mut group = rank.init();
            oracle::allreduce(&mut group, &mut [0f32; 100], Op::Sum);
            rank.meet("first", 4);
            Operator::invite(&rank);
            if rank.index == 2 {
                rank.wait_for("seen");
            }
            oracle::allreduce(&mut group, &mut [0i32; 7], Op::Max);
        },
        |job| {
            let operator = Operator::of(job);
            let status = job.wait_until(|| {
                let status = operator.await_status(job, &["running"; 4], &[2]);
                let is_waiting = |rank: usize| {
                    let call = &status["ranks"][rank]["calls"][0];
                    call["number"] == 2 && call["waited"].as_f64() > Some(0.1)
                };
                [0, 1, 3].into_iter().all(is_waiting).then_some(status)
            });
            let call = "allreduce #2 (max of 7 i32)";
            assert_eq!(
                status["late"][0]["reason"],
                format!("has not reached {call} in collectives")
            );
            let [first, _, third, last] = &status["ranks"].as_array().unwrap()[..] else {
                panic!()
            };
            assert_eq!(third["pid"].to_string(), job.wait_for("pid-2"));
            assert_eq!(status["members"][2], json!({ "host": third["host"], "pid": third["pid"] }));
            assert_eq!(third["calls"][0]["call"], "allreduce #1 (sum of 100 f32)");
            assert_eq!(
                [&first["calls"][0]["state"], &third["calls"][0]["state"]],
                ["busy", "idle"]
            );
            assert_eq!(first["paths"], json!({ "shm": [[1, 1]], "tcp": [[2, 3]] }));
            assert_eq!(column(&status, "paths", "pairs"), json!([2, 4]));
            assert!(last["counters"]["waited"]["2"].as_f64() > Some(0.0));
            assert!(first["counters"]["bytes_sent"]["tcp"].as_u64() > Some(0));

            let text = operator.text();
            assert_has(&text, &["\nrank 3 ", "shm  2 pairs, among ranks 0-1; ranks 2-3\n"]);
            assert_has(&text, &["tcp  4 pairs, 0 and 2, 0 and 3, 1 and 2, 1 and 3: they share no"]);
            assert_has(&text, &[&format!("ranks 0-1, 3: in {call}, waiting "), "rank 2: after "]);
            assert_has(&text, &["\nlate\n  rank 2 (", &format!("pid {}) has not", third["pid"])]);

            let stranger = operator.command().env("RINGFOLD_SECRET", "other").output().unwrap();
            assert!(!stranger.status.success() && stranger.stdout.is_empty());
            assert_has(&String::from_utf8_lossy(&stranger.stderr), &["different secret"]);
            job.post("seen");
        },
    );
}

#[test]
fn ranks_that_hold_up_a_subgroup_a_receive_or_a_gradient_step_are_each_named() {
    patient(Job::new(3)).run_with(
        |rank| {
            let mut group = rank.init();
            let set = gradient_set(&mut group);
            mark(&set, 1);
            // Rank 1 has yet to send, and rank 2 to make the subgroup.
            if rank.index == 0 {
                let receive = group.start(Call::receive(vec![0u8; 9], 1)).unwrap();
                Operator::invite(&rank);
                group.subgroup(&[2, 0]).unwrap().unwrap().barrier().unwrap();
                receive.wait().unwrap();
                mark(&set, 0);
            } else {
                mark(&set, 0);
                rank.wait_for("seen");
                match group.subgroup(&[2, 0]).unwrap() {
                    Some(mut subgroup) => subgroup.barrier().unwrap(),
                    None => group.run(Call::send(&[1u8; 9], 0)).unwrap(),
                }
            }
            set.wait().unwrap();
            rank.meet("done", 3);
        },
        |job| {
            let operator = Operator::of(job);
            let unmarked = format!(
                "has not marked the tensor {AWKWARD:?} as ready in gradient set 0, and is in \
                 send or receive #1 (9 u8) in sends from 1 to 0"
            );
            let lanes = json!(["gradient set 0", "sends from 1 to 0", "collectives of ranks 0, 2"]);
            let status = job.wait_until(|| {
                let status = operator.await_status(job, &["running"; 3], &[0, 1, 2]);
                let is_settled = status["late"][0]["reason"] == unmarked;
                (is_settled && column(&status, "late", "lane") == lanes).then_some(status)
            });
            assert_eq!(status["ranks"][0]["calls"][1]["unmarked"], AWKWARD);
            let text = operator.text();
            assert_has(
                &text,
                &[&unmarked, "has not reached barrier #1 in collectives of ranks 0, 2"],
            );
            assert!(!text.contains('\x1b'));
            job.post("seen");
        },
    );
}

#[test]
fn a_rank_that_is_stopped_and_then_killed_is_named_and_so_is_one_that_does_not_recover() {
    patient(Job::on_hosts(&[0, 0, 1])).coordinated().victim(1).run_with(
        |rank| {
            let mut group = rank.init();
            rank.meet("formed", 3);
            Operator::invite(&rank);
            if rank.index == 1 {
                rank.raise(Signal::STOP);
            }
            group.barrier().unwrap_err();
            if rank.index == 2 {
                rank.wait_for("seen");
            }
            group.recover().unwrap();
            rank.wait_for("done");
        },
        |job| {
            let (operator, pid) = (Operator::of(job), job.wait_for("pid-1"));
            job.wait_until(|| {
                let stat = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
                stat.contains("T (stopped)").then_some(())
            });
            let status = operator.await_status(job, &["running", "silent", "running"], &[1]);
            assert_eq!(status["ranks"][1]["pid"].to_string(), pid);
            assert_has(status["late"][0]["reason"].as_str().unwrap(), &["does not answer"]);

            job.signal(1, Signal::KILL);
            let status = operator.await_status(job, &["recovering", "lost", "broken"], &[1, 2]);
            assert_eq!(status["members"][1], Value::Null);
            assert_eq!(status["ranks"][1]["pid"].to_string(), pid);
            let lost = format!("pid {pid}) is lost");
            assert_has(&operator.text(), &[&lost, "has not called recover", "\nerrors\n"]);

            job.post("seen");
            job.wait_until(|| {
                let status = operator.await_status(job, &["running"; 2], &[]);
                (status["ranks"][1]["counters"]["recoveries"] == 1).then_some(())
            });
            job.post("done");
        },
    );
}
