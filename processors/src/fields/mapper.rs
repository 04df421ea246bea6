//! Chooses, renames, orders and converts fields to match a target.

use std::sync::Arc;

use heck::{ToLowerCamelCase, ToSnakeCase};
use indexmap::IndexMap;
use pipeline_api::{
    Batch, Builder, NestedValues, Output, Processor, Rejects, Result, Role, RunError, Stage, StageSettings,
    Verbatim,
};
use pipeline_data::{Cells, Column, Conversion, FieldPath};
use pipeline_expression::Template;
use schemars::JsonSchema;
use serde::Deserialize;

use super::conversion_settings::ConversionSettings;
use crate::computed_names::LackedFields;

/// A table of columns: the result has just these fields, in this order.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FieldMapperSettings {
    /// Target field → source field, or a source field with a conversion. A source that ends in `?` may be missing.
    #[serde(default)]
    fields: IndexMap<String, Mapping>,
    /// Keeps the fields that `fields` doesn't read too, after those, and names them by a rule: `snake_case`,
    /// `camel_case`, `lower_case`, `upper_case`, or an expression such as `src_${f:name()}`.
    rename: Option<Verbatim>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Mapping {
    From(String),
    Detailed(DetailedMapping),
}

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct DetailedMapping {
    /// The source field. The default is the target's name.
    from: Option<String>,
    #[serde(flatten)]
    conversion: ConversionSettings,
}

impl StageSettings for FieldMapperSettings {
    const TYPE: &'static str = "field_mapper";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let rename = self.rename.map(|rule| Rename::build(&rule.0, builder));
        if self.fields.is_empty() && rename.is_none() {
            return builder.error(&["fields"], "give `fields` or `rename`");
        }
        let mut names = Vec::new();
        let fields = self.fields.into_iter().map(|(target, mapping)| {
            let at = ["fields", &target];
            let has_own_name = matches!(&mapping, Mapping::Detailed(mapping) if mapping.from.is_none());
            let (from, conversion) = match mapping {
                Mapping::From(from) => (from, ConversionSettings::default()),
                Mapping::Detailed(mapping) => (mapping.from.unwrap_or(target.clone()), mapping.conversion),
            };
            let conversion = if conversion.is_empty() { None } else { Some(conversion.build(&at, builder)?) };
            let name: Arc<str> = builder.field_name(&at, &target)?.into();
            if names.contains(&name) {
                return builder.error(&at, format!("`{name}` is mapped twice"));
            }
            names.push(name.clone());
            let from = builder.field(&at, &from)?;
            let plain_name = (has_own_name && from.is_optional()).then(|| from.name().into());
            Some(MappedField { name, plain_name, from, conversion })
        });
        let fields = crate::collect_all(fields)?;
        let rename = match rename {
            Some(built) => Some(built?),
            None => None,
        };
        Some(Stage::Processor(Box::new(FieldMapper { fields, rename, lacked: LackedFields::default() })))
    }
}

#[derive(Clone)]
struct MappedField {
    name: Arc<str>,
    /// Where one name is both the target and an optional source, that name without its `?`.
    plain_name: Option<Arc<str>>,
    from: FieldPath,
    conversion: Option<Conversion>,
}

#[derive(Clone)]
struct FieldMapper {
    fields: Vec<MappedField>,
    rename: Option<Rename>,
    lacked: LackedFields,
}

#[derive(Clone)]
enum Rename {
    Case(fn(&str) -> String),
    Expression(Template),
}

impl Rename {
    fn build(rule: &str, builder: &mut Builder<'_>) -> Option<Self> {
        match rule {
            "snake_case" => Some(Self::Case(|name| name.to_snake_case())),
            "camel_case" => Some(Self::Case(|name| name.to_lower_camel_case())),
            "lower_case" => Some(Self::Case(str::to_lowercase)),
            "upper_case" => Some(Self::Case(str::to_uppercase)),
            template if template.contains("${") => {
                builder.template(&["rename"], template).map(Self::Expression)
            }
            _ => builder.error(
                &["rename"],
                "`rename` is snake_case, camel_case, lower_case, upper_case, or an expression with f:name()",
            ),
        }
    }

    /// An expression sees the field's name and no value, so that a value cannot leak into the new name.
    fn apply(&self, name: &str) -> Result<String> {
        let expression = match self {
            Self::Case(change) => return Ok(change(name)),
            Self::Expression(expression) => expression,
        };
        let blank = Batch::new(vec![Column::lacking(name, 1)], Arc::default(), vec![0]);
        let result = expression.evaluate(&NestedValues::new(&blank, &FieldPath::named(name))?);
        match (result.failures.first(), Cells::new(&result.values).get(0).into_text()) {
            (None, new) if !new.is_empty() => Ok(new.into_owned()),
            (failure, _) => Err(RunError::new(format!(
                "`rename` fails for `{name}`: {}",
                failure.map_or("the name is empty", |failure| failure.fault.cause())
            ))),
        }
    }
}

impl Processor for FieldMapper {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, input: Batch, output: &mut Output) -> Result<()> {
        let (mut columns, mut rejects) = (Vec::new(), Rejects::default());
        for field in &self.fields {
            let mut column = output.field(&input, &field.from)?;
            if let Some(conversion) = &field.conversion {
                column = rejects.convert(conversion, &column);
            }
            let name = field.plain_name.as_ref().filter(|_| !column.name.trim_end().ends_with('?'));
            columns.push(Column { name: name.unwrap_or(&field.name).clone(), ..column });
        }
        if let Some(rename) = &self.rename {
            let read: Vec<_> =
                self.fields.iter().filter_map(|field| field.from.position(&input.columns)).collect();
            for (_, column) in input.columns.iter().enumerate().filter(|(index, _)| !read.contains(index)) {
                columns.push(Column { name: rename.apply(&column.name)?.into(), ..column.clone() });
            }
        }
        let mut result = if self.rename.is_some() {
            crate::computed_names::with_named_fields(&input, columns)?
        } else {
            input.with_columns(columns)
        };
        match &self.rename {
            Some(rename) => self.lacked.rename(&mut result, |name| rename.apply(name).ok()),
            None => {
                result.is_sparse = false;
                if !result.source.branch_fields.is_empty() {
                    Arc::make_mut(&mut result.source).branch_fields.clear();
                }
            }
        }
        output.emit_survivors(&input, &result, rejects)
    }
}
