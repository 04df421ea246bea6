//! How a stage holds its database: a connection that is opened on demand, and retried.

mod guarded;
pub(super) mod overlap;

use std::{sync::Arc, time::Duration};

use pipeline_api::{
    Builder, ConnectionRef, Network, Prerequisite, Result, RunContext, RunError, Secret, Stop,
};
use pipeline_table::schema::TableName;

use self::guarded::GuardedDatabase;
use super::{
    core::{Address, ChangeLog, Checklist, Database, Purpose, SqlResult, Timeouts},
    drivers::parse_address,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_STATEMENT_TIME: Duration = Duration::from_secs(7 * 24 * 3600);

/// What may be shown of a connection.
pub struct Endpoint {
    /// Names the database, without the user or the password.
    pub identity: String,
    pub may_hold_password: bool,
    /// Whether a database of this kind is divided into schemas.
    pub has_schemas: bool,
    /// Whether a copy can read its whole schema, or make one there.
    pub has_definitions: bool,
    /// Whether a column may hold any value, whatever its declared type.
    pub stores_any_value: bool,
}

pub fn endpoint(connection: &str) -> Result<Endpoint, String> {
    let address = parse_address(connection)?;
    Ok(Endpoint {
        identity: address.identity(),
        may_hold_password: address.may_hold_password(),
        has_schemas: address.properties().has_schemas,
        stores_any_value: address.properties().stores_any_value,
        has_definitions: address.definitions().is_some(),
    })
}

/// A connection that is opened when it is first needed, and again after it fails. A clone opens a connection of its
/// own.
pub(crate) struct LazyConnection {
    pub address: Arc<dyn Address>,
    /// Stages with the same value here log in alike, and so can share a connection.
    pub session: Secret,
    /// Set if the pipeline declares any connection to this database as not production.
    pub is_non_production: bool,
    network: Network,
    open: Option<OpenConnection>,
}

struct OpenConnection {
    database: Box<dyn Database>,
    /// A snapshot's transaction outlasts each [`GuardedDatabase`], so the flag is kept here.
    is_in_transaction: bool,
}

impl Clone for LazyConnection {
    fn clone(&self) -> Self {
        Self {
            address: self.address.clone(),
            session: self.session.clone(),
            is_non_production: self.is_non_production,
            network: self.network.clone(),
            open: None,
        }
    }
}

impl LazyConnection {
    pub(crate) fn build(setting: &ConnectionRef, builder: &mut Builder<'_>) -> Option<Self> {
        let url = builder.connection(setting)?;
        let address = builder.check(&["connection"], parse_address(url.expose()))?;
        let identity = address.identity();
        builder.depends_on("connection", &identity);
        let is_same =
            |url: &Secret| parse_address(url.expose()).is_ok_and(|other| other.identity() == identity);
        let is_non_production = builder.non_production().iter().any(is_same);
        let session = if address.file().is_some() { identity.into() } else { url };
        Some(Self { address, session, is_non_production, network: builder.network(), open: None })
    }

    /// A connection for use outside any pipeline.
    pub(crate) fn to(url: &str) -> Result<Self, String> {
        Ok(Self {
            address: parse_address(url)?,
            session: Secret::default(),
            is_non_production: false,
            network: Network::default(),
            open: None,
        })
    }

    /// Names a table of this database, the same for every stage that reads or writes it.
    pub(crate) fn location_of(&self, table: &TableName) -> String {
        format!("table {table} of {}", self.address.identity())
    }

    /// The inverse of [`Self::location_of`].
    pub(crate) fn table_at(&self, location: &str) -> Option<TableName> {
        let suffix = format!(" of {}", self.address.identity());
        TableName::parse(location.strip_prefix("table ")?.strip_suffix(&suffix)?).ok()
    }

    /// `None` if this kind of database has no change log that we can read.
    pub(crate) fn change_log(&self, run: &RunContext) -> Option<Box<dyn ChangeLog>> {
        Some(self.address.as_change_log_source()?.change_log(run, self.timeouts()))
    }

    fn timeouts(&self) -> Timeouts {
        Timeouts {
            connect: self.network.connect_timeout,
            answer: self.network.timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    }

    /// Runs `work`, and runs it again on a new connection if it fails for a transient reason.
    /// After any error the connection is dropped, which rolls back whatever `work` had begun.
    pub(crate) fn with<T>(
        &mut self,
        purpose: Purpose,
        mut work: impl FnMut(&mut dyn Database) -> SqlResult<T>,
    ) -> Result<T> {
        self.network.clone().retry(|| self.once(purpose, &mut work))
    }

    /// [`Self::with`] for work that must not be repeated.
    pub(crate) fn once<T>(
        &mut self,
        purpose: Purpose,
        work: impl FnOnce(&mut dyn Database) -> SqlResult<T>,
    ) -> Result<T> {
        self.attempt(purpose, work).map_err(|error| error.at(&self.address.identity()))
    }

    /// What `check` finds lacking, on a connection of its own. An error is passed on only if nothing was found, since
    /// it may be the effect of what was.
    pub(crate) fn unmet(
        &self,
        check: impl FnOnce(&mut Checklist<'_>) -> SqlResult<()>,
    ) -> Result<Vec<Prerequisite>> {
        self.clone().once(Purpose::Inspect, |database| {
            let mut list = Checklist { database, unmet: Vec::new() };
            check(&mut list).or_else(|error| if list.unmet.is_empty() { Err(error) } else { Ok(()) })?;
            Ok(list
                .unmet
                .into_iter()
                .map(|one| Prerequisite { server: self.address.identity(), ..one })
                .collect())
        })
    }

    fn attempt<T>(
        &mut self,
        purpose: Purpose,
        work: impl FnOnce(&mut dyn Database) -> SqlResult<T>,
    ) -> SqlResult<T> {
        // An empty database stands in for a missing file, and must not be kept for a later write.
        let is_stand_in =
            purpose == Purpose::Inspect && self.address.file().is_some_and(|path| !path.exists());
        let mut open = match self.open.take() {
            Some(open) => open,
            None => OpenConnection {
                database: self.address.connect(purpose, self.timeouts())?,
                is_in_transaction: false,
            },
        };
        let OpenConnection { database, is_in_transaction } = &mut open;
        let result = match database.dialect().visibility_guard() {
            Some(guard) if purpose == Purpose::Read && !self.address.is_visible_only() => {
                work(&mut GuardedDatabase { inner: &mut **database, guard, is_in_transaction })?
            }
            _ => work(&mut **database)?,
        };
        if !is_stand_in {
            self.open = Some(open);
        }
        Ok(result)
    }

    /// Suits the connection to statements that may take any time up to `timeout`. It is given up a little after that,
    /// which leaves time to cancel them.
    pub(crate) fn limited(mut self, stop: &Stop, timeout: Option<Duration>) -> Self {
        let limit = timeout.unwrap_or(MAX_STATEMENT_TIME).min(MAX_STATEMENT_TIME) + Duration::from_secs(2);
        self.network =
            Network { stop: stop.clone(), timeout: self.network.timeout.or(Some(limit)), ..self.network };
        self
    }
}

/// What a copy must know of a table before it loads it.
pub struct TableOutline {
    pub has_rows: bool,
    pub numeric_columns: Vec<String>,
}

/// `None` if there is no such table.
pub fn outline_table(connection: &str, table: &str) -> Result<Option<TableOutline>> {
    let name = TableName::parse(table).map_err(RunError::new)?;
    LazyConnection::to(connection).map_err(RunError::new)?.with(Purpose::Inspect, |database| {
        let Some(table) = database.describe_table(&name)? else { return Ok(None) };
        let numeric =
            table.columns.iter().filter(|column| column.kind.is_some_and(pipeline_data::Type::is_numeric));
        let has_rows = database.has_rows(&database.table_sql(&table.name))?;
        Ok(Some(TableOutline {
            has_rows,
            numeric_columns: numeric.map(|column| column.name.clone()).collect(),
        }))
    })
}
