//! Converts the settings of the pipeline as a whole, and its error stage.

use serde_json::{Value as Json, json};

use crate::{
    Export,
    context::StageContext,
    parameters::Constants,
    settings::Settings,
    stages::{self, s3},
};

pub(crate) const DISCARD_STAGE: &str = "ToErrorNullDTarget";

/// The pipeline settings that are not reported: they repeat what the stages say, or concern monitoring, Java or other
/// engines.
const IRRELEVANT_SETTINGS: &str = "constants badRecordsHandling startEventStage stopEventStage statsAggregatorStage testOriginStage \
                    errorRecordPolicy shouldRetry notifyOnStates memoryLimit memoryLimitExceeded logLevel workerCount \
                    clusterSlaveMemory clusterSlaveJavaOpts edgeHttpUrl triggerInterval preprocessScript \
                    enableEMRDebugging sdcEmrConnectionSelection transformerEmrConnectionSelection";

/// Where a record goes that a stage sends "to error".
#[derive(Clone, PartialEq)]
pub(crate) enum ErrorOutput {
    /// The export names no error stage.
    Unset,
    Discard,
    Folder(String),
}

impl ErrorOutput {
    /// `None` for an error stage that has no counterpart.
    pub(crate) fn convert(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Option<Self> {
        let path = match context.stage.class() {
            DISCARD_STAGE => return Some(Self::Discard),
            "ToErrorLocalFSDTarget" => stages::as_folder(&settings.text("directory")?),
            "ToErrorAmazonS3DTarget" => s3::destination_folder(settings, context).ok()?,
            _ => return None,
        };
        settings.ignore(&["stageOnRecordError"]);
        if context.stage.mentions("record:") { None } else { Some(Self::Folder(path)) }
    }

    pub(crate) fn setting(&self) -> Json {
        if let Self::Folder(path) = self { json!({"path": path}) } else { Json::Null }
    }

    /// A stage's `on_error`, unless that is its default.
    pub(crate) fn on_error(&self, choice: &str) -> Option<&'static str> {
        match (choice, self) {
            ("DISCARD", _) | ("TO_ERROR", Self::Discard) => Some("discard"),
            ("TO_ERROR", _) | (_, Self::Unset | Self::Discard) => None,
            _ => Some("stop"),
        }
    }
}

pub(crate) fn differences(export: &Export, errors: &ErrorOutput, constants: &Constants) -> Vec<String> {
    let settings = Settings::new(&export.configuration, constants);
    // Every setting with a prefix, such as `clusterConfig.`, is for a cluster.
    settings
        .ignore_where(|name| name.contains('.') || IRRELEVANT_SETTINGS.split(' ').any(|idle| idle == name));
    let mut notes =
        vec!["a run ends when its input does; use --follow or --schedule to keep it going".to_owned()];
    if settings.text("shouldRetry").is_none_or(|flag| flag == "true") {
        notes.push("a run that fails is not started again; the next one resumes it".into());
    } else {
        settings.ignore(&["retryAttempts"]);
    }
    notes.push(String::from(match errors {
        ErrorOutput::Unset => "it had no error stage, so a bad record stops the run; set `errors` to keep them",
        ErrorOutput::Discard => {
            "bad records are still discarded, and count as filtered; to keep them, set `errors` and remove `on_error`"
        }
        ErrorOutput::Folder(_) => "error records are JSON Lines, and hold the record as it was when it failed",
    }));
    let masks = export.stages.iter().any(|stage| stage.class() == "FieldMaskDProcessor");
    if masks && matches!(errors, ErrorOutput::Folder(_)) {
        notes.push(
            "a record that fails before its mask is kept unmasked, unless the origin lists `sensitive`"
                .into(),
        );
    }
    if export.alerts > 0 {
        notes.push(format!("its alert rules ({}) are not carried over; alert on --metrics", export.alerts));
    }
    [notes, settings.remarks()].concat()
}
