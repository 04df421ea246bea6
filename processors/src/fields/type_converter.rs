//! Converts fields to other types, exactly.

use indexmap::IndexMap;
use pipeline_api::{
    Batch, Builder, FieldList, NestedValues, Output, Processor, Reason, Rejects, Result, Role, Stage,
    StageSettings,
};
use pipeline_data::{Column, ColumnBuilder, Conversion, Fault, Type, Value, column_type};
use schemars::JsonSchema;
use serde::Deserialize;

use super::conversion_settings::ConversionSettings;

/// Converts fields to other types. A value that cannot be converted exactly makes its record an error.
/// Null stays null, and blank text becomes null in every type but `string` and `bytes`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TypeConverterSettings {
    /// Field → a type, or a type with the details of how to read it.
    #[serde(default)]
    fields: IndexMap<String, TargetType>,
    /// Type → the same, for every value of that type at any depth. It applies after `fields`.
    #[serde(default)]
    types: IndexMap<String, TargetType>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum TargetType {
    Type(String),
    Detailed(ConversionSettings),
}

impl TargetType {
    fn build(self, at: &[&str], builder: &mut Builder<'_>) -> Option<Conversion> {
        match self {
            Self::Type(name) => ConversionSettings::to(name).build(at, builder),
            Self::Detailed(settings) => settings.build(at, builder),
        }
    }
}

impl StageSettings for TypeConverterSettings {
    const TYPE: &'static str = "type_converter";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        if self.fields.is_empty() && self.types.is_empty() {
            return builder.error(&[], "give `fields` or `types`");
        }
        let fields = crate::collect_all(self.fields.into_iter().map(|(field, target)| {
            let at = ["fields", &field];
            Some((builder.fields(&at, std::slice::from_ref(&field)), target.build(&at, builder)?))
        }));
        let types = crate::collect_all(self.types.into_iter().map(|(name, target)| {
            let at = ["types", &name];
            builder.check(&at, name.parse::<Type>()).zip(target.build(&at, builder))
        }));
        Some(Stage::Processor(Box::new(TypeConverter { fields: fields?, types: types? })))
    }
}

#[derive(Clone)]
struct TypeConverter {
    fields: Vec<(FieldList, Conversion)>,
    types: Vec<(Type, Conversion)>,
}

impl TypeConverter {
    fn conversion_of(&self, found: Option<Type>) -> Option<&Conversion> {
        self.types
            .iter()
            .find(|(from, _)| found.is_some_and(|found| found.name() == from.name()))
            .map(|(_, conversion)| conversion)
    }

    fn by_type<'a>(&self, value: Value<'a>) -> Result<Value<'a>, Fault> {
        Ok(match value {
            Value::List(items) => {
                Value::List(items.into_iter().map(|item| self.by_type(item)).collect::<Result<_, _>>()?)
            }
            Value::Map(entries) => Value::Map(
                entries
                    .into_iter()
                    .map(|(key, value)| Ok((key, self.by_type(value)?)))
                    .collect::<Result<_, Fault>>()?,
            ),
            leaf => self
                .conversion_of(leaf.scalar_type())
                .map_or(Ok(leaf.clone()), |conversion| conversion.value(leaf))?,
        })
    }

    fn convert_by_type(&self, column: &mut Column, rejects: &mut Rejects) {
        let found = column_type(&column.values);
        if let Some(conversion) = self.conversion_of(found) {
            *column = rejects.convert(conversion, column);
        } else if found.is_none() {
            let convert = |row| {
                self.by_type(column.cells().get(row))
                    .map_err(|fault| rejects.add(row, Reason::new(fault, Some(&column.name))))
                    .unwrap_or_default()
            };
            column.values = ColumnBuilder::collect(None, (0..column.values.len()).map(convert));
        }
    }
}

impl Processor for TypeConverter {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let (mut batch, mut rejects) = (input.clone(), Rejects::default());
        for (fields, conversion) in &self.fields {
            for path in fields.resolve(&batch, output)? {
                let nested = NestedValues::new(&batch, &path)?;
                let converted = conversion.column(&nested.values.values);
                nested.blame(converted.failures, &mut rejects);
                let column = nested.values.with_values(converted.values);
                // A top-level column is replaced whole. Its absent values are null, so it keeps the type that was asked
                // for.
                if path.is_nested() { nested.replace(&mut batch, &column, None)? } else { batch.set(column) }
            }
        }
        if !self.types.is_empty() {
            batch.columns.iter_mut().for_each(|column| self.convert_by_type(column, &mut rejects));
        }
        output.emit_survivors(&input, &batch, rejects)
    }
}
