//! Recognises a database behind another name, and its standbys.

use pipeline_api::{Result, RunError};
use pipeline_platform::is_same_file;
use serde::{Deserialize, Serialize};

use super::{
    address::Address,
    database::{SqlError, SqlResult},
    link::{Link, Purpose},
};

/// What a database says of itself. Ledgers store it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Its name on its server.
    pub database: String,
    /// Differs from server to server, whatever address each is reached by.
    pub server: String,
    /// A standby that is promoted has the same `server`.
    pub outlasts_failover: bool,
    /// Names the log that the server writes or, if it is a standby, replays. Unrelated primaries may share a name.
    pub log: String,
    pub is_standby: bool,
    /// How far that log has come, if the server says.
    #[serde(skip)]
    pub position: Option<u64>,
}

impl Identity {
    /// Whether the two hold the same data: they are one database, or one of them is a standby.
    pub(super) fn is_same_source(&self, other: &Self) -> bool {
        let share_a_log =
            (self.is_standby || other.is_standby) && !self.log.is_empty() && self.log == other.log;
        self.database == other.database && (self.server == other.server || share_a_log)
    }

    /// A restored clone of the primary has a log of the same name, but is behind the standby.
    fn is_standby_of(&self, primary: &Self) -> bool {
        self.is_standby
            && !primary.is_standby
            && self.is_same_source(primary)
            && self.position <= primary.position
    }
}

/// A server that lacks what a query asks for, or doesn't let us see it, gives no answer rather than an error.
pub(super) fn if_answered<T: Default>(answer: SqlResult<T>) -> SqlResult<T> {
    match answer {
        Err(SqlError::Failed(_) | SqlError::MissingTable(_)) => Ok(T::default()),
        other => other,
    }
}

/// A database that doesn't say what it is goes by its address.
pub(super) fn identify(link: &mut Link) -> Result<Identity> {
    let found = link.with(Purpose::Inspect, |database| if_answered(database.dialect().identity(database)))?;
    Ok(found.unwrap_or_else(|| Identity { server: link.address.identity(), ..Identity::default() }))
}

/// Says why writing to `to` would change what `from` reads, if it would.
pub(super) fn overlap(from: &mut Link, to: &mut Link) -> Result<Option<&'static str>> {
    let token = uuid::Uuid::new_v4().simple().to_string();
    let fingerprint = |link: &mut Link| {
        let answer = link.with(Purpose::Inspect, |database| {
            let query = database.dialect().fingerprint_query(&token);
            query.map_or(Ok(Vec::new()), |query| if_answered(database.texts::<1>(&query, &[])))
        })?;
        Ok::<_, RunError>(answer.into_iter().flatten().find(|text| !text.is_empty()))
    };
    let (first, second) = (fingerprint(from)?, fingerprint(to)?);
    let is_one_file = matches!((&from.address, &to.address), (Address::Sqlite(from), Address::Sqlite(to)) if is_same_file(from, to));
    if is_one_file || from.address.identity() == to.address.identity() || (first.is_some() && first == second)
    {
        return Ok(Some("FROM and TO are the same database"));
    }
    // The standby is asked first, so that its primary cannot be behind it.
    let is_standby = identify(from)?.is_standby_of(&identify(to)?);
    Ok(is_standby.then_some("FROM is a standby of TO, so the copy would overwrite its own source"))
}

/// [`overlap`] for two connections.
pub fn overlap_of(from: &str, to: &str) -> Result<Option<&'static str>> {
    let link = |connection| Address::parse(connection).map(Link::to).map_err(RunError::new);
    overlap(&mut link(from)?, &mut link(to)?)
}
