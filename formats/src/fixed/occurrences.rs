//! Tables whose length differs by record, as under `OCCURS DEPENDING ON`. A layout has room for every occurrence.

use std::ops::Range;

use pipeline_data::{Fault, Value};

use super::layout::{Field, RecordType};

/// One occurrence of such a table.
pub(super) struct Occurrence {
    pub bytes: Range<usize>,
    /// The index of the field that says how many occurrences a record has.
    pub counter: usize,
    /// From 0.
    pub index: usize,
    pub most: usize,
}

/// The parts of a layout that one record lacks.
#[derive(Default)]
pub(super) struct Gaps {
    /// In order, each with the size of all the gaps up to its end.
    gaps: Vec<(Range<usize>, usize)>,
    /// What follows a gap has moved up into it.
    are_closed: bool,
}

impl Gaps {
    /// `value_at` reads a field that starts at the given place in the record.
    pub(super) fn find<'a>(
        own: &RecordType,
        are_closed: bool,
        value_at: impl Fn(&Field, usize) -> Result<Value<'a>, Fault>,
    ) -> Result<Self, Fault> {
        let mut found = Self { gaps: Vec::new(), are_closed };
        for Occurrence { bytes, counter, index, most } in &own.occurrences {
            if found.place_of(bytes.start).is_none() {
                continue;
            }
            let counter = &own.fields[*counter];
            let count =
                match found.place_of(counter.start).map(|start| value_at(counter, start)).transpose()? {
                    Some(Value::Long(count)) => usize::try_from(count).ok().filter(|count| count <= most),
                    _ => None,
                };
            let fault = || Fault::new("fixed", format!("`{}` is no count from 0 to {most}", counter.name));
            if count.ok_or_else(fault)? <= *index {
                found.gaps.push((bytes.clone(), found.size() + bytes.len()));
            }
        }
        Ok(found)
    }

    pub(super) fn size(&self) -> usize {
        self.gaps.last().map_or(0, |(_, total)| *total)
    }

    /// Where the record has what starts at this place of the layout. `None` if it lacks that.
    pub(super) fn place_of(&self, start: usize) -> Option<usize> {
        match self.gaps[..self.gaps.partition_point(|(gap, _)| gap.start <= start)].last() {
            Some((gap, _)) if gap.contains(&start) => None,
            Some((_, total)) if self.are_closed => Some(start - total),
            _ => Some(start),
        }
    }
}

impl RecordType {
    /// Whether some field lies elsewhere if the occurrences that a record lacks take no room.
    pub(super) fn has_movable_fields(&self) -> bool {
        self.occurrences.iter().any(|first| {
            let end = first.bytes.start + (first.most - first.index) * first.bytes.len();
            self.fields.last().is_some_and(|last| last.start >= end)
        })
    }
}
