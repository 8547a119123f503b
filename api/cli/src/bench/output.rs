//! The file that `--plot` or `--save` names. It stays as it is until a run has succeeded.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use rustix::fs::{Access, FallocateFlags, access, fallocate};
use rustix::io::Errno;

use super::{Failed, fail, refuse};

pub(super) const PLOT: Output = Output("the plot");
pub(super) const TUNING: Output = Output("the tuning");

/// What a file is to hold.
pub(super) struct Output(&'static str);

impl Output {
    /// Refuses a path that [`Self::save`] could not write.
    pub(super) fn check(&self, path: &Path) -> Result<(), Failed> {
        probe(path).map_err(|error| refuse(self.cannot(path, error)))
    }

    pub(super) fn save(&self, path: &Path, text: &str) -> Result<(), Failed> {
        overwrite(path, text).map_err(|error| fail(self.cannot(path, error)))
    }

    fn cannot(&self, path: &Path, error: io::Error) -> String {
        format!("cannot write {} to {}: {error}", self.0, path.display())
    }
}

fn probe(path: &Path) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() => Err(Errno::ISDIR.into()),
        // Opening and closing a pipe would send its reader away.
        Ok(_) => Ok(access(path, Access::WRITE_OK)?),
        // The path may be a link to a file that is yet to be made.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            open(path).and_then(|_| fs::remove_file(fs::canonicalize(path)?))
        }
        Err(error) => Err(error),
    }
}

/// In place, so that links, devices and the file's owner are all respected.
fn overwrite(path: &Path, text: &str) -> io::Result<()> {
    let (mut file, bytes) = (open(path)?, text.len() as u64);
    if !file.metadata()?.is_file() {
        return file.write_all(text.as_bytes());
    }
    // A full disk must not cost the old file. Not every file system can reserve room.
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT)) =
        fallocate(&file, FallocateFlags::KEEP_SIZE, 0, bytes)
    {
        return Err(full.into());
    }
    file.write_all(text.as_bytes())?;
    file.set_len(bytes)
}

fn open(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(false).open(path)
}
