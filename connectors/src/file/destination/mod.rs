//! `file_destination`: writes one file, or part files in a folder. Each is staged, and appears whole or not at all.

mod keeper;
mod shared_file;
mod stage;
mod staged;
mod target;
mod whole;

use std::sync::Arc;

use pipeline_api::{
    Builder, Location, OneOrMany, Role, Stage, StageSettings,
    format::{Compression, FormatProperties, SettingFaults},
};
use pipeline_formats::{FormatId, WriteSettings, compression_of};
use schemars::JsonSchema;
use serde::Deserialize;

use self::{
    shared_file::SharedFile,
    stage::{FileDestination, FileMode, FileOutput},
    target::FileTarget,
    whole::WholeFileDestination,
};
use super::{overlap, partitions::Partitioner};

/// Writes records to a file or a folder in any [place](places.md), or to standard output.
#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct FileDestinationSettings {
    /// One file, which is replaced when the run succeeds; or a folder, ending in `/`, which gains part files
    /// as the run goes. `-` is standard output.
    path: String,
    /// The default goes by the file's extension, and is otherwise `csv`.
    format: Option<FormatId>,
    /// The default goes by a file's `.gz` or `.zst`; it is otherwise `none`, or Snappy for Parquet and deflate for Avro.
    compression: Option<Compression>,
    /// For a folder: starts a new part rather than pass this size, counted before compression.
    #[schemars(range(min = 1))]
    max_file_bytes: Option<u64>,
    /// For a folder: fields whose values name subfolders, as in `region=EU/`.
    #[serde(default)]
    partition_by: OneOrMany<String>,
    /// For a folder: keeps the pipeline's progress in a hidden subfolder, so that a run with no state folder goes on
    /// from there. The default is true. That takes the rights to list, read and delete.
    ledger: Option<bool>,
    /// For whole files in a folder: replaces a file that has the same name and other content. By default that stops the run.
    #[serde(default)]
    overwrite: bool,
    #[serde(flatten)]
    writing: WriteSettings,
}

impl StageSettings for FileDestinationSettings {
    const TYPE: &'static str = "file_destination";
    const ROLE: Role = Role::Destination;

    fn build(mut self, builder: &mut Builder<'_>) -> Option<Stage> {
        let storage =
            builder.check(&["path"], pipeline_storage::for_location(&self.path, &builder.network()))?;
        let location = Location::parse(&self.path);
        builder.check(&["path"], storage.check_writable())?;
        // A password may change while a run is interrupted.
        builder.depends_on("path", &serde_json::json!(location.as_str()).to_string());
        let is_folder = location.ends_in_slash();
        let is_stream = storage.properties().is_stream;
        if !is_folder && storage.is_folder(&location) {
            return builder.error(&["path"], "`path` is a folder; end it with `/` to write part files there");
        }
        let implied =
            if is_folder || is_stream { Some(FormatId::default()) } else { FormatId::of_file(&self.path) };
        let Some(format) = self.format.or(implied) else {
            return builder.error(
                &["path"],
                format!("the extension doesn't tell the format; set `format` to one of {}; or end `path` with `/` for a folder", FormatId::names()),
            );
        };
        let stage = builder.stage_name().to_owned();
        builder.may_change("overwrite");
        if format.properties().is_whole_file {
            if self.compression.is_some()
                || self.max_file_bytes.is_some()
                || !self.partition_by.items().is_empty()
            {
                builder.report_error(&["format"], "a whole file is copied as it is, so `compression`, `max_file_bytes` and `partition_by` do not apply");
            }
            overlap::add_copies(location.clone(), builder);
            let target = FileTarget {
                location,
                storage,
                extension: None,
                keeps_progress: false,
                releases_input: false,
            };
            return Some(Stage::Destination(Box::new(WholeFileDestination::new(
                stage,
                target,
                self.overwrite,
            ))));
        } else if self.overwrite {
            builder.report_error(&["overwrite"], "`overwrite` is for the format `whole`");
        }
        let FormatProperties { extensions, unwritten_extensions, .. } = format.properties();
        let is_named = |extension| self.path.to_lowercase().ends_with(&format!(".{extension}"));
        if extensions.iter().rev().take(*unwritten_extensions).any(is_named) {
            return builder
                .error(&["path"], format!("such a file cannot be written; name it .{}", extensions[0]));
        }
        let mut faults = SettingFaults::default();
        self.writing.read_files(builder);
        let format = self.writing.build(format, self.compression.or(compression_of(&self.path)), &mut faults);
        faults.report(builder);
        let format = Arc::new(builder.check(&["path"], format)?);
        if !is_folder && (self.max_file_bytes.is_some() || !self.partition_by.items().is_empty()) {
            builder.report_error(
                &["path"],
                "`max_file_bytes` and `partition_by` need a folder; end `path` with `/`, or for sheets use `sheet_by`",
            );
        }
        let mode = if is_folder {
            FileMode::Parts
        } else if is_stream && format.is_streamable() {
            FileMode::Stream
        } else {
            FileMode::Single
        };
        let shared =
            if is_folder { None } else { SharedFile::join(&storage.identity(&location), &format, builder) };
        builder.may_change("ledger");
        let keeps_progress = is_folder && self.ledger.unwrap_or(true);
        let target = FileTarget {
            location,
            storage,
            extension: Some(format.extension()),
            keeps_progress,
            releases_input: false,
        };
        let partitioner = Partitioner::build(self.partition_by.items(), builder);
        let example = target.location_of(&partitioner.example_subfolder(), overlap::EXAMPLE_LABEL, 0, &stage);
        overlap::add_output(example, builder);
        let max_file_bytes = self.max_file_bytes.unwrap_or(u64::MAX);
        let output = FileOutput { stage, target, mode, format, shared, partitioner, max_file_bytes };
        Some(Stage::Destination(Box::new(FileDestination::new(output))))
    }
}
