//! Decides, as a run starts, what to read of each table.

use std::{collections::BTreeMap, sync::Arc};

use jiff::civil::DateTime;
use parking_lot::Mutex;
use pipeline_api::{OpenContext, ReplicaStep, Result, RunError, Source, StateEntry};

use super::{
    boundary::prepare_filter,
    cursor::Cursor,
    cursor_value::CursorValue,
    expectations::check_table,
    fingerprint::Fingerprint,
    mirrors::Mirrors,
    projection::Projection,
    replica::{ReplicaState, Upkeep, check_renames_for_dry_run, note_absent_tables},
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
    pub mirrors: Arc<Mirrors>,
    /// The read is being divided between shards.
    pub is_sharded: bool,
}

/// What a run reads, in order, and the entries of the tables that it does not read.
#[derive(Default)]
pub(super) struct ReadPlan {
    pub scans: Vec<PlannedScan>,
    pub entries: Vec<StateEntry>,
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
    pub replica: ReplicaState,
    /// See [`Upkeep::replaces`].
    pub replaces: bool,
}

impl PlannedScan {
    pub(super) fn unfinished_state(&self, progress: ScanProgress) -> TableState {
        TableState {
            fingerprint: self.fingerprint.clone(),
            watermark: self.last.clone(),
            progress: Some(progress),
            replica: self.replica.clone(),
        }
    }

    /// Whether the scan reads the table's keys for comparison. It moves no watermark.
    pub(super) fn is_of_keys(&self) -> bool {
        self.scanner.projection.source.replica_step == Some(ReplicaStep::Keys)
    }

