//! The origin itself: it takes the planned scans in turn, and records how far each has come.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use crossbeam_channel::{Receiver, Select, bounded};
use pipeline_api::{
    Distribution, Flow, OpenContext, Origin, OriginProperties, Output, Prerequisite, ReplicaStep, Rereadable,
    Result, Resumable, RunContext, RunError, Source, Split, Splittable, StateEntries, StateEntry,
};

use super::{
    batch_builder::BatchBuilder,
    cursor_value::Overlap,
    fingerprint::Fingerprint,
    hold::{DROPPED, Hold},
    plan::{PlannedScan, ReadInput, ReadPlanner},
    replica::ReplicaState,
    scan::ScanBatch,
    splits::{divide, merge_states},
    state::{TableState, Watermark},
    watermark::Deletes,
};
use crate::sql::core::Need;
use crate::{
    contract::Contract,
    sql::{
        connection::LazyConnection,
        core::{Purpose, despite_migrations},
    },
};

/// How soon a signal is noticed while the database is silent.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct SqlOrigin {
    planner: ReadPlanner,
    /// It is never opened, only cloned.
    template: LazyConnection,
    /// The connections that no range is using. One may be in a snapshot's transaction, which is why they are reused.
    idle: Vec<LazyConnection>,
    waiting: VecDeque<PlannedScan>,
    running: Vec<RunningScan>,
    /// How many tables may be read at once, which is how many connections share the snapshot.
    most_running: usize,
    /// The state entries of the tables that were finished since the last checkpoint.
    unsaved: Vec<StateEntry>,
    is_repeat: bool,
    idempotent: bool,
}

struct RunningScan {
    table: PlannedScan,
    /// Drivers push rows, so each range has a thread that sends here.
    batches: Receiver<Result<ScanBatch>>,
    unsaved_hashes: Vec<u64>,
    /// How many rows had no cursor value.
    undated: usize,
}

