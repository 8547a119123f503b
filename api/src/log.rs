//! Logging for programs that have no `tracing` subscriber of their own.

use tracing::level_filters::LevelFilter;

/// Prints our events to standard error, if the user asked for that and nothing else collects them.
pub(crate) fn enable(level: Option<LevelFilter>) {
    if let Some(level) = level.filter(|&level| level != LevelFilter::OFF) {
        let _ = tracing_subscriber::fmt()
            .with_ansi(false)
            .with_max_level(level)
            .with_writer(std::io::stderr)
            .try_init();
    }
}
