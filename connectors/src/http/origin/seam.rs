//! Mends the seam between two pages that are chosen by a number.
//!
//! If a record of an earlier page is added or deleted during the read, all the later ones move. The next page would then
//! repeat some records, or leave some out. So the page before is asked for again, and the two are searched for the place
//! where the reading had got to.

use std::collections::HashSet;

use pipeline_api::{Result, RunError};
use pipeline_data::{Value, same_name};
use serde::{Deserialize, Serialize};

use super::pages::hash_of;
use crate::concealment::Concealment;

/// How many of a page's last records are remembered. One is enough unless it changes.
const TAIL: usize = 16;

/// The end of a page that has been read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Seam {
    pub url: String,
    /// Digests of its last records. Empty where none may be saved.
    tail: Vec<u64>,
    /// The total that the page gave.
    pub total: Option<u64>,
    /// The same digests, in the process that has read the page.
    #[serde(skip)]
    plain_tail: Vec<u64>,
}

/// A record's `id` stays when its other fields change.
fn identity(record: &Value<'_>) -> u64 {
    let Value::Map(fields) = record else { return hash_of(record) };
    hash_of(
        fields.iter().find(|(name, id)| same_name(name, "id") && !id.is_null()).map_or(record, |(_, id)| id),
    )
}

impl Seam {
    pub(super) fn after(
        url: String,
        records: &[Value<'_>],
        total: Option<u64>,
        concealment: &Concealment,
    ) -> Self {
        let plain_tail: Vec<u64> =
            records[records.len().saturating_sub(TAIL)..].iter().map(identity).collect();
        Self {
            url,
            tail: plain_tail.iter().filter_map(|hash| concealment.conceal(*hash)).collect(),
            total,
            plain_tail,
        }
    }

    pub(super) fn is_known(&self) -> bool {
        !(self.tail.is_empty() && self.plain_tail.is_empty())
    }

    /// Returns the records that follow the seam. `again` is the earlier page as it is now, and was fetched after `next`.
    pub(super) fn mend(
        &self,
        mut again: Vec<Value<'static>>,
        next: Vec<Value<'static>>,
        concealment: &Concealment,
    ) -> Result<Vec<Value<'static>>> {
        let place_in_tail = |record: &Value<'_>| match (identity(record), self.plain_tail.is_empty()) {
            (hash, false) => self.plain_tail.iter().rposition(|own| *own == hash),
            (hash, true) => self.tail.iter().rposition(|own| Some(*own) == concealment.conceal(hash)),
        };
        if again.last().and_then(place_in_tail) == Some(self.tail.len().max(self.plain_tail.len()) - 1) {
            return Ok(next);
        }
        let present: HashSet<u64> = again.iter().map(identity).collect();
        again.extend(next.into_iter().filter(|record| !present.contains(&identity(record))));
        let last = again.iter().enumerate().filter_map(|(index, it)| Some((place_in_tail(it)?, index))).max();
        let Some((_, last)) = last else {
            return Err(RunError::new("the service's records have moved by more than a page during the read").advise(
                "run with --restart --full, after emptying a target that would keep records twice; if the records have no `id`, \
                 and differ in each answer although none is added or deleted, set `paging.steady`",
            ));
        };
        Ok(again.split_off(last + 1))
    }
}
