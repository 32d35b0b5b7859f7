//! Files that only Segue's own user may read, since they hold statements, addresses or keys.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Makes every file and folder that this process creates private, SQLite's among them.
pub fn create_all_private() {
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o077));
}

/// Makes a file private if everybody can read it, and says whether it did. One that its owner has shared with a
/// group alone stays as it is.
pub fn hide_from_others(file: &File) -> io::Result<bool> {
    let about = file.metadata()?;
    let is_public = about.is_file() && about.permissions().mode() & 0o007 != 0;
    if is_public {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok(is_public)
}

/// Replaces a file whole, so that a crash leaves either the old one or the new.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
