//! Finds out how far each destination has got, by comparing its copy of the progress with the state store.

use std::collections::BTreeMap;

use pipeline_api::{Contents, Environment, Outcome, Patience, Result, StateEntries, state_root};

use crate::{
    attempt::options::RunOptions,
    plan::definition::Definition,
    progress::{
        head::Copy,
        member::{Member, Members, Needs},
    },
    state::{
        owner::StateOwner,
        records::run::{RunRecord, RunStatus},
        store::Store,
    },
};

/// What the store knows of the copies.
pub(super) struct StoreKnowledge {
    /// By [`Member::copy_key`], the token of the record that the store is in step with, or nothing if there is no copy.
    pub tokens: StateEntries,
    pub latest_run: Option<RunRecord>,
    /// The commits that the targets may have taken without the store's knowing.
    undelivered: Vec<u64>,
    /// By stage.
    pub receipts: BTreeMap<String, (u64, Outcome)>,
    pub has_entries: bool,
    state_id: String,
}

impl StoreKnowledge {
    pub(super) fn of(store: &Store) -> Result<Self> {
        let receipts = store.receipts()?.into_iter().map(|receipt| (receipt.1.stage.clone(), receipt));
        Ok(Self {
            tokens: store.entries(&StateOwner::Copies)?,
            latest_run: store.latest_run()?,
            undelivered: store.undelivered()?.iter().map(|commit| commit.sequence).collect(),
            receipts: receipts.collect(),
            has_entries: store.state_owners()?.iter().any(|owner| *owner != StateOwner::Copies),
            state_id: store.state_id(),
        })
    }

    /// Whether the store's progress is about this destination. A store that tells of no copy is about them all.
    fn covers(&self, member: &Member) -> bool {
        self.tokens.is_empty() || self.tokens.keys().any(|key| key.starts_with(&member.key))
    }

    /// Whether the store has all that the copy has.
    pub(super) fn is_in_step(&self, member: &Member, Copy { head, .. }: &Copy) -> bool {
        let is_being_delivered = head.state_id == self.state_id
            && self.latest_run.as_ref().is_some_and(|run| run.id == head.run.id)
            && self.undelivered.contains(&head.sequence);
        is_being_delivered || self.tokens.get(&member.copy_key()) == Some(&head.token)
    }

    /// Whether the store has seen a table take a later commit than its copy has, as when a backup was restored.
    pub(super) fn is_ahead_of(&self, member: &Member, Copy { head, .. }: &Copy) -> bool {
        let has_later =
            |(sequence, outcome): &(u64, Outcome)| *sequence > head.sequence && !outcome.location.is_empty();
        state_root(&head.state_id) == state_root(&self.state_id)
            && self.tokens.keys().filter(|key| key.starts_with(&member.key)).count() == 1
            && head.run.shards.is_none()
            && self.receipts.get(&member.stage).is_some_and(has_later)
    }

    /// Whether the destination is known to have no copy, although others have. Its lane may be meant for another
    /// environment, so it is not reached until it has records.
    pub(super) fn is_idle(&self, member: &Member) -> bool {
        self.tokens.get(&member.copy_key()).is_some_and(String::is_empty)
            && !self.receipts.contains_key(&member.stage)
    }
}

/// Where the progress is that says what a destination has.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    Store,
    /// In the [`Finding::copy`] of the member with this index.
    CopyOf(usize),
    /// The destination has had nothing.
    Start,
}

/// What has been found at one destination.
pub(super) struct Finding {
    /// The latest record of this pipeline's own log.
    pub own: Option<Copy>,
    /// Without a log of its own: the log that this pipeline kept under another name, or for another path.
    pub inherited: Option<Copy>,
    /// The other logs of the same environment.
    pub others: Vec<Copy>,
    /// PROD has written here, and this environment never has.
    pub belongs_to_production: bool,
    pub position: Position,
}

impl Finding {
    pub(super) fn copy(&self) -> Option<&Copy> {
        self.own.as_ref().or(self.inherited.as_ref())
    }
}

/// Some destinations that have had the same input.
pub(crate) struct Group {
    pub(super) position: Position,
    /// Indices into [`Members::list`].
    pub(super) members: Vec<usize>,
}

pub(crate) struct Survey<'a> {
    pub(super) definition: &'a Definition,
    pub(super) options: &'a RunOptions,
    pub(super) store: &'a Store,
    pub(super) members: Members,
    pub(super) known: StoreKnowledge,
    /// One for each member.
    pub(super) findings: Vec<Finding>,
}

