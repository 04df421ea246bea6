//! Converts Java's date patterns and time zones, where they differ from this program's.

use pipeline_data::DatePattern;
use regex::{Captures, regex};

use crate::{Obstacle, expressions::unquoted};

/// The zones that Java means by these abbreviations. `EST`, `HST` and `MST` are IANA names too, and need no entry.
const SHORT_ZONES: [(&str, &str); 25] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

/// The functions that take a zone, and which argument that is.
const ZONE_ARGUMENTS: [(&str, usize); 4] = [
    ("time:timeZoneOffset", 0),
    ("time:dateTimeZoneOffset", 1),
    ("time:extractStringFromDateTZ", 1),
    ("time:createDateFromStringTZ", 1),
];

/// The IANA name of a zone that is given by one of Java's abbreviations.
pub(crate) fn full_zone(name: &str) -> Option<&'static str> {
    SHORT_ZONES.iter().find(|(short, _)| *short == name).map(|(_, full)| *full)
}

/// The expression with its zones under their full names. `on_change` is told the old name and the new.
pub(crate) fn with_full_zones(expression: &str, mut on_change: impl FnMut(&str, &str)) -> String {
    let token = regex!(r#"(?s)'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(\w+:\w+)?\s*\(|[,)]"#);
    // For each open bracket: the index of the argument that is a zone, and the index of the current argument.
    let mut open = Vec::<(Option<usize>, usize)>::new();
    let convert = |found: &Captures<'_>| {
        match (&found[0], open.last_mut()) {
            (")", _) => drop(open.pop()),
            (",", Some((_, argument))) => *argument += 1,
            (text, _) if text.ends_with('(') => {
                let function = found.get(1).map_or("", |name| name.as_str());
                open.push((ZONE_ARGUMENTS.iter().find(|(name, _)| *name == function).map(|it| it.1), 0));
            }
            (literal, Some((zone, argument))) if *zone == Some(*argument) => {
                let short = unquoted(literal).unwrap_or_default();
                if let Some(full) = full_zone(&short) {
                    on_change(&short, full);
                    return format!("'{full}'");
                }
            }
            _ => {}
        }
        found[0].to_owned()
    };
    token.replace_all(expression, convert).into_owned()
}

pub(crate) fn has_date_and_time(pattern: &str) -> bool {
    let letters = regex!(r"'[^']*'").replace_all(pattern, "");
    letters.contains(['y', 'M', 'd']) && letters.contains(['H', 'h', 'm', 's'])
}

/// Refuses a pattern that relies on Java to fill in what it leaves out, such as the year 1970. A misspelt pattern
/// passes, since the loader reports it and suggests the right one.
pub(crate) fn check_for_reading(pattern: &str) -> Result<(), Obstacle> {
    match (DatePattern::for_printing(pattern), DatePattern::for_reading(pattern)) {
        (Ok(_), Err(cause)) if !pattern.contains("${") => Err(format!("`{pattern}` won't do ({cause})")),
        _ => Ok(()),
    }
}
