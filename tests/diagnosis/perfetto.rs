//! Reads a trace as `perfetto_trace.proto` defines it, and fails on any that is not sound.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

#[derive(Clone, Debug)]
pub(crate) struct Slice {
    /// The names of its track and of that track's parents, outermost first.
    pub(crate) track: Vec<String>,
    /// The slices that it lies in.
    pub(crate) within: Vec<String>,
    pub(crate) name: String,
    pub(crate) detail: String,
    pub(crate) start: u64,
    pub(crate) end: Option<u64>,
}

/// Its fields in order: a number and a varint, or else a number and some bytes.
struct Message<'a>(Vec<(u64, u64, &'a [u8])>);

impl<'a> Message<'a> {
    fn parse(mut bytes: &'a [u8]) -> Self {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let (key, value) = (varint(&mut bytes), varint(&mut bytes));
            assert!([0, 2].contains(&(key & 7)), "wire type {}", key & 7);
            let length = if key & 7 == 2 { value as usize } else { 0 };
            fields.push((key >> 3, value, bytes.split_off(..length).unwrap()));
        }
        Self(fields)
    }

    fn number(&self, field: u64) -> Option<u64> {
        self.0.iter().find(|it| it.0 == field).map(|it| it.1)
    }

    fn message(&self, field: u64) -> Option<Self> {
        self.0.iter().find(|it| it.0 == field).map(|it| Self::parse(it.2))
    }

    fn text(&self, field: u64) -> String {
        str::from_utf8(self.0.iter().find(|it| it.0 == field).unwrap().2).unwrap().into()
    }
}

fn varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
    let digits = bytes.split_off(..length).unwrap();
    digits.iter().rfold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

/// The slices of the folder's one file, by their starts.
pub(crate) fn read(folder: &Path) -> Vec<Slice> {
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let [file] = &files[..] else { panic!("{files:?}") };
    let (bytes, mut tracks, mut events) = (fs::read(file).unwrap(), BTreeMap::new(), Vec::new());
    for (field, _, packet) in Message::parse(&bytes).0 {
        assert_eq!(field, 1);
        let packet = Message::parse(packet);
        if let Some(track) = packet.message(60) {
            let parents = track.number(5).map_or(Vec::new(), |parent| Vec::clone(&tracks[&parent]));
            tracks.insert(track.number(1).unwrap(), [parents, vec![track.text(2)]].concat());
        }
        events.extend(packet.message(11).map(|event| (packet.number(8).unwrap(), event)));
    }
    events.sort_by_key(|&(time, _)| time);
    let (mut slices, mut stacks) = (Vec::<Slice>::new(), BTreeMap::<u64, Vec<usize>>::new());
    for (time, event) in events {
        let (kind, track) = (event.number(9).unwrap(), event.number(11).unwrap());
        let stack = stacks.entry(track).or_default();
        if kind == 2 {
            slices[stack.pop().unwrap()].end = Some(time);
            continue;
        }
        let within = stack.iter().map(|&outer| slices[outer].name.clone()).collect();
        stack.extend((kind == 1).then_some(slices.len()));
        slices.push(Slice {
            track: tracks[&track].clone(),
            within,
            name: event.text(23),
            detail: event.message(4).map_or(String::new(), |annotation| annotation.text(6)),
            start: time,
            end: (kind == 3).then_some(time),
        });
    }
    slices
}
