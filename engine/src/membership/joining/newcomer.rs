//! A newcomer's way into a group that is already running.

use std::sync::Arc;
use std::time::Instant;

use super::tenure::{Enrolment, Joined};
use super::venue::{RETRY_MAX, RETRY_MIN, Venue};
use crate::membership::keys::Formed;
use crate::settings::Settings;
use crate::{Error, ErrorKind, Result};

/// Returns once a view has a place for us.
pub(crate) fn apply(settings: &Settings) -> Result<Joined> {
    let needs = || Error::invalid("RINGFOLD_JOIN needs RINGFOLD_COORDINATOR");
    let venue = Arc::new(Venue::At(settings.coordinator.clone().ok_or_else(needs)?));
    let (secret, deadline) = (settings.secret()?, Instant::now() + settings.timeout);
    let mut pause = RETRY_MIN;
    loop {
        let (store, Formed { group, .. }) =
            venue.reach(&secret, settings.liveness, deadline, || Ok(()))?;
        let route = store.local_ip();
        drop(store);
        if let Some(group) = group {
            let tenure = Enrolment::new(settings, &venue, route, 0)?.register(group)?;
            // Else the group was one of an earlier job, or has lost track of us.
            if let Some(record) = tenure.clerk.await_admission(deadline)? {
                return Ok(Joined { tenure, record, server: None, is_closed: false });
            }
        }
        if Instant::now() >= deadline {
            let timeout = settings.timeout;
            let message =
                format!("no group formed at {venue} within {timeout:?} (RINGFOLD_TIMEOUT)");
            return Err(Error::new(ErrorKind::Timeout, message));
        }
        std::thread::sleep(pause);
        pause = RETRY_MAX.min(pause * 2);
    }
}
