//! A pipeline's destinations, as the holders of its progress.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::{
    Claim, Content, KeeperProperties, MASK_KEY_SETTING, Patience, ProgressKeeper, ProgressPlace, Result,
    RunError, Stage, Target, digest,
};
use serde_json::json;

use crate::{
    config::settings::OnError,
    plan::{definition::Definition, pipeline::Plan},
    progress::head::Copy,
};

fn short_digest(value: &serde_json::Value) -> String {
    digest(&value.to_string())[..16].into()
}

/// What the pipeline as a whole needs of its progress.
#[derive(Clone)]
pub(crate) struct Needs {
    /// A run leaves out what earlier runs loaded. Otherwise only an interrupted run has progress.
    pub remembers: bool,
    pub is_incremental: bool,
    pub releases_input: bool,
    /// An origin reads a log, which its server discards once any run has had it.
    pub reads_log: bool,
    pub(super) inputs: String,
    pub(super) owners: String,
    has_named_inputs: bool,
}

impl Needs {
    fn of(plan: &Plan) -> Self {
        let origins: Vec<_> = plan
            .stages
            .iter()
            .filter_map(|planned| Some((&planned.name, planned.origin_properties()?)))
            .collect();
        let mut inputs: Vec<&String> = origins.iter().map(|(_, properties)| &properties.input).collect();
        inputs.sort();
        Self {
            remembers: plan.is_incremental() || (plan.releases_input() && !plan.repeats().needs_whole_input),
            is_incremental: plan.is_incremental(),
            releases_input: plan.releases_input(),
            reads_log: origins.iter().any(|(_, properties)| properties.content == Content::ChangeLog),
            has_named_inputs: inputs.iter().all(|input| !input.is_empty()),
            inputs: short_digest(&json!(inputs)),
            owners: short_digest(&json!(
                plan.stages
                    .iter()
                    .filter(|it| it.destination_properties().is_none())
                    .map(|it| &it.name)
                    .collect::<Vec<_>>()
            )),
        }
    }
}

/// A destination that keeps its records somewhere. Lane readers are left out: they go with the stage that they read.
pub(crate) struct Member {
    pub stage: String,
    /// Names the destination by its location, which outlasts the renaming of a stage.
    pub(super) key: String,
    pub(super) ordinal: usize,
    /// A digest of the location in this run.
    pub(super) location: String,
    /// The stages that lead here, this one among them.
    pub(super) upstream: Vec<String>,
    pub(super) settings: String,
    /// Reading all the input again would double the records, or invent a history.
    pub(super) suffers_rereading: bool,
    /// See [`pipeline_api::DestinationProperties::is_guarded_by_store`].
    pub(super) is_guarded_by_store: bool,
    pub(super) order_matters: bool,
    pub(super) lists_refusals: bool,
    pub(super) has_lane_readers: bool,
    pub(super) keeper: Option<Keeper>,
}

/// The way to one destination's copies.
pub(super) struct Keeper {
    /// The name of this pipeline's own log.
    pub feed: String,
    pub place: ProgressPlace,
    pub properties: KeeperProperties,
    target: Arc<Mutex<dyn Target>>,
}

impl Keeper {
    pub(super) fn with<T>(
        &self,
        work: impl FnOnce(&mut dyn ProgressKeeper, &ProgressPlace) -> Result<T>,
    ) -> Result<T> {
        let mut target = self.target.lock();
        let keeper =
            target.as_progress_keeper().ok_or_else(|| RunError::internal("a target keeps no progress"))?;
        work(keeper, &self.place).map_err(|error| error.in_stage(&self.place.stage))
    }

    /// The latest record of every pipeline's log at this place.
    pub(super) fn copies(&self, patience: Patience) -> Result<Vec<Copy>> {
        self.with(|keeper, place| keeper.latest(place, patience)?.into_iter().map(Copy::parse).collect())
    }
}

pub(crate) struct Members {
    pub needs: Needs,
    pub list: Vec<Member>,
}

