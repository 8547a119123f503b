//! Writes `api/include/ringfold.h` afresh. With `--check`, fails if that would change it.

use std::path::Path;
use std::process::ExitCode;

/// The order of the header.
const SOURCES: [&str; 11] = [
    "constants",
    "collectives",
    "elastic",
    "lifecycle",
    "memory",
    "call",
    "subgroup",
    "peer_store",
    "gradients",
    "counters",
    "boundary",
];

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let api = Path::new(env!("CARGO_MANIFEST_DIR")).join("../api");
    let builder = cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(api.join("cbindgen.toml"))?);
    let builder = SOURCES
        .iter()
        .fold(builder, |builder, name| builder.with_src(api.join(format!("src/c/{name}.rs"))));
    let mut header = Vec::new();
    builder.generate()?.write(&mut header);

    let path = api.join("include/ringfold.h");
    if !std::env::args().any(|argument| argument == "--check") {
        std::fs::write(path, header)?;
    } else if std::fs::read(path)? != header {
        eprintln!(
            "api/include/ringfold.h is stale: run `cargo run -p ringfold-tests --example header`"
        );
        return Ok(ExitCode::FAILURE);
    }
    Ok(ExitCode::SUCCESS)
}
