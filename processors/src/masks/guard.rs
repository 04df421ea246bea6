//! What both maskers check, so that a mistake stops the run rather than leaks or splits an identity.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{Batch, Builder, Environment, OneOrMany, OpenContext, Result, RunError, StateEntry};
use pipeline_data::{Column, FieldPath};
use pipeline_masking::MaskKey;

const KEY_MARK: &str = "mask key";

/// Whether a stage masks in this environment, and with which key.
#[derive(Clone)]
pub(super) struct Guard {
    pub skips: bool,
    /// Set once a rule has asked. Its fault waits for the run, since `status` and `reset` need no key.
    key: Option<Result<MaskKey, String>>,
    is_key_saved: bool,
}

impl Guard {
    pub(super) fn new(skip_in: &OneOrMany<String>, builder: &mut Builder<'_>) -> Self {
        let skipped: Vec<Environment> =
            skip_in.items().iter().filter_map(|name| builder.check(&["skip_in"], name.parse())).collect();
        Self { skips: skipped.contains(&builder.environment()), key: None, is_key_saved: false }
    }

    pub(super) fn key(&mut self) -> Result<MaskKey, String> {
        self.key.get_or_insert_with(MaskKey::from_environment).clone()
    }

    fn key_id(&self) -> Option<String> {
        self.key.as_ref()?.as_ref().ok().filter(|_| !self.skips).map(MaskKey::id)
    }

    /// Comes after the last rule has been built.
    pub(super) fn finish(&self, builder: &mut Builder<'_>) {
        if !self.skips {
            builder.add_to_mask_setup();
        }
        self.key_id().iter().for_each(|id| builder.depends_on("PIPELINE_MASK_KEY", id));
    }

    pub(super) fn open(&self, context: &OpenContext<'_>) -> Result<()> {
        match (&self.key, self.key_id().zip(context.restored_state().get(KEY_MARK))) {
            (Some(Err(cause)), _) if !self.skips => Err(RunError::new(cause)),
            (_, Some((id, earlier))) if id != *earlier => {
                Err(RunError::new("the mask key is not the one that earlier runs used, so new records would not match those loaded")
                    .advise("use that key, or load everything again with --restart --full --overwrite"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn checkpoint(&mut self) -> Vec<StateEntry> {
        let unsaved = self.key_id().filter(|_| !std::mem::replace(&mut self.is_key_saved, true));
        unsaved.map(|id| StateEntry { key: KEY_MARK.into(), value: id }).into_iter().collect()
    }
}

/// The nested paths that any worker has seen to lead somewhere, each with its table.
#[derive(Clone, Default)]
pub(super) struct SeenParts(Arc<Mutex<HashSet<[String; 2]>>>);

impl SeenParts {
    /// A path must be found in the first batch in which its field has values. A few changes prove nothing.
    pub(super) fn require(
        &self,
        path: &FieldPath,
        found: usize,
        field: &Column,
        batch: &Batch,
    ) -> Result<()> {
        let place = [batch.source.attribute("table").unwrap_or_default().to_owned(), path.to_string()];
        let mut seen = self.0.lock();
        if found > 0 {
            seen.insert(place);
        } else if field.filled().count_set_bits() > 0 && !batch.source.is_changes && !seen.contains(&place) {
            return Err(RunError::new(format!(
                "a mask names `{path}`, which the first records of {} don't have",
                batch.source.name
            ))
            .advise("correct the path, or end it with `?` if that part is missing at times"));
        }
        Ok(())
    }

    /// The same for a path that a rule's condition reads.
    pub(super) fn require_in_condition(&self, path: &FieldPath, batch: &Batch) -> Result<()> {
        let Some(field) = path.column(&batch.columns) else { return Ok(()) };
        let is_found = (0..batch.len()).any(|row| path.descend(field.cells().get(row)).is_some());
        self.require(path, is_found.into(), field, batch).map_err(|error| {
            RunError::new(error.message)
                .advise("correct the path in `when`, or read it with record:valueOrDefault if that part is missing at times")
        })
    }
}
