//! What a rank is given, and what is refused.

use std::collections::HashMap;
use std::fs;

use crate::harness::{Running, python, run, shell};

fn variables(job: &Running, rank: usize) -> HashMap<String, String> {
    let pair = |line: &str| line.split_once('=').map(|(name, value)| (name.into(), value.into()));
    job.read(&format!("env.{rank}")).lines().filter_map(pair).collect()
}

#[test]
fn ranks_get_our_variables_and_torchruns() {
    let mut job = shell("-n 3", "env > env.$RANK").after("export RANK=7 WORLD_SIZE=9").start();
    job.expect_exit(0);
    let first = variables(&job, 0);
    for rank in 0..3 {
        let env = variables(&job, rank);
        for name in ["RINGFOLD_RANK", "RANK", "LOCAL_RANK", "ROLE_RANK"] {
            assert_eq!(env[name], rank.to_string(), "{name}");
        }
        for name in ["RINGFOLD_SIZE", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"] {
            assert_eq!(env[name], "3", "{name}");
        }
        for name in ["RINGFOLD_COORDINATOR", "RINGFOLD_SECRET", "MASTER_PORT"] {
            assert!(!env[name].is_empty() && env[name] == first[name], "{name}");
        }
        assert_eq!([&env["GROUP_RANK"], &env["GROUP_WORLD_SIZE"]], ["0", "1"]);
        assert_eq!([&env["MASTER_ADDR"], &env["PYTHONUNBUFFERED"]], ["127.0.0.1", "1"]);
        assert!(env["OMP_NUM_THREADS"].parse::<usize>().unwrap() >= 1);
    }
    assert_eq!(job.read("stdout") + &job.read("stderr"), "");
}

#[test]
fn the_users_own_settings_win() {
    let script = "echo $MASTER_ADDR $MASTER_PORT $OMP_NUM_THREADS $PYTHONUNBUFFERED";
    let setup = "export MASTER_ADDR=here MASTER_PORT=7 OMP_NUM_THREADS=99 PYTHONUNBUFFERED=";
    let mut job = shell("-n 1", script).after(setup).start();
    assert_eq!(job.expect_exit(0).read("stdout"), "[0] here 7 99\n");
}

#[test]
fn the_secret_is_in_no_command_line_and_no_report() {
    let mut job = shell("-n 1", "env > env.0; ready; await go; exit 1").start();
    job.await_ready(1);
    let secret = &variables(&job, 0)["RINGFOLD_SECRET"];
    for process in job.processes() {
        assert!(!fs::read_to_string(process.join("cmdline")).unwrap_or_default().contains(secret));
    }
    job.touch("go");
    assert!(!job.expect_exit(1).read("stderr").contains(secret));
}

#[test]
fn ranks_get_disjoint_cpus_unless_told_otherwise_or_too_many() {
    // Two CPUs, or one if there are no more, so that the test is the same on any machine.
    let confine = "import os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
os.execv(sys.argv[1], sys.argv[1:])";
    let cpus = |options| {
        let launcher = python(options, "print(*sorted(os.sched_getaffinity(0)))");
        let mut job = launcher.under(&["python3", "-c", confine]).start();
        let lines = job.expect_exit(0).sorted_lines("stdout");
        lines.iter().map(|line| line["[0] ".len()..].to_owned()).collect::<Vec<_>>()
    };
    let unbound = cpus("-n 2 --bind none");
    assert_eq!(unbound[0], unbound[1]);
    assert_eq!(cpus("-n 3"), [&*unbound[0]; 3]);
    if let Some((a, b)) = unbound[0].split_once(' ') {
        let bound = cpus("-n 2");
        assert!(bound == [a, b] || bound == [b, a], "{bound:?}");
    }
}

#[test]
fn ranks_inherit_no_signal_state_and_no_descriptor_of_ours() {
    let meddle = "import os, signal, sys
for name in 'HUP', 'INT', 'CHLD', 'ALRM': signal.signal(signal.Signals['SIG' + name], signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
os.closerange(3, 1024)
os.execv(sys.argv[1], sys.argv[1:])";
    let output = |program| {
        let mut job = run("-n 1 --no-label", program).under(&["python3", "-c", meddle]).start();
        job.expect_exit(0).read("stdout")
    };
    for line in output(&["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]).lines() {
        // 32 and 33 belong to the C library, which lets nobody change them.
        let mask = u64::from_str_radix(&line["SigBlk:\t".len()..], 16).unwrap();
        assert_eq!(mask & !(0b11 << 31), 0, "{line}");
    }
    assert_eq!(output(&["ls", "/proc/self/fd"]), "0\n1\n2\n3\n");
}

#[test]
fn a_low_descriptor_limit_is_raised_for_the_launcher_alone() {
    let mut job = shell("-n 100", "ulimit -Sn").after("ulimit -Sn 64").start();
    assert_eq!(job.expect_exit(0).read("stdout").matches("] 64\n").count(), 100);
}

#[test]
fn a_low_hard_limit_is_explained_and_the_started_ranks_are_killed() {
    let mut job = run("-n 100", &["sleep", "600"]).after("ulimit -n 64").start();
    assert!(job.expect_exit(1).expect_stderr("ulimit -Hn").processes().is_empty());
}

#[test]
fn a_program_that_cannot_start_gives_one_error() {
    for (program, code) in [("./missing", 127), ("./stdout", 126)] {
        let mut job = run("-n 4", &[program]).start();
        job.expect_exit(code).expect_stderr(&format!("cannot start \"{program}\""));
        assert_eq!(job.read("stderr").lines().count(), 1);
    }
}

#[test]
fn bad_options_are_refused() {
    for (options, complaint) in [
        ("-n 0", "1 to 4096 ranks"),
        ("-n 4097", "1 to 4096 ranks"),
        ("-n 1 --grace soon", "--grace"),
        ("-n 1 --bind tight", "auto, none"),
    ] {
        run(options, &["true"]).start().expect_exit(2).expect_stderr(complaint);
    }
    run("-n 1", &[]).start().expect_exit(2).expect_stderr("PROGRAM");
}
