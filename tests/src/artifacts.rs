//! The command and the C libraries, as a user builds them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The folder with `ringfold`, the libraries and the examples, which are brought up to date first.
pub fn artifacts() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let mut build = Command::new(env!("CARGO"));
        // Build scripts watch these, so each build here and each one outside would undo the other.
        let is_ours =
            |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        std::env::vars().filter(|it| is_ours(&it.0)).for_each(|it| _ = build.env_remove(it.0));
        build.args(["build", "--quiet", "--workspace", "--lib", "--bins", "--examples"]);
        stdout_of(
            build.args((!cfg!(debug_assertions)).then_some("--release")).current_dir(repository()),
        );
        std::env::current_exe().unwrap().ancestors().nth(2).unwrap().to_owned()
    })
}

/// Runs a command that must succeed.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}
