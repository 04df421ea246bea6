//! A policy's `relations`: the foreign keys that a database does not declare.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value as Json, json};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RelationSettings {
    from: String,
    to: String,
    #[serde(default)]
    when: IndexMap<String, Json>,
}

pub struct Relation {
    /// Each is a table, which may have its schema, and a column.
    pub from: [String; 2],
    pub to: [String; 2],
    /// For a polymorphic relation: another column of the same table, and its value in the rows that the relation is for.
    pub when: Option<[String; 2]>,
}

impl RelationSettings {
    pub(super) fn build(self) -> Result<Relation, &'static str> {
        let column = |name: &str| {
            let parts = name.rsplit_once('.').filter(|_| !name.contains('*'));
            parts
                .map(|(table, column)| [table.to_owned(), column.to_owned()])
                .ok_or("each end of a relation is one `table.column`")
        };
        let mut conditions = self.when.into_iter().map(|(name, value)| match value {
            Json::String(text) => Ok([name, text]),
            Json::Number(number) => Ok([name, number.to_string()]),
            _ => Err("`when` gives a column one value, as in {\"owner_type\": \"User\"}"),
        });
        let when = conditions.next().transpose()?;
        if conditions.next().is_some() {
            return Err("`when` names one column");
        }
        Ok(Relation { from: column(&self.from)?, to: column(&self.to)?, when })
    }
}

/// The rules of a polymorphic column. Each case is a relation's condition, with the rules of the key that it leads to.
/// The column's `own` rules are for the rows that meet no condition.
pub(super) fn rules_by_case(cases: &[(&[String; 2], Vec<Json>)], own: Vec<Json>) -> Vec<Json> {
    let with = |mut rule: Json, setting: &str, condition: &Json| {
        if let Some(settings) = rule.as_object_mut() {
            settings.insert(setting.into(), condition.clone());
        }
        rule
    };
    let mut others = IndexMap::<&String, Vec<&String>>::new();
    let mut rules = Vec::new();
    for ([column, value], case) in cases {
        others.entry(column).or_default().push(value);
        rules.extend(case.iter().map(|rule| with(rule.clone(), "only_when", &json!({column: [value]}))));
    }
    rules.extend(own.into_iter().map(|rule| with(rule, "except_when", &json!(others))));
    rules
}
