//! Refuses a pipeline whose next run would take this run's output for input.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::{Builder, Glob, Location, Storage};

use super::input::InputFiles;

/// Stands for the label of a commit, in the names of the files that a run will write.
pub(super) const EXAMPLE_LABEL: &str = "20000101T000000-000001-00000000";

/// The paths of the file stages that have been built so far. Each new stage is checked against them.
#[derive(Default)]
struct Paths {
    inputs: Vec<Arc<InputFiles>>,
    /// Each writer as a message names it, with a file that it would write.
    outputs: Vec<(String, Location)>,
}

fn shared_paths(builder: &mut Builder<'_>) -> Arc<Mutex<Paths>> {
    builder.shared("paths of files", Mutex::default)
}

pub(super) fn add_input(input: &Arc<InputFiles>, builder: &mut Builder<'_>) {
    if let Some(errors) = builder.error_path().map(Location::parse) {
        check_error_output(input, &errors, builder);
    }
    let paths = shared_paths(builder);
    let mut paths = paths.lock();
    for (writer, example) in &paths.outputs {
        check(input, writer, example, builder);
    }
    paths.inputs.push(input.clone());
}

/// `example` is a file that the stage would write.
pub(super) fn add_output(example: Location, builder: &mut Builder<'_>) {
    let writer = format!("`{}`", builder.stage_name());
    let paths = shared_paths(builder);
    let mut paths = paths.lock();
    for input in &paths.inputs {
        check(input, &writer, &example, builder);
    }
    paths.outputs.push((writer, example));
}

/// For a stage that copies whole files to `location`, under the names that they had.
pub(super) fn add_copies(location: Location, builder: &mut Builder<'_>) {
    let inputs = shared_paths(builder).lock().inputs.clone();
    let names =
        inputs.iter().map(|input| input.relative(&input.path).replace("**/", "").replace(['*', '?'], "x"));
    for name in names.filter(|_| location.ends_in_slash()).collect::<Vec<_>>() {
        add_output(location.join(if name.is_empty() { "x" } else { &name }), builder);
    }
    if !location.ends_in_slash() {
        add_output(location, builder);
    }
}

fn check_error_output(input: &InputFiles, errors: &Location, builder: &mut Builder<'_>) {
    if errors.ends_in_slash() {
        return check(input, "`errors`", &errors.join(&format!("rejected-{EXAMPLE_LABEL}.jsonl")), builder);
    }
    let storage = &input.storage;
    if storage.contains(errors) && storage.identity(errors) == storage.identity(&input.path) {
        builder.report_error(&["path"], "`errors` would replace this input; give `errors` another path");
    }
    check(input, "`errors`", errors, builder);
}

fn check(input: &InputFiles, writer: &str, example: &Location, builder: &mut Builder<'_>) {
    if would_read(&*input.storage, &input.glob, example) {
        let message = format!(
            "what {writer} writes would be read as input by the next run, since {} matches it; write to another \
             folder, or narrow the origin's `path`",
            input.path
        );
        builder.report_error(&["path"], message);
    }
}

fn would_read(storage: &dyn Storage, glob: &Glob, output: &Location) -> bool {
    if storage.properties().is_stream || !storage.contains(output) {
        return false;
    }
    let output = storage.identity(output);
    let matches = |glob: &Glob| {
        output.relative_to(&storage.folder_identity(&glob.folder)).is_some_and(|rest| glob.matches(rest))
    };
    if glob.has_wildcards() {
        return matches(glob);
    }
    // A plain path may turn out to be a folder. If it is a file, that file may be rewritten in place.
    Glob::new(&glob.start().as_folder()).is_ok_and(|folder| matches(&folder))
}

#[cfg(test)]
mod tests {
    use pipeline_api::Network;

    use super::*;

    #[test]
    fn output_is_read_only_where_the_path_matches_it_in_the_same_storage() {
        for (input, output, expected) in [
            ("*.csv", "./out.csv", true),
            ("in/*.csv", "other/../in/out.csv", true),
            ("in/*.csv", "in2/out.csv", false),
            ("in", "in/out.csv", true),
            ("in.csv", "in.csv", false),
            ("**", "other://bucket/out.csv", false),
            ("*", "-", false),
            ("-", "-", false),
        ] {
            let storage = pipeline_storage::for_location(input, &Network::default()).unwrap();
            let glob = Glob::new(&Location::parse(input)).unwrap();
            assert_eq!(
                would_read(&*storage, &glob, &Location::parse(output)),
                expected,
                "{input} and {output}"
            );
        }
    }
}
