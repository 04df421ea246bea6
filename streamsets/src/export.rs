//! An exported pipeline, as far as it bears on what happens to records.

use heck::ToTitleCase;
use pipeline_data::same_name;
use regex::regex;
use serde_json::Value as Json;

use crate::{names, settings::is_named};

const STOCK_STAGE: &str = "com_streamsets_pipeline_stage_";
/// Transformer's files have the same format.
const TRANSFORMER_MODES: [&str; 3] = ["BATCH", "STREAMING", "SNOWPARK"];
const RULE_LISTS: [&str; 3] = ["metricsRuleDefinitions", "dataRuleDefinitions", "driftRuleDefinitions"];

/// Words of a Java class's name, and how Data Collector's editor spells them.
const SPELLINGS: [(&str, &str); 10] = [
    ("Java Script", "JavaScript"),
    ("H Base", "HBase"),
    ("Spool Dir", "Directory"),
    ("Local File System", "Local FS"),
    ("Hdfs", "Hadoop FS"),
    ("Http", "HTTP"),
    ("Jdbc", "JDBC"),
    ("Json", "JSON"),
    ("Xml", "XML"),
    ("Cdc", "CDC"),
];

/// The names and values of settings. A name can come twice.
pub(crate) type Configuration = Vec<(String, Json)>;

pub struct Export {
    /// A name made from the pipeline's title, and fit to be a file's name.
    pub name: String,
    pub(crate) description: String,
    pub(crate) configuration: Configuration,
    pub(crate) stages: Vec<Stage>,
    /// How many of the pipeline's alert rules are switched on.
    pub(crate) alerts: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum StageRole {
    #[default]
    Flow,
    /// An origin that the conversion adds, to stand for the event lane of a stage.
    Events,
    Errors,
    Start,
    Stop,
}

#[derive(Default)]
pub(crate) struct Stage {
    /// The stage's unique name in the converted pipeline.
    pub name: String,
    pub description: String,
    /// The stage's `stageName` in the export.
    pub id: String,
    pub role: StageRole,
    /// The stage's own settings, followed by those of its services.
    pub configuration: Configuration,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub events: Vec<String>,
    pub is_origin: bool,
}

fn items(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Json) -> &str {
    value.as_str().unwrap_or_default().trim()
}

fn configuration(owner: &Json) -> Result<Configuration, String> {
    let malformed = "a `configuration` in it is not a list of names and values; export the pipeline again";
    let entries = owner["configuration"].as_array().ok_or(malformed)?.iter();
    let entries = entries.map(|entry| Some((entry["name"].as_str()?.to_owned(), entry["value"].clone())));
    Ok(entries.collect::<Option<_>>().ok_or(malformed)?)
}

/// The pipeline's stages, with each fragment replaced by the stages inside it.
fn unfolded(pipeline: &Json) -> Vec<&Json> {
    let mut stages = Vec::new();
    for stage in items(&pipeline["stages"]) {
        let is_referred_to = |fragment: &&Json| {
            items(&stage["configuration"]).iter().any(|entry| {
                text(&entry["name"]).ends_with("fragmentInstanceId")
                    && entry["value"] == fragment["fragmentInstanceId"]
            })
        };
        stages
            .extend(items(&pipeline["fragments"]).iter().find(is_referred_to).map_or(vec![stage], unfolded));
    }
    stages
}

impl Export {
    pub(crate) fn parse(file: &Json) -> Result<Self, String> {
        let pipeline = file.get("pipelineConfig").unwrap_or(file);
        if file.get("pipelineFragmentConfig").is_some() {
            return Err("it is a fragment; export a pipeline that uses it".into());
        }
        if !pipeline["stages"].is_array() || pipeline.get("configuration").is_none() {
            return Err("it is not a Data Collector export, which has `stages` and `configuration`; \
                        in Data Collector, open the pipeline and choose Export"
                .into());
        }
        let configuration = configuration(pipeline)?;
        let is_transformer = |(name, value): &(String, Json)| {
            name == "executionMode" && TRANSFORMER_MODES.contains(&text(value))
        };
        if configuration.iter().any(is_transformer) {
            return Err("it is a Transformer pipeline, and only Data Collector's convert; \
                        write this one anew, starting from `pipeline init`"
                .into());
        }
        let flow = unfolded(pipeline);
        if flow.is_empty() {
            return Err("the pipeline has no stages; export it again once it has some".into());
        }
        let roles = [
            (StageRole::Flow, flow),
            (StageRole::Errors, pipeline.get("errorStage").into_iter().collect()),
            (StageRole::Start, items(&pipeline["startEventStages"]).iter().collect()),
            (StageRole::Stop, items(&pipeline["stopEventStages"]).iter().collect()),
        ];
        let mut stages = Vec::<Stage>::new();
        for (role, entries) in roles {
            for entry in entries.into_iter().filter(|entry| !entry.is_null()) {
                let stage = Stage::parse(entry, role)?;
                let name = names::unique(&stage.name, |name| stages.iter().any(|other| other.name == name));
                stages.push(Stage { name, ..stage });
            }
        }
        let titles = [&pipeline["title"], &pipeline["info"]["title"], &pipeline["info"]["name"]].map(text);
        let title = titles.into_iter().find(|title| !title.is_empty()).unwrap_or_default();
        let mut about = vec![title, text(&pipeline["description"])];
        about.dedup_by(|next, last| same_name(next, last));
        about.retain(|text| !text.is_empty());
        let rules = RULE_LISTS.iter().flat_map(|list| items(&file["pipelineRules"][list]));
        Ok(Self {
            name: names::from_label(title).unwrap_or("pipeline".into()),
            description: about.join(": "),
            configuration,
            stages,
            alerts: rules.filter(|rule| rule["enabled"] == true).count(),
        })
    }
}

impl Stage {
    fn parse(entry: &Json, role: StageRole) -> Result<Self, String> {
        let id =
            entry["stageName"].as_str().ok_or("a stage has no `stageName`; export the pipeline again")?;
        let owners = [entry].into_iter().chain(items(&entry["services"]));
        let lanes = |key: &str| items(&entry[key]).iter().map(|lane| text(lane).to_owned()).collect();
        let mut stage = Self {
            name: String::new(),
            description: text(&entry["uiInfo"]["description"]).into(),
            id: id.into(),
            role,
            configuration: owners.map(configuration).collect::<Result<Vec<_>, _>>()?.concat(),
            inputs: lanes("inputLanes"),
            outputs: lanes("outputLanes"),
            events: lanes("eventLanes"),
            is_origin: entry["uiInfo"]["stageType"] == "SOURCE" || id.ends_with("Source"),
        };
        let label = names::from_label(&regex!(r" 1$").replace(text(&entry["uiInfo"]["label"]), ""));
        stage.name = label.or_else(|| names::from_label(&stage.kind())).unwrap_or("stage".into());
        Ok(stage)
    }

