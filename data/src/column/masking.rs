//! What a column remembers of the masks that were applied to it.

use std::collections::BTreeSet;

use super::{Column, Tag, column_type};

/// How masks have changed a field.
#[derive(Clone, Debug, PartialEq)]
pub struct Masking {
    /// Values that differed before masking may be equal after it, so the field is unsafe as a key.
    pub may_collide: bool,
    /// The masked values still fit the type and size of the column that they came from.
    pub fits_source_type: bool,
    /// The field's tag before masking, which the console uses to trace the field. It is not spooled.
    pub original_tag: Option<Tag>,
    /// One for each rule that was applied: a hash of the rule's settings; for a nested part, `/` and a hash of its
    /// path; and for a keyed rule, `@` and the key's fingerprint. Tables store these, so the same rule and key must
    /// give the same text in every release.
    pub fingerprints: BTreeSet<String>,
}

impl Masking {
    /// The neutral element of [`Self::and`]: masking that has changed nothing.
    pub fn unchanged() -> Self {
        Self { may_collide: false, fits_source_type: true, original_tag: None, fingerprints: BTreeSet::new() }
    }

    /// The masking that a computed value inherits from its `inputs`; `None` if no input was masked. The result can
    /// merge values if every input's mask can, and the value depends on nothing else.
    pub fn inherited(inputs: &[&Column], has_other_input: bool) -> Option<Self> {
        let all = inputs.iter().filter_map(|input| input.masking.clone()).reduce(Self::and)?;
        // In a nested value, the part that is read may not be the part that was masked.
        let may_collide = |input: &&Column| {
            column_type(&input.values).is_some()
                && input.masking.as_ref().is_some_and(|masking| masking.may_collide)
        };
        Some(Self {
            may_collide: !has_other_input && inputs.iter().all(may_collide),
            fits_source_type: false,
            ..all
        })
    }

    /// The effect of both maskings together.
    pub fn and(self, other: Self) -> Self {
        Self {
            may_collide: self.may_collide || other.may_collide,
            fits_source_type: self.fits_source_type && other.fits_source_type,
            original_tag: Tag::union(self.original_tag.iter().chain(&other.original_tag)),
            fingerprints: self.fingerprints.into_iter().chain(other.fingerprints).collect(),
        }
    }
}
