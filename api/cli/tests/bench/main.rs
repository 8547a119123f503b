//! `ringfold bench`, as a user runs it. Nothing here depends on how fast it is.

#[path = "../launcher/double.rs"]
mod double;
mod elastic;
mod hosts;
mod model;
mod plot;
mod scale;
mod tune;

use std::fs;
use std::os::unix::fs::symlink;
use std::process::{Command, Output};

use serde_json::{Value, json};

const RINGFOLD: &str = env!("CARGO_BIN_EXE_ringfold");

/// Runs `ringfold` with few samples, and none of the caller's settings.
fn ringfold(before: &[&str], options: &str) -> Command {
    let mut command = Command::new(RINGFOLD);
    command.env_clear().args(before).args(["bench", "--samples=3"]);
    command.args(options.split_whitespace());
    command
}

fn bench(options: &str) -> Command {
    ringfold(&[], options)
}

fn launched(options: &str) -> Command {
    ringfold(&["run", "-n3", "--no-label", "--", RINGFOLD], options)
}

/// Requires success, and silence on standard error, which is no terminal.
fn text(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    assert!(status.success() && stderr.is_empty(), "{command:?}: {status}: {stderr}");
    String::from_utf8(stdout).unwrap()
}

fn report(command: &mut Command) -> Value {
    serde_json::from_str(&text(command.arg("--json"))).unwrap()
}

fn column(items: &Value, field: &str) -> Value {
    items.as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn assert_refused(mut command: Command, reason: &str) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    assert_eq!(status.code(), Some(2), "{command:?}: {stderr}");
    assert!(stdout.is_empty() && stderr.contains(reason), "{command:?}: {stderr}");
}

#[test]
fn the_table_sets_shared_memory_beside_tcp() {
    let table = text(&mut bench("--max-bytes 16K"));
    let lines: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert!(table.starts_with("allreduce of f32, sum, in place, private buffers, 2 ranks\n"));
    assert_eq!([lines[2][1], lines[2][4]], ["shm", "tcp"]);
    let rows = &lines[5..12];
    assert!(rows.iter().map(|row| row[2]).eq(["2", "4", "16", "64", "256", "1024", "4096"]));
    assert!(rows.iter().all(|row| row.len() == 13 && row[7] == "0" && row[12] == "0"));
    assert!(table.lines().all(|line| line.chars().count() <= 110));
    assert!(table.ends_with("none was wrong.\n"));
}

#[test]
fn json_says_what_each_figure_is_over() {
    let report = report(&mut bench("-n3 --type f64 --min-bytes 1 --max-bytes 5001 --factor 64"));
    assert_eq!(column(&report["runs"], "transport"), json!(["shm", "tcp"]));
    let rows = &report["runs"][1]["rows"];
    assert_eq!(column(rows, "bytes"), json!([8, 64, 4096, 5000]));
    assert_eq!(column(rows, "calls_per_sample"), json!([64, 64, 1, 1]));
    assert_eq!(column(rows, "samples"), json!([3, 3, 3, 3]));
    let figure = |name: &str| rows[3][name].as_f64().unwrap();
    assert!((figure("algorithm_gb_per_s") * figure("p50_us") - 5.0).abs() < 1e-9);
    assert!((figure("bus_gb_per_s") / figure("algorithm_gb_per_s") - 4.0 / 3.0).abs() < 1e-9);
}

#[test]
fn every_type_is_exact_in_every_reduction_that_it_has() {
    for (types, reductions) in [
        ("f16 bf16 f32 f64", "sum avg prod min max"),
        ("i8 i16 i32 i64 u8 u16 u32 u64", "sum prod min max and or xor"),
        ("bool", "min max and or xor"),
    ] {
        for dtype in types.split(' ') {
            for reduction in reductions.split(' ') {
                let mut command = bench("-n3 --transport shm --min-bytes 96K --max-bytes 96K");
                let report = report(command.args(["--type", dtype, "--reduction", reduction]));
                assert_eq!([&report["type"], &report["reduction"]], [dtype, reduction]);
                assert_eq!(column(&report["runs"][0]["rows"], "wrong"), json!([0]));
            }
        }
    }
}

