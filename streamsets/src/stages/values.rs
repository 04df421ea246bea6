//! The processors that compute values.

use regex::regex;
use serde_json::{Map, Value as Json, json};

use super::{Chain, continues, in_layers, one_or_many, without_nulls};
use crate::{
    context::StageContext,
    expressions::{as_operand, only_field},
    fields::{optional, split_filter},
    settings::{Settings, no_counterpart},
};

pub(super) fn expression_evaluator(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let mut set = Vec::new();
    for row in settings.rows("expressionProcessorConfigs", "fieldToSet")? {
        let expression = row.text("expression").unwrap_or_default();
        // The editor starts with a row that sets the record to itself.
        match (row.needed("fieldToSet")?.as_str(), expression.as_str()) {
            ("/", "" | "${record:value('/')}") => {}
            ("/", _) if let Some(path) = only_field(&expression) => {
                set.push((String::new(), row.field_in("expression", path)?.into()))
            }
            _ => set.push((row.field("fieldToSet")?, expression.into())),
        }
    }
    let mut chain = Vec::new();
    for part in set.split_inclusive(|(field, _): &(String, Json)| field.is_empty()) {
        let (root, fields): (Vec<_>, Vec<_>) = part.iter().cloned().partition(|(field, _)| field.is_empty());
        chain.extend(in_layers("expression_evaluator", "set", fields));
        for field in root.iter().filter_map(|(_, field)| field.as_str()) {
            chain.push(super::shapes::as_record(field)?);
        }
    }
    let mut attributes = Map::new();
    for row in settings.rows("headerAttributeConfigs", "attributeToSet")? {
        let expression = row.text("headerAttributeExpression").unwrap_or_default();
        if attributes.insert(row.choice("attributeToSet", "")?, expression.into()).is_some() {
            return Err("an attribute is set twice".into());
        }
    }
    if !attributes.is_empty() {
        match chain.last_mut().filter(|last| last["type"] == "expression_evaluator") {
            Some(last) => last["attributes"] = attributes.into(),
            None => chain.push(json!({"type": "expression_evaluator", "attributes": attributes})),
        }
    }
    for row in settings.rows("fieldAttributeConfigs", "attributeToSet")? {
        let [attribute, field] =
            ["attributeToSet", "fieldToSet"].map(|key| row.text(key).unwrap_or_default());
        context.note(format!("fields have no attributes here, so `{attribute}` is not set on `{field}`"));
        row.ignore(&["fieldAttributeExpression"]);
    }
    Ok(chain)
}

/// A `field_replacer` for the rules, each of which is its fields, their new value and a condition. The fields are
/// optional if `may_lack` is set, and otherwise required.
fn replacing(rules: Vec<(Vec<String>, Json, Option<String>)>, may_lack: bool) -> Vec<Json> {
    let required: Vec<&String> =
        if may_lack { Vec::new() } else { rules.iter().flat_map(|(fields, ..)| fields).collect() };
    let rule = |(fields, value, when): &(Vec<String>, Json, Option<String>)| {
        let fields = fields.iter().map(|field| if may_lack { optional(field) } else { field.clone() });
        let mut rule = without_nulls(json!({"fields": one_or_many(fields), "when": when}));
        rule["value"] = value.clone();
        rule
    };
    let stage = json!({"type": "field_replacer", "rules": Vec::from_iter(rules.iter().map(rule)), "required_fields": required});
    if rules.is_empty() { Vec::new() } else { vec![stage] }
}

pub(super) fn replacer(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let mut rules = Vec::new();
    for row in settings.rows("rules", "fields")? {
        let (path, replacement) = (row.needed("fields")?, row.text("replacement").unwrap_or_default());
        let (path, when) = split_filter(&path);
        let value = if row.flag("setToNull", false)? { Json::Null } else { replacement.into() };
        rules.push((vec![row.field_in("fields", path)?], value, when.map(str::to_owned)));
    }
    let may_lack = continues(settings, "onStagePreConditionFailure", "CONTINUE")?;
    if may_lack && !rules.is_empty() {
        context.note("a field that a record lacks is not created");
    }
    Ok(replacing(rules, may_lack))
}

pub(super) fn value_replacer(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    if !settings.rows("fieldsToConditionallyReplace", "fieldNames")?.is_empty() {
        return Err(
            "`fieldsToConditionallyReplace` compares by each field's type, which the export lacks".into()
        );
    }
    let mut rules = vec![(settings.fields("fieldsToNull")?, Json::Null, None)];
    for row in settings.rows("nullReplacerConditionalConfigs", "fieldsToNull")? {
        rules.push((row.fields("fieldsToNull")?, Json::Null, row.text("condition")));
    }
    for row in settings.rows("fieldsToReplaceIfNull", "fields")? {
        context.note("what replaces a null is text, whatever the field's type");
        let value = row.text("newValue").unwrap_or_default();
        rules.push((row.fields("fields")?, value.into(), Some("${f:value() == null}".into())));
    }
    rules.retain(|(fields, ..)| !fields.is_empty());
    Ok(replacing(rules, continues(settings, "onStagePreConditionFailure", "TO_ERROR")?))
}

pub(super) fn mapper(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let beyond_the_name = regex!(r"record:|\bf:(?:value|type|parent\(|attribute|\w+Sibling)");
    settings.require_default("maintainOriginalPaths", "false")?;
    let (mapping, condition) =
        (settings.needed("mappingExpression")?, settings.text("conditionalExpression"));
    let condition = condition.map(|condition| as_operand(condition.trim()));
    context.note("it reaches only top-level fields, and nothing inside a map or a list");
    match settings.choice("operateOn", "FIELD_VALUES")?.as_str() {
        "FIELD_VALUES" => {
            let also = condition.map(|condition| format!(" && ({condition})")).unwrap_or_default();
            let when = format!("${{f:type() != MAP && f:type() != LIST{also}}}");
            Ok(replacing(vec![(vec!["*".into()], mapping.into(), Some(when))], true))
        }
        "FIELD_NAMES" => {
            let rename = match condition {
                Some(condition) => format!("${{({condition}) ? ({}) : f:name()}}", as_operand(&mapping)),
                None => mapping,
            };
            if beyond_the_name.is_match(&rename) {
                return Err("a field's new name depends on more than its old one".into());
            }
            context.note("two fields that get the same name stop the run");
            Ok(vec![json!({"type": "field_mapper", "rename": rename})])
        }
        other => Err(no_counterpart("operateOn", other)),
    }
}
