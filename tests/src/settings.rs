//! The rows of `tests/settings.txt`.

/// One setting, with values to try.
pub struct Case {
    /// As code gives it.
    pub name: &'static str,
    /// As the environment does.
    pub variable: String,
    /// A value that it takes.
    pub good: &'static str,
    /// One that it refuses, and words that the error must have.
    pub bad: Option<(&'static str, &'static str)>,
}

/// Every setting.
pub fn cases() -> impl Iterator<Item = Case> {
    include_str!("../settings.txt").lines().filter(|line| !line.starts_with('#')).map(|line| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let [name, good, bad, forms] = cells[..] else { panic!("{line:?} has not four cells") };
        let variable = format!("RINGFOLD_{}", name.to_uppercase());
        Case { name, variable, good, bad: (!bad.is_empty()).then_some((bad, forms)) }
    })
}
