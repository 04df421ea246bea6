//! The names by which a table knows its source files.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Component, Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use pipeline_api::{Batch, Builder, Location, Source};
use serde::{Deserialize, Serialize};

/// The most that a destination has had from a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileInput {
    /// The file has no records.
    Empty,
    /// None of its records has reached the destination.
    Filtered,
    Records,
    /// The run has read only the records that were added at its end.
    Appended,
}

/// The files that a run has read, by their [names](FileNames).
pub type FilesRead = BTreeMap<String, FileInput>;

impl FileInput {
    pub fn note(self, name: String, files: &mut FilesRead) {
        let known = files.entry(name).or_insert(self);
        *known = self.max(*known);
    }
}

/// What a pipeline's origins know of their files, and no batch shows. An origin adds a notice before the checkpoint that
/// covers it.
#[derive(Default)]
pub struct FileNotices(Mutex<Vec<(Source, FileInput)>>);

impl FileNotices {
    /// The list that all the pipeline's stages share.
    pub fn shared(builder: &mut Builder<'_>) -> Arc<Self> {
        builder.shared("", Self::default)
    }

    /// The file was read whole, and gave neither a record nor a header.
    pub fn found_empty(&self, source: &Source) {
        self.lock().push((source.clone(), FileInput::Empty));
    }

    /// The reading starts after the file's top, because this run or an earlier one has read that.
    pub fn starts_midway(&self, source: &Source) {
        self.lock().push((source.clone(), FileInput::Appended));
    }

    /// All but the first `known` notices, each with its file.
    pub fn after(&self, known: usize) -> Vec<(Source, FileInput)> {
        self.lock().iter().skip(known).cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Source, FileInput)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Names files so that a name outlasts a move of the project's folder. Tables store the names, so the rules must be the
/// same in every release.
#[derive(Clone, Default)]
pub struct FileNames {
    /// The folder of the pipeline file, as `pipeline:dir()` spells it.
    folder: PathBuf,
    working_directory: PathBuf,
}

/// The path without any `.`, and without any `..` that follows a name.
fn tidy(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.iter().collect()
}

impl FileNames {
    pub fn new(pipeline_folder: &Path) -> Self {
        Self {
            folder: pipeline_folder.into(),
            working_directory: std::env::current_dir().unwrap_or_default(),
        }
    }

    /// A local file's path from the pipeline's folder if it lies below that, or is spelt from there. Any other path is
    /// taken from the working directory if it is relative, or lies below that as the pipeline does.
    pub fn of_location(&self, location: &str) -> String {
        if Location::parse(location).scheme().is_some() {
            return location.to_owned();
        }
        let Self { folder, working_directory } = self;
        let (given, home) = (Path::new(location), tidy(&working_directory.join(folder)));
        let whole = tidy(&working_directory.join(given));
        let is_project = home.starts_with(working_directory) && working_directory.parent().is_some();
        let name = (whole.strip_prefix(&home).ok().filter(|_| home.parent().is_some()))
            .or_else(|| given.strip_prefix(folder).ok().filter(|_| folder.parent().is_some()))
            .or_else(|| whole.strip_prefix(working_directory).ok().filter(|_| is_project));
        tidy(name.unwrap_or(given)).to_string_lossy().into_owned()
    }

    /// `None` for a source that is not a file with a name, such as a table or standard input.
    pub fn of(&self, source: &Source) -> Option<String> {
        (source.is_file && source.name != "-")
            .then(|| source.slice.clone().unwrap_or_else(|| self.of_location(&source.name)))
    }

    /// The file of each record, as a list of names and each record's index in it. `None` if some record has no file.
    pub fn of_records(&self, batch: &Batch) -> Option<(Vec<String>, Vec<usize>)> {
        if !batch.has_origins() && !batch.is_empty() {
            return Some((vec![self.of(&batch.source)?], vec![0; batch.len()]));
        }
        let (mut names, mut known) = (Vec::new(), HashMap::new());
        let index = |row| {
            let source = batch.origin_of(row).0;
            let index = *known.entry(Arc::as_ptr(source)).or_insert(names.len());
            if index == names.len() {
                names.push(self.of(source)?);
            }
            Some(index)
        };
        let indexes = (0..batch.len()).map(index).collect::<Option<_>>()?;
        Some((names, indexes))
    }

    /// Notes the files that a batch's source stands for, which need not have a record in it.
    pub fn note_source(&self, source: &Arc<Source>, files: &mut FilesRead) {
        for source in source.parts.iter().chain([source]) {
            let input = if source.has_no_records { FileInput::Empty } else { FileInput::Filtered };
            self.of(source).into_iter().for_each(|name| input.note(name, files));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_does_not_depend_on_where_the_project_is() {
        for (folder, working_directory, location, expected) in [
            ("/p", "/p", "./in/a.csv", "in/a.csv"),
            ("/p", "/elsewhere", "/p/in/a.csv", "in/a.csv"),
            ("/p", "/", "p/in/a.csv", "in/a.csv"),
            ("/p/jobs", "/home", "/p/jobs/../in/a.csv", "../in/a.csv"),
            ("/p/jobs", "/p", "in/a.csv", "in/a.csv"),
            ("/p/jobs", "/p", "/p/in/a.csv", "in/a.csv"),
            ("/p", "/", "/data/a.csv", "/data/a.csv"),
            ("/p", "/p", "s3://bucket/in/a.csv", "s3://bucket/in/a.csv"),
        ] {
            let names = FileNames { folder: folder.into(), working_directory: working_directory.into() };
            assert_eq!(names.of_location(location), expected, "{location} from {working_directory}");
        }
    }
}
