//! The ledger: a table beside the target that records which commit the target took last, and from which environment. It
//! changes in the same transaction as the rows, so a delivery that is repeated after a crash writes nothing.
//!
//! Each target table also has one lock row. Writers lock it to take turns, and its column `outcomes` holds the table's
//! [`Provenance`]. Format 1 has `[]` there, so such a table has no provenance until its next load.

mod creation;
mod encoding;
mod progress;
mod schema;

use pipeline_api::{Claim, Outcome, RunError, state_root};
use pipeline_data::{Type, Value};
use pipeline_table::{
    guards::Provenance,
    load::{LedgerEntry, Load},
    schema::TableName,
};

use self::encoding::{pack, unpack};
use crate::sql::core::{
    Database, Need, SqlError, SqlResult, list,
    rights::{DENIED, READ},
};

pub(super) use self::schema::{MadeObject, SchemaRecord};

const NAME: &str = "_pipeline_ledger";
const FORMAT_VERSION: i64 = 2;
/// Rows left by state stores that are gone, such as those of past containers, are dropped after this long.
const SECONDS_KEPT: i64 = 90 * 86_400;
/// The row of a store whose progress another has taken over is dropped after this long. Until then the row keeps a
/// process that is still trying a delivery from making it twice.
const SECONDS_KEPT_AFTER_TAKEOVER: i64 = 86_400;

/// Stands in the columns `lineage` and `stage` of a table's lock row. In other rows, `lineage` holds the state id.
const LOCK: &str = "(lock)";
/// The value of `outcomes` until an outcome or a provenance is saved.
const NOTHING: &str = "[]";
const INSERT: &str = "INSERT INTO {ledger} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// The ledger's rows about one table. Each destination has a row of its own, since two may reach one table by different
/// URLs.
pub(super) struct Ledger<'a> {
    name: TableName,
    table: &'a str,
    claim: &'a Claim,
    is_optional: bool,
}

impl<'a> Ledger<'a> {
    pub(crate) fn of(table: &'a TableName, claim: &'a Claim) -> Self {
        Self { name: Self::name_beside(table), table: &table.table, claim, is_optional: false }
    }

    /// For a load without a ledger, one that its role may not read counts as absent, since it is another role's.
    pub(crate) fn for_load(load: &Load, table: &'a TableName, claim: &'a Claim) -> Self {
        Self { is_optional: !load.ledger, ..Self::of(table, claim) }
    }

    pub(crate) fn name_beside(table: &TableName) -> TableName {
        TableName { schema: table.schema.clone(), table: NAME.into() }
    }

    fn sql(&self, database: &dyn Database, statement: &str) -> String {
        database.numbered(statement).replace("{ledger}", &database.table_sql(&self.name))
    }

