//! A database as the state store's server.

use std::collections::HashMap;

use pipeline_api::{Result, StateServer};
use pipeline_data::Value;

use super::{connection::LazyConnection, core::Purpose};

/// The server is not reached until the store first uses it.
pub fn state_server(url: &str) -> Result<Box<dyn StateServer>, String> {
    let connection = LazyConnection::to(url)?;
    if !connection.address.properties().can_hold_state {
        return Err("the state store is a folder, or a postgres:// URL".into());
    }
    Ok(Box::new(SqlStateServer { connection, holders: HashMap::new() }))
}

struct SqlStateServer {
    connection: LazyConnection,
    /// Behind a pooler, a session's lock would stay with the pool. So there each lock belongs to a transaction, which
    /// stays open on a connection of its own. It has no snapshot, and so holds back no vacuum.
    holders: HashMap<i64, LazyConnection>,
}

impl StateServer for SqlStateServer {
    fn begin(&mut self, statements: &str) -> Result<()> {
        self.connection.with(Purpose::Write, |database| database.execute(statements, &[])).map(drop)
    }

    fn rows(&mut self, statement: &str, parameters: &[Value<'_>]) -> Result<Vec<Vec<Value<'static>>>> {
        self.connection.once(Purpose::Write, |database| match parameters {
            [] => database.execute(statement, &[]).map(|_| Vec::new()),
            _ => database.rows(statement, parameters),
        })
    }

    fn lock(&mut self, key: i64) -> Result<()> {
        if !self.connection.once(Purpose::Write, |database| Ok(database.is_pooled()))? {
            return self.rows("SELECT pg_try_advisory_lock($1)", &[key.into()]).map(drop);
        }
        let hold = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL application_name = 'pipeline lock';
             SET LOCAL idle_in_transaction_session_timeout = 0; SELECT pg_try_advisory_xact_lock({key})"
        );
        let holder = self.holders.entry(key).or_insert(self.connection.clone());
        holder.with(Purpose::Write, |database| database.execute(&hold, &[]).map(drop))
    }

    fn unlock(&mut self, key: i64) -> Result<()> {
        match self.holders.remove(&key) {
            Some(mut holder) => holder.once(Purpose::Write, |database| database.roll_back()),
            None => self.rows("SELECT pg_advisory_unlock($1)", &[key.into()]).map(drop),
        }
    }
}
