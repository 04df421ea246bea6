//! Lists the outstanding rejects, or takes them off the list without a replay.

use indexmap::IndexMap;
use pipeline_api::Result;

use crate::{
    plan::definition::Definition,
    state::{
        location::State,
        records::reject::{RejectCause, RejectGroup, SettledRejects, Settlement},
        store::Store,
    },
};

/// Picks rejects by their stage and their code. A field that is `None` matches every reject.
#[derive(Default)]
pub struct Selection {
    pub stage: Option<String>,
    pub code: Option<String>,
    /// Picks the rejects whose file has since been loaded in another version, in the place of the outstanding ones.
    pub superseded: bool,
}

impl Selection {
    pub(super) fn picks(&self, group: &RejectGroup) -> bool {
        let allows =
            |wanted: &Option<String>, actual: &String| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        !group.positions.is_empty()
            && group.is_superseded == self.superseded
            && allows(&self.stage, &group.cause.stage)
            && allows(&self.code, &group.cause.code)
    }

    pub(super) fn groups(&self, store: &Store) -> Result<Vec<RejectGroup>> {
        Ok(store.rejects()?.into_iter().filter(|group| self.picks(group)).collect())
    }
}

/// The outstanding rejects of one stage, field and cause.
pub struct Outstanding {
    pub stage: String,
    pub field: Option<String>,
    pub code: String,
    pub cause: String,
    pub count: u64,
    /// Where the earliest of these rejects was read.
    pub first: String,
}

/// The commonest cause comes first.
pub fn outstanding(
    definition: &Definition,
    state: &State,
    selection: &Selection,
) -> Result<Vec<Outstanding>> {
    let Some(store) = Store::open(state, &definition.store_name())? else { return Ok(Vec::new()) };
    let mut by_cause = IndexMap::new();
    for RejectGroup { cause, source, positions, .. } in selection.groups(&store)? {
        let listed = by_cause.entry(cause).or_insert_with_key(|cause| {
            let RejectCause { stage, field, code, cause } = cause.clone();
            let first = source.place(positions.first().copied().unwrap_or(0));
            Outstanding { stage, field, code, cause, count: 0, first }
        });
        listed.count += positions.len() as u64;
    }
    let mut list: Vec<Outstanding> = by_cause.into_values().collect();
    list.sort_by_key(|listed| std::cmp::Reverse(listed.count));
    Ok(list)
}

/// Takes the selected rejects off the list, and returns their number. The error output keeps their records.
pub fn dismiss(definition: &Definition, state: &State, selection: &Selection) -> Result<u64> {
    let store = Store::claim(state, &definition.store_name(), false, "pipeline")?;
    let dismissed = |group: RejectGroup| SettledRejects {
        group: group.number,
        positions: group.positions,
        how: Settlement::Dismissed,
    };
    let settled: Vec<SettledRejects> = selection.groups(&store)?.into_iter().map(dismissed).collect();
    store.dismiss(&settled)?;
    Ok(settled.iter().map(|rejects| rejects.positions.len() as u64).sum())
}
