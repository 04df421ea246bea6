//! Finds out whether two connections reach the same data, under different addresses or through a standby.

use pipeline_api::{Result, RunError};
use pipeline_platform::is_same_file;
use pipeline_table::guards::DatabaseIdentity;

use super::LazyConnection;
use crate::sql::core::{Purpose, if_answered};

/// Asks a database for its identity. One that gives none goes by its address.
pub(crate) fn identify(connection: &mut LazyConnection) -> Result<DatabaseIdentity> {
    let found =
        connection.with(Purpose::Inspect, |database| if_answered(database.dialect().identity(database)))?;
    Ok(found.unwrap_or_else(|| DatabaseIdentity {
        server: connection.address.identity(),
        ..DatabaseIdentity::default()
    }))
}

/// Says why writing to `to` would change what `from` reads, if it would.
pub(crate) fn overlap(from: &mut LazyConnection, to: &mut LazyConnection) -> Result<Option<&'static str>> {
    let token = uuid::Uuid::new_v4().simple().to_string();
    let fingerprint = |connection: &mut LazyConnection| {
        let answer = connection.with(Purpose::Inspect, |database| {
            let query = database.dialect().fingerprint_query(&token);
            query.map_or(Ok(Vec::new()), |query| if_answered(database.texts::<1>(&query, &[])))
        })?;
        Ok::<_, RunError>(answer.into_iter().flatten().find(|text| !text.is_empty()))
    };
    let (first, second) = (fingerprint(from)?, fingerprint(to)?);
    let is_one_file =
        from.address.file().zip(to.address.file()).is_some_and(|(from, to)| is_same_file(from, to));
    if is_one_file || from.address.identity() == to.address.identity() || (first.is_some() && first == second)
    {
        return Ok(Some("FROM and TO are the same database"));
    }
    // `from` is asked first, so that if it is a standby, its primary cannot seem to be behind it.
    let is_standby = identify(from)?.is_standby_of(&identify(to)?);
    Ok(is_standby.then_some("FROM is a standby of TO, so the copy would overwrite its own source"))
}

/// [`overlap`] for two URLs.
pub fn overlap_of(from: &str, to: &str) -> Result<Option<&'static str>> {
    overlap(
        &mut LazyConnection::to(from).map_err(RunError::new)?,
        &mut LazyConnection::to(to).map_err(RunError::new)?,
    )
}