#[test]
fn every_operation_runs_on_every_kind_of_buffer() {
    for (options, title) in [
        ("--out-of-place", "allreduce of f32, sum, out of place, private buffers, 2 ranks"),
        ("--buffers allocated", "allreduce of f32, sum, in place, allocated buffers, 2 ranks"),
        ("--buffers allocated --out-of-place --type bool", "allreduce of bool, or, out of place"),
        ("--operation broadcast -n3", "broadcast of f32, private buffers, 3 ranks"),
        ("--operation broadcast --buffers allocated --type bool", "broadcast of bool, allocated"),
        ("--operation barrier", "barrier, 2 ranks"),
    ] {
        let table = text(&mut bench(&format!("{options} --max-bytes 1M --factor 64")));
        assert!(table.starts_with(title), "{table}");
    }
}

#[test]
fn a_column_is_named_for_the_transport_really_used() {
    let used = |command: &mut Command| column(&report(command)["runs"], "transport");
    assert_eq!(used(&mut bench("--operation barrier --transport tcp,auto")), json!(["tcp", "shm"]));
    assert_eq!(used(&mut bench("--operation barrier --transport tcp -n1")), json!(["none"]));
    assert_eq!(used(bench("--operation barrier").env("RINGFOLD_TRANSPORT", "tcp")), json!(["tcp"]));
}

#[test]
fn under_a_launcher_it_joins_the_job_and_prints_once() {
    let report = report(&mut launched("--max-bytes 64 --transport tcp"));
    assert_eq!(report["ranks"], 3);
    assert_eq!(column(&report["runs"], "transport"), json!(["tcp"]));
    assert_refused(launched("-n2"), "-n is 2, but the launcher started 3");
    assert_refused(launched("--transport shm,tcp"), "takes one transport");
}

#[test]
fn a_job_on_one_host_has_no_inter_host_figures_whatever_its_transport() {
    for transport in ["shm", "tcp"] {
        let options = format!("--max-bytes 64K --factor 4096 --transport {transport}");
        let report = report(&mut launched(&options));
        assert_eq!(column(&report["hosts"], "ranks"), json!([[0, 1, 2]]));
        assert_eq!(report["summary"].get("inter_host"), Some(&Value::Null));
        for (row, ranks) in [("one_pair", 2), ("all_pairs", 2), ("collective", 3)] {
            let figures = &report["summary"]["intra_host"][row];
            assert_eq!(figures["transport"], transport);
            assert_eq!(figures["ranks"], json!(Vec::from_iter(0..ranks)));
            assert_eq!([&figures["latency_bytes"], &figures["bandwidth_bytes"]], [8, 65536]);
            assert!(figures["latency_us"].as_f64() > Some(0.0), "{figures}");
            assert!(figures["gb_per_s"].as_f64() > Some(0.0), "{figures}");
        }
        let links = &report["matrix"]["links"];
        assert_eq!(report["matrix"]["complete"], true);
        assert_eq!(column(links, "ranks"), json!([[0, 1], [0, 2], [1, 2]]));
        assert_eq!(column(links, "scope"), json!(vec!["intra_host"; 3]));
        assert_eq!(column(links, "transport"), json!(vec![transport; 3]));

        let table = text(&mut launched(&options));
        assert!(table.contains("- intra-host -") && !table.contains("- inter-host -"), "{table}");
        assert!(table.contains("on one host, so there are no inter-host figures"), "{table}");
        assert!(table.contains("Bandwidth of each pair") && table.ends_with("none was wrong.\n"));
    }
}

#[test]
fn each_link_is_named_for_its_own_transport() {
    let script = r#"[ "$RINGFOLD_RANK" = 1 ] && export RINGFOLD_TRANSPORT=tcp; exec "$0" "$@""#;
    let launcher = ["run", "-n4", "--no-label", "--", "/bin/sh", "-c", script, RINGFOLD];
    let report = report(&mut ringfold(&launcher, "--max-bytes 4K --buffers allocated"));
    let transports = column(&report["matrix"]["links"], "transport");
    assert_eq!(transports, json!(["tcp", "shm", "shm", "tcp", "tcp", "shm"]));
    let side = &report["summary"]["intra_host"];
    assert_eq!(side["one_pair"]["transport"], "tcp");
    assert_eq!([&side["all_pairs"]["transport"], &side["collective"]["transport"]], ["shm+tcp"; 2]);
    assert!(report["summary"]["inter_host"].is_null());
}

/// Two GPUs, which are the double's.
fn on_gpus(mut command: Command) -> Command {
    command.args(["--device=cuda", "--min-bytes=4K", "--max-bytes=1M", "--factor=1048576"]);
    command.env("LD_LIBRARY_PATH", double::folder());
    command
}

