//! The stages that decide where a record goes.

use regex::regex;
use serde_json::{Map, json};

use super::Chain;
use crate::{context::StageContext, names, settings::Settings};

pub(super) fn selector(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let compared_with = regex!(r#"^[^=]*==\s*["']([^"']+)["']\s*\}\s*$"#);
    let (mut lanes, mut by_output) = (Map::new(), Vec::new());
    for (number, row) in (1..).zip(settings.rows("lanePredicates", "predicate")?) {
        let condition = row.needed("predicate")?;
        let mut lane = "default".to_owned();
        if condition != lane {
            let wanted = compared_with.captures(&condition).and_then(|found| names::from_label(&found[1]));
            let is_taken = |name: &str| name == "default" || lanes.contains_key(name);
            lane = names::unique(&wanted.unwrap_or(format!("lane_{number}")), is_taken);
            lanes.insert(lane.clone(), condition.into());
        }
        by_output.push((row.needed("outputLane")?, lane));
    }
    for output in &context.stage.outputs {
        // Inside a fragment, the lane's name has a prefix that the condition doesn't know of.
        let exact = by_output.iter().find(|(name, _)| name == output);
        let lane = exact.or_else(|| by_output.iter().find(|(name, _)| output.ends_with(name)));
        context.lanes.push(lane.ok_or("an output has no condition")?.1.clone());
    }
    Ok(vec![json!({"type": "stream_selector", "lanes": lanes})])
}

pub(super) fn deduplicator(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let is_by_all = settings.choice("compareFields", "ALL_FIELDS")? == "ALL_FIELDS";
    settings.ignore(&["fieldsToCompare"]);
    let fields = if is_by_all { None } else { Some(settings.fields("fieldsToCompare")?) };
    let size = settings.limit("recordCountWindow")?.filter(|size| *size != 1_000_000);
    context
        .note("it compares values as text, and with an incremental origin it remembers them from run to run");
    context.lanes = vec!["unique".into(), "duplicate".into()];
    Ok(vec![json!({
        "type": "deduplicator", "fields": fields, "size": size, "keep_duplicates": true, "required_fields": fields
    })])
}

pub(super) fn to_error(_: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    context.note("it is a `trash` whose precondition no record meets, which makes each a bad record");
    Ok(vec![json!({"type": "trash", "preconditions": ["${false}"]})])
}
