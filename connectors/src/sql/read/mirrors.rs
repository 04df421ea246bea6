//! Lets an origin ask about the tables that mirror its own, so that it takes no more of a snapshot than they need.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;
use pipeline_api::{Builder, Keeps, Result};
use pipeline_table::{
    load::{KeyCase, Load},
    routing::TableRouter,
    schema::{TableName, TableSchema},
    store::TableProbe,
};

use crate::sql::{
    connection::LazyConnection,
    core::{Database, ForeignKeys, Purpose, SqlResult},
};

/// The pipeline's `sql_destination`s. Each adds itself as it is built.
#[derive(Default)]
pub(in crate::sql) struct Mirrors {
    all: Mutex<Vec<Mirror>>,
    takes_deletes: AtomicBool,
}

struct Mirror {
    load: Arc<Load>,
    router: TableRouter,
    /// It is never opened, only cloned.
    connection: LazyConnection,
}

impl Mirrors {
    pub(in crate::sql) fn shared(builder: &mut Builder<'_>) -> Arc<Self> {
        builder.shared("mirrors", Self::default)
    }

    pub(in crate::sql) fn add(&self, load: Arc<Load>, router: TableRouter, connection: LazyConnection) {
        self.all.lock().push(Mirror { load, router, connection });
    }

    /// An origin calls this as it is built, if it deletes from its mirrors the rows that have gone from its source.
    pub(in crate::sql) fn announce_deletes(&self) {
        self.takes_deletes.store(true, Ordering::Relaxed);
    }

    pub(in crate::sql) fn takes_deletes(&self) -> bool {
        self.takes_deletes.load(Ordering::Relaxed)
    }

    pub(in crate::sql) fn are_several(&self) -> bool {
        self.all.lock().len() > 1
    }

    /// What a stage keeps. Its table mirrors a source table only if that table's keys say which rows it should have.
    pub(in crate::sql) fn keeps(&self, stage: &str) -> Keeps {
        let all = self.all.lock();
        let is_mirror = |own: &&Mirror| {
            own.load.stage == stage
                && !own.router.reads_fields()
                && own.load.key_case != KeyCase::Insensitive
                && all.iter().filter(|other| other.load.location == own.load.location).count() == 1
        };
        all.iter().find(is_mirror).map_or(Keeps::Log, |own| own.load.strategy.keeps())
    }

    /// Whether any table that mirrors the source table has rows.
    pub(in crate::sql) fn have_rows(&self, source: &TableName) -> Result<bool> {
        self.any(source, |database, table| database.is_filled(table))
    }

    /// Whether a foreign key refers to any table that mirrors the source table.
    pub(in crate::sql) fn are_referred_to(&self, source: &TableName) -> Result<bool> {
        self.any(source, |database, table| {
            Ok(ForeignKeys::around(database, [&table.name])?.0.iter().any(|key| key.parent == table.name))
        })
    }

    fn any(
        &self,
        source: &TableName,
        test: impl Fn(&mut dyn Database, &TableSchema) -> SqlResult<bool>,
    ) -> Result<bool> {
        let place = |mirror: &Mirror| Some((mirror.router.route(source)?, mirror.connection.clone()));
        let places: Vec<_> = self.all.lock().iter().filter_map(place).collect();
        for (name, mut connection) in places {
            let holds = connection.with(Purpose::Inspect, |database| {
                database.describe_table(&name)?.map_or(Ok(false), |table| test(database, &table))
            })?;
            if holds {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