#[test]
fn on_gpus_each_path_is_set_beside_its_own_kind_of_copy() {
    let report = report(&mut on_gpus(bench("--out-of-place")));
    let paths =
        [("ipc", "peer_to_peer", "bus_gb_per_s"), ("staging", "page_locked", "algorithm_gb_per_s")];
    assert_eq!(report["runs"].as_array().unwrap().len(), paths.len());
    for (at, (path, basis, bandwidth)) in paths.into_iter().enumerate() {
        let (rows, cuda) = (&report["runs"][at]["rows"], &report["runs"][at]["cuda"]);
        let comparison = &cuda["comparison"];
        assert_eq!(column(rows, "wrong"), json!([0, 0]));
        assert_eq!([&cuda["path"], &comparison["basis"]], [path, basis]);
        assert_eq!([&cuda["gpus"], &cuda["bytes"]], [2, 1 << 20]);
        let [ratio, copy, ours] =
            [&comparison["ratio"], &comparison["copy_gb_per_s"], &rows[1][bandwidth]]
                .map(|figure| figure.as_f64().unwrap());
        assert!((ratio * copy / ours - 1.0).abs() < 1e-9 && comparison["goal"].is_null());
        let extra_bytes = cuda["extra_device_bytes"].as_u64().unwrap();
        assert!(extra_bytes <= 128 << 20 && (extra_bytes > 0) == (path == "ipc"), "{cuda}");
    }
}

#[test]
fn on_gpus_the_table_names_the_path_really_used() {
    let table = text(
        on_gpus(launched("--operation broadcast --type bf16")).env("CUDA_DOUBLE_IPC", "wrong"),
    );
    assert!(table.starts_with("broadcast of bf16, CUDA buffers, 3 ranks\n"), "{table}");
    assert!(
        table.contains("- staging, shm -") && table.contains("By staging, on 2 GPUs:"),
        "{table}"
    );
    assert!(table.ends_with("none was wrong.\n"), "{table}");

    let Output { status, stderr, .. } =
        on_gpus(bench("")).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    assert!(
        status.code() == Some(1) && String::from_utf8_lossy(&stderr).contains("cannot find a GPU")
    );
}

#[test]
fn ranks_with_different_options_are_refused() {
    let script = r#"[ "$RINGFOLD_RANK" = 2 ] && set -- "$@" --type=i8; exec "$0" "$@""#;
    let launcher = ["run", "-n3", "--no-label", "--", "/bin/sh", "-c", script, RINGFOLD];
    assert_refused(ringfold(&launcher, ""), "ranks 0 and 2 have different options");
}

#[test]
fn a_job_of_one_rank_says_that_it_has_no_links() {
    let mut alone = bench("--operation barrier");
    let table = text(alone.envs([("RINGFOLD_RANK", "0"), ("RINGFOLD_SIZE", "1")]));
    assert!(table.contains("one rank has no intra-host or inter-host figures"), "{table}");
}

#[test]
fn a_rank_refuses_bad_options_without_waiting_for_the_others() {
    for (options, reason) in [
        ("-n8", "-n is 8, but the launcher started 2"),
        ("--transport shm,tcp", "set RINGFOLD_TRANSPORT"),
        ("--type bool --reduction sum", "bool has no sum"),
    ] {
        let mut rank = bench(options);
        rank.envs([("RINGFOLD_RANK", "1"), ("RINGFOLD_SIZE", "2")]);
        assert_refused(rank, reason);
    }
}

#[test]
fn bad_options_are_refused_with_a_reason() {
    for (options, reason) in [
        ("--type i32 --reduction avg", "i32 has no avg"),
        ("--type f32 --reduction xor", "f32 has no xor"),
        ("--type bool --reduction sum", "bool has no sum"),
        ("--operation broadcast --out-of-place", "only to allreduce"),
        ("--device cuda --buffers allocated", "do not apply to --device cuda"),
        ("--min-bytes 1M --max-bytes 4K", "--min-bytes, 1 MiB, is above --max-bytes, 4 KiB"),
        ("--max-bytes 4000T", "lacks the memory for 2 × 4000 TiB"),
        ("--max-bytes lots", "such as 512, 4K or 64M"),
        ("--factor 1", "--factor"),
        ("--transport pigeon", "auto, shm, tcp"),
        ("-n0", "1 to 4096 ranks"),
    ] {
        assert_refused(bench(options), reason);
    }
}

#[test]
fn a_reader_that_has_left_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    text(bench("--operation barrier").stdout(writer));
}
