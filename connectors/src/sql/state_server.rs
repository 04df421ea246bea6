//! A database as the state store's server.

use pipeline_api::{Result, StateServer};
use pipeline_data::Value;

use super::{connection::LazyConnection, core::Purpose};

/// The server is not reached until the store first uses it.
pub fn state_server(url: &str) -> Result<Box<dyn StateServer>, String> {
    let connection = LazyConnection::to(url)?;
    if !connection.address.properties().can_hold_state {
        return Err("the state store is a folder, or a postgres:// URL".into());
    }
    Ok(Box::new(SqlStateServer(connection)))
}

struct SqlStateServer(LazyConnection);

impl StateServer for SqlStateServer {
    fn begin(&mut self, statements: &str) -> Result<()> {
        self.0.with(Purpose::Write, |database| database.execute(statements, &[])).map(drop)
    }

    fn rows(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<Vec<Vec<Value<'static>>>> {
        self.0.once(Purpose::Write, |database| match parameters {
            [] => database.execute(statement, &[]).map(|_| Vec::new()),
            _ => database.rows(statement, parameters),
        })
    }
}
