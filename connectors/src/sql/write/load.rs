//! What one destination does to its table, as its settings say.

use std::{fmt, sync::Arc};

use jiff::civil::DateTime;
use pipeline_api::{Mappings, MaskSetup};
use pipeline_data::Value;
use pipeline_table::schema::TableName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    copy_of::CopyOf,
    operation::{Chooser, Operation},
    scd::Roles,
};
use crate::sql::link::Link;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Strategy {
    /// Adds each record as a row.
    #[default]
    Insert,
    /// Deletes every row and adds the records, in one transaction after a complete read.
    Replace,
    /// Changes the row that has the record's key. A record with no such row is skipped, and counted.
    Update,
    /// Changes the row that has the record's key, or else adds one.
    Upsert,
    /// Adds a row unless one has the record's key.
    InsertMissing,
    /// Deletes the row that has the record's key.
    Delete,
    /// Applies each record's own operation.
    Changes,
    /// Writes the records that are new, or have changed since they were last loaded.
    CdcHash,
    /// Lets `rules` choose each record's action.
    DataDriven,
    /// Compares the records with the table, and writes the differences.
    Diff,
    /// Keeps a slowly changing dimension.
    Scd,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum KeyCase {
    /// As the column's collation does.
    #[default]
    Column,
    /// Only the same characters match.
    Sensitive,
    /// Letter case is ignored, whatever the collation.
    Insensitive,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum NewFields {
    /// Stops the run.
    #[default]
    Stop,
    /// Leaves it out, with a warning.
    Ignore,
    /// Adds a column for it.
    Add,
}

#[derive(Clone)]
pub(super) struct SoftDelete {
    pub column: String,
    /// For a deleted row and for a live one, if the column's type is not to decide.
    pub values: Option<[Value<'static>; 2]>,
}

#[derive(Clone)]
#[cfg_attr(test, derive(Default))]
pub(super) struct Load {
    pub stage: String,
    pub location: String,
    /// The run's start, in UTC.
    pub started: DateTime,
    pub table: TableName,
    /// Each record says which table it is for, so [`Self::for_table`] must give it one.
    pub has_many_tables: bool,
    pub create: bool,
    pub key: Vec<String>,
    pub key_case: KeyCase,
    pub strategy: Strategy,
    /// A chunk of `replace` that is not whole is then added to the table.
    pub stream_if_empty: bool,
    pub new_fields: NewFields,
    pub ledger: bool,
    pub mappings: Mappings,
    /// Set if records differ in their operation.
    pub chooser: Option<Chooser>,
    /// A record may say that the table is to be emptied, or that its key has changed.
    pub takes_any_change: bool,
    pub ignore_changes: Vec<String>,
    pub compare_with: Option<TableName>,
    pub delete_missing: bool,
    /// In percent.
    pub max_delete: Option<f64>,
    pub allow_empty: bool,
    pub copy_of: Option<Arc<CopyOf>>,
    pub mask_setup: Arc<MaskSetup>,
    pub soft_delete: Option<SoftDelete>,
    pub roles: Option<Roles>,
}

impl Load {
    pub(super) fn for_table(&self, table: TableName, link: &Link) -> Self {
        Self { location: link.location_of(&table), table, ..self.clone() }
    }

    /// That of a record for which no other was chosen.
    pub(super) fn usual_operation(&self) -> Operation {
        match self.strategy {
            Strategy::Insert | Strategy::Replace => Operation::Insert,
            Strategy::DataDriven if !self.is_keyed() => Operation::Insert,
            Strategy::Update => Operation::Update,
            Strategy::InsertMissing => Operation::InsertMissing,
            Strategy::Delete => Operation::Delete,
            _ => Operation::Upsert,
        }
    }

    fn may_choose(&self, operation: Operation) -> bool {
        self.chooser.as_ref().is_some_and(|chooser| chooser.has_rule_for(operation))
    }

    /// Whether it matches records with rows.
    pub(super) fn is_keyed(&self) -> bool {
        match self.strategy {
            Strategy::Insert | Strategy::Replace => false,
            Strategy::DataDriven => [Operation::Update, Operation::Upsert, Operation::Delete]
                .into_iter()
                .any(|one| self.may_choose(one)),
            _ => true,
        }
    }

    /// Whether it does no harm when it is given a record twice.
    pub(super) fn is_idempotent(&self) -> bool {
        self.strategy != Strategy::Insert && !self.may_choose(Operation::Insert)
    }

    /// Whether it removes the rows that it is not given.
    pub(super) fn replaces(&self) -> bool {
        self.strategy == Strategy::Replace || self.delete_missing
    }

    /// Whether a delete or a truncate only marks rows, or closes them.
    pub(super) fn keeps_deleted_rows(&self) -> bool {
        self.soft_delete.is_some() || self.roles.is_some()
    }

    /// Whether it takes a run's records in one delivery at the end. A dimension does, to see all the records of
    /// a key together.
    pub(super) fn holds_back(&self, incremental: bool) -> bool {
        self.replaces() || (self.strategy == Strategy::Scd && !incremental)
    }
}
