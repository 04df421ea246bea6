//! From records to rows: which of a record's fields an action writes.

use pipeline_api::{Action, Batch, Rejects, Result, RunError};
use pipeline_data::{Column, FieldPath, repeat, resolve, same_name};
use pipeline_table::schema::{Filling, find_column};

use super::{
    admit::Admitted,
    conform::conform,
    load::{Load, NewFields, Strategy},
    operation::{Chooser, Operation},
    slices::Slice,
    windows::Verdict,
};

impl Load {
    /// The fields that an insert, an update or a delete writes or matches on, named as their columns are to be.
    pub(super) fn written_fields(&self, action: Action, records: &Batch, key: &[String]) -> Result<Batch> {
        let only_key = action == Action::Delete || self.strategy == Strategy::Delete;
        let mut fields =
            if only_key { records.with_columns(Vec::new()) } else { self.mappings.apply(action, records)? };
        let effective =
            self.roles.as_ref().and_then(|roles| roles.effective_source(records).transpose()).transpose()?;
        for name in key {
            if resolve(name, fields.field_names()).is_none() {
                let advise =
                    |error: RunError| error.advise("the records need a field for each column of the key");
                fields.columns.push(Column {
                    name: name.as_str().into(),
                    ..records.field(&self.key_source(name)).map_err(advise)?
                });
            }
        }
        if let Some((name, from)) = effective {
            fields.set(Column { name: name.into(), ..records.field(&from)? });
        }
        Ok(fields)
    }

    /// The field that a column of the key is taken from.
    pub(super) fn key_source(&self, column: &str) -> FieldPath {
        let mut mapped = self.mappings.0.range(..=Action::Delete).flat_map(|(_, fields)| fields);
        let source = mapped.find(|(target, _)| same_name(target, column));
        source.map_or_else(|| FieldPath::named(column), |(_, from)| from.clone())
    }

    /// Whether a field only says what to do with its record, or when.
    pub(super) fn is_steered_by(&self, field: &str) -> bool {
        let mut time = self.roles.iter().flat_map(|roles| &roles.effective_time);
        time.any(|path| same_name(path.name(), field)) || self.states_operation(field)
    }

    pub(super) fn states_operation(&self, field: &str) -> bool {
        self.chooser.as_ref().is_some_and(Chooser::reads_no_data) && self.chooses_by(field)
    }

    /// Such a field is stored only if it has a column.
    pub(super) fn chooses_by(&self, field: &str) -> bool {
        self.chooser.iter().flat_map(Chooser::fields).any(|name| same_name(name, field))
    }

    /// What becomes of a field that has no column.
    pub(super) fn leaves_out(&self, field: &str) -> bool {
        self.new_fields == NewFields::Ignore || (self.new_fields == NewFields::Stop && self.chooses_by(field))
    }

    /// The fields that would be written, and have no column.
    pub(super) fn new_fields_in(&self, records: &Batch, admitted: &Admitted) -> Result<Vec<Column>> {
        let mut new = Vec::new();
        for action in self.writing_actions() {
            let is_new = |column: &Column| {
                find_column(&admitted.table.columns, &column.name).is_none()
                    && !self.is_steered_by(&column.name)
                    && (0..records.len()).any(|row| !column.is_absent(row))
            };
            new.extend(
                self.written_fields(action, records, &admitted.key)?.columns.into_iter().filter(is_new),
            );
        }
        Ok(new)
    }

    /// An insert, and an update too if it may write other fields.
    pub(super) fn writing_actions(&self) -> impl Iterator<Item = Action> {
        let is_mapped = self.mappings.0.range(..=Action::Update).next().is_some();
        [Action::Insert].into_iter().chain(is_mapped.then_some(Action::Update))
    }

    /// What the action writes for each record, in the table's names and types, and the records that don't fit.
    pub(super) fn row(
        &self,
        action: Action,
        records: &Batch,
        admitted: &Admitted,
    ) -> Result<(Batch, Rejects)> {
        let mut fields = self.written_fields(action, records, &admitted.key)?;
        fields.attributes.retain(|attribute| *attribute.name == *Batch::ORIGIN);
        fields.columns.retain(|column| {
            let may_go = self.new_fields == NewFields::Ignore
                || self.is_steered_by(&column.name)
                || self.chooses_by(&column.name);
            // Among many tables, nobody can be asked to drop each column that a target computes itself.
            find_column(&admitted.table.columns, &column.name)
                .map_or(!may_go, |found| !(self.has_many_tables && found.filling == Filling::Generated))
        });
        if let Some(marker) = admitted.marker.as_ref().filter(|_| action != Action::Delete) {
            fields.set(Column::new(marker.column.as_str(), repeat(&marker.live, fields.len())));
        }
        admitted.dimension.iter().try_for_each(|dimension| dimension.check_fields(&fields))?;
        conform(&fields, admitted)
    }

