//! A set of files, and how to read each. `file_origin` and a lookup's `file` share this.

use std::{io::Read, sync::Arc, time::Duration};

use percent_encoding::percent_decode_str;
use pipeline_api::{
    Batch, Builder, ErrorKind, FileInfo, Glob, Interval, Listing, Location, Result, RunError, Source,
    Storage,
    format::{BatchReader, Payload, SettingFaults, Typing, WholeFile},
    selects_input, temporary_copy,
};
use pipeline_data::{ColumnBuilder, Type, Value};
use pipeline_formats::{Decoders, FormatId, ReadSettings, is_container};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    lake,
    members::{Members, containers_of},
    partitions,
    settling::{Settling, still_uploading},
};
use crate::concealment::Concealment;

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct InputSettings {
    /// A file, a folder, or a pattern with `*`, `?` and `**`, in any [place](places.md); or `-` for standard input.
    #[schemars(transform = selects_input)]
    path: String,
    /// The default goes by settings such as `copybook` or `pattern`, or else by each file's extension. It is `csv` for standard input.
    format: Option<FormatId>,
    /// In a zip or tar file, the members to read, such as `*.csv`. The default is all of them.
    members: Option<String>,
    /// How long a new file must stay unchanged to count as complete, or `0s`. The default is 10 s for SFTP, FTP and `abfss://`.
    settle: Option<Interval>,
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
        builder.may_change("settle");
        let mut faults = SettingFaults::default();
        self.format = self.format.or(self.reading.implied_format());
        self.reading.read_files(builder);
        let decoders = self.reading.build(&mut faults);
        faults.report(builder);
        if let Some(Err(error)) = self.format.map(|format| decoders.check(format)) {
            builder.report_error(&["format"], error);
        }
        // `${INPUT}/*.csv` has two slashes when INPUT ends in one.
        let given = self.path.replace("//*", "/*");
        let storage = builder.check(&["path"], pipeline_storage::for_location(&given, &builder.network()))?;
        let path = Location::parse(&given);
        // A password may change while a run is interrupted.
        if path.as_str() != given {
            builder.depends_on("path", path.as_str());
        }
        let path = if storage.is_folder(&path) && !path.is_web() { path.as_folder() } else { path };
        // A stream has no extension to go by.
        let format = self.format.or(storage.properties().is_stream.then(FormatId::default));
        let glob = builder.check(&["path"], Glob::new(&path))?;
        if self.members.is_some() && format.is_some_and(|format| format.properties().is_whole_file) {
            builder.report_error(&["members"], "a whole file is not unpacked, so `members` does not apply");
        }
        let time = match self.settle {
            Some(time) => builder.check(&["settle"], time.duration_or_zero())?,
            None => storage.properties().settling_time,
        };
        let time = if storage.properties().is_stream { Duration::ZERO } else { time };
        Some(InputFiles {
            members: builder.check(&["members"], Members::matching(self.members))?,
            settling: Settling { time, stop: builder.network().stop },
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
    pub(super) members: Members,
    pub(super) settling: Settling,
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

    /// Whether files are moved untouched, and not read as records.
    pub(super) fn is_whole(&self) -> bool {
        self.format.is_some_and(|format| format.properties().is_whole_file)
    }

    pub(super) fn is_container(&self, file: &FileInfo) -> bool {
        file.container.is_none() && is_container(file.location.file_name()) && !self.is_whole()
    }

    /// The files that are read for a stored one: its members, or else itself.
    pub(super) fn unpack(&self, file: &FileInfo) -> Result<Vec<FileInfo>> {
        if self.is_container(file) { self.members.of(&*self.storage, file) } else { Ok(vec![file.clone()]) }
    }

    /// The stored file at this location.
    pub(super) fn stored_at(&self, location: &Location) -> Result<Option<FileInfo>> {
        if !self.storage.contains(location) {
            return Ok(None);
        }
        Ok(self.list_if_present(&Glob::new(location)?)?.into_iter().find(|file| file.location == *location))
    }

    /// The member of this name, if the container can be read and has it.
    pub(super) fn member(&self, container: &FileInfo, name: &str) -> Result<Option<FileInfo>> {
        let location = container.location.join(&format!("/{name}"));
        Ok(if_readable(self.unpack(container))?.into_iter().flatten().find(|file| file.location == location))
    }

    /// The stored file or the member at this location.
    pub(super) fn file_at(&self, location: &Location) -> Result<Option<FileInfo>> {
        for (container, name) in containers_of(location) {
            if let Some(container) = self.stored_at(&container)? {
                return self.member(&container, name);
            }
        }
        self.stored_at(location)
    }

    /// The stored files that `path` matches. A zip or tar file is one of them, and its members are not.
    pub(super) fn list(&self) -> Result<Vec<FileInfo>> {
        if let Some((container, name)) = containers_of(&self.path).next()
            && self.stored_at(&container)?.is_some()
        {
            return Err(RunError::new(format!("`path` leads into {container}"))
                .advise(format!("let `path` end there, and set \"members\": \"{name}\"")));
        }
        Ok(self.concealment.of_versions(self.storage.list_file_or_folder(&self.glob)?))
    }

    /// Lists other files of the same storage, with versions like those of [`Self::list`].
    pub(super) fn list_if_present(&self, glob: &Glob) -> Result<Vec<FileInfo>> {
        Ok(self.concealment.of_versions(self.storage.list_if_present(glob)?))
    }

    pub(super) fn no_match(&self) -> RunError {
        RunError::new(format!("no file matches {}", self.path)).advise(if self.path.scheme().is_some() {
            "check the path"
        } else {
            "check the path; a relative one starts at the working directory"
        })
    }

    /// Lists the files, and fails if there are none or if they are not [readable](Self::check_readable).
    pub(crate) fn list_required(&self) -> Result<Vec<FileInfo>> {
        let stored = self.list()?;
        if stored.is_empty() {
            return Err(self.no_match());
        } else if let Some(index) = self.settling.first_unsettled(&stored, |_| false, || self.list())? {
            return Err(still_uploading(&stored[index]));
        }
        let files = stored.iter().map(|file| self.unpack(file)).collect::<Result<Vec<_>>>()?.concat();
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
                && file.container.is_none()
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
        self.format_of_name(file.location.file_name()).ok_or_else(|| {
            let setting = if file.container.is_some() { "members" } else { "path" };
            RunError::new(format!("the extension of {} doesn't tell its format", file.location)).advise(
                format!(
                    "set `format` to one of {}; or narrow `{setting}` with a pattern such as *.csv",
                    FormatId::names()
                ),
            )
        })
    }

    /// Whether the file's first line is taken for a header although no setting says that it is one.
    pub(super) fn assumes_header(&self, file: &FileInfo) -> bool {
        self.format_of(file).is_ok_and(|format| self.decoders.assumes_header(format))
    }

    /// Called once a batch of this file has been tagged. See [`Typing::ByCell`].
    pub(super) fn untype_sensitive_cells(&self, file: &FileInfo, batch: &mut Batch) {
        let is_by_cell =
            self.format_of(file).is_ok_and(|format| format.properties().typing == Typing::ByCell);
        for column in batch.columns.iter_mut().filter(|column| is_by_cell && column.tag.is_some()) {
            let values = (0..column.values.len()).map(|row| column.cells().get(row));
            let texts = values.map(|value| Value::from((!value.is_null()).then(|| value.into_text())));
            *column = column.with_values(ColumnBuilder::collect(Some(Type::String), texts));
        }
    }

    pub(crate) fn open(&self, file: &FileInfo) -> Result<Box<dyn BatchReader>> {
        self.open_as(file, source_of(&file.location, &file.version))
    }

    fn bytes_of(&self, file: &FileInfo) -> Result<Box<dyn Read + Send>> {
        match &file.container {
            Some(container) => self.members.read(&*self.storage, container, file),
            None => self.storage.open(file),
        }
    }

    /// `source` is what the records will say that they were read from. Its name gives their partition fields.
    pub(super) fn open_as(&self, file: &FileInfo, mut source: Source) -> Result<Box<dyn BatchReader>> {
        tracing::debug!("reading {}", file.location);
        let format = self.format_of(file)?;
        let payload = match (format.properties().needs_seekable_input, &file.container) {
            (true, None) => Payload::File(self.storage.open_seekable(file)?),
            (true, Some(_)) => Payload::File(temporary_copy(&mut self.bytes_of(file)?, &file.location)?),
            (false, _) if self.is_stream() => Payload::Pipe(self.bytes_of(file)?),
            (false, _) => Payload::Stream(self.bytes_of(file)?),
        };
        let name = Location::parse(&source.name);
        if self.is_whole() {
            let relative = if name.is_web() {
                percent_decode_str(name.file_name()).decode_utf8_lossy()
            } else {
                self.relative(&name).into()
            };
            source.attributes.push((WholeFile::NAME_ATTRIBUTE.into(), relative.into()));
        }
        let reader = self.decoders.open(format, payload, source, self.is_sensitive)?;
        let folder = if self.glob.has_wildcards() { &self.glob.folder } else { &self.path };
        partitions::with_folder_fields(reader, name.relative_to(folder).unwrap_or_default())
    }
}

/// What the records of this version of a file say that they were read from.
pub(super) fn source_of(location: &Location, version: &str) -> Source {
    Source { version: version.into(), ..Source::file(location.as_str()) }
}

/// `None` in the place of an error that trying again would not mend. Reading the file reports it.
pub(super) fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::Permanent => Ok(None),
        other => other.map(Some),
    }
}
