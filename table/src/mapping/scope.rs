//! Fits records to the `scope` of a `replace`.

use pipeline_api::{Action, Batch, Reason, Rejects, Result, RunError};
use pipeline_data::{Cells, Column, ColumnBuilder, Converted, Fault, FieldPath, Type, Value, resolve};

use super::inference::type_of;
use crate::{
    conversion::convert_field,
    load::Load,
    schema::{ColumnSchema, TableSchema, find_column},
};

impl Load {
    /// Gives the records the field that holds their file's name, if the scope has one. A record that is replayed may
    /// have been given it before.
    pub fn name_files(&self, records: &mut Batch, is_replay: bool) -> Result<()> {
        let Some(column) = self.strategy.scope().and_then(|scope| scope.file.as_deref()) else {
            return Ok(());
        };
        if !is_replay && resolve(column, records.field_names()).is_some() {
            let message =
                format!("the records have a field `{column}`, but `scope` fills that column itself");
            return Err(RunError::new(message).advise("rename or drop the field with a field_mapper"));
        }
        let Some((names, indexes)) = self.file_names.of_records(records) else {
            let message = format!("the records of {} have no file for `scope` to name", records.source.name);
            return Err(RunError::new(message).advise("give `scope` a `where` in the place of `file`"));
        };
        let values = indexes.into_iter().map(|index| Value::from(names[index].as_str()));
        records.set(Column::new(column, ColumnBuilder::collect(Some(Type::String), values)));
        Ok(())
    }

    /// Refuses a record that lies outside the scope's condition, since no later run would replace its row. A record with
    /// a null there is in no scope at all, and is only rejected. `table` is `None` if it is yet to be created.
    pub fn check_scope(
        &self,
        records: &Batch,
        table: Option<&TableSchema>,
        rejects: &mut Rejects,
    ) -> Result<()> {
        let Some(scope) = self.strategy.scope().filter(|_| !records.is_empty()) else { return Ok(()) };
        let fields = self.written_fields(Action::Insert, records, &[])?;
        for (name, test) in &scope.tests {
            let field = fields.field(&FieldPath::named(name));
            let field =
                field.map_err(|error| error.advise("the records need a field for each column of `scope`"))?;
            let inferred =
                ColumnSchema { name: name.clone(), kind: type_of(&field), ..ColumnSchema::default() };
            let column = table.and_then(|table| find_column(&table.columns, name)).unwrap_or(&inferred);
            let Converted { values, failures } = convert_field(&field, column, false);
            rejects.extend(failures, Some(name));
            let (test, values) = (test.for_column(column)?, Cells::new(&values));
            for row in 0..records.len() {
                let value = values.get(row);
                if test.admits(&value) || rejects.contains(row) {
                    continue;
                }
                if !value.is_null() {
                    let (source, position) = records.origin_of(row);
                    let message = format!(
                        "{}: `{name}` is outside the `scope` that this run replaces",
                        source.place(position)
                    );
                    return Err(RunError::new(message).advise(
                        "nothing was written; check that the scope and the input agree, or filter such records out",
                    ));
                }
                let fault = Fault::new("scope", "a column of the scope cannot be null");
                rejects.add(row, Reason::new(fault, Some(name)));
            }
        }
        Ok(())
    }
}
