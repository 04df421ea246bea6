//! A connection that is made when it is needed.

use std::time::Duration;

use pipeline_api::{Builder, ConnectionRef, Network, Result, Secret, Stop};
use pipeline_table::schema::TableName;

use super::{
    address::Address,
    database::{Database, SqlError, SqlResult},
    mysql::MySql,
    postgres::Postgres,
    read::visibility::Complete,
    sqlite::Sqlite,
    sqlserver::SqlServer,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const LONGEST_STATEMENT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub connect: Duration,
    pub answer: Duration,
}

/// What a connection is for. It matters to SQLite, whose file may not exist yet.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It fails where the role's rights would hide a part of what is read.
    Read,
    /// A missing database counts as empty, and is not made.
    Inspect,
    Write,
}

/// A connection that is made when it is first needed, and again after it fails.
pub(crate) struct Link {
    pub address: Address,
    /// The same for links that can share a connection.
    pub session: Secret,
    /// Some connection to this database is marked so.
    pub is_non_production: bool,
    network: Network,
    open: Option<Connection>,
}

struct Connection {
    database: Box<dyn Database>,
    /// Kept for [`Complete`].
    is_in_transaction: bool,
}

impl Clone for Link {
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

impl Link {
    pub(crate) fn build(setting: &ConnectionRef, builder: &mut Builder<'_>) -> Option<Self> {
        let url = builder.connection(setting)?;
        let address = builder.check(&["connection"], Address::parse(url.expose()))?;
        builder.depends_on("connection", &address.identity());
        let session = if let Address::Sqlite(_) = address { address.identity().into() } else { url };
        let is_same = |url: &Secret| {
            Address::parse(url.expose()).is_ok_and(|marked| marked.identity() == address.identity())
        };
        let is_non_production = builder.non_production().iter().any(is_same);
        Some(Self { address, session, is_non_production, network: builder.network(), open: None })
    }

    /// Outside any pipeline.
    pub(crate) fn to(address: Address) -> Self {
        Self {
            address,
            session: Secret::default(),
            is_non_production: false,
            network: Network::default(),
            open: None,
        }
    }

    pub(crate) fn location_of(&self, table: &TableName) -> String {
        format!("table {table} of {}", self.address.identity())
    }

    /// The table that [`Self::location_of`] gave this text for.
    pub(crate) fn table_at(&self, location: &str) -> Option<TableName> {
        TableName::parse(
            location.strip_prefix("table ")?.strip_suffix(&format!(" of {}", self.address.identity()))?,
        )
        .ok()
    }

    pub(crate) fn timeouts(&self) -> Timeouts {
        Timeouts {
            connect: self.network.connect_timeout,
            answer: self.network.timeout.unwrap_or(DEFAULT_TIMEOUT),
        }
    }

    fn connect(&self, purpose: Purpose) -> SqlResult<Box<dyn Database>> {
        let timeouts = self.timeouts();
        Ok(match &self.address.with_password()? {
            Address::Sqlite(path) => Box::new(Sqlite::open(path, purpose, timeouts)?),
            Address::Postgres(server) => Box::new(Postgres::connect(server, timeouts)?),
            Address::MySql(server) => Box::new(MySql::connect(server, timeouts)?),
            Address::SqlServer(server) => Box::new(SqlServer::connect(server, timeouts)?),
            #[cfg(feature = "odbc")]
            Address::Odbc(source) => Box::new(super::odbc::Odbc::connect(source, timeouts)?),
        })
    }

    /// Runs `work`, and again on a new connection if it fails for a passing reason.
    /// After any error the connection is dropped, which rolls back whatever `work` had begun.
    pub(crate) fn with<T>(
        &mut self,
        purpose: Purpose,
        mut work: impl FnMut(&mut dyn Database) -> SqlResult<T>,
    ) -> Result<T> {
        self.network.clone().retry(|| self.once(purpose, &mut work))
    }

    pub(crate) fn once<T>(
        &mut self,
        purpose: Purpose,
        work: impl FnOnce(&mut dyn Database) -> SqlResult<T>,
    ) -> Result<T> {
        let is_stand_in =
            matches!(&self.address, Address::Sqlite(path) if purpose == Purpose::Inspect && !path.exists());
        let attempt = || {
            let mut open = match self.open.take() {
                Some(open) => open,
                None => Connection { database: self.connect(purpose)?, is_in_transaction: false },
            };
            let result = match purpose == Purpose::Read && !self.address.is_visible_only() {
                true => Complete::run(&mut *open.database, &mut open.is_in_transaction, work)?,
                false => work(&mut *open.database)?,
            };
            self.open = (!is_stand_in).then_some(open);
            Ok(result)
        };
        attempt().map_err(|error: SqlError| error.at(&self.address.identity()))
    }

    /// For statements that may take any time short of `timeout`. The connection is given up a little after that,
    /// which leaves time to cancel them.
    pub(crate) fn limited(mut self, stop: &Stop, timeout: Option<Duration>) -> Self {
        let longest = timeout.map_or(LONGEST_STATEMENT, |timeout| timeout.min(LONGEST_STATEMENT))
            + Duration::from_secs(2);
        self.network =
            Network { stop: stop.clone(), timeout: self.network.timeout.or(Some(longest)), ..self.network };
        self
    }
}
