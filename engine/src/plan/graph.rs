//! Connects the stages, and checks that every record has somewhere to go.

use pipeline_api::{Result, Role};
use pipeline_config::{Findings, Pointer};
use pipeline_data::did_you_mean;

/// A stage's wiring. A faulty stage may leave its role or its lanes unknown, and then no fault is reported for them.
pub(crate) struct Vertex {
    pub name: String,
    pub pointer: Pointer,
    pub role: Option<Role>,
    /// `None` for the default, the stage before.
    pub inputs: Option<Vec<String>>,
    /// Empty for a stage with one output, and `None` if unknown.
    pub lanes: Option<Vec<String>>,
    /// The stage tells its inputs apart, so it may read the same output twice.
    pub has_sides: bool,
}

/// One output of a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Edge {
    pub stage: usize,
    pub lane: usize,
}

pub(crate) struct Graph {
    /// For each stage, the outputs that it reads.
    pub inputs: Vec<Vec<Edge>>,
    /// The stages in the file's order, except that each comes after those that it reads, and lane readers come last.
    pub order: Vec<usize>,
    /// For each stage, whether its records come from a destination's lanes.
    pub is_lane_reader: Vec<bool>,
}

impl Graph {
    pub(crate) fn connect(vertices: &[Vertex], findings: &mut Findings) -> Self {
        check_names(vertices, findings);
        let faults = findings.error_count();
        let inputs: Vec<Vec<Edge>> =
            (0..vertices.len()).map(|stage| inputs_of(stage, vertices, findings)).collect();
        // After a misspelt input, the output that was meant would be reported as unread too.
        if findings.error_count() == faults {
            check_outputs_are_read(vertices, &inputs, findings);
        }
        let mut order: Vec<usize> = Vec::new();
        let is_ready = |stage: &usize, order: &[usize]| {
            !order.contains(stage) && inputs[*stage].iter().all(|edge| order.contains(&edge.stage))
        };
        while let Some(stage) = (0..vertices.len()).find(|stage| is_ready(stage, &order)) {
            order.push(stage);
        }
        let is_lane_reader = find_lane_readers(vertices, &inputs, &order, findings);
        order.sort_by_key(|&stage| is_lane_reader[stage]);
        let graph = Self { inputs, order, is_lane_reader };
        let looped =
            (0..vertices.len()).filter(|&stage| !graph.order.contains(&stage) && graph.leads(stage, stage));
        if let looped @ [first, ..] = &looped.collect::<Vec<_>>()[..] {
            let names: Vec<&str> = looped.iter().map(|&stage| vertices[stage].name.as_str()).collect();
            findings.error(
                &vertices[*first].pointer.join("input"),
                format!("the inputs form a loop through `{}`", names.join("`, `")),
            );
        }
        graph
    }

    /// Whether records can flow from one stage to the other.
    pub(crate) fn leads(&self, from: usize, to: usize) -> bool {
        let (mut open, mut seen) = (vec![to], vec![false; self.inputs.len()]);
        while let Some(stage) = open.pop() {
            for edge in &self.inputs[stage] {
                if !std::mem::replace(&mut seen[edge.stage], true) {
                    open.push(edge.stage);
                }
            }
        }
        seen[from]
    }
}

fn find_lane_readers(
    vertices: &[Vertex],
    inputs: &[Vec<Edge>],
    order: &[usize],
    findings: &mut Findings,
) -> Vec<bool> {
    let mut is_lane_reader = vec![false; vertices.len()];
    let is_destination = |edge: &Edge| vertices[edge.stage].role == Some(Role::Destination);
    for &stage in order {
        let lane_inputs =
            inputs[stage].iter().filter(|edge| is_destination(edge) || is_lane_reader[edge.stage]).count();
        let fault = if (1..inputs[stage].len()).contains(&lane_inputs) {
            Some(
                "a destination's lanes flow only once it has been written, so they cannot meet other records",
            )
        } else if inputs[stage].iter().any(|edge| is_destination(edge) && is_lane_reader[edge.stage]) {
            Some("a destination that is fed by another's lanes has no lanes of its own")
        } else {
            None
        };
        if let Some(fault) = fault {
            findings.error(
                &vertices[stage].pointer.join("input"),
                format!("stage `{}`: {fault}", vertices[stage].name),
            );
        }
        is_lane_reader[stage] = lane_inputs > 0;
    }
    is_lane_reader
}

