//! The steps before the rows: setting objects aside, dropping the stale ones, and making the tables ready.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use pipeline_data::Type;
use pipeline_table::{
    load::NewFields,
    schema::{TableName, TableSchema, find_column},
};

use super::{CopyContext, Work};
use crate::sql::{
    core::{Database, Definitions, ObjectKind, SchemaObject, SqlResult, Suspension},
    write::{
        copy::{
            plan::{Planner, Standing},
            rows::TableWriter,
            steps::failed,
            tables::TargetTables,
        },
        ledger::{Ledger, MadeObject},
    },
};

impl Work {
    pub(super) fn note_standings(&mut self, tables: &TargetTables) {
        let blueprint = &self.context.blueprint;
        let made = self.record.made.values().filter(|made| made.kind == ObjectKind::Table);
        let made: HashSet<_> =
            made.filter_map(|made| made.table.as_ref().zip(made.target.as_ref())).collect();
        let keys: HashMap<&TableName, &str> = (blueprint.objects.iter().rev())
            .filter(|object| object.kind == ObjectKind::Table)
            .filter_map(|object| Some((object.table.as_ref()?, object.key.as_str())))
            .collect();
        for (copied, table) in blueprint.tables.iter().zip(&tables.all) {
            let name = &copied.source.name;
            let is_ours = made.contains(&(name, &copied.target.table))
                || keys.get(name).is_some_and(|key| self.record.made.contains_key(*key));
            self.standings.push(match &table.found {
                None => Standing::Missing,
                Some(found) if !is_ours => {
                    self.summary.foreign.push(format!("table {}", found.table.name));
                    Standing::Foreign
                }
                Some(found) if found.is_like(&copied.source, blueprint.is_native) => Standing::Made,
                Some(_) => Standing::Altered,
            });
        }
    }

    /// Takes away the triggers, the foreign keys and the indexes of the tables that are there.
    pub(super) fn suspend(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        tables: &TargetTables,
    ) -> SqlResult<()> {
        let names: Vec<TableName> =
            tables.all.iter().flat_map(|table| &table.found).map(|found| found.table.name.clone()).collect();
        let inventory = definitions.inventory(database)?.into_iter();
        self.own_objects = inventory.filter(|key| !self.record.made.contains_key(key)).collect();
        let fresh = definitions.suspensions(database, &names)?;
        self.set_aside(database, definitions, &fresh)
    }

    fn set_aside(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        fresh: &[Suspension],
    ) -> SqlResult<()> {
        self.record.suspended.retain(|earlier| fresh.iter().all(|own| own.key != earlier.key));
        self.record.suspended.extend(fresh.iter().cloned());
        self.save_record(database, definitions)?;
        for Suspension { key, suspend, .. } in fresh.iter().rev() {
            let advice = "give the target's user the right to do so; or add --rows-only, under which it stays in force";
            self.steps(definitions)
                .execute(database, suspend)
                .map_err(failed(format!("set the {key} aside"), advice))?;
        }
        Ok(())
    }

