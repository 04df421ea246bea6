//! Decides, as a run starts, what to read of each table.

use std::{collections::BTreeMap, sync::Arc};

use jiff::civil::DateTime;
use parking_lot::Mutex;
use pipeline_api::{OpenContext, Result, RunError, Source};

use super::{
    boundary::prepare_filter,
    cursor::Cursor,
    cursor_value::CursorValue,
    expectations::check_table,
    fingerprint::Fingerprint,
    projection::Projection,
    row_hash::HashRecipe,
    scan::{Scanner, can_resume_by},
    seen_filter::{RowHashes, SeenRowFilter},
    selection::TableSelection,
    state::{ScanProgress, TableState, Watermark},
    subset::{Subset, SubsetRows},
    watermark::{Incremental, OpenTransactions, no_such_column},
};
use crate::{
    concealment::Concealment,
    contract::Contract,
    sql::core::{Address, Database, Query, SqlResult},
    tagging::sensitive::Sensitive,
};

pub(super) enum ReadInput {
    Tables(TableSelection),
    Query(Query),
}

pub(super) struct ReadPlanner {
    pub address: Arc<dyn Address>,
    pub subject: ReadInput,
    pub sensitive: Sensitive,
    pub subset: Option<Subset>,
    pub incremental: Option<Incremental>,
    pub readers: usize,
    /// Set if the tables are read in no order, this many at a time.
    pub tables_at_once: Option<usize>,
    pub as_stored: bool,
    pub concealment: Arc<Concealment>,
    pub contract: Contract,
}

/// A table that is to be read.
pub(super) struct PlannedScan {
    pub scanner: Arc<Scanner>,
    pub fingerprint: Fingerprint,
    /// Set if each value must be checked, so that nothing may be delivered before the last.
    pub contract: Option<Contract>,
    /// The watermark that the last finished scan left.
    pub last: Watermark,
    /// It has no ranges until the scan has begun.
    pub progress: ScanProgress,
}

impl PlannedScan {
    pub(super) fn unfinished_state(&self, progress: ScanProgress) -> TableState {
        TableState {
            fingerprint: self.fingerprint.clone(),
            watermark: self.last.clone(),
            progress: Some(progress),
        }
    }
}

/// What is learnt of a table before the open transactions are looked at.
struct SurveyedTable {
    projection: Projection,
    cursor: Option<Cursor>,
    state: TableState,
    /// The cursor's highest value.
    highest: Option<CursorValue>,
    subset_rows: Option<SubsetRows>,
    /// See [`PlannedScan::contract`].
    contract: Option<Contract>,
}

impl ReadPlanner {
    /// See [`pipeline_api::OriginProperties::input`].
    pub(super) fn input(&self) -> String {
        let server = self.address.written_identity();
        match &self.subject {
            ReadInput::Tables(selection) => {
                let names: Vec<String> = selection.wanted.iter().map(ToString::to_string).collect();
                format!("{server} {}", names.join(","))
            }
            ReadInput::Query(query) => format!("{server} {}", query.digest()),
        }
    }

    fn projections(&self, database: &mut dyn Database) -> SqlResult<Vec<Projection>> {
        let projections = match &self.subject {
            ReadInput::Query(query) => vec![Projection::of_query(database, query, &self.sensitive)?],
            ReadInput::Tables(selection) => {
                let tables =
                    selection.resolve(database)?.into_iter().map(|selected| selected.table).collect();
                let mut all = Projection::of_tables(database, tables, &self.sensitive, &Source::default())?;
                if self.as_stored && self.address.properties().stores_any_value {
                    all.iter_mut().for_each(|projection| projection.read_as_stored(database));
                }
                all
            }
        };
        for (setting, names) in
            self.incremental.iter().flat_map(|own| [("columns", &own.columns), ("key", &own.key)])
        {
            if let Some(name) = names
                .iter()
                .find(|name| projections.iter().all(|projection| projection.column_index(name).is_none()))
            {
                return Err(no_such_column(setting, name, &projections).into());
            }
        }
        Ok(projections)
    }