impl SqlOrigin {
    pub(super) fn new(template: LazyConnection, planner: ReadPlanner) -> Self {
        Self {
            planner,
            template,
            idle: Vec::new(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            most_running: 1,
            unsaved: Vec::new(),
            is_repeat: false,
            idempotent: false,
        }
    }

    fn distribution(&self) -> Distribution {
        match &self.planner.subject {
            ReadInput::Tables(selection) if !selection.is_one() || self.planner.subset.is_some() => {
                Distribution::Never(
                    "its tables are read in the order in which they refer to each other; name one, with `table`",
                )
            }
            _ => Distribution::Anywhere,
        }
    }

    fn guarantee(&self) -> Option<String> {
        let late_commits = self.planner.address.properties().late_commits;
        let late = match (late_commits, self.planner.incremental.as_ref()?.overlap) {
            (Some(handled), _) => handled.into(),
            (None, None) => {
                "a transaction that commits over five minutes late can be missed, or any late one if the cursor is a number: set `overlap`".into()
            }
            (None, Some(Overlap::Time(length))) => {
                format!("a transaction that commits over {length:?} late can be missed")
            }
            (None, Some(Overlap::Number(count))) => {
                format!("a row that commits over {count} numbers late can be missed")
            }
        };
        let unseen = match self.planner.incremental.as_ref()?.deletes {
            Deletes::Every(interval) => {
                format!("deletes are looked for every {interval:?}; changes that do not raise its columns")
            }
            _ => "deletes, and changes that do not raise its columns,".into(),
        };
        Some(format!("ties are found; {late}; {unseen} are not seen"))
    }

    fn take_connection(&mut self) -> LazyConnection {
        self.idle.pop().unwrap_or_else(|| self.template.clone())
    }

    /// Opens further connections that see what `first` sees, if several tables are to be read at once and that can be done.
    fn share_snapshot(&mut self, first: &mut LazyConnection) -> Result<()> {
        let wanted = self.planner.tables_at_once.unwrap_or(1).min(self.waiting.len());
        if wanted < 2 {
            return Ok(());
        }
        let Some(join) =
            first.once(Purpose::Read, |database| database.dialect().export_snapshot(database))?
        else {
            return Ok(());
        };
        for _ in 1..wanted {
            let mut other = self.template.clone();
            other.with(Purpose::Read, |database| {
                database.begin_snapshot().and_then(|()| database.execute(&join, &[]))
            })?;
            self.idle.push(other);
        }
        self.most_running = wanted;
        Ok(())
    }

    fn start_scan(&mut self, mut table: PlannedScan) -> Result<RunningScan> {
        if table.progress.ranges.is_empty() {
            let mut connection = self.take_connection();
            let ranges = connection
                .with(Purpose::Read, |database| table.scanner.ranges(database, self.planner.readers))?;
            table.progress.ranges = ranges.into_iter().map(Some).collect();
            self.idle.push(connection);
        }
        let (sender, batches) = bounded(1);
        for (index, range) in table.progress.ranges.iter().enumerate() {
            let Some(range) = range.clone() else { continue };
            let (scanner, connection, sender) =
                (table.scanner.clone(), self.take_connection(), sender.clone());
            std::thread::Builder::new()
                .spawn(move || scanner.run(connection, index, range, &sender))
                .map_err(RunError::internal)?;
        }
        Ok(RunningScan { table, batches, unsaved_hashes: Vec::new(), undated: 0 })
    }

    fn emit(&mut self, current: &mut RunningScan, read: ScanBatch, output: &mut Output) -> Result<()> {
        let ScanBatch { range_index, mut batch, after, hashes, undated, connection } = read;
        let PlannedScan { scanner, last, progress, contract, .. } = &mut current.table;
        if let Some(connection) = connection {
            progress.ranges[range_index] = None;
            self.idle.push(connection);
        } else if let Some(range) = &mut progress.ranges[range_index] {
            range.after = after;
        }
        current.unsaved_hashes.extend(hashes);
        current.undated += undated;
        if batch.is_empty() {
            // A scan with no rows emits one empty batch, which lets the stages check their fields and create an empty
            // table.
            let found_nothing = progress.rows == 0 && progress.is_finished();
            let is_step = batch.source.replica_step >= Some(ReplicaStep::Snapshot);
            if !found_nothing || (self.is_repeat && *last != Watermark::default() && !is_step) {
                return Ok(());
            }
            if scanner.reads_whole_table() {
                Arc::make_mut(&mut batch.source).has_no_records = true;
            }
        }
        let mut key = scanner.key.clone();
        // To a destination that takes every version of a row, a row whose cursor has changed is a new record.
        if let Some(filter) = &scanner.seen_filter
            && !self.idempotent
            && !key.is_empty()
        {
            key.extend(&filter.cursor.columns);
        }
        output.bytes(batch.byte_size());
        let first = progress.rows + 1;
        progress.rows += batch.len() as u64;
        let batch = batch.renumbered(first).keyed_by(&key);
        contract.iter().try_for_each(|contract| contract.check_values(&batch))?;
        output.emit(batch);
        Ok(())
    }

    fn finish_scan(&mut self, current: RunningScan) {
        if current.table.is_of_keys() {
            return;
        }
        let PlannedScan { scanner, fingerprint, last, progress, replica, .. } = current.table;
        let name = scanner.projection.name();
        let mut watermark = progress.watermark;
        if let Some(filter) = &scanner.seen_filter {
            if current.undated > 0 && !self.is_repeat {
                tracing::warn!(
                    "{} rows of {name} have no value in `incremental.columns`, so each run reads them again to see if they have changed",
                    current.undated
                );
            }
            // If the same rows are above the same floor, their hashes need not be saved again.
            let is_like_last = watermark.floor == last.floor && watermark.recipe == last.recipe;
            if progress.rows == 0 && filter.unmatched.lock().is_empty() && is_like_last {
                watermark = Watermark { is_second: last.is_second, parts: last.parts, ..watermark };
            } else {
                self.unsaved.extend(last.emptied(&name));
                self.unsaved.extend(watermark.add_part(&name, &current.unsaved_hashes));
            }
        }
        self.unsaved.push(TableState { fingerprint, watermark, progress: None, replica }.to_entry(&name));
    }
}

impl Origin for SqlOrigin {
    fn unmet_prerequisites(&mut self, _: &RunContext) -> Result<Vec<Prerequisite>> {
        self.template.unmet(|list| {
            if self.planner.incremental.is_some() {
                list.need(Need::OpenTransactions, "a watermark waits for transactions that commit late")?;
            }
            match &self.planner.subject {
                ReadInput::Tables(selection) => {
                    selection.check_rights(list, self.planner.address.is_visible_only())
                }
                ReadInput::Query(query) => list.runs(query),
            }
        })
    }

