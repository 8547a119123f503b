//! Where the job's secret comes from.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use ringfold_transport::control::Secret;
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{Settings, variable_text};
use crate::{Error, Result};

const FILE_BYTES_MAX: u64 = 4096;

/// White space around a secret does not count, so that a file and a variable can hold the same one.
pub(super) fn parse(text: &str) -> Result<Secret, String> {
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err("expected some text".into()),
        text => Ok(Secret::new(text.into())),
    }
}

impl Settings {
    /// The secret that the user gave, if any.
    pub fn given_secret(&self) -> Result<Option<Secret>> {
        match (&self.secret, &self.secret_file) {
            (None, Some(path)) => File::open(path).and_then(read).map(Some).map_err(|error| {
                Error::invalid(format!(
                    "cannot use RINGFOLD_SECRET_FILE {}: {error}",
                    path.display()
                ))
            }),
            (secret, _) => Ok(secret.clone()),
        }
    }

    /// The one that the environment gives, whatever may be wrong with the other variables.
    pub(crate) fn secret_of_environment() -> Result<Option<Secret>> {
        let read = |name: &str| name.starts_with("RINGFOLD_SECRET").then(|| variable_text(name))?;
        Self::load_from(&[], read)?.given_secret()
    }

    /// The given secret, or else this user's own, which is made on first use.
    pub fn secret(&self) -> Result<Secret> {
        if let Some(secret) = self.given_secret()? {
            return Ok(secret);
        }
        let advice = "set RINGFOLD_SECRET, the same on every rank";
        let path = personal_file().map_err(|error| Error::invalid(format!("{error}: {advice}")))?;
        personal(&path).map_err(|error| {
            Error::invalid(format!("cannot use {}: {error}; mend that or {advice}", path.display()))
        })
    }
}

/// Holds what this user's ranks share through a common home.
pub(crate) fn personal_folder() -> io::Result<PathBuf> {
    // A relative one would differ from rank to rank.
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    Ok(home.ok_or_else(|| io::Error::other("there is no home directory"))?.join(".config/ringfold"))
}

/// Where this user's own secret is, or will be.
pub fn personal_file() -> io::Result<PathBuf> {
    Ok(personal_folder()?.join("secret"))
}

/// Whether this is the secret that all of this user's jobs have unless they are given one.
pub(crate) fn is_personal(secret: &Secret) -> bool {
    let file = personal_file().and_then(File::open);
    file.and_then(read).is_ok_and(|personal| personal == *secret)
}

pub(super) fn read(file: File) -> io::Result<Secret> {
    let mut bytes = Vec::new();
    if file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)? as u64 > FILE_BYTES_MAX {
        return Err(io::Error::other(format!("it is longer than {FILE_BYTES_MAX} bytes")));
    }
    // Random bytes make a good secret, but not a good variable.
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.ok_or_else(|| io::Error::other("it is not UTF-8 text; encode it, as with base64"))?;
    parse(&text).map_err(|_| io::Error::other("it is empty"))
}

fn personal(path: &Path) -> io::Result<Secret> {
    if !path.exists() {
        create(path)?;
    }
    let file = File::open(path)?;
    if file.metadata()?.mode() & 0o077 != 0 {
        return Err(io::Error::other("other users have access to it (chmod 600)"));
    }
    read(file)
}

/// Many ranks may do this at once, even over NFS: a link appears whole, and only the first does.
fn create(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    let draft = path.with_extension(ringfold_transport::random_name()?);
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    let linked = writeln!(file, "{}", Secret::random()?.reveal())
        .and_then(|()| file.sync_all())
        .and_then(|()| publish(&draft, path));
    let _ = fs::remove_file(&draft);
    linked.or_else(
        |error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) },
    )
}

/// NFS can only link without replacing, and file systems that have no links can only rename.
fn publish(draft: &Path, path: &Path) -> io::Result<()> {
    fs::hard_link(draft, path).or_else(|error| match error.kind() {
        io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(renameat_with(CWD, draft, CWD, path, RenameFlags::NOREPLACE)?),
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn racing_first_users_get_one_private_secret() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("ringfold/secret");
        let secrets: Vec<_> = std::thread::scope(|scope| {
            let users: Vec<_> = (0..16).map(|_| scope.spawn(|| personal(&path).unwrap())).collect();
            users.into_iter().map(|user| user.join().unwrap()).collect()
        });
        assert!(secrets.iter().all(|secret| *secret == secrets[0]));
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);

        fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(personal(&path).unwrap_err().to_string().contains("chmod 600"));
    }
}
