//! Which of a record's fields an action writes.

use pipeline_api::{Action, Batch, Result, RunError};
use pipeline_data::{Column, FieldPath, resolve, same_name};

use crate::{
    load::{Load, NewFields, ResolvedTable},
    schema::find_column,
    strategy::Strategy,
};

impl Load {
    /// The fields that an insert, an update or a delete writes or matches on, named as their columns are to be.
    pub fn written_fields(&self, action: Action, records: &Batch, key: &[String]) -> Result<Batch> {
        let only_key = action == Action::Delete || matches!(self.strategy, Strategy::Delete { .. });
        let mut fields =
            if only_key { records.with_columns(Vec::new()) } else { self.mappings.apply(action, records)? };
        let effective = match self.strategy.roles() {
            Some(roles) => roles.effective_source(records)?,
            None => None,
        };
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
        // The name of a record's file is written whatever `mappings` says.
        let file =
            self.strategy.scope().and_then(|scope| resolve(scope.file.as_ref()?, records.field_names()));
        file.into_iter().for_each(|index| fields.set(records.columns[index].clone()));
        Ok(fields)
    }

    /// The field that a column of the key is taken from.
    pub fn key_source(&self, column: &str) -> FieldPath {
        let mut mapped = self.mappings.0.range(..=Action::Delete).flat_map(|(_, fields)| fields);
        let source = mapped.find(|(target, _)| same_name(target, column));
        source.map_or_else(|| FieldPath::named(column), |(_, from)| from.clone())
    }

    /// Whether a field that has no column is left out with a warning.
    pub fn leaves_out(&self, field: &str) -> bool {
        self.new_fields == NewFields::Ignore
            || (self.new_fields == NewFields::Stop && self.strategy.chooses_by(field))
    }

    /// The fields that would be written, and have no column.
    pub fn new_fields_in(&self, records: &Batch, resolved: &ResolvedTable) -> Result<Vec<Column>> {
        let mut new = Vec::new();
        for action in self.writing_actions() {
            let is_new = |column: &Column| {
                find_column(&resolved.table.columns, &column.name).is_none()
                    && !self.strategy.is_control_field(&column.name)
                    && (0..records.len()).any(|row| !column.is_absent(row))
            };
            new.extend(
                self.written_fields(action, records, &resolved.key)?.columns.into_iter().filter(is_new),
            );
        }
        Ok(new)
    }

    /// The actions whose fields must be mapped: an insert, and an update too if `mappings` may give it other fields.
    pub fn writing_actions(&self) -> impl Iterator<Item = Action> {
        let is_mapped = self.mappings.0.range(..=Action::Update).next().is_some();
        [Action::Insert].into_iter().chain(is_mapped.then_some(Action::Update))
    }
}
