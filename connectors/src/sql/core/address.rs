//! What a driver makes of a connection's URL: everything about a database that is known without connecting.

use std::{path::Path, sync::Arc, time::Duration};

use pipeline_api::RunContext;

use super::{
    change_log::ChangeLog, database::Database, definitions::Definitions, error::SqlResult,
    script::ScriptSyntax,
};

/// A connection as the user wrote it, taken apart for a driver. It may hold a password, so no message quotes it.
pub(crate) struct ConnectionText<'a> {
    pub whole: &'a str,
    /// `whole` without any `jdbc:` before it.
    pub url: &'a str,
    /// What precedes the first `:` of `url`, in lower case.
    pub scheme: String,
    /// What follows that `:`.
    pub rest: &'a str,
}

impl<'a> ConnectionText<'a> {
    pub(crate) fn new(whole: &'a str) -> Self {
        let url = match whole.split_once(':') {
            Some((prefix, url)) if prefix.eq_ignore_ascii_case("jdbc") => url,
            _ => whole,
        };
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        Self { whole, url, scheme: scheme.to_ascii_lowercase(), rest }
    }
}

/// What a driver's `parse` returns. The error must quote no part of the text.
pub(crate) type ParsedAddress = Result<Arc<dyn Address>, String>;

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub connect: Duration,
    pub answer: Duration,
}

/// What a connection is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// A missing database is an error, and so is a read that the role's rights would cut short.
    Read,
    /// A database file that is missing counts as empty, and is not created.
    Inspect,
    Write,
}

/// What holds for every database that a driver reaches.
pub(crate) struct DriverProperties {
    /// Whether a database is divided into schemas.
    pub has_schemas: bool,
    /// Whether a column may hold any value, whatever its declared type.
    pub stores_any_value: bool,
    /// Whether the state store's statements run there.
    pub can_hold_state: bool,
    pub script_syntax: ScriptSyntax,
    /// What `pipeline validate` says of transactions that commit late. `None` if only `overlap` can catch their rows.
    pub late_commits: Option<&'static str>,
    /// The privilege that a role needs to see open transactions, for advice.
    pub open_transactions_privilege: Option<&'static str>,
}

impl DriverProperties {
    pub(crate) const PLAIN: Self = Self {
        has_schemas: false,
        stores_any_value: false,
        can_hold_state: false,
        script_syntax: ScriptSyntax::PLAIN,
        late_commits: None,
        open_transactions_privilege: None,
    };
}

/// Where a database is, and how to log in. It is parsed while a stage is built, and only `connect` reaches the server.
pub(crate) trait Address: Send + Sync {
    fn properties(&self) -> DriverProperties;

    /// Names the database, without the user or the password. Messages show this text, and state entries and
    /// fingerprints store it, so its form must never change.
    fn identity(&self) -> String;

    /// Like [`Self::identity`], but with a file's path as the pipeline writes it, which outlasts a move of the project.
    fn written_identity(&self) -> String {
        self.identity()
    }

    /// Opens a connection, and runs [`Session::session`] on it. A `LazyConnection` calls this on first use and after
    /// any error, and tries again if the error is [`SqlError::Transient`].
    fn connect(&self, purpose: Purpose, timeouts: Timeouts) -> SqlResult<Box<dyn Database>>;

    /// Whether the connection's text may have a password in it, and so must be kept out of generated files.
    fn may_hold_password(&self) -> bool;

    /// Whether the user accepts reads that leave out whatever the role's rights hide.
    fn is_visible_only(&self) -> bool;

    /// The file of an embedded database.
    fn file(&self) -> Option<&Path> {
        None
    }

    /// `None` if a copy can neither read nor make the whole schema of this kind of database.
    fn definitions(&self) -> Option<&dyn Definitions> {
        None
    }

    /// `None` if `cdc_origin` cannot read this kind of database.
    fn as_change_log_source(&self) -> Option<&dyn ChangeLogSource> {
        None
    }
}

pub(crate) trait ChangeLogSource {
    /// Connects to nothing. The origin calls this for its reader, and again for each task beside the reader.
    fn change_log(&self, run: &RunContext, timeouts: Timeouts) -> Box<dyn ChangeLog>;
}