    /// The columns to order by, and whether they come from `incremental.key` instead of a primary key. There are none
    /// if the read cannot be resumed.
    fn key(&self, database: &dyn Database, projection: &Projection) -> (Vec<usize>, bool) {
        let find = |names: &[String]| {
            names
                .iter()
                .map(|name| projection.column_index(name))
                .collect::<Option<Vec<_>>>()
                .filter(|key| !key.is_empty())
        };
        let primary = projection.table.as_ref().and_then(|table| find(&table.primary_key));
        // A database whose readers block writers is read in pages, and without an index each page would sort the whole
        // table.
        let given = match &self.incremental {
            Some(incremental) if !database.properties().readers_block_writers => {
                find(&incremental.key).filter(|given| Some(given) != primary.as_ref())
            }
            _ => None,
        };
        let declared = projection.table.as_ref().map_or(&projection.columns, |table| &table.columns);
        // A key's values are saved in the state, which must hold no sensitive value.
        let serves =
            |index: &usize| can_resume_by(&declared[*index]) && projection.fields[*index].tag.is_none();
        match given.clone().or(primary).filter(|key| key.iter().all(serves)) {
            Some(key) => (key, given.is_some()),
            None => (Vec::new(), false),
        }
    }

    /// `None` if the table starts from nothing.
    fn saved_state(
        &self,
        name: &str,
        fingerprint: &Fingerprint,
        context: &OpenContext<'_>,
    ) -> Result<Option<TableState>> {
        let saved = match context.split() {
            Some(split) if !context.state.this_run.contains_key(name) => Some(TableState::of_split(split)?.1),
            _ => TableState::find(&context.restored_state(), name)?,
        };
        let Some(saved) = saved else { return Ok(None) };
        // An empty table cannot show whether an untyped column holds times or numbers, so its fingerprint may change.
        let has_position =
            saved.watermark.floor.is_some() || saved.watermark.parts > 0 || saved.progress.is_some();
        if saved.fingerprint.matches(fingerprint) {
            return Ok(Some(saved));
        }
        if !has_position {
            return Ok(Some(TableState {
                watermark: Watermark { recipe: None, ..saved.watermark },
                ..saved
            }));
        }
        let change =
            format!("the position in {name} was saved for another server, query or `incremental.columns`");
        if !context.repeats.is_idempotent() || context.split().is_some() {
            return Err(RunError::new(change)
                .advise("undo the change, or read everything again with --restart --full"));
        }
        tracing::warn!("{change}, so it is read from the start");
        Ok(None)
    }

    /// The order of the questions matters: see [`Watermarks`].
    pub(super) fn plan(
        &self,
        database: &mut dyn Database,
        context: &OpenContext<'_>,
    ) -> SqlResult<Vec<PlannedScan>> {
        let clock = self.incremental.is_some().then(|| OpenTransactions::clock(database)).transpose()?;
        let projections = self.projections(database)?;
        let mut subsets = Vec::new().into_iter();
        if let Some(subset) = &self.subset {
            database.begin_snapshot()?;
            subsets = subset.choose(database, &projections, self.sensitive.policy.policy())?.into_iter();
        }
        let table_name =
            |projection: &Projection| projection.source.attribute("table").unwrap_or_default().to_owned();
        let names: Vec<String> = projections.iter().map(table_name).collect();
        let mut tables = Vec::new();
        for (projection, name) in projections.into_iter().zip(&names) {
            tables.extend(self.survey_table(
                database,
                projection,
                self.contract.for_table(name, &names),
                subsets.next().flatten(),
                clock,
                context,
            )?);
        }
        let transactions = clock.map(|clock| OpenTransactions::observe(database, clock)).transpose()?;
        if let Some(transactions) = &transactions
            && !context.run.is_repeat
            && context.split().is_none()
        {
            self.warn_of_risks(transactions, context.stage);
        }
        // In one snapshot, no row arrives without the row that it refers to.
        if tables.len() > 1 && self.readers == 1 && self.subset.is_none() {
            database.begin_snapshot()?;
        }
        let entries = context.restored_state();
        let plan_scan = |table| self.plan_scan(database, table, transactions.as_ref(), &entries, context);
        tables.into_iter().map(plan_scan).collect()
    }

