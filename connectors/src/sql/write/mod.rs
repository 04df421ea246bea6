//! `sql_destination`: the SQL under the table layer of `pipeline_table`, which maps the records and decides what each
//! does to its row.
//!
//! Each module uses only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | `statements` | The reads and writes of rows, as the traits of `pipeline_table::store` |
//! | `ledger` | The table that makes a repeated delivery write nothing |
//! | `rights` | What a load needs of its role |
//! | `ddl` | New tables and columns |
//! | `guards` | The checks that ask the database before a row changes |
//! | `apply` | One table's part of a chunk, written window by window |
//! | `transaction` | One delivery, for all the destinations on a connection |
//! | `verify` | The comparison of `pipeline verify` |
//! | `target`, `keeper` | The database as the engine's `Target`, and as the keeper of a pipeline's progress |
//! | `destination`, `settings` | The stage, which spools records |
//! | `copy` | The stage `copy_destination`, which makes a whole schema and fills it |

mod apply;
mod copy;
mod ddl;
mod destination;
mod guards;
#[cfg(test)]
pub(super) mod inventory;
mod keeper;
mod ledger;
mod rights;
mod settings;
mod statements;
mod target;
mod transaction;
mod verify;

pub(super) use self::destination::TablesToCreate;
pub use self::{copy::CopyDestinationSettings, settings::SqlDestinationSettings};
