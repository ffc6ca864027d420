//! Defines [`WritableFile`], the proof that a drive was opened in order to be changed.

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

/// A descriptor that was opened for reading and writing. A read-only descriptor cannot be turned
/// into one, so a function that takes this type cannot be called for a read-only drive.
#[derive(Debug, Clone)]
pub(crate) struct WritableFile(Arc<File>);

impl WritableFile {
    /// Opens `path` with these extra `flags` of `open(2)`. A file that the flags create is private
    /// to its owner.
    pub fn open(path: &Path, flags: libc::c_int) -> io::Result<Self> {
        let file =
            File::options().read(true).write(true).custom_flags(flags).mode(0o600).open(path)?;
        Ok(Self(Arc::new(file)))
    }
}

impl Deref for WritableFile {
    type Target = Arc<File>;

    fn deref(&self) -> &Arc<File> {
        &self.0
    }
}
