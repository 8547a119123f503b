//! What a run on device memory adds to the table.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::copies::PageLockedRates;
use crate::report::{counted, figure};
use crate::size;

const EXTRA_BYTES_GOAL: u64 = 128 << 20;

#[derive(Deserialize, Serialize)]
pub(crate) struct Figures {
    pub(crate) path: String,
    pub(super) gpus: usize,
    /// The size that is compared.
    pub(super) bytes: usize,
    #[serde(rename = "page_locked_gb_per_s")]
    pub(super) page_locked: PageLockedRates,
    pub(super) comparison: Option<Comparison>,
    /// Of the rank that has the most.
    pub(super) extra_device_bytes: u64,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Basis {
    PageLocked,
    PeerToPeer,
}

/// A call's bandwidth over that of a plain copy.
#[derive(Deserialize, Serialize)]
pub(super) struct Comparison {
    basis: Basis,
    copy_gb_per_s: f64,
    ratio: f64,
    goal: Option<f64>,
}

impl Comparison {
    pub(super) fn new(basis: Basis, gb_per_s: f64, copy_gb_per_s: f64, goal: Option<f64>) -> Self {
        Self { basis, copy_gb_per_s, ratio: gb_per_s / copy_gb_per_s, goal }
    }
}

impl Display for Figures {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "By {}, on {}:", self.path, counted(self.gpus, "GPU"))?;
        let PageLockedRates { to_host, to_device, both_at_once } = self.page_locked;
        let [down, up, both] = [to_host, to_device, both_at_once].map(figure);
        writeln!(
            f,
            "  Page-locked copies: {down} GB/s to the host, {up} from it, {both} both at once."
        )?;
        if let Some(Comparison { basis, copy_gb_per_s, ratio, goal }) = self.comparison {
            let (ours, copy) = match basis {
                Basis::PageLocked => ("algbw", "the slower page-locked copy"),
                Basis::PeerToPeer if self.gpus == 1 => ("busbw", "a copy within the GPU"),
                Basis::PeerToPeer => ("busbw", "a peer-to-peer copy"),
            };
            let (size, rate) = (size::show(self.bytes), figure(copy_gb_per_s));
            write!(f, "  At {size}, {ours} is {} of {copy}, at {rate} GB/s.", percent(ratio))?;
            match goal {
                Some(goal) => {
                    writeln!(f, " The goal of {} is {}.", percent(goal), verdict(ratio >= goal))
                }
                None => writeln!(f),
            }?;
        }
        let [extra, goal] =
            [self.extra_device_bytes, EXTRA_BYTES_GOAL].map(|it| it.div_ceil(1 << 20));
        write!(f, "  A rank takes {extra} MiB of device memory beyond its buffers.")?;
        writeln!(f, " The goal of at most {goal} is {}.", verdict(extra <= goal))
    }
}

/// Rounded down, so that a goal that is missed never looks met.
fn percent(ratio: f64) -> String {
    format!("{}%", (100.0 * ratio).floor())
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_goal_is_met_only_from_its_very_figure() {
        let shown = |gb_per_s, extra_device_bytes| {
            let page_locked =
                PageLockedRates { to_host: 25.0, to_device: 24.0, both_at_once: 20.0 };
            let comparison = Some(Comparison::new(Basis::PeerToPeer, gb_per_s, 200.0, Some(0.7)));
            let (path, gpus, bytes) = ("ipc".into(), 2, 256 << 20);
            Figures { path, gpus, bytes, page_locked, comparison, extra_device_bytes }.to_string()
        };
        let (met, missed) = (shown(140.0, 128 << 20), shown(139.9, (128 << 20) + 1));
        assert!(met.contains("At 256 MiB, busbw is 70% of a peer-to-peer copy, at 200 GB/s."));
        assert_eq!(met.matches("is met.").count(), 2, "{met}");
        assert!(missed.contains("is 69% of") && missed.contains("takes 129 MiB"), "{missed}");
        assert_eq!(missed.matches("is MISSED.").count(), 2, "{missed}");
    }
}