    fn execute(
        &self,
        database: &mut dyn Database,
        statement: &str,
        parameters: &[Value<'_>],
    ) -> SqlResult<u64> {
        database.execute(&self.sql(database, statement), parameters)
    }

    fn exists(&self, database: &mut dyn Database) -> SqlResult<bool> {
        if !database.properties().can_create || database.describe_table(&self.name)?.is_none() {
            return Ok(false);
        }
        match database.dialect().rights().filter(|_| self.is_optional) {
            Some(rights) => Ok(rights.grants(database, Need::Table(&self.name, READ))?.is_empty()),
            None => Ok(true),
        }
    }

    pub(crate) fn entries(&self, database: &mut dyn Database) -> SqlResult<Vec<LedgerEntry>> {
        if self.exists(database)? { self.read_entries(database) } else { Ok(Vec::new()) }
    }

    fn read_entries(&self, database: &mut dyn Database) -> SqlResult<Vec<LedgerEntry>> {
        let sql = self.sql(database, "SELECT lineage, stage, pipeline, environment, last_commit, format_version FROM {ledger} WHERE table_name = ? AND lineage <> ?");
        let entry = |[state_id, stage, pipeline, environment, sequence, version]: [String; 6]| {
            self.check_format(&version)?;
            Ok(LedgerEntry {
                state_id,
                stage,
                pipeline,
                environment,
                sequence: sequence.parse().unwrap_or(0),
            })
        };
        database.texts(&sql, &[self.table.into(), LOCK.into()])?.into_iter().map(entry).collect()
    }

    fn check_format(&self, version: &str) -> SqlResult<()> {
        match version.parse() {
            Ok(1..=FORMAT_VERSION) => Ok(()),
            _ => Err(RunError::newer_format(format!("the ledger {}", self.name), version).into()),
        }
    }

    /// The table's entries and its provenance. Both are empty if there is no ledger.
    pub(crate) fn read(
        &self,
        database: &mut dyn Database,
    ) -> SqlResult<(Vec<LedgerEntry>, Option<Provenance>)> {
        if !self.exists(database)? {
            return Ok((Vec::new(), None));
        }
        Ok((self.read_entries(database)?, self.provenance(database)?))
    }

    /// The table's provenance, if a load has saved one. The ledger must exist.
    pub(crate) fn provenance(&self, database: &mut dyn Database) -> SqlResult<Option<Provenance>> {
        self.lock_outcomes(database)?
            .map_or(Ok(None), |[text, version]| self.parse_provenance(&text, &version))
    }

    /// The columns `outcomes` and `format_version` of the lock row.
    fn lock_outcomes(&self, database: &mut dyn Database) -> SqlResult<Option<[String; 2]>> {
        let sql = self.sql(database, "SELECT outcomes, format_version FROM {ledger} WHERE lineage = ? AND stage = ? AND table_name = ?");
        Ok(database.texts(&sql, &[LOCK.into(), LOCK.into(), self.table.into()])?.pop())
    }

    /// The schemas that have a ledger which we may read.
    fn schemas(database: &mut dyn Database, claim: &Claim) -> SqlResult<Vec<Option<String>>> {
        if let Some(query) = database.dialect().schemas_query() {
            return Ok(database
                .catalog(query, &[NAME.into()])?
                .into_iter()
                .map(|[schema]| Some(schema))
                .collect());
        }
        Ok(Vec::from_iter(Ledger::of(&TableName::default(), claim).exists(database)?.then_some(None)))
    }

    fn parse_provenance(&self, text: &str, version: &str) -> SqlResult<Option<Provenance>> {
        self.check_format(version)?;
        Ok((text != NOTHING).then(|| unpack(text)).transpose().map_err(RunError::internal)?)
    }

    /// The provenances of the tables in every schema of the database whose ledger we may read.
    pub(super) fn all_provenances(
        database: &mut dyn Database,
        claim: &Claim,
    ) -> SqlResult<Vec<(TableName, Provenance)>> {
        let mut found = Vec::new();
        for schema in Self::schemas(database, claim)? {
            let name = TableName { schema, table: NAME.into() };
            let ledger = Ledger::of(&name, claim);
            let sql = ledger
                .sql(database, "SELECT table_name, outcomes, format_version FROM {ledger} WHERE lineage = ?");
            for [table, text, version] in database.texts(&sql, &[LOCK.into()])? {
                let table = TableName { table, ..name.clone() };
                found.extend(ledger.parse_provenance(&text, &version)?.map(|provenance| (table, provenance)));
            }
        }
        Ok(found)
    }

    pub(super) fn save_provenance(
        &self,
        database: &mut dyn Database,
        provenance: &Provenance,
    ) -> SqlResult<()> {
        self.save_lock_outcomes(database, provenance)
    }

    fn save_lock_outcomes(
        &self,
        database: &mut dyn Database,
        value: &impl serde::Serialize,
    ) -> SqlResult<()> {
        self.lock_table(database)?;
        let text = pack(value).map_err(RunError::internal)?;
        let save = "UPDATE {ledger} SET outcomes = ?, format_version = ? WHERE lineage = ? AND stage = ? AND table_name = ?";
        self.execute(
            database,
            save,
            &[text.into(), FORMAT_VERSION.into(), LOCK.into(), LOCK.into(), self.table.into()],
        )
        .map(drop)
    }

    /// The tables in the ledger's schema that the pipeline has written.
    pub(super) fn tables(&self, database: &mut dyn Database) -> SqlResult<Vec<TableName>> {
        if !self.exists(database)? {
            return Ok(Vec::new());
        }
        let sql = self.sql(database, "SELECT DISTINCT table_name FROM {ledger} WHERE pipeline = ?");
        let found = database.texts(&sql, &[self.claim.pipeline.as_str().into()])?;
        Ok(found.into_iter().map(|[table]| TableName { schema: self.name.schema.clone(), table }).collect())
    }

    pub(crate) fn create(&self, database: &mut dyn Database) -> SqlResult<()> {
        if database.describe_table(&self.name)?.is_some() {
            return Ok(());
        }
        let dialect = database.dialect();
        let (key, number) = (dialect.column_sql(Type::String, true), dialect.column_sql(Type::Long, false));
        let text = dialect.long_text_sql();
        let columns = [
            ("lineage", &key),
            ("stage", &key),
            ("table_name", &key),
            ("pipeline", &key),
            ("environment", &key),
            ("last_commit", &number),
            ("outcomes", &text),
            ("committed_at", &number),
            ("format_version", &number),
        ];
        let columns = list(columns, |(name, kind): (&str, &String)| format!("{name} {kind} NOT NULL"));
        // With the table's name first, the loads of different tables neither read nor lock each other's rows.
        let create = dialect
            .create_table("{ledger}", &format!("{columns}, PRIMARY KEY (table_name, lineage, stage)"))
            + &dialect.distributed_by("table_name");
        match self.execute(database, &create, &[]) {
            Err(SqlError::Failed(cause)) if cause.ends_with(DENIED) || database.dialect().rights().is_none() => Err(RunError::new(format!("cannot create the ledger {}: {cause}", self.name))
                .advise("grant the right to create it, or set \"ledger\": false and accept that a crash may write rows twice")
                .into()),
            created => created.map(drop).map_err(lost_race),
        }
    }

    /// Keeps other runs from writing to the table between this transaction's reading it and its commit.
    pub(super) fn lock_table(&self, database: &mut dyn Database) -> SqlResult<()> {
        let [lock, table, zero]: [Value<'_>; 3] = [LOCK.into(), self.table.into(), 0i64.into()];
        let take = "UPDATE {ledger} SET committed_at = ? WHERE lineage = ? AND stage = ? AND table_name = ?";
        if self.execute(database, take, &[zero.clone(), lock.clone(), lock.clone(), table.clone()])? == 0 {
            let row = [
                lock.clone(),
                lock.clone(),
                table,
                lock.clone(),
                lock,
                zero.clone(),
                NOTHING.into(),
                zero,
                FORMAT_VERSION.into(),
            ];
            self.execute(database, INSERT, &row).map_err(lost_race)?;
        }
        Ok(())
    }

    /// Moves the stage's row to this commit, and holds its lock until the transaction ends. If the table has taken the
    /// commit before, returns the outcomes that were saved then, and the caller must write nothing.
    pub(crate) fn advance(
        &self,
        database: &mut dyn Database,
        stage: &str,
        sequence: u64,
    ) -> SqlResult<Option<Vec<Outcome>>> {
        let Claim { state_id, pipeline, environment, .. } = self.claim;
        let [state_id, stage, table, pipeline, environment] =
            [state_id, stage, self.table, pipeline, environment.name()].map(Value::from);
        let (number, now) = (Value::Long(sequence as i64), database.now()?.as_second());
        let forward = "UPDATE {ledger} SET last_commit = ?, committed_at = ?, format_version = ? WHERE lineage = ? AND stage = ? AND table_name = ? AND last_commit < ?";
        if self.execute(
            database,
            forward,
            &[
                number.clone(),
                now.into(),
                FORMAT_VERSION.into(),
                state_id.clone(),
                stage.clone(),
                table.clone(),
                number.clone(),
            ],
        )? == 1
        {
            return Ok(None);
        }
        let current = self.sql(
            database,
            "SELECT last_commit, outcomes FROM {ledger} WHERE lineage = ? AND stage = ? AND table_name = ?",
        );
        match database.texts(&current, &[state_id.clone(), stage.clone(), table.clone()])?.pop() {
            Some([taken, outcomes]) if taken == sequence.to_string() => Ok(Some(unpack(&outcomes).map_err(RunError::internal)?)),
            Some(_) => Err(RunError::new(format!("the ledger {} is ahead of this run", self.name))
                .advise("another run has taken over, or the state folder is an old copy; in that case run `pipeline reset`")
                .into()),
            None => {
                let stale = "DELETE FROM {ledger} WHERE table_name = ? AND lineage <> ? AND (environment <> ? OR (pipeline = ? AND committed_at < ?))";
                self.execute(database, stale, &[table.clone(), LOCK.into(), environment.clone(), pipeline.clone(), (now - SECONDS_KEPT).into()])?;
                let taken_over = "DELETE FROM {ledger} WHERE table_name = ? AND stage = ? AND lineage LIKE ? AND committed_at < ?";
                let same_root = format!("{}+%", state_root(&self.claim.state_id));
                if !self.claim.is_shard() {
                    self.execute(database, taken_over, &[table.clone(), stage.clone(), same_root.into(), (now - SECONDS_KEPT_AFTER_TAKEOVER).into()])?;
                }
                let row = [state_id, stage, table, pipeline, environment, number, NOTHING.into(), now.into(), FORMAT_VERSION.into()];
                self.execute(database, INSERT, &row).map(|_| None).map_err(lost_race)
            }
        }
    }

    /// Saves the commit's outcomes in its own transaction. A repeated delivery writes nothing, so it could not find the
    /// refusals again.
    pub(crate) fn record(
        &self,
        database: &mut dyn Database,
        stage: &str,
        outcomes: &[Outcome],
    ) -> SqlResult<()> {
        let outcomes = pack(outcomes).map_err(RunError::internal)?;
        let parameters =
            [outcomes.into(), self.claim.state_id.as_str().into(), stage.into(), self.table.into()];
        self.execute(
            database,
            "UPDATE {ledger} SET outcomes = ? WHERE lineage = ? AND stage = ? AND table_name = ?",
            &parameters,
        )
        .map(drop)
    }

    /// Called when the table's rows are replaced. A run under another state id then finds that its commits are gone.
    pub(super) fn forget_other_progress(&self, database: &mut dyn Database) -> SqlResult<()> {
        let forget =
            "UPDATE {ledger} SET last_commit = 0 WHERE table_name = ? AND lineage <> ? AND lineage <> ?";
        self.execute(database, forget, &[self.table, LOCK, &self.claim.state_id].map(Value::from)).map(drop)
    }

    /// For `pipeline reset`: forgets the pipeline's commits. Its rows stay, since their environment still guards the
    /// table.
    pub(super) fn forget(&self, database: &mut dyn Database) -> SqlResult<()> {
        if self.entries(database)?.is_empty() {
            return Ok(());
        }
        self.clear(database)
    }

    pub(crate) fn clear(&self, database: &mut dyn Database) -> SqlResult<()> {
        let parameters = [self.table, &self.claim.pipeline, self.claim.environment.name()].map(Value::from);
        self.execute(database, "UPDATE {ledger} SET last_commit = 0, outcomes = '[]' WHERE table_name = ? AND pipeline = ? AND environment = ?", &parameters).map(drop)
    }
}

/// For `map_err`, where two runs may create the same table or row at once. The loser's error becomes transient, and its
/// next attempt finds the winner's work.
pub(super) fn lost_race(error: SqlError) -> SqlError {
    match error {
        SqlError::Refused(fault, _) => SqlError::Transient(fault.to_string()),
        other => other,
    }
}
