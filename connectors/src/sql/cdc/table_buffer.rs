//! The buffered changes of one table.

use std::{collections::BTreeSet, sync::Arc};

use arrow_array::{Int64Array, StringArray};
use pipeline_api::{Batch, Limits, ReplicaStep};
use pipeline_data::{Column, ColumnBuilder, Type, Value};
use pipeline_table::{
    operation::COMMIT_TIME,
    schema::{ColumnSchema, Filling},
};

use crate::{
    sql::read::{BatchBuilder, Projection, fields_of},
    tagging::{classify::PolicySubject, sensitive::Sensitive},
};

/// What a record says of its change, beside its values.
#[derive(Clone)]
pub(super) struct Heading {
    pub operation: &'static str,
    pub committed: Value<'static>,
    /// The number that the delete and the update of a change of key share.
    pub key_change: Option<i64>,
}

pub(super) struct TableBuffer {
    /// The table as the catalogue describes it at present.
    pub current: Arc<Projection>,
    /// Its columns are those that the table had at this point of the log.
    pub rows: BatchBuilder,
    /// For each of those columns, its place in the log's rows, if it is there.
    pub places: Vec<Option<usize>>,
    /// The indexes of the key's columns among them.
    pub key: Vec<usize>,
    /// Set if the columns have the present names.
    pub is_current: bool,
    /// The columns as the log last gave them.
    logged: Vec<(String, Option<Type>)>,
    /// A change that lacks values which are to be fetched, and the changes that have followed it.
    pub incomplete: Vec<(Heading, Vec<Option<Value<'static>>>)>,
    operations: Vec<&'static str>,
    commit_times: ColumnBuilder,
    key_changes: Vec<Option<i64>>,
    pub ready: Vec<Batch>,
}

impl TableBuffer {
    pub(super) fn new(current: Arc<Projection>, limits: Limits) -> Self {
        let mut table = Self {
            rows: BatchBuilder::new(current.clone(), limits),
            places: Vec::new(),
            key: Vec::new(),
            is_current: true,
            logged: Vec::new(),
            incomplete: Vec::new(),
            operations: Vec::new(),
            commit_times: ColumnBuilder::new(Some(Type::Zoned), 0),
            key_changes: Vec::new(),
            ready: Vec::new(),
            current,
        };
        table.locate_key();
        table
    }

    fn locate_key(&mut self) {
        let (names, columns) =
            (self.current.table.iter().flat_map(|table| &table.primary_key), &self.rows.projection.columns);
        self.key = names.filter_map(|name| columns.iter().position(|column| column.name == *name)).collect();
    }

    pub(super) fn push<'v>(&mut self, heading: &Heading, row: impl Iterator<Item = Option<&'v Value<'v>>>) {
        // The two halves of a change of key stay in one batch.
        if self.rows.is_full() && (heading.key_change.is_none() || heading.operation == "delete") {
            self.cut();
        }
        self.rows.push(row);
        self.operations.push(heading.operation);
        self.commit_times.push(&heading.committed);
        self.key_changes.push(heading.key_change);
    }

    /// Moves the rows so far into a batch in `ready`.
    pub(super) fn cut(&mut self) {
        if self.rows.held == 0 {
            return;
        }
        let mut batch = self.rows.take();
        batch.attributes.push(Column::new(
            "operation",
            Arc::new(StringArray::from_iter_values(self.operations.drain(..))),
        ));
        let times = std::mem::replace(&mut self.commit_times, ColumnBuilder::new(Some(Type::Zoned), 0));
        batch.attributes.push(Column::new(COMMIT_TIME, times.finish()));
        if self.key_changes.iter().any(Option::is_some) {
            batch.attributes.push(Column::new(
                Batch::KEY_CHANGE,
                Arc::new(self.key_changes.iter().collect::<Int64Array>()),
            ));
        }
        self.key_changes.clear();
        self.ready.push(batch);
    }

    pub(super) fn has_columns(&self, columns: &[ColumnSchema]) -> bool {
        columns.iter().map(|it| (&it.name, it.kind)).eq(self.logged.iter().map(|(name, kind)| (name, *kind)))
    }

    /// Takes the columns that the table's rows have in the log from here on. `incomplete` must be empty.
    pub(super) fn set_columns(
        &mut self,
        columns: &[ColumnSchema],
        sensitive: &Sensitive,
        ever_sensitive: &BTreeSet<String>,
        limits: Limits,
    ) {
        let mut projection = Projection::clone(&self.current);
        let place = |name: &str| columns.iter().position(|column| column.name == name);
        let declared = self.current.table.iter().flat_map(|table| &table.columns);
        let expected = declared.filter(|it| it.filling != Filling::Generated || place(&it.name).is_some());
        self.is_current = expected.map(|column| &column.name).eq(columns.iter().map(|column| &column.name));
        if self.is_current {
            for column in &mut projection.columns {
                column.kind = place(&column.name).map_or(column.kind, |place| columns[place].kind);
            }
        } else {
            (projection.columns, projection.fields) =
                (columns.to_vec(), self.former_fields(columns, sensitive, ever_sensitive));
        }
        self.places = projection.columns.iter().map(|column| place(&column.name)).collect();
        self.logged = columns.iter().map(|column| (column.name.clone(), column.kind)).collect();
        projection.source = self.rows.projection.source.clone();
        self.cut();
        self.rows = BatchBuilder::new(Arc::new(projection), limits);
        self.locate_key();
    }

    /// Says of the batches from here on that their columns may not be those of the last snapshot.
    pub(super) fn mark_migrating(&mut self) {
        if self.rows.projection.source.replica_step == Some(ReplicaStep::Rows) {
            self.rows.projection = Arc::new(self.rows.projection.for_step(ReplicaStep::Migrating));
        }
    }

    /// The fields of columns that the catalogue does not have in this form.
    fn former_fields(
        &self,
        columns: &[ColumnSchema],
        sensitive: &Sensitive,
        ever_sensitive: &BTreeSet<String>,
    ) -> Vec<Column> {
        let (mut fields, current) = (fields_of(columns), &self.current);
        // The only error is that an entry of `sensitive` names no column, and that was checked against the catalogue.
        _ = sensitive.tag(&mut fields, "", current.source.attribute("table"));
        let names = current.table.iter().flat_map(|table| table.name.in_policy()).collect();
        _ = sensitive.policy.tag(&PolicySubject { names, ..PolicySubject::default() }, &mut fields);
        // A column that the catalogue still has keeps its tag from there, which takes foreign keys into account.
        for field in &mut fields {
            if let Some(known) = current.fields.iter().find(|known| known.name == field.name) {
                field.clone_from(known);
            }
        }
        // A sensitive column that is missing may be here under another name.
        let lost = current
            .fields
            .iter()
            .find(|known| known.tag.is_some() && fields.iter().all(|field| field.name != known.name));
        for field in
            fields.iter_mut().filter(|field| current.fields.iter().all(|known| known.name != field.name))
        {
            let former = || ever_sensitive.contains(&*field.name).then(|| field.name.as_ref().into());
            field.tag = field.tag.clone().or_else(former).or_else(|| lost?.tag.clone());
        }
        fields
    }
}
