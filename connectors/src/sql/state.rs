//! PostgreSQL as the state store's server.

use pipeline_api::{Result, StateServer};
use pipeline_data::Value;

use super::{
    address::Address,
    link::{Link, Purpose},
};

/// It connects on first use.
pub fn state_server(url: &str) -> Result<Box<dyn StateServer>, String> {
    match Address::parse(url)? {
        address @ Address::Postgres(_) => Ok(Box::new(Session(Link::to(address)))),
        _ => Err("the state store is a folder, or a postgres:// URL".into()),
    }
}

struct Session(Link);

impl StateServer for Session {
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
