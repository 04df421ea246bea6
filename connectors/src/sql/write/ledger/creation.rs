//! The ledger's row that says that a table is being created, for databases where `CREATE TABLE` commits by itself.
//!
//! The row has `(creating)` in `lineage` and `stage`. It outlasts a crash between the table and its provenance.

use pipeline_data::Value;

use super::{FORMAT_VERSION, INSERT, Ledger, NOTHING};
use crate::sql::core::{Database, SqlResult};

const CREATING: &str = "(creating)";
const ROW: &str = "FROM {ledger} WHERE lineage = ? AND table_name = ?";

impl Ledger<'_> {
    fn creation_key(&self) -> [Value<'static>; 2] {
        [CREATING.into(), self.place().into()]
    }

    /// Runs `work`, which creates the table and saves its provenance.
    pub(crate) fn while_creating(
        &self,
        database: &mut dyn Database,
        work: impl FnOnce(&mut dyn Database) -> SqlResult<()>,
    ) -> SqlResult<()> {
        if database.properties().transactional_ddl {
            return work(database);
        }
        let ([name, place], now) = (self.creation_key(), database.now()?.as_second());
        let row = [
            name.clone(),
            name.clone(),
            place,
            name.clone(),
            name,
            0i64.into(),
            NOTHING.into(),
            now.into(),
            FORMAT_VERSION.into(),
        ];
        // Either the row is there already, or `work` meets the same obstacle and names it better.
        _ = self.create(database).and_then(|()| self.execute(database, INSERT, &row));
        let created = work(database);
        let removed = self.execute(database, &format!("DELETE {ROW}"), &self.creation_key());
        created.and(removed.map(drop))
    }

    /// Whether a process has ended inside [`Self::while_creating`].
    pub(crate) fn was_being_created(&self, database: &mut dyn Database) -> SqlResult<bool> {
        let sql = self.sql(database, &format!("SELECT 1 {ROW}"));
        Ok(self.exists(database)? && !database.rows(&sql, &self.creation_key())?.is_empty())
    }
}
