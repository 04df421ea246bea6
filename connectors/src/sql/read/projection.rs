//! A table or a query as it is read: the SQL that selects it, and the fields that its rows become.

use std::sync::Arc;

use pipeline_api::{ReplicaStep, RunError, Source};
use pipeline_data::{Column, Value, resolve};
use pipeline_table::schema::{ColumnSchema, TableSchema};

use crate::{
    sql::{
        core::{Database, ForeignKeys, Query, Relation, SqlResult, select_all, select_list},
        layout::Layout,
    },
    tagging::sensitive::Sensitive,
};

#[derive(Clone)]
pub(in crate::sql) struct Projection {
    /// `None` for a query.
    pub table: Option<TableSchema>,
    /// The statement that reads every row.
    pub select: String,
    /// What follows `SELECT`, and what follows `FROM`, for building statements that read only some rows.
    pub list: String,
    pub from: String,
    pub parameters: Vec<Value<'static>>,
    pub columns: Vec<ColumnSchema>,
    /// Empty columns, with their names and tags.
    pub fields: Vec<Column>,
    pub source: Arc<Source>,
    /// Set if the driver may give a value as text although its column has a type, so that it must be converted.
    pub(super) converts: bool,
}

/// The columns of a table that a strict policy does not classify, or what else is wrong with its entries for the table.
type Unclassified = Result<Vec<String>, RunError>;

pub(in crate::sql) fn fields_of(columns: &[ColumnSchema]) -> Vec<Column> {
    let empty =
        |column: &ColumnSchema| Column::lacking(column.name.as_str(), 0).with_notation(column.notation);
    columns.iter().map(empty).collect()
}

impl Projection {
    pub(super) fn of_query(
        database: &mut dyn Database,
        query: &Query,
        sensitive: &Sensitive,
    ) -> SqlResult<Self> {
        let (relation, select) = (Relation::Query(query.clone()), query.render(database, 0));
        let columns = relation.columns(database, &select)?;
        let (mut fields, source) = (fields_of(&columns), Source::rows(&relation.to_string()));
        sensitive.tag_and_check(&mut fields, &source)?;
        Ok(Self {
            table: None,
            list: "*".into(),
            from: format!("{} q", database.dialect().derived_table(&select)),
            parameters: query.constants().unwrap_or_default(),
            source: Arc::new(source),
            converts: false,
            select,
            columns,
            fields,
        })
    }

    /// Checks that the tables can be read whole, and tags their fields. `base` is what all their sources have in
    /// common.
    pub(in crate::sql) fn of_tables(
        database: &mut dyn Database,
        tables: Vec<TableSchema>,
        sensitive: &Sensitive,
        base: &Source,
    ) -> SqlResult<Vec<Self>> {
        let (projections, unclassified): (Vec<Self>, Vec<_>) =
            Self::classified(database, tables, sensitive, base)?.into_iter().unzip();
        sensitive.policy.refuse(&unclassified.into_iter().collect::<Result<Vec<_>, _>>()?.concat())?;
        Ok(projections)
    }

    /// Like [`Self::of_tables`], but a table that the policy does not fit comes with its error, and must not be read.
    pub(in crate::sql) fn with_faults(
        database: &mut dyn Database,
        tables: Vec<TableSchema>,
        sensitive: &Sensitive,
        base: &Source,
    ) -> SqlResult<Vec<(Self, Option<RunError>)>> {
        let judged = |(projection, unclassified): (Self, Unclassified)| {
            (projection, unclassified.and_then(|columns| sensitive.policy.refuse(&columns)).err())
        };
        Ok(Self::classified(database, tables, sensitive, base)?.into_iter().map(judged).collect())
    }

    fn classified(
        database: &mut dyn Database,
        tables: Vec<TableSchema>,
        sensitive: &Sensitive,
        base: &Source,
    ) -> SqlResult<Vec<(Self, Unclassified)>> {
        let (converts, mut described) = (database.properties().reads_as_declared, Vec::new());
        for table in tables {
            if let Some(guarded) = database.as_guarded() {
                guarded.guard().check_table(database, &table)?;
            }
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
        let governed = if sensitive.policy.has_policy() { &described[..] } else { &[] };
        let keys = ForeignKeys::with_relations(
            database,
            governed.iter().map(|(.., table)| &table.name),
            sensitive.policy.policy(),
        )?;
        let mut unclassified = Vec::new();
        for (fields, .., table) in &mut described {
            let named = |column| format!("`{}.{column}`", table.name.table);
            let columns = sensitive.policy.tag(&keys.policy_subject(&table.name), fields);
            unclassified.push(columns.map(|columns| columns.into_iter().map(named).collect()));
        }

        let is_open_ended = described.len() > 1 || base.is_changes;
        let listed = if is_open_ended { &described[..] } else { &[] };
        let names = listed.iter().flat_map(|(fields, .., table)| {
            fields
                .iter()
                .flat_map(|field| [field.name.to_string(), format!("{}.{}", table.name.table, field.name)])
        });
        let all_fields: Arc<[String]> =
            names.collect::<std::collections::BTreeSet<_>>().into_iter().collect();
        let projection = |(fields, columns, table): (Vec<Column>, Vec<ColumnSchema>, TableSchema)| {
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
            // Where several tables are read, a row of an inheriting table is read only from that table, and not from
            // its parent.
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
        Ok(described.into_iter().map(projection).zip(unclassified).collect())
    }

    /// The same table, for batches that are this step of a replica.
    pub(in crate::sql) fn for_step(&self, step: ReplicaStep) -> Self {
        let source = Arc::new(Source { replica_step: Some(step), ..Source::clone(&self.source) });
        Self { source, ..self.clone() }
    }

    /// The table for [`ReplicaStep::Keys`]. With `is_bare`, only the columns of its key are read.
    pub(in crate::sql) fn for_keys(&self, database: &dyn Database, is_bare: bool) -> Self {
        let mut keys = self.for_step(ReplicaStep::Keys);
        if let Some(table) = keys.table.as_mut().filter(|table| is_bare && !table.primary_key.is_empty()) {
            let key = table.primary_key.clone();
            table.columns.retain(|column| key.contains(&column.name));
            keys.columns.retain(|column| key.contains(&column.name));
            keys.fields.retain(|field| key.iter().any(|name| **name == *field.name));
            keys.list = select_list(database, table);
            keys.select = format!("SELECT {} FROM {}", keys.list, keys.from);
        }
        keys
    }

    /// Makes the table's columns that are not sensitive give their values whatever their declared types. A mask needs those types.
    pub(super) fn read_as_stored(&mut self, database: &dyn Database) {
        let Some(mut table) = self.table.clone() else { return };
        for (index, _) in self.fields.iter().enumerate().filter(|(_, field)| field.tag.is_none()) {
            table.columns[index] = table.columns[index].untyped();
            self.columns[index].kind = None;
        }
        self.list = select_list(database, &table);
        self.select = format!("SELECT {} FROM {}", self.list, self.from);
        Arc::make_mut(&mut self.source).layout =
            Some(Layout::describe(database.dialect(), &table, &self.columns, &self.fields));
    }

    pub(in crate::sql) fn column_index(&self, name: &str) -> Option<usize> {
        resolve(name, self.columns.iter().map(|column| column.name.as_str()))
    }

    /// The name that state entries and messages use.
    pub(in crate::sql) fn name(&self) -> String {
        self.table.as_ref().map_or_else(|| "the query".into(), |table| table.name.to_string())
    }
}
