//! Paths with wildcards: `*` and `?` within a name, and `**` across folders. All else is literal.

use regex::{Regex, regex};

use crate::{Location, Result, RunError};

/// The folder, beside the input, for files that would have been deleted but that a replay still needs.
pub const KEPT_FOLDER: &str = "_pipeline_kept";

/// Names that never hold input: the unfinished output of Hadoop and Spark, the lock file of an open workbook, the
/// [`KEPT_FOLDER`], and the folder of a pipeline's state, such as `orders.PROD.0123456789abcdef`. Any word may name a
/// declared environment, so there only the exact names of a store and of a shard's store count.
fn is_working_name(name: &str) -> bool {
    name == KEPT_FOLDER
        || regex!(r"^(_temporary$|__magic|~\$|[\w-]*\.(DEV|TEST|PROD)\.[0-9a-f]{16}(\.|$))").is_match(name)
        || regex!(r"^[\w-]*\.[A-Z][A-Z0-9_-]*\.[0-9a-f]{16}(\.[0-9a-f]{8}\.\d+\.\d+)?$").is_match(name)
}

pub struct Glob {
    /// The path up to the last `/` before any wildcard.
    pub folder: Location,
    /// What follows the folder, up to the first wildcard.
    pub literal_start: String,
    /// How many names deep a match can lie.
    pub depth: usize,
    /// Matches what follows the folder. `None` for a path without wildcards.
    pattern: Option<Regex>,
    /// Hidden files match only a pattern that asks for them.
    shows_hidden: bool,
    /// Marker files such as `_SUCCESS` are left out of a whole folder.
    is_whole_folder: bool,
    /// The parts of the pattern between its slashes. A working name is read only if a part spells it out.
    names: Vec<String>,
}

impl Glob {
    /// A path that ends in `/` means every file below it.
    pub fn new(path: &Location) -> Result<Self> {
        let is_literal = path.is_web();
        let is_whole_folder = path.ends_in_slash() && !is_literal;
        let path = if is_whole_folder { format!("{path}**") } else { path.to_string() };
        let literal = &path[..path.find(['*', '?']).filter(|_| !is_literal).unwrap_or(path.len())];
        let (folder, rest) = path.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
        let pattern = regex::escape(rest)
            .replace(r"\*\*/", "(?:.+/)?")
            .replace(r"\*\*", ".+")
            .replace(r"\*", "[^/]*")
            .replace(r"\?", "[^/]");
        let pattern = (literal.len() < path.len()).then(|| Regex::new(&format!("(?s)^{pattern}$")));
        Ok(Self {
            folder: Location::parse(folder),
            literal_start: literal[folder.len()..].to_owned(),
            depth: if rest.contains("**") { usize::MAX } else { rest.split('/').count() },
            pattern: pattern.transpose().map_err(|_| RunError::new("the pattern is too long"))?,
            shows_hidden: rest.split('/').any(|name| name.starts_with('.')),
            is_whole_folder,
            names: rest.split('/').map(str::to_owned).collect(),
        })
    }

    pub fn has_wildcards(&self) -> bool {
        self.pattern.is_some()
    }

    /// The path up to its first wildcard.
    pub fn start(&self) -> Location {
        self.folder.join(&self.literal_start)
    }

    /// Whether the path itself ends so, and so asks for such names.
    pub fn ends_with(&self, ending: &str) -> bool {
        self.names.last().is_some_and(|name| name.ends_with(ending))
    }

    /// Whether a file or folder of this name is passed over.
    pub fn hides(&self, name: &str) -> bool {
        (name.starts_with('.') && !self.shows_hidden)
            // A partition folder such as `_day=1` is no marker.
            || (name.starts_with('_') && self.is_whole_folder && !name.contains('='))
            || (is_working_name(name) && !self.names.iter().any(|spelt| spelt == name))
    }

    /// Fails for a matching name that had bytes which are not UTF-8, since no file can then be opened by it.
    pub fn check_name(&self, relative: &str) -> Result<()> {
        match relative.contains(char::REPLACEMENT_CHARACTER) {
            true => Err(RunError::new(format!("the name of {}{relative} is not in UTF-8", self.folder))
                .advise("rename it, or narrow `path`")),
            false => Ok(()),
        }
    }

    /// `relative` is the file's path below the folder.
    pub fn matches(&self, relative: &str) -> bool {
        match &self.pattern {
            Some(pattern) => pattern.is_match(relative) && !relative.split('/').any(|name| self.hides(name)),
            None => relative == self.literal_start,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_as_a_shell_would() {
        let files = ["a.csv", "a.csv.bak", "2024/b.csv", ".part.csv", "_SUCCESS", "x[1].csv"];
        let matching = |path| {
            let glob = Glob::new(&Location::parse(path)).unwrap();
            files.into_iter().filter(|file| glob.matches(file)).collect::<Vec<_>>()
        };
        assert_eq!(matching("in [old]/*.csv"), ["a.csv", "x[1].csv"]);
        assert_eq!(matching("in/**/?.csv"), ["a.csv", "2024/b.csv"]);
        assert_eq!(matching("in/"), ["a.csv", "a.csv.bak", "2024/b.csv", "x[1].csv"]);
        assert_eq!(matching("in/x[1].csv"), ["x[1].csv"]);
    }
}
