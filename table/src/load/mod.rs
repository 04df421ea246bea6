//! What one destination does to its table, as its settings say.

mod resolved;

use std::sync::Arc;

use jiff::civil::DateTime;
use pipeline_api::{Mappings, MaskSetup, SafeRepeats};
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::resolved::{LedgerEntry, ResolvedTable};
use crate::{routing::Routing, schema::TableName, scope::FileNames, strategy::Strategy};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyCase {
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
pub enum NewFields {
    /// Stops the run.
    #[default]
    Stop,
    /// Leaves it out, with a warning.
    Ignore,
    /// Adds a column for it.
    Add,
}

#[derive(Clone)]
pub struct Load {
    pub stage: String,
    /// The table and its database, without secrets.
    pub location: String,
    /// The run's start, in UTC.
    pub started: DateTime,
    /// Under [`Routing::ByRecord`] this is a placeholder, until [`Self::for_table`] names one of the tables.
    pub table: TableName,
    pub routing: Routing,
    /// The table is created if it is missing.
    pub create: bool,
    /// As the settings spell it. Empty for the table's primary key.
    pub key: Vec<String>,
    pub key_case: KeyCase,
    pub strategy: Strategy,
    pub new_fields: NewFields,
    pub mappings: Mappings,
    /// The target keeps a ledger of its commits and of the table's provenance.
    pub ledger: bool,
    /// The table is a copy of a source table, by the setting `copy_of`.
    pub is_copy: bool,
    pub mask_setup: Arc<MaskSetup>,
    pub file_names: FileNames,
}

impl Load {
    /// The same load for one of the tables that records are routed to.
    pub fn for_table(&self, table: TableName, location: String) -> Self {
        Self { location, table, ..self.clone() }
    }

    pub fn is_routed(&self) -> bool {
        self.routing == Routing::ByRecord
    }

    /// The strategy's safe repeats. A ledger makes at least a repeated commit safe.
    pub fn safe_repeats(&self) -> SafeRepeats {
        match self.strategy.safe_repeats() {
            SafeRepeats::None if self.ledger => SafeRepeats::SameCommit,
            own => own,
        }
    }
}
