//! PostgreSQL's URLs.

use std::sync::Arc;

use pipeline_api::RunContext;
use twox_hash::XxHash3_64;

use super::{Postgres, change_log::Slot, environment, hosts};
use crate::sql::core::{
    Address, CLIENT_CERTIFICATES, ChangeLog, ChangeLogSource, ConnectionText, Database, Definitions,
    DriverProperties, HOST_LISTS, ParsedAddress, Purpose, ScriptSyntax, Server, SqlResult, Timeouts,
};

const OPTIONS: &[&str] = &[
    "options",
    "application_name",
    "channel_binding",
    "gssencmode",
    "passfile",
    "target_session_attrs",
    CLIENT_CERTIFICATES,
    HOST_LISTS,
];
/// Encryption is by TLS alone, so `gssencmode` cannot be `require`.
const CHOICES: [(&str, &[&str]); 3] = [
    ("gssencmode", &["disable", "prefer"]),
    ("channel_binding", &["disable", "prefer", "require"]),
    ("target_session_attrs", hosts::CHOICES),
];

pub(super) struct PostgresAddress(pub Server);

pub(in crate::sql::drivers) fn parse(text: &ConnectionText<'_>) -> ParsedAddress {
    let server = Server::parse(text.url, environment::defaults()?, OPTIONS)?;
    for (option, choices) in CHOICES {
        if server.option(option).is_some_and(|value| !choices.contains(&value)) {
            return Err(format!("`{option}` must be one of {}", choices.join(", ")));
        }
    }
    Ok(Arc::new(PostgresAddress(server)))
}

impl Address for PostgresAddress {
    fn properties(&self) -> DriverProperties {
        DriverProperties {
            has_schemas: true,
            can_hold_state: true,
            script_syntax: ScriptSyntax { has_nested_comments: true, ..ScriptSyntax::PLAIN },
            late_commits: Some("late commits are waited for, unless the server is a standby"),
            ..DriverProperties::PLAIN
        }
    }

    fn identity(&self) -> String {
        self.0.identity("postgres")
    }

    fn connect(&self, _purpose: Purpose, timeouts: Timeouts) -> SqlResult<Box<dyn Database>> {
        Ok(Box::new(Postgres::connect(&self.0, timeouts)?))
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

impl ChangeLogSource for PostgresAddress {
    /// The same pipeline, environment and targets always get the same slot, so a lost state folder leaves no slot
    /// behind.
    fn change_log(&self, run: &RunContext, timeouts: Timeouts) -> Box<dyn ChangeLog> {
        let reader = format!("{} {}", run.identity, self.0.database.as_deref().unwrap_or_default());
        let name = format!("pipeline_{:016x}", XxHash3_64::oneshot(reader.as_bytes()));
        Box::new(Slot::new(self.0.clone(), timeouts, name))
    }
}
