//! Whether it is a mistake to name a field that a batch lacks, and what to say if it is.

use pipeline_data::{FieldPath, did_you_mean, nearest_typo, same_name};

use super::{Batch, Source};
use crate::{Result, RunError};

impl Batch {
    /// Whether the field is expected to be missing at times: it is optional, or belongs to another table or branch.
    pub fn may_lack(&self, path: &FieldPath) -> bool {
        path.is_optional()
            || self.source.may_lack(path)
            || self.source.excuses(path)
            || self.source.branch_fields.iter().any(|field| same_name(field, path.name()))
    }

    /// Whether the batch has a column for every field that its records could have, as a CSV file or a table does. A
    /// change, or a record in the error output, leaves out the fields that it lacks.
    pub(crate) fn has_fixed_fields(&self) -> bool {
        !(self.is_sparse
            || self.source.is_changes
            || self.source.is_error_output
            || self.source.branch_fields.contains(Source::ANY_FIELD))
    }

    /// The end of a message about a field that the records lack. The field names of a file are never listed, since
    /// they are someone's record if the file has lost its header. Nor are the keys of JSON, which may be values too.
    pub fn hint_for(&self, name: &str) -> String {
        let is_from_file = self.source.is_file || self.source.parts.iter().any(|part| part.is_file);
        if !is_from_file && !self.is_sparse {
            return did_you_mean(name, self.field_names());
        }
        let is_related = |field: &&str| has_word(field, name) || has_word(name, field);
        nearest_typo(name, self.field_names())
            .or_else(|| self.field_names().find(is_related).filter(|_| !self.is_sparse))
            .map_or("; `pipeline preview` shows the fields".into(), |near| {
                format!("; did you mean `{near}`?")
            })
    }

    /// The index of a field that a setting names. It is an error if the records lack the field.
    pub fn require(&self, path: &FieldPath) -> Result<usize> {
        path.position(&self.columns).ok_or_else(|| self.no_field(path.name()))
    }

    pub(crate) fn no_field(&self, name: &str) -> RunError {
        RunError::new(format!(
            "the records of {} have no field `{name}`{}",
            self.source.name,
            self.hint_for(name)
        ))
    }
}

/// Whether `name` is letters joined by `_`, with `word` among them, as `unit_price` has `price`.
fn has_word(name: &str, word: &str) -> bool {
    name.chars().all(|character| character.is_ascii_alphabetic() || character == '_')
        && name.split('_').any(|own| own.eq_ignore_ascii_case(word))
}
