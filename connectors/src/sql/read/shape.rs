//! A table or a query as it is read, and its rows gathered into batches.

use std::sync::Arc;

use arrow_buffer::BooleanBufferBuilder;
use pipeline_api::{Batch, Limits, Source};
use pipeline_data::{Column, ColumnBuilder, Conversion, Value};
use pipeline_table::schema::{ColumnSchema, TableSchema};

use super::visibility;
use crate::{
    sensitive::Sensitive,
    sql::{
        database::{Database, SqlResult},
        foreign_key::ForeignKeys,
        layout::Layout,
        query::Query,
        relation::{Relation, select_all, select_list},
    },
};

#[derive(Clone)]
pub(in crate::sql) struct Shape {
    /// `None` for a query.
    pub table: Option<TableSchema>,
    /// The whole statement, for reading it as it is.
    pub select: String,
    /// What goes after `SELECT` and after `FROM`, to read part of it.
    pub list: String,
    pub from: String,
    pub parameters: Vec<Value<'static>>,
    pub columns: Vec<ColumnSchema>,
    /// Empty columns, with their names and tags.
    pub fields: Vec<Column>,
    pub source: Arc<Source>,
    /// The driver may give a value as text, although its column has a type.
    converts: bool,
}

pub(in crate::sql) fn fields_of(columns: &[ColumnSchema]) -> Vec<Column> {
    let empty =
        |column: &ColumnSchema| Column::lacking(column.name.as_str(), 0).with_notation(column.notation);
    columns.iter().map(empty).collect()
}

impl Shape {
    pub(super) fn of_query(
        database: &mut dyn Database,
        query: &Query,
        sensitive: &Sensitive,
    ) -> SqlResult<Self> {
        let (relation, select) = (Relation::Query(query.clone()), query.render(database, 0));
        let columns = relation.columns(database, &select)?;
        let (mut fields, source) = (fields_of(&columns), Source::rows(&relation.to_string()));
        sensitive.admit(&mut fields, &source)?;
        Ok(Self {
            table: None,
            list: "*".into(),
            from: format!("({select}) q"),
            parameters: query.constants().unwrap_or_default(),
            source: Arc::new(source),
            converts: false,
            select,
            columns,
            fields,
        })
    }

    /// `base` is what their sources have in common.
    pub(in crate::sql) fn of_tables(
        database: &mut dyn Database,
        tables: Vec<TableSchema>,
        sensitive: &Sensitive,
        base: &Source,
    ) -> SqlResult<Vec<Self>> {
        let (converts, mut described) = (database.limits().reads_as_declared, Vec::new());
        for table in tables {
            visibility::check_table(database, &table)?;
            let select = select_all(database, &table);
            let mut columns =
                if converts { table.columns.clone() } else { database.describe_query(&select)? };
            // Only the catalogue knows MariaDB's JSON, and arrays of a database's own types.
            for (column, declared) in columns.iter_mut().zip(&table.columns) {
                column.notation = declared.notation;
            }
            described.push((fields_of(&columns), columns, table));
        }
        let subject = match &described[..] {
            [(.., only)] => format!("table {}", only.name.table),
            _ => "each of the tables".into(),
        };
        let mut tagged: Vec<_> = described
            .iter_mut()
            .map(|(fields, .., table)| (Some(table.name.table.as_str()), &mut fields[..]))
            .collect();
        sensitive.tag_several(&mut tagged, &subject)?;
        let governed =
            described.iter().map(|(.., table)| &table.name).filter(|_| sensitive.policy.has_policy());
        let (keys, mut unclassified) = (ForeignKeys::around(database, governed)?, Vec::new());
        for (fields, .., table) in &mut described {
            let columns = sensitive.policy.tag(&keys.pedigree(&table.name), fields)?;
            unclassified.extend(columns.into_iter().map(|column| format!("`{}.{column}`", table.name.table)));
        }
        sensitive.policy.refuse(&unclassified)?;

        let is_open_ended = described.len() > 1 || base.is_changes;
        let names = described.iter().filter(|_| is_open_ended).flat_map(|(fields, .., table)| {
            fields
                .iter()
                .flat_map(|field| [field.name.to_string(), format!("{}.{}", table.name.table, field.name)])
        });
        let all_fields: Arc<[String]> =
            names.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        let shape = |(fields, columns, table): (Vec<Column>, Vec<ColumnSchema>, TableSchema)| {
            let names = [("table", Some(&table.name.table)), ("schema", table.name.schema.as_ref())];
            let names =
                names.into_iter().filter_map(|(attribute, name)| Some((attribute.to_owned(), name?.clone())));
            let source = Source {
                name: format!("table {}", table.name.table),
                attributes: names.chain(base.attributes.iter().cloned()).collect(),
                layout: Some(Layout::describe(database.dialect(), &table, &columns, &fields)),
                all_fields: all_fields.clone(),
                ..base.clone()
            };
            let (list, from) = (select_list(database, &table), database.table_sql(&table.name));
            // Among several tables, each row is read from its own.
            let from = if table.has_heirs && is_open_ended { format!("ONLY {from}") } else { from };
            Self {
                select: format!("SELECT {list} FROM {from}"),
                list,
                from,
                table: Some(table),
                parameters: Vec::new(),
                source: Arc::new(source),
                columns,
                fields,
                converts,
            }
        };
        Ok(described.into_iter().map(shape).collect())
    }

