//! Databases. Each has a driver, a [`database::Database`], and a [`dialect::Dialect`]; the origin, the lookup, the
//! ledger and the write strategies are written once, above those traits.

mod address;
mod capture;
mod database;
mod deadline;
mod dialect;
mod foreign_key;
#[cfg(test)]
mod golden;
mod identity;
mod keywords;
mod layout;
mod link;
mod mysql;
#[cfg(feature = "odbc")]
mod odbc;
mod postgres;
mod query;
mod read;
mod relation;
mod script;
mod search;
mod source_tables;
mod sqlite;
mod sqlserver;
mod state;
mod step;
mod survey;
mod tab_text;
mod write;

pub use address::{Endpoint, endpoint};
pub use capture::CdcOriginSettings;
pub use identity::overlap_of;
pub use read::SqlOriginSettings;
pub(crate) use search::Search;
pub use state::state_server;
pub use step::{SqlRequest, SqlSource, SqlStep};
pub use survey::{ColumnFacts, TableFacts, survey};
pub use write::SqlDestinationSettings;
