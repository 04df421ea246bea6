//! The URLs of MySQL and MariaDB.

use std::sync::Arc;

use super::{MySql, binlog::Binlog};
use crate::sql::core::{
    Address, CLIENT_CERTIFICATES, ChangeLog, ChangeLogSource, ConnectionText, Database, Definitions,
    DriverProperties, ParsedAddress, Purpose, ScriptSyntax, Server, SqlResult, Timeouts, Tls,
};
use pipeline_api::RunContext;

pub(super) struct MySqlAddress(Server);

pub(in crate::sql::drivers) fn parse(text: &ConnectionText<'_>) -> ParsedAddress {
    let server = Server::parse(text.url, Server { port: 3306, ..Server::default() }, &[CLIENT_CERTIFICATES])?;
    if server.tunnel.bastion().is_some() && matches!(server.tls, Tls::VerifyAuthority | Tls::VerifyHost) {
        return Err("MySQL's driver cannot check a certificate through `ssh`; use sslmode=require, without `sslrootcert`".into());
    }
    Ok(Arc::new(MySqlAddress(server)))
}

impl Address for MySqlAddress {
    fn properties(&self) -> DriverProperties {
        DriverProperties {
            script_syntax: ScriptSyntax { is_mysql: true, ..ScriptSyntax::PLAIN },
            late_commits: Some("late commits are waited for, given the PROCESS privilege"),
            open_transactions_privilege: Some("PROCESS"),
            ..DriverProperties::PLAIN
        }
    }

    fn identity(&self) -> String {
        self.0.identity("mysql")
    }

    fn connect(&self, _purpose: Purpose, timeouts: Timeouts) -> SqlResult<Box<dyn Database>> {
        Ok(Box::new(MySql::connect(&self.0, timeouts)?))
    }

    fn may_hold_password(&self) -> bool {
        self.0.password.may_be_in_text()
    }

    fn is_visible_only(&self) -> bool {
        self.0.visible_only
    }

    fn definitions(&self) -> Option<&dyn Definitions> {
        Some(self)
    }

    fn as_change_log_source(&self) -> Option<&dyn ChangeLogSource> {
        Some(self)
    }
}

impl ChangeLogSource for MySqlAddress {
    fn change_log(&self, _run: &RunContext, timeouts: Timeouts) -> Box<dyn ChangeLog> {
        Box::new(Binlog::new(self.0.clone(), timeouts))
    }
}
