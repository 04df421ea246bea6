//! What the origin saves. A file's entry has the file's identity for its key; other keys start with a line break.

use std::ops::Not;

use pipeline_api::{Location, Source, StateEntry, format::InputPosition};
use serde::{Deserialize, Serialize};

use crate::file::input::source_of;

const ARCHIVED: &str = "archived";
const DELETED: &str = "deleted";
const KEPT: &str = "kept until its rejects are settled";
const MOVED: &str = "moved";

/// The key of the highest [rank](Bookmark::rank) that an origin which retires its files had reached at the end of a run.
/// The copy of the state that a target keeps is written before the files are retired, and has only this to show for it.
pub(super) const RETIRING_KEY: &str = "\nretiring up to";

/// Followed by the identity of a zip or tar file, the key of its [list of members](crate::file::members::MemberList).
pub(super) const MEMBERS_KEY: &str = "\nmembers of ";

/// The key of a file's entry. Where a feed uses one name again and again, each delivery has an entry of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileKey {
    pub identity: String,
    /// How many deliveries had this name before.
    pub delivery: u64,
}

impl FileKey {
    /// `None` for the key of an entry that is about no file.
    pub(super) fn parse(key: &str) -> Option<Self> {
        let numbered =
            key.rsplit_once('\n').and_then(|(identity, number)| Some((identity, number.parse().ok()?)));
        let (identity, delivery) = numbered.unwrap_or((key, 0));
        (!key.starts_with('\n')).then(|| Self { identity: identity.into(), delivery })
    }

    pub(super) fn first(identity: &Location) -> Self {
        Self { identity: identity.to_string(), delivery: 0 }
    }

    pub(super) fn entry(&self, state: &FileState) -> StateEntry {
        let value = match state {
            FileState::Read(bookmark) => serde_json::json!(bookmark).to_string(),
            FileState::Deleted => DELETED.into(),
            FileState::Kept => KEPT.into(),
            FileState::Moved => MOVED.into(),
        };
        let key = match self.delivery {
            0 => self.identity.clone(),
            delivery => format!("{}\n{delivery}", self.identity),
        };
        StateEntry { key, value }
    }

    pub(super) fn bookmarked(&self, bookmark: Bookmark) -> StateEntry {
        self.entry(&FileState::Read(Box::new(bookmark)))
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum FileState {
    /// The file has been read, in part or whole.
    Read(Box<Bookmark>),
    /// The file has been archived or deleted, and nothing more is known of it.
    Deleted,
    /// The file is in a [`pipeline_api::KEPT_FOLDER`], where it waits for the replay of its rejects.
    Kept,
    /// The file's bookmark is under another identity.
    Moved,
}

impl FileState {
    /// `None` for a value that this release does not know. An origin of another type may have left it under the same
    /// stage name, so it is an error only where it is about a file that is to be read.
    pub(super) fn parse(value: &str) -> Option<Self> {
        match value {
            ARCHIVED | DELETED => Some(Self::Deleted),
            KEPT => Some(Self::Kept),
            MOVED => Some(Self::Moved),
            _ => serde_json::from_str(value).ok().map(Self::Read),
        }
    }

    pub(super) fn is_kept(value: &str) -> bool {
        value == KEPT
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// How far one version of a file has been read. Some stored bookmarks have only the first four fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Bookmark {
    /// The version in which the content was last seen.
    pub version: String,
    /// `None` once the file is finished.
    pub next: Option<InputPosition>,
    /// Stands in for `digest` where that is missing.
    #[serde(rename = "content", skip_serializing_if = "Option::is_none")]
    pub checksum: Option<SizeAndChecksum>,
    /// The file was to be archived or deleted, and was left because it had changed.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_left: bool,
    /// The file's location as the pipeline writes it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub path: String,
    /// The file's place in the order of loading, from 1. Files that have none came first, in order of name.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rank: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<ContentDigest>,
    /// The version that the file's records and rejects name, if that is not `version`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_as: Option<String>,
    /// When the content was written, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modified: Option<i64>,
    /// Names the list of the file's columns.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub layout: String,
    /// See [`Source::slice`]. Set only where a destination has slices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slice: Option<String>,
    /// A version with other content, which `on_change` has skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<String>,
    /// The file has been archived or deleted.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_retired: bool,
    /// An older file may have overwritten this one's rows, so it must be read again.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_owed: bool,
    /// The file was not read, because another had the same content.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub is_duplicate: bool,
    /// The file was gone when a run had `--full`, so the targets may have its rows or not.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub predates_full: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SizeAndChecksum {
    pub size: u64,
    pub checksum: u32,
}

/// What a finished file has in common with a copy of it. See [`pipeline_api::format::InputDigest`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ContentDigest {
    /// In hex digits.
    pub hash: String,
    /// The size of the file, and that of its content once decompressed.
    pub sizes: [u64; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub opening: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<InputPosition>,
}

impl Bookmark {
    /// Whether the file must be read even if it is not listed: it is owed, or a run began to read it in the archive.
    pub(super) fn is_pending(&self) -> bool {
        self.is_owed || (self.is_retired && self.next.is_some() && !self.predates_full)
    }

    pub(super) fn source_version(&self) -> &str {
        self.read_as.as_deref().unwrap_or(&self.version)
    }

    /// For a member, the version under which its container is kept. The member may have been read from an earlier one.
    pub(super) fn container_version(&self) -> &str {
        Some(self.source_version()).filter(|own| own.starts_with(&self.version)).unwrap_or(&self.version)
    }

    /// What the file's records say that they were read from.
    pub(super) fn source(&self) -> Source {
        Source { slice: self.slice.clone(), ..source_of(&Location::parse(&self.path), self.source_version()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_values_are_read_and_written_unchanged() {
        let key = FileKey::first(&Location::parse("/a"));
        for stored in [
            r#"{"version":"v","next":{"offset":7,"line":2,"checksum":9}}"#,
            r#"{"version":"v","next":null,"content":{"size":7,"checksum":9},"is_left":true}"#,
            "deleted",
            "kept until its rejects are settled",
        ] {
            assert_eq!(key.entry(&FileState::parse(stored).unwrap()).value, stored);
        }
    }
}
