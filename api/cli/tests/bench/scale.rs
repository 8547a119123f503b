//! `ringfold bench scale`, and start-up under a limit on descriptors.

use super::*;

fn scale(options: &str) -> Command {
    let mut command = Command::new(RINGFOLD);
    command.env_clear().args(["bench", "scale"]).args(options.split_whitespace());
    command
}

#[test]
fn scale_reports_the_start_and_the_holdings_of_each_job() {
    let report = report(&mut scale("--only ranks -n 2,5 --rounds 2"));
    for (run, transport) in ["shm", "tcp"].into_iter().enumerate() {
        let Value::Object(run) = &report["runs"][run] else { panic!("{report}") };
        let jobs = &run["by_ranks"];
        assert!(run["by_size"].is_null());
        assert_eq!(column(jobs, "ranks"), json!([2, 5]));
        assert_eq!(column(jobs, "transport"), json!([transport, transport]));
        assert_eq!(column(jobs, "wrong"), json!([0, 0]));
        let figure = |job: usize, key: &str| jobs[job][key].as_f64().unwrap();
        assert!(0.0 < figure(1, "init_ms") && figure(1, "init_ms") < figure(1, "start_ms"));
        for key in ["init_cpu_ms", "exit_ms", "private_bytes", "threads"] {
            assert!(figure(1, key) > 0.0, "{key}: {jobs}");
        }
        assert!(transport != "shm" || figure(1, "shared_bytes") > 0.0, "{jobs}");
        assert!(figure(0, "descriptors") < figure(1, "descriptors"), "{jobs}");
    }
}

#[test]
fn scale_counts_no_buffer_as_the_library_s_memory() {
    let options = "--only sizes --min-bytes 6M --max-bytes 16M --rounds 1 --transport shm";
    let report = report(&mut scale(options));
    let rows = &report["runs"][0]["by_size"]["rows"];
    assert_eq!(column(rows, "buffers"), json!([["private"; 3], ["allocated"; 3]].concat()));
    assert_eq!(column(rows, "bytes"), json!([6 << 20, 8 << 20, 16 << 20].repeat(2)));
    for at in 0..6 {
        let figure = |row: usize, key: &str| rows[row][key].as_f64().unwrap();
        let per_byte = |row| figure(row, "p50_ms") * 1e9 / figure(row, "bytes");
        for (key, due) in
            [("ps_per_byte", per_byte(at)), ("growth", per_byte(at) / per_byte(at / 3 * 3))]
        {
            assert!((figure(at, key) / due - 1.0).abs() < 1e-9, "{key}: {rows}");
        }
        let held = figure(at, "private_bytes") + figure(at, "shared_bytes");
        assert!(0.0 < held && held < f64::from(12 << 20) && rows[at]["wrong"] == 0, "{rows}");
    }
}

#[test]
fn scale_prints_both_tables() {
    let table = text(&mut scale("-n 1,3 --min-bytes 1 --max-bytes 8 --rounds 1 --transport tcp"));
    let rows = table.lines().filter(|line| line.starts_with("tcp") || line.starts_with("none"));
    let heads = rows.map(|row| row.split_whitespace().nth(1).unwrap());
    assert!(heads.eq(["1", "3", "private", "private", "allocated", "allocated"]), "{table}");
    assert!(table.lines().all(|line| line.chars().count() <= 110), "{table}");
    assert!(table.ends_with("none was wrong.\n"));
}

#[test]
fn scale_refuses_a_launcher_and_what_the_host_cannot_hold() {
    assert_refused(scale("-n 8,0"), "1 to 4096 ranks");
    assert_refused(scale("-n2 --max-bytes 1M"), "--min-bytes, 64 MiB, is above --max-bytes, 1 MiB");
    assert_refused(scale("-n2 --max-bytes 4000T"), "lacks the memory for 4 × 4000 TiB");
    let mut launched = scale("");
    launched.envs([("RINGFOLD_RANK", "0"), ("RINGFOLD_SIZE", "1")]);
    assert_refused(launched, "run it with no launcher");
}

#[test]
fn ranks_share_memory_even_if_their_soft_limit_on_descriptors_is_too_low() {
    // Sixteen ranks need some 60 descriptors each.
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().args(["-c", r#"ulimit -Sn 48; exec "$0" "$@""#, RINGFOLD, "bench"]);
    shell.args(["-n16", "--operation=barrier", "--transport=auto", "--samples=1"]);
    assert_eq!(report(&mut shell)["runs"][0]["transport"], "shm");
}

#[test]
fn a_rank_whose_hard_limit_on_descriptors_is_too_low_says_so() {
    // The others may end first, and the launcher must not then stop this rank before it has spoken.
    let script = r#"[ "$RINGFOLD_RANK" = 11 ] && ulimit -n 40 && trap "" TERM; exec "$0" "$@""#;
    let launcher = ["run", "-n12", "--no-label", "--", "/bin/sh", "-c", script, RINGFOLD];
    let Output { status, stderr, .. } =
        ringfold(&launcher, "--operation barrier").output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    let reason = "to share memory with 11 others, but may have only 40; raise `ulimit -Hn`";
    assert!(!status.success() && stderr.contains(reason), "{stderr}");
}
