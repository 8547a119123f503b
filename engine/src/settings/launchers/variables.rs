//! Reads a launcher's variables, with errors that name them.

use crate::settings::{number, refuse};
use crate::{Error, RANKS_MAX, Rank, Result};

pub(super) struct Variables<'a> {
    env: &'a dyn Fn(&str) -> Option<String>,
}

impl<'a> Variables<'a> {
    pub(super) fn new(env: &'a dyn Fn(&str) -> Option<String>) -> Self {
        Self { env }
    }

    /// An empty variable counts as unset.
    pub(super) fn get(&self, name: &str) -> Option<String> {
        (self.env)(name).filter(|text| !text.is_empty())
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(super) fn parse<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T> {
        let text = self.text(name)?;
        parse(&text).map_err(|why| refuse(name, &text, &why))
    }

    pub(super) fn text(&self, name: &str) -> Result<String> {
        self.get(name).ok_or_else(|| {
            Error::invalid(format!(
                "{name} is not set, though others of the launcher's variables are: pass them all \
                 on, or set RINGFOLD_RANK, RINGFOLD_SIZE and RINGFOLD_COORDINATOR"
            ))
        })
    }

    pub(super) fn number(&self, name: &str, min: usize, max: usize) -> Result<usize> {
        self.parse(name, |text| number(text, min, max))
    }

    /// The rank and the size, from the variables with these names.
    pub(super) fn place(&self, rank_name: &str, size_name: &str) -> Result<(Rank, usize)> {
        let size = self.number(size_name, 1, RANKS_MAX)?;
        let rank = self.parse(rank_name, |text| {
            number(text, 0, size - 1).map_err(|why| format!("{why}, as {size_name} is {size}"))
        })?;
        Ok((rank, size))
    }
}
