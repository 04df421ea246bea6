//! Finds combinations of sound stages that together would lose or double rows.

use pipeline_api::{Downstream, Stage, WriteMode};
use pipeline_config::{Findings, Pointer};

use crate::plan::{
    error_output::ErrorOutput,
    graph::{Edge, Graph, Vertex},
    planned_stage::{PlannedStage, built},
    unbounded::check_unbounded,
};

pub(crate) fn check(
    vertices: &[Vertex],
    stages: &[Option<PlannedStage>],
    graph: &Graph,
    errors: Option<&ErrorOutput>,
    findings: &mut Findings,
) {
    let incremental = built(stages).any(|(_, planned)| planned.is_incremental);
    let faults = findings.error_count();
    if stages.iter().all(Option::is_some) {
        check_unbounded(vertices, stages, graph, findings);
    }
    if findings.error_count() == faults {
        check_blocking(vertices, stages, graph, findings);
    }
    check_whole_files(vertices, stages, graph, findings);
    let loses = "an incremental run reads only what is new, so replacing this would lose the rest";
    if incremental && errors.is_some_and(|errors| !errors.is_folder()) {
        findings.error(
            &Pointer::default().join("errors").join("path"),
            format!("{loses}; name a folder, ending in `/`"),
        );
    }
    for (index, planned) in built(stages) {
        let Some(properties) = planned.destination_properties() else { continue };
        let Some(location) = &properties.location else { continue };
        let (name, at) = (&planned.name, &vertices[index].pointer);
        if let WriteMode::Replace { incremental_advice } = properties.write_mode
            && planned.is_incremental
        {
            findings.error(at, format!("stage `{name}`: {loses}; {incremental_advice}"));
        }
        let is_error_output = |errors: &ErrorOutput| {
            errors.path == *location
                || std::path::absolute(&errors.path).is_ok_and(|path| path == std::path::Path::new(location))
        };
        if properties.replaces() && errors.is_some_and(is_error_output) {
            findings.error(at, format!("stage `{name}` and `errors` would each replace {location}"));
        }
        for (other_index, other) in built(stages).filter(|(other, _)| *other != index) {
            // Each pair of destinations is reported once, at the later of the two.
            let collides = other_index < index
                && other.destination_properties().is_some_and(|other| other.location == properties.location);
            let is_shared = properties.shares_location
                && other.destination_properties().is_some_and(|other| other.shares_location)
                && !graph.is_lane_reader[index]
                && !graph.is_lane_reader[other_index];
            let collides = collides && !is_shared;
            if collides && (properties.replaces() || other.replaces()) {
                let message = format!(
                    "stages `{}` and `{name}` would each replace what the other writes to {location}; use one stage with both inputs",
                    other.name
                );
                findings.error(at, message);
            } else if collides && properties.is_idempotent() {
                let message = format!(
                    "stages `{}` and `{name}` write {location} one after the other, so the last record of a key may not win; use one stage with both inputs",
                    other.name
                );
                findings.warning(at, message);
            }
            if properties.has_slices
                && other.is_incremental
                && matches!(&other.stage, Stage::Processor(stage) if stage.properties().drops_repeats)
                && graph.leads(other_index, index)
            {
                let message = format!(
                    "stage `{}` would drop the records of a file that is reloaded, and `{name}` would then lose their rows; \
                     take it out, or use `distinct` with \"per_run\": true",
                    other.name
                );
                findings.error(at, message);
            }
            if let Stage::Processor(lookup) = &other.stage
                && lookup.properties().reads.is_some_and(|table| table.eq_ignore_ascii_case(location))
                && !properties.is_idempotent()
                && graph.leads(other_index, index)
            {
                let message = format!(
                    "stage `{name}` inserts into the table that the lookup `{}` reads. A lookup cannot see rows in flight, \
                     so a key that comes twice looks new both times; use \"strategy\": \"upsert\"",
                    other.name
                );
                findings.warning(at, message);
            }
        }
    }
}

/// The record of a whole file holds only its name, so the bytes would be lost unless a destination copies them.
fn check_whole_files(
    vertices: &[Vertex],
    stages: &[Option<PlannedStage>],
    graph: &Graph,
    findings: &mut Findings,
) {
    let takes_files =
        |planned: &PlannedStage| planned.destination_properties().is_some_and(|it| it.takes_whole_files);
    for (index, planned) in built(stages).filter(|_| stages.iter().all(Option::is_some)) {
        let taker = built(stages).find(|(later, other)| takes_files(other) && graph.leads(index, *later));
        let gives_files = planned.origin_properties().map(|origin| origin.gives_whole_files);
        let name = &planned.name;
        let message = match (gives_files, taker) {
            (Some(true), None) => {
                format!(
                    "stage `{name}` reads whole files, and no destination keeps them; give a file_destination \"format\": \"whole\""
                )
            }
            (Some(false), Some((_, taker))) => {
                format!(
                    "stage `{name}` gives records, and `{}` takes only whole files; give both the same `format`",
                    taker.name
                )
            }
            (None, Some(_)) if matches!(planned.stage, Stage::BlockingOperator(_)) => {
                format!(
                    "stage `{name}` keeps only the fields of its records, so whole files cannot pass through it"
                )
            }
            _ => continue,
        };
        findings.error(&vertices[index].pointer, message);
    }
}

/// Refuses a blocking operator the input that it cannot wait for the end of: a destination's lanes, and incremental
/// input where it needs all the records.
fn check_blocking(
    vertices: &[Vertex],
    stages: &[Option<PlannedStage>],
    graph: &Graph,
    findings: &mut Findings,
) {
    for (index, PlannedStage { name, stage, .. }) in built(stages) {
        let at = &vertices[index].pointer;
        let Stage::BlockingOperator(operator) = stage else { continue };
        if graph.is_lane_reader[index] {
            let message = format!(
                "stage `{name}` needs its whole input, and a destination's lanes flow a commit at a time; \
                 write them to a file, and read that in the next step of a job"
            );
            findings.error(&at.join("input"), message);
        }
        // An origin that archives or deletes its files gives each once, unless every run starts its output anew.
        let is_read_once = |edge: &Edge| {
            let mut feeders =
                built(stages).filter(|(other, _)| *other == edge.stage || graph.leads(*other, edge.stage));
            feeders.any(|(_, other)| matches!(&other.stage, Stage::Origin(origin) if origin.input_releaser().is_some()))
                && !built(stages).any(|(_, other)| other.replaces())
        };
        let is_incremental = |edge: &Edge| {
            stages[edge.stage].as_ref().is_some_and(|input| input.is_incremental) || is_read_once(edge)
        };
        let mut sides: Vec<bool> = graph.inputs[index].iter().map(is_incremental).collect();
        if !operator.has_sides() {
            sides = vec![sides.contains(&true)];
        }
        let mut downstream = Downstream::default();
        for (_, later) in built(stages).filter(|(later, _)| graph.leads(index, *later)) {
            if let Some(properties) =
                later.destination_properties().filter(|properties| properties.location.is_some())
            {
                downstream.by_key |= properties.is_idempotent();
                downstream.by_adding |= !properties.is_idempotent();
            }
        }
        if let Some(fault) = operator.fault_if_incremental(&sides, downstream) {
            let message = format!(
                "stage `{name}` reads from an incremental origin, or one that archives or deletes, so {fault}. If each run's records do stand alone, set \"per_run\": true"
            );
            findings.error(at, message);
        }
    }
}
