//! Records that may outgrow the memory, and a way to bring those with equal keys together.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use tempfile::SpooledTempFile;

const BUFFER_BYTES: usize = 1 << 16;
/// A group is at most this large, unless its records share their keys.
const GROUP_BYTES: u64 = 8 << 20;
/// A log is divided into at most two to the power of this many logs at once.
const SPLIT_BITS: u32 = 6;

/// A list of byte strings. Beyond a small size it is in a temporary file, which has no name, and so no other reader.
pub struct RecordLog {
    file: BufWriter<SpooledTempFile>,
    bytes: u64,
}

impl Default for RecordLog {
    fn default() -> Self {
        let folder = std::env::var_os("PIPELINE_SPILL_DIR").filter(|folder| !folder.is_empty());
        let file = SpooledTempFile::new_in(BUFFER_BYTES, folder.map_or_else(std::env::temp_dir, Into::into));
        Self { file: BufWriter::with_capacity(BUFFER_BYTES, file), bytes: 0 }
    }
}

impl RecordLog {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds one record, which is the parts one after another.
    pub fn push(&mut self, parts: &[&[u8]]) -> io::Result<()> {
        let length =
            u32::try_from(parts.iter().map(|part| part.len()).sum::<usize>()).map_err(io::Error::other)?;
        self.bytes += 4 + u64::from(length);
        self.file.write_all(&length.to_le_bytes())?;
        parts.iter().try_for_each(|part| self.file.write_all(part))
    }

    /// Visits the records in the order in which they were added. More may be added afterwards.
    pub fn for_each(&mut self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        self.file.rewind()?;
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, self.file.get_mut());
        let (mut left, mut length, mut record) = (self.bytes, [0; 4], Vec::new());
        while left > 0 {
            reader.read_exact(&mut length)?;
            record.resize(u32::from_le_bytes(length) as usize, 0);
            reader.read_exact(&mut record)?;
            left -= 4 + record.len() as u64;
            visit(&record)?;
        }
        Ok(())
    }

    /// Divides the records into groups that are small enough to be indexed in memory. Records with the same `hash` are in
    /// one group, and keep their order.
    pub fn in_groups(
        self,
        hash: &dyn Fn(&[u8]) -> u64,
        visit: &mut dyn FnMut(Self) -> io::Result<()>,
    ) -> io::Result<()> {
        self.divide(0, hash, visit)
    }

    fn divide(
        mut self,
        used_bits: u32,
        hash: &dyn Fn(&[u8]) -> u64,
        visit: &mut dyn FnMut(Self) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.bytes <= GROUP_BYTES {
            return visit(self);
        }
        let bits = ((self.bytes / GROUP_BYTES).ilog2() + 2).min(SPLIT_BITS);
        let mut parts: Vec<Self> = (0..1 << bits).map(|_| Self::default()).collect();
        self.for_each(|record| {
            parts[hash(record).rotate_right(used_bits) as usize % (1 << bits)].push(&[record])
        })?;
        let whole = self.bytes;
        drop(self);
        // A part that is the whole has only records with one hash.
        parts.into_iter().try_for_each(|part| {
            if part.bytes == whole { visit(part) } else { part.divide(used_bits + bits, hash, visit) }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_log_is_divided_into_small_groups_that_keep_each_key_in_order() {
        let (mut log, padding) = (RecordLog::default(), [0; 1000]);
        (0..30_000u64).for_each(|number| log.push(&[&number.to_le_bytes(), &padding]).unwrap());
        let number = |record: &[u8]| u64::from_le_bytes(*record.first_chunk().unwrap());
        let mut by_key = vec![Vec::new(); 100];
        let mut visit = |mut group: RecordLog| {
            assert!(group.bytes() <= GROUP_BYTES);
            let mut own = vec![Vec::new(); 100];
            group.for_each(|record| {
                own[number(record) as usize % 100].push(number(record));
                Ok(())
            })?;
            by_key.iter_mut().zip(own).filter(|(_, own)| !own.is_empty()).for_each(|(all, own)| *all = own);
            Ok(())
        };
        log.in_groups(&|record| number(record) % 100, &mut visit).unwrap();
        for (key, numbers) in by_key.into_iter().enumerate() {
            assert_eq!(numbers, (key as u64..30_000).step_by(100).collect::<Vec<_>>());
        }
    }
}
