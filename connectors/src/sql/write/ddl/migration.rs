//! Gives a replica's table the layout that its source has after a migration. The snapshot that goes with it brings the
//! values. A table that we did not make is never altered: the run stops with the statements for its owner.

use std::collections::BTreeMap;

use pipeline_api::{Batch, Chunk, ChunkReader, Keeps, RunError, schema::DeclaredColumn};
use pipeline_data::{Type, same_name};
use pipeline_table::{
    guards::ReplicaRecord,
    load::{Load, NewFields, ResolvedTable},
    schema::{ColumnSchema, Filling, find_column},
};

use super::{
    generated::stop_computing,
    table::{check_names, column_type_sql, create_table},
};
use crate::sql::{
    core::{Database, Savepoint, SqlError, SqlResult, list},
    layout::Layout,
};

enum Alteration {
    Add(String),
    Drop(String),
    /// The column's name, and its new type.
    Retype(String, String),
    AllowNulls(String),
    ChangeKey(Vec<String>),
}

/// Each of the records' fields that is a column of their source, with its type there.
fn source_columns(records: &Batch) -> BTreeMap<String, String> {
    let columns = records.source.layout.iter().flat_map(|layout| &layout.columns);
    let described =
        |DeclaredColumn { name, kind, declaration, characters, is_required, .. }: &DeclaredColumn| {
            let kind = kind.map(|kind| kind.to_string()).unwrap_or_default();
            let length = characters.map(|count| count.to_string()).unwrap_or_default();
            let required = if *is_required { REQUIRED } else { "" };
            (name.clone(), format!("{kind} {length} {declaration}{required}"))
        };
    columns.filter(|column| records.field_names().any(|name| name == column.name)).map(described).collect()
}

const REQUIRED: &str = " not null";

/// Records that the table has the layout of these records.
pub(crate) fn note_layout(record: &mut ReplicaRecord, load: &Load, records: &Batch) {
    record.columns = source_columns(records);
    record.key = load.key_to_create(records);
}

/// Whether the column takes every value of the source's column, which comes as `kind`.
fn can_hold(column: &ColumnSchema, kind: Type, source: &DeclaredColumn) -> bool {
    let is_fine_enough =
        column.bounds.fraction_digits.zip(source.fraction_digits).is_none_or(|(most, needed)| most >= needed);
    let is_labelled = |declared: &str| declared.starts_with("enum(") || declared.starts_with("set(");
    let has_labels = !(is_labelled(&column.declaration) && is_labelled(&source.declaration))
        || column.declaration == source.declaration;
    let is_long_enough = match (column.bounds.characters, source.characters) {
        (Some(most), Some(needed)) => most >= needed,
        (most, _) => most.is_none() || kind != Type::String,
    };
    column.kind.is_none_or(|own| own == kind || own.widen(kind) == own)
        && is_long_enough
        && is_fine_enough
        && has_labels
}

fn is_same_key(left: &[String], right: &[String]) -> bool {
    left.len() == right.len() && left.iter().all(|name| right.iter().any(|other| same_name(name, other)))
}

struct Migration<'a> {
    load: &'a Load,
    resolved: &'a ResolvedTable,
    record: &'a ReplicaRecord,
    /// The chunk's first batch.
    records: &'a Batch,
    /// The chunk is part of a snapshot of the table's only source, so every row is going to be written.
    is_snapshot: bool,
}

/// Alters the table for a chunk of a snapshot, or of changes that come before one.
/// It can be repeated, which matters where the statements cannot be rolled back.
pub(crate) fn migrate(
    database: &mut dyn Database,
    load: &Load,
    resolved: &ResolvedTable,
    chunk: &Chunk,
    is_snapshot: bool,
    record: &mut ReplicaRecord,
) -> SqlResult<()> {
    let Some(records) = ChunkReader::open(chunk).next().transpose()? else { return Ok(()) };
    let is_snapshot = is_snapshot && record.sources.len() < 2;
    if is_snapshot && record.is_made && load.is_copy {
        stop_computing(database, load, &resolved.table, &records)?;
    }
    let has_layout = record.columns == source_columns(&records)
        && record.key == load.key_to_create(&records)
        && record.lost_columns(load, &resolved.table).next().is_none();
    if is_snapshot && has_layout {
        return Ok(());
    }
    let migration = Migration { load, resolved, record, records: &records, is_snapshot };
    let alterations = migration.plan(database, chunk)?;
    migration.apply(database, chunk, &alterations)?;
    if is_snapshot {
        note_layout(record, load, &records);
    }
    Ok(())
}

