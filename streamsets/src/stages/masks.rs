//! The Field Masker and the Field Hasher.

use serde_json::{Value as Json, json};

use super::{Chain, continues, merged, one_or_many};
use crate::{
    Obstacle,
    context::StageContext,
    fields::{optional, top_level},
    settings::{Settings, no_counterpart},
};

pub(super) fn masker(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let mut rules = Vec::new();
    for row in settings.rows("fieldMaskConfigs", "fields")? {
        let method = match row.choice("maskType", "VARIABLE_LENGTH")?.as_str() {
            "FIXED_LENGTH" => json!({"method": "fixed"}),
            "VARIABLE_LENGTH" => json!({"method": "variable"}),
            "CUSTOM" => json!({"method": "custom", "pattern": row.needed("mask")?}),
            "REGEX" => {
                context
                    .note("a value that the regular expression doesn't match is masked whole, not passed on");
                let groups = row.choice("groupsToShow", "1")?;
                let groups: Result<Vec<u32>, _> =
                    groups.split(',').map(|group| group.trim().parse()).collect();
                let groups = groups.map_err(|_| "`groupsToShow` is not a list of numbers")?;
                json!({"method": "regex", "regex": row.needed("regex")?, "groups": groups})
            }
            other => return Err(no_counterpart("maskType", other)),
        };
        row.ignore(&["mask", "regex", "groupsToShow"]);
        context.note("a field that is missing stops the run; end its name in `?` if it may be");
        rules.push(merged(json!({"fields": one_or_many(row.fields("fields")?)}), method));
    }
    Ok(if rules.is_empty() { rules } else { vec![json!({"type": "field_masker", "rules": rules})] })
}

/// `prefix` starts the names of the settings for its algorithm and its target.
fn hashing(
    fields: &[String],
    prefix: &str,
    may_lack: bool,
    settings: &Settings<'_>,
) -> Result<Json, Obstacle> {
    let algorithm = match settings.choice(&format!("{prefix}hashType"), "MD5")?.as_str() {
        "SHA2" | "SHA256" => None,
        known @ ("MD5" | "SHA1" | "SHA512") => Some(known.to_lowercase()),
        other => return Err(no_counterpart("hashType", other)),
    };
    if settings.text(&format!("{prefix}headerAttribute")).is_some() {
        return Err("a hash goes to a header attribute".into());
    }
    let target = format!("{prefix}targetField");
    let into = settings.peek(&target).map(|_| settings.field(&target).and_then(top_level)).transpose()?;
    let listed =
        one_or_many(fields.iter().map(|field| if may_lack { optional(field) } else { field.clone() }));
    let required = (!may_lack).then_some(fields);
    Ok(
        json!({"type": "field_hasher", "fields": listed, "algorithm": algorithm, "into": into, "required_fields": required}),
    )
}

pub(super) fn hasher(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let (may_lack, mut chain) = (continues(settings, "onStagePreConditionFailure", "TO_ERROR")?, Vec::new());
    let mut keeps_digests = !settings.flag("useSeparator", false)?;
    for (key, is_in_place) in [("inPlaceFieldHasherConfigs", true), ("targetFieldHasherConfigs", false)] {
        for row in settings.rows(key, "sourceFieldsToHash")? {
            let fields = row.fields("sourceFieldsToHash")?;
            keeps_digests &= is_in_place || matches!(&fields[..], [only] if !only.contains('*'));
            chain.push(hashing(&fields, "", may_lack, &row)?);
            if !is_in_place && row.peek("targetField").is_none() {
                return Err("a hash has no `targetField`".into());
            }
        }
    }
    if settings.flag("hashEntireRecord", false)? {
        settings.needed("recordHasherConfig.targetField")?;
        chain.push(hashing(&["*".into()], "recordHasherConfig.", true, settings)?);
        keeps_digests = false;
    } else {
        settings.ignore_where(|name| name.contains("recordHasherConfig."));
    }
    settings.ignore(&["separatorCharacter"]);
    if !chain.is_empty() {
        context.note("a null stays null, and is no bad record");
        context.note(if keeps_digests {
            "text gets the same hash as before; a number, a date or a boolean gets another"
        } else {
            "hashes differ from Data Collector's, so they won't match those that it has stored"
        });
    }
    Ok(chain)
}
