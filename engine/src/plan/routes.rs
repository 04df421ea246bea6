//! Works out a reject's [`Route`], so that a replay reaches the destinations that lack the record, and no others.

use pipeline_api::{CountsByStage, DestinationProperties, Distribution, Stage};

use crate::{
    plan::{graph::Edge, planned_stage::PlannedStage},
    state::records::reject::{NamedLane, Route},
};

/// What routes depend on in one stage.
struct RouteNode {
    name: String,
    inputs: Vec<Edge>,
    lanes: Vec<String>,
    /// The stage's output is not made from one input record at a time, or comes only once a target has been written.
    is_opaque: bool,
    is_origin: bool,
    drops_repeats: bool,
    is_incremental: bool,
    remaps_refusals: bool,
    /// The stage is a destination that would keep a record twice if it came twice.
    doubles_repeats: bool,
    needs_order: bool,
}

/// What follows from the place where a record was rejected.
#[derive(Default)]
pub(crate) struct RejectPath {
    pub route: Route,
    /// The deduplicators that are to forget the record.
    pub forgetting: Vec<String>,
    /// See [`crate::state::records::reject::RejectGroup::is_remembered`].
    pub is_remembered: bool,
}

/// Whether a destination's target depends on the order of the records. That includes one that both inserts and changes
/// rows by key, for which no repeat is safe.
pub(crate) fn needs_order(destination: &DestinationProperties) -> bool {
    destination.safe_repeats.order_matters()
        || (!destination.is_idempotent() && matches!(destination.distribution, Distribution::ByKey(_)))
}

impl RouteNode {
    fn lane(&self, edge: &Edge) -> NamedLane {
        (self.name.clone(), self.lanes.get(edge.lane).cloned().unwrap_or_default())
    }
}

/// The whole pipeline's graph, which a narrowed plan no longer has.
pub(crate) struct RouteMap {
    nodes: Vec<RouteNode>,
}

impl RouteMap {
    pub(crate) fn of(stages: &[PlannedStage]) -> Self {
        let node = |planned: &PlannedStage| RouteNode {
            name: planned.name.clone(),
            inputs: planned.inputs.clone(),
            lanes: planned.lane_names(),
            is_opaque: matches!(planned.stage, Stage::BlockingOperator(_) | Stage::Destination(_)),
            is_origin: planned.is_origin(),
            drops_repeats: matches!(&planned.stage, Stage::Processor(processor) if processor.properties().drops_repeats),
            remaps_refusals: planned
                .destination_properties()
                .is_some_and(|properties| properties.remaps_refusals),
            is_incremental: planned.is_incremental,
            doubles_repeats: planned
                .destination_properties()
                .is_some_and(|properties| !properties.is_idempotent()),
            needs_order: planned.destination_properties().as_ref().is_some_and(needs_order),
        };
        Self { nodes: stages.iter().map(node).collect() }
    }

