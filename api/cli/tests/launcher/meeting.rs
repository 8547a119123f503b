//! Several launchers with one coordinator. They are all on this host, and meet at a Unix socket.

use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::harness::{Launcher, Running, await_gone, coordinator, eventually, run, shell};

/// Ranks say where they are by `ready`, and end at `go` with the code that is in it.
const OBEDIENT: &str = r#"ready; await go.$RANK; exit $(cat go.$RANK)"#;

pub(crate) struct Venue(pub(crate) String);

impl Venue {
    pub(crate) fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let count = COUNT.fetch_add(1, Ordering::Relaxed);
        Self(format!("unix:ringfold-test-{}-{count}", std::process::id()))
    }

    fn options(&self, ranks: usize, size: usize) -> String {
        format!("-n {ranks} --size {size} --coordinator {} --grace 30m", self.0)
    }

    fn start(&self, ranks: usize, size: usize, script: &str) -> Running {
        start(shell(&self.options(ranks, size), script))
    }

    pub(crate) fn apart(&self) -> Running {
        let running = start(coordinator(&self.0));
        running.await_stderr("listening");
        running
    }
}

pub(crate) fn start(launcher: Launcher) -> Running {
    launcher.start_with(|command| command.env("RINGFOLD_SECRET", "open sesame"))
}

/// Launchers of one obedient rank each, all ready, in rank order.
fn obedient<const N: usize>(start: impl Fn() -> Running) -> [Running; N] {
    let mut launchers = [(); N].map(|()| start());
    launchers.sort_by_cached_key(|it| {
        eventually("a rank", || (0..N).find(|rank| !it.read(&format!("ready.{rank}")).is_empty()))
    });
    launchers
}

fn release(launcher: &Running, rank: usize, code: i32) {
    std::fs::write(launcher.path().join("code"), code.to_string()).unwrap();
    std::fs::rename(launcher.path().join("code"), launcher.path().join(format!("go.{rank}")))
        .unwrap();
}

#[test]
fn uneven_launchers_share_out_the_ranks_and_serve_one_job_after_another() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    for _ in 0..3 {
        let script =
            "echo $RANK $((RANK - LOCAL_RANK)) $LOCAL_WORLD_SIZE $WORLD_SIZE $GROUP_WORLD_SIZE";
        let mut lines = Vec::new();
        for (mut launcher, ranks) in [3, 1, 2].map(|ranks| (venue.start(ranks, 6, script), ranks)) {
            let own = launcher.expect_exit(0).sorted_lines("stdout");
            let first: usize = own[0][1..2].parse().unwrap();
            let expected =
                (first..first + ranks).map(|it| format!("[{it}] {it} {first} {ranks} 6 3"));
            assert_eq!(own, expected.collect::<Vec<_>>());
            lines.extend(first..first + ranks);
        }
        lines.sort_unstable();
        assert_eq!(lines, [0, 1, 2, 3, 4, 5]);
    }
}

#[test]
fn jobs_run_back_to_back_do_not_mix_though_a_launcher_holds_the_store() {
    let venue = Venue::new();
    let again = ["sh", "-ec", r#"for job in 1 2 3 4 5 6 7 8; do JOB=$job "$@"; done"#, "sh"];
    let launcher = || start(shell(&venue.options(1, 3), "echo $JOB").under(&again));
    for mut launcher in [(); 3].map(|()| launcher()) {
        assert_eq!(launcher.expect_exit(0).read("stdout").lines().count(), 8);
    }
}

#[test]
fn a_failure_ends_every_launcher_with_the_same_report() {
    let venue = Venue::new();
    let mut launchers: [_; 3] = obedient(|| venue.start(1, 3, OBEDIENT));
    release(&launchers[0], 0, 0);
    await_gone(launchers[0].await_rank(0));
    release(&launchers[2], 2, 7);
    let reports = launchers.each_mut().map(|it| it.expect_exit(7).read("stderr"));
    let reports =
        reports.map(|it| it.lines().filter(|it| !it.contains("waiting")).collect::<String>());
    assert!(reports.iter().all(|report| *report == reports[0]), "{reports:#?}");
    launchers[0].expect_stderr("rank 2 (").expect_stderr("failed first: it exited with code 7");
    launchers[0].expect_stderr("rank 1 (SIGTERM)").await_no_processes();
}

#[test]
fn a_signal_to_one_launcher_reaches_every_rank() {
    let venue = Venue::new();
    let mut launchers: [_; 2] = obedient(|| venue.start(1, 2, OBEDIENT));
    launchers[1].signal(Signal::TERM);
    launchers[1].expect_exit(143).expect_stderr("ringfold: received SIGTERM");
    launchers[0]
        .expect_exit(143)
        .expect_stderr("the launcher on")
        .expect_stderr("ranks 0, 1 (SIGTERM)");
}

#[test]
fn an_interrupt_that_arrives_both_ways_is_not_taken_for_a_second() {
    let venue = Venue::new();
    let script = format!("trap 'echo caught' INT; trap 'echo noted' USR1; {OBEDIENT}");
    let mut launchers: [_; 2] = obedient(|| venue.start(1, 2, &script));
    launchers[0].signal(Signal::INT);
    launchers.iter().for_each(|it| it.await_stdout("caught", 1));
    launchers[1].signal(Signal::INT);
    launchers[1].signal(Signal::USR1);
    launchers[1].await_stdout("noted", 1);
    (0..2).for_each(|rank| release(&launchers[rank], rank, 0));
    launchers
        .iter_mut()
        .for_each(|it| assert_eq!(it.expect_exit(0).read("stdout").matches("caught").count(), 1));
}

#[test]
fn a_launcher_that_is_killed_ends_the_job_even_if_it_held_the_store() {
    for victim in 0..2 {
        let venue = Venue::new();
        let mut launchers: [_; 2] = obedient(|| venue.start(1, 2, OBEDIENT));
        launchers[victim].signal(Signal::KILL);
        launchers[1 - victim].expect_exit(1).expect_stderr("went away");
        launchers.iter().for_each(Running::await_no_processes);
    }
}

#[test]
fn silent_launchers_are_given_up_and_do_not_block_the_next_job() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    let launcher = || shell(&venue.options(1, 3), OBEDIENT).after("export RINGFOLD_LIVENESS=3s");
    let mut launchers: [_; 3] = obedient(|| start(launcher()));
    launchers[1..].iter().for_each(|it| it.signal(Signal::STOP));
    let report = launchers[0].expect_exit(1).read("stderr");
    assert_eq!(report.matches("was silent for 3s").count(), 2, "{report}");
    venue.start(1, 1, "true").expect_exit(0);
    launchers[1..].iter().for_each(|it| it.signal(Signal::CONT));
    launchers[1..].iter_mut().for_each(|it| it.expect_exit(1).await_no_processes());
}

