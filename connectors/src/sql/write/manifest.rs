//! Which rows of a chunk are for which table. Each table's rows are together, in files of their own.

use std::collections::BTreeSet;

use pipeline_api::{Chunk, Result, RunError};
use pipeline_table::schema::TableName;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    parts: Vec<Part>,
    /// The order to write them in: so many rows of this part, then so many of that.
    pub turns: Vec<(usize, u64)>,
    /// The other tables that the destination loads in this run.
    #[serde(default)]
    pub idle: Vec<TableName>,
}

#[derive(Serialize, Deserialize)]
struct Part {
    table: TableName,
    rows: u64,
    files: usize,
    is_whole: bool,
    #[serde(default)]
    notes: BTreeSet<String>,
}

impl Manifest {
    pub(super) fn of(chunk: &Chunk) -> Result<Option<Self>> {
        chunk.manifest.as_deref().map(serde_json::from_str).transpose().map_err(RunError::internal)
    }

    /// One chunk of all these. A part that has no turn gets one, for all its rows, after the others.
    pub(super) fn join(
        chunks: Vec<(TableName, Chunk)>,
        turns: &[(TableName, u64)],
        idle: Vec<TableName>,
    ) -> Option<Chunk> {
        let parts: Vec<Part> = chunks
            .iter()
            .map(|(table, chunk)| Part {
                table: table.clone(),
                rows: chunk.rows,
                files: chunk.files.len(),
                is_whole: chunk.is_whole,
                notes: chunk.notes.clone(),
            })
            .collect();
        let place = |(table, rows): &(TableName, u64)| {
            Some((parts.iter().position(|part| part.table == *table)?, *rows))
        };
        let mut turns: Vec<(usize, u64)> = turns.iter().filter_map(place).collect();
        for (index, part) in parts.iter().enumerate() {
            turns.extend(turns.iter().all(|(other, _)| *other != index).then_some((index, part.rows)));
        }
        let whole = chunks.into_iter().map(|(_, chunk)| chunk).reduce(Chunk::followed_by)?;
        let manifest = Some(serde_json::json!(Self { parts, turns, idle }).to_string());
        Some(Chunk { manifest, notes: BTreeSet::new(), ..whole })
    }

    pub(super) fn split(&self, whole: &Chunk) -> impl Iterator<Item = (TableName, Chunk)> {
        let mut files = whole.files.iter().cloned();
        self.parts.iter().map(move |part| {
            let files = files.by_ref().take(part.files).collect();
            (
                part.table.clone(),
                Chunk {
                    stage: whole.stage.clone(),
                    rows: part.rows,
                    files,
                    is_whole: part.is_whole,
                    manifest: None,
                    notes: part.notes.clone(),
                },
            )
        })
    }
}