    /// Drops the stale objects, and decides which to make.
    pub(super) fn plan(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
    ) -> SqlResult<()> {
        let context = self.context.clone();
        let CopyContext { blueprint, .. } = &*context;
        let standings = blueprint
            .tables
            .iter()
            .map(|table| table.source.name.clone())
            .zip(self.standings.clone())
            .collect();
        let planner = Planner { blueprint, standings: &standings, record: &self.record, source: self.source };
        let mut inventory = definitions.inventory(database)?;
        let stale = planner.stale(&inventory, &self.digests);
        if !stale.is_empty() {
            let grants = definitions.grants(database)?;
            let mut views = definitions.dependent_views(database, &stale)?;
            views.retain(|view| !self.record.made.contains_key(&view.key));
            self.set_aside(database, definitions, &views)?;
            for key in &stale {
                let advice = "it has changed in the source, and must be made again. Drop what depends on it in the target, or if that is the source's, copy it too";
                self.steps(definitions)
                    .execute(database, &self.record.made[key].drop)
                    .map_err(failed(format!("drop the {key}"), advice))?;
            }
            inventory = definitions.inventory(database)?;
            self.grants =
                grants.into_iter().filter(|[key, _]| !inventory.contains(key)).map(|[_, sql]| sql).collect();
        }
        let planner = Planner { blueprint, standings: &standings, record: &self.record, source: self.source };
        let (to_make, left_out) = planner.missing(&inventory)?;
        self.to_replace = planner.unchanged(&inventory);
        let is_twin = |object: &&SchemaObject| {
            object.table.is_none() && !object.drop.is_empty() && self.own_objects.contains(&object.key)
        };
        self.summary
            .foreign
            .extend(blueprint.objects.iter().filter(is_twin).map(|object| object.label.clone()));
        self.to_make = to_make;
        left_out.into_iter().for_each(|[what, reason]| self.summary.leave_out(what, &reason));
        let keys: HashSet<&String> = blueprint.objects.iter().map(|object| &object.key).collect();
        let is_table = |key: &String| self.record.made[key].kind == ObjectKind::Table;
        (self.summary.remade, self.summary.removed) = stale.into_iter().partition(|key| keys.contains(key));
        self.summary.remade.retain(is_table);

        let targets: HashMap<_, _> =
            blueprint.tables.iter().map(|table| (&table.source.name, &table.target.table)).collect();
        for index in self.due(|object| !object.key.is_empty()).collect::<Vec<_>>() {
            let SchemaObject { key, kind, drop, schema, table, .. } = blueprint.objects[index].clone();
            let target = table.as_ref().and_then(|table| Some((*targets.get(table)?).clone()));
            self.record.made.insert(
                key,
                MadeObject { kind, digest: String::new(), drop, source: self.source, schema, table, target },
            );
        }
        // An object that is not made in this run keeps its place before the others.
        let places: HashMap<&String, _> = blueprint
            .objects
            .iter()
            .enumerate()
            .map(|(index, object)| (&object.key, (object.is_after_rows, index)))
            .collect();
        self.record.made.sort_by_cached_key(|key, _| places.get(key).copied());
        self.save_record(database, definitions)
    }

    /// Gives a table that was there before a column for each of the source's that it lacks.
    fn add_columns(
        &self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        source: &TableSchema,
        table: &TableSchema,
    ) -> SqlResult<()> {
        for column in
            source.columns.iter().filter(|column| find_column(&table.columns, &column.name).is_none())
        {
            let dialect = database.dialect();
            let declared = Some(column.declaration.clone())
                .filter(|sql| self.context.blueprint.is_native && !sql.is_empty());
            let kind =
                declared.unwrap_or_else(|| dialect.column_sql(column.kind.unwrap_or(Type::String), false));
            let definition = format!("{} {kind}", dialect.quote(&column.name));
            tracing::info!(
                "stage `{}`: adding the column {definition} to {}",
                self.context.load.stage,
                table.name
            );
            let statement = dialect.add_column(&database.table_sql(&table.name), &definition);
            self.steps(definitions).execute(database, &[statement])?;
        }
        Ok(())
    }

    pub(super) fn prepare_writers(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        location_of: impl Fn(&TableName) -> String,
    ) -> SqlResult<()> {
        let context = self.context.clone();
        let CopyContext { blueprint, load, options, claim, .. } = &*context;
        let mut ledgers = HashSet::new();
        for (copied, standing) in blueprint.tables.iter().zip(&self.standings) {
            let mut table = database.existing_table(&copied.target)?;
            if *standing == Standing::Foreign && load.new_fields == NewFields::Add {
                self.add_columns(database, definitions, &copied.source, &table)?;
                table = database.existing_table(&copied.target)?;
            }
            if ledgers.insert(table.name.schema.clone()) {
                self.steps(definitions)
                    .run(database, |database| Ledger::of(&table.name, claim).create(database))?;
            }
            let advice = match standing {
                Standing::Foreign => {
                    "change the target's table; or drop it, so that the copy makes it like the source's"
                }
                _ if blueprint.is_native => {
                    "drop any constraint that only the target has, and any type that was there before the copy; or else correct the row in the source"
                }
                _ => "give the column another type, as in --type 'table.column=text'",
            };
            let load = load.for_table(table.name.clone(), location_of(&table.name));
            let resolved = load.resolve(table, Vec::new(), None, Vec::new())?;
            let (zero_dates, zero_dates_replaced) = (options.zero_dates, 0.into());
            self.writers.push(Arc::new(TableWriter {
                load,
                resolved,
                zero_dates,
                zero_dates_replaced,
                advice,
            }));
        }
        Ok(())
    }
}
