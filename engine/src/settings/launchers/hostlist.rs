//! Slurm's compressed lists of nodes, such as `gpu[008-011,20],rack[1-2]n[1-4],login`.

const EXPECTED: &str = "expected a list of nodes, such as gpu[01-04,07],login";

/// The first node, and whether there are more. Nothing is expanded, so no list is too long.
pub(super) fn first(list: &str) -> Result<(String, bool), String> {
    let (mut first, mut several, mut in_first) = (String::new(), false, true);
    let mut rest = list.trim();
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        let mut letter = [0; 4];
        let piece = match next {
            '[' => {
                let (ranges, after) = rest.split_once(']').ok_or(EXPECTED)?;
                let ranges: Option<Vec<_>> = ranges.split(',').map(range).collect();
                let ranges = ranges.ok_or(EXPECTED)?;
                several |= ranges.len() > 1 || ranges[0].1;
                rest = after;
                ranges[0].0
            }
            ',' | ' ' => {
                in_first = false;
                continue;
            }
            _ if next.is_ascii_alphanumeric() || "-_.".contains(next) => {
                next.encode_utf8(&mut letter)
            }
            _ => return Err(EXPECTED.into()),
        };
        if in_first { first.push_str(piece) } else { several = true }
    }
    if first.is_empty() { Err(EXPECTED.into()) } else { Ok((first, several)) }
}

/// The low end of `7` or `008-011`, zeros and all, and whether the range goes further.
fn range(text: &str) -> Option<(&str, bool)> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    // Machines with several dimensions count in base 36.
    let value = |digits: &str| {
        let is_plain = digits.bytes().all(|it| it.is_ascii_digit() || it.is_ascii_uppercase());
        u128::from_str_radix(digits, 36).ok().filter(|_| is_plain)
    };
    let (from, to) = (value(low)?, value(high)?);
    (from <= to).then_some((low, from < to))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_compressed_form_yields_its_first_node() {
        for (list, node, several) in [
            ("n1", "n1", false),
            ("n[7]", "n7", false),
            ("n[07-07]", "n07", false),
            ("b,a", "b", true),
            ("b a", "b", true),
            ("gpu[008-011]", "gpu008", true),
            ("n[9-10]", "n9", true),
            ("n[3,1-2]", "n3", true),
            ("login,n[1-4]", "login", true),
            ("gpu-a100-[2,5],cpu[1-3]", "gpu-a100-2", true),
            ("rack[1-2]n[01-04]", "rack1n01", true),
            ("rack[1]n[01-04]-ib.example.org", "rack1n01-ib.example.org", true),
            ("10.0.0.[4-9]", "10.0.0.4", true),
            ("[1-2]", "1", true),
            ("n[0-99999999999999]", "n0", true),
        ] {
            assert_eq!(first(list), Ok((node.into(), several)), "{list}");
        }
    }

    #[test]
    fn a_garbled_list_is_refused_wherever_the_fault_is() {
        for list in [
            "", ",", "n[", "n]", "n[]", "n[1-", "n[1-]", "n[4-2]", "n[+1]", "n[[1]]", "n[1,]",
            "n[a-b]", "a,n[1", "(null)", "nœud",
        ] {
            assert!(first(list).is_err(), "{list}");
        }
    }
}
