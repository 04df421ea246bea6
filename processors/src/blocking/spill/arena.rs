//! The records that a sorter holds in memory, and the sort that orders them.

use super::record::{PackedRecord, records};

/// Holds records in fixed-size blocks, so that growing never copies a record and the memory in use is known.
#[derive(Default)]
pub(crate) struct Arena {
    blocks: Vec<Vec<u8>>,
    /// Emptied blocks, kept for reuse because their pages are mapped already.
    spare: Vec<Vec<u8>>,
    count: usize,
    bytes: usize,
}

const OFFSET_BITS: u32 = 18;
const BLOCK_BYTES: usize = 1 << OFFSET_BITS;
/// A [`SortEntry`] has this many bits for a record's block and offset. Its other bits hold a prefix of the record's
/// key.
const ADDRESS_BITS: u32 = 40;
const PREFIX_BYTES: usize = 11;
/// Keys that agree in more bytes than this are compared in full.
const MAX_PREFIX_DEPTH: usize = 4 * PREFIX_BYTES;
/// The estimated bytes for a record's sort entry, and for its part of a join's hash table.
const RECORD_OVERHEAD: usize = 32;

/// A key prefix and a record's address. Addresses increase in order of arrival, so sorting the entries is stable.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SortEntry(u128);

impl SortEntry {
    fn new(record: PackedRecord<'_>, depth: usize, address: usize) -> Self {
        Self(record.prefix(depth) >> ADDRESS_BITS << ADDRESS_BITS | address as u128)
    }

    fn address(self) -> usize {
        (self.0 & ((1 << ADDRESS_BITS) - 1)) as usize
    }
}

impl Arena {
    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(crate) fn memory(&self) -> usize {
        self.bytes + self.count * RECORD_OVERHEAD
    }

    #[inline]
    pub(crate) fn push(&mut self, record: PackedRecord<'_>) {
        let size = record.size();
        self.count += 1;
        self.bytes += size;
        match self.blocks.last_mut() {
            Some(block) if block.len() + size <= BLOCK_BYTES => record.write(block),
            full => {
                self.bytes += full.map_or(0, |block| block.capacity() - block.len());
                let mut block = if size <= BLOCK_BYTES {
                    self.spare.pop().unwrap_or_default()
                } else {
                    // An oversized record gets a block of its own. The spare blocks are freed to make room for it.
                    self.spare.clear();
                    Vec::new()
                };
                block.reserve_exact(size.max(BLOCK_BYTES));
                record.write(&mut block);
                self.blocks.push(block);
            }
        }
    }

    pub(crate) fn clear(&mut self) {
        self.spare.extend(self.blocks.drain(..).filter(|block| block.len() <= BLOCK_BYTES));
        self.spare.iter_mut().for_each(Vec::clear);
        (self.count, self.bytes) = (0, 0);
    }

    #[inline]
    pub(crate) fn get(&self, entry: SortEntry) -> PackedRecord<'_> {
        let bytes = &self.blocks[entry.address() >> OFFSET_BITS][entry.address() % BLOCK_BYTES..];
        PackedRecord::first_in(bytes).unwrap_or(PackedRecord { key: &[], row: &[] })
    }

    /// The entries of all the records, sorted by key. Records with equal keys stay in their order of arrival.
    pub(crate) fn sorted(&self) -> Vec<SortEntry> {
        let mut entries = Vec::with_capacity(self.count);
        for (number, block) in self.blocks.iter().enumerate() {
            let mut address = number << OFFSET_BITS;
            for record in records(block) {
                entries.push(SortEntry::new(record, 0, address));
                address += record.size();
            }
        }
        self.sort(&mut entries, PREFIX_BYTES);
        entries
    }

    /// Sorts entries whose prefixes end at byte `depth` of their keys. Entries that tie get the next bytes as their
    /// prefixes, and are sorted again.
    fn sort(&self, entries: &mut [SortEntry], depth: usize) {
        entries.sort_unstable();
        for tie in entries.chunk_by_mut(|a, b| a.0 >> ADDRESS_BITS == b.0 >> ADDRESS_BITS) {
            // No key is a prefix of another, so if one of the tied keys has ended, they are all equal.
            if tie.len() == 1 || self.get(tie[0]).key.len() <= depth {
                continue;
            }
            if depth >= MAX_PREFIX_DEPTH {
                tie.sort_unstable_by_key(|entry| (self.get(*entry).key, *entry));
                continue;
            }
            tie.iter_mut()
                .for_each(|entry| *entry = SortEntry::new(self.get(*entry), depth, entry.address()));
            self.sort(tie, depth + PREFIX_BYTES);
        }
    }
}
