//! Presents each member of a zip or tar file as a file of its own, below the container's name.

use std::{collections::HashMap, io::Read, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{FileInfo, Glob, Location, Result, RunError, Storage};
use pipeline_formats::{Container, is_container};
use serde::{Deserialize, Serialize};

use super::lake;

/// A run lists its containers before it reads the first. So that they need not be fetched twice, this many stay open,
/// up to this size, besides the one that is being read.
const MAX_OPEN: (usize, u64) = (64, 1 << 30);

/// What one version of a container holds. Origins store it, so that a later run need not fetch the container.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MemberList {
    version: String,
    /// The setting `members`.
    pattern: String,
    /// The name and the size of each member that it chose.
    members: Vec<(String, u64)>,
}

pub(super) struct Members {
    pattern: String,
    glob: Glob,
    /// By the container's identity.
    lists: Mutex<HashMap<Location, MemberList>>,
    open: Mutex<Vec<(FileInfo, Arc<Container>)>>,
}

/// Each start of `location` that may name a container, with the member's name that would follow it.
pub(super) fn containers_of(location: &Location) -> impl Iterator<Item = (Location, &str)> {
    // The first folder of a URL is its host or its bucket.
    location.folders().skip(location.scheme().is_some().into()).filter_map(|folder| {
        let container = Location::parse(folder.as_str().trim_end_matches('/'));
        is_container(container.file_name()).then_some((container, location.relative_to(&folder)?))
    })
}

impl Members {
    /// A pattern without a `/` matches a name in any folder. The default is what a folder would give.
    pub(super) fn matching(pattern: Option<String>) -> Result<Self> {
        let whole = match &pattern {
            None => "/".into(),
            Some(pattern) if pattern.contains('/') => format!("/{}", pattern.trim_start_matches('/')),
            Some(pattern) => format!("/**/{pattern}"),
        };
        let glob = Glob::new(&Location::parse(whole.to_lowercase()))?;
        Ok(Self {
            pattern: pattern.unwrap_or_default(),
            glob,
            lists: Mutex::default(),
            open: Mutex::default(),
        })
    }

    /// A member that is left out is deleted with its container, so letter case and compression make no difference.
    fn chooses(&self, name: &str) -> bool {
        let name = format!("/{}", name.to_lowercase().replace("../", ""));
        let names = [Some(&*name), name.strip_suffix(".gz"), name.strip_suffix(".zst")];
        names
            .into_iter()
            .flatten()
            .filter_map(|name| name.strip_prefix(self.glob.folder.as_str()))
            .any(|rest| self.glob.matches(rest))
    }

    /// Whether `list` saves opening the container.
    pub(super) fn recall(&self, container: &FileInfo, list: MemberList) -> bool {
        let fits = list.version == container.version && list.pattern == self.pattern;
        if fits {
            self.lists.lock().insert(container.identity.clone(), list);
        }
        fits
    }

    pub(super) fn list(&self, storage: &dyn Storage, container: &FileInfo) -> Result<MemberList> {
        if let Some(list) =
            self.lists.lock().get(&container.identity).filter(|list| list.version == container.version)
        {
            return Ok(list.clone());
        }
        let (opened, location, mut members) =
            (self.container(storage, container)?, &container.location, Vec::new());
        lake::refuse_packed_table(location, opened.members.iter().map(|member| member.name.as_str()))?;
        for member in &opened.members {
            if !self.chooses(&member.name) {
                continue;
            }
            if let Some(obstacle) =
                member.obstacle.or(is_container(&member.name).then_some("is a zip or tar file itself"))
            {
                return Err(RunError::new(format!("{location}/{} {obstacle}", member.name))
                    .advise("pack the files anew, as ordinary ones; or leave this one out with `members`, such as \"*.csv\""));
            }
            members.push((member.name.clone(), member.size));
        }
        if members.is_empty() {
            let cause = if opened.members.is_empty() { "no file" } else { "no file that `members` matches" };
            return Err(RunError::new(format!("{location} holds {cause}"))
                .advise("check `members`; or take the file away"));
        }
        let list = MemberList { version: container.version.clone(), pattern: self.pattern.clone(), members };
        self.lists.lock().insert(container.identity.clone(), list.clone());
        Ok(list)
    }

    /// Each member has the container's version and time.
    pub(super) fn of(&self, storage: &dyn Storage, container: &FileInfo) -> Result<Vec<FileInfo>> {
        let shared = Arc::new(container.clone());
        let describe = |(name, size): (String, u64)| {
            let [location, identity] =
                [&container.location, &container.identity].map(|start| start.join(&format!("/{name}")));
            let file = FileInfo::new(location, container.version.clone(), size, container.modified);
            FileInfo { identity, container: Some(shared.clone()), ..file }
        };
        Ok(self.list(storage, container)?.members.into_iter().map(describe).collect())
    }

    pub(super) fn read(
        &self,
        storage: &dyn Storage,
        container: &FileInfo,
        member: &FileInfo,
    ) -> Result<Box<dyn Read + Send>> {
        let name = member.location.relative_to(&container.location.as_folder()).unwrap_or_default();
        self.container(storage, container)?.read(name)
    }

    fn container(&self, storage: &dyn Storage, file: &FileInfo) -> Result<Arc<Container>> {
        let mut open = self.open.lock();
        let known =
            open.iter().find(|(known, _)| known.identity == file.identity && known.version == file.version);
        if let Some((_, container)) = known {
            return Ok(container.clone());
        }
        if open.len() > MAX_OPEN.0
            || open.iter().map(|(_, container)| container.size).sum::<u64>() > MAX_OPEN.1
        {
            open.pop();
        }
        let container = Arc::new(Container::open(storage.open_seekable(file)?, file)?);
        open.push((file.clone(), container.clone()));
        Ok(container)
    }
}
