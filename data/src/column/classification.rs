//! The classification that an origin gives to a sensitive field.

use std::sync::Arc;

use crate::FieldPath;

/// How the origin classified a field when it read the field, from the pipeline's `sensitive` list or its policy.
#[derive(Debug, PartialEq)]
pub enum Classification {
    /// Only these nested parts are sensitive.
    Parts(Vec<FieldPath>),
    /// The policy entry of this name covers the field.
    Entry(String),
    /// The field has values from several sources, and no single policy entry covers them all.
    Mixed,
}

impl Classification {
    /// The text to store with a spooled or shuffled column. `Parts` is not stored, so after reading the column back the
    /// whole field counts as sensitive.
    pub fn label(&self) -> Option<&str> {
        match self {
            Self::Parts(_) => None,
            Self::Entry(name) => Some(name),
            Self::Mixed => Some(""),
        }
    }

    pub fn from_label(label: &str) -> Arc<Self> {
        Arc::new(if label.is_empty() { Self::Mixed } else { Self::Entry(label.into()) })
    }

    /// The classification of a column that has the values of two columns.
    pub fn in_common(ours: Option<Arc<Self>>, theirs: Option<Arc<Self>>) -> Option<Arc<Self>> {
        if ours == theirs {
            return ours;
        }
        match (ours.as_deref(), theirs.as_deref()) {
            (None | Some(Self::Parts(_)), None | Some(Self::Parts(_))) => None,
            _ => Some(Arc::new(Self::Mixed)),
        }
    }
}
