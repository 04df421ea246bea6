//! Replaces one use of a group: reads its file, binds its parameters, and names its inputs and outputs.

use std::path::{Path, PathBuf};

use pipeline_api::Role;
use pipeline_config::{Checker, OneOrMany, Pointer, Verbatim, document, schema_of};
use pipeline_data::did_you_mean;
use pipeline_expression::Scope;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::listing::{Expansion, Level, StageEntry, inputs_of, name_of};
use crate::config::{
    groups::{
        arguments::{Bindings, GroupUse},
        settings::{GroupFile, GroupSettings, is_group},
        wiring::{Port, split_output},
    },
    schema::stage_schema,
};

const MAX_DEPTH: usize = 16;
/// The name by which a group's stages read its input, unless it has `inputs`.
const INPUT: &str = "input";

impl Expansion<'_, '_> {
    fn error<T>(&mut self, entry: &StageEntry, key: &str, message: &str) -> Option<T> {
        self.reader.findings.error(&entry.pointer.join(key), format!("stage `{}`: {message}", entry.name));
        None
    }

    /// `None` if a fault keeps the group's stages from being listed.
    pub(super) fn add_group(&mut self, entry: &StageEntry, stage: &Json, level: &Level) -> Option<()> {
        let Bindings { scope, unset } = &level.bindings;
        let schema = stage_schema(self.reader.catalog.type_of(stage)?);
        let checked =
            Checker { scope, unset, findings: self.reader.findings }.check(stage, &schema, &entry.pointer)?;
        for key in
            ["workers", "required_fields", "preconditions"].iter().filter(|key| !stage[**key].is_null())
        {
            self.error::<()>(
                entry,
                key,
                &format!("a group takes no `{key}`; set it on a stage in the group file"),
            );
        }
        // The graph reports a name that is taken or that holds a `.`, once it is given the group as a faulty stage.
        if entry.name.contains('.') || self.entries.iter().any(|other| other.name == entry.name) {
            return None;
        }
        if self.ports.contains(&entry.name) {
            return self.error(entry, "name", "another group, or an input, has this name");
        }
        let own =
            json!({"file": checked["file"], "parameters": checked.get("parameters").unwrap_or(&json!({}))});
        let settings = GroupSettings::deserialize(own).ok()?;
        let path = scope.folder.join(&settings.file.0);
        let files = self.descend(entry, level, &path, &settings.file.0)?;
        let file_at = entry.pointer.join("file").join("the group");
        let file = self.read(entry, &path, &file_at)?;

        let empty = Scope {
            names: scope
                .names
                .get_key_value("ENV")
                .map(|(key, value)| (key.clone(), value.clone()))
                .into_iter()
                .collect(),
            from_data: Vec::new(),
            folder: path.parent().unwrap_or(&scope.folder).to_owned(),
            ..Scope::clone(scope)
        };
        let usage = GroupUse {
            name: &entry.name,
            settings: &settings,
            at: &entry.pointer,
            file: &file,
            file_at: &file_at,
        };
        let bindings = usage.bind(&level.bindings, empty, self.reader.findings);
        let on_error = checked["on_error"].clone();
        let inner = Level { prefix: format!("{}/", entry.name), at: file_at, bindings, on_error, files };
        let input_names = self.add_inputs(entry, stage, &file, &inner)?;
        self.add_outputs(entry, &file, &inner, &input_names)?;
        self.add_stages(
            &file.stages,
            &inner,
            input_names.first().copied().filter(|_| input_names.len() == 1),
        );
        Some(())
    }

    /// The files that lead to the group file at `path`, unless it is among them already.
    fn descend(
        &mut self,
        entry: &StageEntry,
        level: &Level,
        path: &Path,
        written: &str,
    ) -> Option<Vec<(PathBuf, String)>> {
        // A host that is sent the files has no real path for them.
        let real = path.canonicalize().unwrap_or_else(|_| path.into());
        let first = level.files.iter().position(|(known, _)| *known == real);
        let files = [&level.files[..], &[(real, written.to_owned())]].concat();
        if let Some(first) = first {
            let names: Vec<&str> = files[first..].iter().map(|(_, written)| written.as_str()).collect();
            return self.error(
                entry,
                "file",
                &format!("a group cannot use itself: {}", names.join(" uses ")),
            );
        }
        if files.len() > MAX_DEPTH {
            return self.error(entry, "file", &format!("groups may lie at most {MAX_DEPTH} deep"));
        }
        Some(files)
    }

