//! A file that passes through a pipeline untouched, as one record.

use std::{
    fmt,
    fs::File,
    hash::Hasher,
    io::{self, BufRead, BufReader, Seek, Write},
};

use parking_lot::Mutex;
use twox_hash::XxHash3_64;

/// The bytes stay on a disk, and the record's [`crate::Source`] refers to them.
pub struct WholeFile {
    file: Mutex<File>,
    pub size: u64,
    pub hash: u64,
}

/// Returns how many bytes there were, and their hash.
pub fn copy_hashing(bytes: impl io::Read, out: &mut dyn Write) -> io::Result<(u64, u64)> {
    let (mut bytes, mut hasher, mut size) = (BufReader::with_capacity(1 << 20, bytes), XxHash3_64::new(), 0);
    while let piece @ [_, ..] = bytes.fill_buf()? {
        out.write_all(piece)?;
        hasher.write(piece);
        let count = piece.len();
        bytes.consume(count);
        size += count as u64;
    }
    Ok((size, hasher.finish()))
}

impl WholeFile {
    /// The record's field that says what the file is to be called.
    pub const NAME_FIELD: &str = "name";
    /// The attribute by which an origin tells the decoder that name.
    pub const NAME_ATTRIBUTE: &str = "relative_path";

    pub fn new(file: File) -> io::Result<Self> {
        let (size, hash) = copy_hashing(&file, &mut io::sink())?;
        Ok(Self { file: Mutex::new(file), size, hash })
    }

    /// Fails if the file has changed since it was opened.
    pub fn copy_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut file = self.file.lock();
        file.rewind()?;
        if copy_hashing(&*file, out)? != (self.size, self.hash) {
            return Err(io::Error::other("the source changed while it was being read"));
        }
        Ok(())
    }
}

impl PartialEq for WholeFile {
    fn eq(&self, other: &Self) -> bool {
        (self.size, self.hash) == (other.size, other.hash)
    }
}

impl fmt::Debug for WholeFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.size)
    }
}
