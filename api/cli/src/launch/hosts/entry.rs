//! One entry of a host list: `[USER@]HOST[:SLOTS] [SLOTS] [KEY=VALUE...]`.

use std::net::Ipv6Addr;

use ringfold_engine::RANKS_MAX;

use super::Host;

/// The longest name in DNS.
const NAME_BYTES_MAX: usize = 253;

/// The host and its slots, if it gives any. `None` for a blank entry.
pub(super) fn parse(text: &str) -> Result<Option<(Host, Option<usize>)>, String> {
    let text = text.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    // With two colons or more it is IPv6, where `fd00:: 4` and `fd00::4` differ.
    let text = match text.split_once(':').filter(|(_, rest)| !rest.contains(':')) {
        Some((name, rest)) => format!("{}:{}", name.trim_end(), rest.trim_start()),
        None => text,
    };
    let mut words = text.split_whitespace();
    let Some(first) = words.next() else { return Ok(None) };
    let (user, rest) = first.rsplit_once('@').map_or((None, first), |(it, rest)| (Some(it), rest));
    let (name, slots) = split_slots(rest)?;
    let mut host = Host { name, user: user.map(user_name).transpose()?, port: None };
    let (mut slots, mut slots_max) = (slots.map(count).transpose()?, None);

    for word in words {
        let (key, value) = match word.split_once('=') {
            None if word.starts_with(|c: char| c.is_ascii_digit()) => ("slots", word),
            pair => pair.unwrap_or_default(),
        };
        match key.to_ascii_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "count" => {
                if slots.replace(count(value)?).is_some() {
                    return Err(format!("{} is a second number of slots", shown(word)));
                }
            }
            "max_slots" | "slots_max" => slots_max = Some(count(value)?),
            "user" | "username" => host.user = Some(user_name(value)?),
            "port" => {
                let port = value.parse().ok().filter(|&port| port != 0);
                host.port = Some(port.ok_or_else(|| format!("{} is not a port", shown(value)))?);
            }
            // MPICH's choices of interface and CPUs, which we make ourselves.
            "ifhn" | "binding" => {}
            _ => {
                return Err(format!(
                    "cannot understand {}; expected one host, as HOST, HOST:N or HOST slots=N",
                    shown(word)
                ));
            }
        }
    }
    match (slots, slots_max) {
        (Some(slots), Some(max)) if slots > max => {
            Err(format!("{slots} slots exceed max_slots={max}"))
        }
        _ => Ok(Some((host, slots.or(slots_max)))),
    }
}

fn split_slots(text: &str) -> Result<(String, Option<&str>), String> {
    let (name, slots) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, "")) => (address, None),
        Some((address, rest)) if rest.starts_with(':') => (address, Some(&rest[1..])),
        None if text.matches(':').count() == 1 => {
            text.split_once(':').map_or((text, None), |(name, slots)| (name, Some(slots)))
        }
        _ => (text, None),
    };
    if is_ipv6(name) || is_plain(name, "._-") {
        return Ok((name.to_owned(), slots));
    }
    let advice = if name.contains(':') { "; write HOST:N, or [IPV6]:N" } else { "" };
    Err(format!("{} is not a host name or address{advice}", shown(name)))
}

fn is_ipv6(text: &str) -> bool {
    let (address, zone) = text.split_once('%').map_or((text, None), |(it, zone)| (it, Some(zone)));
    address.parse::<Ipv6Addr>().is_ok() && zone.is_none_or(|zone| is_plain(zone, "._-"))
}

fn user_name(text: &str) -> Result<String, String> {
    // Directory services have users such as ann@example.org.
    let name = is_plain(text, "._-@").then(|| text.to_owned());
    name.ok_or_else(|| format!("{} is not a user name", shown(text)))
}

/// ssh takes a leading dash for an option, and may hand a name to the shell of a `ProxyCommand`.
fn is_plain(text: &str, punctuation: &str) -> bool {
    text.len() <= NAME_BYTES_MAX
        && text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn count(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|&count| count <= RANKS_MAX);
    count.ok_or_else(|| format!("{} is not a number of slots from 0 to {RANKS_MAX}", shown(text)))
}

fn shown(text: &str) -> String {
    format!("{:?}", text.chars().take(80).collect::<String>())
}
