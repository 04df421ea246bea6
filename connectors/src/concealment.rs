//! Keeps the hashes in an origin's state from giving sensitive values away.
//!
//! State entries are copied to the targets. Whoever sees the masked records there could test guesses at a masked value
//! against a plain hash that covers it.

use pipeline_api::Builder;
use pipeline_masking::MaskKey;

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
}
