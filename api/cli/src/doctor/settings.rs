//! The variables in force, and where the secret comes from.

use std::collections::BTreeMap;

use ringfold_engine::settings::{Environment, IGNORE, Settings, Verdict, personal_file};
use rustix::fs::{Access, access};

use super::Examination;
use super::report::Check;

/// Whoever records a handshake can try guesses against it at leisure.
const SECRET_BYTES_ADVISED: usize = 16;

pub(super) fn check(environment: &Environment) -> Check {
    let (mut check, mut values, mut can_load) = (Check::default(), BTreeMap::new(), true);
    for (name, verdict) in environment.review() {
        match verdict {
            Verdict::Good(Some(value)) => {
                check.ok(format!("{name}={}", value.escape_debug()));
                values.insert(name, Some(value));
            }
            Verdict::Good(None) => {
                check.ok(format!("{name} is set, and not shown"));
                values.insert(name, None);
            }
            Verdict::Bad(error) => {
                check.problem(error, format!("give {name} such a value, or unset it"));
                can_load = false;
            }
            Verdict::Unknown { nearest } => check.problem(
                format!("{} is not a setting, and has no effect", name.escape_debug()),
                format!(
                    "the nearest is {nearest}; if the variable is your own, list it in {IGNORE}"
                ),
            ),
        }
    }
    if environment.review().next().is_none() {
        check.ok("none is set, so all have their defaults");
    }
    if can_load && let Err(error) = Settings::load(&[]).and_then(|settings| settings.check()) {
        check.problem(error, "make these variables agree, or unset them");
    }
    check.fact("variables", values);
    check
}

pub(super) fn examine_secret(settings: &Settings) -> Examination {
    let mut check = Check::default();
    match settings.given_secret() {
        Ok(Some(secret)) if secret.reveal().len() < SECRET_BYTES_ADVISED => {
            check.info("the given one is short enough to guess; `openssl rand -hex 16` makes one");
        }
        Ok(Some(_)) => check.ok("it is given, by RINGFOLD_SECRET or RINGFOLD_SECRET_FILE"),
        Ok(None) => personal(settings, &mut check),
        Err(error) => check.problem(error, "name a text file that you can read, or unset it"),
    }
    check.into()
}

/// Unlike a rank, this never makes the file.
fn personal(settings: &Settings, check: &mut Check) {
    let needed = "`ringfold run` makes one for each job; other launchers need RINGFOLD_SECRET";
    let Ok(file) = personal_file() else {
        return check.info(format!("none is given, and there is no home directory. {needed}"));
    };
    let (nearest, shown) = (file.ancestors().find(|path| path.exists()), file.display());
    if nearest == Some(&file) {
        match settings.secret() {
            Ok(_) => check.ok(format!("it is in {shown}, which every host needs to have")),
            Err(error) => check.problem(error, format!("delete {shown}; a new one will be made")),
        }
    } else if nearest.is_some_and(|it| it.is_dir() && access(it, Access::WRITE_OK).is_ok()) {
        check.ok(format!("{shown} will be made when a job first needs it"));
    } else {
        check.info(format!("none is given, and {shown} cannot be made. {needed}"));
    }
}
