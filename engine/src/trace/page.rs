//! Perfetto's format, in pages that each make sense alone.
//!
//! A trace is a series of protobuf `TracePacket`s, in any order. A page describes the tracks that it
//! uses and holds both ends of its spans, so any pages, of any members, are a trace together.

use super::journal::{Entry, Event, Label};
use crate::call::Numbered;

/// The kernel cuts short the write of a dying process only between two of its own pages.
pub(super) const PAGE_BYTES: usize = 4096;

/// With these, any one entry fits in a page.
const NAME_BYTES_MAX: usize = 400;
const DETAIL_BYTES_MAX: usize = 2000;
/// An empty packet of padding.
const PADDING_BYTES_MIN: usize = 10;

// The numbers of `perfetto_trace.proto`, by message.
const TRACE_PACKET: u32 = 1;
mod packet {
    pub(super) const TIMESTAMP: u32 = 8;
    pub(super) const TRUSTED_PACKET_SEQUENCE_ID: u32 = 10;
    pub(super) const TRACK_EVENT: u32 = 11;
    pub(super) const TRACK_DESCRIPTOR: u32 = 60;
    /// Readers pass over it.
    pub(super) const FOR_TESTING: u32 = 900;
    pub(super) const FOR_TESTING_STR: u32 = 1;
}
mod track {
    pub(super) const UUID: u32 = 1;
    pub(super) const NAME: u32 = 2;
    pub(super) const PARENT_UUID: u32 = 5;
}
mod event {
    pub(super) const DEBUG_ANNOTATIONS: u32 = 4;
    pub(super) const TYPE: u32 = 9;
    pub(super) const TRACK_UUID: u32 = 11;
    pub(super) const NAME: u32 = 23;
    pub(super) const TYPE_SLICE_BEGIN: u64 = 1;
    pub(super) const TYPE_SLICE_END: u64 = 2;
    pub(super) const TYPE_INSTANT: u64 = 3;
}
mod annotation {
    pub(super) const STRING_VALUE: u32 = 6;
    pub(super) const NAME: u32 = 10;
}

#[derive(Default)]
pub(super) struct Page {
    packets: Encoder,
    /// The tracks that it has described.
    tracks: Vec<u64>,
}

impl Page {
    /// Returns whether there was room.
    pub(super) fn add(&mut self, entry: &Entry) -> bool {
        let before = (self.packets.0.len(), self.tracks.len());
        self.describe(&entry.track);
        let ((name, detail), is_instant) = (words(&entry.event), entry.end == Some(entry.start));
        let kind = if is_instant { event::TYPE_INSTANT } else { event::TYPE_SLICE_BEGIN };
        self.event(&entry.track, entry.start, kind, |it| {
            it.text(event::NAME, &name, NAME_BYTES_MAX);
            if let Some(detail) = detail {
                it.message(event::DEBUG_ANNOTATIONS, |it| {
                    it.text(annotation::NAME, "detail", NAME_BYTES_MAX);
                    it.text(annotation::STRING_VALUE, &detail, DETAIL_BYTES_MAX);
                });
            }
        });
        if let Some(end) = entry.end.filter(|_| !is_instant) {
            self.event(&entry.track, end, event::TYPE_SLICE_END, |_| {});
        }
        let fits = self.packets.0.len() <= PAGE_BYTES - PADDING_BYTES_MIN;
        if !fits {
            self.packets.0.truncate(before.0);
            self.tracks.truncate(before.1);
        }
        fits
    }

    /// `PAGE_BYTES` of them.
    pub(super) fn bytes(&self) -> Vec<u8> {
        let mut page = Encoder(self.packets.0.clone());
        page.message(TRACE_PACKET, |it| {
            it.message(packet::FOR_TESTING, |it| {
                it.message(packet::FOR_TESTING_STR, |it| it.0.resize(PAGE_BYTES, b' '));
            });
        });
        page.0
    }

    fn describe(&mut self, label: &Label) {
        if self.tracks.contains(&label.id) {
            return;
        }
        label.parent.iter().for_each(|parent| self.describe(parent));
        self.tracks.push(label.id);
        self.packets.message(TRACE_PACKET, |it| {
            it.message(packet::TRACK_DESCRIPTOR, |it| {
                it.number(track::UUID, label.id);
                it.text(track::NAME, &label.name, NAME_BYTES_MAX);
                label.parent.iter().for_each(|parent| it.number(track::PARENT_UUID, parent.id));
            });
        });
    }

    fn event(&mut self, track: &Label, time: u64, kind: u64, rest: impl FnOnce(&mut Encoder)) {
        self.packets.message(TRACE_PACKET, |it| {
            it.number(packet::TIMESTAMP, time);
            it.number(packet::TRUSTED_PACKET_SEQUENCE_ID, 1);
            it.message(packet::TRACK_EVENT, |it| {
                it.number(event::TYPE, kind);
                it.number(event::TRACK_UUID, track.id);
                rest(it);
            });
        });
    }
}

/// A name and a detail. Perfetto colours and sums spans by their names, so a call's has no number.
fn words(event: &Event) -> (String, Option<String>) {
    match event {
        &Event::Call(number, signature) => {
            let call = Numbered(number, signature).to_string();
            (call.split_once(" #").map_or(&*call, |(name, _)| name).into(), Some(call))
        }
        Event::Chunk(index) => (format!("chunk {index}"), None),
        Event::Wait(rank) => (format!("waiting for rank {rank}"), None),
        Event::Text(name, detail) => (name.clone(), detail.clone()),
    }
}

/// Writes protobuf fields. Text goes by its length, so none of it can be taken for anything else.
#[derive(Default)]
struct Encoder(Vec<u8>);

impl Encoder {
    fn number(&mut self, field: u32, value: u64) {
        self.varint(u64::from(field) << 3);
        self.varint(value);
    }

    fn text(&mut self, field: u32, text: &str, bytes_max: usize) {
        let end = (0..=bytes_max.min(text.len())).rfind(|&end| text.is_char_boundary(end));
        self.message(field, |it| it.0.extend(&text.as_bytes()[..end.unwrap_or(0)]));
    }

    /// Its length always takes two bytes, so that it can be filled in afterwards.
    fn message(&mut self, field: u32, fill: impl FnOnce(&mut Self)) {
        self.varint(u64::from(field) << 3 | 2);
        self.0.extend([0, 0]);
        let start = self.0.len();
        fill(self);
        let length = self.0.len() - start;
        self.0[start - 2..start].copy_from_slice(&[length as u8 | 0x80, (length >> 7) as u8]);
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
