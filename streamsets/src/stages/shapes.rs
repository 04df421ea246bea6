//! The processors that change which fields a record has.

use pipeline_data::FieldPath;
use regex::{Regex, regex};
use serde_json::{Map, Value as Json, json};

use super::{Chain, continues, conversions::type_named, one_or_many};
use crate::{
    Obstacle,
    context::StageContext,
    expressions::{as_operand, optional_value_of, quoted, value_of},
    fields::{self, is_nested, optional, path_of, split_filter, top_level},
    settings::{Settings, no_counterpart},
};

fn regex_mark() -> &'static Regex {
    regex!(r"[\\.+*?()|{}^$]|\[\D")
}

/// A stage that makes the map in a field the whole record.
pub(super) fn as_record(field: &str) -> Result<Json, Obstacle> {
    let path = path_of(field);
    if !regex!(r"^(?:/[\w -]+)+$").is_match(&path) {
        return Err(format!("`{path}` becomes the whole record, and is too intricate a path for that"));
    }
    let steps: String = path.split('/').skip(1).map(|name| format!("[\"{name}\"]")).collect();
    Ok(json!({"name": "root", "type": "script", "source": format!("record = record{steps};")}))
}

pub(super) fn remover(settings: &Settings<'_>, _: &mut StageContext<'_>) -> Chain {
    let is_text = |text: &str| format!("f:type() == STRING && f:value() == {text}");
    let constant = as_operand(&settings.text("constant").unwrap_or_default());
    let test = match settings.choice("filterOperation", "REMOVE")?.as_str() {
        "KEEP" => {
            let kept = settings.fields("fields")?.into_iter().map(|field| Ok(optional(&top_level(field)?)));
            return Ok(vec![
                json!({"type": "field_remover", "keep": kept.collect::<Result<Vec<_>, Obstacle>>()?}),
            ]);
        }
        "REMOVE" => None,
        "REMOVE_NULL" => Some("f:value() == null".into()),
        "REMOVE_EMPTY" => Some(is_text("''")),
        "REMOVE_NULL_EMPTY" => Some(format!("f:value() == null || {}", is_text("''"))),
        "REMOVE_CONSTANT" => Some(is_text(&constant)),
        other => return Err(no_counterpart("filterOperation", other)),
    };
    // A stage for each condition, with the fields that it is for.
    let mut groups = indexmap::IndexMap::<Option<String>, Vec<String>>::new();
    for path in settings.list("fields") {
        let (path, filter) = split_filter(&path);
        let tests = filter.map(as_operand).into_iter().chain(test.clone());
        let when = tests.reduce(|filter, test| format!("({filter}) && ({test})"));
        groups.entry(when).or_default().push(optional(&settings.field_in("fields", path)?));
    }
    let stage = |(when, fields): (Option<String>, _)| json!({"type": "field_remover", "fields": one_or_many(fields), "when": when.map(|it| format!("${{{it}}}"))});
    Ok(groups.into_iter().map(stage).collect())
}

/// What follows the `/` of a top-level path, without the quotes that Data Collector puts around an odd name.
fn bare(path: &str) -> Option<&str> {
    let name = path.strip_prefix('/')?;
    let name = name.strip_prefix('\'').and_then(|name| name.strip_suffix('\'')).unwrap_or(name);
    Some(name).filter(|name| !name.replace("[^/]", "").contains('/'))
}

pub(super) fn renamer(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let may_lack = continues(settings, "nonExistingFromFieldHandling", "TO_ERROR")?;
    let (mut names, mut patterns, mut moves) = (Map::new(), Map::new(), Map::new());
    let (mut required, mut moved) = (Vec::new(), Vec::new());
    for row in settings.rows("renameMapping", "fromFieldExpression")? {
        let (from, to) = (row.choice("fromFieldExpression", "")?, row.choice("toFieldExpression", "")?);
        if regex_mark().is_match(&from) && !regex!(r"^/'[^'\\*+?(|\[]*'$").is_match(&from) {
            let (from, to) =
                bare(&from).zip(bare(&to)).ok_or("a regular expression reaches into nested fields")?;
            context.note("a regular expression sees top-level names, without quotes, and need not match any");
            patterns.insert(from.into(), to.into());
            continue;
        }
        let (from, to) = (fields::shortened(&from)?, fields::shortened(&to)?);
        required.extend((!may_lack).then(|| from.clone()));
        if is_nested(&from) || is_nested(&to) {
            context.note(
                "a nested field is copied and then removed: it overwrites its target, with null if missing",
            );
            let value = if may_lack { optional_value_of(&from) } else { value_of(&from) };
            moves.insert(to, format!("${{{value}}}").into());
            moved.push(optional(&from));
        } else {
            names.insert(if may_lack { optional(&from) } else { from }, to.into());
        }
    }
    let mut chain = Vec::new();
    if !moves.is_empty() {
        chain.push(json!({"name": "copy", "type": "expression_evaluator", "set": moves}));
        chain.push(json!({"name": "remove", "type": "field_remover", "fields": one_or_many(moved)}));
    }
    if !names.is_empty() || !patterns.is_empty() {
        context.note("a renamed field keeps its place, and one whose new name is taken stops the run");
        let [names, patterns] = [names, patterns].map(|entries| Some(entries).filter(|it| !it.is_empty()));
        chain.push(json!({"type": "field_renamer", "fields": names, "regex": patterns}));
    }
    if let Some(first) = chain.first_mut() {
        first["required_fields"] = required.into();
    }
    Ok(chain)
}

