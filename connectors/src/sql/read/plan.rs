//! Decides, as a run starts, which pass each table gets.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::{OpenContext, Result, RunError, Source};
use twox_hash::XxHash3_64;

use super::{
    bookmark::{Bookmark, Pass, Window},
    scan::{Scan, Sieve, can_resume_by},
    selection::Selection,
    shape::Shape,
    subset::Subset,
    watermark::{Cursor, Incremental, Sighting, lacking, position_of},
};
use crate::{
    sensitive::Sensitive,
    sql::{
        database::{Database, SqlResult},
        query::Query,
    },
};

pub(super) enum Subject {
    Tables(Selection),
    Query(Query),
}

pub(super) struct Task {
    pub server: String,
    pub subject: Subject,
    pub sensitive: Sensitive,
    pub subset: Option<Subset>,
    pub incremental: Option<Incremental>,
    pub readers: usize,
}

/// A table that is to be read.
pub(super) struct Planned {
    pub scan: Arc<Scan>,
    pub essence: String,
    pub last: Window,
    /// It has no ranges until it has begun.
    pub pass: Pass,
}

impl Task {
    fn shapes(&self, database: &mut dyn Database) -> SqlResult<Vec<Shape>> {
        let shapes = match &self.subject {
            Subject::Query(query) => vec![Shape::of_query(database, query, &self.sensitive)?],
            Subject::Tables(selection) => {
                let tables =
                    selection.resolve(database)?.into_iter().map(|selected| selected.table).collect();
                Shape::of_tables(database, tables, &self.sensitive, &Source::default())?
            }
        };
        for (setting, names) in
            self.incremental.iter().flat_map(|own| [("columns", &own.columns), ("key", &own.key)])
        {
            if let Some(name) =
                names.iter().find(|name| shapes.iter().all(|shape| position_of(name, shape).is_none()))
            {
                return Err(lacking(setting, name, &shapes).into());
            }
        }
        Ok(shapes)
    }

    /// The columns to order by, and whether only the user vouches for them.
    fn key(&self, database: &dyn Database, shape: &Shape) -> (Vec<usize>, bool) {
        let find = |names: &[String]| {
            names
                .iter()
                .map(|name| position_of(name, shape))
                .collect::<Option<Vec<_>>>()
                .filter(|key| !key.is_empty())
        };
        let primary = shape.table.as_ref().and_then(|table| find(&table.primary_key));
        let given = self
            .incremental
            .as_ref()
            .and_then(|own| find(&own.key))
            .filter(|given| Some(given) != primary.as_ref());
        // Without an index, each of SQLite's pages would sort the whole table.
        let given = given.filter(|_| !database.limits().readers_block_writers);
        let declared = shape.table.as_ref().map_or(&shape.columns, |table| &table.columns);
        // A key is saved with the progress, where no sensitive value may be.
        let serves = |index: &usize| can_resume_by(&declared[*index]) && shape.fields[*index].tag.is_none();
        match given.clone().or(primary).filter(|key| key.iter().all(serves)) {
            Some(key) => (key, given.is_some()),
            None => (Vec::new(), false),
        }
    }

    fn essence(&self, shape: &Shape, cursor: Option<&Cursor>) -> String {
        let columns: Vec<_> = cursor
            .iter()
            .flat_map(|cursor| &cursor.columns)
            .map(|index| &shape.columns[*index].name)
            .collect();
        let values: Vec<_> = shape.parameters.iter().map(|value| value.borrowed().into_text()).collect();
        let text = serde_json::json!([
            self.server,
            shape.from,
            values,
            columns,
            cursor.map(|cursor| cursor.is_time)
        ])
        .to_string();
        format!("{:016x}", XxHash3_64::oneshot(text.as_bytes()))
    }

    /// `None` if the table starts from nothing.
    fn bookmark(&self, shape: &Shape, essence: &str, context: &OpenContext<'_>) -> Result<Option<Bookmark>> {
        let dealt = context.split().filter(|_| !context.state.this_run.contains_key(&shape.name()));
        let saved = match dealt {
            Some(share) => Some(super::shares::terms_of(share)?.1),
            None => Bookmark::find(&context.restored_state(), &shape.name())?,
        };
        match saved {
            // An empty table cannot show whether an untyped column holds times or numbers.
            Some(saved)
                if saved.essence != essence
                    && (saved.window.floor.is_some() || saved.window.parts > 0 || saved.pass.is_some()) =>
            {
                let change = format!(
                    "the position in {} was saved for another server, query or `incremental.columns`",
                    shape.name()
                );
                if !context.idempotent || context.split().is_some() {
                    return Err(RunError::new(change)
                        .advise("undo the change, or read everything again with --restart --full"));
                }
                tracing::warn!("{change}, so it is read from the start");
                Ok(None)
            }
            saved => Ok(saved),
        }
    }

