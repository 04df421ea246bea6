//! A folder as the keeper of a pipeline's progress, which it holds in a hidden subfolder.
//!
//! Each record of a log is a file, with the head on its first line. Part files cannot appear together with their record,
//! so a delivery first lists them in a file of *intent*. If that is found with no record after it, the delivery was cut
//! off, its input is read again, and the parts that it names are removed.

use std::io::{BufRead, BufReader, Read};

use pipeline_api::{
    Contents, FileInfo, Glob, KeeperProperties, LatestRecord, Location, Patience, ProgressKeeper,
    ProgressPlace, ProgressRecord, Result, RunError, digest, progress_conflict, read_error,
};
use serde::{Deserialize, Serialize};

use super::target::FileTarget;

const FOLDER: &str = ".pipeline_progress/";
const INTENT: &str = "intent";
const WHOLE: &str = "whole";
const CHANGES: &str = "changes";

#[derive(Serialize, Deserialize)]
struct Intent {
    /// The record that the delivery will save.
    number: u64,
    /// Below the folder that holds [`FOLDER`].
    parts: Vec<String>,
}

/// The file `{place}-{feed}-{number}-{kind}`.
struct RecordFile {
    feed: String,
    number: u64,
    is_whole: bool,
    file: FileInfo,
}

/// Where one destination's logs are.
struct LogFolder {
    /// The output's folder or, if its path holds a date, the folder above the date.
    root: Location,
    /// The start of each file's location.
    start: Location,
}

impl FileTarget {
    fn log_folder(&self, place: &ProgressPlace) -> LogFolder {
        let identity = self.storage.folder_identity(&self.location);
        let others =
            [&place.resting_location, &place.other_location].map(|other| Location::parse(other).as_folder());
        let is_shared = |folder: &Location| others.iter().all(|other| other.relative_to(folder).is_some());
        let root = identity.folders().filter(is_shared).last().unwrap_or(identity);
        let below = others[0].relative_to(&root).unwrap_or_default();
        LogFolder { start: root.join(&format!("{FOLDER}{}-", &digest(below)[..8])), root }
    }

    /// The files of the logs whose names start so, in order of feed and number.
    fn record_files(&self, folder: &LogFolder, feed: &str) -> Result<Vec<RecordFile>> {
        let files = self
            .storage
            .list_if_present(&Glob::new(&folder.start.join(&format!("{feed}*")))?)
            .map_err(advise)?;
        let parse = |file: FileInfo| {
            let name: Vec<&str> = file.location.relative_to(&folder.start)?.split('-').collect();
            let [feed, number, kind] = name[..] else { return None };
            Some(RecordFile {
                feed: feed.into(),
                number: number.parse().ok()?,
                is_whole: kind == WHOLE,
                file: file.clone(),
            })
        };
        Ok(files.into_iter().filter_map(parse).collect())
    }

    /// The record's head, and a reader of its body.
    fn open_record(&self, file: &FileInfo) -> Result<(String, impl Read)> {
        let mut reader = BufReader::new(self.storage.open(file)?);
        let mut head = String::new();
        reader.read_line(&mut head).map_err(|error| read_error(file.location.as_str(), error))?;
        Ok((head.trim_end().into(), reader))
    }

    fn put_text(&self, text: &str, location: &Location) -> Result<()> {
        let failed = || RunError::io("write in", std::env::temp_dir());
        // A temporary file would be private, and so would its copy, which another user's run may have to read.
        let folder = tempfile::Builder::new().prefix(".pipeline-").tempdir().map_err(failed())?;
        let file = folder.path().join(folder.path().file_name().unwrap_or_default());
        std::fs::write(&file, text).map_err(failed())?;
        self.storage.put(&file, location).map_err(advise)
    }

    /// Checks that `record` follows the log's latest, and removes the parts of a delivery that was cut off, except
    /// those in `kept`. Returns the log's files, or `None` if the log has the record already.
    fn make_way(
        &self,
        folder: &LogFolder,
        record: &ProgressRecord,
        kept: &[Location],
    ) -> Result<Option<Vec<RecordFile>>> {
        let files = self.record_files(folder, &record.feed)?;
        match files.last() {
            Some(latest)
                if latest.number == record.number && self.open_record(&latest.file)?.0 == record.head =>
            {
                return Ok(None);
            }
            latest if latest.map_or(0, |latest| latest.number) + 1 != record.number => {
                return Err(progress_conflict());
            }
            _ => {}
        }
        let location = intent_location(folder, &record.feed);
        for file in self
            .storage
            .list_if_present(&Glob::new(&location)?)?
            .iter()
            .filter(|file| file.location == location)
        {
            let intent: Intent = serde_json::from_reader(BufReader::new(self.storage.open(file)?))
                .map_err(|_| RunError::damaged_progress())?;
            let is_part = |name: &&String| {
                !name.split('/').any(|step| step == "..")
                    && Location::parse(*name).name().starts_with("part-")
            };
            let cut_off = intent.parts.iter().filter(|_| intent.number == record.number).filter(is_part);
            let mut orphans = cut_off.map(|name| folder.root.join(name)).filter(|part| !kept.contains(part));
            orphans.try_for_each(|part| self.storage.remove(&part))?;
        }
        Ok(Some(files))
    }