    /// The records that go to the table, and by position what becomes of the others.
    pub(super) fn slice(&self, records: &Batch, admitted: &Admitted) -> Result<(Slice, Vec<(u64, Verdict)>)> {
        let mut operations = match self.chooser {
            Some(_) => Operation::chosen(records, self.usual_operation()),
            None => vec![self.usual_operation(); records.len()],
        };
        let (mut rows, mut rejects) = (Vec::new(), Rejects::default());
        let has_deletes =
            operations.iter().any(|operation| matches!(operation, Operation::Delete | Operation::Rekey));
        for action in self.writing_actions().chain(has_deletes.then_some(Action::Delete)) {
            let (row, misfits) = self.row(action, records, admitted)?;
            let matters = |operation| match operation {
                Operation::Skip | Operation::Error | Operation::Truncate => false,
                Operation::Delete | Operation::Rekey => action == Action::Delete,
                Operation::Insert | Operation::InsertMissing => action == Action::Insert,
                Operation::Update => Some(action) == self.writing_actions().last(),
                Operation::Upsert | Operation::Change => true,
            };
            let relevant = misfits.into_reasons().filter(|(row, _)| matters(operations[*row]));
            relevant.for_each(|(row, reason)| rejects.add(row, reason));
            rows.extend((action != Action::Delete).then_some(row));
        }
        if operations.contains(&Operation::Change) {
            let is_complete = completeness(&rows[0], admitted);
            let changes =
                operations.iter_mut().enumerate().filter(|(_, operation)| **operation == Operation::Change);
            changes
                .filter(|(row, _)| is_complete(*row))
                .for_each(|(_, operation)| *operation = Operation::Upsert);
        }
        let mut settled: Vec<(usize, Verdict)> =
            rejects.into_reasons().map(|(row, reason)| (row, Verdict::Refused(Box::new(reason)))).collect();
        settled.extend(operations.iter().enumerate().filter_map(|(row, operation)| match operation {
            Operation::Skip => Some((row, Verdict::SKIPPED)),
            Operation::Error => Some((row, Verdict::Refused(Box::new(Operation::reason(records, row))))),
            _ => None,
        }));
        settled.sort_by_key(|(row, _)| *row);
        let mut rows = rows.into_iter();
        let mut slice = Slice { inserts: rows.next().unwrap_or_default(), updates: rows.next(), operations };
        if !settled.is_empty() {
            let is_open = |row: &usize| settled.binary_search_by_key(row, |(row, _)| *row).is_err();
            slice = slice.take(&(0..records.len()).filter(is_open).collect::<Vec<_>>())?;
        }
        Ok((slice, settled.into_iter().map(|(row, verdict)| (records.positions()[row], verdict)).collect()))
    }
}

/// Whether a record has all its fields. Where each has its own, as in JSON, only the table can say what they are.
fn completeness<'a>(rows: &'a Batch, admitted: &Admitted) -> impl Fn(usize) -> bool + use<'a> {
    let is_ours = |index: usize| admitted.dimension.as_ref().is_some_and(|dimension| dimension.keeps(index));
    let columns = admitted.table.columns.iter().enumerate();
    let unfilled = columns.filter(|(index, column)| column.filling == Filling::Null && !is_ours(*index));
    let needed: Vec<Option<&Column>> = match rows.is_sparse {
        true => {
            unfilled.map(|(_, column)| rows.columns.iter().find(|field| *field.name == column.name)).collect()
        }
        false => rows.columns.iter().map(Some).collect(),
    };
    move |row| needed.iter().all(|field| field.is_some_and(|field| !field.is_absent(row)))
}

pub(super) fn lacks_a_row() -> Verdict {
    let cause = "the update lacks some fields, and the table has no row to take them from";
    Verdict::refused("no_row", cause, None)
}
