//! Lets a destination ask, before any record comes, which tables an origin of the same pipeline reads.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pipeline_api::{Builder, Content, Result, RunContext};
use pipeline_table::schema::TableName;

use super::selection::TableSelection;
use crate::sql::{connection::LazyConnection, core::Purpose};

/// It is empty until its origin has been built, and stays empty if that stage reads no tables.
#[derive(Default)]
pub(in crate::sql) struct SourceTables(OnceLock<Announced>);

struct Announced {
    connection: Mutex<LazyConnection>,
    selection: TableSelection,
    content: Content,
    /// The origin may go on without a table that has been dropped.
    is_incremental: bool,
}

impl SourceTables {
    pub(in crate::sql) fn of_stage(stage: &str, builder: &mut Builder<'_>) -> Arc<Self> {
        builder.shared(stage, Self::default)
    }

    /// An origin calls this as it is built.
    pub(in crate::sql) fn announce(
        connection: &LazyConnection,
        selection: &TableSelection,
        content: Content,
        is_incremental: bool,
        builder: &mut Builder<'_>,
    ) {
        let stage = builder.stage_name().to_owned();
        Self::of_stage(&stage, builder).0.get_or_init(|| Announced {
            connection: Mutex::new(connection.clone()),
            selection: selection.clone(),
            content,
            is_incremental,
        });
    }

    /// A new connection to the origin's database.
    pub(in crate::sql) fn connection(&self) -> Option<LazyConnection> {
        Some(self.0.get()?.connection.lock().clone())
    }

    pub(in crate::sql) fn selection(&self) -> Option<&TableSelection> {
        Some(&self.0.get()?.selection)
    }

    /// The name of the [`Subscription`] that the origin reads, such as a replication slot, if it has one.
    pub(in crate::sql) fn slot(&self, run: &RunContext) -> Option<String> {
        let origin = self.0.get().filter(|origin| origin.content == Content::Changes)?;
        let mut log = origin.connection.lock().change_log(run)?;
        Some(log.as_subscription()?.name().to_owned())
    }

    /// The tables that the origin reads, as the catalogue spells them. `connection` comes from [`Self::link`].
    pub(in crate::sql) fn list(&self, connection: &mut LazyConnection) -> Result<Vec<TableName>> {
        let Some(Announced { selection, is_incremental, .. }) = self.0.get() else { return Ok(Vec::new()) };
        connection.with(Purpose::Read, |database| {
            let selection = selection.without_dropped(database, &|_| *is_incremental)?;
            let mut names = selection.names(database)?;
            // Only a name that the setting spells out can differ from the catalogue's.
            for name in names.iter_mut().filter(|name| selection.wanted.contains(name)) {
                *name = database.existing_table(name)?.name;
            }
            Ok(names)
        })
    }
}
