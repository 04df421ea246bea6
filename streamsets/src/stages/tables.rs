//! The JDBC Multitable Consumer, and the patterns by which it and the change logs name their tables.

use pipeline_expression::{Piece, pieces};
use serde_json::{Value as Json, json};

use super::{Chain, files::as_glob, without_nulls};
use crate::{Obstacle, connection, context::StageContext, expressions::as_operand, settings::Settings};

/// Converts a pattern of SQL's LIKE. A `_` is kept as a plain character, which is nearly always what was meant.
pub(super) fn from_like(pattern: &str) -> String {
    let convert = |piece| match piece {
        Piece::Text(text) => text.replace('%', "*").replace("\\_", "_"),
        Piece::Expression(expression) => format!("${{str:replace({}, '%', '*')}}", as_operand(expression)),
    };
    pieces(pattern).unwrap_or(vec![Piece::Text(pattern)]).into_iter().map(convert).collect()
}

#[derive(Default)]
pub(super) struct TableSelection {
    pub tables: Vec<String>,
    pub exclude: Vec<String>,
}

impl TableSelection {
    /// `exclusion` names the row's regular expression for the tables to leave out.
    pub(super) fn add(
        &mut self,
        row: &Settings<'_>,
        patterns: &[String],
        exclusion: &str,
    ) -> Result<(), Obstacle> {
        let schema = row.text("schema").map(|schema| format!("{schema}.")).unwrap_or_default();
        if schema.contains('%') {
            return Err("`schema` is a pattern, and must be one name here".into());
        }
        self.tables.extend(patterns.iter().map(|pattern| format!("{schema}{}", from_like(pattern))));
        for regex in row.fixed(exclusion)?.iter().flat_map(|regex| regex.split('|')) {
            let glob = as_glob(regex).filter(|glob| !glob.contains('?'));
            let glob = glob.ok_or_else(|| format!("`{exclusion}` needs more than `*`"))?;
            self.exclude.push(format!("{schema}{glob}"));
        }
        Ok(())
    }

    pub(super) fn stage(self, kind: &str, connection: &str) -> Result<Json, Obstacle> {
        if self.tables.is_empty() {
            return Err("no table is named".into());
        }
        let exclude = Some(self.exclude).filter(|patterns| !patterns.is_empty());
        Ok(json!({"type": kind, "connection": connection, "tables": self.tables, "exclude": exclude}))
    }
}

/// The offset column and its first value, if the row names exactly one. Otherwise Data Collector uses the primary key,
/// which the export does not show.
fn watermark(row: &Settings<'_>) -> Result<Option<Json>, Obstacle> {
    let columns = row.list("offsetColumns");
    let (true, [column]) = (row.flag("overrideDefaultOffsetColumns", false)?, &columns[..]) else {
        return Ok(None);
    };
    let mut start = None;
    for offset in row.rows("offsetColumnToInitialOffsetValue", "key")? {
        offset.ignore(&["key"]);
        start = offset.number("value")?;
    }
    Ok(Some(without_nulls(json!({"columns": [column], "start": start.map(|last| last.saturating_add(1))}))))
}

pub(super) fn multitable_consumer(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let (mut selection, mut watermarks) = (TableSelection::default(), Vec::new());
    let mut rows = settings.rows("tableConfigs", "tablePatternList")?;
    rows.retain(|row| row.peek("tablePattern").is_none());
    for row in settings.rows("tableConfigs", "tablePattern")?.iter().chain(&rows) {
        if row.text("extraOffsetColumnConditions").is_some() {
            return Err("`extraOffsetColumnConditions` picks rows, which needs a `query` here".into());
        }
        let (pattern, list) = (row.list("tablePattern"), row.list("tablePatternList"));
        let patterns = if row.flag("isTablePatternListProvided", false)? { list } else { pattern };
        selection.add(row, &patterns, "tableExclusionPattern")?;
        row.ignore(&["enableNonIncremental"]);
        watermarks.push(watermark(row)?);
    }
    watermarks.dedup();
    let mut origin = selection.stage("sql_origin", &connection::jdbc(settings, context)?.0)?;
    match &watermarks[..] {
        _ if context.shared.resets_offset => {}
        [Some(watermark)] => {
            context.note("the offset column must be a time or a number, and so must `incremental.start`");
            origin["incremental"] = watermark.clone();
        }
        _ => context.note(
            "each run reads the tables whole, so an insert repeats their rows: the export names no one offset \
             column for all; to read only new rows, set `incremental.columns`",
        ),
    }
    settings.ignore(&["quoteChar"]);
    Ok(vec![origin])
}
