//! The ledger: a table beside the target that says which commit it has taken last, and from which environment.
//! It moves in the same transaction as the rows, so a delivery that is repeated after a crash writes nothing.
//!
//! Each table also has one row of its own. Writers lock it to take turns, and its `outcomes` hold the table's
//! [`Provenance`]. Format 1 has `[]` there, so a table that it describes has no provenance until its next load.

use base64::{Engine, prelude::BASE64_STANDARD};
use pipeline_api::{Claim, Outcome, RunError};
use pipeline_data::{Type, Value};
use pipeline_table::schema::TableName;
use serde::{Serialize, de::DeserializeOwned};

use super::provenance::Provenance;
use crate::sql::database::{Database, SqlError, SqlResult, list};

const NAME: &str = "_pipeline_ledger";
const FORMAT_VERSION: i64 = 2;
/// Rows left by state stores that are gone, such as those of past containers, are dropped after this long.
const SECONDS_KEPT: i64 = 90 * 86_400;

/// In place of a lineage, for the table's own row.
const LOCK: &str = "(lock)";
/// In `outcomes`, until there is something to say.
const NOTHING: &str = "[]";
const LONGEST_PLAIN_OUTCOMES: usize = 1 << 16;
const INSERT: &str = "INSERT INTO {ledger} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// The ledger's rows about one table. Each destination has its own, since two may reach one table by different URLs.
pub(super) struct Ledger<'a> {
    name: TableName,
    table: &'a str,
    claim: &'a Claim,
}

pub(super) struct Entry {
    pub state_id: String,
    pub stage: String,
    pub pipeline: String,
    pub environment: String,
    pub sequence: u64,
}

impl<'a> Ledger<'a> {
    pub(super) fn of(table: &'a TableName, claim: &'a Claim) -> Self {
        Self {
            name: TableName { schema: table.schema.clone(), table: NAME.into() },
            table: &table.table,
            claim,
        }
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
        Ok(database.limits().can_create && database.describe_table(&self.name)?.is_some())
    }

    pub(super) fn entries(&self, database: &mut dyn Database) -> SqlResult<Vec<Entry>> {
        if self.exists(database)? { self.read_entries(database) } else { Ok(Vec::new()) }
    }

    fn read_entries(&self, database: &mut dyn Database) -> SqlResult<Vec<Entry>> {
        let sql = self.sql(database, "SELECT lineage, stage, pipeline, environment, last_commit, format_version FROM {ledger} WHERE table_name = ? AND lineage <> ?");
        let entry = |[state_id, stage, pipeline, environment, sequence, version]: [String; 6]| {
            self.check_format(&version)?;
            Ok(Entry { state_id, stage, pipeline, environment, sequence: sequence.parse().unwrap_or(0) })
        };
        database.texts(&sql, &[self.table.into(), LOCK.into()])?.into_iter().map(entry).collect()
    }

    fn check_format(&self, version: &str) -> SqlResult<()> {
        match version.parse() {
            Ok(1..=FORMAT_VERSION) => Ok(()),
            _ => Err(RunError::newer_format(format!("the ledger {}", self.name), version).into()),
        }
    }

    /// All that it says of the table, whether or not it exists.
    pub(super) fn read(&self, database: &mut dyn Database) -> SqlResult<(Vec<Entry>, Option<Provenance>)> {
        if !self.exists(database)? {
            return Ok((Vec::new(), None));
        }
        Ok((self.read_entries(database)?, self.provenance(database)?))
    }

    /// The ledger must exist.
    pub(super) fn provenance(&self, database: &mut dyn Database) -> SqlResult<Option<Provenance>> {
        let sql = self.sql(database, "SELECT outcomes, format_version FROM {ledger} WHERE lineage = ? AND stage = ? AND table_name = ?");
        let found = database.texts(&sql, &[LOCK.into(), LOCK.into(), self.table.into()])?.pop();
        found.map_or(Ok(None), |[text, version]| self.parse_provenance(&text, &version))
    }

    fn parse_provenance(&self, text: &str, version: &str) -> SqlResult<Option<Provenance>> {
        self.check_format(version)?;
        Ok((text != NOTHING).then(|| unpack(text)).transpose().map_err(RunError::internal)?)
    }

