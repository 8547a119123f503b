//! `ringfold doctor`, on a sound host and with problems that a test can make.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::gpus::STUCK_DRIVER;
use crate::harness::{Launcher, RINGFOLD, Running, eventually, ringfold};
use crate::table;

/// The host's own home, NICs and GPUs have no part in these tests.
const APART: &str = "export HOME=$PWD RINGFOLD_TRANSPORT=shm,tcp CUDA_VISIBLE_DEVICES=";

fn doctor(setup: &str) -> Launcher {
    ringfold("doctor --json").after(&format!("{APART}\n{setup}"))
}

/// The checks, once the exit status has been found to agree with them.
#[track_caller]
fn checks(job: &mut Running, is_sound: bool) -> Value {
    eventually("the doctor to exit", || job.child.try_wait().unwrap());
    let mut report: Value = serde_json::from_str(&job.read("stdout")).unwrap();
    assert_eq!(report["problems"] == 0, is_sound, "{report:#}");
    assert_eq!(job.expect_exit(i32::from(!is_sound)).read("stderr"), "");
    job.await_no_processes();
    report["checks"].take()
}

#[track_caller]
fn assert_problem(check: &Value, text: &str, fix: &str) {
    let has =
        |finding: &Value, field, part| finding[field].as_str().is_some_and(|it| it.contains(part));
    let is_it =
        |it: &Value| it["status"] == "problem" && has(it, "text", text) && has(it, "fix", fix);
    let is_found = check["findings"].as_array().unwrap().iter().any(is_it);
    assert!(is_found && check["status"] == "problem", "no {text:?} with {fix:?} in {check:#}");
}

fn passed(checks: &Value) -> Vec<&str> {
    let jobs = checks["self_test"]["facts"]["jobs"].as_array().unwrap().iter();
    jobs.filter(|it| it["passed"] == true).map(|it| it["job"].as_str().unwrap()).collect()
}

#[test]
fn a_host_with_no_gpu_or_nic_is_sound_and_is_left_as_it_was() {
    let mut job = doctor("").start();
    let checks = checks(&mut job, true);
    assert_eq!(passed(&checks), ["shm", "tcp"]);
    assert_eq!([&checks["rdma"]["status"], &checks["gpus"]["status"]], ["info"; 2]);
    assert_eq!(fs::read_dir(job.path()).unwrap().count(), 2, "only our own two files");

    let manual = include_str!("../../../../docs/doctor.md");
    for (name, check) in checks.as_object().unwrap() {
        for name in check["facts"].as_object().unwrap().keys().chain([name]) {
            assert!(manual.contains(&format!("`{name}`")), "docs/doctor.md lacks {name}");
        }
    }
}

#[test]
fn an_ordinary_user_needs_no_home_and_no_directory_to_write_in() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o555)).unwrap();
    // Through its descriptor, since that user may not be let into the folder of the build.
    let mut command = Command::new("/proc/self/fd/0");
    command.stdin(File::open(RINGFOLD).unwrap()).arg("doctor").current_dir(&folder).env_clear();
    command.envs([("RINGFOLD_TRANSPORT", "shm,tcp"), ("CUDA_VISIBLE_DEVICES", "")]);
    if rustix::process::geteuid().is_root() {
        command.uid(54321).gid(54321);
    } else {
        command.env("HOME", folder.path().join("absent"));
    }
    let output = command.output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && text.ends_with("No problem found.\n"), "{text}");
    assert!(text.contains("other launchers need RINGFOLD_SECRET"), "{text}");
    assert_eq!(text.matches("got the right results").count(), 2, "{text}");
}

#[test]
fn every_bad_value_and_mistyped_name_is_reported_at_once_and_the_rest_is_still_checked() {
    let bad = || table::cases().filter_map(|case| Some((case.variable, case.bad?)));
    let mut job = doctor("export RINGFOLD_SECERT=hush").start_with(|command| {
        command.envs(bad().map(|(name, (value, _))| (name, value)));
        command.envs([("RINGFOLD_SECRET", "hush"), ("RINGFOLD_ETCD_PASSWORD", "hush")])
    });
    let checks = checks(&mut job, false);
    for (name, (_, forms)) in bad().filter(|(name, _)| name != "RINGFOLD_TRANSPORT") {
        assert_problem(&checks["settings"], forms, &format!("give {name} "));
    }
    assert_problem(&checks["settings"], "RINGFOLD_SECERT", "nearest is RINGFOLD_SECRET;");
    let in_force = json!({
        "RINGFOLD_ETCD_PASSWORD": null, "RINGFOLD_SECRET": null, "RINGFOLD_TRANSPORT": "shm,tcp",
    });
    assert_eq!(checks["settings"]["facts"]["variables"], in_force);
    assert!(!job.read("stdout").contains("hush"));
    assert_eq!(passed(&checks), ["shm", "tcp"]);
}

