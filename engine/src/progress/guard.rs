//! Refuses a new run that would give a destination records which it has already.

use pipeline_api::{Contents, Result, RunError};

use crate::{
    progress::{
        head::Copy,
        survey::{Position, Survey},
    },
    state::{owner::StateOwner, records::run::RunStatus},
};

/// Why a run would read again what a destination has had.
struct Doubt {
    cause: String,
    /// Comes before the remedies that always hold.
    remedy: String,
}

impl Doubt {
    fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Option<Self> {
        Some(Self { cause: cause.into(), remedy: remedy.into() })
    }
}

impl Survey<'_> {
    /// Call this before a new run starts, and before an unfinished one is given up to make way for it.
    pub(crate) fn check_nothing_is_doubled(&self, full: bool) -> Result<()> {
        self.check_environments()?;
        if self.options.append {
            return Ok(());
        }
        for (index, member) in self.members.list.iter().enumerate() {
            if member.is_guarded_by_store && self.known.receipts.contains_key(&member.stage) {
                self.check_by_store(full).map_err(|error| error.in_stage(&member.stage))?;
            }
            let Some(keeper) = &member.keeper else { continue };
            // The later files would undo an old one, were they not archived or deleted.
            let may_go_back =
                member.order_matters && self.needs().releases_input && self.findings[index].copy().is_none();
            let (doubt, harm) = match member.suffers_rereading {
                true => (self.doubt(index, full)?, "would be written twice"),
                false if may_go_back => (self.doubt_from_others(index)?, "could overwrite newer ones"),
                false => continue,
            };
            let Some(Doubt { cause, remedy }) = doubt else { continue };
            let state_id = self.findings[index].copy().map_or("", |copy| &copy.head.state_id);
            if keeper.with(|keeper, place| keeper.contents(place, state_id))? == Contents::Present {
                let advice = format!(
                    "{remedy}empty the target first; or pass --append if it does not have them, or is to have them again"
                );
                let message = format!("{cause}, so its records {harm}");
                return Err(RunError::new(message).advise(advice).in_stage(&member.stage));
            }
        }
        Ok(())
    }

    /// For a target that has had records, and of which only the store knows that.
    fn check_by_store(&self, full: bool) -> Result<()> {
        let needs = self.needs();
        let mut cause = (full && needs.is_incremental && !needs.releases_input)
            .then(|| "--full reads again the input that this target has had".to_owned());
        for (name, origin) in self.definition.plan_for_now()?.origins().filter(|_| !needs.remembers) {
            let entries = self.store.entries(&self.definition.state_owner(name))?;
            let input = origin.as_resumable().map_or(Ok(None), |origin| origin.repeated_input(&entries))?;
            cause = cause
                .or(input.map(|input| format!("this target has had {input}, which has not changed since")));
        }
        cause.map_or(Ok(()), |cause| {
            Err(RunError::new(format!("{cause}, so its records would be sent twice"))
                .advise("read only what is new, with an `incremental` origin and no --full; or pass --append to send them again"))
        })
    }

    /// Keeps a forgotten `--env` from adding masked records to a folder of real ones.
    fn check_environments(&self) -> Result<()> {
        for (member, finding) in self.members.list.iter().zip(&self.findings) {
            if let Some(keeper) =
                member.keeper.as_ref().filter(|keeper| !keeper.properties.judges_environment)
                && finding.belongs_to_production
                && !self.options.switch_environment
                && keeper.with(|keeper, place| keeper.contents(place, ""))? == Contents::Present
            {
                let message = format!(
                    "this target has been written for PROD, and this run is for {}",
                    self.definition.environment()
                );
                return Err(RunError::new(message)
                    .advise("pass --env PROD; or, to mix the two, --switch-env")
                    .in_stage(&member.stage));
            }
        }
        Ok(())
    }

    fn doubt(&self, index: usize, full: bool) -> Result<Option<Doubt>> {
        let (member, finding, needs) = (&self.members.list[index], &self.findings[index], self.needs());
        let copy = finding.copy().filter(|copy| copy.head.has_had_records);
        let is_overwritten = self.options.overwrite
            && member.keeper.as_ref().is_some_and(|keeper| keeper.properties.judges_overwrite);
        // Input that is taken away once it is loaded cannot be read again.
        let can_reread = needs.is_incremental && !needs.releases_input;
        if full
            && can_reread
            && !is_overwritten
            && (copy.is_some() || self.known.receipts.contains_key(&member.stage))
        {
            return Ok(Doubt::new(
                "--full reads again the input that this target has had",
                "to fill only a target that was emptied, dropped or restored, pass --restart without --full; or ",
            ));
        }
        let Some(copy) = copy else {
            return if finding.copy().is_none() { self.doubt_from_others(index) } else { Ok(None) };
        };
        let head = &copy.head;
        let has_ended_well = self
            .known
            .latest_run
            .as_ref()
            .is_some_and(|run| run.id == head.run.id && run.status == RunStatus::Succeeded);
        let is_cut_short = !head.is_finished() && !has_ended_well;
        if head.is_reset && (can_reread || is_cut_short) {
            return Ok(Doubt::new(
                "after `pipeline reset`, the run reads again the input that this target has had",
                "",
            ));
        }
        let is_unaccounted =
            !needs.remembers || (head.is_overtaken_by_shards() && finding.position != Position::Store);
        if is_cut_short && is_unaccounted {
            return Ok(Doubt::new(
                "an interrupted run has delivered part of the input, and this run would start from the top",
                "let that run finish as it was, with its own state store and without --restart; or ",
            ));
        }
        let has_one_origin = self.definition.stages().iter().filter(|stage| stage.is_origin).count() == 1;
        let starts_from_top = !needs.remembers || (full && !is_overwritten);
        if starts_from_top
            && has_one_origin
            && let Some(input) = self.repeated_input(index, copy)?
        {
            let remedy = if needs.remembers {
                ""
            } else {
                "to read only what is new, set \"incremental\": true on the origin; or "
            };
            return Ok(Doubt::new(
                format!("this target has had {input}, which has not changed since"),
                remedy,
            ));
        }
        Ok(None)
    }

    /// For a destination that has no copy of this pipeline's: another log there may be this pipeline's after all.
    fn doubt_from_others(&self, index: usize) -> Result<Option<Doubt>> {
        let (finding, needs, name) = (&self.findings[index], self.needs(), self.definition.name());
        if !needs.remembers || (finding.position == Position::Store && self.known.has_entries) {
            return Ok(None);
        }
        for other in finding.others.iter().filter(|other| other.head.has_had_records) {
            let pipeline = &other.head.pipeline;
            if needs.reads_log && other.head.inputs == needs.inputs {
                return Ok(Doubt::new(
                    format!(
                        "`{pipeline}` has loaded this target from the same log, and under a new name or with other destinations the run starts with a snapshot"
                    ),
                    "undo that change; or ",
                ));
            }
            if other.head.inputs == needs.inputs || self.repeated_input(index, other)?.is_some() {
                return Ok(Doubt::new(
                    format!("the pipeline `{pipeline}` has loaded this target from the same input"),
                    format!(
                        "if `{name}` is that pipeline, renamed and edited, set \"name\": \"{pipeline}\" in it; or "
                    ),
                ));
            }
        }
        Ok(None)
    }

    /// Names a part of the present input that the copy says has been loaded.
    fn repeated_input(&self, index: usize, copy: &Copy) -> Result<Option<String>> {
        let mut entries = self.snapshot_of(index, copy)?.entries;
        entries.retain(|entry| matches!(StateOwner::from_stored_name(&entry.owner), StateOwner::Origin(_)));
        let entries = entries.into_iter().map(|entry| (entry.key, entry.value)).collect();
        for (name, origin) in self.definition.plan_for_now()?.origins() {
            if let Some(origin) = origin.as_resumable()
                && let Some(input) = origin.repeated_input(&entries).map_err(|error| error.in_stage(name))?
            {
                return Ok(Some(input));
            }
        }
        Ok(None)
    }
}
