//! Zip and tar files, which hold other files as their members.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    sync::Arc,
    time::SystemTime,
};

use flate2::{CrcReader, read::DeflateDecoder};
use parking_lot::Mutex;
use pipeline_api::{FileInfo, Result, RunError, read_error, temporary_copy};
use zip::{CompressionMethod, ZipArchive};

use crate::compression::decompress;

const TAR_ENDINGS: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".tar.zst"];
const TAR_BLOCK: u64 = 512;

/// Whether a file of this name is a zip or a tar file.
pub fn is_container(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.ends_with(".zip") || TAR_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

pub struct Member {
    /// Its path in the container, with `/` between the names.
    pub name: String,
    pub size: u64,
    /// Why it cannot be read, as the rest of a sentence about it.
    pub obstacle: Option<&'static str>,
    start: u64,
    stored_size: u64,
    is_deflated: bool,
    checksum: Option<u32>,
}

/// An open container. Its members can be read in any order, and several at once.
pub struct Container {
    /// In order of name. Folders are left out.
    pub members: Vec<Member>,
    /// The bytes that it takes on a disk.
    pub size: u64,
    shared: Arc<SharedFile>,
}

struct SharedFile {
    file: Mutex<File>,
    info: FileInfo,
    /// The file may be the user's own, and so may change.
    stamp: (u64, Option<SystemTime>),
}

fn stamp_of(file: &File) -> io::Result<(u64, Option<SystemTime>)> {
    file.metadata().map(|metadata| (metadata.len(), metadata.modified().ok()))
}

/// A member's name without what Windows and `tar .` put into it.
fn plain_name(name: &str) -> String {
    name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/")
}

fn zip_members(file: &File) -> io::Result<Vec<Member>> {
    let mut zip = ZipArchive::new(BufReader::new(file))?;
    if zip.has_duplicate_names() || zip.has_overlapping_entries()? {
        return Err(io::Error::other("two of its members have the same name, or the same bytes"));
    }
    let mut members = Vec::new();
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index)?;
        let is_deflated = entry.compression() == CompressionMethod::Deflated;
        let obstacle = match () {
            () if entry.is_dir() => continue,
            () if entry.is_symlink() => Some("is a link"),
            () if entry.encrypted() => Some("is encrypted"),
            () if is_deflated || entry.compression() == CompressionMethod::Stored => None,
            () => Some("is compressed by another method than Deflate"),
        };
        members.push(Member {
            name: plain_name(&entry.name()?),
            size: entry.size(),
            obstacle,
            start: entry.data_start().ok_or(io::ErrorKind::InvalidData)?,
            stored_size: entry.compressed_size(),
            is_deflated,
            checksum: Some(entry.crc32()),
        });
    }
    Ok(members)
}

fn tar_members(file: &File) -> io::Result<Vec<Member>> {
    let (mut tar, mut members, mut end) = (tar::Archive::new(file), Vec::new(), 0);
    for entry in tar.entries_with_seek()? {
        // The library's message would quote the bytes that it took for a header.
        let entry = entry.map_err(|_| io::Error::other("it is damaged, or is no tar file"))?;
        let (kind, start, size) = (entry.header().entry_type(), entry.raw_file_position(), entry.size());
        end = start.saturating_add(if kind.is_gnu_sparse() { 0 } else { size });
        if !kind.is_dir() && !kind.is_pax_global_extensions() {
            let name = plain_name(&String::from_utf8_lossy(&entry.path_bytes()));
            let is_ordinary = kind.is_file() && !name.contains("GNUSparseFile.");
            let obstacle = (!is_ordinary).then_some("is a link, or is otherwise no ordinary file");
            members.push(Member {
                name,
                size,
                obstacle,
                start,
                stored_size: size,
                is_deflated: false,
                checksum: None,
            });
        }
    }
    // A file that is cut off between two members differs from a whole one only by the empty block at its end.
    if file.metadata()?.len() < end.div_ceil(TAR_BLOCK).saturating_add(1).saturating_mul(TAR_BLOCK) {
        return Err(io::Error::other("it is cut off"));
    }
    Ok(members)
}

impl Container {
    /// `file` has the bytes of `info`. A compressed tar file is unpacked into a temporary one.
    pub fn open(mut file: File, info: &FileInfo) -> Result<Self> {
        let failed = |error| read_error(info.location.as_str(), error);
        let is_zip = info.location.file_name().to_ascii_lowercase().ends_with(".zip");
        let mut magic = Vec::new();
        (&file).take(4).read_to_end(&mut magic).and_then(|_| file.rewind()).map_err(failed)?;
        if !is_zip && matches!(magic[..], [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd]) {
            file = temporary_copy(&mut decompress(&magic, Box::new(file)).map_err(failed)?, &info.location)?;
        }
        let stamp = stamp_of(&file).map_err(failed)?;
        let mut members = if is_zip { zip_members(&file) } else { tar_members(&file) }.map_err(failed)?;
        members.sort_by(|left, right| left.name.cmp(&right.name));
        for index in 0..members.len() {
            if members[index].name.split('/').any(|part| part == "..") {
                members[index].obstacle = Some("has a path that leads out of its folder");
            } else if members.get(index + 1).is_some_and(|next| next.name == members[index].name) {
                members[index].obstacle = Some("is there twice");
            }
        }
        Ok(Self {
            members,
            size: stamp.0,
            shared: Arc::new(SharedFile { file: Mutex::new(file), info: info.clone(), stamp }),
        })
    }

    /// Gives all of the member, or else an error.
    pub fn read(&self, name: &str) -> Result<Box<dyn Read + Send>> {
        let index = self.members.binary_search_by(|member| member.name.as_str().cmp(name));
        let member = &self.members[index.map_err(|_| RunError::internal("a listed member is missing"))?];
        let stored = Stored { shared: self.shared.clone(), position: member.start }.take(member.stored_size);
        let bytes: Box<dyn Read + Send> =
            if member.is_deflated { Box::new(DeflateDecoder::new(stored)) } else { Box::new(stored) };
        Ok(Box::new(Checked { bytes: CrcReader::new(bytes), left: member.size, checksum: member.checksum }))
    }
}

struct Stored {
    shared: Arc<SharedFile>,
    position: u64,
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.shared.file.lock();
        file.seek(SeekFrom::Start(self.position))?;
        let count = file.read(buffer)?;
        if stamp_of(&file)? != self.shared.stamp {
            return Err(io::Error::other(self.shared.info.changed_while_read()));
        }
        self.position += count as u64;
        Ok(count)
    }
}

/// Fails before it gives a member's last bytes, unless the member has its declared size and checksum.
struct Checked {
    bytes: CrcReader<Box<dyn Read + Send>>,
    left: u64,
    checksum: Option<u32>,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        let is_sound = match self.left.checked_sub(count as u64) {
            Some(0) => self.checksum.is_none_or(|checksum| checksum == self.bytes.crc().sum()),
            Some(_) => count > 0 || buffer.is_empty(),
            None => false,
        };
        self.left = self.left.saturating_sub(count as u64);
        if is_sound { Ok(count) } else { Err(io::Error::other("its size or its checksum is wrong")) }
    }
}
