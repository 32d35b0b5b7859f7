//! A list of byte strings: the first few in memory, and the rest in a file that nothing else can read.
//!
//! The file has no name, so it goes when the process does. Its key exists only in this process.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

use super::{Budget, Share};
use crate::link::random;

/// Most results are smaller than this, and never reach the disk.
const MOST_IN_MEMORY: usize = 256 << 10;
/// What is kept in memory about each item, here and by its owner.
const ITEM_COST: usize = 256;
/// The database may be on the same disk, so this much is left free, or a tenth of a small disk.
const LEAVE_FREE: u64 = 1 << 30;

pub struct Space {
    pub memory: Arc<Budget>,
    pub disk: Arc<Budget>,
    pub folder: PathBuf,
}

/// Why rows are not at hand.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotKept {
    #[error("limits.result_memory has no room for them")]
    Memory,
    #[error("limits.result_disk has no room for them")]
    Disk,
    #[error("they could not be kept in state_dir: {0}")]
    Io(io::ErrorKind),
    #[error("another instance served some of its pages, or this one has restarted")]
    Elsewhere,
}

impl From<io::Error> for NotKept {
    fn from(error: io::Error) -> Self {
        Self::Io(error.kind())
    }
}

pub struct Spool {
    space: Arc<Space>,
    items: Vec<Item>,
    memory: Share,
    file: Option<Box<SealedFile>>,
}

enum Item {
    InMemory(Bytes),
    OnDisk { offset: u64, size: usize },
}

struct SealedFile {
    file: File,
    key: LessSafeKey,
    /// It is as large as the file, which is only ever appended to.
    disk: Share,
}

impl Spool {
    pub fn new(space: &Arc<Space>) -> Self {
        Self { space: space.clone(), items: Vec::new(), memory: space.memory.empty_share(), file: None }
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// True if it has no file, and is to keep an item of this size in memory too.
    pub fn stays_in_memory(&self, size: usize) -> bool {
        self.file.is_none()
            && self.memory.bytes() + size <= MOST_IN_MEMORY
            && self.space.memory.is_half_free()
    }

    /// Returns the item's index. It blocks, unless `stays_in_memory` is true.
    pub fn push(&mut self, item: Bytes) -> Result<usize, NotKept> {
        let stays_in_memory = self.stays_in_memory(item.len());
        if !self.memory.grow(ITEM_COST + if stays_in_memory { item.len() } else { 0 }) {
            return Err(NotKept::Memory);
        }
        let item = match &mut self.file {
            _ if stays_in_memory => Item::InMemory(item),
            Some(file) => file.append(&item)?,
            None => self.file.insert(Box::new(SealedFile::create(&self.space)?)).append(&item)?,
        };
        self.items.push(item);
        Ok(self.items.len() - 1)
    }

    /// It blocks, if there is a file.
    pub fn get(&self, index: usize) -> Result<Bytes, NotKept> {
        match (self.items.get(index), &self.file) {
            (Some(Item::InMemory(item)), _) => Ok(item.clone()),
            (Some(Item::OnDisk { offset, size }), Some(file)) => Ok(file.read(*offset, *size)?),
            _ => Err(NotKept::Elsewhere),
        }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        // Closing a large file waits for the disk.
        if let (Some(file), Ok(runtime)) = (self.file.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(|| drop(file));
        }
    }
}

impl SealedFile {
    fn create(space: &Space) -> io::Result<Self> {
        let key = UnboundKey::new(&AES_256_GCM, &random::<32>()).expect("the key has the cipher's length");
        let file = tempfile::tempfile_in(&space.folder)?;
        Ok(Self { file, key: LessSafeKey::new(key), disk: space.disk.empty_share() })
    }

    fn append(&mut self, item: &[u8]) -> Result<Item, NotKept> {
        let (offset, size) = (self.disk.bytes() as u64, item.len() + AES_256_GCM.tag_len());
        if !self.disk.grow(size) {
            return Err(NotKept::Disk);
        }
        let disk = rustix::fs::fstatvfs(&self.file).map_err(io::Error::from)?;
        let (free, whole) = (disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize);
        if free < size as u64 + LEAVE_FREE.min(whole / 10) {
            return Err(NotKept::Io(io::ErrorKind::StorageFull));
        }
        let mut sealed = Vec::with_capacity(size);
        sealed.extend_from_slice(item);
        let sealing = self.key.seal_in_place_append_tag(nonce(offset), Aad::empty(), &mut sealed);
        sealing.map_err(|_| NotKept::Io(io::ErrorKind::FileTooLarge))?;
        self.file.write_all_at(&sealed, offset)?;
        Ok(Item::OnDisk { offset, size })
    }

    fn read(&self, offset: u64, size: usize) -> io::Result<Bytes> {
        let mut item = vec![0; size];
        self.file.read_exact_at(&mut item, offset)?;
        let opened = self.key.open_in_place(nonce(offset), Aad::empty(), &mut item);
        let size = opened.map_err(|_| io::ErrorKind::InvalidData)?.len();
        item.truncate(size);
        Ok(item.into())
    }
}

/// No offset is written twice.
fn nonce(offset: u64) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..8].copy_from_slice(&offset.to_le_bytes());
    Nonce::assume_unique_for_key(nonce)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_has_no_name_and_no_clear_text_and_a_change_to_it_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let space =
            Space { memory: Budget::new(1 << 20), disk: Budget::new(1 << 20), folder: folder.path().into() };
        let (space, item) = (Arc::new(space), Bytes::from("secret".repeat(60_000)));
        let mut spool = Spool::new(&space);
        assert_eq!([(); 3].map(|()| spool.push(item.clone())), [Ok(0), Ok(1), Err(NotKept::Disk)]);
        assert_eq!((spool.get(1), folder.path().read_dir().unwrap().count()), (Ok(item), 0));

        let (file, mut stored) = (&spool.file.as_ref().unwrap().file, vec![0; 720_000]);
        file.read_exact_at(&mut stored, 0).unwrap();
        assert_eq!(memchr::memmem::find(&stored, b"secret"), None);
        file.write_all_at(&[!stored[7]], 7).unwrap();
        assert_eq!(spool.get(0), Err(NotKept::Io(io::ErrorKind::InvalidData)));
        drop(spool);
        assert_eq!((space.memory.used(), space.disk.used()), (0, 0));
    }
}
