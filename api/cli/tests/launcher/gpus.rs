//! Which GPU a worker gets, from the double of CUDA's driver. Its GPU n is on PCI bus a0 + n.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::elastic::elastic;
use crate::harness::{Launcher, Running, eventually, python, shell};

const SHOW: &str =
    r#"echo "$LOCAL_RANK ${RINGFOLD_GPU-no} ${RINGFOLD_GPU_PCI-no} ${CUDA_VISIBLE_DEVICES-all}""#;

/// Whoever loads this driver is stuck until the pipe has had a writer.
pub(crate) const STUCK_DRIVER: &str = "mkfifo libcuda.so libcuda.so.1; export LD_LIBRARY_PATH=$PWD";

impl Running {
    fn await_probe(&self) -> Pid {
        let is_probe = |it: &PathBuf| {
            fs::read(it.join("cmdline")).is_ok_and(|it| it.ends_with(b"list-gpus\0"))
        };
        let found = eventually("the probe", || self.processes().into_iter().find(is_probe));
        Pid::from_raw(found.file_name().unwrap().to_str().unwrap().parse().unwrap()).unwrap()
    }
}

impl Launcher {
    /// On a host with three GPUs, after the shell has run `setup`.
    pub(crate) fn start_with_gpus(self, setup: &str) -> Running {
        self.after(setup).start_with(|command| {
            command.env("LD_LIBRARY_PATH", crate::double::folder()).env("CUDA_DOUBLE_DEVICES", "3");
            command.env_remove("CUDA_VISIBLE_DEVICES")
        })
    }
}

/// What each worker is told, with the addresses cut down to their buses.
fn told(options: &str, setup: &str) -> Vec<String> {
    let mut job = shell(&format!("--no-label {options}"), SHOW).start_with_gpus(setup);
    assert_eq!(job.expect_exit(0).read("stderr"), "");
    job.sorted_lines("stdout")
        .iter()
        .map(|it| it.replace("0000:", "").replace(":00.0", ""))
        .collect()
}

#[test]
fn workers_take_the_gpus_in_turn_and_still_see_them_all() {
    let expected = ["0 0", "1 1", "2 2"].map(|it| format!("{it} a0,a1,a2 all"));
    assert_eq!(told("-n 3", ""), expected);
    assert_eq!(told("-n 3", "export RINGFOLD_WORKER=outer RINGFOLD_GPU=5"), expected);
    let sharing = ["0 0", "1 1", "2 2", "3 0"].map(|it| format!("{it} no all"));
    assert_eq!(told("--hosts localhost:4", "export RINGFOLD_GPU_PCI=0:0:0.0"), sharing);
}

#[test]
fn the_users_choice_of_gpus_is_kept() {
    let expected = ["0 0 a2,a0 2,0", "1 1 a2,a0 2,0"];
    assert_eq!(told("-n 2", "export CUDA_VISIBLE_DEVICES=2,0"), expected);
    assert_eq!(told("-n 2 -x CUDA_VISIBLE_DEVICES=2,0", "export CUDA_VISIBLE_DEVICES=1"), expected);
    assert_eq!(told("-n 2", "export RINGFOLD_GPU=2"), ["0 2 no all", "1 2 no all"]);
    let mut job = shell("-n 1", SHOW).start_with_gpus("export RINGFOLD_GPU=3");
    job.expect_exit(2).expect_stderr("the GPUs here are 0 to 2");
}

#[test]
fn an_isolated_worker_sees_only_its_own_gpu() {
    assert_eq!(told("-n 2 --gpus isolated", ""), ["0 0 a0 0", "1 0 a1 1"]);
    let by_id = told("-n 3 --gpus isolated", "export CUDA_VISIBLE_DEVICES=GPU-02,GPU-01,9,0");
    assert_eq!(by_id, ["0 0 no GPU-02", "1 0 no GPU-01", "2 0 no GPU-02"]);
}

#[test]
fn with_no_gpu_nothing_changes_unless_one_was_asked_for() {
    assert_eq!(told("-n 1 --gpus none", ""), ["0 no no all"]);
    assert_eq!(told("-n 1", "export CUDA_DOUBLE_DEVICES=0"), ["0 no no all"]);
    assert_eq!(told("-n 1", "export CUDA_VISIBLE_DEVICES="), ["0 no no "]);
    assert_eq!(told("-n 1", "touch libcuda.so.1; export LD_LIBRARY_PATH=$PWD"), ["0 no no all"]);
    let mut job =
        shell("-n 1 --gpus isolated", SHOW).start_with_gpus("export CUDA_DOUBLE_DEVICES=0");
    job.expect_exit(1).expect_stderr("cannot find a GPU: cuInit failed with CUDA error 100");
}

