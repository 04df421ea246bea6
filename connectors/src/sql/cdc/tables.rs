//! The selected tables as the catalogue has them, and what each needs, given the saved state.

use std::{collections::BTreeMap, sync::Arc};

use pipeline_api::{ReplicaStep, RunError, Source};
use pipeline_table::schema::{Filling, TableName, TableSchema};

use super::{
    context::CdcContext,
    state::{CdcState, Need},
};
use crate::sql::{
    core::{ChangeLog, Checklist, Database, ForeignKeys, LogProperties, Revision, SqlError, SqlResult},
    read::{DROPPED, Hold, Migration, Projection, Shape, TableSelection},
};

pub(super) struct WatchedTable {
    pub name: String,
    pub table: TableSchema,
    pub projection: Arc<Projection>,
    /// A foreign key ties it to another selected table.
    pub is_linked: bool,
    pub revision: Revision,
    pub shape: Shape,
    /// See [`ChangeLog::tokens`].
    pub token: String,
}

pub(super) struct WatchedTables {
    /// The names that `tables` selected.
    pub names: Vec<TableName>,
    /// The tables that are read, parents first.
    pub tables: Vec<WatchedTable>,
    /// The tables that the server is to log, which include those that wait for their policy.
    pub published: Vec<TableSchema>,
    pub holds: BTreeMap<String, Hold>,
    keys: ForeignKeys,
}

/// The part of a table's revision that its log does not show.
pub(super) fn revision_of(
    database: &mut dyn Database,
    table: &TableSchema,
    log: LogProperties,
) -> SqlResult<Revision> {
    if log.has_migrations {
        return Ok(Revision::default());
    }
    Ok(Revision { storage: String::new(), ..database.dialect().revision(database, table)? })
}

/// The selection without the named tables that have been dropped since they were read.
pub(super) fn present_selection(
    database: &mut dyn Database,
    context: &CdcContext,
    saved: &CdcState,
) -> SqlResult<TableSelection> {
    let was_read = |name: &TableName| TableSelection::is_among(name, saved.tables.keys().map(String::as_str));
    context.settings.selection.without_dropped(database, &was_read)
}

impl WatchedTables {
    /// A table that cannot be followed is held if a snapshot can make up for that later. Otherwise it is an error.
    pub(super) fn describe(
        database: &mut dyn Database,
        log: &mut dyn ChangeLog,
        context: &CdcContext,
        saved: &CdcState,
    ) -> SqlResult<Self> {
        let selection = present_selection(database, context, saved)?;
        let names = selection.names(database)?;
        let may_hold = context.may_skip_changes() && !saved.position.label.is_empty();
        let (mut schemas, mut facts) = (Vec::new(), Vec::new());
        let (mut published, mut holds) = (Vec::new(), BTreeMap::new());
        for mut selected in selection.resolve(database)? {
            let flaw = match log.check_table(database, &mut selected.table) {
                Err(SqlError::Run(error)) if may_hold => Some(error),
                checked => checked.map(|()| None)?,
            };
            let name = selected.table.name.to_string();
            if may_hold && flaw.is_none() && !saved.shapes.contains_key(&name) {
                let mut list = Checklist { database, unmet: Vec::new() };
                log.check_addition(&mut list, &selected.table)?;
                let can_be_published = list.unmet.is_empty();
                list.reads(&selected.table.name, true)?;
                if let Err(SqlError::Run(error)) = list.into_result() {
                    published.extend(can_be_published.then_some(selected.table));
                    holds.insert(name, error.into());
                    continue;
                }
            }
            facts.push((selected.is_linked, revision_of(database, &selected.table, log.properties())?, flaw));
            schemas.push(selected.table);
        }
        let base = Source {
            is_changes: true,
            attributes: vec![("operation".into(), "insert".into())],
            replica_step: context.repeats.replicas.has_mirror.then_some(ReplicaStep::Rows),
            ..Source::default()
        };
        let sensitive = &context.settings.sensitive;
        let projections = match may_hold {
            true => Projection::with_faults(database, schemas.clone(), sensitive, &base)?,
            false => {
                let all = Projection::of_tables(database, schemas.clone(), sensitive, &base)?;
                all.into_iter().map(|projection| (projection, None)).collect()
            }
        };
        let linked = schemas.iter().zip(&facts).filter(|(_, (is_linked, ..))| *is_linked);
        let keys = ForeignKeys::around(database, linked.map(|(table, _)| &table.name))?;
        let mut watched = Self { names, tables: Vec::new(), published, holds, keys };
        let mut first_fault: Option<RunError> = None;
        for ((table, (projection, fault)), (is_linked, revision, flaw)) in
            schemas.into_iter().zip(projections).zip(facts)
        {
            let (name, shape) = (projection.name(), Shape::new(&table, &projection.fields, &revision));
            let earlier = saved.shapes.get(&name);
            let fault = fault.or_else(|| match earlier {
                Some(earlier) => earlier.check_renames(&shape, &projection).err(),
                None if saved.waiting.contains(&name) || saved.tables.contains_key(&name) => None,
                None => saved.shapes.iter().find_map(|(other, shape)| {
                    shape.check_new_table(other, &projection, sensitive.policy.has_policy()).err()
                }),
            });
            // A policy that no longer fits an unchanged table has been edited, and is no reason to lose its changes.
            if let Some(fault) = &fault
                && (!may_hold || earlier.is_some_and(|earlier| earlier.is_defined_like(&shape)))
            {
                return Err(fault.clone().into());
            }
            watched.published.extend(flaw.is_none().then(|| table.clone()));
            if let Some(error) = flaw.or(fault) {
                first_fault.get_or_insert_with(|| error.clone());
                watched.holds.insert(name, error.into());
                continue;
            }
            let (projection, token) = (Arc::new(projection), String::new());
            watched.tables.push(WatchedTable { name, table, projection, is_linked, revision, shape, token });
        }
        match first_fault {
            Some(error) if watched.tables.is_empty() => Err(error.into()),
            _ => Ok(watched),
        }
    }

