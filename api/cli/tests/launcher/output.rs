//! The three standard streams.

use std::io::{self, Read};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;

use crate::harness::{eventually, python, run, shell};

#[test]
fn lines_are_labelled_on_their_own_stream() {
    let mut job = shell("-n 2", "echo out; printf 'no newline' >&2").start();
    assert_eq!(job.expect_exit(0).sorted_lines("stdout"), ["[0] out", "[1] out"]);
    assert_eq!(job.sorted_lines("stderr"), ["[0] no newline", "[1] no newline"]);
}

#[test]
fn bytes_stay_bytes() {
    let script = r"printf '\377\000\r\n1%%\r2%%'";
    let mut labelled = shell("-n 1", script).start();
    assert_eq!(labelled.expect_exit(0).bytes("stdout"), b"[0] \xff\0\r\n[0] 1%\r[0] 2%\n");
    let mut plain = shell("-n 1 --no-label", script).start();
    assert_eq!(plain.expect_exit(0).bytes("stdout"), b"\xff\0\r\n1%\r2%");
}

#[test]
fn lines_written_in_pieces_never_mix_even_with_both_streams_in_one_pipe() {
    let script = "
for line in range(20):
    for piece in range(10):
        for fd in 1, 2: os.write(fd, b'%d%d' % (rank, fd) * 5000)
    for fd in 1, 2: os.write(fd, b'\\n')";
    let (mut reader, writer) = io::pipe().unwrap();
    let mut job = python("-n 4", script)
        .start_with(|it| it.stdout(writer.try_clone().unwrap()).stderr(writer));
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    job.expect_exit(0);
    assert_eq!(text.lines().count(), 4 * 2 * 20);
    for (rank, fd) in (0..4).flat_map(|rank| [(rank, 1), (rank, 2)]) {
        let expected = format!("[{rank}] {}", format!("{rank}{fd}").repeat(50_000));
        assert_eq!(text.lines().filter(|&line| line == expected).count(), 20);
    }
}

#[test]
fn an_endless_line_and_a_progress_bar_show_before_they_end() {
    let mut job =
        shell("-n 1", r"printf '5%%\r'; await more; head -c 9000000 /dev/zero; await go").start();
    job.await_stdout("[0] 5%\r", 1);
    job.touch("more");
    eventually("most of the line", || (job.bytes("stdout").len() > 7_000_000).then_some(()));
    job.touch("go");
    assert_eq!(job.expect_exit(0).bytes("stdout").len(), "[0] 5%\r[0] \n".len() + 9_000_000);
}

#[test]
fn only_rank_zero_gets_standard_input() {
    let mut job = shell("-n 3", "[ $RANK = 0 ] && await ready.1 && await ready.2; cat; ready")
        .after("echo hello > input; exec < input")
        .start();
    assert_eq!(job.expect_exit(0).read("stdout"), "[0] hello\n");
}

#[test]
fn a_reader_that_leaves_ends_the_writers() {
    let (mut reader, writer) = io::pipe().unwrap();
    let mut job = run("-n 2", &["yes"]).start_with(|it| it.stdout(writer));
    reader.read_exact(&mut [0; 100]).unwrap();
    drop(reader);
    assert!(job.expect_exit(141).expect_stderr("SIGPIPE").processes().is_empty());
}

#[test]
fn a_reader_that_stalls_does_not_hold_up_a_signal() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (_reader, writer) = io::pipe().unwrap();
        let clone = || writer.try_clone().unwrap();
        let mut job =
            run("-n 2 --grace 30m", &["yes"]).start_with(|it| it.stdout(clone()).stderr(clone()));
        let mut writable = [PollFd::new(&writer, PollFlags::OUT)];
        let now = Timespec::default();
        eventually("a full pipe", || (poll(&mut writable, Some(&now)) == Ok(0)).then_some(()));
        job.signal(signal);
        if signal == Signal::TERM {
            job.expect_exit(143);
        }
        job.await_no_processes();
    }
}

#[test]
fn a_reader_that_comes_late_loses_nothing() {
    let (mut reader, writer) = io::pipe().unwrap();
    let mut job = shell("-n 4", "seq 8000; ready").start_with(|it| it.stdout(writer));
    job.await_ready(4);
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    assert_eq!(text.lines().count(), 4 * 8000);
    job.expect_exit(0);
}

#[test]
fn a_full_disk_is_reported_and_ends_nothing() {
    let mut job = shell("-n 2", "seq 100000").after("exec > /dev/full").start();
    job.expect_exit(0).expect_stderr("output is being lost");
}
