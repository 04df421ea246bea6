//! Takes the planned tables in turn, and keeps the marks of what has been passed on.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        mpsc::{Receiver, RecvTimeoutError, sync_channel},
    },
    time::Duration,
};

use pipeline_api::{
    Distribution, Flow, OpenContext, Origin, OriginProperties, Output, Rereadable, Result, Resumable,
    RunError, Source, Split, Splittable, StateEntries, StateEntry,
};

use super::{
    bookmark::{Bookmark, Window},
    plan::{Planned, Subject, Task},
    point::Overlap,
    scan::Piece,
    shares,
};
use crate::sql::{
    address::Address,
    link::{Link, Purpose},
};

/// How soon a signal is noticed while the database is silent.
const WAKE: Duration = Duration::from_millis(200);

pub(super) struct SqlOrigin {
    task: Task,
    /// The first has no connection, and is only cloned. The others are idle.
    links: Vec<Link>,
    waiting: VecDeque<Planned>,
    current: Option<Current>,
    /// Those of the tables that were finished since the last checkpoint.
    unsaved: Vec<StateEntry>,
    is_repeat: bool,
    idempotent: bool,
}

struct Current {
    table: Planned,
    /// Drivers push rows, so each range has a thread.
    pieces: Receiver<Result<Piece>>,
    unsaved_hashes: Vec<u64>,
    undated: usize,
}

impl SqlOrigin {
    pub(super) fn new(link: Link, task: Task) -> Self {
        Self {
            task,
            links: vec![link],
            waiting: VecDeque::new(),
            current: None,
            unsaved: Vec::new(),
            is_repeat: false,
            idempotent: false,
        }
    }

    fn distribution(&self) -> Distribution {
        match &self.task.subject {
            Subject::Tables(selection) if !selection.is_one() || self.task.subset.is_some() => {
                Distribution::Never(
                    "its tables are read in the order in which they refer to each other; name one, with `table`",
                )
            }
            _ => Distribution::Anywhere,
        }
    }

    fn guarantee(&self) -> Option<String> {
        let late = match (&self.links[0].address, self.task.incremental.as_ref()?.overlap) {
            (Address::Sqlite(_), _) => "late commits cannot happen".into(),
            (Address::Postgres(_), _) => "late commits are waited for, unless the server is a standby".into(),
            (Address::MySql(_), _) => "late commits are waited for, given the PROCESS privilege".into(),
            (_, None) => "a transaction that commits late can be missed: set `overlap`".into(),
            (_, Some(Overlap::Time(length))) => {
                format!("a transaction that commits over {length:?} late can be missed")
            }
            (_, Some(Overlap::Number(count))) => {
                format!("a row that commits over {count} numbers late can be missed")
            }
        };
        Some(format!(
            "ties are found; {late}; deletes, and changes that do not raise its columns, are not seen"
        ))
    }

    fn take_link(&mut self) -> Link {
        if self.links.len() > 1 { self.links.swap_remove(1) } else { self.links[0].clone() }
    }

    fn begin(&mut self, mut table: Planned) -> Result<Current> {
        if table.pass.ranges.is_empty() {
            let mut link = self.take_link();
            let ranges =
                link.with(Purpose::Read, |database| table.scan.split(database, self.task.readers))?;
            table.pass.ranges = ranges.into_iter().map(Some).collect();
            self.links.push(link);
        }
        let (sender, pieces) = sync_channel(1);
        for (number, range) in
            table.pass.ranges.iter().enumerate().filter_map(|(number, range)| Some((number, range.clone()?)))
        {
            let (scan, link, sender) = (table.scan.clone(), self.take_link(), sender.clone());
            std::thread::Builder::new()
                .spawn(move || scan.run(link, number, range, &sender))
                .map_err(RunError::internal)?;
        }
        Ok(Current { table, pieces, unsaved_hashes: Vec::new(), undated: 0 })
    }

    fn finish(&mut self, mut current: Current) {
        let Planned { scan, essence, last, pass } = &mut current.table;
        let name = scan.shape.name();
        if let Some(sieve) = &scan.sieve {
            if current.undated > 0 && !self.is_repeat {
                tracing::warn!(
                    "{} rows of {name} have no value in `incremental.columns`, so each run reads them again to see if they have changed",
                    current.undated
                );
            }
            let all_met_again = sieve.known.lock().is_empty();
            if pass.rows == 0 && all_met_again && pass.window.floor == last.floor {
                pass.window = Window { is_second: last.is_second, parts: last.parts, ..pass.window.clone() };
            } else {
                self.unsaved.extend(last.emptied(&name));
                self.unsaved.extend(
                    (!current.unsaved_hashes.is_empty())
                        .then(|| pass.window.add_part(&name, &current.unsaved_hashes)),
                );
            }
        }
        self.unsaved
            .push(Bookmark { essence: essence.clone(), window: pass.window.clone(), pass: None }.mark(&name));
    }
}

