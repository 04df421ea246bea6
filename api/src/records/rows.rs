//! Builds columns from records that each have fields of their own.

use std::collections::HashSet;

use indexmap::IndexMap;
use pipeline_data::{Column, ColumnBuilder, Fault, Value, folded};

/// The most top-level fields that a record, or a batch of records, may have.
pub const MAX_FIELDS: usize = 10_000;
/// A reader ends a batch at this many rows times columns. That bounds the memory of narrow fields, and of records that share
/// few fields.
pub const MAX_CELLS: usize = 1 << 20;

/// For a stage that needs a column for every field that any record has had.
pub fn check_field_count(fields: usize) -> crate::Result<()> {
    match fields > MAX_FIELDS {
        true => Err(crate::RunError::new(format!("the records have more than {MAX_FIELDS} different fields between them"))
            .advise("keep the fields that are needed with a field_remover, or turn the others into records with `unpivot`")),
        false => Ok(()),
    }
}

#[derive(Default)]
pub struct RowsBuilder {
    /// Each field's values so far, and whether each row lacks it.
    fields: IndexMap<String, (ColumnBuilder, Vec<bool>)>,
    /// The fields' names, with letter case folded.
    spellings: HashSet<String>,
    has_twins: bool,
    rows: usize,
}

fn pad((values, absent): &mut (ColumnBuilder, Vec<bool>), rows: usize) {
    (absent.len()..rows).for_each(|_| values.push(&Value::Null));
    absent.resize(rows, true);
}

impl RowsBuilder {
    /// Most records have their fields in the order of the first, so the `likely` index is tried before any hashing.
    fn index_of(&self, name: &str, likely: usize) -> Option<usize> {
        match self.fields.get_index(likely) {
            Some((known, _)) if known == name => Some(likely),
            _ => self.fields.get_index_of(name),
        }
    }

    /// Adds a record, whose field names must be distinct. On a fault nothing is added.
    pub fn push(&mut self, entries: &[(String, Value<'_>)]) -> Result<(), Fault> {
        let new = || entries.iter().filter(|(name, _)| !self.fields.contains_key(name)).count();
        if self.fields.len() + entries.len() > MAX_FIELDS && self.fields.len() + new() > MAX_FIELDS {
            return Err(Fault::new(
                "too_large",
                format!("the records have more than {MAX_FIELDS} different fields"),
            ));
        }
        for (place, (name, value)) in entries.iter().enumerate() {
            let index = self.index_of(name, place);
            self.has_twins |= index.is_none() && !self.spellings.insert(folded(name));
            let index = index.unwrap_or_else(|| {
                self.fields.insert_full(name.clone(), (ColumnBuilder::new(None, 0), Vec::new())).0
            });
            let field = &mut self.fields[index];
            pad(field, self.rows);
            field.0.push(value);
            field.1.push(false);
        }
        self.rows += 1;
        Ok(())
    }

    /// Whether the record can join this batch. It cannot if a name would then mean another field, as when
    /// one record has `id` and another has `ID`.
    pub fn suits(&self, entries: &[(String, Value<'_>)]) -> bool {
        if self.has_twins {
            return entries.len() == self.fields.len()
                && entries.iter().all(|(name, _)| self.fields.contains_key(name));
        }
        let mut names = entries.iter().map(|(name, _)| name).enumerate();
        names.all(|(place, name)| {
            self.index_of(name, place).is_some() || !self.spellings.contains(&folded(name))
        })
    }

    /// Adds a record with no fields.
    pub fn skip(&mut self) {
        self.rows += 1;
    }

    pub fn width(&self) -> usize {
        self.fields.len()
    }

    pub fn finish(self) -> Vec<Column> {
        let column = |(name, mut field): (String, (ColumnBuilder, Vec<bool>))| {
            pad(&mut field, self.rows);
            Column::new(name, field.0.finish()).with_absent(field.1.into())
        };
        self.fields.into_iter().map(column).collect()
    }
}
