//! What both maskers need before they mask: whether this environment is skipped, and the mask key.

use pipeline_api::{
    Builder, Environment, MASK_KEY_SETTING, OneOrMany, OpenContext, Result, RunError, StateEntry,
};
use pipeline_masking::MaskKey;

/// The state entry that holds the key's fingerprint. Earlier releases saved its id, which no target may see.
const KEY_ID_ENTRY: &str = "mask key";

/// Whether a stage masks in this environment, and with which key.
#[derive(Clone)]
pub(super) struct MaskerSetup {
    /// The current environment is in `skip_in`, so records pass through unmasked.
    pub is_skipped: bool,
    /// Set once a rule has asked for the key. A missing key is reported only by `open`, since the commands `status` and
    /// `reset` build the stage but need no key.
    key: Option<Result<MaskKey, String>>,
    is_key_saved: bool,
}

impl MaskerSetup {
    pub(super) fn new(skip_in: &OneOrMany<String>, builder: &mut Builder<'_>) -> Self {
        let declared = |name: &String| {
            let environment = name.parse::<Environment>().and_then(|it| it.among(builder.environments()));
            builder.check(&["skip_in"], environment)
        };
        let skipped: Vec<Environment> = skip_in.items().iter().filter_map(declared).collect();
        Self { is_skipped: skipped.contains(&builder.environment()), key: None, is_key_saved: false }
    }

    /// For masks whose results are thrown away.
    pub(super) fn with_key(key: MaskKey) -> Self {
        Self { is_skipped: false, key: Some(Ok(key)), is_key_saved: true }
    }

    pub(super) fn key(&mut self) -> Result<MaskKey, String> {
        self.key.get_or_insert_with(MaskKey::from_environment).clone()
    }

    /// `None` if the stage is skipped, needs no key, or could not load the key.
    fn key_in_use(&self) -> Option<&MaskKey> {
        self.key.as_ref()?.as_ref().ok().filter(|_| !self.is_skipped)
    }

    /// Adds the masks and the key to the pipeline's fingerprint. Call this after the last rule has been built.
    pub(super) fn finish(&self, builder: &mut Builder<'_>) {
        if !self.is_skipped {
            builder.add_to_mask_setup();
            // An earlier step of a job may write the key's file, but cannot set a variable.
            if let Some(Err(cause)) = &self.key
                && std::env::var_os("PIPELINE_MASK_KEY_FILE").is_none_or(|path| path.is_empty())
            {
                builder.lacks_secret(&[], cause);
            }
        }
        if let Some(key) = self.key_in_use() {
            builder.depends_on(MASK_KEY_SETTING, &key.id());
        }
    }

    /// Fails if the key is missing, or is not the key of earlier runs: one real value would then have two masked
    /// values.
    pub(super) fn open(&self, context: &OpenContext<'_>) -> Result<()> {
        match (&self.key, self.key_in_use().zip(context.restored_state().get(KEY_ID_ENTRY))) {
            (Some(Err(cause)), _) if !self.is_skipped => Err(RunError::new(cause)),
            (_, Some((key, earlier))) if key.fingerprint() != *earlier && key.id() != *earlier => {
                Err(RunError::new("the mask key is not the one that earlier runs used, so new records would not match those loaded")
                    .advise("use that key, or load everything again with --restart --full --overwrite"))
            }
            _ => Ok(()),
        }
    }

    /// Saves the key's fingerprint, at the first checkpoint only.
    pub(super) fn checkpoint(&mut self) -> Vec<StateEntry> {
        if self.is_key_saved {
            return Vec::new();
        }
        let Some(value) = self.key_in_use().map(MaskKey::fingerprint) else { return Vec::new() };
        self.is_key_saved = true;
        vec![StateEntry { key: KEY_ID_ENTRY.into(), value }]
    }
}
