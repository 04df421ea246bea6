//! The order of the stages, and what becomes of event lanes.

use crate::{
    export::{Stage, StageRole},
    names,
    settings::{is_named, plain},
};

pub(crate) const FINISHER: &str = "PipelineFinisherDExecutor";

pub(crate) fn upstream<'a>(stage: &Stage, all: &'a [Stage]) -> Vec<&'a Stage> {
    let mut found: Vec<&Stage> = all.iter().filter(|other| stage.reads(other)).collect();
    let is_new = |found: &[&Stage], other: &Stage| found.iter().all(|known| known.name != other.name);
    while let Some(next) =
        all.iter().find(|it| is_new(&found, it) && found.iter().any(|known| known.reads(it)))
    {
        found.push(next);
    }
    found
}

/// Sorts the stages so that each comes after those that it reads, a branch at a time. Most then need no `input`.
pub(crate) fn ordered(mut waiting: Vec<Stage>) -> Vec<Stage> {
    let mut placed = Vec::<Stage>::new();
    while !waiting.is_empty() {
        let ready = waiting.iter().enumerate().filter(|(_, stage)| !waiting.iter().any(|it| stage.reads(it)));
        let nearness = |stage: &Stage| {
            let source = placed.iter().rposition(|it| stage.reads(it));
            let lane =
                source.and_then(|at| placed[at].outputs.iter().position(|it| stage.inputs.contains(it)));
            (std::cmp::Reverse(source), lane, stage.role != StageRole::Flow, !stage.is_origin)
        };
        // If the stages form a loop, none is ready. The loader reports the loop.
        let next = ready.min_by_key(|(_, stage)| nearness(stage)).map_or(0, |(index, _)| index);
        placed.push(waiting.remove(next));
    }
    placed
}

/// Adds an origin for each event lane that a stage reads, since converted stages have no event lanes.
pub(crate) fn add_event_origins(stages: &mut Vec<Stage>) {
    for index in 0..stages.len() {
        let owner = &stages[index];
        if stages.iter().any(|stage| stage.inputs.iter().any(|lane| owner.events.contains(lane))) {
            let is_taken = |name: &str| stages.iter().any(|stage| stage.name == name);
            stages.push(Stage {
                name: names::unique(&format!("{}_events", owner.name), is_taken),
                id: format!("the events of `{}`", owner.name),
                role: StageRole::Events,
                outputs: owner.events.clone(),
                is_origin: true,
                ..Stage::default()
            });
        }
    }
}

/// Whether the stage only uses an origin's events to end the run when the input ends.
fn only_finishes(stage: &Stage, all: &[Stage]) -> bool {
    let conditions = ["stageRecordPreconditions", "lanePredicates", "eventType"];
    let conditions =
        stage.configuration.iter().filter(|(name, _)| conditions.iter().any(|key| is_named(name, key)));
    let awaits_the_end = conditions.map(|(_, value)| plain(value)).all(|condition| {
        condition.contains("no-more-data") || matches!(condition.as_str(), "[]" | "null" | "")
    });
    let is_fed_by_origin = |events: &&Stage| {
        all.iter()
            .any(|owner| owner.is_origin && owner.role == StageRole::Flow && owner.events == events.outputs)
    };
    let sources = upstream(stage, all);
    let mut origins = sources.iter().filter(|source| source.is_origin).peekable();
    [FINISHER, "NullDTarget", "SelectorDProcessor"].contains(&stage.class())
        && awaits_the_end
        && origins.peek().is_some()
        && origins.all(is_fed_by_origin)
        && sources.iter().all(|source| source.is_origin || source.class() == "SelectorDProcessor")
}

/// Removes and returns the stages that only end the run, since a converted pipeline ends by itself.
pub(crate) fn remove_finishers(stages: &mut Vec<Stage>) -> Vec<Stage> {
    let finishing: Vec<bool> = stages.iter().map(|stage| only_finishes(stage, stages)).collect();
    let leads_elsewhere = |stage: &Stage| {
        let mut others = stages.iter().zip(&finishing).filter(|(_, finishes)| !**finishes);
        others.any(|(other, _)| upstream(other, stages).iter().any(|source| source.name == stage.name))
    };
    // A selector that stays needs a reader for each of its lanes.
    let is_needed = |stage: &Stage| {
        leads_elsewhere(stage)
            || upstream(stage, stages).iter().any(|it| !it.is_origin && leads_elsewhere(it))
    };
    let mut needless = (stages.iter().zip(&finishing))
        .map(|(stage, finishes)| (*finishes || stage.role == StageRole::Events) && !is_needed(stage))
        .collect::<Vec<_>>()
        .into_iter();
    let removed = stages.extract_if(.., |_| needless.next() == Some(true));
    removed.filter(|stage| stage.role == StageRole::Flow).collect()
}
