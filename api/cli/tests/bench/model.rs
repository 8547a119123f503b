//! `ringfold bench model`.

use super::*;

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
