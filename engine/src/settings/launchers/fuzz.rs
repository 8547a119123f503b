//! Other launchers' variables, under any processes. A line `> NAME WORD...` is one of those, nearest
//! first, and its words are both its arguments and its variables.

use super::{Ancestor, detect, hostlist};
use crate::RANKS_MAX;
use crate::fuzz::kit::Input;
use crate::settings::fuzz::assert_names_a_cause;

/// A launcher gives a rank below its size, or a refusal that names a variable.
pub(crate) fn launchers(input: Input<'_>) {
    let text = String::from_utf8_lossy(input.0);
    let variables = || text.lines().filter_map(|line| line.split_once('='));
    let env = |name: &str| variables().find(|it| it.0 == name).map(|it| it.1.to_owned());
    let ancestor = |line: &str| {
        let arguments: Vec<_> = line.strip_prefix("> ")?.split(' ').map(String::from).collect();
        Some(Ancestor { name: arguments[0].clone(), variables: Some(arguments.clone()), arguments })
    };
    match detect(&env, || text.lines().filter_map(ancestor).collect()) {
        Ok(Some(launch)) => {
            assert!(launch.rank < launch.size && launch.size <= RANKS_MAX);
            launch.meeting.err().inspect(assert_names_a_cause);
        }
        Ok(None) => {}
        Err(error) => assert_names_a_cause(&error),
    }
    for (node, _) in variables().filter_map(|(_, list)| hostlist::first(list).ok()) {
        assert_eq!(hostlist::first(&node), Ok((node, false)), "a node is a list of itself");
    }
}
