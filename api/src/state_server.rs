//! The database behind `--state postgres://...`. A connector implements it, so that the engine holds no driver.

use pipeline_data::Value;

use crate::Result;

/// One session of the PostgreSQL server that holds the stores. It connects when it must.
pub trait StateServer: Send {
    /// Runs statements that may safely be repeated, on a new connection if the last has been lost.
    fn begin(&mut self, statements: &str) -> Result<()>;

    /// Runs one statement, and never repeats it. A statement with no parameters gives no rows.
    /// After an error, the session and its transaction are gone.
    fn rows(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<Vec<Vec<Value<'static>>>>;

    /// Takes an advisory lock if it is free, and holds it until [`Self::unlock`] or the end of this process.
    fn lock(&mut self, key: i64) -> Result<()>;

    fn unlock(&mut self, key: i64) -> Result<()>;
}
