//! Recognises the folder of a Delta, Iceberg or Hudi table. Such a folder also holds the files that the table has
//! removed, and only the log tells those apart, so reading the folder as plain Parquet would give deleted and doubled rows.

use std::collections::HashSet;

use pipeline_api::{ErrorKind, FileInfo, Glob, Location, Result, RunError, Storage};
use pipeline_data::wildcard_match;

struct TableKind {
    name: &'static str,
    /// A pattern for the table's log, below its folder.
    log: &'static str,
    /// How the paths of the table's data files start, below its folder.
    data: &'static str,
}

const TABLE_KINDS: [TableKind; 3] = [
    TableKind { name: "Delta", log: "_delta_log/*.json", data: "" },
    TableKind { name: "Iceberg", log: "metadata/*.metadata.json", data: "data/" },
    TableKind { name: "Hudi", log: ".hoodie/hoodie.properties", data: "" },
];

/// Fails if any of the files lies in such a table, however far above the file the table's folder is.
pub(super) fn refuse_tables<'a>(
    storage: &dyn Storage,
    files: impl Iterator<Item = &'a FileInfo>,
) -> Result<()> {
    let mut seen = HashSet::new();
    for FileInfo { identity, .. } in files {
        for folder in identity.folders() {
            // Partitions may be many, and none is a table of its own.
            if folder.as_str().rsplit('/').nth(1).is_some_and(|name| name.contains('=')) {
                continue;
            }
            let below = identity.relative_to(&folder).unwrap_or_default();
            for TableKind { name: kind, log, .. } in
                TABLE_KINDS.iter().filter(|kind| below.starts_with(kind.data))
            {
                if seen.insert((folder.clone(), kind)) && has_files(storage, &folder.join(log))? {
                    return Err(refusal(&folder, kind));
                }
            }
        }
    }
    Ok(())
}

/// Fails if the members of a zip or tar file are those of such a table.
pub(super) fn refuse_packed_table<'a>(
    container: &Location,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<()> {
    for TableKind { name: kind, log, .. } in &TABLE_KINDS {
        let pattern = format!("*/{log}");
        if names.clone().any(|name| wildcard_match(&pattern, &format!("/{name}"))) {
            return Err(refusal(container, kind));
        }
    }
    Ok(())
}

fn refusal(table: &Location, kind: &str) -> RunError {
    RunError::new(format!(
        "{table} is a table of {kind}, whose Parquet files include those of removed and replaced rows"
    ))
    .advise("export the table's current rows as plain Parquet, with Spark or DuckDB, and read those")
}

/// Whether any file matches. None does in a folder that is missing, or that may not be listed.
fn has_files(storage: &dyn Storage, pattern: &Location) -> Result<bool> {
    match storage.list(&Glob::new(pattern)?) {
        Err(error) if error.kind == ErrorKind::Permanent => Ok(false),
        listed => Ok(!listed?.is_empty()),
    }
}
