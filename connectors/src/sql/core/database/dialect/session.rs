//! The settings of a session, and its transactions.

use crate::sql::core::{Database, SqlResult};

/// What can be done with the one savepoint that a transaction uses.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Savepoint {
    Set,
    /// The savepoint stays set afterwards.
    RollBack,
    Release,
}

impl Savepoint {
    /// In standard SQL.
    pub(crate) fn statement(self) -> &'static str {
        match self {
            Self::Set => "SAVEPOINT slice",
            Self::RollBack => "ROLLBACK TO SAVEPOINT slice",
            Self::Release => "RELEASE SAVEPOINT slice",
        }
    }
}

/// Whatever these methods change ends with the connection, so a failure leaves nothing to undo.
pub(crate) trait Session {
    /// A driver runs these once, as it connects. If one fails, so does the connection.
    fn session(&self) -> Vec<String> {
        Vec::new()
    }

    /// A driver runs these in [`Database::begin`], as the transaction's first statements.
    fn transaction(&self) -> &'static [&'static str] {
        &[]
    }

    /// An origin runs these to start a transaction whose queries all see one moment. There are none if that would block
    /// writers.
    fn snapshot(&self) -> &'static [&'static str] {
        &[]
    }

    /// Called within a snapshot. Returns the statement with which another connection, straight after [`Self::snapshot`],
    /// comes to see the same moment. `None` if the database has none.
    fn export_snapshot(&self, _database: &mut dyn Database) -> SqlResult<Option<String>> {
        Ok(None)
    }

    /// The destination sets the savepoint before some rows, rolls back to it if a row is refused, and then releases it.
    /// Returns false if the rollback could not be done, so that the transaction must be given up.
    fn savepoint(&self, database: &mut dyn Database, step: Savepoint) -> SqlResult<bool> {
        database.execute(step.statement(), &[]).map(|_| true)
    }

    /// Puts the session in the time zone of the database's other sessions. The destination calls this in a transaction,
    /// before it changes a table whose `has_local_zone` is set.
    ///
    /// `has_instants` says that the statements to come will read or write a column of instants. If an instant cannot be
    /// bound with its offset, returns the offset in seconds at which it must be bound meanwhile.
    fn enter_local_zone(&self, _database: &mut dyn Database, _has_instants: bool) -> SqlResult<Option<i64>> {
        Ok(None)
    }

    /// Puts the session back in UTC. It follows each [`Self::enter_local_zone`], even if the change failed.
    fn leave_local_zone(&self, _database: &mut dyn Database) -> SqlResult<()> {
        Ok(())
    }

    /// Returns once all that has been committed is on disk, for a server that may answer a commit sooner. The
    /// destination calls this after the last commit, before source files are archived or deleted. After an error those
    /// files stay.
    fn await_durable(&self, _database: &mut dyn Database) -> SqlResult<()> {
        Ok(())
    }

    /// Makes the connection give up waiting for a table's lock after two seconds, or lets it wait again. A change log
    /// limits every connection on which an open snapshot depends. A migration waits for that snapshot, and any other
    /// connection waits behind the migration. The server cannot see that the snapshot in turn waits for that connection,
    /// so the application would be locked out for good.
    fn limit_lock_waits(&self, _database: &mut dyn Database, _is_limited: bool) -> SqlResult<()> {
        Ok(())
    }

    /// A statement with which a second connection can cancel whatever this one is running. It is asked for before a
    /// user's statements, if the driver has no way of its own.
    fn cancel_statement(&self, _database: &mut dyn Database) -> SqlResult<Option<String>> {
        Ok(None)
    }
}
