//! Recognises the folder of a Delta, Iceberg or Hudi table. Such a folder also holds the files that the table has
//! removed, and only its log tells them apart, so reading it as plain Parquet would give deleted and doubled rows.

use std::collections::HashSet;

use pipeline_api::{ErrorKind, FileInfo, Glob, Result, RunError, Storage};

/// Each kind of table, with a pattern for its log, and how the paths of its data start. Both are below its folder.
const TABLES: [(&str, &str, &str); 3] = [
    ("Delta", "_delta_log/*.json", ""),
    ("Iceberg", "metadata/*.metadata.json", "data/"),
    ("Hudi", ".hoodie/hoodie.properties", ""),
];

/// Fails if any of the files lies in such a table, however far above it the table's folder is.
pub(super) fn refuse_tables<'a>(
    storage: &dyn Storage,
    entries: impl Iterator<Item = &'a FileInfo>,
) -> Result<()> {
    let mut seen = HashSet::new();
    for FileInfo { identity, .. } in entries {
        let start = identity.find("://").map_or(0, |scheme| scheme + 3);
        for (slash, _) in identity.match_indices('/').filter(|(slash, _)| *slash >= start) {
            let (folder, below) = identity.split_at(slash + 1);
            // Partitions may be many, and none is a table of its own.
            if folder.rsplit('/').nth(1).is_some_and(|name| name.contains('=')) {
                continue;
            }
            for (kind, log, _) in TABLES.iter().filter(|(.., data)| below.starts_with(data)) {
                if seen.insert((folder, kind)) && has_files(storage, &format!("{folder}{log}"))? {
                    return Err(RunError::new(format!(
                        "{folder} is a table of {kind}, whose Parquet files include those of removed and replaced rows"
                    ))
                    .advise("export the table's current rows as plain Parquet, with Spark or DuckDB, and read those"));
                }
            }
        }
    }
    Ok(())
}

/// A folder that is missing, or that we have no right to list, has none.
fn has_files(storage: &dyn Storage, pattern: &str) -> Result<bool> {
    match storage.list(&Glob::new(pattern).map_err(RunError::new)?) {
        Err(error) if error.kind == ErrorKind::Permanent => Ok(false),
        listed => Ok(!listed?.is_empty()),
    }
}
