//! Checks that a table may be written by this run, and binds a load's settings to its columns.

use pipeline_api::{Claim, Result, RunError};
use pipeline_data::{Type, Value};
use pipeline_table::schema::{ColumnSchema, TableSchema};

use super::{
    conform::{fit_setting, moment_for},
    ledger::{Entry, Ledger},
    load::{Load, SoftDelete, Strategy},
    scd::Dimension,
};
use crate::sql::database::{Database, SqlResult};

/// A table that exists, with the settings in its own names and types.
pub(super) struct Admitted {
    pub table: TableSchema,
    /// The ledger's rows about it.
    pub entries: Vec<Entry>,
    pub key: Vec<String>,
    pub ignore_changes: Vec<String>,
    /// The table that `diff` compares with, if it is another.
    pub compared: Option<TableSchema>,
    /// The table of `cdc_hash`, which is looked for at delivery.
    pub hashes: Option<TableSchema>,
    pub marker: Option<Marker>,
    pub dimension: Option<Dimension>,
}

/// The column of a soft delete.
pub(super) struct Marker {
    pub column: String,
    pub deleted: Value<'static>,
    pub live: Value<'static>,
    /// It holds the time of deletion, so any value marks a row.
    pub is_time: bool,
}

impl Marker {
    fn bind(settings: &SoftDelete, load: &Load, table: &TableSchema) -> Result<Self> {
        let column = table.column("soft_delete", &settings.column)?;
        let is_time = settings.values.is_none() && column.kind.is_some_and(Type::is_temporal);
        let [deleted, live] = match &settings.values {
            Some(values) => values.clone(),
            None if is_time => [moment_for(column, load.started), Value::Null],
            None => [true.into(), false.into()],
        };
        let [deleted, live] = [deleted, live].map(|value| fit_setting("soft_delete", value, column));
        Ok(Self { column: column.name.clone(), deleted: deleted?, live: live?, is_time })
    }
}

impl Load {
    /// Refuses a table that this run must not write to. `None` if it is yet to be created.
    pub(super) fn admit(&self, database: &mut dyn Database, claim: &Claim) -> SqlResult<Option<Admitted>> {
        if self.ledger && !database.limits().can_create {
            return Err(RunError::new(
                "this database cannot hold a ledger, so rows cannot be written exactly once",
            )
            .advise("set \"ledger\": false, and use a strategy such as `upsert` that can take a record twice")
            .into());
        }
        let Some(table) = database.describe_table(&self.table)? else {
            if self.create && database.limits().can_create {
                return Ok(None);
            }
            let error = RunError::new(database.no_table(&self.table));
            return Err(error.advise("create it, or set \"create\": true").into());
        };
        if !table.transactional {
            let refuse =
                |what| RunError::new(format!("the table {} has no transactions, so {what}", table.name));
            if matches!(self.strategy, Strategy::Replace | Strategy::Scd) {
                let error = refuse(format!("`{}` could leave it half written", self.strategy));
                return Err(error.advise("use `diff`; or, in MySQL, change its engine to InnoDB").into());
            } else if self.ledger {
                let error = refuse("rows cannot be written exactly once".into());
                return Err(error.advise("change its engine to InnoDB, or set \"ledger\": false").into());
            }
        }
        if claim.releases_input && !table.is_durable {
            let message = format!(
                "the table {} is unlogged, so a crash of the server would lose its rows after their files have gone",
                table.name
            );
            let advice = format!(
                "run ALTER TABLE {} SET LOGGED, or let the origin keep its files",
                database.table_sql(&table.name)
            );
            return Err(RunError::new(message).advise(advice).into());
        }
        let entries = Ledger::of(&table.name, claim).entries(database)?;
        self.check_ledger(database, &table, &entries, claim)?;
        let columns = |setting, names: &[String]| -> Result<Vec<String>> {
            names.iter().map(|name| Ok(table.column(setting, name)?.name.clone())).collect()
        };
        let key = self.unique_key(&table, columns("key", &self.key)?)?;
        let compared = self.compare_with.as_ref().map(|name| {
            let missing =
                || RunError::new(format!("`compare_with` names {name}, and there is no such table"));
            let other = database.describe_table(name)?.ok_or_else(missing)?;
            key.iter().try_for_each(|name| other.column("key", name).map(drop))?;
            SqlResult::Ok(other)
        });
        Ok(Some(Admitted {
            compared: compared.transpose()?,
            hashes: None,
            ignore_changes: columns("ignore_changes", &self.ignore_changes)?,
            marker: self
                .soft_delete
                .as_ref()
                .map(|settings| Marker::bind(settings, self, &table))
                .transpose()?,
            dimension: self.roles.as_ref().map(|roles| roles.bind(self, &table, &key)).transpose()?,
            entries,
            key,
            table,
        }))
    }

