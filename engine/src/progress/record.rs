//! Makes the next record of a destination's log.

use std::collections::HashSet;

use pipeline_api::{ProgressRecord, Result, RunError, digest};

use crate::{
    plan::definition::Definition,
    progress::{
        head::{Body, Copy, FORMAT_VERSION, Head, Owed, shorten},
        member::{Member, Members},
        survey::StoreKnowledge,
    },
    state::{
        commits::Release,
        records::{
            commit::Commit,
            run::{RunRecord, RunStatus},
        },
        snapshot::StoreView,
        store::Store,
    },
};

/// A log is replaced by one whole record once it has this many, or once they outweigh the last whole one.
const MAX_LATER_RECORDS: usize = 100;

/// One destination's log, as far as this process knows it.
#[derive(Default)]
pub(super) struct Log {
    pub is_read: bool,
    pub latest: Option<Copy>,
    /// The log that the pipeline kept under its former name. It is removed once the new one has a record.
    pub former: Option<Copy>,
}

/// When a record is saved.
#[derive(Clone, Copy)]
pub(super) enum Moment<'a> {
    /// With a chunk of this commit.
    Delivery(&'a Commit),
    /// Just before the release.
    Release(&'a Release<'a>),
    /// While no commit is under way.
    Rest,
}

/// The logs of a pipeline's destinations, and what their records are made from.
pub(super) struct Logs<'a> {
    pub definition: &'a Definition,
    pub store: &'a Store,
    pub members: Members,
    pub known: StoreKnowledge,
    /// One for each member.
    pub list: Vec<Log>,
    pub has_single_error_file: bool,
}

