//! Lists a pipeline's stages, with each group replaced by its own.

use pipeline_api::Role;
use pipeline_config::{
    Pointer, connection_settings,
    secrets::{NameKind, is_secret_name, looks_like_connection},
};
use serde_json::Value as Json;

use super::{
    arguments::Bindings,
    listing::{Expansion, Level, StageEntry, inputs_of, name_of},
    settings::is_group,
    wiring::{Ports, split_output},
};
use crate::config::{placeholder::placeholder_wiring, reader::SettingsReader};

/// The most stages and groups that a pipeline's group files may add to it.
const MAX_MEMBERS: usize = 500;
/// The settings, other than `input`, that name a stage.
const STAGE_REFERENCES: [&str; 1] = ["copy_of"];

/// Reports every fault of a group to `reader`. `None` if there is no list of stages to check.
pub(crate) fn expand(reader: &mut SettingsReader<'_>) -> Option<Vec<StageEntry>> {
    let stages = reader.file["stages"].as_array()?;
    let top = Level {
        prefix: String::new(),
        at: Pointer::default(),
        bindings: Bindings { scope: reader.context.scope.clone(), unset: reader.unset.clone() },
        on_error: Json::Null,
        files: Vec::new(),
    };
    let mut expansion = Expansion {
        reader,
        entries: Vec::new(),
        ports: Ports::default(),
        lanes: Vec::new(),
        spelling: Vec::new(),
        members: 0,
    };
    expansion.add_stages(stages, &top, None);
    if expansion.members > MAX_MEMBERS {
        let message =
            format!("the groups add more than {MAX_MEMBERS} stages; divide the work between pipelines");
        expansion.reader.findings.error(&top.at.join("stages"), message);
        return None;
    }
    expansion.connect()?;
    expansion.reader.context.stages = Json::from(expansion.spelling).to_string();
    Some(expansion.entries)
}

impl Expansion<'_, '_> {
    /// `first_input` is what the first stage reads by default.
    pub(super) fn add_stages(&mut self, stages: &[Json], level: &Level, first_input: Option<&str>) {
        for (index, stage) in stages.iter().enumerate() {
            self.members += usize::from(!level.files.is_empty());
            if self.members > MAX_MEMBERS {
                return;
            }
            let (name, pointer) = (level.qualify(name_of(stage)), level.at.join("stages").join(index));
            let before = index.checked_sub(1).map(|before| name_of(&stages[before])).or(first_input);
            let role = placeholder_wiring(stage).map(|(role, _)| role);
            let role = role.or(self.reader.catalog.type_of(stage).map(|kind| kind.role));
            let default = before.filter(|_| role != Some(Role::Origin)).map(|before| vec![before.to_owned()]);
            let inputs: Option<Vec<String>> = (inputs_of(stage).or(default))
                .map(|inputs| inputs.iter().map(|input| level.qualify(input)).collect());
            let mut settings = stage.clone();
            if let Some(own) = settings.as_object_mut() {
                if !level.on_error.is_null() {
                    own.entry("on_error").or_insert(level.on_error.clone());
                }
                for (_, value) in own.iter_mut().filter(|(key, _)| STAGE_REFERENCES.contains(&key.as_str())) {
                    if let Some(named) = stages.iter().find(|other| other["name"] == *value) {
                        *value = level.qualify(name_of(named)).into();
                    }
                }
            }
            self.spell(&settings);
            let mut entry =
                StageEntry { name, settings: None, pointer, bindings: level.bindings.clone(), inputs };
            if !is_group(stage) {
                // A stage of a group may have no input, and must not read whichever stage is listed before the group.
                if role != Some(Role::Origin) && !level.files.is_empty() {
                    entry.inputs.get_or_insert_default();
                }
                self.entries.push(StageEntry { settings: Some(settings), ..entry });
            } else if self.add_group(&entry, &settings, level).is_none() {
                self.entries.push(entry);
            }
        }
    }

    pub(super) fn spell(&mut self, stage: &Json) {
        let mut spelt = stage.clone();
        let kind = self.reader.catalog.type_of(stage);
        let connections = kind.map(|kind| connection_settings(&(kind.schema)())).unwrap_or_default();
        if let Some(settings) = spelt.as_object_mut() {
            settings.retain(|key, _| !connections.contains(key));
        }
        if is_group(stage)
            && let Some(Json::Object(arguments)) = spelt.get_mut("parameters")
        {
            arguments.retain(|name, value| {
                !is_secret_name(name, NameKind::Parameter) && !looks_like_connection(&value.to_string())
            });
        }
        self.spelling.push(spelt);
    }

    /// Makes every stage's inputs name stages. `None` after a fault, when the graph's own reports would only be noise.
    fn connect(&mut self) -> Option<()> {
        let findings = &mut *self.reader.findings;
        let faults = findings.error_count();
        for StageEntry { name, pointer, inputs, .. } in &mut self.entries {
            if self.ports.contains(name) {
                findings.error(
                    &pointer.join("name"),
                    format!("`{name}` is already the name of a group or of its input"),
                );
            }
            let Some(inputs) = inputs else { continue };
            match inputs.iter().map(|input| self.ports.resolve(input)).collect::<Result<Vec<_>, _>>() {
                Ok(resolved) => *inputs = resolved.concat(),
                Err(cause) => findings.error(&pointer.join("input"), format!("stage `{name}`: {cause}")),
            }
        }
        if findings.error_count() > faults {
            return None;
        }
        let read: Vec<&String> =
            self.entries.iter().flat_map(|entry| entry.inputs.iter().flatten()).collect();
        let is_destination = |output: &str| {
            let stage = self.entries.iter().find(|entry| entry.name == split_output(output).0);
            let kind = stage.and_then(|entry| self.reader.catalog.type_of(entry.settings.as_ref()?));
            kind.is_some_and(|kind| kind.role == Role::Destination)
        };
        for (lane, at) in &self.lanes {
            match self.ports.resolve(lane) {
                Ok(outputs) if outputs.iter().all(|output| read.contains(&output) || is_destination(output)) => {}
                Ok(_) => findings.error(at, format!(
                    "nothing reads `{lane}`, so its records would be lost; add a destination, or a `trash` stage to drop them on purpose"
                )),
                Err(cause) => findings.error(at, cause),
            }
        }
        (findings.error_count() == faults).then_some(())
    }
}
