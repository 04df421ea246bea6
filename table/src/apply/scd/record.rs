//! A record as a dimension sees it.

use jiff::civil::DateTime;
use pipeline_data::Value;

use crate::{
    operation::Operation,
    strategy::{ColumnRole, Dimension},
};

/// A value for each of the table's columns. A column with `None` is not written.
pub type Row = Vec<Option<Value<'static>>>;

pub type ColumnValues<'a> = [Option<Value<'a>>];

pub struct DimensionRecord<'a> {
    pub operation: Operation,
    /// The values for a key's first version.
    pub inserted: Vec<Option<Value<'a>>>,
    /// The values for a change to an existing key, if `mappings` makes them differ.
    pub updated: Option<Vec<Option<Value<'a>>>>,
    /// The input has a field for the time at which a record took effect.
    pub is_dated: bool,
    pub time: Option<DateTime>,
    /// When the source committed the change, if the record comes from a change log; or else the run's start.
    pub now: DateTime,
    pub input: InputKind,
    /// The record is the last of its key. Known only where the input is read in full.
    pub is_last: bool,
    /// Records differ in the fields that they have.
    pub is_sparse: bool,
    /// See [`crate::operation::RELOADED`].
    pub is_reloaded: bool,
}

/// How a dimension's input relates to the history that the table has.
#[derive(Clone, Copy, PartialEq)]
pub enum InputKind {
    /// Each record is new.
    Incremental,
    /// The input is read in full, so it may repeat changes that the table has.
    Full,
    /// Like `Full`, and the input also says which keys exist now and with which values, whatever times it gives them.
    Snapshot,
}

impl<'a> DimensionRecord<'a> {
    pub fn values(&self) -> &ColumnValues<'a> {
        self.updated.as_ref().unwrap_or(&self.inserted)
    }

    /// Whether the record leaves out every type 2 column, and so says nothing of its key's version.
    pub fn lacks_type_2(&self, dimension: &Dimension) -> bool {
        let type_2 =
            || self.values().iter().zip(&dimension.roles).filter(|(_, role)| **role == ColumnRole::Scd2);
        self.is_sparse && type_2().next().is_some() && type_2().all(|(value, _)| value.is_none())
    }
}