    /// Reads a group file, whose faults are then reported below `file_at`.
    fn read(&mut self, entry: &StageEntry, path: &Path, file_at: &Pointer) -> Option<GroupFile> {
        let text = match self.reader.context.files.read_once(path) {
            Ok(text) => text,
            Err(error) => {
                return self.error(entry, "file", &format!("cannot read {}: {error}", path.display()));
            }
        };
        let findings = &mut *self.reader.findings;
        let parsed = document::parse(path, &text);
        let (json, own) =
            parsed.map_err(|faults| findings.include(&entry.pointer.join("file"), &faults)).ok()?;
        if !is_group(&json) {
            let message =
                format!(r#"{} is no group file, which has "type": "group" and `stages`"#, path.display());
            return self.error(entry, "file", &message);
        }
        findings.mount(file_at, own);
        let checked = Checker { scope: &Default::default(), unset: &[], findings }.check(
            &json,
            &schema_of::<GroupFile>(),
            file_at,
        )?;
        self.spelling.push(json!([json["inputs"], json["output"], json["lanes"]]));
        GroupFile::deserialize(checked).map_err(|error| findings.error(file_at, error.to_string())).ok()
    }

    /// Returns the names by which the group's stages read its inputs.
    fn add_inputs<'f>(
        &mut self,
        entry: &StageEntry,
        stage: &Json,
        file: &'f GroupFile,
        inner: &Level,
    ) -> Option<Vec<&'f str>> {
        let given = entry.inputs.clone().unwrap_or_default();
        let names: Vec<&str> = file.inputs.iter().map(|name| name.0.as_str()).collect();
        let ports: Vec<(&str, Vec<String>)> = match names.len() {
            0 => vec![(INPUT, given)],
            count if count == given.len() => {
                names.into_iter().zip(given.into_iter().map(|one| vec![one])).collect()
            }
            count => {
                let message = format!("`input` must list {count}, for the group's `{}`", names.join("`, `"));
                return self.error(entry, "input", &message);
            }
        };
        let names: Vec<&str> = ports.iter().map(|(name, _)| *name).collect();
        for (index, (name, outputs)) in ports.into_iter().enumerate() {
            if name.contains('.') || names[..index].contains(&name) {
                let message = "each of `inputs` needs a name of its own, without a `.`";
                self.reader.findings.error(&inner.at.join("inputs").join(index), message);
            }
            let first = file.stages.first().filter(|first| names.len() == 1 && first["input"].is_null());
            let is_origin =
                |first| self.reader.catalog.type_of(first).is_some_and(|kind| kind.role == Role::Origin);
            let outputs_of_group = file.output.iter().chain(file.lanes.values()).flat_map(OneOrMany::items);
            let mut read = file
                .stages
                .iter()
                .filter_map(inputs_of)
                .flatten()
                .chain(outputs_of_group.map(|it| it.0.clone()));
            if !stage["input"].is_null() && first.is_none_or(is_origin) && read.all(|input| input != name) {
                self.error::<()>(entry, "input", &format!("no stage of the group reads its `{name}`"));
            }
            self.ports.insert(inner.qualify(name), Port::Single(outputs));
        }
        Some(names)
    }

    fn add_outputs(
        &mut self,
        entry: &StageEntry,
        file: &GroupFile,
        inner: &Level,
        inputs: &[&str],
    ) -> Option<()> {
        let findings = &mut *self.reader.findings;
        let faults = findings.error_count();
        let Some(last) = file.stages.last() else {
            findings.error(&inner.at.join("stages"), "a group needs a stage");
            return None;
        };
        if file.output.is_some() && !file.lanes.is_empty() {
            findings.error(&inner.at.join("output"), "a group has either `output` or `lanes`");
        }
        let known = || file.stages.iter().map(name_of).chain(inputs.iter().copied());
        let mut qualified = |outputs: &OneOrMany<Verbatim>, at: Pointer| -> Vec<String> {
            if outputs.items().is_empty() {
                findings.error(&at, format!("`{}` names no stage", at.key()));
            }
            for (name, _) in outputs.items().iter().map(|output| split_output(&output.0)) {
                if known().all(|known| known != name) {
                    findings.error(&at, format!("there is no stage `{name}`{}", did_you_mean(name, known())));
                }
            }
            outputs.items().iter().map(|output| inner.qualify(&output.0)).collect()
        };
        let port = match &file.output {
            Some(output) => Port::Single(qualified(output, inner.at.join("output"))),
            None if file.lanes.is_empty() => Port::Single(vec![inner.qualify(name_of(last))]),
            None => {
                let lane = |(lane, outputs): (&String, _)| {
                    (lane.clone(), qualified(outputs, inner.at.join("lanes").join(lane)))
                };
                Port::Lanes(file.lanes.iter().map(lane).collect())
            }
        };
        if findings.error_count() > faults {
            return None;
        }
        self.ports.insert(entry.name.clone(), port);
        self.lanes
            .extend(file.lanes.keys().map(|lane| (format!("{}.{lane}", entry.name), entry.pointer.clone())));
        Some(())
    }
}
