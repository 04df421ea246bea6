//! Keeps the targets' copies in step with the store.
//!
//! A destination that has a chunk in a commit saves a record with it. Once the commit's rejects are out, and before it
//! is released, a second record goes to each copy that lacks anything. A destination gets its first copy with its first
//! chunk, so a lane that stays empty writes nothing.

use std::collections::BTreeMap;

use pipeline_api::{Patience, ProgressRecord, Result, StateEntry, progress_conflict};

use crate::{
    plan::{definition::Definition, pipeline::Plan},
    progress::{
        head::Copy,
        member::{Member, Members},
        record::{Log, Logs, Made, Moment, has_records_in},
        survey::StoreKnowledge,
    },
    state::{
        commits::Release,
        owner::UNKNOWN_TOKEN,
        records::{commit::Commit, run::RunRecord},
        store::Store,
    },
};

pub(crate) struct ProgressWriter<'a> {
    logs: Logs<'a>,
    /// By stage, the records that go with the chunks of the present commit.
    offered: BTreeMap<String, (ProgressRecord, Copy)>,
}

impl<'a> ProgressWriter<'a> {
    /// `running` is the plan of the attempt, if there is one, and `run` is the run whose clock names the destinations.
    pub(crate) fn new(
        definition: &'a Definition,
        store: &'a Store,
        attempt: Option<(&RunRecord, &Plan)>,
    ) -> Result<Self> {
        let plan = match attempt {
            Some((run, _)) => definition.plan_for(run)?,
            None => definition.plan_for_now()?,
        };
        let mut members = Members::of(definition, &plan, attempt.map(|(_, running)| running))?;
        let known = StoreKnowledge::of(store)?;
        // While some destinations catch up, the store says nothing of the others.
        members
            .list
            .retain(|member| known.tokens.is_empty() || known.tokens.contains_key(&member.copy_key()));
        let list = members.list.iter().map(|_| Log::default()).collect();
        let has_single_error_file =
            attempt.is_some_and(|(run, _)| !run.is_replay()) && plan.has_single_error_file();
        Ok(Self {
            logs: Logs { definition, store, members, known, list, has_single_error_file },
            offered: BTreeMap::new(),
        })
    }

    /// Reads a destination's log, and fails if another store's run has added to it.
    fn read_log(&mut self, index: usize) -> Result<()> {
        let (member, log) = (&self.logs.members.list[index], &mut self.logs.list[index]);
        let Some(keeper) = member.keeper.as_ref().filter(|_| !log.is_read) else { return Ok(()) };
        let known = StoreKnowledge::of(self.logs.store)?;
        for copy in keeper.copies(Patience::Retry)? {
            let is_in_step = known.is_in_step(member, &copy);
            if copy.feed == keeper.feed && !is_in_step {
                self.logs
                    .store
                    .save_copies(&[StateEntry { key: member.copy_key(), value: UNKNOWN_TOKEN.into() }])?;
                return Err(progress_conflict().in_stage(&member.stage));
            } else if copy.feed == keeper.feed {
                log.latest = Some(copy);
            } else if is_in_step {
                log.former = Some(copy);
            }
        }
        log.is_read = true;
        Ok(())
    }

    /// Makes the records that go with a commit's chunks. Call this before any target is given the commit.
    pub(crate) fn prepare(&mut self, commit: &Commit) -> Result<()> {
        self.offered.clear();
        for index in 0..self.logs.list.len() {
            let member = &self.logs.members.list[index];
            // A target that has given its receipt is not handed the commit again.
            let has_receipt = self
                .logs
                .known
                .receipts
                .get(&member.stage)
                .is_some_and(|(taken, _)| *taken == commit.sequence);
            if member.keeper.is_none() || !has_records_in(commit, member) || has_receipt {
                continue;
            }
            self.read_log(index)?;
            let state_id = self.logs.store.state_id();
            let has_commit =
                |copy: &Copy| copy.head.state_id == state_id && copy.head.sequence >= commit.sequence;
            if !self.logs.list[index].latest.as_ref().is_some_and(has_commit) {
                let made = self
                    .logs
                    .store
                    .view(None, |view| self.logs.record(index, Moment::Delivery(commit), view))?;
                self.offered.insert(self.logs.members.list[index].stage.clone(), made.record);
            }
        }
        Ok(())
    }

