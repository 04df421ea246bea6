//! A set of files, and how to read each. `file_origin` and a lookup's `file` share this.

use std::sync::Arc;

use pipeline_api::{
    Builder, FileInfo, Glob, Listing, Location, Result, RunError, Source, Storage,
    format::{BatchReader, Payload, SettingFaults},
    selects_input,
};
use pipeline_formats::{Decoders, FormatId, ReadSettings};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{lake, partitions};
use crate::concealment::Concealment;

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct InputSettings {
    /// A file, a folder, or a pattern with `*`, `?` and `**`; local, or `s3://bucket/...`; or `-` for standard input.
    #[schemars(transform = selects_input)]
    path: String,
    /// The default goes by settings such as `copybook` or `pattern`, or else by each file's extension. It is `csv` for standard input.
    format: Option<FormatId>,
    #[serde(flatten)]
    reading: ReadSettings,
}

impl InputSettings {
    /// The default settings for `path`.
    pub(crate) fn at(path: String) -> Self {
        Self { path, ..Self::default() }
    }

    /// `is_sensitive` says that the text of a bad record may hold a sensitive value.
    pub(crate) fn build(mut self, is_sensitive: bool, builder: &mut Builder<'_>) -> Option<InputFiles> {
        ReadSettings::may_change().for_each(|setting| builder.may_change(setting));
        let mut faults = SettingFaults::default();
        self.format = self.format.or(self.reading.implied_format());
        self.reading.read_files(builder);
        let decoders = self.reading.build(&mut faults);
        faults.report(builder);
        if let Some(Err(error)) = self.format.map(|format| decoders.check(format)) {
            builder.report_error(&["format"], error);
        }
        // `${INPUT}/*.csv` has two slashes when INPUT ends in one.
        let path = Location::parse(self.path.replace("//*", "/*"));
        let storage =
            builder.check(&["path"], pipeline_storage::for_location(path.as_str(), &builder.network()))?;
        let path = if storage.is_folder(&path) { path.as_folder() } else { path };
        // A stream has no extension to go by.
        let format = self.format.or(storage.properties().is_stream.then(FormatId::default));
        let glob = builder.check(&["path"], Glob::new(&path))?;
        Some(InputFiles {
            path,
            storage,
            glob,
            format,
            decoders,
            is_sensitive,
            concealment: Concealment::Needless,
        })
    }
}

pub(crate) struct InputFiles {
    pub path: Location,
    pub storage: Arc<dyn Storage>,
    pub glob: Glob,
    /// `None` goes by each file's extension.
    format: Option<FormatId>,
    decoders: Decoders,
    is_sensitive: bool,
    pub concealment: Concealment,
}

impl InputFiles {
    pub(super) fn concealing(self, concealment: Concealment) -> Self {
        Self { concealment, ..self }
    }

    /// Takes the last line of each file for a trailer, and not for a record.
    pub(super) fn with_trailer(mut self, has_trailer: bool) -> Self {
        self.decoders.has_trailer = has_trailer;
        self
    }

    /// The start of the identity of every file that `path` can match.
    pub(super) fn folder_identity(&self) -> Location {
        let is_working_directory = self.glob.folder.as_str().is_empty();
        self.storage.folder_identity(&self.glob.folder.join(if is_working_directory { "." } else { "" }))
    }

    pub(super) fn listing(&self) -> Listing {
        match self.path.scheme() {
            None => Listing::Local {
                folder: self.folder_identity().as_str().into(),
                is_deep: self.glob.depth > 1,
            },
            Some(_) => Listing::Remote,
        }
    }

    /// The part of a file's location below the fixed start of `path`. For a file that lies elsewhere it is the name.
    pub(super) fn relative<'a>(&self, location: &'a Location) -> &'a str {
        location.relative_to(&self.glob.folder).unwrap_or(location.name())
    }

    /// Whether the input is one stream that cannot be read again, like standard input.
    pub(super) fn is_stream(&self) -> bool {
        self.storage.properties().is_stream
    }

    pub(super) fn list(&self) -> Result<Vec<FileInfo>> {
        Ok(self.concealment.of_versions(self.storage.list_file_or_folder(&self.glob)?))
    }

    /// Lists other files of the same storage, with versions like those of [`Self::list`].
    pub(super) fn list_if_present(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        Ok(self.concealment.of_versions(self.storage.list_if_present(glob)?))
    }

    pub(super) fn no_match(&self) -> RunError {
        RunError::new(format!("no file matches {}", self.path))
            .advise("check the path; a relative one starts at the working directory")
    }

    /// Lists the files, and fails if there are none or if they are not [readable](Self::check_readable).
    pub(crate) fn list_required(&self) -> Result<Vec<FileInfo>> {
        let files = self.list()?;
        if files.is_empty() {
            return Err(self.no_match());
        }
        self.check_readable(files.iter())?;
        Ok(files)
    }

    /// Fails for files that cannot be read rightly, as far as that shows without opening them.
    pub(super) fn check_readable<'a>(
        &self,
        mut files: impl Iterator<Item = &'a FileInfo> + Clone,
    ) -> Result<()> {
        // One file that is named in full is read wherever it lies.
        let may_be_in_table = |file: &&FileInfo| {
            file.location != self.path
                && self.format_of(file).is_ok_and(|format| format.properties().may_be_in_lake_table)
        };
        lake::refuse_tables(&*self.storage, files.clone().filter(may_be_in_table))?;
        files.try_for_each(|file| self.decoders.check(self.format_of(file)?))
    }

    /// The format in which a file of this name is read, if the settings or the name tell.
    pub(super) fn format_of_name(&self, name: &str) -> Option<FormatId> {
        self.format.or_else(|| FormatId::of_file(name))
    }

    fn format_of(&self, file: &FileInfo) -> Result<FormatId> {
        self.format_of_name(file.location.as_str()).ok_or_else(|| {
            RunError::new(format!("the extension of {} doesn't tell its format", file.location)).advise(
                format!(
                    "set `format` to one of {}; or narrow `path` with a pattern such as *.csv",
                    FormatId::names()
                ),
            )
        })
    }

    /// Whether the file's first line is taken for a header although no setting says that it is one.
    pub(super) fn assumes_header(&self, file: &FileInfo) -> bool {
        self.format_of(file).is_ok_and(|format| self.decoders.assumes_header(format))
    }

    pub(crate) fn open(&self, file: &FileInfo) -> Result<Box<dyn BatchReader>> {
        self.open_as(file, source_of(&file.location, &file.version))
    }

    /// `source` is what the records will say that they were read from. Its name gives their partition fields.
    pub(super) fn open_as(&self, file: &FileInfo, source: Source) -> Result<Box<dyn BatchReader>> {
        tracing::debug!("reading {}", file.location);
        let format = self.format_of(file)?;
        let payload = if format.properties().needs_seekable_input {
            Payload::File(self.storage.open_seekable(file)?)
        } else {
            Payload::Stream(self.storage.open(file)?)
        };
        let name = Location::parse(&source.name);
        let reader = self.decoders.open(format, payload, source, self.is_sensitive)?;
        let folder = if self.glob.has_wildcards() { &self.glob.folder } else { &self.path };
        partitions::with_folder_fields(reader, name.relative_to(folder).unwrap_or_default())
    }
}

/// What the records of this version of a file say that they were read from.
pub(super) fn source_of(location: &Location, version: &str) -> Source {
    Source { version: version.into(), ..Source::file(location.as_str()) }
}