    fn check_ledger(
        &self,
        database: &mut dyn Database,
        table: &TableSchema,
        entries: &[Entry],
        claim: &Claim,
    ) -> SqlResult<()> {
        let foreign = entries
            .iter()
            .find(|entry| entry.environment != claim.environment.name() && !claim.switch_environment);
        let would_double = claim.incremental
            && !self.is_idempotent()
            && entries.iter().all(|entry| !claim.has_same_state(&entry.state_id));
        let older = entries
            .iter()
            .find(|entry| would_double && entry.pipeline == claim.pipeline && entry.sequence > 0);
        let error = match (foreign, older) {
            (Some(entry), _) => RunError::new(format!("the table {} was loaded by a {} run, and this is a {} run", table.name, entry.environment, claim.environment))
                .advise(format!("pass --env {}, or --switch-env if the table really is to change environment", entry.environment)),
            (_, Some(_)) => RunError::new(format!("this pipeline has loaded {} before, but this state store doesn't know what, so rows would be inserted twice", table.name))
                .advise("point --state at the old store; or run `pipeline reset` to load everything again"),
            _ => {
                if let Some(entry) = entries.iter().find(|entry| would_double && entry.sequence > 0) {
                    tracing::warn!("the pipeline `{}` has loaded {} too; if this one is that under a new name, its rows are being inserted again", entry.pipeline, table.name);
                }
                return Ok(());
            }
        };
        // A table that has been emptied or made anew has nothing left to protect.
        if has_rows(database, table)? { Err(error.into()) } else { Ok(()) }
    }

    fn unique_key(&self, table: &TableSchema, key: Vec<String>) -> Result<Vec<String>> {
        if !self.is_keyed() || self.strategy == Strategy::Scd {
            return Ok(key);
        }
        let key = if key.is_empty() { table.primary_key.clone() } else { key };
        let is_unique =
            table.unique_keys.iter().any(|unique| unique.iter().all(|column| key.contains(column)));
        if is_unique || (!table.lists_keys && !key.is_empty()) {
            return Ok(key);
        }
        let unique: Vec<String> =
            table.unique_keys.iter().map(|columns| format!("({})", columns.join(", "))).collect();
        let has = if unique.is_empty() {
            "has no unique key".to_owned()
        } else {
            format!("is unique only on {}", unique.join(" and "))
        };
        let wanted = if key.is_empty() {
            "no `key` is given".to_owned()
        } else {
            format!("the key is ({})", key.join(", "))
        };
        Err(RunError::new(format!("{wanted}, but the table {} {has}", table.name))
            .advise("set `key` to a unique key of the table, or add a unique index on it"))
    }

    /// Where times are text, a key in another spelling than ours would never match, and its row be doubled.
    pub(super) fn check_key_spelling(
        &self,
        database: &mut dyn Database,
        admitted: &Admitted,
    ) -> SqlResult<()> {
        let table = &admitted.table;
        let is_at_risk =
            |column: &&ColumnSchema| column.bounds.compares_as_text && admitted.key.contains(&column.name);
        for column in table.columns.iter().filter(is_at_risk).filter(|_| self.is_keyed()) {
            let (name, mut is_ours) = (database.quote(&column.name), true);
            let sql = format!(
                "SELECT {name}, CAST({name} AS TEXT) FROM {} WHERE {name} IS NOT NULL",
                database.table_sql(&table.name)
            );
            database.query(&sql, &[], &mut |row| {
                let is_utc = !matches!(row[0], Value::Zoned(moment) if moment.offset() != 0);
                is_ours = is_utc
                    && row[0].scalar_type() == column.kind
                    && row[1].as_str() == Some(&row[0].borrowed().into_text());
                is_ours
            })?;
            if !is_ours {
                let message = format!(
                    "the key `{}` of {} holds times in a spelling that no record would match",
                    column.name, table.name
                );
                return Err(RunError::new(message)
                    .advise("rewrite them in the form 2024-01-31 09:05:00, or declare the column TEXT")
                    .into());
            }
        }
        Ok(())
    }

    /// The store says which commit the table took last. If the database disagrees, it was restored or
    /// emptied, and input that this run leaves out would be missing from it.
    pub(super) fn check_nothing_is_lost(
        &self,
        database: &mut dyn Database,
        claim: &Claim,
        delivered: u64,
    ) -> SqlResult<()> {
        if let Some(table) = database.describe_table(&self.table)? {
            let entries = Ledger::of(&table.name, claim).entries(database)?;
            if entries.iter().any(|entry| {
                claim.has_same_state(&entry.state_id)
                    && entry.stage == self.stage
                    && entry.sequence >= delivered
            }) {
                // No error, since a staging table is emptied on purpose. A copy makes a check of its own.
                if self.copy_of.is_none() && !has_rows(database, &table)? {
                    tracing::warn!(
                        "the table {} is empty; if something else has removed its rows, --full loads everything again",
                        table.name
                    );
                }
                return Ok(());
            }
        } else if self.has_many_tables {
            // It may have been given up, and is looked for again if more records come for it.
            return Ok(());
        }
        let error = RunError::new(format!(
            "the table {} lacks rows that were delivered to it: it has been dropped, replaced, or restored from a backup",
            self.table
        ));
        Err(error.in_stage(&self.stage).advise("load everything again with --restart --full").into())
    }
}

pub(super) fn has_rows(database: &mut dyn Database, table: &TableSchema) -> SqlResult<bool> {
    database.has_rows(&database.table_sql(&table.name))
}

pub(super) fn count_rows(database: &mut dyn Database, table: &TableSchema) -> SqlResult<i64> {
    database.number(&format!("SELECT count(*) FROM {}", database.table_sql(&table.name)), &[])
}
