//! Lists the outstanding rejects, or takes them off the list without a replay.

use indexmap::IndexMap;
use pipeline_api::{Result, RunError};

use crate::{
    attempt::options::RunOptions,
    plan::definition::Definition,
    progress::{survey::Survey, take::Unfinished, writer::ProgressWriter},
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

/// A pipeline's listed rejects at one moment.
#[derive(Default)]
pub struct RejectList {
    groups: Vec<RejectGroup>,
    pub has_run: bool,
}

impl RejectList {
    fn of(store: &Store) -> Result<Self> {
        Ok(Self { groups: store.rejects()?, has_run: store.latest_run()?.is_some() })
    }

    /// The list as the state store has it. No target is asked.
    pub fn stored(definition: &Definition, state: &State) -> Result<Self> {
        Store::open(state, &definition.store_name())?
            .map_or_else(|| Ok(Self::default()), |store| Self::of(&store))
    }

    /// The list that the targets keep, if they have got further than the state store. It changes neither.
    pub fn current(definition: &Definition, state: &State) -> Result<Self> {
        let options = RunOptions { state: state.clone(), ..RunOptions::default() };
        if let Some(store) = Store::open(state, &definition.store_name())? {
            let is_behind =
                || Survey::take(definition, &options, &store).map(|survey| survey.is_store_behind());
            let is_behind = !store.is_claimed_by_another()?
                && is_behind().unwrap_or_else(|error| {
                    tracing::warn!(
                        "this is the state store's list, since a target cannot be asked: {}",
                        error.message
                    );
                    false
                });
            if !is_behind {
                return Self::of(&store);
            }
        }
        let scratch = tempfile::tempdir().map_err(RunError::io("create", "a temporary folder"))?;
        let options = RunOptions { state: State::in_folder(scratch.path()), ..options };
        Self::of(&claim_in_step(definition, &options)?)
    }

    /// The commonest cause comes first.
    pub fn select(&self, selection: &Selection) -> Vec<Outstanding> {
        let mut by_cause = IndexMap::new();
        for RejectGroup { cause, source, positions, .. } in
            self.groups.iter().filter(|group| selection.picks(group))
        {
            let listed = by_cause.entry(cause).or_insert_with(|| {
                let RejectCause { stage, field, code, cause } = cause.clone();
                let first = source.place(positions.first().copied().unwrap_or(0));
                Outstanding { stage, field, code, cause, count: 0, first }
            });
            listed.count += positions.len() as u64;
        }
        let mut list: Vec<Outstanding> = by_cause.into_values().collect();
        list.sort_by_key(|listed| std::cmp::Reverse(listed.count));
        list
    }
}

/// Claims the store, and brings it to where the targets have got.
pub(super) fn claim_in_step(definition: &Definition, options: &RunOptions) -> Result<Store> {
    let store = Store::claim(&options.state, &definition.store_name(), false, "pipeline")?;
    Survey::take(definition, options, &store)?.adopt_common(Unfinished::Resume)?;
    Ok(store)
}

/// Takes the selected rejects off the list, and returns their number. The error output keeps their records.
pub fn dismiss(definition: &Definition, state: &State, selection: &Selection) -> Result<u64> {
    let store = claim_in_step(definition, &RunOptions { state: state.clone(), ..RunOptions::default() })?;
    let dismissed = |group: RejectGroup| SettledRejects {
        group: group.number,
        positions: group.positions,
        how: Settlement::Dismissed,
    };
    let settled: Vec<SettledRejects> = selection.groups(&store)?.into_iter().map(dismissed).collect();
    store.dismiss(&settled)?;
    // The store of an unfinished run may be ahead of the targets, whose copies get the list when that run ends.
    if store.unfinished_run()?.is_none() {
        ProgressWriter::sync(definition, &store, false)?;
    }
    Ok(settled.iter().map(|rejects| rejects.positions.len() as u64).sum())
}
