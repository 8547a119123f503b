//! Holds the figures of `docs/limits.md` to the constants that they name.

use std::fs;
use std::path::Path;

use ringfold_tests::repository;

fn sources(folder: &Path, all: &mut String) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            sources(&path, all);
        } else if path.extension().is_some_and(|it| it == "rs") {
            *all += &fs::read_to_string(path).unwrap();
        }
    }
}

/// Of `8`, `8 << 10`, or a `Duration` in milliseconds.
fn value(expression: &str) -> Option<u64> {
    let inside = |call| expression.strip_prefix(call)?.strip_suffix(')')?.parse::<u64>().ok();
    let (number, shift) = expression.split_once(" << ").unwrap_or((expression, "0"));
    let shifted = || Some(number.parse::<u64>().ok()? << shift.parse::<u32>().ok()?);
    let seconds = inside("Duration::from_secs(").map(|seconds| seconds * 1000);
    seconds.or(inside("Duration::from_millis(")).or_else(shifted)
}

/// The same of the figure with which `text` ends, such as `4,096` or `8 KiB`.
fn figure(text: &str) -> u64 {
    let units = [(" ms", 1), (" s", 1000), (" KiB", 1 << 10), (" MiB", 1 << 20), (" TiB", 1 << 40)];
    let with_unit = units.into_iter().find_map(|(unit, by)| Some((text.strip_suffix(unit)?, by)));
    let (text, factor) = with_unit.unwrap_or((text, 1));
    text.rsplit(' ').next().unwrap().replace(',', "").parse::<u64>().unwrap() * factor
}

#[test]
fn each_figure_on_the_page_of_limits_is_that_of_its_constant() {
    let mut code = String::new();
    for folder in ["api/src", "api/cli/src", "engine/src", "transport/src"] {
        sources(&repository().join(folder), &mut code);
    }
    let page = fs::read_to_string(repository().join("docs/limits.md")).unwrap();
    let rows = page.lines().filter(|line| line.starts_with('|'));
    let claims = rows.flat_map(|row| row.split(" -->").filter_map(|it| it.split_once("<!-- ")));
    let claims = Vec::from_iter(claims);
    assert!(!claims.is_empty());
    for (text, name) in claims {
        // Several modules may have a constant of this name.
        let start = format!("const {name}: ");
        let definitions = code.split(&start).skip(1);
        let values = definitions.filter_map(|it| value(it.split_once(';')?.0.split_once("= ")?.1));
        let values = Vec::from_iter(values);
        assert!(values.contains(&figure(text)), "{text:?}, but {name} is one of {values:?}");
    }
}