#[test]
fn settings_that_do_not_fit_this_host_each_come_with_a_fix_and_the_self_test_stays_apart() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let setup = format!(
        "mkdir -p .config/ringfold; echo hush >.config/ringfold/secret; chmod 644 .config/*/secret
        export RINGFOLD_INTERFACES=absent0 RINGFOLD_PORTS={port} RINGFOLD_RANK=4 RINGFOLD_SIZE=4
        export RINGFOLD_COORDINATOR=127.0.0.1:{port}"
    );
    let checks = checks(&mut doctor(&setup).start(), false);
    assert_problem(&checks["settings"], "must be below RINGFOLD_SIZE", "agree");
    assert_problem(&checks["secret"], "chmod 600", ".config/ringfold/secret");
    assert_problem(&checks["network"], "RINGFOLD_INTERFACES leaves", "lo");
    assert_problem(&checks["network"], "already in use", "RINGFOLD_PORTS");
    assert_eq!(passed(&checks), ["shm", "tcp"]);
    taken.set_nonblocking(true).unwrap();
    assert!(taken.accept().is_err(), "the user's coordinator was dialled");
}

#[test]
fn low_limits_are_found_with_the_way_to_raise_each() {
    let soft = checks(&mut doctor("ulimit -Sn 64; ulimit -f 4096").start(), false);
    assert_problem(&soft["descriptors"], "64 a process", "4096");
    assert_problem(&soft["shared_memory"], "file size limit", "ulimit -f unlimited");

    let hard = checks(&mut doctor("ulimit -n 12").start(), false);
    assert_problem(&hard["descriptors"], "12 a process", "--ulimit nofile=4096");
    assert_ne!(hard["self_test"]["status"], "ok");
    assert_eq!(passed(&hard), [""; 0]);
}

#[test]
fn gpus_are_listed_and_tried_and_the_way_that_was_taken_is_told() {
    for (setup, way) in [("", "used CUDA IPC"), ("export CUDA_DOUBLE_IPC=wrong", "staged")] {
        let mut job = doctor("export CUDA_VISIBLE_DEVICES=2,0").start_with_gpus(setup);
        let checks = checks(&mut job, true);
        let gpus = checks["gpus"]["facts"]["gpus"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(gpus.iter().map(|it| &it["pci"])),
            ["0000:a2:00.0", "0000:a0:00.0"]
        );
        assert_eq!(passed(&checks), ["shm", "tcp", "cuda"]);
        assert!(checks["self_test"].to_string().contains(way), "{checks:#}");
    }
}

#[test]
fn a_driver_in_trouble_is_a_problem_and_one_with_no_gpu_is_not() {
    let with = |setup| {
        let setup = format!(
            "ulimit -c 0; unset CUDA_VISIBLE_DEVICES; export RINGFOLD_TRANSPORT=shm {setup}"
        );
        doctor(&setup).start_with_gpus("")
    };
    assert_eq!(checks(&mut with("CUDA_DOUBLE_DEVICES=0"), true)["gpus"]["status"], "info");
    for (setup, check, text, fix) in [
        ("CUDA_DOUBLE_VERSION=11080", "gpus", "offers CUDA 11.8", "525"),
        ("CUDA_DOUBLE_IPC=crash", "gpus", "crashed", "nvidia-smi"),
        ("RINGFOLD_GPU=3", "gpus", "0 to 2", "unset"),
        ("CUDA_DOUBLE_MEMORY=4096", "self_test", "cuda: ", "nvidia-smi"),
    ] {
        assert_problem(&checks(&mut with(setup), false)[check], text, fix);
    }
}

#[test]
fn a_stuck_driver_is_given_up_on() {
    let mut job =
        ringfold("doctor --json --timeout 1s").after(&format!("{APART}\n{STUCK_DRIVER}")).start();
    assert_problem(&checks(&mut job, false)["gpus"], "did not answer within 1s", "--gpus none");
}

#[test]
#[ignore = "needs root, to make a cgroup; tests/tiers/quota runs it"]
fn a_cpu_quota_of_half_a_core_is_a_problem() {
    let checks = checks(&mut doctor("echo $$ >$TEST_CGROUP/cgroup.procs").start(), false);
    assert_problem(&checks["cpu"], "a quota of 0.5", "--cpus");
    assert_eq!(passed(&checks), ["shm", "tcp"]);
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn on_soft_roce_a_port_is_tried_and_low_locked_memory_is_a_problem() {
    let setup =
        format!("{APART} RINGFOLD_TRANSPORT=rdma RINGFOLD_RDMA_DEVICES=rxe1; ulimit -l 8192");
    // Root is exempt from the limit, and the emulator is slower than the usual waits allow for.
    let doctor = ringfold("doctor --json --timeout 5m").after(&setup);
    let mut job = doctor.under(&["setpriv", "--bounding-set=-ipc_lock"]).start();
    job.child.wait().unwrap();
    let checks = checks(&mut job, false);
    let port = &checks["rdma"]["facts"]["ports"][0];
    assert_eq!(port["gids"][0], json!({"index": 1, "address": "198.18.0.2"}));
    assert_eq!(passed(&checks), ["rdma rxe1:1"]);
    assert_problem(&checks["locked_memory"], "8 MiB holds 2", "--ulimit memlock=-1");
}
