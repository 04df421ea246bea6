//! A table's columns in another family of database, before any SQL is written.

use pipeline_api::RunError;
use pipeline_data::{Type, same_name};
use pipeline_table::schema::{Filling, TableName, TableSchema};

use super::{
    Translator,
    defaults::{self, Translated},
    types::{Kinship, portable_type},
};
use crate::sql::{
    core::{ColumnDetails, ForeignKeys, PortableColumn, PortableType, SqlResult, TableDetails, list},
    write::copy::blueprint::CopiedTable,
};

pub(super) struct PortableTable<'a> {
    pub copied: &'a CopiedTable,
    pub details: TableDetails,
    pub columns: Vec<PortableColumn>,
}

impl PortableTable<'_> {
    pub(super) fn column(&self, name: &str) -> Option<&PortableColumn> {
        self.columns
            .iter()
            .find(|column| column.name == name)
            .or_else(|| self.columns.iter().find(|column| same_name(&column.name, name)))
    }
}

/// The columns of each key that the table has a part in: its primary key, and its end of each foreign key.
fn keys_of<'a>(table: &'a TableSchema, keys: &'a ForeignKeys) -> Vec<Vec<&'a String>> {
    let ends =
        keys.0.iter().flat_map(|key| [(&key.child, 0), (&key.parent, 1)].map(|(end, side)| (key, end, side)));
    let own = ends
        .filter(|(_, end, _)| **end == table.name)
        .map(|(key, _, side)| key.columns.iter().map(|pair| &pair[side]).collect());
    [table.primary_key.iter().collect()].into_iter().chain(own).collect()
}

impl Translator<'_, '_> {
    fn kinship(&self) -> Kinship {
        match [self.ends.source.dialect().family(), self.ends.target.dialect().family()] {
            [from, to] if from == to => Kinship::Same,
            ["mysql", "mariadb"] | ["mariadb", "mysql"] => Kinship::Close,
            _ => Kinship::None,
        }
    }

    fn is_from_mysql(&self) -> bool {
        matches!(self.ends.source.dialect().family(), "mysql" | "mariadb")
    }

    /// Lets a required column be null if it has zero dates that will become null.
    fn allow_zero_dates(&mut self, source: &TableSchema, columns: &mut [PortableColumn]) -> SqlResult<()> {
        let become_null = self.is_from_mysql()
            && self.ends.target.dialect().family() == "postgresql"
            && self.options.zero_dates.0.is_none();
        let is_date = |kind| matches!(kind, Some(Type::Date | Type::DateTime | Type::Zoned));
        let dates = columns
            .iter_mut()
            .zip(&source.columns)
            .filter(|(own, column)| own.is_required && is_date(column.kind));
        let mut dates: Vec<&mut PortableColumn> = dates.map(|(own, _)| own).collect();
        if !become_null || dates.is_empty() {
            return Ok(());
        }
        let database = &mut *self.ends.source;
        let tests = list(&dates, |column| {
            format!("max(CAST({} AS CHAR) LIKE '0000-00-00%')", database.quote(&column.name))
        });
        let found =
            database.rows(&format!("SELECT {tests} FROM {}", database.table_sql(&source.name)), &[])?;
        for (column, _) in dates
            .iter_mut()
            .zip(found.into_iter().flatten())
            .filter(|(_, has_any)| has_any.borrowed().into_text() == "1")
        {
            column.is_required = false;
            self.schema.left_out.push((
                format!("NOT NULL of {}.{}", source.name.table, column.name),
                "zero dates become null",
            ));
        }
        Ok(())
    }

