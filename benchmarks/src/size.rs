//! Sizes in bytes, as people write them.

use std::iter;

const UNITS: [(&str, u32); 4] = [("T", 40), ("G", 30), ("M", 20), ("K", 10)];

/// Reads `512`, `4K`, `64MB` or `1GiB`. Every unit is a power of 1024.
pub(crate) fn parse(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_uppercase();
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let shift = match unit.trim_start() {
        "" | "B" => Some(0),
        unit => UNITS.iter().find_map(|&(prefix, shift)| {
            matches!(unit.strip_prefix(prefix)?, "" | "B" | "I" | "IB").then_some(shift)
        }),
    };
    let bytes = || digits.parse::<usize>().ok()?.checked_mul(1 << shift?);
    bytes().filter(|&bytes| bytes > 0).ok_or("expected a size above 0, such as 512, 4K or 64M")
}

/// In the largest unit that loses nothing.
pub(crate) fn show(bytes: usize) -> String {
    match UNITS.iter().find(|(_, shift)| bytes > 0 && bytes.trailing_zeros() >= *shift) {
        Some((prefix, shift)) => format!("{} {prefix}iB", bytes >> shift),
        None => format!("{bytes} B"),
    }
}

/// Both ends, and the powers of `factor` between them.
pub(crate) fn sweep(min: usize, max: usize, factor: usize) -> impl Iterator<Item = usize> {
    let powers = iter::successors(Some(1usize), move |power| power.checked_mul(factor));
    let between = powers.filter(move |&power| min < power && power < max);
    iter::once(min).chain(between).chain((min < max).then_some(max))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_common_spellings() {
        for text in ["4096", "4096B", "4k", "4KB", "4Ki", " 4 KiB "] {
            assert_eq!(parse(text), Ok(4096), "{text}");
        }
        for text in ["", "0", "K", "-1", "1.5M", "4X", "4KK", "99999999999T"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_sweep_holds_each_end_once() {
        assert!(sweep(8, 256, 4).eq([8, 16, 64, 256]));
        assert!(sweep(16, 100, 4).eq([16, 64, 100]));
        assert!(sweep(64, 64, 2).eq([64]));
    }
}
