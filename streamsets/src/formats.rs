//! Data formats: the settings by which files are read and written.

use serde_json::{Value as Json, json};

use crate::{
    Obstacle,
    context::StageContext,
    settings::{Settings, no_counterpart},
    stages::merged,
};

/// The settings of a format group that apply to every format.
const FOR_EVERY_FORMAT: [&str; 4] = ["charset", "compression", "removeCtrlChars", "filePatternInArchive"];

/// The prefixes of the names of a format's own settings. `None` for an unknown format.
fn own_settings(format: &str) -> Option<&'static [&'static str]> {
    Some(match format {
        "DELIMITED" => &["csv", "parseNull", "nullConstant", "multiCharacter"],
        "JSON" => &["json"],
        "TEXT" => &["text", "useCustomDelimiter", "customDelimiter", "includeCustomDelimiter"],
        "EXCEL" => &["excel"],
        "PARQUET" => &["parquet"],
        "AVRO" => &["avro", "schema", "subject", "registerSchema", "includeSchema", "basicAuth"],
        "XML" => &["xml", "xPath", "includeFieldXpath", "outputFieldAttributes", "preserveRootElement"],
        "WHOLE_FILE" => {
            &["wholeFile", "fileNameEL", "rateLimit", "checksum", "verifyChecksum", "includeChecksum"]
        }
        "SDC_JSON" => &[],
        _ => return None,
    })
}

/// Ignores the settings of the formats that are not selected. An export holds those of every format.
pub(crate) fn ignore_other_formats(settings: &Settings<'_>) {
    settings.ignore(&["displayFormats"]);
    let Some(own) = settings.peek("dataFormat").as_deref().and_then(own_settings) else { return };
    settings.ignore_where(|name| {
        name.split_once("FormatConfig.").is_some_and(|(_, key)| {
            !FOR_EVERY_FORMAT.contains(&key) && !own.iter().any(|start| key.starts_with(start))
        })
    });
}

fn ignore_dialects(settings: &Settings<'_>) {
    settings.ignore_where(|name| name.contains("csvCustom") || name.contains("multiCharacter"));
    settings.ignore(&["csvEnableComments", "csvCommentMarker", "nullConstant"]);
}

