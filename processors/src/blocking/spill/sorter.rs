//! A stable external merge sort: sorted runs go to one spill file, and are merged as they are read.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, binary_heap::PeekMut},
    ops::Range,
};

use pipeline_api::{Result, Workspace};

use super::{
    arena::{Arena, SortEntry},
    buffer::{MAX_IO_BYTES, SpillBuffer, SpillReader},
    record::PackedRecord,
};

/// The smallest read from a run. With more runs than the memory allows reads of this size, another merge pass is
/// cheaper.
const MIN_READ_BYTES: usize = 16 << 10;
/// While merging, a sorter uses its memory divided by this for its read buffers.
const MERGE_MEMORY_DIVISOR: usize = 4;

/// No key may be a prefix of another. An empty key is allowed, provided that no key starts with a zero byte.
pub(crate) struct ExternalSorter {
    workspace: Workspace,
    memory: usize,
    arena: Arena,
    spill_buffer: SpillBuffer,
    /// Where each sorted run lies in the spill file.
    runs: Vec<Range<u64>>,
    largest_record: usize,
}

impl ExternalSorter {
    pub(crate) fn new(workspace: &Workspace, memory: usize) -> Self {
        Self {
            workspace: workspace.clone(),
            memory,
            arena: Arena::default(),
            spill_buffer: SpillBuffer::new(workspace, MAX_IO_BYTES),
            runs: Vec::new(),
            largest_record: 0,
        }
    }

    #[inline]
    pub(crate) fn push(&mut self, record: PackedRecord<'_>) -> Result<()> {
        self.largest_record = self.largest_record.max(record.size());
        self.arena.push(record);
        if self.arena.memory() > self.memory { self.spill() } else { Ok(()) }
    }

    pub(crate) fn has_spilled(&self) -> bool {
        !self.runs.is_empty()
    }

    fn spill(&mut self) -> Result<()> {
        if !self.arena.is_empty() {
            let start = self.spill_buffer.flush()?;
            for entries in self.arena.sorted().chunks(32) {
                // The records are looked up in groups, so that their cache misses overlap.
                let records: Vec<PackedRecord<'_>> =
                    entries.iter().map(|entry| self.arena.get(*entry)).collect();
                records.into_iter().try_for_each(|record| self.spill_buffer.push(record))?;
            }
            self.runs.push(start..self.spill_buffer.flush()?);
            self.arena.clear();
        }
        Ok(())
    }

    /// Spills every record that is in memory, and frees that memory for another sorter.
    pub(crate) fn release_memory(&mut self) -> Result<()> {
        self.spill()?;
        self.arena = Arena::default();
        Ok(())
    }

    /// The records, unsorted. Call this only if the sorter has not spilled.
    pub(crate) fn into_arena(self) -> Arena {
        self.arena
    }

    /// Returns the records in key order. Records with equal keys stay in their order of arrival.
    pub(crate) fn finish(mut self) -> Result<SortedRecords> {
        if !self.has_spilled() {
            return Ok(SortedRecords::InMemory(self.arena.sorted().into_iter(), self.arena));
        }
        self.release_memory()?;
        let max_runs = (self.memory / MERGE_MEMORY_DIVISOR / self.largest_record.max(MIN_READ_BYTES)).max(2);
        while self.runs.len() > max_runs {
            let mut spill_buffer = SpillBuffer::new(&self.workspace, MAX_IO_BYTES);
            let mut longer = Vec::new();
            for runs in self.runs.chunks(max_runs) {
                let start = spill_buffer.flush()?;
                self.merge(runs)?.for_each(|record| spill_buffer.push(record))?;
                longer.push(start..spill_buffer.flush()?);
            }
            self.spill_buffer = spill_buffer;
            self.runs = longer;
        }
        self.merge(&self.runs)
    }

    fn merge(&self, runs: &[Range<u64>]) -> Result<SortedRecords> {
        let step = (self.memory / MERGE_MEMORY_DIVISOR / runs.len()).min(MAX_IO_BYTES);
        let run = |(number, range): (usize, &Range<u64>)| {
            let reader = Box::new(self.spill_buffer.read(range.clone(), step)?);
            Ok(RunCursor { prefix: reader.current().map_or(0, |record| record.prefix(0)), number, reader })
        };
        runs.iter().enumerate().map(run).collect::<Result<_>>().map(SortedRecords::Merged)
    }
}

/// A run that has records left. The order is reversed for the max-heap: the run whose record comes first is the
/// greatest.
pub(crate) struct RunCursor {
    /// The first 16 bytes of the current record's key.
    prefix: u128,
    /// Earlier runs have lower numbers and win ties, which keeps the merge stable.
    number: usize,
    reader: Box<SpillReader>,
}

impl Ord for RunCursor {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let whole_keys = || match self.reader.current().map_or(0, |record| record.key.len()) {
            0..=16 => Ordering::Equal,
            _ => (other.reader.current().map(|record| record.key))
                .cmp(&self.reader.current().map(|record| record.key)),
        };
        other.prefix.cmp(&self.prefix).then_with(whole_keys).then(other.number.cmp(&self.number))
    }
}

impl PartialOrd for RunCursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for RunCursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for RunCursor {}

/// A cursor over a sorter's records, in key order.
pub(crate) enum SortedRecords {
    InMemory(std::vec::IntoIter<SortEntry>, Arena),
    Merged(BinaryHeap<RunCursor>),
}

impl SortedRecords {
    #[inline]
    pub(crate) fn current(&self) -> Option<PackedRecord<'_>> {
        match self {
            Self::InMemory(entries, arena) => Some(arena.get(*entries.as_slice().first()?)),
            Self::Merged(runs) => runs.peek()?.reader.current(),
        }
    }

    #[inline]
    pub(crate) fn advance(&mut self) -> Result<()> {
        match self {
            Self::InMemory(entries, _) => _ = entries.next(),
            Self::Merged(runs) => {
                let Some(mut run) = runs.peek_mut() else { return Ok(()) };
                run.reader.advance()?;
                match run.reader.current() {
                    Some(record) => run.prefix = record.prefix(0),
                    None => _ = PeekMut::pop(run),
                }
            }
        }
        Ok(())
    }

    pub(crate) fn for_each(mut self, mut visit: impl FnMut(PackedRecord<'_>) -> Result<()>) -> Result<()> {
        while let Some(record) = self.current() {
            visit(record)?;
            self.advance()?;
        }
        Ok(())
    }
}
