//! `ringfold bench`, as a user runs it. Nothing here depends on how fast it is.

#[path = "launcher/double.rs"]
mod double;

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
        ("--op broadcast -n3", "broadcast of f32, private buffers, 3 ranks"),
        ("--op broadcast --buffers allocated --type bool", "broadcast of bool, allocated"),
        ("--op barrier", "barrier, 2 ranks"),
    ] {
        let table = text(&mut bench(&format!("{options} --max-bytes 1M --factor 64")));
        assert!(table.starts_with(title), "{table}");
    }
}

#[test]
fn a_column_is_named_for_the_transport_really_used() {
    let used = |command: &mut Command| column(&report(command)["runs"], "transport");
    assert_eq!(used(&mut bench("--op barrier --transport tcp,auto")), json!(["tcp", "shm"]));
    assert_eq!(used(&mut bench("--op barrier --transport tcp -n1")), json!(["none"]));
    assert_eq!(used(bench("--op barrier").env("RINGFOLD_TRANSPORT", "tcp")), json!(["tcp"]));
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
    let table =
        text(on_gpus(launched("--op broadcast --type bf16")).env("CUDA_DOUBLE_IPC", "wrong"));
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
    let mut alone = bench("--op barrier");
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
        ("--op broadcast --out-of-place", "only to allreduce"),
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
    text(bench("--op barrier").stdout(writer));
}

/// Runs it with `--plot` over a longer file, and returns its report and its plot.
fn plotted(mut command: Command) -> (Value, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "old\n".repeat(20_000)).unwrap();
    let report = report(command.arg("--plot").arg(file.path()));
    let plot = fs::read_to_string(&file).unwrap();
    assert!(plot.starts_with("<svg ") && plot.ends_with("</svg>\n"), "{plot}");
    assert!(!plot.contains("NaN") && !plot.contains("inf,"), "{plot}");
    (report, plot)
}

/// The place of each point, panel by panel and curve by curve.
fn dots(plot: &str) -> Vec<[f64; 2]> {
    let circles = plot.lines().filter(|line| line.starts_with("<circle"));
    circles.map(|it| [1, 3].map(|at| it.split('"').nth(at).unwrap().parse().unwrap())).collect()
}

#[test]
fn a_plot_puts_every_figure_of_the_report_in_its_place() {
    let (report, plot) = plotted(bench("-n3 --min-bytes 16 --max-bytes 64K --factor 16"));
    assert!(plot.contains(">allreduce of f32, sum, in place, private buffers, 3 ranks</text>"));
    assert!(plot.contains(">shm</text>") && plot.contains(">tcp</text>"), "{plot}");
    let rows = [0, 1].map(|run| report["runs"][run]["rows"].as_array().unwrap().clone()).concat();
    let figures = |key| Vec::from_iter(rows.iter().map(|row| row[key].as_f64().unwrap()));
    let logarithms = |key| Vec::from_iter(figures(key).into_iter().map(f64::ln));
    // Each place is a linear function of its figure, which the two extremes determine.
    let assert_linear = |figures: Vec<f64>, places: Vec<f64>| {
        let mut pairs = Vec::from_iter(figures.into_iter().zip(places));
        pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (low, high) = (pairs[0], pairs[pairs.len() - 1]);
        let slope = (high.1 - low.1) / (high.0 - low.0);
        let is_on_line = |it: &(f64, f64)| (low.1 + slope * (it.0 - low.0) - it.1).abs() < 0.2;
        assert!(slope >= 0.0 && pairs.iter().all(is_on_line), "{pairs:?}");
    };
    let dots = dots(&plot);
    assert_eq!(dots.len(), 2 * rows.len());
    for (dots, heights) in
        dots.chunks(rows.len()).zip([logarithms("p50_us"), figures("bus_gb_per_s")])
    {
        assert_linear(logarithms("bytes"), dots.iter().map(|[x, _]| *x).collect());
        assert_linear(heights, dots.iter().map(|[_, y]| -y).collect());
    }
}

#[test]
fn every_kind_of_sweep_can_be_plotted() {
    for (command, points, words) in [
        (bench("--op barrier"), 0, " µs; p99 "),
        (bench("--op broadcast --type u8 --min-bytes 5 --max-bytes 5"), 4, ">5 B<"),
        (bench("-n1 --transport shm --max-bytes 16"), 4, ">Bandwidth, GB/s<"),
        (on_gpus(bench("")), 8, ">staging, shm<"),
        (launched("--max-bytes 64"), 6, ">intra-host, shm: 3 ranks on "),
    ] {
        let (_, plot) = plotted(command);
        assert!(dots(&plot).len() == points && plot.contains(words), "{plot}");
    }
}