/// The settings of a `file_origin`, except its path.
pub(crate) fn reading(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Result<Json, Obstacle> {
    ignore_other_formats(settings);
    match settings.choice("dataFormatConfig.compression", "NONE")?.as_str() {
        "NONE" => {}
        "COMPRESSED_FILE" => context.note("of compressed files, it reads only gzip and zstd"),
        other => return Err(no_counterpart("compression", other)),
    }
    let format = match settings.choice("dataFormat", "unset")?.as_str() {
        "DELIMITED" => delimited(settings, context)?,
        "JSON" => {
            settings.ignore(&["jsonContent"]);
            context.note("a JSON number with a fraction is an exact decimal, not a double");
            json!({"format": "json"})
        }
        "TEXT" => {
            settings.require_default("useCustomDelimiter", "false")?;
            settings.ignore(&["customDelimiter"]);
            context.note("lines are read as CSV of one column, so empty ones are skipped");
            // The delimiter is the unit separator, which text is unlikely to hold.
            json!({"format": "csv", "columns": ["text"], "header": false, "delimiter": "\u{1f}", "quote": ""})
        }
        "EXCEL" => excel(settings, context)?,
        "PARQUET" => json!({"format": "parquet"}),
        other => return Err(no_counterpart("dataFormat", other)),
    };
    let encoding = settings.text("charset").filter(|name| !name.eq_ignore_ascii_case("UTF-8"));
    Ok(merged(format, json!({"encoding": encoding})))
}

fn header(key: &str, skipped: i64, settings: &Settings<'_>) -> Result<Json, Obstacle> {
    let (has_header, skipped) = match settings.choice(key, "NO_HEADER")?.as_str() {
        "WITH_HEADER" => (true, skipped),
        "NO_HEADER" => (false, skipped),
        "IGNORE_HEADER" => (false, skipped.saturating_add(1)),
        other => return Err(no_counterpart(key, other)),
    };
    Ok(json!({"header": has_header, "skip_lines": Some(skipped).filter(|lines| *lines > 0)}))
}

fn excel(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Result<Json, Obstacle> {
    let sheets = settings.list("excelSheetNames");
    let sheet = match (settings.flag("excelReadAllSheets", true)?, &sheets[..]) {
        (true, _) => None,
        (false, [sheet]) => Some(sheet),
        (false, _) => return Err("it reads several sheets, and an origin here reads one".into()),
    };
    context.note("it reads one sheet, and every cell as text");
    Ok(merged(json!({"format": "excel", "sheet": sheet}), header("excelHeader", 0, settings)?))
}

/// A custom CSV dialect. `keys` name the settings for the delimiter, the quote, the escape and the comment marker, and
/// `has_comments` names the flag that switches comments on.
fn custom(
    keys: [&str; 4],
    has_comments: &str,
    default_delimiter: &str,
    settings: &Settings<'_>,
) -> Result<Json, Obstacle> {
    let [delimiter, quote, escape, comment] = keys.map(|key| settings.text(key));
    let delimiter = delimiter.unwrap_or(default_delimiter.into());
    if delimiter.len() > 1 && !delimiter.contains("${") && delimiter != "\\t" {
        return Err("the delimiter is not one ASCII character".into());
    }
    // To Data Collector, the NUL character means that there is no quote or no escape.
    let quote = quote.filter(|quote| quote != "\"").map(|quote| quote.replace('\0', ""));
    let escape = Some(escape.unwrap_or("\\".into())).filter(|escape| escape != "\0");
    let comment = settings.flag(has_comments, false)?.then(|| comment.unwrap_or("#".into()));
    Ok(json!({"format": "csv", "delimiter": delimiter, "quote": quote, "escape": escape, "comment": comment}))
}

fn delimited(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Result<Json, Obstacle> {
    settings.require_default("csvRecordType", "LIST_MAP")?;
    let is_univocity = settings.choice("csvParser", "LEGACY_PARSER")? == "UNIVOCITY";
    let legacy = |delimiter, default_delimiter| {
        let keys = [delimiter, "csvCustomQuote", "csvCustomEscape", "csvCommentMarker"];
        custom(keys, "csvEnableComments", default_delimiter, settings)
    };
    let mut dialect = match settings.choice("csvFileFormat", "CSV")?.as_str() {
        _ if is_univocity => {
            let keys =
                ["FieldSeparator", "Quote", "Escape", "CommentMarker"].map(|it| format!("csvUnivocity{it}"));
            custom(keys.each_ref().map(String::as_str), "csvUnivocityAllowComments", ",", settings)?
        }
        "CSV" | "RFC4180" | "EXCEL" | "POSTGRES_CSV" => json!({"format": "csv", "delimiter": ","}),
        "TDF" => json!({"format": "tsv"}),
        "MYSQL" | "POSTGRES_TEXT" => json!({"format": "tsv", "quote": "", "escape": "\\", "null": "\\N"}),
        "CUSTOM" => legacy("csvCustomDelimiter", "|")?,
        "MULTI_CHARACTER" => legacy("multiCharacterFieldDelimiter", "||")?,
        other => return Err(no_counterpart("csvFileFormat", other)),
    };
    if dialect["escape"].is_string() {
        context.note("an escape makes the next character ordinary, so `\\n` is not read as a line break");
    }
    let null = settings.flag("parseNull", false)?.then(|| settings.text("nullConstant"));
    if null != Some(None) {
        context.note("an empty cell is null, not empty text");
    }
    if let Some(Some(text)) = null {
        dialect["null"] = text.into();
    }
    context.note("a row with too few cells is a bad record");
    ignore_dialects(settings);
    settings.ignore_where(|name| name.contains("csvUnivocity") && !is_univocity);
    Ok(merged(dialect, header("csvHeader", settings.limit("csvSkipStartLines")?.unwrap_or(0), settings)?))
}

/// The settings of a `file_destination`, except its path.
pub(crate) fn writing(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Result<Json, Obstacle> {
    ignore_other_formats(settings);
    match settings.choice("dataFormat", "unset")?.as_str() {
        "JSON" => {
            context.note("dates and times are written as text, not as milliseconds");
            let is_array = settings.choice("jsonMode", "MULTIPLE_OBJECTS")? == "ARRAY_OBJECTS";
            Ok(json!({"format": if is_array { "json" } else { "jsonl" }}))
        }
        "DELIMITED" => {
            let (format, delimiter) = match settings.choice("csvFileFormat", "CSV")?.as_str() {
                "CSV" | "RFC4180" | "EXCEL" | "POSTGRES_CSV" => ("csv", None),
                "TDF" => ("tsv", None),
                "CUSTOM" => ("csv", Some(settings.text("csvCustomDelimiter").unwrap_or("|".into()))),
                other => return Err(no_counterpart("csvFileFormat", other)),
            };
            context.note(
                "lines end in LF, cells are quoted with `\"` where needed, and a line break in one is kept",
            );
            ignore_dialects(settings);
            settings.ignore(&["csvReplaceNewLines", "csvReplaceNewLinesString"]);
            let has_header = settings.choice("csvHeader", "NO_HEADER")? == "WITH_HEADER";
            Ok(json!({"format": format, "delimiter": delimiter, "header": (!has_header).then_some(false)}))
        }
        "PARQUET" => Ok(json!({"format": "parquet"})),
        other => Err(no_counterpart("dataFormat", other)),
    }
}
