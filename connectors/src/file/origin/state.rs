//! What the origin saves about each file. The state entry's key is the file's identity.

use pipeline_api::{FileInfo, Location, Result, RunError, StateEntries, StateEntry, format::InputPosition};
use serde::{Deserialize, Serialize};

const ARCHIVED: &str = "archived";
const DELETED: &str = "deleted";
const KEPT: &str = "kept until its rejects are settled";

#[derive(Debug, PartialEq)]
pub(super) enum FileState {
    /// The file has been read, in part or whole.
    Read(Bookmark),
    /// The file has been moved to the archive, so another file of its name is new.
    Archived,
    /// The file has been deleted, so another file of its name is new.
    Deleted,
    /// The file is in a [`pipeline_api::KEPT_FOLDER`], where it waits for the replay of its rejects.
    Kept,
}

/// How far one version of a file has been read.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bookmark {
    pub version: String,
    /// `None` once the file is finished.
    pub next: Option<InputPosition>,
    /// Set for a finished file in a storage where a copy may get another version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<ContentDigest>,
    /// The file was to be archived or deleted, and was left because it had changed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_left: bool,
}

/// What a file has in common with a copy of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ContentDigest {
    pub size: u64,
    pub checksum: u32,
}

impl FileState {
    /// `None` for a value that this release does not know. An origin of another type may have left it under the same
    /// stage name, so it is an error only where it is about a file that is to be read.
    pub(super) fn parse(value: &str) -> Option<Self> {
        match value {
            ARCHIVED => Some(Self::Archived),
            DELETED => Some(Self::Deleted),
            KEPT => Some(Self::Kept),
            _ => serde_json::from_str(value).ok().map(Self::Read),
        }
    }

    pub(super) fn into_bookmark(self) -> Option<Bookmark> {
        if let Self::Read(bookmark) = self { Some(bookmark) } else { None }
    }

    pub(super) fn entry_for(&self, identity: &Location) -> StateEntry {
        let value = match self {
            Self::Read(bookmark) => serde_json::json!(bookmark).to_string(),
            Self::Archived => ARCHIVED.into(),
            Self::Deleted => DELETED.into(),
            Self::Kept => KEPT.into(),
        };
        StateEntry { key: identity.to_string(), value }
    }
}

impl Bookmark {
    /// The bookmark of a file, or `None` if the file is new. An unreadable entry is an error, since taking the file for
    /// new could load it twice.
    pub(super) fn find(entries: &StateEntries, file: &FileInfo) -> Result<Option<Self>> {
        let Some(value) = entries.get(file.identity.as_str()) else { return Ok(None) };
        FileState::parse(value).map(FileState::into_bookmark).ok_or_else(|| {
            RunError::new(format!("the saved position in {} cannot be read", file.location))
                .advise("use the release that saved it, or read everything again with --restart --full")
        })
    }

    /// Every bookmark among `entries`, with its file's identity.
    pub(super) fn all_in(entries: &StateEntries) -> impl Iterator<Item = (Location, Self)> {
        entries.iter().filter_map(|(identity, value)| {
            Some((Location::parse(identity), FileState::parse(value)?.into_bookmark()?))
        })
    }

    /// The state entry which says that `file` has been read up to `next`.
    pub(super) fn entry(
        file: &FileInfo,
        next: Option<InputPosition>,
        content: Option<ContentDigest>,
    ) -> StateEntry {
        FileState::Read(Self { version: file.version.clone(), next, content, is_left: false })
            .entry_for(&file.identity)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_values_are_read_and_written_unchanged() {
        for stored in [
            r#"{"version":"v","next":{"offset":7,"line":2,"checksum":9}}"#,
            r#"{"version":"v","next":null,"content":{"size":7,"checksum":9},"is_left":true}"#,
            "archived",
            "deleted",
            "kept until its rejects are settled",
        ] {
            assert_eq!(FileState::parse(stored).unwrap().entry_for(&Location::parse("/a")).value, stored);
        }
    }

    #[test]
    fn an_unreadable_entry_does_not_make_its_file_new() {
        let location = Location::parse("/a");
        let file = FileInfo { identity: location.clone(), location, version: "v".into(), size: 0 };
        let find = |value: &str| Bookmark::find(&[("/a".into(), value.into())].into(), &file);
        assert_eq!(find("archived").unwrap(), None);
        assert!(find(r#"{"version":"v","next":"#).unwrap_err().message.contains("cannot be read"));
    }
}