impl Members {
    /// `plan` is the whole pipeline's. Where `running` has the same stage, its target is used, which saves a connection.
    pub(crate) fn of(definition: &Definition, plan: &Plan, running: Option<&Plan>) -> Result<Self> {
        let needs = Needs::of(plan);
        let resting = |stage: &str| {
            let outline = definition.stages().iter().find(|outline| outline.name == stage);
            outline.and_then(|outline| outline.destination.as_ref()?.location.clone()).unwrap_or_default()
        };
        let mut twin = None;
        let mut list: Vec<Member> = Vec::new();
        for (index, planned) in plan.stages.iter().enumerate().filter(|(_, planned)| !planned.is_lane_reader)
        {
            let Some(properties) = planned.destination_properties() else { continue };
            let Some(location) = &properties.location else { continue };
            let (stage, resting_location) = (planned.name.clone(), resting(&planned.name));
            let ordinal = list.iter().filter(|other| resting(&other.stage) == resting_location).count();
            let key = short_digest(&json!([resting_location, ordinal]));
            let is_wanted = !properties.replaces()
                && (needs.remembers || (needs.has_named_inputs && !properties.is_idempotent()));
            let in_use = running.and_then(|running| target_of(running, &stage));
            let is_claimed = in_use.is_some();
            let mut keeper = None;
            if is_wanted
                && let Some(target) = in_use.or_else(|| target_of(plan, &stage))
                && let Some(kept) = keeper_properties(&target, &stage)
            {
                if !is_claimed {
                    let claim = Claim { pipeline: definition.name().into(), ..Claim::default() };
                    target.lock().claim(&Claim { environment: definition.environment(), ..claim })?;
                }
                let twin: &Plan = match &mut twin {
                    Some(twin) => twin,
                    None => twin.insert(definition.plan_twin()?),
                };
                let other = twin.stages.iter().find(|other| other.name == stage);
                let other_location =
                    other.and_then(|other| other.destination_properties()?.location).unwrap_or_default();
                // What an origin keeps on its server for a log is named after the store.
                let store = needs.reads_log.then(|| definition.store_name());
                let feed =
                    json!([definition.name(), definition.environment().name(), needs.inputs, ordinal, store]);
                let place = ProgressPlace { stage: stage.clone(), resting_location, other_location };
                keeper = Some(Keeper { feed: short_digest(&feed), place, properties: kept, target });
            }
            let adds_history = keeper.as_ref().is_some_and(|keeper| keeper.properties.adds_history);
            let upstream = plan.upstream_of(index);
            list.push(Member {
                key,
                ordinal,
                location: short_digest(&json!(location)),
                settings: settings_of(definition, &upstream),
                suffers_rereading: !properties.is_idempotent() || (adds_history && needs.remembers),
                is_guarded_by_store: properties.is_guarded_by_store,
                order_matters: properties.safe_repeats.order_matters(),
                lists_refusals: planned.on_refusal() != OnError::Discard,
                has_lane_readers: !planned.routed.is_empty(),
                upstream,
                keeper,
                stage,
            });
        }
        Ok(Self { needs, list })
    }
}

impl Member {
    /// The key of the entry of [`crate::state::owner::StateOwner::Copies`] that is about this pipeline's own log.
    pub(super) fn copy_key(&self) -> String {
        format!("{}/{}", self.key, self.keeper.as_ref().map_or("", |keeper| &keeper.feed))
    }
}

fn target_of(plan: &Plan, stage: &str) -> Option<Arc<Mutex<dyn Target>>> {
    plan.stages.iter().find_map(|planned| match &planned.stage {
        Stage::Destination(destination) if planned.name == stage => destination.target(),
        _ => None,
    })
}

fn keeper_properties(target: &Mutex<dyn Target>, stage: &str) -> Option<KeeperProperties> {
    target.lock().as_progress_keeper()?.properties(stage)
}

/// A digest of what decides the records that these stages make. Where a database or a folder is may change.
fn settings_of(definition: &Definition, stages: &[String]) -> String {
    let is_of_stages =
        |setting: &str| stages.iter().any(|stage| setting.ends_with(&format!(" of stage `{stage}`")));
    let decides = |(setting, _): &(&String, &String)| {
        is_of_stages(setting)
            && !["`connection`", "`path`", MASK_KEY_SETTING].iter().any(|name| setting.contains(name))
    };
    short_digest(&json!(definition.fingerprint().iter().filter(decides).collect::<Vec<_>>()))
}