    /// The Java class of a stock Data Collector stage. Empty for a third party's stage.
    pub(crate) fn class(&self) -> &str {
        self.id.strip_prefix(STOCK_STAGE).and_then(|rest| rest.rsplit('_').next()).unwrap_or_default()
    }

    /// The kind of stage in words, such as `Kafka destination`.
    pub(crate) fn kind(&self) -> String {
        let class_name = regex!(r"([^_]+?)D?(?:Push)?(Source|Processor|Target|Executor)$");
        let Some((_, [product, role])) = class_name.captures(&self.id).map(|found| found.extract()) else {
            return self.id.clone();
        };
        let role_word = match role {
            "Source" => "origin".into(),
            "Target" => "destination".into(),
            other => other.to_lowercase(),
        };
        let product = product.strip_prefix("ToError").filter(|rest| !rest.is_empty()).unwrap_or(product);
        let respelt = |name: String, (words, usual): &(&str, &str)| name.replace(words, usual);
        format!("{} {role_word}", SPELLINGS.iter().fold(product.to_title_case(), respelt))
    }

    /// Whether the stage is an origin of delimited text.
    pub(crate) fn reads_cells(&self) -> bool {
        let is_delimited =
            |(name, value): &(String, Json)| is_named(name, "dataFormat") && value == "DELIMITED";
        self.is_origin && self.configuration.iter().any(is_delimited)
    }

    /// Whether it is an origin whose records all have the same fields, unlike those of JSON or of a change log.
    pub(crate) fn has_fixed_fields(&self) -> bool {
        let is_json = |(name, value): &(String, Json)| is_named(name, "dataFormat") && value == "JSON";
        self.is_origin
            && !matches!(self.class(), "PostgresCDCDSource" | "MysqlDSource")
            && !self.configuration.iter().any(is_json)
    }

    /// Whether any of its settings names this top-level field, or something inside it.
    pub(crate) fn names_field(&self, path: &str) -> bool {
        let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
        self.configuration.iter().map(|(_, value)| value.to_string()).any(|text| {
            text.match_indices(path).any(|(at, _)| {
                text[..at].ends_with(['"', '\'']) && !text[at + path.len()..].starts_with(is_in_name)
            })
        })
    }

    /// Whether any of its settings holds this text.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.configuration.iter().any(|(_, value)| value.to_string().contains(text))
    }

    pub(crate) fn reads(&self, other: &Self) -> bool {
        self.inputs.iter().any(|lane| other.outputs.contains(lane))
    }
}
