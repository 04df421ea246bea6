//! Takes apart what `SHOW CREATE TABLE` gives, which has a line for each column, key and constraint.

use regex::regex;

/// A table's statement, without what is better made after its rows.
pub(super) struct SplitTable {
    pub create: String,
    /// Each is what would follow `ALTER TABLE … ADD`.
    pub indexes: Vec<String>,
    /// The name of each foreign key, and the same.
    pub foreign_keys: Vec<(String, String)>,
    pub next_number: Option<u64>,
    /// The rows were in another server or in a file, and the table's options have been taken out.
    pub was_remote: bool,
}

/// The lines between the brackets, without their indentation and commas.
pub(super) fn items(statement: &str) -> impl Iterator<Item = &str> {
    let lines = statement.lines().skip(1).take_while(|line| !line.starts_with(')'));
    lines.map(|line| line.trim_start().strip_suffix(',').unwrap_or(line.trim_start()))
}

/// `keeps_indexes` is for a table whose indexes a foreign key or the numbering needs from the start.
pub(super) fn split(statement: &str, keeps_indexes: bool) -> SplitTable {
    // Without a primary key, a unique one orders the rows.
    let keeps_indexes = keeps_indexes || !items(statement).any(|item| item.starts_with("PRIMARY KEY"));
    let (mut kept, mut indexes, mut foreign_keys) = (Vec::new(), Vec::new(), Vec::new());
    for item in items(statement) {
        if let Some(found) = regex!(r"^CONSTRAINT `((?:[^`]|``)*)` FOREIGN KEY").captures(item) {
            foreign_keys.push((found[1].replace("``", "`"), item.to_owned()));
        } else if regex!(r"^((UNIQUE|FULLTEXT|SPATIAL) )?KEY `").is_match(item) && !keeps_indexes {
            indexes.push(item.to_owned());
        } else {
            kept.push(item);
        }
    }
    let head = statement.lines().next().unwrap_or_default();
    let options: Vec<&str> = statement.lines().skip(1 + items(statement).count()).collect();
    let options = options.join("\n");
    let counter = regex!(r"^(\) ENGINE=\w+) AUTO_INCREMENT=(\d+)");
    let next_number = counter.captures(&options).and_then(|found| found[2].parse().ok());
    let was_remote =
        regex!(r"(?i)^\) ENGINE=(FEDERATED|CONNECT|SPIDER|SPHINX|S3|MRG_MyISAM)\b").is_match(&options);
    let options = if was_remote { ")".into() } else { counter.replace(&options, "$1") };
    let options = regex!(r" (DATA|INDEX) DIRECTORY ?= ?'[^']*'").replace_all(&options, "");
    SplitTable {
        create: format!("{head}\n  {}\n{options}", kept.join(",\n  ")),
        indexes,
        foreign_keys,
        next_number,
        was_remote,
    }
}
