//! The processes above this one, as far as /proc shows them.

use std::fs;

const DEPTH_MAX: usize = 64;

#[derive(Clone, Debug, Default)]
pub(in crate::settings) struct Ancestor {
    /// The first 15 bytes of its program's name.
    pub(super) name: String,
    pub(super) arguments: Vec<String>,
    /// `NAME=VALUE`, as they were when it started. Another user's cannot be read.
    pub(super) variables: Option<Vec<String>>,
}

impl Ancestor {
    /// The argument after this one.
    pub(super) fn value_of(&self, flag: &str) -> Option<&str> {
        self.arguments.iter().skip_while(|argument| *argument != flag).nth(1).map(String::as_str)
    }

    /// Whether it is known to have started with another value of this variable.
    pub(super) fn differs(&self, name: &str, ours: Option<&str>) -> bool {
        self.variables.as_ref().is_some_and(|variables| {
            let theirs = variables.iter().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
            theirs.filter(|text| !text.is_empty()) != ours
        })
    }
}

/// Nearest first. This process leads, since it may have set variables since it started.
pub(in crate::settings) fn ancestors() -> Vec<Ancestor> {
    std::iter::successors(read("self"), |(_, parent)| read(parent))
        .map(|(ancestor, _)| ancestor)
        .take(DEPTH_MAX)
        .collect()
}

/// Also returns the parent's pid.
fn read(pid: &str) -> Option<(Ancestor, String)> {
    let text = |file| {
        Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{file}")).ok()?).into_owned())
    };
    let list = |file| Some(text(file)?.split_terminator('\0').map(str::to_owned).collect());
    // "PID (NAME) STATE PARENT ...", where the name may hold anything.
    let stat = text("stat")?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
    let parent = rest.split_whitespace().nth(1)?;
    let arguments = list("cmdline").unwrap_or_default();
    Some((Ancestor { name: name.into(), arguments, variables: list("environ") }, parent.into()))
}
