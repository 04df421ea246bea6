//! Brings the state store to the position of some destinations, so that a run goes on from there.

use pipeline_api::{Chunk, Result, RunError, SafeRepeats, StateEntry};

use crate::{
    progress::{
        head::{Copy, fold, lengthen},
        survey::{Group, Position, Survey},
    },
    state::{
        owner::StateOwner,
        records::{
            commit::Commit,
            run::{RunRecord, RunStatus},
        },
        snapshot::{Import, SavedEntry, Snapshot},
    },
};

/// A store's progress, held in memory while the store serves other destinations.
pub(crate) struct Shelved {
    pub(super) snapshot: Snapshot,
    pub(super) copies: Vec<StateEntry>,
}

/// What becomes of a run that a copy says is unfinished.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unfinished {
    Resume,
    GiveUp,
}

impl Survey<'_> {
    /// One group of all the destinations, if one run can serve them all. `None` if they must catch up apart.
    pub(crate) fn as_one_group(&self, full: bool) -> Result<Option<(Group, Unfinished)>> {
        let mut groups = self.groups();
        let members = (0..self.findings.len()).collect();
        if groups.len() == 1 {
            return Ok(groups.pop().map(|group| (group, Unfinished::Resume)));
        }
        let mut positions = groups.iter().map(|group| group.position);
        let position = if (full && !self.needs().releases_input) || !self.needs().remembers {
            positions.next()
        } else if !self.needs().reads_log {
            return Ok(None);
        } else if self.definition.plan_for_now()?.repeats().safe >= SafeRepeats::InputInOrder {
            positions.min_by_key(|position| match position {
                Position::Start => 0,
                Position::CopyOf(_) => self.copy_at(*position).map_or(0, |copy| copy.head.sequence),
                Position::Store => self.store_sequence(),
            })
        } else {
            return Err(RunError::new(
                "the destinations have had different parts of the change log, and not all of them can take a change twice",
            )
            .advise("empty those that only add records, and take a new snapshot with --restart --full"));
        };
        Ok(position.map(|position| (Group { position, members }, Unfinished::GiveUp)))
    }

    /// Whether the store will have an unfinished run once it has adopted the group's position.
    pub(crate) fn has_run_to_resume(&self, group: &Group, unfinished: Unfinished) -> bool {
        let can_resume = |copy: &Copy| !copy.head.is_finished() && self.can_resume(copy);
        let is_own = group.position == Position::Store && self.unfinished_run().is_some();
        unfinished == Unfinished::Resume && (is_own || self.copy_at(group.position).is_some_and(can_resume))
    }

    fn can_resume(&self, Copy { head, .. }: &Copy) -> bool {
        head.inputs == self.needs().inputs && head.run.shards.is_none()
    }

    /// For a command that has no run of its own to catch up in: adopts the position of all the destinations.
    pub(crate) fn adopt_common(&self, unfinished: Unfinished) -> Result<()> {
        let Some((group, found)) = self.as_one_group(self.options.full)? else {
            return Err(RunError::new("the destinations have had different input").advise(
                "bring them level with a plain `pipeline run` first, at a time when no new input arrives",
            ));
        };
        self.adopt(&group, if found == Unfinished::GiveUp { found } else { unfinished })
    }

    /// The latest commit of the destinations that the store is in step with.
    fn store_sequence(&self) -> u64 {
        let in_step = self.findings.iter().filter(|finding| finding.position == Position::Store);
        in_step.filter_map(|finding| Some(finding.copy()?.head.sequence)).max().unwrap_or(0)
    }

    /// Makes the store's progress that of the group. An unfinished run of the store's own stays only if the store is in
    /// step with the group, and `unfinished` allows it.
    pub(crate) fn adopt(&self, group: &Group, unfinished: Unfinished) -> Result<()> {
        let copies = self.tokens_of(group);
        if group.position != Position::Store || unfinished == Unfinished::GiveUp {
            self.give_up_unfinished()?;
        }
        let Some(copy) = self.copy_at(group.position) else {
            if group.position == Position::Start {
                let mut snapshot = Snapshot::default();
                if let Some((index, copy)) = self.copy_of_lost(group) {
                    let loaded = if self.known.has_entries {
                        self.store.snapshot()?
                    } else {
                        self.snapshot_of(index, copy)?
                    };
                    self.rewind(&loaded, &mut snapshot)?;
                }
                return self.restore(&Shelved { snapshot, copies });
            }
            let is_new = |entry: &&StateEntry| self.known.tokens.get(&entry.key) != Some(&entry.value);
            let changed: Vec<_> = copies.iter().filter(is_new).cloned().collect();
            return if changed.is_empty() { Ok(()) } else { self.store.save_copies(&changed) };
        };
        let Position::CopyOf(index) = group.position else { return Ok(()) };
        self.check_nothing_is_owed(group)?;
        let mut snapshot = self.snapshot_of(index, copy)?;
        if self.known.is_ahead_of(&self.members.list[index], copy) {
            self.rewind(&self.store.snapshot()?, &mut snapshot)?;
        }
        let head = &copy.head;
        if head.inputs != self.needs().inputs {
            // The other input's own log may still be in use, and a reject must be replayed from one list only.
            snapshot.rejects.clear();
        }
        let status = if head.is_finished() {
            RunStatus::Succeeded
        } else if unfinished == Unfinished::Resume && self.can_resume(copy) {
            RunStatus::Unfinished
        } else {
            RunStatus::GivenUp
        };
        let fingerprint = lengthen(&head.run.fingerprint, self.definition.fingerprint());
        let run = RunRecord { status, fingerprint, shards: None, ..head.run.clone() };
        let stage = &self.members.list[index].stage;
        if head.pipeline == self.definition.name() {
            tracing::info!("going on from the progress that the target of `{stage}` keeps");
        } else {
            tracing::info!(
                "going on from the progress that the target of `{stage}` keeps for `{}`, which is this pipeline under another name",
                head.pipeline
            );
        }
        self.store.import(Import {
            snapshot: &snapshot,
            state_id: &head.state_id,
            sequence: self.last_sequence(),
            run: Some(run),
            copies,
        })
    }

    /// Like [`Self::adopt`], for one of several groups. The store then tells of no other destination. A group that has
    /// had nothing is owed the input that `leader` has had, even where that has been archived.
    pub(crate) fn adopt_alone(&self, group: &Group, leader: Option<&Shelved>) -> Result<()> {
        if let Some(leader) =
            leader.filter(|_| group.position == Position::Start && self.needs().releases_input)
        {
            let mut snapshot = Snapshot::default();
            self.rewind(&leader.snapshot, &mut snapshot)?;
            self.give_up_unfinished()?;
            return self.restore(&Shelved { snapshot, copies: self.tokens_of(group) });
        }
        self.adopt(group, Unfinished::GiveUp)?;
        if group.position == Position::Store { self.restore(&self.shelve(group)?) } else { Ok(()) }
    }

    /// The copy of a destination in the group that has lost its records, if its input has been taken away.
    fn copy_of_lost(&self, group: &Group) -> Option<(usize, &Copy)> {
        let mut copies =
            group.members.iter().filter_map(|index| Some((*index, self.findings[*index].copy()?)));
        copies.find(|(_, copy)| {
            !copy.head.is_reset && group.position == Position::Start && self.needs().releases_input
        })
    }

    /// Whether adopting the group's position makes a plain run load everything, the archive included.
    pub(crate) fn rebuilds(&self, group: &Group) -> bool {
        self.copy_of_lost(group).is_some()
    }

    /// Adds to `had` that the input is owed which only `loaded` has, for each origin that takes its input away.
    fn rewind(&self, loaded: &Snapshot, had: &mut Snapshot) -> Result<()> {
        for (name, origin) in self.definition.plan_for_now()?.origins() {
            let (owner, takes_away) =
                (self.definition.state_owner(name).stored_name(), origin.input_releaser().is_some());
            let Some(origin) = origin.as_resumable().filter(|_| takes_away) else { continue };
            let [loaded, own] = [loaded, &*had].map(|snapshot| {
                let own = snapshot.entries.iter().filter(|entry| entry.owner == owner);
                own.map(|entry| (entry.key.clone(), entry.value.clone())).collect()
            });
            let entries =
                origin.rewound(&loaded, &own, self.options.append).map_err(|error| error.in_stage(name))?;
            let saved =
                |StateEntry { key, value }| SavedEntry { owner: owner.clone(), key, sequence: 0, value };
            had.entries.extend(entries.into_iter().map(saved));
        }
        Ok(())
    }

    pub(super) fn snapshot_of(&self, index: usize, copy: &Copy) -> Result<Snapshot> {
        let Some(keeper) = &self.members.list[index].keeper else { return Ok(Snapshot::default()) };
        keeper.with(|keeper, place| fold(&keeper.bodies(place, &copy.feed, copy.number)?))
    }

    /// Commits go on being numbered after those of every copy, since the names of files hold their numbers.
    fn last_sequence(&self) -> u64 {
        self.findings.iter().filter_map(|finding| Some(finding.copy()?.head.sequence)).max().unwrap_or(0)
    }

    fn tokens_of(&self, group: &Group) -> Vec<StateEntry> {
        let entry = |index: &usize| {
            let (member, finding) = (&self.members.list[*index], &self.findings[*index]);
            let key = member.copy_key();
            let value = match finding.copy() {
                // The commit may yet be given up, and the store is then not in step with this record.
                Some(copy) if group.position == Position::Store && self.known.is_in_step(member, copy) => {
                    self.known.tokens.get(&key).cloned().unwrap_or_default()
                }
                Some(copy) => copy.head.token.clone(),
                None => String::new(),
            };
            StateEntry { key, value }
        };
        group.members.iter().map(entry).collect()
    }

    /// The survey is then out of date, since a target may have a commit that the store has forgotten.
    pub(crate) fn give_up_unfinished(&self) -> Result<()> {
        if self.store.unfinished_run()?.is_some() {
            self.store.give_up_run(&self.definition.updating_destinations())?;
            self.store.clear_spool(&self.definition.plan_for_now()?.staging_folders());
        }
        Ok(())
    }

    /// The store's first undelivered commit, if every destination has taken it, and its error records or its lanes are still
    /// owed. Giving that commit up would lose them, since its input is not read again.
    pub(crate) fn commit_that_owes(&self) -> Result<Option<Commit>> {
        let Some(commit) = self.store.undelivered()?.into_iter().next() else { return Ok(None) };
        let record_of = |chunk: &Chunk| {
            let index = self.members.list.iter().position(|member| member.stage == chunk.stage)?;
            self.findings[index].copy().filter(|copy| copy.head.sequence == commit.sequence)
        };
        let is_taken = commit.chunks.iter().all(|chunk| chunk.rows == 0 || record_of(chunk).is_some());
        let owes = commit
            .chunks
            .iter()
            .filter_map(record_of)
            .any(|copy| copy.owed_rejects() > 0 || copy.head.owed.lanes);
        Ok((is_taken && owes).then_some(commit))
    }

    /// Refuses to go on past a commit whose error records, or whose lanes, were only in a spool that is not here.
    fn check_nothing_is_owed(&self, group: &Group) -> Result<()> {
        let Some(Copy { head, .. }) = self.copy_at(group.position) else { return Ok(()) };
        if head.owed == Default::default() {
            return Ok(());
        }
        let copies = group.members.iter().filter_map(|index| self.findings[*index].copy());
        let refused: u64 = copies.map(|copy| copy.owed_rejects() - copy.head.owed.rejects).sum();
        let lost = match head.owed.rejects + refused {
            0 if !head.owed.lanes => return Ok(()),
            0 => "the readers of its lanes had its records".into(),
            count => format!("the error output had its {count} bad record(s)"),
        };
        if self.options.append {
            tracing::warn!(
                "going on, although a run delivered a commit from {} and ended before {lost}",
                head.owed.source
            );
            return Ok(());
        }
        Err(RunError::new(format!(
            "a run with another state store delivered a commit from {}, and ended before {lost}",
            head.owed.source
        ))
        .advise("let that run finish, with its own --state and its own destinations; or, if that store is gone, pass --append to go on without them"))
    }

    /// Takes the store's progress for this group into memory.
    pub(crate) fn shelve(&self, group: &Group) -> Result<Shelved> {
        let is_of_group =
            |key: &String| group.members.iter().any(|index| key.starts_with(&self.members.list[*index].key));
        let tokens = self.store.entries(&StateOwner::Copies)?.into_iter().filter(|(key, _)| is_of_group(key));
        let copies = tokens.map(|(key, value)| StateEntry { key, value }).collect();
        Ok(Shelved { snapshot: self.store.snapshot()?, copies })
    }

    /// Puts progress from memory into the store, which must have no unfinished run.
    pub(crate) fn restore(&self, shelved: &Shelved) -> Result<()> {
        self.store.import(Import {
            snapshot: &shelved.snapshot,
            state_id: &self.store.state_id(),
            sequence: self.last_sequence(),
            run: None,
            copies: shelved.copies.clone(),
        })
    }
}
