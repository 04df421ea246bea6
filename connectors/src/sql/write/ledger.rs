//! The ledger: a table beside the target that says which commit it has taken last, and from which environment.
//! It moves in the same transaction as the rows, so a delivery that is repeated after a crash writes nothing.

use base64::{Engine, prelude::BASE64_STANDARD};
use pipeline_engine::{Claim, Outcome, RunError};
use pipeline_expression::{Type, Value};

use crate::sql::{
    catalog::TableName,
    database::{Database, SqlError, SqlResult, list},
};

const NAME: &str = "_pipeline_ledger";
const FORMAT_VERSION: i64 = 1;
/// Rows left by state stores that are gone, such as those of past containers, are dropped after this long.
const SECONDS_KEPT: i64 = 90 * 86_400;

/// In place of a lineage, for the row that makes writers of one table take turns.
const LOCK: &str = "(lock)";
const LONGEST_PLAIN_OUTCOMES: usize = 1 << 16;
const INSERT: &str = "INSERT INTO {ledger} VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// The ledger's rows about one table. Each destination has its own, since two may reach one table by different URLs.
pub(super) struct Ledger<'a> {
    name: TableName,
    table: &'a str,
    claim: &'a Claim,
}

pub(super) struct Entry {
    pub lineage: String,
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
        if !self.exists(database)? {
            return Ok(Vec::new());
        }
        let sql = self.sql(database, "SELECT lineage, stage, pipeline, environment, last_commit, format_version FROM {ledger} WHERE table_name = ? AND lineage <> ?");
        let entry = |[lineage, stage, pipeline, environment, sequence, version]: [String; 6]| match version
            .parse()
        {
            Ok(FORMAT_VERSION) => {
                Ok(Entry { lineage, stage, pipeline, environment, sequence: sequence.parse().unwrap_or(0) })
            }
            _ => Err(RunError::newer_format(format!("the ledger {}", self.name), version).into()),
        };
        database.texts(&sql, &[self.table.into(), LOCK.into()])?.into_iter().map(entry).collect()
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
                "[]".into(),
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
        let Claim { lineage, pipeline, environment, .. } = self.claim;
        let [lineage, stage, table, pipeline, environment] =
            [lineage, stage, self.table, pipeline, environment.name()].map(Value::from);
        let (number, now) = (Value::Long(sequence as i64), database.now()?.as_second());
        let forward = "UPDATE {ledger} SET last_commit = ?, committed_at = ? WHERE lineage = ? AND stage = ? AND table_name = ? AND last_commit < ?";
        if self.execute(
            database,
            forward,
            &[number.clone(), now.into(), lineage.clone(), stage.clone(), table.clone(), number.clone()],
        )? == 1
        {
            return Ok(None);
        }
        let current = self.sql(
            database,
            "SELECT last_commit, outcomes FROM {ledger} WHERE lineage = ? AND stage = ? AND table_name = ?",
        );
        match database.texts(&current, &[lineage.clone(), stage.clone(), table.clone()])?.pop() {
            Some([taken, outcomes]) if taken == sequence.to_string() => Ok(Some(unpack(&outcomes).map_err(RunError::internal)?)),
            Some(_) => Err(RunError::new(format!("the ledger {} is ahead of this run", self.name))
                .advise("another run has taken over, or the state folder is an old copy; in that case run `pipeline reset`")
                .into()),
            None => {
                let stale = "DELETE FROM {ledger} WHERE table_name = ? AND lineage <> ? AND (environment <> ? OR (pipeline = ? AND committed_at < ?))";
                self.execute(database, stale, &[table.clone(), LOCK.into(), environment.clone(), pipeline.clone(), (now - SECONDS_KEPT).into()])?;
                let row = [lineage, stage, table, pipeline, environment, number, "[]".into(), now.into(), FORMAT_VERSION.into()];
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
            [outcomes.into(), self.claim.lineage.as_str().into(), stage.into(), self.table.into()];
        self.execute(
            database,
            "UPDATE {ledger} SET outcomes = ? WHERE lineage = ? AND stage = ? AND table_name = ?",
            &parameters,
        )
        .map(drop)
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
fn pack(outcomes: &[Outcome]) -> std::io::Result<String> {
    let json = serde_json::to_string(outcomes)?;
    Ok(if json.len() <= LONGEST_PLAIN_OUTCOMES {
        json
    } else {
        BASE64_STANDARD.encode(zstd::encode_all(json.as_bytes(), 0)?)
    })
}

fn unpack(text: &str) -> std::io::Result<Vec<Outcome>> {
    if text.starts_with('[') {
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
