//! The `tables` setting: which tables it means, and in what order they are read.

use std::collections::BTreeSet;

use pipeline_api::{Builder, RunError};
use pipeline_data::{same_name, wildcard_match};
use pipeline_table::schema::{TableName, TableSchema};

use crate::sql::core::{Checklist, Database, ForeignKey, ForeignKeys, Need, SqlError, SqlResult, rights};

/// Our ledgers, tables of hashes and staging tables, which no pattern matches.
const OWN_TABLE_PREFIX: &str = "_pipeline_";

#[derive(Clone)]
pub(in crate::sql) struct TableSelection {
    pub wanted: Vec<TableName>,
    pub excluded: Vec<TableName>,
}

pub(in crate::sql) struct SelectedTable {
    pub table: TableSchema,
    /// Set if a foreign key ties the table to another selected table.
    pub is_linked: bool,
}

fn is_pattern(name: &TableName) -> bool {
    name.schema.iter().chain([&name.table]).any(|part| part.contains('*'))
}

/// The tables that a pattern matches, as the catalogue spells them.
fn matches(database: &mut dyn Database, pattern: &TableName) -> SqlResult<Vec<TableName>> {
    let dialect = database.dialect();
    let query = dialect.tables_query();
    let query = query
        .ok_or_else(|| SqlError::Failed("this database cannot list its tables; name each one".into()))?;
    let schemas =
        match (pattern.schema.as_ref().filter(|schema| schema.contains('*')), dialect.all_schemas_query()) {
            (Some(pattern), Some(all)) => {
                let all = database.texts(all, &[])?.into_iter();
                all.filter(|[schema]| wildcard_match(pattern, schema)).map(|[schema]| Some(schema)).collect()
            }
            (Some(_), None) => vec![None],
            (None, _) => vec![pattern.schema.clone()],
        };
    let mut found = BTreeSet::new();
    for schema in schemas {
        found.extend(database.catalog::<2>(query, &[schema.as_deref().into()])?);
    }
    found.retain(|[_, table]| wildcard_match(&pattern.table, table) && !table.starts_with(OWN_TABLE_PREFIX));
    Ok(found.into_iter().map(|[schema, table]| TableName::listed(schema, table)).collect())
}

impl TableSelection {
    /// Every table of the database, in every schema.
    pub(in crate::sql) fn all_names(database: &mut dyn Database) -> SqlResult<Vec<TableName>> {
        matches(database, &TableName { schema: Some("*".into()), table: "*".into() })
    }

    pub(in crate::sql) fn build(
        wanted: &[String],
        excluded: &[String],
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let mut names = |setting, names: &[String]| {
            names
                .iter()
                .map(|name| builder.check(&[setting], TableName::parse(name)))
                .collect::<Option<Vec<_>>>()
        };
        let (wanted, excluded) = names("tables", wanted).zip(names("exclude", excluded))?;
        if wanted.is_empty() {
            return builder.error(&["tables"], "no table is named");
        }
        Some(Self { wanted, excluded })
    }

    pub(super) fn one(table: TableName) -> Self {
        Self { wanted: vec![table], excluded: Vec::new() }
    }

    pub(super) fn is_one(&self) -> bool {
        matches!(&self.wanted[..], [only] if !is_pattern(only))
    }

    /// The selection without the tables that it names one by one, that `was_read` holds for, and that no longer exist.
    /// It stays as it is if that would leave nothing.
    pub(in crate::sql) fn without_dropped(
        &self,
        database: &mut dyn Database,
        was_read: &dyn Fn(&TableName) -> bool,
    ) -> SqlResult<Self> {
        let mut wanted = Vec::new();
        for name in &self.wanted {
            if self.is_one()
                || is_pattern(name)
                || !was_read(name)
                || database.describe_table(name)?.is_some()
            {
                wanted.push(name.clone());
            }
        }
        Ok(if wanted.is_empty() { self.clone() } else { Self { wanted, excluded: self.excluded.clone() } })
    }