    /// Names it in marks and messages.
    pub(in crate::sql) fn name(&self) -> String {
        self.table.as_ref().map_or_else(|| "the query".into(), |table| table.name.to_string())
    }
}

pub(in crate::sql) struct Rows {
    pub shape: Arc<Shape>,
    builders: Vec<ColumnBuilder>,
    conversions: Vec<Option<Conversion>>,
    /// The column and the row of each value that was not given.
    gaps: Vec<(usize, usize)>,
    limits: Limits,
    pub held: usize,
    pub bytes: usize,
}

impl Rows {
    pub(in crate::sql) fn new(shape: Arc<Shape>, limits: Limits) -> Self {
        let typed = shape.columns.iter().filter(|_| shape.converts);
        Self {
            builders: shape.columns.iter().map(|column| ColumnBuilder::new(column.kind, 0)).collect(),
            conversions: typed.map(|column| column.kind.map(Conversion::to)).collect(),
            gaps: Vec::new(),
            held: 0,
            bytes: 0,
            shape,
            limits,
        }
    }

    pub(in crate::sql) fn is_full(&self) -> bool {
        self.held >= self.limits.batch_rows || self.bytes >= self.limits.batch_bytes
    }

    /// `None` is a field that the record lacks.
    #[inline]
    pub(in crate::sql) fn push<'a>(&mut self, row: impl Iterator<Item = Option<&'a Value<'a>>>) {
        for (index, (builder, value)) in self.builders.iter_mut().zip(row).enumerate() {
            match (value, self.conversions.get(index)) {
                (None, _) => {
                    self.gaps.push((index, self.held));
                    builder.push(&Value::Null);
                }
                (Some(value), Some(Some(conversion))) => {
                    builder.push(&conversion.value(value.borrowed()).unwrap_or_else(|_| value.borrowed()));
                }
                (Some(value), _) => builder.push(value),
            }
            self.bytes += match value {
                Some(Value::String(text)) => text.len(),
                Some(Value::Bytes(bytes)) => bytes.len(),
                _ => 8,
            };
        }
        self.held += 1;
    }

    /// The rows so far, numbered from 1.
    pub(in crate::sql) fn take(&mut self) -> Batch {
        let (shape, rows) = (&self.shape, std::mem::take(&mut self.held));
        let fresh = shape.columns.iter().map(|column| ColumnBuilder::new(column.kind, rows)).collect();
        let builders = std::mem::replace(&mut self.builders, fresh);
        let mut columns: Vec<Column> = shape
            .fields
            .iter()
            .zip(builders)
            .map(|(field, builder)| field.with_values(builder.finish()))
            .collect();
        self.gaps.sort_unstable();
        for gaps in self.gaps.chunk_by(|left, right| left.0 == right.0) {
            let mut absent = BooleanBufferBuilder::new(rows);
            absent.append_n(rows, false);
            gaps.iter().for_each(|(_, row)| absent.set_bit(*row, true));
            columns[gaps[0].0].absent = Some(absent.finish());
        }
        self.gaps.clear();
        self.bytes = 0;
        Batch::new(columns, shape.source.clone(), (1..=rows as u64).collect::<Vec<_>>())
    }
}