impl Origin for SqlOrigin {
    fn properties(&self) -> OriginProperties {
        OriginProperties {
            is_incremental: self.task.incremental.is_some(),
            guarantee: self.guarantee(),
            distribution: self.distribution(),
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        let mut link = self.take_link();
        self.waiting = link.with(Purpose::Read, |database| self.task.plan(database, context))?.into();
        (self.is_repeat, self.idempotent) = (context.run.is_repeat, context.idempotent);
        self.links.push(link);
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let mut current = match self.current.take() {
            Some(current) => current,
            None => match self.waiting.pop_front() {
                Some(table) => self.begin(table)?,
                None => return Ok(Flow::End),
            },
        };
        match current.pieces.recv_timeout(WAKE) {
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => {
                return Err(RunError::internal("the query's thread ended early"));
            }
            Ok(piece) => {
                let (Piece { range, mut batch, after, hashes, undated, link }, pass) =
                    (piece?, &mut current.table.pass);
                pass.ranges[range].iter_mut().for_each(|range| range.after.clone_from(&after));
                if let Some(link) = link {
                    pass.ranges[range] = None;
                    self.links.push(link);
                }
                current.unsaved_hashes.extend(hashes);
                current.undated += undated;
                // An empty batch lets the stages check their fields, and an empty table be made.
                let is_only = pass.rows == 0 && pass.ranges.iter().all(Option::is_none);
                if !batch.is_empty()
                    || (is_only && (!self.is_repeat || current.table.last == Window::default()))
                {
                    output.bytes(batch.byte_size());
                    let first = pass.rows + 1;
                    pass.rows += batch.len() as u64;
                    // A row that has changed since is a new record to a destination that takes each version.
                    let scan = &current.table.scan;
                    let cursors = scan.sieve.iter().filter(|_| !self.idempotent && !scan.key.is_empty());
                    let key: Vec<usize> = scan
                        .key
                        .iter()
                        .chain(cursors.flat_map(|sieve| &sieve.cursor.columns))
                        .copied()
                        .collect();
                    let is_whole_table =
                        scan.shape.table.is_some() && scan.sieve.is_none() && scan.chosen.is_none();
                    if batch.is_empty() && is_whole_table {
                        Arc::make_mut(&mut batch.source).has_no_records = true;
                    }
                    output.emit(batch.renumbered(first).keyed_by(&key));
                }
            }
        }
        if current.table.pass.ranges.iter().all(Option::is_none) {
            self.finish(current);
        } else {
            self.current = Some(current);
        }
        Ok(if self.current.is_none() && self.waiting.is_empty() { Flow::End } else { Flow::More })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        if let Some(Current { table, unsaved_hashes, .. }) =
            self.current.as_mut().filter(|current| current.table.pass.rows > 0)
        {
            let (Planned { scan, essence, last, pass }, hashes) = (table, unsaved_hashes);
            if scan.key.is_empty() {
                return None;
            }
            let name = scan.shape.name();
            self.unsaved
                .extend((!hashes.is_empty()).then(|| pass.window.add_part(&name, &std::mem::take(hashes))));
            self.unsaved.push(
                Bookmark { essence: essence.clone(), window: last.clone(), pass: Some(pass.clone()) }
                    .mark(&name),
            );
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
    fn describe(&self, mark: &StateEntry) -> Option<String> {
        Some(match serde_json::from_str(&mark.value) {
            Ok(Bookmark { pass: Some(pass), .. }) => {
                format!("{}: interrupted after {} rows", mark.key, pass.rows)
            }
            Ok(Bookmark { window: Window { position: Some(position), .. }, .. }) => {
                format!("{}: complete below {position}", mark.key)
            }
            Ok(_) => format!("{}: read", mark.key),
            Err(_) => return None,
        })
    }
}

impl Splittable for SqlOrigin {
    fn split(&mut self, context: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>> {
        self.open(context)?;
        let table =
            self.waiting.pop_front().ok_or_else(|| RunError::internal("there is no table to divide"))?;
        self.take_link().with(Purpose::Read, |database| shares::deal(database, &table, count))
    }

    fn merge_state(
        &self,
        earlier: &StateEntries,
        shards: &[(Split, StateEntries)],
    ) -> Result<Vec<StateEntry>> {
        shares::unite(earlier, shards)
    }
}

impl Rereadable for SqlOrigin {
    fn reopen(&mut self, context: &OpenContext<'_>, sources: &[&Source]) -> Result<()> {
        self.open(context)?;
        self.waiting.retain(|table| {
            let own = &table.scan.shape.source;
            sources.iter().any(|source| source.name == own.name && source.version == own.version)
        });
        Ok(())
    }
}