    pub(super) fn schemas(&self) -> Vec<TableSchema> {
        self.tables.iter().map(|watched| watched.table.clone()).collect()
    }

    /// The indexes of the tables that need a snapshot, or have one under way.
    pub(super) fn incomplete(&self, saved: &CdcState) -> Vec<usize> {
        (0..self.tables.len()).filter(|index| !saved.is_complete(&self.tables[*index].name)).collect()
    }

    /// Notes in the state what each table needs. The tables must have their tokens.
    pub(super) fn compare(
        &self,
        database: &mut dyn Database,
        log: LogProperties,
        context: &CdcContext,
        saved: &mut CdcState,
    ) -> SqlResult<()> {
        for (name, known) in &mut saved.tables {
            let own = self.tables.iter().find(|own| own.name == *name);
            let had_token = known.token.take_if(|token| own.is_none_or(|own| own.token != *token)).is_some();
            if own.is_some() || self.holds.contains_key(name) {
                known.is_dropped = false;
            } else if had_token || saved.holds.contains_key(name) {
                let table = TableName::parse(name).map_err(RunError::internal)?;
                known.is_dropped = database.describe_table(&table)?.is_none();
                if known.is_dropped {
                    tracing::warn!("{name} has been {DROPPED}");
                }
            }
        }
        for (name, hold) in
            self.holds.iter().filter(|(name, _)| !context.run.is_repeat || !saved.holds.contains_key(*name))
        {
            tracing::warn!("{name} is held: {}", hold.cause);
        }
        saved.holds.clone_from(&self.holds);
        saved.waiting.clear();
        for (index, WatchedTable { name, table, shape, .. }) in self.tables.iter().enumerate() {
            let Some(known) = saved.tables.get_mut(name).filter(|known| known.token.is_some()) else {
                saved.waiting.insert(name.clone());
                continue;
            };
            known.sensitive.extend(shape.sensitive.iter().cloned());
            let is_generated = table.columns.iter().any(|column| column.filling == Filling::Generated);
            let migration = match saved.shapes.get(name) {
                Some(earlier) => earlier.migration_to(shape, database, &table.name)?,
                // A state without shapes is that of a snapshot which left out the columns that the log lacks.
                None if is_generated && !log.has_generated_columns => Migration::Values,
                None => Migration::None,
            };
            let has_other_parts = saved.shapes.get(name).is_some_and(|earlier| earlier.parts != shape.parts);
            match migration {
                Migration::None => saved.set_shape(name, shape),
                _ if !context.keeps_state() && !has_other_parts => saved.set_shape(name, shape),
                Migration::Values => self.require(index, Need::Values, "was migrated", context, saved)?,
                _ => self.require(index, Need::Rows, "was migrated", context, saved)?,
            }
        }
        Ok(())
    }

    /// Notes a table's need. While its changes are passed over, a foreign key in the target would refuse the rows that
    /// refer to its new ones, so their tables then wait for a snapshot too.
    pub(super) fn require(
        &self,
        index: usize,
        need: Need,
        cause: &str,
        context: &CdcContext,
        saved: &mut CdcState,
    ) -> SqlResult<()> {
        let own = &self.tables[index];
        let Some(known) = saved.tables.get_mut(&own.name).filter(|known| known.token.is_some()) else {
            return Ok(());
        };
        if !known.require(need) {
            return Ok(());
        }
        let remedy = if need == Need::Keys { "its keys are compared" } else { "it gets a new snapshot" };
        tracing::info!("the table {} {cause}, so {remedy}", own.name);
        let is_child =
            |other: &&WatchedTable| self.keys.ancestors(&other.table.name).contains(&&own.table.name);
        let mut children =
            self.tables.iter().filter(|other| other.name != own.name).filter(is_child).peekable();
        if need > Need::Keys
            && context.may_skip_changes()
            && children.peek().is_some()
            && context.settings.mirrors.are_referred_to(&own.table.name)?
        {
            for child in children {
                saved.tables.get_mut(&child.name).into_iter().for_each(|known| _ = known.require(Need::Rows));
            }
        }
        Ok(())
    }
}