    fn properties(&self) -> OriginProperties {
        OriginProperties {
            is_incremental: self.planner.incremental.is_some(),
            plans_at_start: self.planner.incremental.is_some(),
            input: self.planner.input(),
            guarantee: self.guarantee(),
            distribution: self.distribution(),
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        let mut connection = self.take_connection();
        let plan = connection.with(Purpose::Read, |database| match self.planner.keeps_up(context) {
            true => despite_migrations(database, |database| self.planner.plan(database, context)),
            false => self.planner.plan(database, context),
        })?;
        (self.waiting, self.unsaved) = (plan.scans.into(), plan.entries);
        self.is_repeat = context.run.is_repeat;
        self.idempotent = context.repeats.is_idempotent();
        self.share_snapshot(&mut connection)?;
        self.idle.push(connection);
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        while self.running.len() < self.most_running
            && let Some(table) = self.waiting.pop_front()
        {
            let emptied = table.replaces.then(|| table.scanner.projection.for_step(ReplicaStep::Empty));
            let (limits, scan) = (table.scanner.limits, self.start_scan(table)?);
            self.running.push(scan);
            if let Some(projection) = emptied {
                output.emit(BatchBuilder::new(Arc::new(projection), limits).take());
                return Ok(Flow::More);
            }
        }
        if self.running.is_empty() {
            return Ok(Flow::End);
        }
        let mut select = Select::new();
        self.running.iter().for_each(|scan| _ = select.recv(&scan.batches));
        let Ok(ready) = select.select_timeout(POLL_INTERVAL) else { return Ok(Flow::More) };
        let index = ready.index();
        let read = ready.recv(&self.running[index].batches);
        let mut current = self.running.swap_remove(index);
        self.emit(
            &mut current,
            read.map_err(|_| RunError::internal("the query's thread ended early"))??,
            output,
        )?;
        if current.table.progress.is_finished() {
            let was_of_keys = current.table.is_of_keys();
            self.finish_scan(current);
            // The keys of all the tables make a commit of their own.
            if was_of_keys && !self.waiting.front().is_some_and(PlannedScan::is_of_keys) {
                return Ok(Flow::Idle);
            }
        } else {
            self.running.push(current);
        }
        Ok(if self.running.is_empty() && self.waiting.is_empty() { Flow::End } else { Flow::More })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        let is_midway = |scan: &RunningScan| scan.table.is_of_keys() || scan.table.replaces;
        if self.running.iter().any(is_midway) || self.waiting.front().is_some_and(PlannedScan::is_of_keys) {
            return None;
        }
        for RunningScan { table, unsaved_hashes, .. } in
            self.running.iter_mut().filter(|scan| scan.table.progress.rows > 0)
        {
            if table.scanner.key.is_empty() || table.contract.is_some() {
                return None;
            }
            let name = table.scanner.projection.name();
            self.unsaved.extend(table.progress.watermark.add_part(&name, &std::mem::take(unsaved_hashes)));
            self.unsaved.push(table.unfinished_state(table.progress.clone()).to_entry(&name));
        }
        Some(std::mem::take(&mut self.unsaved))
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        Some(self)
    }

    fn as_splittable(&mut self) -> Option<&mut dyn Splittable> {
        Some(self)
    }

    fn as_rereadable(&mut self) -> Option<&mut dyn Rereadable> {
        Some(self)
    }
}

impl Resumable for SqlOrigin {
    fn left_waiting(&self, entries: &StateEntries) -> Option<RunError> {
        let hold = |(name, text): (&String, &String)| {
            Some((name.clone(), serde_json::from_str::<TableState>(text).ok()?.replica.hold?))
        };
        let holds: Vec<(String, Hold)> = entries.iter().filter_map(hold).collect();
        Hold::error_of(holds.iter().map(|(name, hold)| (name, hold)))
    }

    fn describe(&self, entry: &StateEntry) -> Option<String> {
        Some(match serde_json::from_str(&entry.value) {
            Ok(TableState { replica: ReplicaState { is_dropped: true, .. }, .. }) => {
                format!("{}: {DROPPED}", entry.key)
            }
            Ok(TableState { replica: ReplicaState { hold: Some(hold), .. }, .. }) => {
                format!("{}: held: {}", entry.key, hold.cause)
            }
            Ok(TableState { progress: Some(progress), .. }) => {
                format!("{}: interrupted after {} rows", entry.key, progress.rows)
            }
            Ok(TableState { watermark: Watermark { position: Some(position), .. }, .. }) => {
                format!("{}: complete below {position}", entry.key)
            }
            Ok(_) => format!("{}: read", entry.key),
            Err(_) => return None,
        })
    }
}

impl Splittable for SqlOrigin {
    fn split(&mut self, context: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>> {
        self.planner.is_sharded = true;
        self.open(context)?;
        let table =
            self.waiting.pop_front().ok_or_else(|| RunError::internal("there is no table to divide"))?;
        self.take_connection().with(Purpose::Read, |database| divide(database, &table, count))
    }

    fn merge_state(
        &self,
        earlier: &StateEntries,
        shards: &[(Split, StateEntries)],
    ) -> Result<Vec<StateEntry>> {
        merge_states(earlier, shards)
    }
}

impl Rereadable for SqlOrigin {
    fn reopen(&mut self, context: &OpenContext<'_>, sources: &[&Source]) -> Result<()> {
        self.planner.contract = Contract::default();
        self.open(context)?;
        self.waiting.retain_mut(|table| {
            let Some(projection) =
                Arc::get_mut(&mut table.scanner).and_then(|own| Arc::get_mut(&mut own.projection))
            else {
                return false;
            };
            // A reject may name its table by either digest.
            let version = Fingerprint::new(&*self.planner.address, projection, None);
            let is_own = |source: &&&Source| {
                source.name == projection.source.name
                    && [version.portable(), &version.resolved].contains(&&*source.version)
            };
            let Some(source) = sources.iter().find(is_own) else { return false };
            Arc::make_mut(&mut projection.source).version.clone_from(&source.version);
            true
        });
        Ok(())
    }
}
