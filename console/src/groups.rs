//! What the console must know of the group files that a saved pipeline uses. The page is never sent their text.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use pipeline_api::Role;
use pipeline_config::{SettingType, document};
use pipeline_engine::{Invocation, is_group};
use serde_json::{Value as Json, json};

use crate::{redaction::SecretRedactor, schemas::Schemas, session::Session};

/// Files in a cycle go by ever longer paths, so the number of files is limited. The planner reports the cycle.
const MAX_FILES: usize = 100;

pub(crate) struct GroupOutline {
    /// The group's place in the page's graph.
    takes_input: bool,
    has_output: bool,
    lanes: Vec<String>,
    /// The parameters that are secrets, connections or the names of input.
    arguments: HashMap<String, SettingType>,
}

pub(crate) struct GroupReader<'a> {
    session: &'a Session,
    invocation: &'a Invocation,
    /// `None` for a file that is faulty, or is still being read.
    read: HashMap<PathBuf, Option<Rc<GroupOutline>>>,
    /// The secrets that are written in the group files.
    pub secrets: Vec<String>,
}

/// The groups that one file uses, by their `file`.
pub(crate) struct Groups(HashMap<String, Rc<GroupOutline>>);

fn stages(file: &Json) -> &[Json] {
    file["stages"].as_array().map_or(&[], Vec::as_slice)
}

impl<'a> GroupReader<'a> {
    pub(crate) fn new(session: &'a Session, invocation: &'a Invocation) -> Self {
        Self { session, invocation, read: HashMap::new(), secrets: Vec::new() }
    }

    pub(crate) fn groups_of(&mut self, path: &Path, file: &Json) -> Groups {
        let names =
            stages(file).iter().filter(|stage| is_group(stage)).filter_map(|stage| stage["file"].as_str());
        Groups(
            names
                .filter_map(|name| Some((name.to_owned(), self.outline(&path.parent()?.join(name))?)))
                .collect(),
        )
    }

    fn outline(&mut self, path: &Path) -> Option<Rc<GroupOutline>> {
        if !self.read.contains_key(path) && self.read.len() < MAX_FILES {
            self.read.insert(path.into(), None);
            let outline = self.read_file(path).map(Rc::new);
            self.read.insert(path.into(), outline);
        }
        self.read.get(path)?.clone()
    }

    fn read_file(&mut self, path: &Path) -> Option<GroupOutline> {
        let (file, _) = document::parse(path, &self.invocation.files.read_once(path).ok()?).ok()?;
        let inner = self.groups_of(path, &file);
        let schemas = inner.schemas(self.session);
        let redactor = SecretRedactor::new(&file, &schemas);
        self.secrets.extend_from_slice(redactor.secrets());
        let mut arguments = HashMap::new();
        for setting in schemas.settings(&file) {
            if let SettingType::Connection | SettingType::InputSelector = setting.kind
                && let Some(name) =
                    setting.value.as_str().and_then(|text| text.strip_prefix("${")?.strip_suffix('}'))
            {
                arguments.insert(name.trim().to_owned(), setting.kind);
            }
        }
        arguments.extend(redactor.secret_parameters().map(|name| (name.to_owned(), SettingType::Secret)));

        let role = |stage: &Json| self.session.catalog.type_of(stage).map(|kind| kind.role);
        let nested = |stage: &Json| inner.0.get(stage["file"].as_str()?).filter(|_| is_group(stage));
        let (first, last) = (stages(&file).first()?, stages(&file).last()?);
        let names_input = |stage: &Json| {
            stage["input"] == "input"
                || stage["input"].as_array().is_some_and(|all| all.contains(&"input".into()))
        };
        Some(GroupOutline {
            takes_input: nested(first).map_or(role(first) != Some(Role::Origin), |group| group.takes_input)
                || !file["inputs"].is_null()
                || stages(&file).iter().any(names_input),
            has_output: nested(last).map_or(role(last) != Some(Role::Destination), |group| group.has_output)
                || !file["output"].is_null(),
            lanes: file["lanes"].as_object().into_iter().flat_map(|lanes| lanes.keys().cloned()).collect(),
            arguments,
        })
    }
}

impl Groups {
    /// The schemas for the file that uses these groups.
    pub(crate) fn schemas(&self, session: &Session) -> Schemas {
        let mut schemas = session.schemas.clone();
        schemas.arguments =
            self.0.iter().map(|(file, group)| (file.clone(), group.arguments.clone())).collect();
        schemas
    }

    /// The role and the lanes of each group, for the page.
    pub(crate) fn describe(&self) -> Json {
        let describe = |(file, group): (&String, &Rc<GroupOutline>)| {
            let role = match (group.takes_input, group.has_output || !group.lanes.is_empty()) {
                (true, true) => "processor",
                (true, false) => "destination",
                (false, true) => "origin",
                (false, false) => "standalone",
            };
            json!({"file": file, "role": role, "lanes": group.lanes})
        };
        self.0.iter().map(describe).collect()
    }
}
