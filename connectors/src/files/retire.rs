//! Archives or deletes source files, once all that they held has been delivered.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use pipeline_engine::{Builder, Mark, Progress, Result, RunError};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Files, origin::Bookmark};
use crate::storage::{Entry, Glob, STANDARD, absolute};

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum After {
    Keep,
    Delete,
    Archive,
}

#[derive(Clone)]
pub(super) struct Retirement {
    files: Arc<Files>,
    /// Ends in `/`. `None` deletes.
    archive: Option<String>,
}

impl Retirement {
    pub(super) fn build(
        after: Option<After>,
        archive: Option<String>,
        files: &Arc<Files>,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let is_s3 = |path: &str| path.starts_with("s3://");
        let archive = match (after, archive) {
            (None | Some(After::Keep), None) => return None,
            _ if files.path == STANDARD => {
                return builder.error(&["after"], "standard input cannot be archived or deleted");
            }
            (Some(After::Delete), None) => None,
            (None | Some(After::Archive), Some(folder)) if is_s3(&folder) == is_s3(&files.path) => {
                Some(format!("{}/", folder.trim_end_matches('/')))
            }
            (None | Some(After::Archive), _) => {
                return builder.error(
                    &["archive"],
                    "`archive` must name a folder: on S3 if `path` is, and else on a local disk",
                );
            }
            (Some(_), Some(_)) => {
                return builder.error(&["archive"], "`archive` goes with \"after\": \"archive\"");
            }
        };
        if archive
            .as_ref()
            .is_some_and(|archive| absolute(format!("{}.", files.glob.folder)).starts_with(absolute(archive)))
        {
            builder.complain(&["archive"], "`archive` holds the input itself; choose another folder");
        }
        Some(Self { files: files.clone(), archive })
    }

    /// Whether a file lies in the archive, where a pattern may reach too.
    pub(super) fn holds(&self, entry: &Entry) -> bool {
        self.archive.as_ref().is_some_and(|folder| {
            entry.location.starts_with(folder) || Path::new(&entry.identity).starts_with(absolute(folder))
        })
    }

    /// Leaves any file that has changed since it was read. Returns the marks of those that are gone.
    pub(super) fn retire(&self, progress: &Progress) -> Result<Vec<Mark>> {
        let marks = progress
            .earlier
            .iter()
            .chain(&progress.this_run)
            .map(|(identity, mark)| (identity, Bookmark::parse(mark)));
        let mut finished: BTreeMap<&String, Option<Bookmark>> = marks.collect();
        finished.retain(|_, bookmark| bookmark.as_ref().is_some_and(|bookmark| bookmark.next.is_none()));
        // The only file of a plain path is gone if this is the second attempt.
        let is_gone = !self.files.glob.has_wildcards()
            && !self.files.path.starts_with("s3://")
            && !Path::new(&self.files.path).exists();
        for entry in
            if is_gone { Vec::new() } else { self.files.list()? }.iter().filter(|entry| !self.holds(entry))
        {
            if finished
                .get(&entry.identity)
                .and_then(Option::as_ref)
                .is_some_and(|bookmark| bookmark.version == entry.version)
            {
                let place = self.place_of(&entry.location).map(|place| self.free_place(place)).transpose()?;
                self.files.storage.retire(entry, place.as_deref())?;
            }
        }
        let value = if self.archive.is_some() { "archived" } else { "deleted" };
        Ok(finished.into_keys().map(|identity| Mark { key: identity.clone(), value: value.into() }).collect())
    }

    /// Where a file goes in the archive, if there is one.
    pub(super) fn place_of(&self, location: &str) -> Option<String> {
        let relative = location.strip_prefix(&self.files.glob.folder).unwrap_or(location);
        Some(format!("{}{relative}", self.archive.as_ref()?))
    }

    /// An archived file of the same name is never overwritten.
    fn free_place(&self, place: String) -> Result<String> {
        let is_taken = match place.starts_with("s3://") {
            true => !self.files.storage.list(&Glob::new(&place).map_err(RunError::new)?)?.is_empty(),
            false => Path::new(&place).exists(),
        };
        let (parent, name) = place.rsplit_once('/').unwrap_or_default();
        Ok(if is_taken { format!("{parent}/{}-{name}", uuid::Uuid::new_v4().simple()) } else { place })
    }
}