    pub(super) fn plan(
        &self,
        database: &mut dyn Database,
        context: &OpenContext<'_>,
    ) -> SqlResult<Vec<Planned>> {
        let (marks, mut tables) = (context.restored_state(), Vec::new());
        let clock = self.incremental.as_ref().map(|_| Sighting::clock(database)).transpose()?;
        let (shapes, mut chosen) = (self.shapes(database)?, Vec::new().into_iter());
        if let Some(subset) = &self.subset {
            database.execute_all(database.dialect().snapshot())?;
            chosen = subset.choose(database, &shapes)?.into_iter();
        }
        for mut shape in shapes {
            Arc::make_mut(&mut shape.source).version = self.essence(&shape, None);
            let chosen = chosen.next().flatten();
            let cursor = self.incremental.as_ref().map(|own| own.cursor(database, &shape)).transpose()?;
            let essence = self.essence(&shape, cursor.as_ref());
            let bookmark = match (
                self.bookmark(&shape, &essence, context)?,
                self.incremental.as_ref().zip(cursor.as_ref()),
            ) {
                (Some(saved), _)
                    if saved.pass.is_none() && context.state.this_run.contains_key(&shape.name()) =>
                {
                    continue;
                }
                (Some(saved), _) => saved,
                (None, Some((incremental, cursor))) => {
                    Bookmark { window: incremental.first_window(cursor)?, ..Bookmark::default() }
                }
                (None, None) => Bookmark::default(),
            };
            let highest = cursor
                .as_ref()
                .zip(clock)
                .map(|(cursor, clock)| cursor.highest(database, &shape, clock))
                .transpose()?;
            tables.push((shape, cursor, bookmark, essence, highest.flatten(), chosen));
        }
        let sighting = clock.map(|clock| Sighting::take(database, clock)).transpose()?;
        if let Some((incremental, sighting)) = self
            .incremental
            .as_ref()
            .zip(sighting.as_ref())
            .filter(|_| !context.run.is_repeat && context.split().is_none())
        {
            self.warn_of_risks(incremental, sighting, context.stage);
        }
        // So that no row arrives without the row that it refers to.
        if tables.len() > 1 && self.readers == 1 && self.subset.is_none() {
            database.execute_all(database.dialect().snapshot())?;
        }
        let mut planned = Vec::new();
        for (shape, cursor, Bookmark { window: last, pass, .. }, essence, highest, chosen) in tables {
            let next = self
                .incremental
                .as_ref()
                .zip(sighting.as_ref())
                .map(|(own, seen)| own.next_window(&last, highest, seen));
            let (key, is_key_given) =
                if chosen.is_some() { Default::default() } else { self.key(database, &shape) };
            let key_names = key.iter().map(|index| shape.columns[*index].name.clone()).collect();
            let pass = match pass {
                Some(begun) if begun.key == key_names => begun,
                Some(_) => {
                    let error = RunError::new(format!(
                        "the key of {} has changed in the middle of a read",
                        shape.name()
                    ));
                    return Err(error.advise("read everything again with --restart --full").into());
                }
                None => {
                    Pass { window: next.unwrap_or_default(), key: key_names, ranges: Vec::new(), rows: 0 }
                }
            };
            let known = Mutex::new(last.hashes(&marks, &shape.name())?);
            let sieve = cursor.map(|cursor| Sieve { cursor, floors: [last.floor, pass.window.floor], known });
            let scan =
                Scan { shape: Arc::new(shape), key, is_key_given, sieve, chosen, limits: context.limits };
            planned.push(Planned { scan: Arc::new(scan), essence, last, pass });
        }
        Ok(planned)
    }

    fn warn_of_risks(&self, incremental: &Incremental, sighting: &Sighting, stage: &str) {
        match &sighting.open {
            None if incremental.overlap.is_none() => tracing::warn!(
                "stage `{stage}`: {} doesn't show us its open transactions, so the rows of one that commits late can be missed; \
                 set `incremental.overlap` to more than the longest takes{}",
                self.server,
                if self.server.starts_with("mysql") { ", or grant PROCESS" } else { "" }
            ),
            Some(open) if open.iter().any(|one| one.id.is_some() && one.age.is_none()) => tracing::warn!(
                "stage `{stage}`: another role's transaction is open, and without pg_read_all_stats its age is hidden; \
                 no row is missed, but the position stays where it is until that ends"
            ),
            _ => {}
        }
    }
}

/// For the golden files: a pass over a table whose first two columns are its key, and whose ninth is a time.
#[cfg(test)]
pub(in crate::sql) fn example(
    database: &mut dyn Database,
    table: &pipeline_table::schema::TableSchema,
) -> SqlResult<()> {
    use super::{
        bookmark::{Key, Range},
        point::Point,
    };
    let mut shape =
        Shape::of_tables(database, vec![table.clone()], &Sensitive::default(), &Source::default())?.remove(0);
    shape.columns.clone_from(&table.columns);
    let (cursor, now) = (Cursor { columns: vec![8, 9], is_time: true }, jiff::civil::DateTime::default());
    cursor.highest(database, &shape, now)?;
    let sieve = Sieve { cursor, floors: [Some(Point::Time(now)); 2], known: Mutex::default() };
    let scan = Scan {
        shape: Arc::new(shape),
        key: vec![0, 1],
        is_key_given: false,
        sieve: Some(sieve),
        chosen: None,
        limits: Default::default(),
    };
    scan.split(database, 2)?;
    let range = Range { after: Some(Key(vec![1.into(), "EU".into()])), until: Some(Key(vec![9.into()])) };
    let (sql, parameters) = scan.statement(database, &range);
    database.rows(&sql, &parameters).map(drop)
}