    pub(crate) fn offered_to(&self, stage: &str) -> Option<(&pipeline_api::ProgressPlace, &ProgressRecord)> {
        let member = self.logs.members.list.iter().find(|member| member.stage == stage)?;
        Some((&member.keeper.as_ref()?.place, &self.offered.get(stage)?.0))
    }

    /// Call this once the commit is delivered and its rejects are out. Returns the entries of
    /// [`crate::state::owner::StateOwner::Copies`] to save with the release. `is_quiet` says that the commit is of a
    /// poll that found nothing, whose entries can wait.
    pub(crate) fn confirm(&mut self, release: &Release<'_>, is_quiet: bool) -> Result<Vec<StateEntry>> {
        for (index, member) in self.logs.members.list.iter().enumerate() {
            if let Some((_, copy)) = self.offered.remove(&member.stage) {
                self.logs.list[index].latest = Some(copy);
            }
        }
        // Until its delivery starts, the run can be undone.
        if is_quiet || !(release.commit.last || self.logs.store.current_run()?.delivery_started) {
            return Ok(Vec::new());
        }
        self.save(Moment::Release(release), &|_| false)
    }

    /// Brings the copies in step with a store that has changed outside a commit. `begins_shards` also gives a copy to
    /// each destination that would suffer if that run were forgotten, unless the destination is known to be idle.
    pub(crate) fn sync(definition: &'a Definition, store: &'a Store, begins_shards: bool) -> Result<()> {
        let mut writer = Self::new(definition, store, None)?;
        let is_alone = writer.logs.members.list.len() == 1;
        let copies =
            writer.save(Moment::Rest, &|member| begins_shards && is_alone && member.suffers_rereading)?;
        store.save_copies(&copies)
    }

    /// Saves a record in every copy, if any of them lacks something.
    fn save(&mut self, moment: Moment<'_>, needs_copy: &dyn Fn(&Member) -> bool) -> Result<Vec<StateEntry>> {
        let is_due = |index: &usize| {
            let member = &self.logs.members.list[*index];
            self.logs.is_active(*index) || (member.keeper.is_some() && needs_copy(member))
        };
        let due: Vec<usize> = (0..self.logs.list.len()).filter(is_due).collect();
        if due.is_empty() {
            return Ok(Vec::new());
        }
        due.iter().try_for_each(|index| self.read_log(*index))?;
        let release = if let Moment::Release(release) = moment { Some(release) } else { None };
        let made = self.logs.store.view(release, |view| {
            let mut made = Vec::new();
            for index in &due {
                if !self.logs.is_holding(&self.logs.members.list[*index], moment, view)? {
                    made.push((*index, self.logs.record(*index, moment, view)?));
                }
            }
            Ok(made)
        })?;
        let has_news = made.iter().any(|(_, made)| made.has_news);
        for (index, Made { record: (record, copy), has_news: is_new }) in made {
            let log = &mut self.logs.list[index];
            let Some(keeper) = &self.logs.members.list[index].keeper else { continue };
            let is_level =
                log.latest.as_ref().is_some_and(|latest| latest.head.position() == copy.head.position());
            if copy.head.is_finished()
                && !self.logs.members.needs.remembers
                && !keeper.properties.outlasts_runs
            {
                keeper.with(|keeper, place| keeper.remove(place, &record.feed))?;
                log.latest = None;
            } else if is_new || (has_news && !is_level) {
                keeper.with(|keeper, place| keeper.append(place, &record))?;
                log.latest = Some(copy);
            }
            if let Some(former) =
                log.former.take().filter(|former| former.head.inputs == self.logs.members.needs.inputs)
            {
                keeper.with(|keeper, place| keeper.remove(place, &former.feed))?;
            }
        }
        let token = |index: &usize| StateEntry {
            key: self.logs.members.list[*index].copy_key(),
            value: self.logs.list[*index]
                .latest
                .as_ref()
                .map(|copy| copy.head.token.clone())
                .unwrap_or_default(),
        };
        Ok(due.iter().map(token).collect())
    }
}
