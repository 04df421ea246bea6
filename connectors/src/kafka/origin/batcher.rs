//! Gathers the records of one partition into a batch, with their attributes.

use std::sync::Arc;

use arrow_array::Int64Array;
use pipeline_api::{
    Batch, MAX_CELLS, MAX_FIELDS, Result, RowsBuilder, Source,
    schema::{DeclaredColumn, SourceLayout},
};
use pipeline_data::{Column, ColumnBuilder, Fault, Notation, Type, Value, repeat};
use pipeline_table::operation::COMMIT_TIME;

use super::{
    decoder::{Heading, Record, time_of},
    partitions::{Partition, name_of},
    reader::Place,
};
use crate::kafka::connect::Shape;
use crate::tagging::stream::StreamTagger;

pub(super) type Headers = Vec<(String, Value<'static>)>;

/// The attribute that says how many partitions the topic had.
pub(super) const SIBLINGS: &str = "partitions";

pub(super) fn source_of(Partition { id, siblings, .. }: &Partition) -> Source {
    let attributes = vec![("topic".into(), id.0.clone()), (SIBLINGS.into(), siblings.to_string())];
    Source { has_offsets: true, attributes, ..Source::rows(&name_of(id)) }
}

pub(super) struct Batcher {
    pub heading: Heading,
    fields: RowsBuilder,
    headers: RowsBuilder,
    offsets: Vec<u64>,
    times: ColumnBuilder,
    keys: ColumnBuilder,
    commit_times: ColumnBuilder,
    operations: Vec<&'static str>,
}

impl Batcher {
    pub(super) fn new(heading: Heading) -> Self {
        Self {
            heading,
            fields: RowsBuilder::default(),
            headers: RowsBuilder::default(),
            offsets: Vec::new(),
            times: ColumnBuilder::new(Some(Type::Zoned), 0),
            keys: ColumnBuilder::new(None, 0),
            commit_times: ColumnBuilder::new(Some(Type::Zoned), 0),
            operations: Vec::new(),
        }
    }

    pub(super) fn suits(&self, record: &Record, headers: &Headers) -> bool {
        let width = self.fields.width() + self.headers.width();
        record.heading == self.heading
            && self.fields.suits(&record.fields)
            && width + record.fields.len() + headers.len() <= MAX_FIELDS
            && width * self.offsets.len() < MAX_CELLS
    }

    pub(super) fn push(&mut self, place: Place, record: &Record, headers: &Headers) -> Result<(), Fault> {
        if headers.len() > MAX_FIELDS {
            return Err(Fault::new("too_large", format!("the message has more than {MAX_FIELDS} headers")));
        }
        self.fields.push(&record.fields)?;
        self.headers.push(headers)?;
        self.offsets.push(place.offset as u64);
        self.times.push(&time_of(place.timestamp));
        self.keys.push(&record.key);
        self.commit_times.push(&record.commit_time);
        self.operations.extend(record.operation);
        Ok(())
    }

    fn has_only_keys(&self) -> bool {
        !self.operations.is_empty() && self.operations.iter().all(|it| matches!(*it, "delete" | "truncate"))
    }

    /// `tables` is for [`StreamTagger::tag`].
    pub(super) fn finish(
        self,
        partition: &Partition,
        tagger: &mut StreamTagger,
        tables: &[&str],
    ) -> Result<Batch> {
        let has_only_keys = self.has_only_keys();
        let (Heading { is_change, table, shape }, rows) = (self.heading, self.offsets.len());
        let row_shape = shape
            .as_deref()
            .and_then(|shape| if table.is_some() { shape.field("after") } else { Some(shape) });
        let declared = row_shape.map_or(&[][..], Shape::fields);
        let mut columns: Vec<Column> =
            self.fields.finish().into_iter().map(|it| it.with_notation(Notation::JsonValue)).collect();
        // A schema gives the fields their order and their types, whatever these records have.
        for (place, (name, shape)) in declared.iter().enumerate() {
            let found = columns.iter().position(|column| *column.name == *name);
            let column =
                found.map_or_else(|| Column::lacking(name.as_str(), rows), |found| columns.remove(found));
            let values = ColumnBuilder::collect(shape.kind(), (0..rows).map(|row| column.cells().get(row)));
            let notation = if *shape == Shape::Document { Notation::JsonText } else { Notation::JsonValue };
            columns.insert(place.min(columns.len()), column.with_values(values).with_notation(notation));
        }
        let mut source = Source { is_changes: is_change, ..source_of(partition) };
        if let Some((schema, table, _)) = &table {
            source.attributes.extend([("schema".into(), schema.clone()), ("table".into(), table.clone())]);
        }
        let offsets: Int64Array = self.offsets.iter().map(|offset| *offset as i64).collect();
        let mut batch = Batch::new(columns, source.into(), self.offsets);
        batch.is_sparse = declared.is_empty();
        batch.attributes = vec![
            Column::new("partition", repeat(&Value::Long(partition.id.1.into()), rows)),
            Column::new("offset", Arc::new(offsets)),
            Column::new("timestamp", self.times.finish()),
            Column::new("key", self.keys.finish()).with_tag(tagger.tag_for("the message's key")),
        ];
        batch.attributes.extend(
            self.headers.finish().into_iter().map(|it| it.with_tag(tagger.tag_for("the message's headers"))),
        );
        if !self.operations.is_empty() {
            let operations =
                ColumnBuilder::collect(Some(Type::String), self.operations.into_iter().map(Value::from));
            batch.attributes.push(Column::new("operation", operations));
        }
        tagger.tag(&mut batch, tables, has_only_keys)?;
        if let Some((.., key)) = table {
            batch.attributes.push(Column::new(COMMIT_TIME, self.commit_times.finish()));
            let layout = (!key.is_empty()).then(|| layout_of(declared, &key, &batch.columns).into());
            Arc::make_mut(&mut batch.source).layout = layout;
        }
        Ok(batch)
    }
}

fn layout_of(fields: &[(String, Shape)], key: &[String], columns: &[Column]) -> SourceLayout {
    let column = |(name, shape): &(String, Shape)| DeclaredColumn {
        name: name.clone(),
        kind: shape.kind(),
        is_sensitive: columns.iter().any(|column| *column.name == *name && column.tag.is_some()),
        declaration: String::new(),
        characters: None,
        fraction_digits: None,
        expression: String::new(),
        is_required: key.contains(name),
        is_numbered: false,
    };
    SourceLayout { family: "kafka".into(), key: key.to_vec(), columns: fields.iter().map(column).collect() }
}
