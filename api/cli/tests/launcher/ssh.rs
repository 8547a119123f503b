//! Jobs on the hosts of `tests/tiers/ssh`, one test at a time. h1 to h3 are sound, h4 lacks ringfold,
//! and h5 runs no sshd.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{self, Launcher, Running, await_state, parent};

/// Each rank has a child, and a daemon that ignores what it can.
const FAMILY: &str = "(trap '' TERM HUP INT; setsid sleep 600 &); ready; sleep 600 & wait";

fn run(options: &str, program: &[&str]) -> Launcher {
    harness::run(options, program).under(&[checked("env")])
}

fn shell(options: &str, script: &str) -> Launcher {
    harness::shell(options, script).under(&[checked("env")])
}

/// Anywhere else, these names and commands could lead to real hosts and links.
fn checked(program: &str) -> &str {
    assert!(std::env::var_os("TEST_SSH").is_some(), "run `tests/run extended ssh`");
    program
}

fn average() -> String {
    let examples = std::path::Path::new(harness::RINGFOLD).with_file_name("examples");
    examples.join("average").display().to_string()
}

fn averaged(size: usize) -> Vec<String> {
    let mean = (size - 1) as f32 / 2.0;
    (0..size)
        .map(|it| format!("[{it}] rank {it} of {size}: weight 1, mean gradient {mean}"))
        .collect()
}

