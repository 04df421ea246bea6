//! Databases, in layers. Each layer imports only the layers before it:
//!
//! 1. `core`: the traits that a driver implements, and the code that all databases share;
//! 2. `drivers`: a folder for each kind of database, and the one list of them;
//! 3. `connection`: the handle through which a stage borrows an open connection;
//! 4. the stages `read`, `cdc` and `write`, and the smaller users. These are written once, for every database.

mod cdc;
mod connection;
// Some of it serves only certain drivers, so dead code shows only in a build that has them all.
#[cfg_attr(not(all(feature = "odbc", feature = "sqlserver")), allow(dead_code, unused_imports))]
mod core;
mod drivers;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
#[cfg(test)]
#[cfg(feature = "sqlserver")]
mod golden;
mod job_step;
mod layout;
mod lookup;
mod read;
mod state_server;
mod survey;
mod write;

pub use cdc::CdcOriginSettings;
pub use connection::{Endpoint, TableOutline, endpoint, outline_table, overlap::overlap_of};
pub use job_step::{SqlRequest, SqlSource, SqlStep};
pub(crate) use lookup::SqlFinder;
pub use read::SqlOriginSettings;
pub use state_server::state_server;
pub use survey::{ColumnFacts, SurveyRequest, TableFacts, TableProbe, survey};
pub use write::{CopyDestinationSettings, SqlDestinationSettings};
