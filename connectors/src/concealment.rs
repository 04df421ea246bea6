//! Keeps the hashes in an origin's state from giving sensitive values away.
//!
//! State entries are copied to the targets. Whoever sees the masked records there could test guesses at a masked value
//! against a plain hash that covers it.

use pipeline_api::{Builder, FileInfo, format::OPENING_BYTES};
use pipeline_masking::MaskKey;
use twox_hash::XxHash3_64;

use crate::tagging::sensitive::Sensitive;

pub(crate) enum Concealment {
    /// Nothing is sensitive, or the targets may have the values themselves.
    Needless,
    Keyed(Box<MaskKey>),
    /// There is no mask key, so a hash of a few sensitive values must not be saved.
    Impossible,
}

impl Concealment {
    pub(crate) fn build(sensitive: &Sensitive, builder: &Builder<'_>) -> Self {
        if sensitive.is_empty() || builder.environment().is_production() {
            return Self::Needless;
        }
        MaskKey::from_environment().map_or(Self::Impossible, |key| Self::Keyed(Box::new(key)))
    }

    pub(crate) fn is_needed(&self) -> bool {
        !matches!(self, Self::Needless)
    }

    /// Whether the file's content can be neither saved as a digest nor compared with one.
    pub(crate) fn lacks_key_for(&self, file: &FileInfo) -> bool {
        matches!(self, Self::Impossible) && file.size < OPENING_BYTES
    }

    /// What may be saved in the place of a hash that covers sensitive values.
    pub(crate) fn conceal(&self, hash: u64) -> Option<u64> {
        match self {
            Self::Needless => Some(hash),
            Self::Keyed(key) => {
                Some(u128::from_le_bytes(key.conceal(&u128::from(hash).to_le_bytes())) as u64)
            }
            Self::Impossible => None,
        }
    }

    /// Gives each short file whose version is a hash of its content a version that may be saved. Without a key, that is
    /// its size and its time.
    pub(crate) fn of_versions(&self, mut files: Vec<FileInfo>) -> Vec<FileInfo> {
        for file in files.iter_mut().filter(|file| self.is_needed() && file.size < OPENING_BYTES) {
            let Some(etag) = &file.etag else { continue };
            file.version = match self.conceal(XxHash3_64::oneshot(etag.as_bytes())) {
                Some(hash) => format!("{hash:016x}"),
                None => format!("{} bytes at {}", file.size, file.modified.unwrap_or_default()),
            };
        }
        files
    }

    /// Whether a file could be a copy of one whose version was its size and its time. A copy has a time of its own.
    pub(crate) fn may_be_copy(file: &FileInfo, version: &str) -> bool {
        version.starts_with(&format!("{} bytes at ", file.size))
    }
}
