//! The Directory origin and the Local FS destination.

use regex::{Regex, regex};
use serde_json::{Value as Json, json};

use super::{Chain, as_folder, merged, one_or_many};
use crate::{
    Obstacle,
    context::StageContext,
    expressions::only_field,
    fields, formats,
    settings::{Settings, no_counterpart},
};

fn clock_call() -> &'static Regex {
    regex!(r"\b(?:YYYY|YY|MM|DD|hh|mm|ss|every)\(")
}

/// The glob that matches the same names, if the regular expression is simple enough to have one.
pub(super) fn as_glob(regex: &str) -> Option<String> {
    let regex = regex.strip_prefix('^').unwrap_or(regex);
    let regex = regex.strip_suffix('$').unwrap_or(regex);
    let part = |found: &regex::Captures<'_>| match &found[0] {
        ".*" => "*".to_owned(),
        "." => "?".into(),
        escaped => escaped[1..].into(),
    };
    regex!(r"^(?:[\w -]|\\[.-]|\.\*?)*$")
        .is_match(regex)
        .then(|| regex!(r"\\.|\.\*?").replace_all(regex, part).into_owned())
}

pub(super) fn directory(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let pattern = match settings.choice("pathMatcherMode", "GLOB")?.as_str() {
        "GLOB" => {
            Some(settings.needed("filePattern")?).filter(|glob| !regex!(r"\[|(?:^|[^$])\{").is_match(glob))
        }
        _ => as_glob(&settings.choice("filePattern", ".*")?),
    };
    let pattern = pattern.ok_or("`filePattern` needs more than `*` and `?`")?;
    let is_by_time = is_by_time("useLastModified", settings, context)?;
    let depth = if settings.flag("processSubdirectories", false)? && is_by_time { "**/" } else { "" };
    let path = format!("{}{depth}{pattern}", as_folder(&settings.needed("spoolDir")?));
    let afterwards = match settings.choice("postProcessing", "NONE")?.as_str() {
        "NONE" => json!({}),
        "DELETE" => json!({"after": "delete"}),
        "ARCHIVE" => json!({"archive": as_folder(&settings.needed("archiveDir")?)}),
        other => return Err(no_counterpart("postProcessing", other)),
    };
    settings.ignore(&["archiveDir"]);
    origin(path, afterwards, settings, context)
}

pub(super) fn is_by_time(
    key: &str,
    settings: &Settings<'_>,
    context: &mut StageContext<'_>,
) -> Result<bool, Obstacle> {
    let is_by_time = settings.choice(key, "LEXICOGRAPHICAL")? == "TIMESTAMP";
    if is_by_time {
        context.note("files are read in order of name, not of time");
    }
    Ok(is_by_time)
}

pub(super) fn origin(
    path: String,
    afterwards: Json,
    settings: &Settings<'_>,
    context: &mut StageContext<'_>,
) -> Chain {
    context.note(if context.shared.resets_offset {
        "each run reads every file, since the Pipeline Finisher reset the origin"
    } else {
        "each file is remembered, so one that arrives late is read too; the first run reads them all"
    });
    if afterwards != json!({}) {
        context.note("files are archived or deleted when the whole run has been delivered, not one by one");
    }
    let origin = merged(json!({"type": "file_origin", "path": path}), formats::reading(settings, context)?);
    let incremental = (!context.shared.resets_offset).then_some(true);
    Ok(vec![merged(merged(origin, json!({"incremental": incremental})), afterwards)])
}

pub(super) fn local_fs(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    settings.require_default("dirPathTemplateInHeader", "false")?;
    settings.require_default("fileType", "TEXT")?;
    let compression = match settings.choice("configs.compression", "NONE")?.as_str() {
        "NONE" => None,
        "GZIP" => Some("gzip"),
        other => return Err(no_counterpart("compression", other)),
    };
    let bytes = settings.limit("maxFileSize")?.map(|megabytes| megabytes.saturating_mul(1 << 20));
    let more = json!({"compression": compression, "max_file_bytes": bytes});
    destination(&settings.needed("dirPathTemplate")?, "timeDriver", more, settings, context)
}

/// `time_key` names the setting that says whose time the template shows.
pub(super) fn destination(
    template: &str,
    time_key: &str,
    more: Json,
    settings: &Settings<'_>,
    context: &mut StageContext<'_>,
) -> Chain {
    let last_folder = regex!(r"^(.*)/(?:\w+=)?(\$\{[^{}]*\})$");
    let (mut path, mut partitions) = (template.trim_end_matches('/'), Vec::new());
    while let Some((_, [parent, last])) = last_folder.captures(path).map(|found| found.extract())
        && let Some(field) = only_field(last)
    {
        partitions.insert(0, fields::top_level(fields::shortened(field)?)?);
        path = parent;
    }
    let by_record = settings.text(time_key).is_some_and(|driver| driver.contains("record:"));
    if path.contains("record:") || (by_record && clock_call().is_match(path)) {
        return Err("the folder is computed from each record, where `partition_by` takes only fields".into());
    }
    if clock_call().is_match(path) {
        context.note("the time in the path is that of the run's start, in UTC");
    }
    if !partitions.is_empty() {
        context.note("the folders for each value are named `field=value`");
    }
    context.note("files are named `part-*`, and each commit ends one");
    let partitions = (!partitions.is_empty()).then(|| one_or_many(partitions));
    let stage = json!({"type": "file_destination", "path": as_folder(path), "partition_by": partitions});
    Ok(vec![merged(merged(stage, formats::writing(settings, context)?), more)])
}
