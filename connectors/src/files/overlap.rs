//! Refuses a pipeline whose next run would take this run's output for input.

use std::{path::Path, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Builder, Glob};
use pipeline_storage::{STANDARD, absolute, is_s3};

use super::Files;

/// Stands for the label of a commit, in the names of the files that a run will write.
pub(super) const SOME_LABEL: &str = "20000101T000000-000001-00000000";

/// The paths of the file stages that have been built so far. Each new stage is checked against them.
#[derive(Default)]
struct Paths {
    inputs: Vec<Arc<Files>>,
    /// Each writer as a message names it, with the name of a file that it would write.
    outputs: Vec<(String, String)>,
}

fn shared(builder: &mut Builder<'_>) -> Arc<Mutex<Paths>> {
    builder.shared("paths of files", Mutex::default)
}

pub(super) fn add_input(files: &Arc<Files>, builder: &mut Builder<'_>) {
    if let Some(path) = builder.error_path() {
        if absolute(&path) == absolute(&files.path) && !path.ends_with('/') {
            builder.complain(&["path"], "`errors` would replace this input; give `errors` another path");
        }
        let example = if path.ends_with('/') { format!("{path}rejected-{SOME_LABEL}.jsonl") } else { path };
        check(files, "`errors`", &example, builder);
    }
    let paths = shared(builder);
    let mut paths = paths.lock();
    paths.outputs.iter().for_each(|(writer, example)| check(files, writer, example, builder));
    paths.inputs.push(files.clone());
}

/// `example` is the name of a file that the stage would write.
pub(super) fn add_output(example: String, builder: &mut Builder<'_>) {
    let (writer, paths) = (format!("`{}`", builder.stage_name()), shared(builder));
    let mut paths = paths.lock();
    paths.inputs.iter().for_each(|files| check(files, &writer, &example, builder));
    paths.outputs.push((writer, example));
}

fn check(files: &Files, writer: &str, example: &str, builder: &mut Builder<'_>) {
    // A plain path that names no file may turn out to be a folder. One that does may be rewritten in place.
    let is_read = match files.glob.has_wildcards() {
        _ if files.path == STANDARD || example == STANDARD => false,
        true => matches(&files.glob, example),
        false => Glob::new(&format!("{}/", files.path)).is_ok_and(|folder| matches(&folder, example)),
    };
    if is_read {
        let message = format!(
            "what {writer} writes would be read as input by the next run, since {} matches it; write to another \
             folder, or narrow the origin's `path`",
            files.path
        );
        builder.complain(&["path"], message);
    }
}

fn matches(glob: &Glob, location: &str) -> bool {
    if is_s3(&glob.folder) || is_s3(location) {
        return is_s3(&glob.folder)
            && location.strip_prefix(&glob.folder).is_some_and(|rest| glob.matches(rest));
    }
    let folder = absolute(Path::new(&glob.folder).join("."));
    absolute(location).strip_prefix(folder).is_ok_and(|rest| glob.matches(&rest.to_string_lossy()))
}