impl Logs<'_> {
    /// Whether the destination has a copy, or records from before it had one.
    pub(super) fn is_active(&self, index: usize) -> bool {
        let member = &self.members.list[index];
        let has_token = self.known.tokens.get(&member.copy_key()).is_some_and(|token| !token.is_empty());
        member.keeper.is_some()
            && (self.list[index].latest.is_some()
                || has_token
                || self.known.receipts.contains_key(&member.stage))
    }

    /// A destination that has state entries in an unfinished run holds records back, so it has not had their input.
    pub(super) fn is_holding(
        &self,
        member: &Member,
        moment: Moment<'_>,
        view: &mut StoreView<'_, '_>,
    ) -> Result<bool> {
        let (Moment::Delivery(commit) | Moment::Release(&Release { commit, .. })) = moment else {
            return Ok(false);
        };
        let first = view.latest_run()?.map_or(0, |run| run.first_sequence);
        Ok(!commit.last && view.has_entries(&member.stage, first, commit.sequence)?)
    }

    pub(super) fn record(
        &self,
        index: usize,
        moment: Moment<'_>,
        view: &mut StoreView<'_, '_>,
    ) -> Result<Made> {
        let (member, log, needs) = (&self.members.list[index], &self.list[index], &self.members.needs);
        let mut run =
            view.latest_run()?.ok_or_else(|| RunError::internal("there is progress without a run"))?;
        let (commit, sequence) = match moment {
            Moment::Delivery(commit) | Moment::Release(&Release { commit, .. }) => {
                (Some(commit), commit.sequence)
            }
            Moment::Rest => (None, view.last_sequence()?),
        };
        if let Moment::Delivery(commit) = moment {
            run.counts.merge(&commit.counts);
            // What becomes of the commit's records is not known yet, so a run that resumes from here counts them as written.
            run.counts.0.values_mut().for_each(|counts| counts.output += counts.pending());
        }
        let state_id = self.store.state_id();
        let earlier = log.latest.as_ref().or(log.former.as_ref()).map(|copy| &copy.head);
        let has_ended = run.status == RunStatus::Succeeded;
        // The end of such a run deletes the entries of earlier runs.
        let has_deleted =
            has_ended && !run.is_replay() && (run.full || !(needs.is_incremental || needs.releases_input));
        let base = log.latest.as_ref().map(|copy| &copy.head).filter(|head| {
            head.state_id == state_id
                && head.owners == needs.owners
                && !head.is_reset
                && !has_deleted
                && head.run.shards.is_none()
        });

        let mut body = self.body_since(base, sequence, moment, view)?;
        let mut rejects =
            base.filter(|_| body.rejects.is_empty()).map(|head| head.rejects.clone()).unwrap_or_default();
        if has_ended || base.is_none() || commit.is_none() {
            let all = view.rejects(0)?;
            rejects = digest(&to_text(&all)?)[..16].into();
            if base.is_none_or(|head| head.rejects != rejects) {
                (body.rejects, body.has_all_rejects) = (all, true);
            }
        }
        let owed = self.owed(member, moment, &run);
        let followers = self.followers(moment, has_ended, view)?;
        let has_news = base.is_none_or(|head| {
            let has_refusals = head.owed.refusals
                && matches!(moment, Moment::Release(release) if !release.rejects.groups.is_empty());
            !body.entries.is_empty()
                || !body.rejects.is_empty()
                || body.has_all_rejects
                || has_refusals
                || (head.owed.rejects, head.owed.lanes) != (owed.rejects, owed.lanes)
                || head.followers != followers
                || head.run.status != run.status
        });
        let mut text = to_text(&body)?;
        let base = base.filter(|head| {
            head.later_records < MAX_LATER_RECORDS && head.later_bytes + text.len() <= head.whole_bytes
        });
        if base.is_none() && (earlier.is_some() || !body.has_all_rejects) {
            let all = Body {
                rejects: view.rejects(0)?,
                has_all_rejects: true,
                ..self.body_since(None, sequence, moment, view)?
            };
            text = to_text(&all)?;
        }

        let head = Head {
            format: FORMAT_VERSION,
            token: uuid::Uuid::new_v4().simple().to_string(),
            pipeline: self.definition.name().into(),
            environment: self.definition.environment().name().into(),
            inputs: needs.inputs.clone(),
            settings: member.settings.clone(),
            owners: needs.owners.clone(),
            location: member.location.clone(),
            ordinal: member.ordinal,
            state_id,
            sequence,
            followers,
            has_had_records: earlier.is_some_and(|head| head.has_had_records)
                || self.known.receipts.contains_key(&member.stage)
                || commit.is_none_or(|commit| has_records_in(commit, member)),
            is_reset: false,
            owed,
            rejects,
            whole_bytes: base.map_or(text.len(), |head| head.whole_bytes),
            later_bytes: base.map_or(0, |head| head.later_bytes + text.len()),
            later_records: base.map_or(0, |head| head.later_records + 1),
            run: RunRecord {
                fingerprint: shorten(&run.fingerprint),
                error: None,
                spool: None,
                delivery_started: true,
                read_all: commit.map_or(has_ended, |commit| commit.last),
                ..run
            },
        };
        let feed = member.keeper.as_ref().map(|keeper| keeper.feed.clone()).unwrap_or_default();
        let number = log.latest.as_ref().map_or(1, |copy| copy.number + 1);
        let record = ProgressRecord {
            feed: feed.clone(),
            number,
            head: to_text(&head)?,
            body: text,
            is_whole: base.is_none(),
        };
        Ok(Made { record: (record, Copy { feed, number, head, refused: 0 }), has_news })
    }

    /// The keys of the destinations that have no copy, and have had all the input so far.
    fn followers(
        &self,
        moment: Moment<'_>,
        has_ended: bool,
        view: &mut StoreView<'_, '_>,
    ) -> Result<Vec<String>> {
        let mut followers = Vec::new();
        for (_, member) in self.members.list.iter().enumerate().filter(|(index, _)| !self.is_active(*index)) {
            let is_awaiting_chunk =
                matches!(moment, Moment::Delivery(commit) if has_records_in(commit, member));
            // Without a keeper, a destination of a full read may be one that replaces all its output at the end.
            let may_need_all = member.keeper.is_none() && !self.members.needs.remembers && !has_ended;
            if !is_awaiting_chunk && !may_need_all && !self.is_holding(member, moment, view)? {
                followers.push(member.key.clone());
            }
        }
        Ok(followers)
    }

    /// What a copy with the head `base` lacks. The entries of destinations are about spool files, and are left out.
    fn body_since(
        &self,
        base: Option<&Head>,
        sequence: u64,
        moment: Moment<'_>,
        view: &mut StoreView<'_, '_>,
    ) -> Result<Body> {
        let next = base.map_or(0, |head| head.sequence + 1);
        // The release, and the lane readers, add to a commit that the copy may have already.
        let (first_entry, first_reject, settled) = match moment {
            Moment::Delivery(commit) => (next, next, commit.settled.clone()),
            Moment::Release(Release { entries, commit, rejects, .. })
                if entries.is_empty() && rejects.forgotten.is_empty() && !commit.has_lane_output =>
            {
                (next, next.min(sequence), Vec::new())
            }
            Moment::Release(_) | Moment::Rest => (next.min(sequence), next.min(sequence), Vec::new()),
        };
        let outlines = self.definition.stages().iter();
        let destinations: HashSet<&String> =
            outlines.filter(|stage| stage.destination.is_some()).map(|stage| &stage.name).collect();
        let mut entries = view.entries(first_entry, sequence)?;
        entries.retain(|entry| !destinations.contains(&entry.owner));
        Ok(Body { entries, rejects: view.rejects(first_reject)?, has_all_rejects: false, settled })
    }

    fn owed(&self, member: &Member, moment: Moment<'_>, run: &RunRecord) -> Owed {
        let rejected =
            |counts: &pipeline_api::CountsByStage| counts.0.values().map(|counts| counts.rejected).sum();
        let (Moment::Delivery(commit) | Moment::Release(&Release { commit, .. })) = moment else {
            return Owed::default();
        };
        let is_delivering = matches!(moment, Moment::Delivery(_));
        let rejects = if self.has_single_error_file && run.status != RunStatus::Succeeded {
            rejected(&run.counts)
        } else if is_delivering {
            rejected(&commit.counts)
        } else {
            0
        };
        if !is_delivering && rejects == 0 {
            return Owed::default();
        }
        let source = commit.sources.first().map(|read| read.source.name.clone()).unwrap_or_default();
        Owed {
            rejects,
            refusals: is_delivering && member.lists_refusals,
            lanes: is_delivering && member.has_lane_readers,
            source,
        }
    }
}

/// A record that is ready to be saved, and the copy that it will make.
pub(super) struct Made {
    pub record: (ProgressRecord, Copy),
    /// The log lacks something that the record has.
    pub has_news: bool,
}

pub(super) fn has_records_in(commit: &Commit, member: &Member) -> bool {
    commit.chunks.iter().any(|chunk| chunk.stage == member.stage && (chunk.rows > 0 || chunk.is_whole))
}

fn to_text(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(RunError::internal)
}