    /// Those of the tables in every schema of the database whose ledger we may read.
    pub(super) fn all_provenances(
        database: &mut dyn Database,
        claim: &Claim,
    ) -> SqlResult<Vec<(TableName, Provenance)>> {
        let schemas = match database.dialect().schemas_query() {
            Some(query) => {
                database.catalog(query, &[NAME.into()])?.into_iter().map(|[schema]| Some(schema)).collect()
            }
            None => vec![None],
        };
        let mut found = Vec::new();
        for schema in schemas {
            let name = TableName { schema, table: NAME.into() };
            let ledger = Ledger::of(&name, claim);
            if !ledger.exists(database)? {
                continue;
            }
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
        self.lock_table(database)?;
        let text = pack(provenance).map_err(RunError::internal)?;
        let save = "UPDATE {ledger} SET outcomes = ?, format_version = ? WHERE lineage = ? AND stage = ? AND table_name = ?";
        self.execute(
            database,
            save,
            &[text.into(), FORMAT_VERSION.into(), LOCK.into(), LOCK.into(), self.table.into()],
        )
        .map(drop)
    }

    /// Those in its schema that the pipeline has written.
    pub(super) fn tables(&self, database: &mut dyn Database) -> SqlResult<Vec<TableName>> {
        if !self.exists(database)? {
            return Ok(Vec::new());
        }
        let sql = self.sql(database, "SELECT DISTINCT table_name FROM {ledger} WHERE pipeline = ?");
        let found = database.texts(&sql, &[self.claim.pipeline.as_str().into()])?;
        Ok(found.into_iter().map(|[table]| TableName { schema: self.name.schema.clone(), table }).collect())
    }

    pub(super) fn create(&self, database: &mut dyn Database) -> SqlResult<()> {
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
        let create =
            dialect.create_table("{ledger}", &format!("{columns}, PRIMARY KEY (lineage, stage, table_name)"));
        match self.execute(database, &create, &[]) {
            Err(SqlError::Failed(cause)) => Err(RunError::new(format!("cannot create the ledger {}: {cause}", self.name))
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

    /// Moves our row to this commit, and holds its lock. If the commit was taken before, returns what came of it.
    pub(super) fn advance(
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
                let row = [state_id, stage, table, pipeline, environment, number, NOTHING.into(), now.into(), FORMAT_VERSION.into()];
                self.execute(database, INSERT, &row).map(|_| None).map_err(lost_race)
            }
        }
    }

    /// Refusals arise only in this transaction, so they are saved in it.
    pub(super) fn record(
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

    /// For a table whose rows have been replaced: a run with other progress then finds that its commits are gone.
    pub(super) fn forget_other_progress(&self, database: &mut dyn Database) -> SqlResult<()> {
        let forget =
            "UPDATE {ledger} SET last_commit = 0 WHERE table_name = ? AND lineage <> ? AND lineage <> ?";
        self.execute(database, forget, &[self.table, LOCK, &self.claim.state_id].map(Value::from)).map(drop)
    }

    /// Leaves each row its environment, which goes on guarding the table.
    pub(super) fn forget(&self, database: &mut dyn Database) -> SqlResult<()> {
        if self.entries(database)?.is_empty() {
            return Ok(());
        }
        self.clear(database)
    }

    pub(super) fn clear(&self, database: &mut dyn Database) -> SqlResult<()> {
        let parameters = [self.table, &self.claim.pipeline, self.claim.environment.name()].map(Value::from);
        self.execute(database, "UPDATE {ledger} SET last_commit = 0, outcomes = '[]' WHERE table_name = ? AND pipeline = ? AND environment = ?", &parameters).map(drop)
    }
}

/// JSON; or, since a list of scattered rows can outgrow a statement, that compressed and in Base64.
fn pack(value: &(impl Serialize + ?Sized)) -> std::io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(if json.len() <= LONGEST_PLAIN_OUTCOMES {
        json
    } else {
        BASE64_STANDARD.encode(zstd::encode_all(json.as_bytes(), 0)?)
    })
}

fn unpack<T: DeserializeOwned>(text: &str) -> std::io::Result<T> {
    if text.starts_with(['[', '{']) {
        return Ok(serde_json::from_str(text)?);
    }
    Ok(serde_json::from_slice(&zstd::decode_all(
        &BASE64_STANDARD.decode(text).map_err(std::io::Error::other)?[..],
    )?)?)
}

/// Two runs made the same thing at once; the loser finds it there when it tries again.
pub(super) fn lost_race(error: SqlError) -> SqlError {
    match error {
        SqlError::Refused(fault, _) => SqlError::Transient(fault.to_string()),
        other => other,
    }
}