pub(super) fn order(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    settings.require_default("outputType", "LIST_MAP")?;
    let fields = settings.fields("fields")?;
    if settings.choice("extraFieldAction", "TO_ERROR")? == "TO_ERROR" {
        context.note("a field that is not listed is dropped, and makes no bad record");
    }
    settings.ignore(&["discardFields", "defaultValue", "dataType"]);
    let name = |field: &String| match FieldPath::parse(field) {
        Ok(path) if path.is_nested() => {
            regex!(r"[/\[]").replace_all(&path.to_string()[1..], ".").replace(']', "")
        }
        _ => field.clone(),
    };
    let columns: Map<String, Json> = fields.iter().map(|field| (name(field), field.clone().into())).collect();
    if settings.choice("missingFieldAction", "TO_ERROR")? == "TO_ERROR" {
        return Ok(vec![json!({"type": "field_mapper", "fields": columns, "required_fields": fields})]);
    }
    let kind = settings.choice("dataType", "STRING")?;
    let default = match (settings.text("defaultValue"), type_named("dataType", &kind)?) {
        (None, _) => "null".into(),
        (Some(text), "string") => as_operand(&text),
        (Some(text), "integer" | "long" | "double") if text.parse::<f64>().is_ok_and(f64::is_finite) => text,
        (Some(text), "boolean") => text.eq_ignore_ascii_case("true").to_string(),
        _ => return Err(format!("`defaultValue` is a {kind}, which no literal spells")),
    };
    let filled = |field: &String| {
        let exists = format!("record:exists({})", quoted(&path_of(field)));
        (name(field), format!("${{{exists} ? {} : {default}}}", value_of(field)).into())
    };
    let columns: Map<String, Json> = columns.keys().map(|name| (name.clone(), name.clone().into())).collect();
    Ok(vec![
        json!({"name": "defaults", "type": "expression_evaluator", "set": Map::from_iter(fields.iter().map(filled))}),
        json!({"type": "field_mapper", "fields": columns}),
    ])
}

pub(super) fn splitter(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    settings.require_default("tooManySplitsAction", "TO_LAST_FIELD")?;
    settings.ignore(&["remainingSplitsPath"]);
    let (field, separator) = (settings.field("fieldPath")?, settings.needed("separator")?);
    let into: Result<Vec<_>, _> =
        settings.fields("fieldPathsForSplits")?.into_iter().map(top_level).collect();
    let may_lack = continues(settings, "onStagePreConditionFailure", "TO_ERROR")?;
    if !may_lack {
        context.note("a null gives nulls, and is no bad record");
    }
    let is_kept = settings.choice("originalFieldAction", "REMOVE")? == "KEEP";
    let mut chain = vec![json!({
        "type": "field_splitter", "field": if may_lack { optional(&field) } else { field.clone() },
        (if regex!(r"^[^\\.+*?()|{}^$\[]+$").is_match(&separator) { "separator" } else { "regex" }): separator,
        "into": into?, "allow_fewer": may_lack.then_some(true), "keep_original": is_kept.then_some(true),
        "required_fields": (!may_lack).then_some([&field]),
    })];
    if is_nested(&field) && !is_kept {
        chain.push(json!({"name": "remove", "type": "field_remover", "fields": optional(&field)}));
    }
    Ok(chain)
}

pub(super) fn flattener(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let separator = settings.choice("nameSeparator", ".")?;
    let mut stage = json!({"type": "field_flattener", "separator": Some(&separator).filter(|it| *it != ".")});
    if settings.choice("flattenType", "ENTIRE_RECORD")? == "ENTIRE_RECORD" {
        context.note("two values that would get one name make a bad record");
        settings.ignore(&[
            "fields",
            "flattenInPlace",
            "flattenTargetField",
            "collisionFieldAction",
            "removeFlattenedField",
        ]);
        return Ok(vec![stage]);
    }
    if settings.flag("flattenInPlace", true)? || settings.text("flattenTargetField").as_deref() != Some("/") {
        return Err("the result stays inside a map, and here it becomes top-level fields".into());
    }
    settings.require_default("removeFlattenedField", "true")?;
    settings.require_default("collisionFieldAction", "TO_ERROR")?;
    context.note("a flattened name that the record has already stops the run");
    let fields = settings.fields("fields")?.into_iter().map(top_level).collect::<Result<Vec<_>, _>>()?;
    let unprefixed = |field| (format!("{}(.*)", regex::escape(&format!("{field}{separator}"))), "$1".into());
    let names: Map<String, Json> = fields.iter().map(unprefixed).collect();
    (stage["fields"], stage["required_fields"]) = (fields.clone().into(), fields.into());
    Ok(vec![stage, json!({"name": "names", "type": "field_renamer", "regex": names})])
}

pub(super) fn pivoter(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let field = settings.field("listPath")?;
    let required = (!continues(settings, "onStagePreConditionFailure", "TO_ERROR")?).then_some([&field]);
    let mut stage = json!({"type": "field_pivoter", "field": field, "into": null, "key_into": null, "required_fields": required});
    settings.ignore(&["newPath", "replaceListField", "originalFieldNamePath"]);
    if !settings.flag("copyFields", true)? {
        context.note("each element must be a map, since it becomes a record");
        return Ok(vec![stage, as_record(&field)?]);
    }
    if settings.peek("newPath").is_some() && settings.field("newPath")? != field {
        stage["into"] = top_level(settings.field("newPath")?)?.into();
        if !settings.flag("replaceListField", false)? {
            context.note(format!("`{field}` is removed from the records that come of it"));
        }
    }
    if settings.flag("saveOriginalFieldName", false)? {
        context.note("for a list, the saved key is the element's position, not the list's path");
        stage["key_into"] = top_level(settings.field("originalFieldNamePath")?)?.into();
    }
    Ok(vec![stage])
}
