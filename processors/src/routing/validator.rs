//! Rejects records whose values break a rule.

use std::cmp::Ordering;

use pipeline_api::{
    Batch, Builder, FieldList, NestedValues, OneOrMany, Output, Processor, Reason, Rejects, Result, Role,
    Stage, StageSettings,
};
use pipeline_data::{Conversion, Failure, Fault, Type, Value};
use pipeline_expression::{Pattern, Records};
use schemars::JsonSchema;
use serde::Deserialize;

/// Makes a bad record of each one that breaks a rule, and changes nothing. A null passes all but `not_null`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ValidatorSettings {
    /// A record is rejected for the first that it breaks.
    rules: Vec<RuleSettings>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RuleSettings {
    /// The fields to check.
    fields: OneOrMany<String>,
    /// The field must be there, and not null.
    #[serde(default)]
    not_null: bool,
    /// The least number, date or time allowed. Text is converted to compare it.
    min: Option<Scalar>,
    /// The greatest allowed.
    max: Option<Scalar>,
    /// A regular expression that the value's whole text must match.
    regex: Option<String>,
    /// The values allowed, compared as text.
    one_of: Option<Vec<Scalar>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Scalar {
    Text(String),
    Flag(bool),
    Number(serde_json::Number),
}

impl Scalar {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Flag(flag) => flag.to_string(),
            Self::Number(number) => number.to_string(),
        }
    }
}

impl StageSettings for ValidatorSettings {
    const TYPE: &'static str = "validator";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        let rules = self.rules.iter().enumerate().map(|(index, rule)| {
            let position = index.to_string();
            let at = |key| ["rules", &position, key];
            let mut checks = Vec::new();
            for (key, bound, beyond) in
                [("min", &rule.min, Ordering::Less), ("max", &rule.max, Ordering::Greater)]
            {
                let Some(text) = bound.as_ref().map(Scalar::text) else { continue };
                let Some((bound, to)) = parse_bound(&text) else {
                    return builder.error(&at(key), format!("`{key}` is a number, a date or a time"));
                };
                checks.push(ValueCheck::Bound {
                    conversion: Conversion::to(to),
                    bound,
                    beyond,
                    broken: invalid(format!("beyond `{key}` ({text})")),
                });
            }
            if let Some(source) = &rule.regex {
                checks.push(ValueCheck::Pattern(builder.check(&at("regex"), Pattern::whole(source))?));
            }
            checks.extend(
                rule.one_of
                    .as_ref()
                    .map(|allowed| ValueCheck::OneOf(allowed.iter().map(Scalar::text).collect())),
            );
            if checks.is_empty() && !rule.not_null {
                return builder.error(
                    &at("fields"),
                    "the rule checks nothing; give `not_null`, `min`, `max`, `regex` or `one_of`",
                );
            }
            Some(ValidationRule {
                fields: builder.fields(&at("fields"), rule.fields.items()),
                not_null: rule.not_null,
                checks,
            })
        });
        Some(Stage::Processor(Box::new(Validator(crate::collect_all(rules)?))))
    }
}

/// Reads `min` or `max` as the first type that fits, and returns that type too.
fn parse_bound(text: &str) -> Option<(Value<'static>, Type)> {
    [Type::Decimal(None), Type::DateTime, Type::Time].into_iter().find_map(|to| {
        let bound = Conversion::to(to).value(text.into()).ok()?;
        (!bound.is_null()).then(|| (bound.into_owned(), to))
    })
}

fn invalid(cause: impl Into<String>) -> Fault {
    Fault::new("invalid", cause)
}

#[derive(Clone)]
enum ValueCheck {
    /// A value fails with `broken` if it compares to `bound` as `beyond`.
    Bound {
        conversion: Conversion,
        bound: Value<'static>,
        beyond: Ordering,
        broken: Fault,
    },
    Pattern(Pattern),
    OneOf(std::collections::HashSet<String>),
}

impl ValueCheck {
    fn test(&self, value: &Value<'_>) -> Result<(), Fault> {
        match self {
            Self::Bound { conversion, bound, beyond, broken } => {
                let order = match (value, bound) {
                    (Value::Double(number), Value::Decimal(bound)) => number.partial_cmp(&bound.to_double()),
                    _ => match (conversion.value(value.borrowed())?, bound) {
                        (Value::Decimal(number), Value::Decimal(bound)) => Some(number.compare(*bound)),
                        (Value::DateTime(datetime), Value::DateTime(bound)) => Some(datetime.cmp(bound)),
                        (Value::Time(time), Value::Time(bound)) => Some(time.cmp(bound)),
                        _ => return Ok(()),
                    },
                };
                if order.is_none_or(|order| order == *beyond) { Err(broken.clone()) } else { Ok(()) }
            }
            Self::Pattern(pattern) if !pattern.matches(&value.borrowed().into_text())? => {
                Err(invalid("does not match `regex`"))
            }
            Self::OneOf(allowed) if !allowed.contains(&*value.borrowed().into_text()) => {
                Err(invalid("is not in `one_of`"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone)]
struct ValidationRule {
    fields: FieldList,
    not_null: bool,
    checks: Vec<ValueCheck>,
}

#[derive(Clone)]
struct Validator(Vec<ValidationRule>);

impl Processor for Validator {
    fn fork(&self) -> Option<Box<dyn Processor>> {
        Some(Box::new(self.clone()))
    }

    fn process(&mut self, batch: Batch, output: &mut Output) -> Result<()> {
        let mut rejects = Rejects::default();
        let is_null = invalid("is null or missing");
        for rule in &self.0 {
            // `NestedValues` has only the values that exist, so missing fields are looked for separately.
            for path in rule.fields.paths().filter(|path| rule.not_null && !path.has_wildcards()) {
                if path.is_optional() && !batch.is_sparse && path.position(&batch.columns).is_none() {
                    continue;
                }
                let Ok(column) = batch.field(path) else { continue };
                (!&column.filled())
                    .set_indices()
                    .filter(|row| {
                        !(column.is_absent(*row) && (batch.source.is_changes || batch.source.may_lack(path)))
                    })
                    .for_each(|row| rejects.add(row, Reason::new(is_null.clone(), Some(&column.name))));
            }
            for path in rule.fields.resolve(&batch, output)? {
                let nested = NestedValues::new(&batch, &path)?;
                let test = |row| match nested.values.cells().get(row) {
                    Value::Null => rule.not_null.then(|| is_null.clone()),
                    value => rule.checks.iter().find_map(|check| check.test(&value).err()),
                };
                nested.blame(
                    (0..nested.row_count()).filter_map(|row| Some(Failure { row, fault: test(row)? })),
                    &mut rejects,
                );
            }
        }
        output.emit_survivors(&batch, &batch, rejects)
    }
}