impl<'a> Survey<'a> {
    /// Asks the targets, and changes nothing.
    pub(crate) fn take(
        definition: &'a Definition,
        options: &'a RunOptions,
        store: &'a Store,
    ) -> Result<Self> {
        let members = Members::of(definition, &definition.plan_for_now()?, None)?;
        let mut survey = Self {
            definition,
            options,
            store,
            members,
            known: StoreKnowledge::of(store)?,
            findings: Vec::new(),
        };
        survey.findings = survey
            .ask_all()?
            .into_iter()
            .zip(&survey.members.list)
            .map(|(copies, member)| survey.sort(member, copies))
            .collect();
        for index in 0..survey.findings.len() {
            survey.findings[index].position = survey.position_by_copy(index)?;
        }
        for index in 0..survey.findings.len() {
            if survey.findings[index].copy().is_none() {
                survey.findings[index].position = survey.position_without_copy(index);
            }
        }
        Ok(survey)
    }

    pub(crate) fn needs(&self) -> &Needs {
        &self.members.needs
    }

    /// A destination that is not known to have had records may be out of reach, as a PROD lane's is from DEV, provided
    /// that another answers. It is asked again when it has records.
    fn ask_all(&self) -> Result<Vec<Vec<Copy>>> {
        let has_copies = self.known.tokens.values().any(|token| !token.is_empty());
        let keepers = self.members.list.iter().filter(|member| member.keeper.is_some()).count();
        let mut answers: Vec<Option<Vec<Copy>>> = Vec::new();
        for member in &self.members.list {
            let mut own = answers.iter().flatten().flatten().filter(|copy| self.is_own(copy));
            let is_follower = own.any(|copy| copy.head.followers.contains(&member.key));
            let has_had_records = self.known.receipts.contains_key(&member.stage)
                || self.known.tokens.get(&member.copy_key()).is_some_and(|token| !token.is_empty());
            answers.push(match &member.keeper {
                Some(keeper) if has_had_records || keepers == 1 => Some(keeper.copies(Patience::Retry)?),
                Some(keeper) if !(is_follower || (has_copies && self.known.is_idle(member))) => {
                    keeper.copies(Patience::OneAttempt).ok()
                }
                _ => None,
            });
        }
        if answers.iter().all(Option::is_none) {
            let ask = |member: &Member| {
                member.keeper.as_ref().map_or(Ok(Vec::new()), |keeper| keeper.copies(Patience::Retry))
            };
            return self.members.list.iter().map(ask).collect();
        }
        Ok(answers.into_iter().map(Option::unwrap_or_default).collect())
    }

    fn is_own(&self, copy: &Copy) -> bool {
        self.members
            .list
            .iter()
            .filter_map(|member| member.keeper.as_ref())
            .any(|keeper| keeper.feed == copy.feed)
    }

    fn sort(&self, member: &Member, mut copies: Vec<Copy>) -> Finding {
        let (needs, name) = (self.needs(), self.definition.name());
        let feed = member.keeper.as_ref().map(|keeper| &keeper.feed);
        let written = copies
            .iter()
            .map(|copy| &copy.head)
            .filter(|head| head.has_had_records && head.location == member.location);
        let environments: Vec<Environment> =
            written.filter_map(|head| head.environment.parse().ok()).collect();
        let belongs_to_production = environments.iter().any(|other| other.is_production())
            && !environments.contains(&self.definition.environment());
        copies.retain(|copy| {
            copy.head.environment == self.definition.environment().name()
                && copy.head.ordinal == member.ordinal
        });
        copies.sort_by_key(|copy| std::cmp::Reverse((copy.head.run.started, copy.head.sequence)));
        let mut take = |is_wanted: &dyn Fn(&Copy) -> bool| {
            copies.iter().position(is_wanted).map(|index| copies.remove(index))
        };
        let own = take(&|copy| Some(&copy.feed) == feed);
        let mut inherited = None;
        if own.is_none() && !needs.reads_log {
            // Only one pipeline can take an input's files away, so its other settings may have changed as well.
            let is_alike = |copy: &Copy| {
                copy.head.settings == member.settings || (needs.releases_input && needs.remembers)
            };
            inherited = take(&|copy| copy.head.inputs == needs.inputs && is_alike(copy));
            // Entries say which file or table they are about, so those for another path leave nothing out by mistake.
            if inherited.is_none()
                && needs.remembers
                && !(self.known.has_entries && self.known.covers(member))
            {
                inherited = take(&|copy| copy.head.pipeline == name && !copy.head.is_reset);
            }
        }
        Finding { own, inherited, others: copies, belongs_to_production, position: Position::Start }
    }