impl Migration<'_> {
    /// Whether the table may lose what its source has lost.
    fn is_plain_mirror(&self) -> bool {
        self.load.strategy.keeps() == Keeps::Rows
    }

    fn plan(&self, database: &dyn Database, chunk: &Chunk) -> SqlResult<Vec<Alteration>> {
        let Self { load, resolved, record, records, .. } = *self;
        let Some(layout) = records.source.layout.as_deref() else { return Ok(Vec::new()) };
        let (dialect, table) = (database.dialect(), &resolved.table);
        let wanted = load.columns_to_create(chunk, Some(Layout::new(layout, dialect).declared))?;
        let in_source = |name: &str| layout.columns.iter().find(|column| same_name(&column.name, name));
        let (now, has_one_source) = (source_columns(records), record.sources.len() < 2);
        let mut alterations = Vec::from_iter(self.change_of_key().filter(|_| has_one_source));
        for (name, &kind) in &wanted {
            let is_key = resolved.key.iter().any(|key| same_name(key, name));
            let (sql, _) = column_type_sql(dialect, load, records, (name, kind), is_key);
            let Some(column) = find_column(&table.columns, name) else {
                if !load.leaves_out(name) && !load.strategy.is_control_field(name) {
                    check_names(database, &table.name, [name.as_str()].into_iter())?;
                    let sql = sql.trim_end_matches(dialect.numbered_sql());
                    alterations
                        .push(Alteration::Add(format!("{} {sql}", dialect.quote(&dialect.fold(name)))));
                }
                continue;
            };
            let types =
                [record.columns.get(name), now.get(name)].map(|it| Some(it?.trim_end_matches(REQUIRED)));
            let Some(source) = in_source(name).filter(|_| has_one_source && types[0] != types[1]) else {
                continue;
            };
            // Without an earlier type there is nothing to compare with, and only a table that we made is widened.
            let is_known = types[0].is_some();
            let is_exact = record.is_made && is_known && dialect.retype_column("", "", "", false).is_some();
            let is_wider = column.kind != Some(kind) || column.bounds.characters != source.characters;
            let is_due = match can_hold(column, kind, source) {
                true => is_exact && (!is_wider || (self.is_plain_mirror() && self.is_snapshot)),
                false => is_known || (record.is_made && !source.is_sensitive),
            };
            if is_due && column.filling != Filling::Generated {
                alterations.push(Alteration::Retype(column.name.clone(), sql));
            }
        }
        for column in
            table.columns.iter().filter(|column| has_one_source && !resolved.key.contains(&column.name))
        {
            let (name, source) = (column.name.clone(), in_source(&column.name));
            let is_gone = source.is_none()
                && record.columns.keys().any(|known| same_name(known, &name))
                && !(self.is_snapshot && wanted.keys().any(|field| same_name(field, &name)));
            let may_be_null = match source {
                Some(source) => !source.is_required,
                None => is_gone || (column.filling == Filling::Null && record.columns.is_empty()),
            };
            if is_gone && self.is_snapshot && self.is_plain_mirror() {
                alterations.push(Alteration::Drop(name));
            } else if column.is_required
                && may_be_null
                && (record.is_made || is_gone)
                && !table.primary_key.contains(&name)
            {
                alterations.push(Alteration::AllowNulls(name));
            }
        }
        Ok(alterations)
    }

    fn change_of_key(&self) -> Option<Alteration> {
        let Self { load, resolved, record, .. } = *self;
        let key = load.key_to_create(self.records);
        let is_source_key = load.key.is_empty()
            && resolved.dimension.is_none()
            && (!key.is_empty() || self.records.source.is_keyless());
        if !is_source_key || is_same_key(&key, &resolved.key) || (self.is_plain_mirror() && !self.is_snapshot)
        {
            return None;
        }
        // A table may have a key of its owner's choosing, unless that would merge rows or was the source's until now.
        let would_merge = resolved.key.iter().all(|own| key.iter().any(|name| same_name(name, own)));
        let was_source_key = !record.columns.is_empty() && is_same_key(&record.key, &resolved.key);
        (would_merge || was_source_key).then_some(Alteration::ChangeKey(key))
    }

    /// `None` if the database cannot make the alteration in place.
    fn statement(&self, database: &dyn Database, alteration: &Alteration) -> Option<String> {
        let (dialect, table) = (database.dialect(), &self.resolved.table);
        let (name, column) = (database.table_sql(&table.name), |name| find_column(&table.columns, name));
        match alteration {
            Alteration::Add(definition) => Some(dialect.add_column(&name, definition)),
            Alteration::Drop(own) => Some(format!("ALTER TABLE {name} DROP COLUMN {}", dialect.quote(own))),
            Alteration::Retype(own, sql) => {
                dialect.retype_column(&name, &dialect.quote(own), sql, table.primary_key.contains(own))
            }
            Alteration::AllowNulls(own) => {
                dialect.allow_nulls(&name, &dialect.quote(own), &column(own)?.declaration)
            }
            Alteration::ChangeKey(_) => None,
        }
    }

    fn apply(&self, database: &mut dyn Database, chunk: &Chunk, alterations: &[Alteration]) -> SqlResult<()> {
        let (load, table) = (self.load, &self.resolved.table.name);
        let is_allowed = |alteration: &&Alteration| {
            self.record.is_made
                || (matches!(alteration, Alteration::Add(_)) && load.new_fields == NewFields::Add)
        };
        let (allowed, refused): (Vec<_>, Vec<_>) = alterations.iter().partition(is_allowed);
        if !refused.is_empty() {
            return Err(self.for_owner(database, &refused, "was not made by a pipeline"));
        }
        // A retyped column is restated whole in some databases, so its nullability is settled first.
        let mut ordered = allowed;
        ordered.sort_by_key(|alteration| match alteration {
            Alteration::ChangeKey(_) => 0,
            Alteration::Retype(..) => 2,
            _ => 1,
        });
        for alteration in ordered {
            let statement = self.statement(database, alteration);
            if let Some(sql) = &statement
                && try_statement(database, sql)?
            {
                tracing::info!("stage `{}`: following the source: {sql}", load.stage);
            } else if self.is_plain_mirror() && self.is_snapshot && self.record.is_made {
                tracing::info!("stage `{}`: following the source: making {table} again", load.stage);
                database.execute(&format!("DROP TABLE {}", database.table_sql(table)), &[]).map_err(|error| {
                    let SqlError::Failed(cause) = error else { return error };
                    RunError::new(format!("{table} cannot follow the migration of its source: {cause}"))
                        .advise("drop the views and foreign keys that depend on it, and run the pipeline again")
                        .into()
                })?;
                return create_table(database, load, chunk);
            } else if !self.is_plain_mirror() || matches!(alteration, Alteration::Add(_)) {
                return Err(self.for_owner(database, &[alteration], "cannot be altered to match it"));
            }
        }
        Ok(())
    }

    fn for_owner(&self, database: &dyn Database, alterations: &[&Alteration], reason: &str) -> SqlError {
        let table = &self.resolved.table.name;
        let in_words = |alteration: &Alteration| match alteration {
            Alteration::ChangeKey(key) if key.is_empty() => format!("drop the primary key of {table}"),
            Alteration::ChangeKey(key) => {
                let columns = list(key, |name| database.quote(name));
                format!(
                    "drop the primary key of {table}, and then ALTER TABLE {} ADD PRIMARY KEY ({columns});",
                    database.table_sql(table)
                )
            }
            Alteration::Retype(name, sql) => format!("give the column {name} of {table} the type {sql}"),
            Alteration::Add(name) | Alteration::Drop(name) | Alteration::AllowNulls(name) => {
                format!("let the column {name} of {table} be null")
            }
        };
        let line = |alteration: &&Alteration| match self.statement(database, alteration) {
            Some(sql) => format!("\n    {sql};"),
            None => format!("\n    {}", in_words(alteration)),
        };
        let lines: String = alterations.iter().map(line).collect();
        let source = &self.records.source.name;
        RunError::new(format!(
            "the source's {source} has other columns or another key than {table}, which {reason}"
        ))
        .advise(format!("do this in the target, and run the pipeline again:{lines}"))
        .into()
    }
}

/// Returns false if the database refuses the statement, which then leaves the transaction as it was.
pub(super) fn try_statement(database: &mut dyn Database, sql: &str) -> SqlResult<bool> {
    let is_in_transaction = database.properties().transactional_ddl;
    if is_in_transaction {
        database.savepoint(Savepoint::Set)?;
    }
    let refusal = match database.execute(sql, &[]) {
        Ok(_) => None,
        Err(error @ (SqlError::Failed(_) | SqlError::Refused(..))) => Some(error),
        Err(other) => return Err(other),
    };
    let is_done = refusal.is_none();
    if is_in_transaction {
        if let Some(refusal) = refusal
            && !database.savepoint(Savepoint::RollBack)?
        {
            return Err(refusal);
        }
        database.savepoint(Savepoint::Release)?;
    }
    Ok(is_done)
}
