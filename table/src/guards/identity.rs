//! Tells a database from others, whatever address it is reached by.

use serde::{Deserialize, Serialize};

/// What a database says of itself. Ledgers store it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DatabaseIdentity {
    /// The database's name on its server.
    pub database: String,
    /// Differs from server to server, whatever address each is reached by.
    pub server: String,
    /// Set if a standby that is promoted has the same `server`.
    pub outlasts_failover: bool,
    /// Names the log that the server writes or, if it is a standby, replays. Unrelated primaries may share a name.
    pub log: String,
    pub is_standby: bool,
    /// How far that log has come, if the server says.
    #[serde(skip)]
    pub position: Option<u64>,
}

impl DatabaseIdentity {
    /// Whether the two hold the same data: they are the same database, or either is a standby on the other's log.
    pub fn is_same_source(&self, other: &Self) -> bool {
        let share_a_log =
            (self.is_standby || other.is_standby) && !self.log.is_empty() && self.log == other.log;
        self.database == other.database && (self.server == other.server || share_a_log)
    }

    /// A restored clone of the primary has a log of the same name, but is behind the standby.
    pub fn is_standby_of(&self, primary: &Self) -> bool {
        self.is_standby
            && !primary.is_standby
            && self.is_same_source(primary)
            && self.position <= primary.position
    }
}
