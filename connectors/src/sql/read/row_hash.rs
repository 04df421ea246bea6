//! The hashes by which a scan knows the rows that the last one emitted.
//!
//! Each such row has two, in one list. The hash of its *values* shows whether it has changed. The hash of its *identity*,
//! which is its key and its cursor value, still finds it when the values cannot be compared, as after a column is dropped.

use std::sync::Arc;

use pipeline_data::Value;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::{cursor_value::CursorValue, projection::Projection};
use crate::concealment::Concealment;

/// Stands in the place of a column's type if the column is not hashed.
const LEFT_OUT: &str = "left out";
/// Keeps the hashes of identities apart from those of values.
const IDENTITY_SEED: u64 = 1;

/// How a scan's hashes were made.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct HashRecipe {
    /// The name and the type of each column of the table, in the order in which they were hashed.
    columns: Vec<(String, String)>,
    pub key: Vec<String>,
    /// The fingerprint of the mask key that conceals the hashes of values.
    #[serde(skip_serializing_if = "Option::is_none")]
    mask_key: Option<String>,
}

/// Hashes some of a row's values.
#[derive(Clone, Default)]
pub(super) struct ValueHasher {
    pub columns: Vec<usize>,
    concealment: Option<Arc<Concealment>>,
}

fn type_name(projection: &Projection, index: usize) -> String {
    projection.columns[index].kind.map(|kind| kind.to_string()).unwrap_or_default()
}

fn fingerprint(concealment: &Concealment) -> Option<String> {
    if let Concealment::Keyed(key) = concealment { Some(key.fingerprint()) } else { None }
}

impl HashRecipe {
    pub(super) fn new(projection: &Projection, key: Vec<String>, concealment: &Concealment) -> Self {
        let is_tagged = |index: usize| projection.fields[index].tag.is_some();
        let column = |index: usize| {
            let is_left_out = is_tagged(index) && matches!(concealment, Concealment::Impossible);
            let kind = if is_left_out { LEFT_OUT.into() } else { type_name(projection, index) };
            (projection.columns[index].name.clone(), kind)
        };
        let indexes = 0..projection.columns.len();
        let mask_key = fingerprint(concealment).filter(|_| indexes.clone().any(is_tagged));
        Self { columns: indexes.map(column).collect(), key, mask_key }
    }

    pub(super) fn column_names(&self) -> Vec<String> {
        self.columns.iter().map(|(name, _)| name.clone()).collect()
    }

    /// `None` if the hashes of values cannot be made again: a column has gone or has another type, or the mask key differs.
    pub(super) fn value_hasher(
        &self,
        projection: &Projection,
        concealment: &Arc<Concealment>,
    ) -> Option<ValueHasher> {
        if self.mask_key.is_some() && self.mask_key != fingerprint(concealment) {
            return None;
        }
        let index = |(name, kind): &(String, String)| {
            projection.column_index(name).filter(|index| type_name(projection, *index) == *kind)
        };
        let columns =
            self.columns.iter().filter(|(_, kind)| kind != LEFT_OUT).map(index).collect::<Option<_>>()?;
        Some(ValueHasher { columns, concealment: self.mask_key.is_some().then(|| concealment.clone()) })
    }

    /// The indexes of the key's columns. `None` if one has gone.
    pub(super) fn key_in(&self, projection: &Projection) -> Option<Vec<usize>> {
        self.key.iter().map(|name| projection.column_index(name)).collect()
    }
}

impl ValueHasher {
    pub(super) fn plain(columns: impl IntoIterator<Item = usize>) -> Self {
        Self { columns: columns.into_iter().collect(), concealment: None }
    }

    pub(super) fn hash(&self, row: &[Value<'_>], scratch: &mut Vec<u8>) -> u64 {
        scratch.clear();
        self.columns.iter().for_each(|index| row[*index].encode(scratch));
        let hash = XxHash3_64::oneshot(scratch);
        self.concealment
            .as_ref()
            .map_or(Some(hash), |concealment| concealment.conceal(hash))
            .unwrap_or_default()
    }
}

/// The values count as text, so that the hash outlasts a wider type.
pub(super) fn identity_hash(
    row: &[Value<'_>],
    key: &[usize],
    latest: Option<CursorValue>,
    scratch: &mut Vec<u8>,
) -> u64 {
    scratch.clear();
    key.iter().for_each(|index| Value::String(row[*index].borrowed().into_text()).encode(scratch));
    match latest {
        Some(CursorValue::Time(time)) => Value::DateTime(time).encode(scratch),
        Some(CursorValue::Number(number)) => scratch.extend(number.to_le_bytes()),
        None => {}
    }
    XxHash3_64::oneshot_with_seed(IDENTITY_SEED, scratch)
}
