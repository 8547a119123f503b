//! Compares the calls that members are stuck in with our own.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::call::Signature;
use crate::membership::ledger::Standing;
use crate::membership::view::MemberId;
use crate::membership::{Cause, Fault, LEAD_MAX, Ledger};

/// A member, and its call.
type Claim = (MemberId, Signature);

/// The claims on one lane.
pub(super) struct Claims {
    me: MemberId,
    ledger: Arc<Ledger>,
    /// The first one heard for each recent call.
    first: BTreeMap<u64, Claim>,
    last_standing: Standing,
}

impl Claims {
    pub(super) fn new(me: MemberId, ledger: Arc<Ledger>) -> Self {
        Self { me, ledger, first: BTreeMap::new(), last_standing: Standing::default() }
    }

    /// Returns whether the claim is news, unless it differs from another.
    pub(super) fn hear(&mut self, number: u64, claim: Claim) -> Result<bool, Fault> {
        match self.first.get(&number) {
            Some(&first) if first.1 == claim.1 => Ok(false),
            Some(&first) => Err(mismatch(number, claim, first)),
            // Nobody can still be in a call that is so far behind ours.
            None if is_old(number, self.ledger.standing()) => Ok(false),
            None => Ok(self.first.insert(number, claim).is_none()),
        }
    }

    /// The first claim that differs from our own call of that number.
    pub(super) fn compare(&self) -> Option<Fault> {
        self.first.iter().find_map(|(&number, &claim)| {
            let ours = self.ledger.call(number).filter(|&ours| ours != claim.1)?;
            Some(mismatch(number, (self.me, ours), claim))
        })
    }

    /// Call it once a tick. Returns the call that we have been in since the last one.
    pub(super) fn stuck_call(&mut self) -> Option<(u64, Signature)> {
        let standing = self.ledger.standing();
        let before = std::mem::replace(&mut self.last_standing, standing);
        standing.last.filter(|_| standing.busy && standing == before)
    }

    pub(super) fn forget_old(&mut self) {
        self.first.retain(|&number, _| !is_old(number, self.last_standing));
    }
}

fn is_old(number: u64, standing: Standing) -> bool {
    number.saturating_add(LEAD_MAX.into()) < standing.unfinished()
}

fn mismatch(number: u64, (culprit, call): Claim, (witness, witness_call): Claim) -> Fault {
    Fault { from: number, culprit, cause: Cause::Mismatch { number, call, witness, witness_call } }
}
