//! Settings, from any text. An input is lines of `NAME=VALUE`, and a name in lower case is given
//! by code.

use std::time::Duration;

pub(crate) use super::launchers::fuzz::launchers;
use super::{Coordinator, Settings, every_setting, parse_duration};
use crate::fuzz::kit::{Input, assert_presentable};
use crate::{Error, ErrorKind, RANKS_MAX};

/// Goes into each secret, and nowhere else.
const HUSH: &str = "\u{2603}hush";

/// A refusal names a variable or a setting, and neither it nor the settings show a secret.
pub(crate) fn environment(input: Input<'_>) {
    let text = String::from_utf8_lossy(input.0).replace('\u{2603}', "");
    let pairs = text.lines().filter_map(|line| line.split_once('=')).map(|(name, value)| {
        let is_secret = ["secret", "etcd_password"].iter().any(|secret| {
            name == *secret || name.strip_prefix("RINGFOLD_") == Some(&secret.to_uppercase())
        });
        (name.to_owned(), format!("{value}{}", if is_secret { HUSH } else { "" }))
    });
    let (overrides, variables): (Vec<_>, Vec<_>) =
        pairs.partition(|(name, _)| name.starts_with(char::is_lowercase));
    let env = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.clone());
    let outcome = Settings::load_from(&overrides, env).and_then(|settings| {
        assert!(!format!("{settings:?}").contains(HUSH));
        assert!(settings.timeout > Duration::ZERO && settings.liveness > Duration::ZERO);
        let (rank, size) = settings.place()?;
        assert!(rank < size && size <= RANKS_MAX);
        settings.meeting(size)
    });
    outcome.err().inspect(assert_names_a_cause);
}

pub(super) fn assert_names_a_cause(error: &Error) {
    let message = error.to_string();
    assert_presentable(&message);
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    let is_variable = |word: &str| word.len() > 3;
    let mut capitals = message.split(|it: char| !it.is_ascii_uppercase() && it != '_');
    assert!(message.contains("setting") || capitals.any(is_variable), "{message}");
    assert!(!message.contains(HUSH), "{message}");
}

/// Every setting gets each value. What can be written out again reads back the same.
pub(crate) fn values(input: Input<'_>) {
    let text = String::from_utf8_lossy(input.0);
    for line in text.lines().take(16) {
        let value = line.split_once('=').map_or(line, |(_, value)| value);
        for (_, set) in every_setting() {
            set(&mut Settings::default(), value).err().inspect(|why| assert_presentable(why));
        }
        if let Ok(coordinator) = value.parse::<Coordinator>() {
            assert_eq!(coordinator.to_string().parse(), Ok(coordinator));
        }
        if let Ok(duration) = parse_duration(value) {
            let again = parse_duration(&format!("{}ms", duration.as_millis())).unwrap();
            assert!(again.abs_diff(duration) <= Duration::from_micros(1001));
        }
    }
}
