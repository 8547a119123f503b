//! Whether ranks of this host can share memory.

use ringfold_engine::settings::Settings;
use ringfold_transport::Transport;
use ringfold_transport::shm::Pool;
use rustix::fs::{Access, access};
use rustix::process::{Resource, getrlimit};

use super::Examination;
use super::report::{Check, size};
use super::self_test::Trial;

pub(super) fn examine(settings: &Settings) -> Examination {
    let (mut check, mut trials) = (Check::default(), Vec::new());
    let [file_bytes_max, mapped_bytes_max] =
        [Resource::Fsize, Resource::As].map(|resource| getrlimit(resource).current);
    match settings.transports.allows(Transport::Shm).then(Pool::new) {
        None => check.info("RINGFOLD_TRANSPORT rules it out"),
        Some(Ok(_)) => {
            check.ok("it works, and takes no room in /dev/shm");
            trials.push(Trial::Shm);
            if let Some(bytes) = file_bytes_max {
                check.info(format!(
                    "`ulimit -f` caps a rank's allocated buffers at {}",
                    size(bytes)
                ));
            }
            if access("/dev/shm", Access::WRITE_OK).is_err() {
                check.info(
                    "/dev/shm cannot be written, so other containers need this network namespace \
                     to share memory with this one",
                );
            }
        }
        Some(Err(error)) => check.problem(
            format!("a rank cannot make its segment: {error}"),
            match (file_bytes_max, mapped_bytes_max) {
                (Some(_), _) => "run `ulimit -f unlimited`",
                (None, Some(_)) => "run `ulimit -v unlimited`",
                (None, None) => "allow memfd_create and its seals in the sandbox's seccomp profile",
            },
        ),
    }
    check.fact("usable", !trials.is_empty());
    Examination { check, trials }
}