    /// The path of a record that `stage` rejected in a commit with these `counts`. The deduplicators in `numbered_by`
    /// can forget it. If the record was being replayed, `earlier` is the route that it had then.
    pub(crate) fn path_to(
        &self,
        stage: &str,
        numbered_by: &[String],
        counts: &CountsByStage,
        earlier: Option<&Route>,
    ) -> RejectPath {
        let nodes = &self.nodes;
        let mut route =
            Route { after: None, forgotten_by: Vec::new(), ..earlier.cloned().unwrap_or_default() };
        let Some(rejecter) = self.position(stage) else {
            return RejectPath { route, ..RejectPath::default() };
        };
        let (mut forgetting, mut is_remembered) = (Vec::new(), false);
        // Between the stage that the walk has reached and the rejecter, more than this one record came of the record.
        let mut has_siblings = false;
        // By stage, whether the record can have passed it. The walk goes upstream from the rejecter.
        let mut is_on_path = vec![false; nodes.len()];
        is_on_path[rejecter] = true;
        let mut has_copies = false;
        for index in (0..rejecter).rev() {
            let node = &nodes[index];
            let edges = nodes
                .iter()
                .enumerate()
                .flat_map(|(reader, node)| node.inputs.iter().map(move |edge| (reader, edge)));
            let outputs: Vec<(usize, &Edge)> = edges.filter(|(_, edge)| edge.stage == index).collect();
            let taken: Vec<&Edge> =
                outputs.iter().filter(|(reader, _)| is_on_path[*reader]).map(|(_, edge)| *edge).collect();
            let Some(first) = taken.first() else { continue };
            is_on_path[index] = true;
            let creates = counts.of(&node.name).created > 0;
            let has_lanes = node.lanes.len() > 1;
            let readers_of = |edge: &&Edge| outputs.iter().filter(|(_, other)| other == edge).count();
            let rejoins = taken.iter().any(|edge| taken.iter().filter(|other| *other == edge).count() > 1);
            has_copies |= taken.iter().any(|edge| readers_of(edge) > 1);
            has_siblings |=
                has_copies || creates || node.is_opaque || (node.drops_repeats && taken.len() > 1);
            // A correction would repeat the siblings, which may have been loaded.
            let forgets = numbered_by.contains(&node.name)
                && !(has_siblings && self.leads_to(&node.name, |later| later.doubles_repeats));
            forgetting.extend(forgets.then(|| node.name.clone()));
            is_remembered |= node.drops_repeats && node.is_incremental && !forgets;
            // A replay that owes a record to several branches brings it once for each, and all of those must pass.
            let checks_again = forgets && !has_siblings;
            if checks_again {
                route.forgotten_by.insert(0, node.name.clone());
            }
            let is_bypassed = (node.drops_repeats && !checks_again) || (creates && has_lanes);
            if node.is_opaque || rejoins || (creates && !has_lanes) || (is_bypassed && taken.len() > 1) {
                route.multiplied_by = Some(node.name.clone());
            } else if is_bypassed && !route.passed.contains(&node.lane(first)) {
                route.passed.push(node.lane(first));
            }
        }
        let path =
            || nodes.iter().zip(&is_on_path).filter(|(_, is_on_path)| **is_on_path).map(|(node, _)| node);
        // Two origins may read the same file, and then each has a copy of the record.
        has_copies |= path().filter(|node| node.is_origin).count() > 1;
        // A replayed record that is rejected before it reaches its `toward` is still owed only to that stage.
        let is_reached = |toward: &String| path().any(|node| node.name == *toward);
        if route.toward.as_ref().map_or(has_copies, is_reached) {
            route.toward = Some(stage.into());
        }
        if let [only] = &nodes[rejecter].inputs[..] {
            route.after = Some(nodes[only.stage].lane(only));
        }
        route.is_remapped = nodes[rejecter].remaps_refusals;
        RejectPath { route, forgetting, is_remembered }
    }

    /// Whether the stage is, or leads to, a destination that [`needs_order`].
    pub(crate) fn is_ordered(&self, stage: &str) -> bool {
        self.leads_to(stage, |later| later.needs_order)
    }

    fn leads_to(&self, stage: &str, test: impl Fn(&RouteNode) -> bool) -> bool {
        self.nodes.iter().enumerate().any(|(index, node)| test(node) && self.is_fed_by(index, stage))
    }

    pub(crate) fn has(&self, stage: &str) -> bool {
        self.position(stage).is_some()
    }

    /// Whether the records of `origin`, which may be any stage, reach `stage`.
    pub(crate) fn connects(&self, origin: &str, stage: &str) -> bool {
        self.position(stage).is_some_and(|stage| self.is_fed_by(stage, origin))
    }

    fn is_fed_by(&self, stage: usize, origin: &str) -> bool {
        let node = &self.nodes[stage];
        node.name == origin || node.inputs.iter().any(|edge| self.is_fed_by(edge.stage, origin))
    }

    fn position(&self, stage: &str) -> Option<usize> {
        self.nodes.iter().position(|node| node.name == stage)
    }
}