    /// For [`Self::without_dropped`]: whether a name in the setting means one of the tables that a state lists.
    pub(in crate::sql) fn is_among<'a>(name: &TableName, mut saved: impl Iterator<Item = &'a str>) -> bool {
        saved.any(|saved| TableName::parse(saved).is_ok_and(|saved| same_name(&saved.table, &name.table)))
    }

    /// The selected names. A pattern's matches are spelt as in the catalogue, and other names as in the setting.
    pub(in crate::sql) fn names(&self, database: &mut dyn Database) -> SqlResult<Vec<TableName>> {
        let mut names = Vec::new();
        for wanted in &self.wanted {
            if !is_pattern(wanted) {
                names.push(wanted.clone());
                continue;
            }
            let found = matches(database, wanted)?;
            if found.is_empty() {
                return Err(SqlError::MissingTable(format!("no table matches {wanted}")));
            }
            names.extend(found);
        }
        let excludes = |pattern: &TableName, name: &TableName| {
            let schemas = pattern.schema.as_ref().zip(name.schema.as_ref());
            wildcard_match(&pattern.table, &name.table)
                && schemas.is_none_or(|(pattern, name)| wildcard_match(pattern, name))
        };
        names.retain(|name| !self.excluded.iter().any(|pattern| excludes(pattern, name)));
        if names.is_empty() {
            return Err(RunError::new("`exclude` leaves no table").into());
        }
        Ok(names)
    }

    /// Lists the rights that reading the tables takes. With `visible_only` the user accepts what the role can see.
    pub(in crate::sql) fn check_rights(&self, list: &mut Checklist<'_>, visible_only: bool) -> SqlResult<()> {
        for pattern in self.wanted.iter().filter(|wanted| is_pattern(wanted) && !visible_only) {
            let schema = pattern.schema.as_deref().filter(|schema| !schema.contains('*'));
            list.need(
                Need::AnyTable(schema, rights::READ),
                &format!("it reads every table that matches {pattern}"),
            )?;
        }
        self.names(list.database)?.iter().try_for_each(|name| list.reads(name, visible_only))
    }

    /// Describes the tables, and puts each after the tables that it refers to, as far as cycles allow.
    pub(in crate::sql) fn resolve(&self, database: &mut dyn Database) -> SqlResult<Vec<SelectedTable>> {
        let mut tables: Vec<TableSchema> = Vec::new();
        for name in self.names(database)? {
            let table = database.existing_table(&name)?;
            if tables.iter().all(|known| known.name != table.name) {
                tables.push(table);
            }
        }
        if let Some(guard) = database.as_guarded().map(|guarded| guarded.guard()) {
            for pattern in self.wanted.iter().filter(|wanted| is_pattern(wanted)) {
                let schema = pattern.schema.clone().filter(|schema| !schema.contains('*'));
                guard.check_pattern(database, &TableName { schema, ..pattern.clone() })?;
            }
        }
        let mut keys = match tables.len() {
            0 | 1 => ForeignKeys::default(),
            _ => ForeignKeys::around(database, tables.iter().map(|table| &table.name))?,
        };
        let is_selected = |name: &TableName| tables.iter().any(|table| table.name == *name);
        keys.0.retain(|key| key.child != key.parent && is_selected(&key.child) && is_selected(&key.parent));
        let mut ordered = Vec::new();
        while !tables.is_empty() {
            let is_met = |key: &ForeignKey| tables.iter().all(|left| left.name != key.parent);
            let is_ready = |table: &TableSchema| keys.of(&table.name).all(is_met);
            // A cycle is broken at a table whose references a destination can leave null at first.
            let can_wait = |table: &TableSchema| {
                keys.of(&table.name).all(|key| is_met(key) || key.nullable(table).next().is_some())
                    && keys.is_on_cycle(&table.name)
            };
            let table = tables.remove(
                tables.iter().position(is_ready).or_else(|| tables.iter().position(can_wait)).unwrap_or(0),
            );
            let is_linked = keys.0.iter().any(|key| key.child == table.name || key.parent == table.name);
            ordered.push(SelectedTable { is_linked, table });
        }
        Ok(ordered)
    }
}