#[test]
fn a_plot_that_cannot_be_written_is_refused_before_the_run() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().join("absent/plot.svg"), folder.path().into()] {
        for mut command in [bench(""), launched("")] {
            command.arg("--plot").arg(&path);
            assert_refused(command, &format!("cannot write the plot to {}: ", path.display()));
        }
    }
}

#[test]
fn a_failed_run_leaves_the_plot_s_path_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new, link] = ["old", "new", "link"].map(|name| folder.path().join(name));
    fs::write(&old, "dear").unwrap();
    symlink(&new, &link).unwrap();
    for path in [&old, &new, &link] {
        let mut command = on_gpus(bench(""));
        let output = command.env("CUDA_VISIBLE_DEVICES", "").arg("--plot").arg(path).output();
        assert_eq!(output.unwrap().status.code(), Some(1));
    }
    assert_eq!(fs::read_to_string(old).unwrap(), "dear");
    assert!(!new.exists() && link.is_symlink());
}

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
    shell.args(["-n16", "--op=barrier", "--transport=auto", "--samples=1"]);
    assert_eq!(report(&mut shell)["runs"][0]["transport"], "shm");
}

#[test]
fn a_rank_whose_hard_limit_on_descriptors_is_too_low_says_so() {
    // The others may end first, and the launcher must not then stop this rank before it has spoken.
    let script = r#"[ "$RINGFOLD_RANK" = 11 ] && ulimit -n 40 && trap "" TERM; exec "$0" "$@""#;
    let launcher = ["run", "-n12", "--no-label", "--", "/bin/sh", "-c", script, RINGFOLD];
    let Output { status, stderr, .. } = ringfold(&launcher, "--op barrier").output().unwrap();
    let stderr = String::from_utf8_lossy(&stderr);
    let reason = "to share memory with 11 others, but may have only 40; raise `ulimit -Hn`";
    assert!(!status.success() && stderr.contains(reason), "{stderr}");
}

fn elastic(options: &str) -> Command {
    let mut command = Command::new(RINGFOLD);
    command.env_clear().args(["bench", "elastic"]).args(options.split_whitespace());
    command
}

#[test]
fn elastic_times_each_change_with_each_rank_as_the_victim() {
    let report = report(&mut elastic("--samples 4"));
    assert_eq!(report["ranks"], 4);
    assert_eq!(column(&report["runs"], "transport"), json!(["shm", "tcp"]));
    assert_eq!(column(&report["runs"], "wrong"), json!([0, 0]));
    let rows = [("crash", 4), ("shrink", 4), ("admission", 8), ("update", 40), ("barrier", 40)];
    for (row, samples) in rows {
        for figure in column(&report["runs"], row).as_array().unwrap() {
            let [p50, p90] = ["p50_us", "p90_us"].map(|key| figure[key].as_f64().unwrap());
            assert!(figure["samples"] == samples && 0.0 < p50 && p50 <= p90, "{row}: {figure}");
        }
    }
}

#[test]
fn elastic_prints_a_table_even_for_two_ranks() {
    let table = text(&mut elastic("-n 2 --samples 2 --transport tcp"));
    assert!(table.starts_with("changes of membership, 2 ranks\n") && table.contains("tcp p50"));
    assert_eq!((table.matches(" ms").count(), table.matches(" µs").count()), (6, 4));
    assert!(table.ends_with("none was wrong.\n"));
}

#[test]
fn elastic_refuses_a_launcher_and_options_out_of_range() {
    assert_refused(elastic("-n 1"), "2..=256");
    assert_refused(elastic("--samples 0"), "1..=100000");
    let mut launched = elastic("");
    launched.envs([("RINGFOLD_RANK", "0"), ("RINGFOLD_SIZE", "1")]);
    assert_refused(launched, "run it with no launcher");
}

fn model_under(before: &[&str], options: &str) -> Command {
    let mut command = Command::new(RINGFOLD);
    command.env_clear().args(before).args(["bench", "model", "--rounds=2"]);
    command.args(options.split_whitespace());
    command
}

fn model(options: &str) -> Command {
    model_under(&[], options)
}

