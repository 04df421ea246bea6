//! Records laid end to end, in memory or in a file. Each has a header with the lengths of its key and its row.

pub(crate) const HEADER_BYTES: usize = 8;

/// A sort key and a packed row.
#[derive(Clone, Copy)]
pub(crate) struct PackedRecord<'a> {
    pub key: &'a [u8],
    pub row: &'a [u8],
}

impl<'a> PackedRecord<'a> {
    /// The record at the start of the bytes. `None` if the bytes end before the record does.
    #[inline]
    pub(crate) fn first_in(bytes: &'a [u8]) -> Option<Self> {
        let [key, row] = lengths(bytes)?;
        let (key, row) = bytes.get(HEADER_BYTES..HEADER_BYTES + key + row)?.split_at(key);
        Some(Self { key, row })
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        HEADER_BYTES + self.key.len() + self.row.len()
    }

    /// Arrow limits a batch's text to 2 GiB, so each length fits 32 bits.
    #[inline]
    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.key.len() as u64 | (self.row.len() as u64) << 32).to_le_bytes());
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.row);
    }

    /// Sixteen bytes of the key, starting at `from` and padded with zeros, as a number that sorts as those bytes do.
    #[inline]
    pub(crate) fn prefix(self, from: usize) -> u128 {
        let (rest, mut bytes) = (self.key.get(from..).unwrap_or_default(), [0; 16]);
        let length = rest.len().min(16);
        bytes[..length].copy_from_slice(&rest[..length]);
        u128::from_be_bytes(bytes)
    }
}

/// The lengths of the key and the row, from the header at the start of the bytes.
#[inline]
pub(crate) fn lengths(bytes: &[u8]) -> Option<[usize; 2]> {
    let both = u64::from_le_bytes(*bytes.first_chunk()?);
    Some([both as u32 as usize, (both >> 32) as usize])
}

pub(crate) fn records(mut bytes: &[u8]) -> impl Iterator<Item = PackedRecord<'_>> {
    std::iter::from_fn(move || {
        PackedRecord::first_in(bytes).inspect(|record| bytes = &bytes[record.size()..])
    })
}
