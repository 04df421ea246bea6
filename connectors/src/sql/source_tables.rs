//! Lets a destination ask which tables an origin of the same pipeline reads, before any record comes.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use pipeline_api::{Builder, Result, RunContext};
use pipeline_table::schema::TableName;

use super::{
    capture::slot_name,
    link::{Link, Purpose},
    read::selection::Selection,
};

/// Empty until its origin has been built, and for good if that stage reads no tables.
#[derive(Default)]
pub(super) struct SourceTables(OnceLock<Announced>);

struct Announced {
    link: Mutex<Link>,
    selection: Selection,
    is_change_log: bool,
}

impl SourceTables {
    pub(super) fn of_stage(stage: &str, builder: &mut Builder<'_>) -> Arc<Self> {
        builder.shared(stage, Self::default)
    }

    /// Called by an origin as it is built.
    pub(super) fn announce(
        link: &Link,
        selection: &Selection,
        is_change_log: bool,
        builder: &mut Builder<'_>,
    ) {
        let stage = builder.stage_name().to_owned();
        Self::of_stage(&stage, builder).0.get_or_init(|| Announced {
            link: Mutex::new(link.clone()),
            selection: selection.clone(),
            is_change_log,
        });
    }

    /// A new connection to the origin's database.
    pub(super) fn link(&self) -> Option<Link> {
        Some(self.0.get()?.link.lock().clone())
    }

    /// The PostgreSQL replication slot that the origin reads, if it has one.
    pub(super) fn slot(&self, run: &RunContext) -> Option<String> {
        slot_name(&self.link().filter(|_| self.0.get().is_some_and(|own| own.is_change_log))?, run)
    }

    /// The tables that the origin reads, as the catalogue spells them. `link` is from [`Self::link`].
    pub(super) fn list(&self, link: &mut Link) -> Result<Vec<TableName>> {
        let Some(Announced { selection, .. }) = self.0.get() else { return Ok(Vec::new()) };
        link.with(Purpose::Read, |database| {
            let names = selection.names(database)?;
            // Only a name that the setting spells out can differ from the catalogue's.
            let spelt = |name| match selection.wanted.contains(&name) {
                true => Ok(database.existing_table(&name)?.name),
                false => Ok(name),
            };
            names.into_iter().map(spelt).collect()
        })
    }
}
