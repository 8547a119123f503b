//! Link options of the shared library, and the name under which programs load it.

use std::path::{Path, PathBuf};
use std::{env, io, os};

const SONAME: &str = concat!("libringfold.so.", env!("CARGO_PKG_VERSION_MAJOR"));

fn main() {
    // After `dlclose`, a background thread could otherwise be running code that is gone.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // Cargo gives the form above to every cdylib that depends on us, and those keep their names.
    println!("cargo::rustc-link-arg=-Wl,-soname,{SONAME}");
    println!("cargo::rerun-if-changed=build.rs");

    // Cargo marks the sources that it has fetched. Their users have no use for the C library.
    let is_fetched = [".cargo-ok", "../.cargo-ok"].iter().any(|mark| Path::new(mark).exists());
    if !is_fetched && let Err(error) = link_soname() {
        println!("cargo::warning=cannot link {SONAME} to libringfold.so: {error}");
    }
}

/// Lets a program that was linked with `-Ltarget/release -lringfold` find the library there.
fn link_soname() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    let build = out.ancestors().find(|folder| folder.ends_with("build"));
    let link = build.ok_or(io::ErrorKind::NotFound)?.with_file_name(SONAME);
    match os::unix::fs::symlink("libringfold.so", link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}
