//! The double of CUDA's driver.

use std::path::{Path, PathBuf};
use std::process::Command;

/// For `LD_LIBRARY_PATH`. The double is brought up to date first.
pub(crate) fn folder() -> PathBuf {
    let folder = Path::new(env!("CARGO_BIN_EXE_ringfold")).with_file_name("cuda-double");
    let build = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cuda/driver/build");
    assert!(Command::new(build).arg(&folder).status().unwrap().success());
    folder
}
