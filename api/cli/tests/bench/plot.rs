//! `ringfold bench --plot`.

use super::*;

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
        (bench("--operation barrier"), 0, " µs; p99 "),
        (bench("--operation broadcast --type u8 --min-bytes 5 --max-bytes 5"), 4, ">5 B<"),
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
