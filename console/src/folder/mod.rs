//! The folder that the console was given. Every pipeline file is read and written through it.

mod saved_file;

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use axum::http::StatusCode;
use pipeline_api::RunError;
use serde_json::{Value as Json, json};
use walkdir::{DirEntry, WalkDir};

pub(crate) use self::saved_file::{FileKind, SavedFile};
use crate::error::{ApiError, ApiResult};

/// A larger JSON file is taken to be data, not a pipeline.
const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_DEPTH: usize = 6;

pub struct Folder {
    /// The canonical path, with no symlink in it.
    root: PathBuf,
    /// The file that the command line names.
    pub(crate) first: Option<String>,
    /// Set if the command line names a pipeline file. If it names a job, the job's whole folder is served.
    serves_one_file: bool,
}

impl Folder {
    pub fn new(path: &Path) -> Result<Self, String> {
        let unreadable = |error| RunError::io("open", path)(error).message;
        if fs::metadata(path).map_err(unreadable)?.is_dir() {
            let root = path.canonicalize().map_err(unreadable)?;
            return Ok(Self { root, first: None, serves_one_file: false });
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
        Ok(Self { first: Some(name), serves_one_file: source.kind == FileKind::Pipeline, ..folder })
    }

    /// The file's path as `pipeline run` would be given it, with symlinks left unresolved.
    pub(crate) fn path_of(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// The real file, if it has this extension and lies in the folder once links and `..` are followed.
    pub(crate) fn confine(&self, path: &Path, extension: &str) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        (real.starts_with(&self.root) && real.is_file() && real.extension()? == extension).then_some(real)
    }

    fn locate(&self, name: &str) -> ApiResult<PathBuf> {
        let is_served = !self.serves_one_file || self.first.as_deref() == Some(name);
        let is_fit = |real: &PathBuf| {
            !real.to_string_lossy().ends_with(".test.json")
                && real.metadata().is_ok_and(|found| found.len() <= MAX_FILE_BYTES)
        };
        self.confine(&self.path_of(name), "json").filter(|real| is_served && is_fit(real)).ok_or_else(missing)
    }

    pub(crate) fn read(&self, name: &str) -> ApiResult<SavedFile> {
        let text = fs::read_to_string(self.locate(name)?).map_err(RunError::io("read", name))?;
        SavedFile::parse(text).ok_or_else(missing)
    }

    /// Writes a temporary file and renames it, so that nothing ever reads half a file.
    pub(crate) fn replace(&self, name: &str, text: &str) -> ApiResult<()> {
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
    pub(crate) fn list(&self) -> Vec<Json> {
        let is_wanted = |entry: &DirEntry| {
            let name = entry.file_name().to_string_lossy();
            entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules" || name == "target")
        };
        let walk = WalkDir::new(&self.root).max_depth(if self.serves_one_file { 1 } else { MAX_DEPTH });
        let describe = |entry: DirEntry| {
            let name = entry.path().strip_prefix(&self.root).ok()?.to_str()?;
            Some(json!({"name": name, "kind": self.read(name).ok()?.kind}))
        };
        walk.sort_by_file_name().into_iter().filter_entry(is_wanted).flatten().filter_map(describe).collect()
    }
}

/// The error is the same whatever the cause, so that it tells nothing of files outside the folder.
fn missing() -> ApiError {
    ApiError(StatusCode::NOT_FOUND, "the console's folder has no such pipeline".into())
}
