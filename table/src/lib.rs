//! Tables without SQL: their schemas, and how records become their rows. A connector for a database, a warehouse or
//! a lake describes its tables as [`schema::TableSchema`], and implements the traits of [`store`].
//!
//! Each module uses only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`special_values`], [`schema`] | Tables, columns, and the difference between two schemas |
//! | [`conversion`] | The exact conversion of values to a column's type |
//! | [`operation`] | What each record asks for: an insert, a delete and so on |
//! | [`rows`], [`store`] | Batches of rows and their keys, and the traits that read and write them |
//! | [`scope`] | The slice of a table that a `replace` replaces, and the names of source files |
//! | [`strategy`] | The strategies, each with its own options |
//! | [`routing`] | The table that each record goes to |
//! | [`load`] | A destination's settings, and the same resolved against a table |
//! | [`mapping`] | Fields to columns, and records to rows |
//! | [`apply`] | What each record does to its row |
//! | [`guards`] | The checks that keep a run from destroying rows or mixing masks |
//! | [`verify`] | The rows that a table should have |
//!
//! Records travel in four units. A *chunk* is a destination's output for one commit. A *part* is one table's rows in
//! a chunk. A *row batch* is as much of a part as is mapped in memory at once. A *window* is the piece of a row batch
//! that succeeds or fails as a whole.

pub mod apply;
pub mod conversion;
pub mod guards;
pub mod load;
pub mod mapping;
pub mod operation;
pub mod routing;
pub mod rows;
pub mod schema;
pub mod scope;
pub mod special_values;
pub mod store;
pub mod strategy;
pub mod verify;
