//! The pipeline's `errors`: where rejects go, and how many a run may have.

use pipeline_api::{Network, OpenStorage, Result, StoragePrefix};

use crate::config::settings::MaxRejects;

/// The value of `errors.max`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Tolerance {
    Unlimited,
    Records(u64),
    Percent(f64),
}

impl Tolerance {
    /// `None` if the setting is neither a count nor a percentage.
    pub(crate) fn parse(max: Option<MaxRejects>) -> Option<Self> {
        match max {
            None => Some(Self::Unlimited),
            Some(MaxRejects::Count(records)) => Some(Self::Records(records)),
            Some(MaxRejects::Text(text)) => match text.strip_suffix('%') {
                Some(number) => number
                    .trim()
                    .parse()
                    .ok()
                    .filter(|percent| (0.0..=100.0).contains(percent))
                    .map(Self::Percent),
                None => text.parse().ok().map(Self::Records),
            },
        }
    }
}

pub(crate) struct ErrorOutput {
    /// A folder that ends in `/`, or a single file. It holds no password.
    pub path: String,
    pub tolerance: Tolerance,
    /// The files at or below `path`.
    pub files: StoragePrefix,
}

impl ErrorOutput {
    pub(crate) fn new(
        path: String,
        tolerance: Tolerance,
        network: Network,
        open_storage: OpenStorage,
    ) -> Result<Self, String> {
        let files = StoragePrefix::new(&path, &network, open_storage)?;
        Ok(Self { path: files.location_of(""), tolerance, files })
    }

    pub(crate) fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }

    /// An output that replaces no file. If this output is a single file, the new one is the folder that holds that
    /// file.
    pub(crate) fn into_folder(self) -> Self {
        let files = self.files.folder();
        Self { path: files.location_of(""), files, ..self }
    }
}
