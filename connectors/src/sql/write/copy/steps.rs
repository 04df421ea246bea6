//! Runs the statements that change a target's schema, and words their failures.

use std::collections::HashMap;

use parking_lot::Mutex;
use pipeline_api::{Result, RunError};

use super::rows::FIT_THE_MASK;
use crate::sql::core::{
    Address, Database, Definitions, ObjectKind, Savepoint, SchemaObject, SqlError, SqlResult,
};

pub(super) fn definitions_of(address: &dyn Address) -> Result<&dyn Definitions> {
    address.definitions().ok_or_else(|| RunError::internal("a copy's target has no definitions"))
}

/// How a step is committed.
#[derive(Clone, Copy)]
pub(super) struct Steps<'a> {
    pub definitions: &'a dyn Definitions,
    /// The step is a part of the copy's one transaction. Otherwise each step has a transaction of its own.
    pub is_in_transaction: bool,
}

impl Steps<'_> {
    pub(super) fn run<T>(
        self,
        database: &mut dyn Database,
        work: impl FnOnce(&mut dyn Database) -> SqlResult<T>,
    ) -> SqlResult<T> {
        if self.is_in_transaction {
            return work(database);
        }
        self.definitions.begin_copy(database)?;
        let result = work(database)?;
        database.commit().map(|()| result)
    }

    pub(super) fn execute(self, database: &mut dyn Database, statements: &[String]) -> SqlResult<()> {
        self.run(database, |database| {
            statements.iter().try_for_each(|sql| database.execute(sql, &[]).map(drop))
        })
    }

    /// Like [`Self::execute`], but gives back the server's refusal, after which the copy can go on.
    pub(super) fn attempt(
        self,
        database: &mut dyn Database,
        statements: &[String],
    ) -> SqlResult<Option<SqlError>> {
        if self.is_in_transaction {
            database.savepoint(Savepoint::Set)?;
        }
        let refusal = match self.execute(database, statements) {
            Ok(()) => None,
            Err(error @ (SqlError::Failed(_) | SqlError::MissingTable(_) | SqlError::Refused(..))) => {
                Some(error)
            }
            Err(other) => return Err(other),
        };
        match (self.is_in_transaction, &refusal) {
            (true, None) => _ = database.savepoint(Savepoint::Release)?,
            (true, Some(_)) => {
                _ = (database.savepoint(Savepoint::RollBack)?, database.savepoint(Savepoint::Release)?)
            }
            (false, Some(_)) => database.roll_back()?,
            (false, None) => {}
        }
        Ok(refusal)
    }
}

/// The server's own words for a failure.
pub(super) fn cause_of(error: &SqlError) -> String {
    match error {
        SqlError::Refused(fault, _) => fault.to_string(),
        SqlError::MissingTable(cause) | SqlError::Transient(cause) | SqlError::Failed(cause) => cause.clone(),
        SqlError::Run(error) => error.message.clone(),
        SqlError::Restart => String::new(),
    }
}

/// For `map_err`: says what could not be done. `advice` is for a failure that is neither the rows' nor the network's.
pub(super) fn failed(action: String, advice: &str) -> impl FnOnce(SqlError) -> SqlError {
    move |error| {
        let message = format!("cannot {action}: {}", cause_of(&error));
        let advice = match &error {
            SqlError::Refused(fault, _) if fault.code() == "foreign_key" => {
                "copy the tables at both of its ends in one run, with their keys masked alike; or if one is the target's own, delete its rows that have lost their parents"
            }
            SqlError::Refused(..) => FIT_THE_MASK,
            SqlError::Transient(cause) if cause.to_lowercase().contains("lock") => {
                "end the target's other sessions that have a transaction open, and copy again"
            }
            SqlError::Transient(_) | SqlError::Run(_) | SqlError::Restart => return error,
            SqlError::MissingTable(_) | SqlError::Failed(_) => advice,
        };
        RunError::new(message).advise(advice).into()
    }
}

/// Makes a blueprint's objects, from any thread.
pub(super) struct Maker<'a> {
    pub objects: &'a [SchemaObject],
    pub steps: Steps<'a>,
    /// The target will be just like the source, so an object that cannot be made is a fault. Otherwise it may have needed
    /// a table that is left out, or that differs.
    pub is_exact: bool,
    /// By index, the objects that could not be made, each with the reason.
    pub failures: &'a Mutex<HashMap<usize, String>>,
}

impl Maker<'_> {
    fn is_dispensable(&self, object: &SchemaObject, error: Option<&SqlError>) -> bool {
        // A materialized view must not keep the rows of an earlier copy.
        let is_view_content = object.kind == ObjectKind::Content
            && object.needs.iter().any(|need| self.objects[*need].kind == ObjectKind::View);
        let may_lack_a_table = !self.is_exact && object.kind != ObjectKind::Table && !is_view_content;
        object.is_optional || (may_lack_a_table && !matches!(error, Some(SqlError::Refused(..))))
    }

    pub(super) fn make(&self, database: &mut dyn Database, index: usize) -> SqlResult<()> {
        let object = &self.objects[index];
        let advice = "give the target's user the right that it lacks, or its server the extension; or add --portable-schema";
        let explain = failed(format!("make the {}", object.label), advice);
        let lacking = object.needs.iter().find_map(|need| {
            let reason = self.failures.lock().get(need)?.clone();
            Some(format!("it needs {}, which could not be made: {reason}", self.objects[*need].label))
        });
        let error = match lacking {
            Some(reason) if object.kind != ObjectKind::Table => {
                self.failures.lock().insert(index, reason);
                return Ok(());
            }
            Some(reason) => SqlError::Failed(reason),
            None if !self.is_dispensable(object, None) => {
                return self.steps.execute(database, &object.create).map_err(explain);
            }
            None => match self.steps.attempt(database, &object.create) {
                Ok(None) => return Ok(()),
                Ok(Some(refusal)) => refusal,
                Err(error) => return Err(explain(error)),
            },
        };
        if !self.is_dispensable(object, Some(&error)) {
            return Err(explain(error));
        }
        self.failures.lock().insert(index, cause_of(&error));
        Ok(())
    }
}