    fn of_keys(keys: Projection, context: &OpenContext<'_>) -> Self {
        Self {
            scanner: Arc::new(Scanner::of_all_rows(keys, false, context.limits)),
            fingerprint: Fingerprint::default(),
            contract: None,
            last: Watermark::default(),
            progress: ScanProgress {
                watermark: Watermark::default(),
                key: Vec::new(),
                ranges: Vec::new(),
                rows: 0,
            },
            replica: ReplicaState::default(),
            replaces: false,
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
    upkeep: Upkeep,
}

enum Survey {
    Read(Box<SurveyedTable>),
    /// This run has finished the table already, or there is nothing to read.
    Finished,
    /// The table must wait, for this reason.
    Held(Box<TableState>, RunError),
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

    /// Each table comes with the reason why the policy does not fit it, if that need not stop the others.
    fn projections(
        &self,
        database: &mut dyn Database,
        context: &OpenContext<'_>,
    ) -> SqlResult<(Vec<Projection>, Vec<Option<RunError>>)> {
        let mut faults = Vec::new();
        let projections = match &self.subject {
            ReadInput::Query(query) => vec![Projection::of_query(database, query, &self.sensitive)?],
            ReadInput::Tables(selection) => {
                let saved = if self.keeps_up(context) { context.restored_state() } else { BTreeMap::new() };
                let was_read = |name: &_| TableSelection::is_among(name, saved.keys().copied());
                let selected = selection.without_dropped(database, &was_read)?.resolve(database)?;
                let mut tables: Vec<_> = selected.into_iter().map(|selected| selected.table).collect();
                if self.incremental.is_some() && context.repeats.replicas.are_keyed() {
                    tables.iter_mut().for_each(|table| table.primary_key = table.row_key());
                }
                let (sensitive, base, mut all) = (&self.sensitive, &Source::default(), Vec::new());
                if saved.is_empty() {
                    all = Projection::of_tables(database, tables, sensitive, base)?;
                } else {
                    for (projection, fault) in Projection::with_faults(database, tables, sensitive, base)? {
                        all.push(projection);
                        faults.push(fault);
                    }
                }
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
        faults.resize(projections.len(), None);
        Ok((projections, faults))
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
    pub(super) fn plan(&self, database: &mut dyn Database, context: &OpenContext<'_>) -> SqlResult<ReadPlan> {
        let clock = self.incremental.is_some().then(|| OpenTransactions::clock(database)).transpose()?;
        let (projections, faults) = self.projections(database, context)?;
        let mut plan = ReadPlan::default();
        if self.keeps_up(context) {
            let names: Vec<String> = projections.iter().map(Projection::name).collect();
            plan.entries = note_absent_tables(database, &names, context)?;
        }
        let mut subsets = Vec::new().into_iter();
        if let Some(subset) = &self.subset {
            database.begin_snapshot()?;
            subsets = subset.choose(database, &projections, self.sensitive.policy.policy())?.into_iter();
        }
        let table_name =
            |projection: &Projection| projection.source.attribute("table").unwrap_or_default().to_owned();
        let names: Vec<String> = projections.iter().map(table_name).collect();
        let mut tables = Vec::new();
        for ((projection, fault), name) in projections.into_iter().zip(faults).zip(&names) {
            let (key, contract) = (projection.name(), self.contract.for_table(name, &names));
            match self.survey_table(
                database,
                (projection, fault),
                contract,
                subsets.next().flatten(),
                clock,
                context,
            )? {
                Survey::Read(table) => tables.push(*table),
                Survey::Finished => {}
                // Rows that refer to those of a held table could not be loaded, so only a replica goes on without it.
                Survey::Held(_, error) if names.len() == 1 || !context.repeats.replicas.are_keyed() => {
                    return Err(error.into());
                }
                Survey::Held(mut state, error) => {
                    if state.replica.hold.replace(error.clone().into()).is_none() || !context.run.is_repeat {
                        tracing::warn!("{key} is held: {error}");
                    }
                    plan.entries.push(state.to_entry(&key));
                }
            }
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
        // A table may refer to those before it, so deleted rows are looked for in reverse order.
        for table in tables.iter().rev().filter(|table| table.upkeep.compares_keys) {
            let keys = table.projection.for_keys(database, context.repeats.replicas.take_bare_keys());
            plan.scans.push(PlannedScan::of_keys(keys, context));
        }
        for table in tables {
            plan.scans.push(self.plan_scan(database, table, transactions.as_ref(), &entries, context)?);
        }
        Ok(plan)
    }

    fn survey_table(
        &self,
        database: &mut dyn Database,
        (mut projection, fault): (Projection, Option<RunError>),
        contract: Contract,
        subset_rows: Option<SubsetRows>,
        clock: Option<DateTime>,
        context: &OpenContext<'_>,
    ) -> SqlResult<Survey> {
        let name = projection.name();
        check_renames_for_dry_run(database, &projection, context)?;
        if let Some(fault) = fault {
            let saved = TableState::find(&context.restored_state(), &name)?;
            return Ok(Survey::Held(Box::new(saved.unwrap_or_default()), fault));
        }
        let version = Fingerprint::new(&*self.address, &projection, None);
        Arc::make_mut(&mut projection.source).version = version.portable().into();
        let cursor = self.incremental.as_ref().map(|own| own.cursor(database, &projection)).transpose()?;
        let fingerprint = Fingerprint::new(&*self.address, &projection, cursor.as_ref());
        let first_watermark = match (&self.incremental, &cursor) {
            (Some(incremental), Some(cursor)) => incremental.first_watermark(cursor)?,
            _ => Watermark::default(),
        };
        let mut state = match self.saved_state(&name, &fingerprint, context)? {
            Some(saved) if saved.progress.is_none() && context.state.this_run.contains_key(&name) => {
                return Ok(Survey::Finished);
            }
            // A table that has been held since it appeared has no watermark yet.
            Some(saved) if saved.fingerprint.resolved.is_empty() => {
                TableState { watermark: first_watermark.clone(), ..saved }
            }
            Some(saved) => saved,
            None => {
                let saved = TableState::find(&context.restored_state(), &name)?.unwrap_or_default();
                TableState {
                    watermark: first_watermark.clone(),
                    replica: saved.replica,
                    ..TableState::default()
                }
            }
        };
        let mut upkeep = Upkeep::default();
        if self.keeps_up(context) {
            upkeep = match self.plan_upkeep(database, &mut projection, &mut state, context)? {
                Ok(upkeep) => upkeep,
                Err(error) => {
                    let saved = TableState::find(&context.restored_state(), &name)?;
                    return Ok(Survey::Held(Box::new(saved.unwrap_or_default()), error));
                }
            };
        }
        state.fingerprint = fingerprint;
        let known = if upkeep.may_lose_columns { &first_watermark } else { &state.watermark };
        let contract = check_table(database, &projection, &contract, known, context)?.then_some(contract);
        if upkeep.is_unchanged {
            return Ok(Survey::Finished);
        } else if upkeep.starts_again {
            let is_second = state.watermark.is_second;
            (state.watermark, state.progress) = (Watermark { is_second, ..first_watermark }, None);
        }
        let highest = match (&cursor, clock) {
            (Some(cursor), Some(clock)) => cursor.highest(database, &projection, clock)?,
            _ => None,
        };
        Ok(Survey::Read(Box::new(SurveyedTable {
            projection,
            cursor,
            state,
            highest,
            subset_rows,
            contract,
            upkeep,
        })))
    }

    fn plan_scan(
        &self,
        database: &mut dyn Database,
        table: SurveyedTable,
        transactions: Option<&OpenTransactions>,
        entries: &BTreeMap<&str, &str>,
        context: &OpenContext<'_>,
    ) -> SqlResult<PlannedScan> {
        let SurveyedTable { projection, cursor, state, highest, subset_rows, contract, upkeep } = table;
        let TableState { fingerprint, watermark: last, progress, replica } = state;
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
        let mut scanner = Scanner {
            projection,
            key,
            is_key_given,
            seen_filter,
            subset_rows,
            needs_its_transaction: false,
            limits,
        };
        let may_repeat = context.repeats.is_idempotent();
        prepare_filter(database, &mut scanner, [&last, &progress.watermark], &self.concealment, may_repeat)?;
        Ok(PlannedScan {
            scanner: Arc::new(scanner),
            fingerprint,
            contract,
            last,
            progress,
            replica,
            replaces: upkeep.replaces,
        })
    }

    fn warn_of_risks(&self, transactions: &OpenTransactions, stage: &str) {
        let has_overlap = self.incremental.as_ref().is_some_and(|incremental| incremental.overlap.is_some());
        let privilege = self.address.properties().open_transactions_privilege;
        match &transactions.open {
            None if !has_overlap => tracing::warn!(
                "stage `{stage}`: {} doesn't show us its open transactions, so the rows of one that commits over five minutes late, \
                 or late at all if the cursor is a number, can be missed; set `incremental.overlap` to more than the longest takes{}",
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
