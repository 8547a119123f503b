//! Which GPU a rank uses, and which ways its data may take.

use super::{Setter, number, put, switch};

const ORDINAL_MAX: usize = 1023;

/// `docs/cuda.md` explains each.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Cuda {
    pub gpu: Option<usize>,
    pub ipc: bool,
    pub gpudirect: bool,
}

impl Default for Cuda {
    fn default() -> Self {
        Self { gpu: None, ipc: true, gpudirect: true }
    }
}

pub(super) const SETTINGS: &[(&str, Setter)] = &[
    ("gpu", |to, text| put(&mut to.cuda.gpu, number(text, 0, ORDINAL_MAX))),
    ("cuda_ipc", |to, text| switch(text).map(|value| to.cuda.ipc = value)),
    ("gpudirect", |to, text| switch(text).map(|value| to.cuda.gpudirect = value)),
];