#[test]
fn a_driver_that_crashes_is_reported_and_the_job_runs() {
    let mut job = shell("-n 1", SHOW).start_with_gpus("ulimit -c 0; export CUDA_DOUBLE_IPC=crash");
    job.expect_exit(0).expect_stderr("no worker is given a GPU");
    assert_eq!(job.read("stdout"), "[0] 0 no no all\n");
}

#[test]
fn ctrl_c_does_not_wait_for_a_stuck_driver() {
    for options in ["-n 1", "--hosts localhost:1"] {
        let mut job = shell(options, "touch started").after(STUCK_DRIVER).start();
        job.await_probe();
        job.signal_group(Signal::INT);
        job.expect_exit(130).expect_stderr("SIGINT").await_no_processes();
        assert!(!job.read("stderr").contains("driver") && !job.path().join("started").exists());
    }
}

#[test]
#[allow(unsafe_code)]
fn a_probe_that_will_not_go_neither_holds_up_nor_fails_the_job() {
    let mut job = shell("-n 1 --grace 30m", SHOW).after(STUCK_DRIVER).start();
    let probe = job.await_probe();
    // Its parent cannot reap a traced process, however it ends, before the tracer has.
    // SAFETY: this request reads and writes no memory of ours.
    if unsafe { libc::ptrace(libc::PTRACE_SEIZE, probe.as_raw_pid(), 0usize, 0usize) } != 0 {
        return eprintln!("skipped: this host forbids ptrace");
    }
    fs::write(job.path().join("libcuda.so.1"), "").unwrap();
    assert_eq!(job.expect_exit(0).read("stderr"), "");
    assert!(job.read("stdout").starts_with("[0] 0 no no"));
    waitpid(Some(probe), WaitOptions::empty()).unwrap();
}

#[test]
fn a_newcomer_gets_the_gpu_that_is_free_and_no_process_holds_the_driver() {
    let gpu_of = |pid: Pid| {
        let variables = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
        variables.split('\0').find_map(|it| it.strip_prefix("RINGFOLD_GPU=")?.parse::<u8>().ok())
    };
    let mut job = elastic("-n 2 --min 1", "").start_with_gpus("");
    job.await_size(2);
    job.ask(3);
    let before = job.await_size(3);
    assert_eq!(Vec::from_iter(before.iter().map(|&pid| gpu_of(pid).unwrap())), [0, 1, 2]);
    kill_process(before[1], Signal::KILL).unwrap();
    job.await_size(2);
    job.await_stderr("killed by SIGKILL");
    job.ask(3);
    let after = job.await_size(3);
    assert_eq!(Vec::from_iter(after.iter().map(|&pid| gpu_of(pid).unwrap())), [0, 2, 1]);
    for process in job.processes() {
        assert!(!fs::read_to_string(process.join("maps")).unwrap().contains("libcuda"));
    }
    job.finish();
}

#[test]
#[ignore = "needs root, to mount a sysfs of its own; tests/tiers/ssh runs it"]
fn workers_are_bound_to_the_cores_beside_their_gpus() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&id| allowed.is_set(id)).take(2).collect();
    let [a, b] = cpus[..] else { panic!("this test needs two CPUs") };
    // Two sockets of one core. GPU 0 is on the second, and GPU 1 on the first.
    let machine = format!(
        r#"set -e; taskset -pc {a},{b} $$ >/dev/null
        socket() {{
            mkdir -p cpu/cpu$2/node$1 cpu/cpu$2/topology pci/$3
            echo $1 | tee cpu/cpu$2/topology/physical_package_id >pci/$3/numa_node
        }}
        socket 0 {a} 0000:a1:00.0; socket 1 {b} 0000:a0:00.0
        mount --bind cpu /sys/devices/system/cpu; mount --bind pci /sys/bus/pci/devices"#
    );
    let bound = |options: &str| {
        let launcher = python(options, "print(*sorted(os.sched_getaffinity(0)))").after(&machine);
        let mut job = launcher.under(&["unshare", "--mount"]).start_with_gpus("");
        job.expect_exit(0).sorted_lines("stdout").join(", ")
    };
    assert_eq!(bound("-n 2"), format!("[0] {b}, [1] {a}"));
    assert_eq!(bound("-n 2 --gpus none"), format!("[0] {a}, [1] {b}"));
    assert_eq!(bound("-n 1"), format!("[0] {a} {b}"));
    assert_eq!(bound("-n 1 --bind gpu"), format!("[0] {b}"));
}
