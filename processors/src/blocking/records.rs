//! Records laid end to end in memory, each after the lengths of its key and its row.

pub(super) const HEADER: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub key: &'a [u8],
    pub row: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record at the start of the bytes, if it is there in whole.
    #[inline]
    pub(super) fn first_in(bytes: &'a [u8]) -> Option<Self> {
        let [key, row] = lengths(bytes)?;
        let (key, row) = bytes.get(HEADER..HEADER + key + row)?.split_at(key);
        Some(Self { key, row })
    }

    #[inline]
    pub(super) fn size(self) -> usize {
        HEADER + self.key.len() + self.row.len()
    }

    /// Arrow limits a batch's text to 2 GiB, so the lengths fit.
    #[inline]
    pub(super) fn write(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&(self.key.len() as u64 | (self.row.len() as u64) << 32).to_le_bytes());
        out.extend_from_slice(self.key);
        out.extend_from_slice(self.row);
    }

    /// Sixteen bytes of the key, as a number that sorts as they do.
    #[inline]
    pub(super) fn prefix(self, from: usize) -> u128 {
        let (rest, mut bytes) = (self.key.get(from..).unwrap_or_default(), [0; 16]);
        let length = rest.len().min(16);
        bytes[..length].copy_from_slice(&rest[..length]);
        u128::from_be_bytes(bytes)
    }
}

#[inline]
pub(super) fn lengths(bytes: &[u8]) -> Option<[usize; 2]> {
    let both = u64::from_le_bytes(*bytes.first_chunk()?);
    Some([both as u32 as usize, (both >> 32) as usize])
}

pub(super) fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || Record::first_in(bytes).inspect(|record| bytes = &bytes[record.size()..]))
}

/// Holds records in blocks, so that growing never copies them, and its size is known.
#[derive(Default)]
pub(super) struct Arena {
    blocks: Vec<Vec<u8>>,
    /// Emptied blocks, whose pages are mapped already.
    spare: Vec<Vec<u8>>,
    count: usize,
    bytes: usize,
}

const OFFSET_BITS: u32 = 18;
const BLOCK: usize = 1 << OFFSET_BITS;
/// An [`Entry`] has this many bits for a block and an offset, and the others for the start of a key.
const ADDRESS_BITS: u32 = 40;
const PREFIX_BYTES: usize = 11;
/// Keys that agree for longer are compared in whole.
const DEEPEST_PREFIX: usize = 4 * PREFIX_BYTES;
/// A record's entry, and its share of a hash table.
const OVERHEAD: usize = 32;

/// Where a record is. Addresses rise with arrival, so sorting entries is stable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry(u128);

impl Entry {
    fn new(record: Record<'_>, depth: usize, address: usize) -> Self {
        Self(record.prefix(depth) >> ADDRESS_BITS << ADDRESS_BITS | address as u128)
    }

    fn address(self) -> usize {
        (self.0 & ((1 << ADDRESS_BITS) - 1)) as usize
    }
}

impl Arena {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn memory(&self) -> usize {
        self.bytes + self.count * OVERHEAD
    }

    #[inline]
    pub(super) fn push(&mut self, record: Record<'_>) {
        let size = record.size();
        (self.count, self.bytes) = (self.count + 1, self.bytes + size);
        match self.blocks.last_mut() {
            Some(block) if block.len() + size <= BLOCK => record.write(block),
            full => {
                self.bytes += full.map_or(0, |block| block.capacity() - block.len());
                let mut block = self.spare.pop().filter(|_| size <= BLOCK).unwrap_or_default();
                if size > BLOCK {
                    self.spare.clear();
                }
                block.reserve_exact(size.max(BLOCK));
                record.write(&mut block);
                self.blocks.push(block);
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.spare.extend(self.blocks.drain(..).filter(|block| block.len() <= BLOCK));
        self.spare.iter_mut().for_each(Vec::clear);
        (self.count, self.bytes) = (0, 0);
    }

    #[inline]
    pub(super) fn get(&self, entry: Entry) -> Record<'_> {
        let bytes = &self.blocks[entry.address() >> OFFSET_BITS][entry.address() % BLOCK..];
        Record::first_in(bytes).unwrap_or(Record { key: &[], row: &[] })
    }

    /// By key, and with equal keys in the order of their arrival.
    pub(super) fn sorted(&self) -> Vec<Entry> {
        let mut entries = Vec::with_capacity(self.count);
        for (number, block) in self.blocks.iter().enumerate() {
            let mut address = number << OFFSET_BITS;
            for record in records(block) {
                entries.push(Entry::new(record, 0, address));
                address += record.size();
            }
        }
        self.sort(&mut entries, PREFIX_BYTES);
        entries
    }

    /// The entries hold their keys' bytes up to `depth`. Those that tie are given the next ones.
    fn sort(&self, entries: &mut [Entry], depth: usize) {
        entries.sort_unstable();
        for tie in entries.chunk_by_mut(|a, b| a.0 >> ADDRESS_BITS == b.0 >> ADDRESS_BITS) {
            // No key is the start of another, so if one has ended, all have.
            if tie.len() == 1 || self.get(tie[0]).key.len() <= depth {
                continue;
            }
            if depth >= DEEPEST_PREFIX {
                tie.sort_unstable_by_key(|entry| (self.get(*entry).key, *entry));
                continue;
            }
            tie.iter_mut().for_each(|entry| *entry = Entry::new(self.get(*entry), depth, entry.address()));
            self.sort(tie, depth + PREFIX_BYTES);
        }
    }
}
