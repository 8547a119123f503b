//! `RINGFOLD_TUNING`: thresholds that have been measured, in place of those derived from the hardware.
//!
//! It is a list of `name=number`, or the path of a file that holds one. Commas or white space part the
//! entries, and `#` starts a comment.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::plan::Tuning;

const FILE_BYTES_MAX: u64 = 64 << 10;

type Field = fn(&mut Tuning) -> &mut usize;

const THRESHOLDS: [(&str, RangeInclusive<usize>, Field); 4] = [
    ("one_round_bytes", 64..=64 << 10, |it| &mut it.one_round_bytes),
    ("block_bytes", 4 << 10..=64 << 10, |it| &mut it.block_bytes),
    ("stream_bytes", 0..=1 << 47, |it| &mut it.stream_bytes),
    ("latency_bytes", 64..=1 << 30, |it| &mut it.latency_bytes),
];

/// The thresholds that have been set. As text, it reads back as the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thresholds([Option<usize>; THRESHOLDS.len()]);

impl Thresholds {
    /// Those in which `measured` differs from `derived`.
    pub fn between(mut derived: Tuning, mut measured: Tuning) -> Self {
        Self(
            THRESHOLDS.map(|(.., field)| {
                Some(*field(&mut measured)).filter(|it| it != field(&mut derived))
            }),
        )
    }

    /// With these in place of its own.
    pub fn over(self, mut tuning: Tuning) -> Tuning {
        for ((.., field), value) in THRESHOLDS.iter().zip(self.0) {
            value.inspect(|&value| *field(&mut tuning) = value);
        }
        tuning
    }

    pub(super) fn load(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::default());
        } else if text.contains('=') && !text.starts_with(['/', '.']) {
            return text.parse();
        }
        let mut content = String::new();
        let read = std::fs::metadata(text).and_then(|it| {
            match it.is_file() && it.len() <= FILE_BYTES_MAX {
                true => File::open(text)?.take(FILE_BYTES_MAX).read_to_string(&mut content),
                false => Err(std::io::Error::other("it is no short text file")),
            }
        });
        read.map_err(|why| format!("expected a file from `ringfold bench tune`, or a list such as block_bytes=32768 ({why})"))?;
        content.parse().map_err(|why| format!("in that file, {why}"))
    }
}

impl FromStr for Thresholds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut thresholds = Self::default();
        let lines = text.lines().map(|line| line.split_once('#').map_or(line, |(kept, _)| kept));
        let entries = lines.flat_map(|line| line.split(|it: char| it == ',' || it.is_whitespace()));
        for entry in entries.filter(|&entry| !matches!(entry, "" | "auto")) {
            let (name, value) = entry.split_once('=').unwrap_or((entry, ""));
            let Some(index) = THRESHOLDS.iter().position(|(known, ..)| *known == name) else {
                let names = THRESHOLDS.map(|(name, ..)| name).join(", ");
                return Err(format!(
                    "expected entries of the form name=number, with one of {names}"
                ));
            };
            let range = &THRESHOLDS[index].1;
            let value = super::number(value, *range.start(), *range.end());
            thresholds.0[index] = Some(value.map_err(|why| format!("{why} for {name}"))?);
        }
        Ok(thresholds)
    }
}

impl fmt::Display for Thresholds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = THRESHOLDS.iter().zip(self.0);
        let entries = Vec::from_iter(
            entries.filter_map(|((name, ..), value)| Some(format!("{name}={}", value?))),
        );
        f.write_str(&if entries.is_empty() { "auto".into() } else { entries.join(",") })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_a_list_give_the_same_and_leave_the_rest_derived() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# block_bytes=1\nlatency_bytes=9000 # slow\n\nblock_bytes=8192\n")
            .unwrap();
        let read = Thresholds::load(file.path().to_str().unwrap()).unwrap();
        assert_eq!(read.to_string(), "block_bytes=8192,latency_bytes=9000");
        assert_eq!(Thresholds::load(&read.to_string()), Ok(read));
        let tuned = Tuning { block_bytes: 8192, latency_bytes: 9000, ..Tuning::default() };
        assert_eq!(read.over(Tuning::default()), tuned);
        assert_eq!(Thresholds::between(Tuning::default(), tuned), read);
        assert_eq!(Thresholds::load(&Thresholds::default().to_string()), Ok(Thresholds::default()));
    }

    #[test]
    fn what_is_refused_says_what_is_accepted() {
        for (text, advice) in [
            ("block_bytes=12", "from 4096 to 65536 for block_bytes"),
            ("block=8192", "one of one_round_bytes, block_bytes"),
            ("/no/such=file", "expected a file from `ringfold bench tune`"),
            ("/dev/zero", "no short text file"),
        ] {
            let error = Thresholds::load(text).unwrap_err();
            assert!(error.contains(advice), "{error}");
        }
    }
}
