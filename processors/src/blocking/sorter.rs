//! A stable external merge sort: sorted runs go to one spill file, and are merged as they are read.

use std::{
    cmp::Ordering,
    collections::{BinaryHeap, binary_heap::PeekMut},
    ops::Range,
};

use pipeline_api::{Result, Workspace};

use super::{
    records::{Arena, Entry, Record},
    tape::{BUFFER, Reader, Tape},
};

/// Smaller reads would cost more than another pass.
const SMALLEST_READ: usize = 16 << 10;
/// The share of its memory that a sorter still uses once it has spilled and is being read.
const MERGE_SHARE: usize = 4;

pub(super) struct Sorter {
    workspace: Workspace,
    memory: usize,
    arena: Arena,
    tape: Tape,
    runs: Vec<Range<u64>>,
    largest_record: usize,
}

impl Sorter {
    pub(super) fn new(workspace: &Workspace, memory: usize) -> Self {
        Self {
            workspace: workspace.clone(),
            memory,
            arena: Arena::default(),
            tape: Tape::new(workspace, BUFFER),
            runs: Vec::new(),
            largest_record: 0,
        }
    }

    #[inline]
    pub(super) fn push(&mut self, record: Record<'_>) -> Result<()> {
        self.largest_record = self.largest_record.max(record.size());
        self.arena.push(record);
        if self.arena.memory() > self.memory { self.spill() } else { Ok(()) }
    }

    pub(super) fn has_spilled(&self) -> bool {
        !self.runs.is_empty()
    }

    fn spill(&mut self) -> Result<()> {
        if !self.arena.is_empty() {
            let start = self.tape.flush()?;
            for entries in self.arena.sorted().chunks(32) {
                // Looked up together, so that their cache misses overlap.
                let records: Vec<Record<'_>> = entries.iter().map(|entry| self.arena.get(*entry)).collect();
                records.into_iter().try_for_each(|record| self.tape.push(record))?;
            }
            self.runs.push(start..self.tape.flush()?);
            self.arena.clear();
        }
        Ok(())
    }

    /// Spills all that it holds, to leave the memory to another.
    pub(super) fn vacate(&mut self) -> Result<()> {
        self.spill().map(|()| self.arena = Arena::default())
    }

    /// For one that has not spilled.
    pub(super) fn into_arena(self) -> Arena {
        self.arena
    }

    pub(super) fn finish(mut self) -> Result<Sorted> {
        if !self.has_spilled() {
            return Ok(Sorted::Held(self.arena.sorted().into_iter(), self.arena));
        }
        self.vacate()?;
        let most_runs = (self.memory / MERGE_SHARE / self.largest_record.max(SMALLEST_READ)).max(2);
        while self.runs.len() > most_runs {
            let (mut tape, mut longer) = (Tape::new(&self.workspace, BUFFER), Vec::new());
            for runs in self.runs.chunks(most_runs) {
                let start = tape.flush()?;
                self.merge(runs)?.for_each(|record| tape.push(record))?;
                longer.push(start..tape.flush()?);
            }
            (self.tape, self.runs) = (tape, longer);
        }
        self.merge(&self.runs)
    }

    fn merge(&self, runs: &[Range<u64>]) -> Result<Sorted> {
        let step = (self.memory / MERGE_SHARE / runs.len()).min(BUFFER);
        let run = |(number, range): (usize, &Range<u64>)| {
            let reader = Box::new(self.tape.read(range.clone(), step)?);
            Ok(Run { prefix: reader.current().map_or(0, |record| record.prefix(0)), number, reader })
        };
        runs.iter().enumerate().map(run).collect::<Result<_>>().map(Sorted::Merged)
    }
}

/// A run that has records left. The greatest is the one whose record comes first.
pub(super) struct Run {
    prefix: u128,
    number: usize,
    reader: Box<Reader>,
}

impl Ord for Run {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |run: &'_ Self| run.reader.current().map(|record| record.key.len()).unwrap_or(0);
        let whole_keys = || match key(self) {
            0..=16 => Ordering::Equal,
            _ => (other.reader.current().map(|record| record.key))
                .cmp(&self.reader.current().map(|record| record.key)),
        };
        other.prefix.cmp(&self.prefix).then_with(whole_keys).then(other.number.cmp(&self.number))
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run {}

pub(super) enum Sorted {
    Held(std::vec::IntoIter<Entry>, Arena),
    Merged(BinaryHeap<Run>),
}

impl Sorted {
    #[inline]
    pub(super) fn current(&self) -> Option<Record<'_>> {
        match self {
            Self::Held(entries, arena) => Some(arena.get(*entries.as_slice().first()?)),
            Self::Merged(runs) => runs.peek()?.reader.current(),
        }
    }

    #[inline]
    pub(super) fn advance(&mut self) -> Result<()> {
        match self {
            Self::Held(entries, _) => _ = entries.next(),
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

    pub(super) fn for_each(mut self, mut visit: impl FnMut(Record<'_>) -> Result<()>) -> Result<()> {
        while let Some(record) = self.current() {
            visit(record)?;
            self.advance()?;
        }
        Ok(())
    }
}