    pub(super) fn table<'t>(
        &mut self,
        copied: &'t CopiedTable,
        keys: &ForeignKeys,
    ) -> SqlResult<PortableTable<'t>> {
        let source = &copied.source;
        let (details, own_keys) = (self.ends.from.details(self.ends.source, source)?, keys_of(source, keys));
        let (kinship, none, mut columns) = (self.kinship(), ColumnDetails::default(), Vec::new());
        for column in &source.columns {
            let (name, own) = (&column.name, details.columns.get(&column.name).unwrap_or(&none));
            let is_key = own_keys.iter().flatten().any(|part| same_name(part, name));
            let indexes = || details.indexes.iter().filter(|index| index.columns.contains(name));
            let rule = self.options.types.find(&source.name, name, &own.declared);
            self.used_rules.extend(rule);
            let kind = match (rule, portable_type(column, own, is_key || indexes().next().is_some(), kinship))
            {
                (Some(rule), _) => PortableType::Given(self.options.types.0[rule].clone()),
                (_, PortableType::Enum(_) | PortableType::Json | PortableType::Array) if is_key => {
                    PortableType::Text { characters: None }
                }
                (_, kind) => kind,
            };
            if rule.is_none()
                && column.kind.is_some_and(Type::is_temporal)
                && own.holds.is_some_and(Type::is_numeric)
            {
                tracing::warn!(
                    "`{name}` is declared as a time in {} but holds numbers, which don't say their unit, so it becomes a column of numbers",
                    source.name
                );
            }
            let is_whole = matches!(kind, PortableType::Plain(Type::Integer | Type::Long))
                || (matches!(kind, PortableType::Given(_))
                    && column.kind.is_some_and(Type::is_numeric)
                    && rule.is_none());
            let is_numbered =
                column.filling == Filling::Sequence && source.primary_key == [name.as_str()] && is_whole;
            let translated = own
                .default
                .as_ref()
                .map_or(Translated::Null, |sql| defaults::translate(sql, &kind, self.is_from_mysql()));
            let lost = match (column.filling, &translated) {
                (Filling::Sequence, _) => (!is_numbered).then_some("numbering"),
                (Filling::Generated, _) => Some("expression"),
                (_, Translated::Unknown) => Some("default"),
                _ => None,
            };
            self.leave_out(lost.map(|what| format!("the {what} of {}.{name}", source.name.table)));
            columns.push(PortableColumn {
                name: name.clone(),
                // An insert cannot give a value to a column that the source computes.
                is_required: (column.is_required && column.filling != Filling::Generated)
                    || source.primary_key.contains(name),
                is_unique: indexes().any(|index| index.is_unique),
                default: if let Translated::Value(value) = translated { Some(value) } else { None },
                kind,
                is_numbered,
                is_key,
            });
        }
        self.allow_zero_dates(source, &mut columns)?;
        Ok(PortableTable { copied, details, columns })
    }

    /// Gives each foreign key the type of the column that it refers to, and then keeps keys and rows within their limits.
    pub(super) fn harmonize(&self, tables: &mut [PortableTable<'_>], keys: &ForeignKeys) -> SqlResult<()> {
        if let Some((_, rule)) =
            self.options.types.0.keys().enumerate().find(|(index, _)| !self.used_rules.contains(index))
        {
            let error = RunError::new(format!("the type rule for `{rule}` matches no column"));
            return Err(error.advise("name `table.column`, or a type as the source declares it").into());
        }
        let names: Vec<&TableName> = tables.iter().map(|table| &table.copied.source.name).collect();
        for (index, name) in names.iter().enumerate().filter(|(_, name)| keys.of(name).next().is_some()) {
            for place in 0..tables[index].columns.len() {
                let own = &tables[index].copied.source.columns[place].name;
                let kind_of = |(parent, column): (&TableName, &str)| {
                    Some(tables[names.iter().position(|name| *name == parent)?].column(column)?.kind.clone())
                };
                if let Some(kind) = keys.referred_to(name, own).into_iter().rev().find_map(kind_of) {
                    tables[index].columns[place].kind = kind;
                }
            }
        }
        for table in tables {
            for key in keys_of(&table.copied.source, keys) {
                let parts = table
                    .columns
                    .iter_mut()
                    .filter(|column| key.iter().any(|name| same_name(name, &column.name)));
                self.ends.to.fit_key(&mut parts.collect::<Vec<_>>());
            }
            self.ends.to.fit_row(&mut table.columns);
        }
        Ok(())
    }
}
