//! One file of which several destinations each write a part, as with the sheets of a workbook.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Write},
    path::Path,
    sync::Arc,
};

use parking_lot::Mutex;
use pipeline_api::{Builder, Location, Result, RunError, format::Draft};
use pipeline_formats::OutputFormat;

use super::staged::StagedFile;

struct Part {
    stage: String,
    format: Arc<OutputFormat>,
    /// Set once the stage has had all its records.
    draft: Option<StagedFile>,
}

/// One destination's place among those that write the file, which is that of the pipeline file.
pub(super) struct SharedFile {
    parts: Arc<Mutex<Vec<Part>>>,
    own: usize,
}

impl SharedFile {
    /// `None` if the format has no parts.
    pub(super) fn join(
        identity: &Location,
        format: &Arc<OutputFormat>,
        builder: &mut Builder<'_>,
    ) -> Option<Self> {
        let name_of = |format: &OutputFormat| format.encoder.as_part()?.part_name().map(str::to_lowercase);
        format.encoder.as_part()?;
        let parts: Arc<Mutex<Vec<Part>>> = builder.shared(identity.as_str(), Mutex::default);
        let mut joined = parts.lock();
        if let Some(other) =
            joined.iter().find(|other| name_of(format).is_some() && name_of(&other.format) == name_of(format))
        {
            let message = format!(
                "`{}` writes the same sheet of this workbook; give each its own `sheet`",
                other.stage
            );
            builder.report_error(&["path"], message);
        }
        joined.push(Part { stage: builder.stage_name().into(), format: format.clone(), draft: None });
        Some(Self { own: joined.len() - 1, parts: parts.clone() })
    }

    /// Takes the stage's complete draft. If that is the last one, writes the file at `path` and returns true.
    pub(super) fn hand_in(&self, draft: StagedFile, path: &Path) -> Result<bool> {
        let mut parts = self.parts.lock();
        parts[self.own].draft = Some(draft);
        let complete = parts.iter().map(|part| part.format.encoder.as_part().zip(part.draft.as_ref()));
        let Some(complete) = complete.collect::<Option<Vec<_>>>() else { return Ok(false) };
        let open = |staged: &StagedFile| {
            File::open(&staged.path).map(BufReader::new).map_err(RunError::io("read", &staged.path))
        };
        let mut files = complete.iter().map(|(_, staged)| open(staged)).collect::<Result<Vec<_>>>()?;
        let drafts = complete.iter().zip(&mut files);
        let drafts = drafts.map(|((encoder, staged), bytes)| {
            (*encoder, Draft { bytes, header: &staged.header, rows: staged.rows })
        });
        let mut out = BufWriter::new(File::create_new(path).map_err(RunError::io("write", path))?);
        complete[0].0.finish_together(drafts.collect(), &mut out)?;
        out.flush().map(|()| true).map_err(RunError::io("write", path))
    }
}
