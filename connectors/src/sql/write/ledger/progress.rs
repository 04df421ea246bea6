//! The ledger's rows that hold copies of pipelines' progress.
//!
//! They are in the ledger so that a role needs no right beyond those that the ledger takes. A log has one row for the
//! head of its latest record, and rows for the parts of each body. Their columns mean:
//!
//! | Column | Holds |
//! |---|---|
//! | `lineage` | The log's name |
//! | `stage` | `head`, or the numbers of the record and of the part |
//! | `table_name` | A digest of the table's name, so that no query about the table itself finds the row |
//! | `last_commit` | The record's number |
//! | `outcomes` | The text |

use pipeline_api::{LatestRecord, ProgressRecord, RunError, digest, progress_conflict};
use pipeline_data::Value;

use super::{
    FORMAT_VERSION, INSERT, Ledger,
    encoding::{pack, unpack},
    lost_race,
};
use crate::sql::core::{Database, SqlResult};

const PROGRESS: &str = "(progress)";
const HEAD: &str = "head";
/// Far below the size of statement that any server allows by default.
const MAX_PART_BYTES: usize = 1 << 18;

fn log_name(feed: &str) -> Value<'static> {
    format!("{PROGRESS} {}", &digest(feed)[..24]).into()
}

impl Ledger<'_> {
    pub(super) fn place(&self) -> String {
        format!("{PROGRESS} {}", &digest(&self.table.to_lowercase())[..16])
    }

    /// A pipeline has the same feed at each of its tables.
    fn log(&self, feed: &str) -> Value<'static> {
        log_name(&format!("{} {feed}", self.place()))
    }

    pub(crate) fn latest_progress(&self, database: &mut dyn Database) -> SqlResult<Vec<LatestRecord>> {
        if !self.exists(database)? {
            return Ok(Vec::new());
        }
        let sql = self
            .sql(database, "SELECT last_commit, outcomes FROM {ledger} WHERE table_name = ? AND stage = ?");
        let latest = |[number, text]: [String; 2]| {
            let (feed, head, refused) = unpack(&text).map_err(damaged)?;
            Ok(LatestRecord { feed, number: number.parse().unwrap_or(0), head, refused })
        };
        database.texts(&sql, &[self.place().into(), HEAD.into()])?.into_iter().map(latest).collect()
    }

    pub(crate) fn progress_bodies(
        &self,
        database: &mut dyn Database,
        feed: &str,
        last: u64,
    ) -> SqlResult<Vec<String>> {
        let select = "SELECT last_commit, outcomes FROM {ledger} WHERE lineage = ? AND stage <> ? AND last_commit <= ? ORDER BY stage";
        let parameters = [self.log(feed), HEAD.into(), Value::Long(last as i64)];
        let parts: Vec<[String; 2]> = database.texts(&self.sql(database, select), &parameters)?;
        // Another run has replaced the log since its head was read.
        if parts.last().is_none_or(|[number, _]| *number != last.to_string()) {
            return Err(progress_conflict().into());
        }
        let body = |parts: &[[String; 2]]| {
            let [body] =
                unpack(&parts.iter().map(|[_, text]| text.as_str()).collect::<String>()).map_err(damaged)?;
            Ok(body)
        };
        parts.chunk_by(|left, right| left[0] == right[0]).map(body).collect()
    }

    /// Adds the record in the caller's transaction, unless the log has it already. The ledger must exist.
    pub(crate) fn append_progress(
        &self,
        database: &mut dyn Database,
        record: &ProgressRecord,
        refused: u64,
    ) -> SqlResult<()> {
        let ProgressRecord { feed, number, head, body, is_whole } = record;
        let (log, place, now) = (self.log(feed), self.place(), database.now()?.as_second());
        let number = *number as i64;
        let row = |stage: String, text: String| {
            let [stage, place, progress, text] =
                [stage, place.clone(), PROGRESS.into(), text].map(Value::from);
            [
                log.clone(),
                stage,
                place,
                progress.clone(),
                progress,
                number.into(),
                text,
                now.into(),
                FORMAT_VERSION.into(),
            ]
        };
        let text = pack(&(feed, head, refused)).map_err(RunError::internal)?;
        let forward = "UPDATE {ledger} SET last_commit = ?, outcomes = ?, committed_at = ? WHERE lineage = ? AND stage = ? AND last_commit = ?";
        let parameters =
            [number.into(), text.as_str().into(), now.into(), log.clone(), HEAD.into(), (number - 1).into()];
        if self.execute(database, forward, &parameters)? == 0 {
            match self.latest_progress(database)?.iter().find(|latest| latest.feed == *feed) {
                Some(latest) if latest.head == *head => return Ok(()),
                None if number == 1 => {
                    self.execute(database, INSERT, &row(HEAD.into(), text)).map_err(lost_race)?
                }
                _ => return Err(progress_conflict().into()),
            };
        }
        if *is_whole {
            self.execute(
                database,
                "DELETE FROM {ledger} WHERE lineage = ? AND stage <> ?",
                &[log.clone(), HEAD.into()],
            )?;
        }
        // A packed text that is longer than one part is in Base64, so it can be cut anywhere.
        let packed = pack(&[body]).map_err(RunError::internal)?;
        for (index, part) in packed.as_bytes().chunks(MAX_PART_BYTES).enumerate() {
            let part = String::from_utf8_lossy(part).into_owned();
            self.execute(database, INSERT, &row(format!("{number:012}{index:06}"), part))?;
        }
        Ok(())
    }

    pub(crate) fn remove_progress(&self, database: &mut dyn Database, feed: &str) -> SqlResult<()> {
        if self.exists(database)? {
            self.execute(database, "DELETE FROM {ledger} WHERE lineage = ?", &[self.log(feed)])?;
        }
        Ok(())
    }
}

fn damaged(_: std::io::Error) -> RunError {
    RunError::damaged_progress()
}
