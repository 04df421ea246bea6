//! Where a SQL Server is.

use std::sync::Arc;

use super::{SqlServer, connection_string};
use crate::sql::core::{
    Address, ConnectionText, Database, DriverProperties, ParsedAddress, Purpose, Server, SqlResult, Timeouts,
};

struct SqlServerAddress(Server);

pub(in crate::sql::drivers) fn parse(text: &ConnectionText<'_>) -> ParsedAddress {
    let server = connection_string::parse(text)?;
    Ok(Arc::new(SqlServerAddress(server)))
}

impl Address for SqlServerAddress {
    fn properties(&self) -> DriverProperties {
        DriverProperties {
            has_schemas: true,
            script_syntax: super::dialect::SCRIPT_SYNTAX,
            late_commits: Some("late commits are waited for, given VIEW SERVER STATE"),
            open_transactions_privilege: Some("VIEW SERVER STATE"),
            ..DriverProperties::PLAIN
        }
    }

    fn identity(&self) -> String {
        self.0.identity("sqlserver")
    }

    fn connect(&self, purpose: Purpose, timeouts: Timeouts) -> SqlResult<Box<dyn Database>> {
        Ok(Box::new(SqlServer::connect(&self.0, purpose, timeouts)?))
    }

    fn may_hold_password(&self) -> bool {
        self.0.password.may_be_in_text()
    }

    fn is_visible_only(&self) -> bool {
        self.0.visible_only
    }
}
