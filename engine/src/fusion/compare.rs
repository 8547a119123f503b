//! The ranks make sure that they hold the same set, and else find the first thing that differs.

use zerocopy::IntoBytes;

use super::catalogue::{Catalogue, NAME_BYTES_MAX};
use super::step::Step;
use super::{SetOptions, TensorSpec};
use crate::call::digest;
use crate::reduce::Op;
use crate::{Error, ErrorKind, RANKS_MAX, Rank, Result};

/// Room for any description, even of a name that is all escapes.
const DESCRIPTION_WORDS: usize = NAME_BYTES_MAX + 32;

const RANK_MASK: u64 = RANKS_MAX as u64 - 1;

/// All ranks get the same error, which leaves the group whole.
pub(super) async fn sets(step: &Step) -> Result<()> {
    let (catalogue, rank) = (&step.core.catalogue, step.circle.view.rank);
    let items = catalogue.tensors.len() + 1;
    let whole = digest((0..items).map(|item| fingerprint(catalogue, item)));
    let mut extremes = [whole, !whole, items as u64];
    step.reduce(Op::Max, &mut extremes).await;
    if extremes[0] == !extremes[1] {
        return Ok(());
    }
    // The greatest of the complements gives the least fingerprint. Each is signed by its rank.
    let signed = |value: u64| value & !RANK_MASK | rank as u64;
    let prints = (0..extremes[2] as usize).map(|item| fingerprint(catalogue, item));
    let mut ballots: Vec<_> = prints.map(|print| [signed(print), signed(!print)]).collect();
    step.reduce(Op::Max, ballots.as_flattened_mut()).await;
    let item =
        ballots.iter().position(|[most, least]| (most ^ !least) & !RANK_MASK != 0).unwrap_or(0);
    let mut ranks = ballots[item].map(|ballot| (ballot & RANK_MASK) as Rank);
    ranks.sort_unstable();

    let mut descriptions = [[0; DESCRIPTION_WORDS]; 2].to_vec();
    if let Some(side) = ranks.iter().position(|&witness| witness == rank) {
        let text = describe(catalogue, item);
        descriptions[side].as_mut_bytes()[..text.len()].copy_from_slice(text.as_bytes());
    }
    step.reduce(Op::Max, descriptions.as_flattened_mut()).await;
    let [one, other] = [0, 1].map(|side| {
        let text = String::from_utf8_lossy(descriptions[side].as_bytes());
        let who = step.circle.view.members[ranks[side]].named(ranks[side]);
        format!("{} on {who}", text.trim_end_matches('\0'))
    });
    let subject =
        item.checked_sub(1).map_or("the options are".into(), |index| format!("tensor {index} is"));
    let message = format!("the ranks have different gradient sets: {subject} {one}, but {other}");
    let culprit = if ranks[1] == rank { ranks[0] } else { ranks[1] };
    Err(Error::new(ErrorKind::Mismatch, message).blaming(culprit).prefixed(&step.circle.label))
}

/// Item 0 is the options, and the tensors follow.
fn describe(catalogue: &Catalogue, item: usize) -> String {
    let SetOptions { average, postscale, wire, uneven, chunk_bytes, is_on_device, .. } =
        &catalogue.options;
    match item.checked_sub(1).map(|index| catalogue.tensors.get(index)) {
        Some(Some(TensorSpec { name, dtype, count })) => {
            format!("\"{}\" ({count} {dtype})", name.escape_default())
        }
        Some(None) => "missing".into(),
        None => {
            let wire = wire.map_or("none".into(), |wire| format!("{wire:?}").to_lowercase());
            let chunk = chunk_bytes.map_or("default".into(), |bytes| bytes.to_string());
            let place = if *is_on_device { ", on a GPU" } else { "" };
            format!(
                "(average {average}, postscale {postscale:e}, compression {wire}, uneven {uneven}, chunk bytes {chunk}{place})"
            )
        }
    }
}

fn fingerprint(catalogue: &Catalogue, item: usize) -> u64 {
    digest(describe(catalogue, item).bytes().map(u64::from))
}