    fn save_record(&self, folder: &LogFolder, record: &ProgressRecord, earlier: &[RecordFile]) -> Result<()> {
        let ProgressRecord { feed, number, head, body, is_whole } = record;
        let kind = if *is_whole { WHOLE } else { CHANGES };
        self.put_text(
            &format!("{head}\n{body}"),
            &folder.start.join(&format!("{feed}-{number:012}-{kind}")),
        )?;
        self.storage.remove(&intent_location(folder, feed)).map_err(advise)?;
        let needless = if *is_whole { earlier } else { &[] };
        needless.iter().try_for_each(|old| self.storage.remove(&old.file.location)).map_err(advise)
    }

    /// Calls `publish`, which puts the part files at `parts`, and then saves the record that goes with them.
    pub(super) fn publish_with(
        &self,
        (place, record): (&ProgressPlace, &ProgressRecord),
        parts: &[Location],
        publish: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let folder = self.log_folder(place);
        let here = self.storage.folder_identity(&self.location);
        let parts: Vec<Location> =
            parts.iter().filter_map(|part| Some(here.join(part.relative_to(&self.location)?))).collect();
        let Some(earlier) = self.make_way(&folder, record, &parts)? else { return Ok(()) };
        let names = parts.iter().filter_map(|part| part.relative_to(&folder.root)).map(Into::into).collect();
        let intent = serde_json::json!(Intent { number: record.number, parts: names }).to_string();
        self.put_text(&intent, &intent_location(&folder, &record.feed))?;
        publish()?;
        self.save_record(&folder, record, &earlier).map_err(RunError::in_doubt)
    }
}

fn intent_location(folder: &LogFolder, feed: &str) -> Location {
    folder.start.join(&format!("{feed}-{INTENT}"))
}

fn advise(error: RunError) -> RunError {
    if error.advice.is_some() {
        return error;
    }
    error.advise(format!(
        "the pipeline keeps its progress in `{FOLDER}` beside its output; allow it to list, read, write and delete there, or set \"ledger\": false"
    ))
}

impl ProgressKeeper for FileTarget {
    fn properties(&self, _stage: &str) -> Option<KeeperProperties> {
        self.keeps_progress.then_some(KeeperProperties {
            adds_history: false,
            judges_overwrite: false,
            judges_environment: false,
            outlasts_runs: false,
        })
    }

    fn latest(&mut self, place: &ProgressPlace, _patience: Patience) -> Result<Vec<LatestRecord>> {
        let files = self.record_files(&self.log_folder(place), "")?;
        let latest = files.chunk_by(|left, right| left.feed == right.feed).filter_map(<[_]>::last);
        let read = |RecordFile { feed, number, file, .. }: &RecordFile| {
            Ok(LatestRecord {
                feed: feed.clone(),
                number: *number,
                head: self.open_record(file)?.0,
                refused: 0,
            })
        };
        latest.map(read).collect()
    }

    fn bodies(&mut self, place: &ProgressPlace, feed: &str, last: u64) -> Result<Vec<String>> {
        let mut files = self.record_files(&self.log_folder(place), feed)?;
        files.retain(|file| file.number <= last);
        let first = files.iter().rposition(|file| file.is_whole).ok_or_else(RunError::damaged_progress)?;
        if files[first].number + (files.len() - first - 1) as u64 != last {
            return Err(RunError::damaged_progress());
        }
        let read = |RecordFile { file, .. }: &RecordFile| {
            std::io::read_to_string(self.open_record(file)?.1)
                .map_err(|error| read_error(file.location.as_str(), error))
        };
        files[first..].iter().map(read).collect()
    }

    fn append(&mut self, place: &ProgressPlace, record: &ProgressRecord) -> Result<()> {
        let folder = self.log_folder(place);
        self.make_way(&folder, record, &[])?
            .map_or(Ok(()), |earlier| self.save_record(&folder, record, &earlier))
    }

    fn remove(&mut self, place: &ProgressPlace, feed: &str) -> Result<()> {
        let folder = self.log_folder(place);
        // The latest record goes last, so that an older one never passes for it.
        self.record_files(&folder, feed)?
            .iter()
            .try_for_each(|old| self.storage.remove(&old.file.location))
            .map_err(advise)?;
        if let Some(folders) = self.storage.folders() {
            folders.remove_if_empty(&folder.start.folder());
        }
        Ok(())
    }

    fn contents(&mut self, place: &ProgressPlace, _state_id: &str) -> Result<Contents> {
        let parts =
            self.storage.list_if_present(&Glob::new(&self.log_folder(place).root.join("**/part-*"))?)?;
        Ok(if parts.is_empty() { Contents::Collected } else { Contents::Present })
    }
}