    /// `None` if this run has finished the table already.
    fn survey_table(
        &self,
        database: &mut dyn Database,
        mut projection: Projection,
        contract: Contract,
        subset_rows: Option<SubsetRows>,
        clock: Option<DateTime>,
        context: &OpenContext<'_>,
    ) -> SqlResult<Option<SurveyedTable>> {
        let name = projection.name();
        let version = Fingerprint::new(&*self.address, &projection, None);
        Arc::make_mut(&mut projection.source).version = version.portable().into();
        let cursor = self.incremental.as_ref().map(|own| own.cursor(database, &projection)).transpose()?;
        let fingerprint = Fingerprint::new(&*self.address, &projection, cursor.as_ref());
        let state = match (self.saved_state(&name, &fingerprint, context)?, &self.incremental, &cursor) {
            (Some(saved), ..) if saved.progress.is_none() && context.state.this_run.contains_key(&name) => {
                return Ok(None);
            }
            (Some(saved), ..) => TableState { fingerprint, ..saved },
            (None, Some(incremental), Some(cursor)) => {
                TableState { fingerprint, watermark: incremental.first_watermark(cursor)?, progress: None }
            }
            (None, ..) => TableState { fingerprint, ..TableState::default() },
        };
        let contract =
            check_table(database, &projection, &contract, &state.watermark, context)?.then_some(contract);
        let highest = match (&cursor, clock) {
            (Some(cursor), Some(clock)) => cursor.highest(database, &projection, clock)?,
            _ => None,
        };
        Ok(Some(SurveyedTable { projection, cursor, state, highest, subset_rows, contract }))
    }

    fn plan_scan(
        &self,
        database: &mut dyn Database,
        table: SurveyedTable,
        transactions: Option<&OpenTransactions>,
        entries: &BTreeMap<&str, &str>,
        context: &OpenContext<'_>,
    ) -> SqlResult<PlannedScan> {
        let SurveyedTable { projection, cursor, state, highest, subset_rows, contract } = table;
        let TableState { fingerprint, watermark: last, progress } = state;
        let (key, is_key_given) = if subset_rows.is_some() || self.tables_at_once.is_some() {
            (Vec::new(), false)
        } else {
            self.key(database, &projection)
        };
        let key_names: Vec<String> =
            key.iter().map(|index| projection.columns[*index].name.clone()).collect();
        let progress = match progress {
            Some(begun) if begun.key == key_names => begun,
            Some(_) => {
                let message = format!("the key of {} has changed in the middle of a read", projection.name());
                return Err(RunError::new(message)
                    .advise("read everything again with --restart --full")
                    .into());
            }
            None => {
                let watermark = match (&self.incremental, transactions) {
                    (Some(incremental), Some(transactions)) => Watermark {
                        recipe: Some(HashRecipe::new(&projection, key_names.clone(), &self.concealment)),
                        ..incremental.next_watermark(&last, highest, transactions)
                    },
                    _ => Watermark::default(),
                };
                ScanProgress { watermark, key: key_names, ranges: Vec::new(), rows: 0 }
            }
        };
        let unmatched = Mutex::new(last.hashes(entries, &projection.name())?);
        let seen_filter = cursor.map(|cursor| SeenRowFilter {
            ignores_changes: context.run.rejected.contains(&projection.source.name),
            cursor,
            last_floor: last.floor,
            next_floor: progress.watermark.floor,
            unmatched,
            last: RowHashes::default(),
            next: RowHashes::default(),
        });
        let (projection, limits) = (Arc::new(projection), context.limits);
        let mut scanner = Scanner { projection, key, is_key_given, seen_filter, subset_rows, limits };
        let may_repeat = context.repeats.is_idempotent();
        prepare_filter(database, &mut scanner, [&last, &progress.watermark], &self.concealment, may_repeat)?;
        Ok(PlannedScan { scanner: Arc::new(scanner), fingerprint, contract, last, progress })
    }

    fn warn_of_risks(&self, transactions: &OpenTransactions, stage: &str) {
        let has_overlap = self.incremental.as_ref().is_some_and(|incremental| incremental.overlap.is_some());
        let privilege = self.address.properties().open_transactions_privilege;
        match &transactions.open {
            None if !has_overlap => tracing::warn!(
                "stage `{stage}`: {} doesn't show us its open transactions, so the rows of one that commits late can be missed; \
                 set `incremental.overlap` to more than the longest takes{}",
                self.address.identity(),
                privilege.map(|privilege| format!(", or grant {privilege}")).unwrap_or_default()
            ),
            Some(open) if open.iter().any(|one| one.id.is_some() && one.age.is_none()) => tracing::warn!(
                "stage `{stage}`: another role's transaction is open, and without pg_read_all_stats its age is hidden; \
                 no row is missed, but the position stays where it is until that ends"
            ),
            _ => {}
        }
    }
}