fn check_names(vertices: &[Vertex], findings: &mut Findings) {
    for (index, Vertex { name, pointer, .. }) in vertices.iter().enumerate() {
        if name.contains('.') {
            findings.error(&pointer.join("name"), "a stage's name cannot hold a `.`, which marks a lane");
        } else if !name.is_empty() && vertices[..index].iter().any(|earlier| earlier.name == *name) {
            findings.error(&pointer.join("name"), format!("two stages are named `{name}`"));
        }
    }
    if vertices.is_empty() {
        findings.error(&Pointer::default().join("stages"), "a pipeline needs an origin and a destination");
    }
}

fn inputs_of(stage: usize, vertices: &[Vertex], findings: &mut Findings) -> Vec<Edge> {
    let vertex = &vertices[stage];
    let mut report_error = |message: String| {
        findings.error(&vertex.pointer.join("input"), format!("stage `{}`: {message}", vertex.name))
    };
    let named = match (&vertex.inputs, vertex.role, stage.checked_sub(1)) {
        (None, Some(Role::Origin), _) | (None, None, None) => return Vec::new(),
        (Some(_), Some(Role::Origin), _) => {
            report_error("an origin takes no `input`".into());
            return Vec::new();
        }
        (None, _, Some(before)) => vec![vertices[before].name.clone()],
        (named, ..) => named.clone().unwrap_or_default(),
    };
    if named.is_empty() {
        report_error("it has no input; put an origin before it, or give it an `input`".into());
    }
    let mut edges = Vec::new();
    for input in &named {
        match find_output(input, vertices) {
            Ok(edge)
                if edges.contains(&edge) && !vertex.has_sides && vertices[edge.stage].lanes.is_some() =>
            {
                report_error(format!("`{input}` is listed twice"))
            }
            Ok(edge) => edges.push(edge),
            Err(message) => report_error(message),
        }
    }
    edges
}

fn find_output(input: &str, vertices: &[Vertex]) -> Result<Edge, String> {
    let (name, lane) = input.split_once('.').map_or((input, None), |(name, lane)| (name, Some(lane)));
    let names = || vertices.iter().map(|vertex| vertex.name.as_str());
    let stage = names().position(|known| known == name);
    let stage = stage.ok_or_else(|| format!("there is no stage `{name}`{}", did_you_mean(name, names())))?;
    let Vertex { role, lanes, .. } = &vertices[stage];
    if *role == Some(Role::Destination) && (lane.is_none() || lanes.as_ref().is_some_and(Vec::is_empty)) {
        let example = lanes.iter().flatten().next().map(|lane| format!(", or a lane such as {name}.{lane}"));
        return Err(format!(
            "it would read `{name}`, a destination, which has no output; give it another `input`{}",
            example.unwrap_or_default()
        ));
    }
    let lane = match (vertices[stage].lanes.as_deref(), lane) {
        (None, _) | (Some([]), None) => 0,
        (Some([]), Some(_)) => return Err(format!("`{name}` has no lanes")),
        (Some(lanes), None) => {
            return Err(format!(
                "`{name}` has lanes, so `input` must name one: {name}.{}",
                lanes.join(&format!(", {name}."))
            ));
        }
        (Some(lanes), Some(lane)) => (lanes.iter().position(|known| known == lane)).ok_or_else(|| {
            format!("`{name}` has no lane `{lane}`{}", did_you_mean(lane, lanes.iter().map(String::as_str)))
        })?,
    };
    Ok(Edge { stage, lane })
}

fn check_outputs_are_read(vertices: &[Vertex], inputs: &[Vec<Edge>], findings: &mut Findings) {
    for (stage, vertex) in vertices.iter().enumerate() {
        let (Some(lanes), Some(Role::Origin | Role::Processor)) = (&vertex.lanes, vertex.role) else {
            continue;
        };
        for lane in (0..lanes.len().max(1))
            .filter(|&lane| !inputs.iter().flatten().any(|edge| *edge == Edge { stage, lane }))
        {
            let output =
                lanes.get(lane).map_or_else(|| vertex.name.clone(), |lane| format!("{}.{lane}", vertex.name));
            let message = format!(
                "nothing reads `{output}`, so its records would be lost; add a destination, or a `trash` stage to drop them on purpose"
            );
            findings.error(&vertex.pointer, message);
        }
    }
}
