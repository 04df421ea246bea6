//! The folder that the console was given. Every pipeline file is read and written through it.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use axum::http::StatusCode;
use pipeline_api::RunError;
use serde_json::{Value as Json, json};
use walkdir::{DirEntry, WalkDir};

use super::{
    problem::{Answer, Refusal},
    source::{Kind, Source},
};

/// A larger JSON file is data.
const MOST_BYTES: u64 = 1 << 20;
const MOST_DEPTH: usize = 6;

pub struct Folder {
    /// With no symlink in it.
    root: PathBuf,
    /// The file that the command line names.
    pub(super) first: Option<String>,
    /// No other is served. A job's pipelines are.
    is_alone: bool,
}

impl Folder {
    pub fn new(path: &Path) -> Result<Self, String> {
        let unreadable = |error| RunError::io("open", path)(error).message;
        if fs::metadata(path).map_err(unreadable)?.is_dir() {
            let root = path.canonicalize().map_err(unreadable)?;
            return Ok(Self { root, first: None, is_alone: false });
        }
        let folder = Self::new(Path::new(".").join(path).parent().unwrap_or(Path::new(".")))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let source = folder.read(&name).map_err(|_| {
            format!(
                "{} is not a pipeline or a job; name a .json file that has `stages` or `steps` and is no link \
                 out of its folder, or name a folder",
                path.display()
            )
        })?;
        Ok(Self { first: Some(name), is_alone: source.kind == Kind::Pipeline, ..folder })
    }

    /// As `pipeline run` would be given it.
    pub(super) fn path_of(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The real file, if it has this extension and lies in the folder once links and `..` are followed.
    pub(super) fn confine(&self, path: &Path, extension: &str) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        (real.starts_with(&self.root) && real.is_file() && real.extension()? == extension).then_some(real)
    }

    fn locate(&self, name: &str) -> Answer<PathBuf> {
        let is_served = !self.is_alone || self.first.as_deref() == Some(name);
        let is_fit = |real: &PathBuf| {
            !real.to_string_lossy().ends_with(".test.json")
                && real.metadata().is_ok_and(|found| found.len() <= MOST_BYTES)
        };
        self.confine(&self.path_of(name), "json").filter(|real| is_served && is_fit(real)).ok_or_else(missing)
    }

    pub(super) fn read(&self, name: &str) -> Answer<Source> {
        let text = fs::read_to_string(self.locate(name)?).map_err(RunError::io("read", name))?;
        Source::parse(text).ok_or_else(missing)
    }

    /// By way of a rename, so that nothing ever reads half of it.
    pub(super) fn replace(&self, name: &str, text: &str) -> Answer<()> {
        let path = self.locate(name)?;
        let write = || {
            let permissions = path.metadata()?.permissions();
            if permissions.readonly() {
                return Err(io::Error::other("it is read-only"));
            }
            let mut staged = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&self.root))?;
            staged.write_all(text.as_bytes())?;
            staged.as_file().set_permissions(permissions)?;
            staged.as_file().sync_all()?;
            Ok(staged.persist(&path).map(drop)?)
        };
        Ok(write().map_err(RunError::io("save", name))?)
    }

    /// The pipelines and the jobs, by name.
    pub(super) fn list(&self) -> Vec<Json> {
        let is_wanted = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules" || name == "target")
        };
        let walk = WalkDir::new(&self.root).max_depth(if self.is_alone { 1 } else { MOST_DEPTH });
        let describe = |entry: DirEntry| {
            let name = entry.path().strip_prefix(&self.root).ok()?.to_str()?;
            Some(json!({"name": name, "kind": self.read(name).ok()?.kind}))
        };
        walk.sort_by_file_name().into_iter().filter_entry(is_wanted).flatten().filter_map(describe).collect()
    }
}

/// The same whatever the cause, so that it tells nothing of files elsewhere.
fn missing() -> Refusal {
    Refusal(StatusCode::NOT_FOUND, "the console's folder has no such pipeline".into())
}