/// Takes a host off the switch until it is dropped.
struct Cut(&'static str);

impl Cut {
    fn new(host: &'static str) -> Self {
        Self::set(host, &["nomaster"]);
        Self(host)
    }

    fn set(host: &str, state: &[&str]) {
        let status = Command::new(checked("ip")).args(["link", "set", host]).args(state).status();
        assert!(status.unwrap().success());
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        Self::set(self.0, &["master", "switch"]);
        // Or the next test may meet a lookup that is about to fail.
        let flush = "ip neigh flush all; for h in h1 h2 h3; do on $h ip neigh flush all; done";
        Command::new("sh").args(["-c", flush]).status().unwrap();
    }
}

#[test]
#[ignore = "tier ssh"]
fn uneven_hosts_reduce_together_from_outside_from_inside_or_by_an_alias() {
    run("--hosts h2:1,h1:3,h3:2", &[&average()]).start().expect_output(&averaged(6));
    let inside = run("--hosts localhost:2,h2:1", &[&average()]).under(&["on", "h1"]);
    inside.start().expect_output(&averaged(3));
    run("--hosts alias:1,h2:1", &[&average()]).start().expect_output(&averaged(2));
}

impl Running {
    #[track_caller]
    fn expect_output(&mut self, lines: &[impl AsRef<str>]) {
        let expected: Vec<_> = lines.iter().map(AsRef::as_ref).collect();
        assert_eq!(self.expect_exit(0).sorted_lines("stdout"), expected);
    }
}

#[test]
#[ignore = "tier ssh"]
fn a_host_file_places_the_ranks_and_the_directory_and_settings_go_along() {
    let setup = r#"mkdir "it's \$here"; cd it*
        printf '\357\273\277# rack\r\nh2 slots=2\r\n\r\nroot@h1:1 # slow\r\n' > hosts
        export RINGFOLD_TCP_STREAMS=3 CARRIED=yes LEFT=behind"#;
    let script =
        "echo $(hostname) $LOCAL_RANK $MASTER_ADDR $RINGFOLD_TCP_STREAMS $CARRIED$LEFT $SET *";
    let mut job = shell("--hostfile hosts -x CARRIED -x SET=a=b", script).after(setup).start();
    let places = ["[0] h2 0", "[1] h2 1", "[2] h1 0"];
    job.expect_output(&places.map(|place| format!("{place} h2 3 yes a=b hosts")));
}

#[test]
#[ignore = "tier ssh"]
fn arguments_arrive_byte_for_byte_even_from_an_oddly_named_ringfold() {
    let words: [&[u8]; 7] =
        [b"", b"a b", b"'\"\\", b"$(echo a)`echo b`;*", b"a\nb", b"\xff", b"~!"];
    let copy = r#"copy="$PWD/ring fold's \$0!"; cp "$2" "$copy"; shift 2; set -- "$copy" "$@""#;
    let launcher = run("--hosts h1,h4", &["sh", "-c", r#"printf '%s\0' "$@" > got.$RANK"#, "sh"]);
    let mut job = launcher.after(copy).start_with(|it| it.args(words.map(OsStr::from_bytes)));
    let expected: Vec<u8> = words.iter().flat_map(|word| [word, &b"\0"[..]].concat()).collect();
    job.expect_exit(0);
    assert_eq!([job.bytes("got.0"), job.bytes("got.1")], [&expected[..]; 2]);
}

#[test]
#[ignore = "tier ssh"]
fn input_reaches_rank_0_and_no_output_is_lost_or_mixed() {
    let script = "cat; [ $RANK = 0 ] || seq 100000; echo last >&2";
    let mut job = shell("--hosts h1,h2", script).start_with(|it| it.stdin(Stdio::piped()));
    let input: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    job.child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output =
        job.expect_exit(0).expect_stderr("[0] last").expect_stderr("[1] last").read("stdout");
    assert_eq!(output.lines().count(), 200_000);
    for label in ["[0] ", "[1] "] {
        assert!(output.lines().filter_map(|line| line.strip_prefix(label)).eq(input.lines()));
    }
}

#[test]
#[ignore = "tier ssh"]
fn a_reader_that_leaves_or_stalls_holds_nothing_up() {
    let head = ["bash", "-c", r#"set -o pipefail; "$@" | head -1"#, "bash"];
    run("--hosts h1,h2", &["yes"]).under(&head).start().expect_exit(141).await_no_processes();

    let launcher = shell("--hosts h1,h2 --grace 1s", "ready; exec yes");
    let mut job = launcher.start_with(|it| it.stdout(Stdio::piped()));
    job.await_ready(2).into_iter().for_each(|rank| await_state(rank, "sleeping"));
    job.signal(Signal::TERM);
    job.expect_exit(143).await_no_processes();
}

#[test]
#[ignore = "tier ssh"]
fn a_killed_rank_is_reported_once_and_before_the_peers_that_lost_it() {
    let script =
        "ready; await ready.2; while kill -0 $(cat ready.2) 2>&-; do sleep 0.02; done; exit 1";
    let mut job = shell("--hosts h1:2,h2,h3", script).start();
    let victim = job.await_ready(4)[2];
    kill_process(victim, Signal::KILL).unwrap();
    job.expect_exit(137).expect_stderr(&format!("rank 2 (h2, pid {victim}) failed first"));
    assert_eq!(job.read("stderr").matches("failed first").count(), 1);
    assert!(job.processes().is_empty());
}

#[test]
#[ignore = "tier ssh"]
fn signals_reach_every_rank_once_and_a_suspended_job_is_not_taken_for_lost() {
    let script = r#"
signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"usr1\n"))
signal.signal(signal.SIGINT, lambda *_: os.write(1, b"int\n"))
ready()
wait_for("never")"#;
    let launcher = harness::python("--hosts h1,h2:2 --grace 30m", script);
    let mut job = launcher.under(&[checked("env"), "RINGFOLD_LIVENESS=3s"]).start();
    let ranks = job.await_ready(3);
    job.signal(Signal::TSTP);
    await_state(Pid::from_child(&job.child), "stopped");
    std::thread::sleep(std::time::Duration::from_secs(5));
    ranks.iter().for_each(|&rank| await_state(rank, "stopped"));
    job.signal(Signal::CONT);
    job.signal(Signal::USR1);
    job.await_stdout("usr1", 3);
    job.signal_group(Signal::INT);
    job.await_stdout("int", 3);
    job.signal(Signal::INT);
    job.expect_exit(130)
        .expect_stderr("ringfold: received SIGINT")
        .expect_stderr("0, 1, 2 (SIGKILL)");
    assert_eq!(job.read("stdout").lines().count(), 6);
}

#[test]
#[ignore = "tier ssh"]
fn nothing_outlives_a_killed_launcher_here_or_there() {
    let job = shell("--hosts h1:2,h2:2 --grace 30m", FAMILY).start();
    job.await_ready(4);
    job.signal(Signal::KILL);
    job.await_no_processes();

    let mut job = shell("--hosts h1,h2 --grace 1s", FAMILY).start();
    let agent = parent(parent(job.await_ready(2)[1]));
    kill_process(agent, Signal::KILL).unwrap();
    job.expect_exit(1).expect_stderr("the launcher on h2 went away").await_no_processes();
}

#[test]
#[ignore = "tier ssh"]
fn nothing_outlives_a_cut_connection_on_either_side() {
    for host in ["h1", "h2"] {
        let launcher = shell("--hosts h1,h2,h3 --grace 1s", FAMILY);
        let mut job = launcher.after("export RINGFOLD_LIVENESS=3s").start();
        job.await_ready(3);
        let _cut = Cut::new(host);
        job.expect_exit(1).expect_stderr(&format!("the launcher on {host} ")).await_no_processes();
    }
}

#[test]
#[ignore = "tier ssh"]
fn a_link_that_is_down_for_two_seconds_ends_nothing() {
    let mut job = shell("--hosts h1,h2", "ready; await go; echo done").start();
    job.await_ready(2);
    let cut = Cut::new("h2");
    job.touch("go");
    std::thread::sleep(std::time::Duration::from_secs(2));
    drop(cut);
    job.expect_output(&["[0] done", "[1] done"]);
}

#[test]
#[ignore = "tier ssh"]
fn a_host_that_cannot_take_part_is_named_and_no_rank_starts() {
    for (hosts, cause, error) in [
        ("h1,h5", "Connection refused", "on h5: ssh failed"),
        ("h9,h1", "Could not resolve", "on h9: ssh failed"),
        ("h1,nobody@h2", "Permission denied", "on h2: ssh failed"),
        ("h1,h4", "not found", "ringfold is missing there"),
    ] {
        let mut job = shell(&format!("--hosts {hosts}"), "echo ran").start();
        job.expect_exit(1).expect_stderr(cause).expect_stderr(error).await_no_processes();
        assert_eq!(job.read("stdout"), "");
    }
    // Each host has its own /dev/shm.
    let setup = "mkdir -p /dev/shm/only-h1; cd /dev/shm/only-h1";
    let mut job = shell("--hosts h1,h2", "echo ran").after(setup).under(&["on", "h1"]).start();
    job.expect_exit(1)
        .expect_stderr("on h2: cannot enter the working directory \"/dev/shm/only-h1\"");
    let mut job = run("--hosts h1,h2", &["./absent"]).start();
    job.expect_exit(127).expect_stderr("on h2: cannot start \"./absent\"");
}

#[test]
#[ignore = "tier ssh"]
fn the_secret_reaches_the_ranks_and_no_command_line_or_log() {
    let script =
        format!(r#"echo "$RINGFOLD_SECRET" > secret.$RANK; ready; await go; exec {}"#, average());
    let mut secrets = Vec::new();
    for setup in [
        "",
        "",
        "export RINGFOLD_SECRET=$(echo emases-nepo | rev)",
        "echo yelrab-nepo | rev > file; export RINGFOLD_SECRET_FILE=file",
    ] {
        let launcher = shell("--hosts h1,h2 --ssh=${VERBOSE_SSH}", &script).after(setup);
        let mut job = launcher
            .start_with(|it| it.env("VERBOSE_SSH", "ssh -vvv").env("RINGFOLD_LOG", "trace"));
        job.await_ready(2);
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut seen: Vec<u8> =
            processes.flat_map(|it| fs::read(it.path().join("cmdline"))).flatten().collect();
        job.touch("go");
        job.expect_exit(0).expect_stderr("debug3");
        seen.extend([job.bytes("stdout"), job.bytes("stderr")].concat());
        seen.extend(fs::read("/run/ssh/h2.log").unwrap());
        let (seen, secret) = (String::from_utf8_lossy(&seen), job.read("secret.1"));
        assert!(seen.contains("launch-here") && seen.contains("Starting session: command"));
        assert!(!seen.contains(secret.trim()) && secret == job.read("secret.0"));
        secrets.push(secret);
    }
    assert_ne!(secrets[0], secrets[1]);
    assert_eq!(secrets[2..], ["open-sesame\n", "open-barley\n"]);
}

fn on(host: &str, options: &str, program: &[&str]) -> Running {
    run(options, program).under(&["on", host]).start()
}

#[test]
#[ignore = "tier ssh"]
fn a_launcher_on_each_host_with_the_coordinator_last() {
    let start = |host, ranks| {
        on(host, &format!("-n {ranks} --size 6 --coordinator h2:7001"), &[&average()])
    };
    let (mut h3, mut h1) = (start("h3", 1), start("h1", 3));
    h1.await_stderr("h1 is waiting for the coordinator at h2:7001");
    start("h2", 2).expect_output(&averaged(6)[..2]);
    h1.expect_output(&averaged(6)[2..5]);
    h3.expect_output(&averaged(6)[5..]);
}

#[test]
#[ignore = "tier ssh"]
fn a_coordinator_apart_serves_both_forms_and_refuses_a_wrong_secret() {
    let coordinator = harness::coordinator("h3:7002").under(&[checked("on"), "h3"]).start();
    coordinator.await_stderr("listening");
    let options = "-n 1 --size 2 --coordinator h3:7002";
    let mut launchers =
        ["h1", "h2"].map(|host| on(host, options, &["sh", "-c", "echo $MASTER_ADDR"]));
    launchers[1].expect_output(&["[1] 198.18.0.1"]);
    launchers[0].expect_exit(0);
    let listed = || run("--hosts h2,h1 --coordinator h3:7002", &[&average()]);
    listed().start().expect_output(&averaged(2));
    let mut wrong = listed().after("export RINGFOLD_SECRET=other").start();
    wrong.expect_exit(1).expect_stderr("a different secret");
}

#[test]
#[ignore = "tier ssh"]
fn launchers_on_each_side_of_a_cut_both_end() {
    let start = |host| {
        let launcher = shell("-n 1 --size 2 --coordinator h1:7003 --grace 1s", FAMILY);
        launcher.after("export RINGFOLD_LIVENESS=3s").under(&["on", host]).start()
    };
    let (mut h1, mut h2) = (start("h1"), start("h2"));
    let _ranks = (h1.await_rank(0), h2.await_rank(1));
    let _cut = Cut::new("h2");
    h1.expect_exit(1).expect_stderr("on h2 went away, or was silent").await_no_processes();
    h2.expect_exit(1).expect_stderr("the launcher on h1 went away").await_no_processes();
}

/// An operator's command, on a host of the one job that is running.
fn operate(host: &str, words: &str) -> Running {
    harness::ringfold(words).under(&[checked("on"), host]).start()
}

#[test]
#[ignore = "tier ssh"]
fn an_elastic_job_grows_onto_idle_hosts_and_outlives_a_notice_and_a_lost_host() {
    let options = "--hosts h1:2,h2:2,h3:2 -n 1 --min 1 --max-restarts 1 --grace 30m";
    let mut job = crate::elastic::elastic(options, "").under(&[checked("env")]).start();
    let await_size = |size| job.await_size_by(size, || operate("h1", "status --json"));
    await_size(1);
    operate("h3", "resize 3").expect_exit(0);
    let host = |pid: Pid| fs::read_link(format!("/proc/{pid}/ns/uts")).unwrap();
    let pids = await_size(3);
    assert!(
        host(pids[0]) != host(pids[1])
            && host(pids[1]) != host(pids[2])
            && host(pids[2]) != host(pids[0])
    );
    operate("h1", "resize 7").expect_exit(1).expect_stderr("slots for 6 workers");
    operate("h1", "resize 3").expect_exit(0);

    kill_process(parent(parent(pids[1])), Signal::TERM).unwrap();
    job.await_stdout("detached", 1);
    await_size(3);
    job.expect_no_stderr("broken");
    kill_process(parent(parent(pids[2])), Signal::KILL).unwrap();
    job.await_stderr("went away");
    let on_h1 = || await_size(2).iter().all(|&pid| host(pid) == host(pids[0])).then_some(());
    harness::eventually("both workers to be on h1", on_h1);
    job.finish();
}

#[test]
#[ignore = "tier ssh"]
fn sigterm_to_the_first_launcher_stops_an_elastic_job() {
    let options = "--hosts h1:1,h2:1,h3:1 -n 2 --min 1 --grace 30m";
    let mut job = crate::elastic::elastic(options, "").under(&[checked("env")]).start();
    job.await_size_by(2, || operate("h1", "status --json"));
    job.signal(Signal::TERM);
    job.expect_exit(143).await_no_processes();
}
