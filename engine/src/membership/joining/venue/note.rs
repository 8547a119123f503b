//! How rank 0 names its host when mpirun runs on another: in a file beside the user's secret.
//!
//! A job with no settings needs a shared home for that secret anyway. The note's first line is the
//! writer's host name, and the rest are ways to reach it.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::membership::host::host_name;
use crate::settings::{JobId, personal_folder};
use crate::{Error, Result};

const PREFIX: &str = "job-";
/// Added by a reader on another host.
const RECEIPT: &str = "(read)\n";
const BYTES_MAX: u64 = 64 * 1024;
/// A note outlives its job only if rank 0 was killed in `init`. It is removed at this age.
const AGE_MAX: Duration = Duration::from_secs(7 * 86_400);
/// How long a home on this host's own disk gets to prove that it is shared all the same.
const DOUBT: Duration = Duration::from_secs(20);
/// The magic numbers of ext2 to ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0x2fc1_2fc1, 0xf2f5_2010, 0x0102_1994, 0x794c_7630];

/// The file is removed when this is dropped.
pub(super) struct Note {
    path: PathBuf,
}

impl Note {
    /// Fails if other hosts are unlikely ever to see it. They could only wait, as for a late rank 0.
    pub(super) fn post(
        job: JobId,
        names: impl Iterator<Item = String>,
        deadline: Instant,
    ) -> Result<Self> {
        let text: String = [host_name()].into_iter().chain(names).map(|it| it + "\n").collect();
        let posted = personal_folder().and_then(|folder| {
            let note = Self::write(&folder, job, &text)?;
            if is_local(&folder) {
                note.wait_for_receipt(deadline.min(Instant::now() + DOUBT))?;
            }
            Ok(note)
        });
        posted.map_err(|error| {
            let setting = format!("RINGFOLD_COORDINATOR={}:PORT", host_name());
            Error::invalid(format!(
                "mpirun does not tell the other ranks where rank 0 is, and a note in \
                 ~/.config/ringfold did not reach them: {error}; with a free PORT, pass \
                 `-x {setting}` to Open MPI or `-genv {setting}` to MPICH or Intel MPI"
            ))
        })
    }

    fn write(folder: &Path, job: JobId, text: &str) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        remove_old(folder);
        let note = Self { path: path(folder, job) };
        let draft = Self { path: note.path.with_extension(ringfold_transport::random_name()?) };
        let mut options = File::options();
        options.write(true).create_new(true).mode(0o600);
        options.open(&draft.path)?.write_all(text.as_bytes())?;
        fs::rename(&draft.path, &note.path)?;
        Ok(note)
    }

    fn wait_for_receipt(&self, deadline: Instant) -> io::Result<()> {
        while !fs::read_to_string(&self.path)?.ends_with(RECEIPT) {
            if Instant::now() >= deadline {
                return Err(io::Error::other("it is on a local disk, and no other host read it"));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}

impl Drop for Note {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// The ways to reach rank 0's host, if it has left a note.
pub(super) fn read(job: JobId) -> Option<Vec<String>> {
    let folder = personal_folder().ok()?;
    // Opening the folder makes NFS forget that the file was missing a moment ago.
    File::open(&folder).ok()?;
    let mut file = File::options().read(true).append(true).open(path(&folder, job)).ok()?;
    let mut text = String::new();
    (&file).take(BYTES_MAX).read_to_string(&mut text).ok()?;
    let (writer, names) = text.split_once('\n')?;
    if writer != host_name() && !text.ends_with(RECEIPT) {
        let _ = file.write_all(RECEIPT.as_bytes());
    }
    Some(names.replace(RECEIPT, "").lines().map(str::to_owned).collect())
}

fn path(folder: &Path, job: JobId) -> PathBuf {
    folder.join(format!("{PREFIX}{job}"))
}

fn is_local(folder: &Path) -> bool {
    rustix::fs::statfs(folder).is_ok_and(|it| LOCAL_FILE_SYSTEMS.contains(&(it.f_type as u32)))
}

fn remove_old(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_note = entry.file_name().to_string_lossy().strip_prefix(PREFIX).is_some_and(|id| {
            id.get(..32).is_some_and(|id| id.bytes().all(|it| it.is_ascii_hexdigit()))
        });
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if is_note && age() > Some(AGE_MAX) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