    fn position_by_copy(&self, index: usize) -> Result<Position> {
        let member = &self.members.list[index];
        let (Some(copy), Some(keeper)) = (self.findings[index].copy(), &member.keeper) else {
            return Ok(Position::Start);
        };
        let is_ahead = self.known.is_ahead_of(member, copy);
        let is_in_step = !is_ahead && self.known.is_in_step(member, copy);
        // Without --restart, the target's claim refuses a table that has lost what the store saw it take.
        let may_rebuild = self.options.restart || (self.options.full && self.needs().releases_input);
        if (is_in_step || is_ahead) && !may_rebuild {
            return Ok(Position::Store);
        }
        // With a date in its name, today's table is not the one that had the records.
        let may_be_lost = copy.head.has_had_records
            && copy.head.location == member.location
            && (may_rebuild || !self.needs().releases_input);
        let contents = if may_be_lost {
            keeper.with(|keeper, place| keeper.contents(place, &copy.head.state_id))?
        } else {
            Contents::Present
        };
        if contents == Contents::Collected && !is_in_step && self.needs().remembers && !self.options.full {
            tracing::warn!(
                "stage `{}`: none of the earlier output is left; if it was not taken away on purpose, --full loads everything again",
                member.stage
            );
        }
        let is_emptied = contents == Contents::Collected && self.options.full && self.needs().releases_input;
        Ok(if contents == Contents::Lost || is_emptied || (copy.head.is_reset && !is_in_step) {
            Position::Start
        } else if is_in_step {
            Position::Store
        } else {
            Position::CopyOf(index)
        })
    }

    fn position_without_copy(&self, index: usize) -> Position {
        let member = &self.members.list[index];
        let leads = |finding: &&Finding| {
            matches!(finding.position, Position::CopyOf(_))
                && finding.copy().is_some_and(|copy| copy.head.followers.contains(&member.key))
        };
        match self.findings.iter().find(leads) {
            Some(leader) => leader.position,
            None if self.known.covers(member) => Position::Store,
            None => Position::Start,
        }
    }

    /// Whether some target has had a run that the store does not know of.
    pub(crate) fn is_store_behind(&self) -> bool {
        self.findings.iter().any(|finding| matches!(finding.position, Position::CopyOf(_)))
    }

    pub(super) fn copy_at(&self, position: Position) -> Option<&Copy> {
        if let Position::CopyOf(index) = position { self.findings[index].copy() } else { None }
    }

    /// The destinations by their position. Those that the store is in step with come first, and the new ones last.
    pub(crate) fn groups(&self) -> Vec<Group> {
        let is_blank = !self.known.has_entries && self.unfinished_run().is_none();
        let has_store = self.findings.iter().any(|finding| finding.position == Position::Store);
        let mut groups: Vec<Group> = Vec::new();
        for (index, finding) in self.findings.iter().enumerate() {
            let position = match finding.position {
                Position::Start if is_blank && has_store => Position::Store,
                position => position,
            };
            let head_at = |position| self.copy_at(position).map(|copy| &copy.head);
            let is_same = |group: &&mut Group| match head_at(group.position).zip(head_at(position)) {
                Some((left, right)) => left.position() == right.position(),
                None => group.position == position,
            };
            let Some(group) = groups.iter_mut().find(is_same) else {
                groups.push(Group { position, members: vec![index] });
                continue;
            };
            group.members.push(index);
            // Of two records of one commit, the one that was saved after the delivery has more.
            if head_at(position).is_some_and(|head| head.owed == Default::default()) {
                group.position = position;
            }
        }
        groups.sort_by_key(|group| match group.position {
            Position::Store if !is_blank => 0,
            Position::CopyOf(_) => 1,
            Position::Store | Position::Start => 2,
        });
        let has_lost = self
            .findings
            .iter()
            .any(|finding| finding.position == Position::Start && finding.copy().is_some());
        if is_blank && (groups.len() > 1 || has_lost) {
            groups
                .iter_mut()
                .filter(|group| group.position == Position::Store)
                .for_each(|group| group.position = Position::Start);
        }
        if groups.is_empty() {
            groups.push(Group { position: Position::Store, members: Vec::new() });
        }
        groups
    }

    pub(super) fn unfinished_run(&self) -> Option<&RunRecord> {
        self.known.latest_run.as_ref().filter(|run| run.status == RunStatus::Unfinished)
    }

    /// The destinations that the store tells of, if it is in step with them all.
    pub(crate) fn stages_of_store(&self) -> Option<Vec<String>> {
        let covered =
            self.members.list.iter().zip(&self.findings).filter(|(member, _)| self.known.covers(member));
        covered
            .map(|(member, finding)| (finding.position == Position::Store).then(|| member.stage.clone()))
            .collect()
    }

    pub(crate) fn stages_of(&self, group: &Group) -> Vec<String> {
        group.members.iter().map(|index| self.members.list[*index].stage.clone()).collect()
    }
}
