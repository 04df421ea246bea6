//! Turns the names of groups' inputs and outputs into those of the stages behind them.

use std::collections::{BTreeMap, BTreeSet};

use pipeline_data::did_you_mean;

/// What a group's input or output stands for. Every name here is qualified by the groups that it lies in.
#[derive(Default)]
pub(super) struct Ports(BTreeMap<String, Port>);

pub(super) enum Port {
    Single(Vec<String>),
    Lanes(Vec<(String, Vec<String>)>),
}

/// Splits `stage.lane`.
pub(super) fn split_output(output: &str) -> (&str, Option<&str>) {
    output.split_once('.').map_or((output, None), |(name, lane)| (name, Some(lane)))
}

impl Ports {
    pub(super) fn insert(&mut self, name: String, port: Port) {
        self.0.insert(name, port);
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The outputs of stages that a name stands for, each once. The name of a stage stands for itself.
    pub(super) fn resolve(&self, output: &str) -> Result<Vec<String>, String> {
        let (mut open, mut seen, mut found) = (vec![output], BTreeSet::new(), Vec::new());
        while let Some(output) = open.pop() {
            if !seen.insert(output) {
                continue;
            }
            match self.behind(output)? {
                Some(outputs) => open.extend(outputs.iter().rev().map(String::as_str)),
                None => found.push(output.to_owned()),
            }
        }
        Ok(found)
    }

    fn behind(&self, output: &str) -> Result<Option<&[String]>, String> {
        let (name, lane) = split_output(output);
        match (self.0.get(name), lane) {
            (None, _) => Ok(None),
            (Some(Port::Single(outputs)), None) => Ok(Some(outputs)),
            (Some(Port::Single(_)), Some(_)) => {
                Err(format!("`{name}` has no lanes; a group has those that its file lists under `lanes`"))
            }
            (Some(Port::Lanes(lanes)), None) => {
                let names: Vec<String> = lanes.iter().map(|(lane, _)| format!("{name}.{lane}")).collect();
                Err(format!("`{name}` has lanes, so `input` must name one: {}", names.join(", ")))
            }
            (Some(Port::Lanes(lanes)), Some(lane)) => match lanes.iter().find(|(known, _)| known == lane) {
                Some((_, outputs)) => Ok(Some(outputs)),
                None => {
                    let hint = did_you_mean(lane, lanes.iter().map(|(known, _)| known.as_str()));
                    Err(format!("`{name}` has no lane `{lane}`{hint}"))
                }
            },
        }
    }
}