#[test]
fn a_job_outlives_a_coordinator_that_stands_apart() {
    let venue = Venue::new();
    let mut coordinator = venue.apart();
    let mut launchers: [_; 2] = obedient(|| venue.start(1, 2, OBEDIENT));
    coordinator.signal(Signal::TERM);
    coordinator.expect_exit(0);
    for (rank, launcher) in launchers.iter_mut().enumerate() {
        launcher.await_stderr("its ranks carry on");
        release(launcher, rank, 0);
        launcher.expect_exit(0);
    }
}

#[test]
fn launchers_that_do_not_add_up_all_say_so() {
    for (ranks, size, flaw) in [(2, 3, "4 ranks between them, but --size is 3"), (1, 4, "the same")]
    {
        let venue = Venue::new();
        for mut launcher in [venue.start(2, 3, "echo ran"), venue.start(ranks, size, "echo ran")] {
            assert_eq!(launcher.expect_exit(2).expect_stderr(flaw).read("stdout"), "");
        }
    }
}

#[test]
fn an_extra_launcher_or_a_wrong_secret_is_refused_and_the_job_goes_on() {
    let venue = Venue::new();
    let mut launchers: [_; 2] = obedient(|| venue.start(1, 2, OBEDIENT));
    venue.start(1, 2, "true").expect_exit(1).expect_stderr("a running job with all of its 2 ranks");
    let wrong = shell(&venue.options(1, 2), "true").after("export RINGFOLD_SECRET=open-barley");
    let refusal = start(wrong).expect_exit(1).expect_stderr("a different secret").read("stderr");
    assert!(!refusal.contains("barley") && !refusal.contains("sesame"));
    (0..2).for_each(|rank| release(&launchers[rank], rank, 0));
    launchers.iter_mut().for_each(|it| _ = it.expect_exit(0));
}

#[test]
fn a_program_that_one_launcher_lacks_is_named_by_all() {
    let venue = Venue::new();
    let lacking = start(run(&venue.options(1, 2), &["./absent"]));
    for mut launcher in [venue.start(1, 2, OBEDIENT), lacking] {
        launcher.expect_exit(127).expect_stderr("cannot start \"./absent\"");
    }
}

#[test]
fn a_wait_says_who_has_come_and_can_be_interrupted() {
    let venue = Venue::new();
    let hasty = shell(&venue.options(2, 5), "true").after("export RINGFOLD_TIMEOUT=3s");
    start(hasty).expect_exit(1).expect_stderr("waiting for 3 of 5 ranks").expect_stderr(" (2)");
    let mut patient = venue.start(2, 5, "true");
    patient.await_stderr("is waiting for 3 of 5 ranks");
    patient.signal(Signal::INT);
    patient.expect_exit(130);
}

#[test]
fn with_no_secret_given_launchers_and_the_coordinator_use_the_file_in_their_home() {
    let (venue, home) = (Venue::new(), tempfile::tempdir().unwrap());
    let start = |launcher: Launcher| {
        launcher.start_with(|it| it.env("HOME", home.path()).env("RINGFOLD_COORDINATOR", &venue.0))
    };
    let first = start(coordinator(&venue.0));
    first.await_stderr("listening");
    start(coordinator(&venue.0)).expect_exit(1).expect_stderr("choose another port");
    for mut launcher in [(); 2].map(|()| start(shell("-n 1 --size 2", "echo $RINGFOLD_SECRET"))) {
        let secret = std::fs::read_to_string(home.path().join(".config/ringfold/secret")).unwrap();
        assert_eq!(launcher.expect_exit(0).read("stdout")[4..], secret);
    }
}
