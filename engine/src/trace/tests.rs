//! The bounds of a trace. `tests/diagnosis` reads whole ones.

use std::sync::Arc;
use std::time::Duration;

use super::file::Share;
use super::journal::{BACKLOG_MAX, Event, Journal};
use crate::RANKS_MAX;

/// What a member of the largest group leaves of these spans, if its thread starts after the last.
fn write(events: impl Iterator<Item = Event>) -> String {
    let (file, journal) = (tempfile::NamedTempFile::new().unwrap(), Arc::new(Journal::new()));
    let track = journal.track(1, "h".repeat(5000)).child(0, "l".repeat(5000));
    events.for_each(|event| drop(track.begin(event)));
    journal.close(Duration::ZERO);
    journal.drain(&track, Share::open(file.path(), RANKS_MAX).unwrap()).unwrap();
    // One character for each byte.
    let bytes = std::fs::read(file.path()).unwrap();
    bytes.into_iter().map(|byte| char::from(byte & 0x7f)).collect()
}

#[test]
fn a_full_share_keeps_the_newest_spans_and_a_full_backlog_counts_the_rest() {
    let file = write((0..BACKLOG_MAX + 7).map(Event::Chunk));
    assert_eq!(file.len(), 128 << 10);
    let has = |index: usize| file.contains(&format!("chunk {index}\n"));
    assert!((BACKLOG_MAX - 1000..BACKLOG_MAX).all(has));
    assert!(!has(0) && !has(BACKLOG_MAX - 10_000) && !has(BACKLOG_MAX));
    assert!(file.contains("7 spans were dropped"));
}

#[test]
fn a_span_with_the_longest_texts_is_cut_to_fit_a_page() {
    let long = |letter: &str| letter.repeat(5000);
    let file = write([Event::Text(long("n"), Some(long("d")))].into_iter());
    assert_eq!(file.len(), 8 << 10);
    assert!(file.contains(&"n".repeat(400)) && file.contains(&"d".repeat(2000)));
}