#[test]
fn model_times_each_way_for_each_number_of_tensors() {
    let report = report(&mut model("uniform -n3 --tensors 1,50 --tensor-bytes 1002"));
    assert_eq!(column(&report["runs"], "transport"), json!(["shm", "tcp"]));
    for run in report["runs"].as_array().unwrap() {
        assert_eq!(run["rounds"], 2);
        assert_eq!(column(&run["sets"], "tensors"), json!([1, 50]));
        assert_eq!(column(&run["sets"], "bytes"), json!([1000, 50_000]));
        let rows = &run["sets"][1]["rows"];
        assert_eq!(column(rows, "way"), json!(["per_tensor", "fused", "packed", "flat"]));
        assert_eq!(column(rows, "wrong"), json!([0, 0, 0, 0]));
        let figure = |row: usize, path| rows[row].pointer(path).unwrap().as_f64().unwrap();
        let fused_us = figure(1, "/p50_us");
        for (path, due) in [
            ("/rates/bus_gb_per_s", 50.0 / fused_us * 4.0 / 3.0),
            ("/rates/kungfu_gb_per_s", 50.0 / fused_us * 8.0),
            ("/over_flat", fused_us / figure(3, "/p50_us")),
            ("/speed_up", figure(0, "/p50_us") / fused_us),
        ] {
            assert!((figure(1, path) / due - 1.0).abs() < 1e-9, "{path}: {rows}");
        }
    }
}

#[test]
fn model_counts_no_copy_of_the_gradients_as_extra_memory() {
    let report = report(&mut model("uniform --tensors 32 --tensor-bytes 512K --transport shm"));
    for row in [1, 2] {
        let extra = report["runs"][0]["sets"][0]["rows"][row]["setup"]["extra_bytes"].as_u64();
        assert!((1..8 << 20).contains(&extra.unwrap()), "{report}");
    }
}

#[test]
fn model_is_exact_with_small_chunks_and_compression() {
    for dtype in ["bf16", "f16"] {
        let options = "uniform -n5 --tensors 9 --tensor-bytes 3K --chunk-bytes 2K --transport tcp";
        let table = text(model(options).args(["--compress", dtype]));
        let title = format!("5 ranks, chunks of 2 KiB, sets as {dtype} between hosts\n");
        assert!(table.contains(&title) && table.ends_with("none was wrong.\n"), "{table}");
        assert!(table.lines().all(|line| line.chars().count() <= 110));
    }
}

#[test]
fn model_under_a_launcher_joins_the_job_and_reports_the_overlap_once() {
    let launcher = ["run", "-n3", "--no-label", "--", RINGFOLD];
    let report = report(&mut model_under(&launcher, "uniform --tensors 4 --overlap"));
    assert_eq!(report["ranks"], 3);
    let set = &report["runs"][0]["sets"][0];
    assert_eq!(column(&set["rows"], "way"), json!(["fused", "flat", "backward", "overlapped"]));
    assert_eq!(set["overlap"]["hidden_max"], 0.75);
    assert!(set["overlap"]["hidden"].is_f64(), "{set}");
}

#[test]
fn model_lists_the_bytes_of_a_network_s_tensors() {
    let listing = text(&mut model("resnet50 --list"));
    let bytes = listing.lines().map(|line| line.split_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!((listing.lines().count(), bytes.sum()), (161, 4 * 25_557_032u64));
}

#[test]
fn model_refuses_bad_options_with_a_reason() {
    for (options, reason) in [
        ("", "<MODEL>"),
        ("alexnet", "resnet50, vgg16, bert, uniform"),
        ("bert --tensors 5", "only to the uniform model"),
        ("bert --tensor-bytes 1K", "only to the uniform model"),
        ("uniform --tensors 0", "1..=1000000"),
        ("uniform --tensors 1,2,3,4,5,6,7,8,9", "at most 8 numbers"),
        ("uniform --tensor-bytes 4000000T", "lacks the memory for 2 × 3 copies"),
        ("uniform --chunk-bytes 100", "at least 256"),
        ("uniform --compress f8", "bf16, f16"),
        ("uniform --compress f16 -n129", "at most 128 ranks"),
    ] {
        assert_refused(model(options), reason);
    }
    let script = r#"[ "$RINGFOLD_RANK" = 1 ] && set -- "$@" --overlap; exec "$0" "$@""#;
    let launcher = ["run", "-n2", "--no-label", "--", "/bin/sh", "-c", script, RINGFOLD];
    assert_refused(model_under(&launcher, "uniform"), "ranks 0 and 1 have different options");
}
