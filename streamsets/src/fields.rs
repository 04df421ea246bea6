//! Converts Data Collector's field paths, and writes them in their short form.

use pipeline_data::FieldPath;
use regex::regex;

use crate::{Obstacle, settings::Settings};

pub(crate) const BY_POSITION: &str = "it finds a field by its position, and records here have only names";

/// `/name` becomes `name`. A path that leads further stays as it is.
pub(crate) fn shortened(path: &str) -> Result<String, Obstacle> {
    if path.starts_with('[') || path.starts_with("/[") {
        return Err(BY_POSITION.into());
    }
    if path == "/" {
        return Err("it takes the whole record as one field".into());
    }
    if path.contains('?') {
        return Err(format!("`?` in `{path}` is no wildcard here"));
    }
    match FieldPath::parse(path) {
        Ok(field) if field.is_nested() || field.name().starts_with('/') => Ok(path.into()),
        Ok(field) => Ok(field.name().into()),
        Err(_) => Err(format!("`{path}` is not a field path")),
    }
}

/// The reverse of [`shortened`].
pub(crate) fn path_of(field: &str) -> String {
    match field {
        path if path.starts_with('/') => path.into(),
        name if name.contains(['/', '[', '\'', '"']) => format!("/{}", crate::expressions::quoted(name)),
        name => format!("/{name}"),
    }
}

pub(crate) fn is_nested(field: &str) -> bool {
    FieldPath::parse(field).is_ok_and(|path| path.is_nested())
}

pub(crate) fn is_pattern(field: &str) -> bool {
    FieldPath::parse(field).is_ok_and(|path| path.has_wildcards())
}

pub(crate) fn top_level(field: String) -> Result<String, Obstacle> {
    if is_nested(&field) {
        Err(format!("`{field}` is nested, and must be top-level here"))
    } else {
        Ok(field)
    }
}

/// Marks a field as one that may be missing.
pub(crate) fn optional(field: &str) -> String {
    if field.contains('*') && !is_nested(field) { field.into() } else { format!("{field}?") }
}

/// Cuts `/*[${f:type() == 'STRING'}]` into the path and the condition.
pub(crate) fn split_filter(path: &str) -> (&str, Option<&str>) {
    match regex!(r"(?s)^([^$]*)\[(\$\{.*\})\]$").captures(path).map(|found| found.extract()) {
        Some((_, [path, condition])) if !condition.contains("}]") => (path, Some(condition)),
        _ => (path, None),
    }
}

impl Settings<'_> {
    pub(crate) fn field(&self, key: &str) -> Result<String, Obstacle> {
        self.field_in(key, &self.needed(key)?)
    }

    pub(crate) fn field_in(&self, key: &str, path: &str) -> Result<String, Obstacle> {
        shortened(&self.fix(key, path)?)
    }

    pub(crate) fn fields(&self, key: &str) -> Result<Vec<String>, Obstacle> {
        self.list(key).iter().map(|path| self.field_in(key, path)).collect()
    }
}
