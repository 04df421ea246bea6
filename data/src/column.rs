//! One field of every record in a batch, and what is known of it.
//!
//! A column whose values share one Arrow type uses that type. Any other column (nested values, mixed types,
//! nanoseconds) is `LargeBinary` in the encoding of [`crate::variant`], so no value is ever changed to fit.

use std::{collections::BTreeSet, sync::Arc};

use arrow_array::{Array, ArrayRef, NullArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use crate::{Cells, ColumnBuilder, FieldPath, Notation, Tag, Value, column_type};

/// What an origin knows of a field that it has read.
#[derive(Debug, PartialEq)]
pub enum Declared {
    /// Only these nested parts are sensitive.
    Parts(Vec<FieldPath>),
    /// The policy's entry of this name covers it.
    Entry(String),
    /// An entry covered some of its values, and not the others.
    Mixed,
}

impl Declared {
    /// What of it must outlast being written down. Without its parts, the whole field counts as sensitive.
    pub fn label(&self) -> Option<&str> {
        match self {
            Self::Parts(_) => None,
            Self::Entry(name) => Some(name),
            Self::Mixed => Some(""),
        }
    }

    pub fn from_label(label: &str) -> Arc<Self> {
        Arc::new(if label.is_empty() { Self::Mixed } else { Self::Entry(label.into()) })
    }

    /// What is known of a field that has the values of two.
    pub fn in_common(ours: Option<Arc<Self>>, theirs: Option<Arc<Self>>) -> Option<Arc<Self>> {
        match (ours.as_deref(), theirs.as_deref()) {
            _ if ours == theirs => ours,
            (None | Some(Self::Parts(_)), None | Some(Self::Parts(_))) => None,
            _ => Some(Arc::new(Self::Mixed)),
        }
    }
}

/// What the masks have made of a field.
#[derive(Clone, Debug, PartialEq)]
pub struct Masking {
    /// Values that differed may now be equal.
    pub can_merge: bool,
    /// The values still fit the column that they came from.
    pub keeps_shape: bool,
    /// The tag that the field had, by which the console follows it. It is not spooled.
    pub former_tag: Option<Tag>,
    /// One for each rule that was applied: a hash of its settings; for a nested part, `/` and a hash of its path; and
    /// for a keyed rule, `@` and the key's fingerprint. Tables store them, so the same rule and key must give the same text in every release.
    pub fingerprints: BTreeSet<String>,
}

impl Masking {
    /// It changes nothing when it is joined to another by [`Self::and`].
    pub fn unchanged() -> Self {
        Self { can_merge: false, keeps_shape: true, former_tag: None, fingerprints: BTreeSet::new() }
    }

    /// For a value that is computed from these fields; `None` if none of them was masked. If all were masked in ways
    /// that can merge values, and it has no other input, then it can merge them too.
    pub fn of_result(inputs: &[&Column], has_other_input: bool) -> Option<Self> {
        let all = inputs.iter().filter_map(|input| input.masking.clone()).reduce(Self::and)?;
        // Of a nested value, the part that is read may not be the part that was masked.
        let can_merge = |input: &&Column| {
            column_type(&input.values).is_some()
                && input.masking.as_ref().is_some_and(|masking| masking.can_merge)
        };
        Some(Self { can_merge: !has_other_input && inputs.iter().all(can_merge), keeps_shape: false, ..all })
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            can_merge: self.can_merge || other.can_merge,
            keeps_shape: self.keeps_shape && other.keeps_shape,
            former_tag: Tag::union(self.former_tag.iter().chain(&other.former_tag)),
            fingerprints: self.fingerprints.into_iter().chain(other.fingerprints).collect(),
        }
    }
}

/// One field of every record in a batch.
#[derive(Clone, Debug)]
pub struct Column {
    pub name: Arc<str>,
    pub values: ArrayRef,
    pub tag: Option<Tag>,
    /// Dropped when it is tagged anew, since values from elsewhere may then have joined it.
    pub declared: Option<Arc<Declared>>,
    pub masking: Option<Masking>,
    /// The side of a join that it came from, so that `side.name` finds it whether or not the name clashed.
    pub qualifier: Option<Arc<str>>,
    /// What its text stands for. A stage that changes the values in place keeps this.
    pub notation: Notation,
    /// The rows that lack the field altogether. Their values are null.
    pub absent: Option<BooleanBuffer>,
}

impl Column {
    pub fn new(name: impl Into<Arc<str>>, values: ArrayRef) -> Self {
        Self {
            name: name.into(),
            values,
            tag: None,
            declared: None,
            masking: None,
            qualifier: None,
            notation: Notation::Unknown,
            absent: None,
        }
    }

    /// A column that every one of `rows` records lacks.
    pub fn lacking(name: impl Into<Arc<str>>, rows: usize) -> Self {
        Self::new(name, Arc::new(NullArray::new(rows))).with_absent(BooleanBuffer::new_set(rows))
    }

    pub fn with_tag(self, tag: Option<Tag>) -> Self {
        Self { tag, declared: None, ..self }
    }

    pub fn with_notation(self, notation: Notation) -> Self {
        Self { notation, ..self }
    }

    /// Records the rules that masked some of what went into this column. It says nothing new of the column's shape.
    pub fn with_fingerprints_of(mut self, masking: Option<&Masking>) -> Self {
        if let Some(masking) = masking {
            let own = self.masking.take().unwrap_or_else(Masking::unchanged);
            self.masking = Some(own.and(Masking { can_merge: false, keeps_shape: true, ..masking.clone() }));
        }
        self
    }

    pub fn with_absent(self, absent: BooleanBuffer) -> Self {
        Self { absent: (absent.count_set_bits() > 0).then_some(absent), ..self }
    }

    pub fn with_values(&self, values: ArrayRef) -> Self {
        Self { values, ..self.clone() }
    }

    /// This column, but absent from these rows too.
    pub fn without(&self, rows: &BooleanBuffer) -> Self {
        let cells = self.cells();
        let kept = rows.iter().enumerate().map(|(row, goes)| if goes { Value::Null } else { cells.get(row) });
        let absent = self.absent.as_ref().map_or_else(|| rows.clone(), |absent| absent | rows);
        self.with_values(ColumnBuilder::collect(column_type(&self.values), kept)).with_absent(absent)
    }

    /// This column, with `other`'s values in the rows that lack it.
    pub fn or(&self, other: &Self) -> Self {
        let Some(absent) = &self.absent else { return self.clone() };
        let pick = |(row, lacks)| if lacks { other } else { self }.cells().get(row);
        let values = ColumnBuilder::collect(column_type(&self.values), absent.iter().enumerate().map(pick));
        let absent = other
            .absent
            .as_ref()
            .map_or_else(|| BooleanBuffer::new_unset(absent.len()), |also| absent & also);
        self.with_values(values)
            .with_tag(Tag::union(self.tag.iter().chain(&other.tag)))
            .with_fingerprints_of(other.masking.as_ref())
            .with_absent(absent)
    }

    /// The rows that aren't null.
    pub fn filled(&self) -> BooleanBuffer {
        self.values
            .logical_nulls()
            .map_or_else(|| BooleanBuffer::new_set(self.values.len()), NullBuffer::into_inner)
    }

    #[inline]
    pub fn is_absent(&self, row: usize) -> bool {
        self.absent.as_ref().is_some_and(|absent| absent.value(row))
    }

    pub fn cells(&self) -> Cells<'_> {
        Cells::new(&self.values)
    }
}
