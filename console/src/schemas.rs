//! Gives each value of a pipeline or job file the type that its schema declares. The file may have errors.

use std::{collections::HashMap, sync::Arc};

use pipeline_api::StageType;
use pipeline_config::{SettingType, setting_type};
use pipeline_engine::is_group;
use pipeline_expression::{Scope, Template};
use serde_json::Value as Json;

#[derive(Clone)]
pub(crate) struct Schemas {
    /// By group file, as the stages name it, and then by parameter: the type of the settings that the value reaches.
    pub arguments: HashMap<String, HashMap<String, SettingType>>,
    pipeline: Json,
    group: Json,
    /// The settings that every stage has.
    common: Json,
    /// Each stage type's own settings, by the type's name.
    stages: HashMap<&'static str, Json>,
    job: Json,
    step: Json,
}

/// A value of a file that is no list or object.
pub(crate) struct Setting<'a> {
    /// The keys and indices that lead to the value.
    pub path: Vec<String>,
    pub kind: SettingType,
    pub value: &'a Json,
}

impl Schemas {
    pub(crate) fn new<'a>(stage_types: impl IntoIterator<Item = &'a StageType>) -> Self {
        Self {
            arguments: HashMap::new(),
            pipeline: pipeline_engine::file_schema(),
            group: pipeline_engine::group_schema(),
            common: pipeline_engine::common_schema(),
            stages: stage_types.into_iter().map(|kind| (kind.name, (kind.schema)())).collect(),
            job: pipeline_jobs::job_schema(),
            step: pipeline_jobs::step_schema(),
        }
    }

    /// The schema of a stage's own settings. `None` if its type is unknown.
    pub(crate) fn of_stage(&self, stage: &Json) -> Option<&Json> {
        self.stages.get(stage["type"].as_str()?)
    }

    /// All the file's settings, in order.
    pub(crate) fn settings<'a>(&self, file: &'a Json) -> Vec<Setting<'a>> {
        let mut settings = Vec::new();
        for_each_scalar(file, &[], &mut |path, value| {
            let kind = self.type_at(file, path);
            settings.push(Setting {
                path: path.iter().map(|step| (*step).to_owned()).collect(),
                kind,
                value,
            });
        });
        settings
    }

    fn type_at(&self, file: &Json, path: &[&str]) -> SettingType {
        match path {
            // The file's schema calls these URLs secrets, but the page may see all of a URL except its password.
            ["connections", _] | ["connections", _, "url"] => SettingType::Connection,
            ["stages", index, "parameters", name, ..]
                if let Some(kind) = self.argument_type(file, index, name) =>
            {
                kind
            }
            ["stages", index, rest @ ..] => {
                let schema =
                    index.parse::<usize>().ok().and_then(|index| self.of_stage(&file["stages"][index]));
                match schema.map(|schema| setting_type(schema, rest)) {
                    None | Some(SettingType::Unknown) => setting_type(&self.common, rest),
                    Some(kind) => kind,
                }
            }
            ["steps", _, rest @ ..] => setting_type(&self.step, rest),
            _ if is_group(file) => setting_type(&self.group, path),
            _ => setting_type(if file.get("stages").is_some() { &self.pipeline } else { &self.job }, path),
        }
    }

    fn argument_type(&self, file: &Json, index: &str, name: &str) -> Option<SettingType> {
        let stage = Some(&file["stages"][index.parse::<usize>().ok()?]).filter(|stage| is_group(stage))?;
        self.arguments.get(stage["file"].as_str()?)?.get(name).copied()
    }
}

fn for_each_scalar<'a>(value: &'a Json, path: &[&str], visit: &mut impl FnMut(&[&str], &'a Json)) {
    match value {
        Json::Object(entries) => {
            for (key, inner) in entries {
                for_each_scalar(inner, &[path, &[key]].concat(), visit);
            }
        }
        Json::Array(items) => {
            for (index, inner) in items.iter().enumerate() {
                for_each_scalar(inner, &[path, &[&index.to_string()]].concat(), visit);
            }
        }
        scalar => visit(path, scalar),
    }
}

/// The text of a setting, with its `${...}` evaluated. `None` if the setting is no text, or has an error.
pub(crate) fn evaluate(setting: &Json, scope: &Arc<Scope>) -> Option<String> {
    Some(Template::evaluate_once(setting.as_str()?, scope).ok()?.into_text().into_owned())
}

impl Setting<'_> {
    /// The index of the stage to which the setting belongs.
    pub(crate) fn stage_index(&self) -> Option<usize> {
        match &self.path[..] {
            [list, index, ..] if list == "stages" => index.parse().ok(),
            _ => None,
        }
    }

    /// Replaces this setting's value in a copy of its file.
    pub(crate) fn replace_in(&self, copy: &mut Json, value: Json) {
        let escape = |step: &String| format!("/{}", step.replace('~', "~0").replace('/', "~1"));
        if let Some(place) = copy.pointer_mut(&self.path.iter().map(escape).collect::<String>()) {
            *place = value;
        }
    }
}

/// A stage type that the console has never heard of, for tests.
#[cfg(test)]
pub(crate) mod made_up {
    use indexmap::IndexMap;
    use pipeline_api::{
        Builder, ConnectionRef, Role, Secret, Stage, StageSettings, StageType, selects_input,
    };
    use schemars::JsonSchema;
    use serde::Deserialize;

    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "only the schema is used")]
    struct Queue {
        brokers: Vec<Broker>,
        headers: IndexMap<String, Secret>,
        #[schemars(transform = selects_input)]
        topic: String,
        token_field: String,
    }

    #[derive(Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "only the schema is used")]
    struct Broker {
        address: ConnectionRef,
        handshake: Option<Secret>,
    }

    impl StageSettings for Queue {
        const TYPE: &'static str = "queue";
        const ROLE: Role = Role::Origin;

        fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
            builder.error(&[], "this stage cannot run")
        }
    }

    pub(crate) static CATALOG: pipeline_engine::Catalog = pipeline_engine::Catalog {
        stage_lists: &[&[StageType::of::<Queue>()]],
        open_storage: |_, _| Err("there is no storage".into()),
    };

    pub(crate) fn schemas() -> super::Schemas {
        super::Schemas::new(CATALOG.stages())
    }
}
