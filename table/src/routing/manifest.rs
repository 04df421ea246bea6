//! Which rows of a chunk are for which table. Each table's part is in files of its own.

use std::collections::BTreeSet;

use pipeline_api::{Chunk, Result, RunError};
use serde::{Deserialize, Serialize};

use crate::schema::TableName;

#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    parts: Vec<ManifestPart>,
    /// The order in which to write the rows. Each item is the index of a part, and how many of its rows come next.
    #[serde(rename = "turns")]
    pub write_order: Vec<(usize, u64)>,
    /// The other tables that the destination loads in this run.
    #[serde(default)]
    pub idle: Vec<TableName>,
}

#[derive(Serialize, Deserialize)]
struct ManifestPart {
    table: TableName,
    rows: u64,
    files: usize,
    is_whole: bool,
    #[serde(default)]
    notes: BTreeSet<String>,
}

impl Manifest {
    pub fn of(chunk: &Chunk) -> Result<Option<Self>> {
        chunk.manifest.as_deref().map(serde_json::from_str).transpose().map_err(RunError::internal)
    }

    /// Joins the tables' chunks into one. A part that `write_order` doesn't mention is written whole, after the others.
    pub fn join(
        chunks: Vec<(TableName, Chunk)>,
        write_order: &[(TableName, u64)],
        idle: Vec<TableName>,
    ) -> Option<Chunk> {
        let parts: Vec<ManifestPart> = chunks
            .iter()
            .map(|(table, chunk)| ManifestPart {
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
        let mut write_order: Vec<(usize, u64)> = write_order.iter().filter_map(place).collect();
        for (index, part) in parts.iter().enumerate() {
            if write_order.iter().all(|(other, _)| *other != index) {
                write_order.push((index, part.rows));
            }
        }
        let whole = chunks.into_iter().map(|(_, chunk)| chunk).reduce(Chunk::followed_by)?;
        let manifest = Some(serde_json::json!(Self { parts, write_order, idle }).to_string());
        Some(Chunk { manifest, notes: BTreeSet::new(), ..whole })
    }

    /// Each table's part of the chunk, as a chunk of its own.
    pub fn split(&self, whole: &Chunk) -> impl Iterator<Item = (TableName, Chunk)> {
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
