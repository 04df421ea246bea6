//! Writes files in the form that Data Collector exports.

use crate::harness::*;

/// Settings, from an object to a list of names and values.
pub fn configuration(settings: Json) -> Json {
    let entries = settings.as_object().unwrap().iter();
    entries.map(|(name, value)| json!({"name": name, "value": value})).collect()
}

/// `kind` follows `com_streamsets_pipeline_stage_`. Its one output, if it has any, is called like its label.
pub fn stage(kind: &str, label: &str, settings: Json) -> Json {
    let has_output = kind.ends_with("Source") || kind.ends_with("Processor");
    json!({
        "instanceName": label.replace(' ', ""),
        "stageName": format!("com_streamsets_pipeline_stage_{kind}"),
        "configuration": configuration(settings),
        "uiInfo": {"label": label},
        "outputLanes": Vec::from_iter(has_output.then_some(label)),
    })
}

pub fn reading(lanes: &[&str], stage: Json) -> Json {
    with(&stage, json!({"inputLanes": lanes}))
}

/// Reads `in/*.csv`, which have headers.
pub fn directory(more: Json) -> Json {
    let settings = json!({
        "conf.spoolDir": "in", "conf.filePattern": "*.csv", "conf.dataFormat": "DELIMITED",
        "conf.dataFormatConfig.csvHeader": "WITH_HEADER", "conf.dataFormatConfig.xmlMaxObjectLen": 77,
    });
    stage("origin_spooldir_SpoolDirDSource", "Read", with(&settings, more))
}

/// Keeps its format in a service, as newer stages do.
pub fn raw_json(data: &str) -> Json {
    let service = json!({"configuration": configuration(json!({"dataFormat": "JSON"}))});
    with(
        &stage("devtest_rawdata_RawDataDSource", "Read", json!({"rawData": data})),
        json!({"services": [service]}),
    )
}

/// Writes JSON to a folder, and is called like it.
pub fn local_fs(folder: &str) -> Json {
    let settings = json!({"configs.dirPathTemplate": folder, "configs.dataFormat": "JSON"});
    stage("destination_localfilesystem_LocalFileSystemDTarget", folder, settings)
}

pub fn trash() -> Json {
    stage("destination_devnull_NullDTarget", "Trash 1", json!({}))
}

pub fn expressions(label: &str, set: Json) -> Json {
    let rows = set.as_object().unwrap().iter();
    let rows: Json = rows.map(|(field, value)| json!({"fieldToSet": field, "expression": value})).collect();
    let settings = json!({
        "expressionProcessorConfigs": rows, "headerAttributeConfigs": [{}], "fieldAttributeConfigs": [{"fieldToSet": "/"}],
    });
    stage("processor_expression_ExpressionDProcessor", label, settings)
}

/// The bare form, whose errors go to `bad/`. A stage that names no input reads the one before it.
pub fn export(constants: Json, mut stages: Vec<Json>) -> Json {
    for index in 1..stages.len() {
        if stages[index].get("inputLanes").is_none() {
            stages[index]["inputLanes"] = stages[index - 1]["outputLanes"].clone();
        }
    }
    let constants = constants.as_object().unwrap().iter();
    let constants: Json = constants.map(|(key, value)| json!({"key": key, "value": value})).collect();
    let errors = "destination_recordstolocalfilesystem_ToErrorLocalFSDTarget";
    json!({
        "schemaVersion": 6,
        "title": "Test",
        "configuration": configuration(json!({"executionMode": "STANDALONE", "constants": constants})),
        "stages": stages,
        "errorStage": stage(errors, "Error Records", json!({"directory": "bad"})),
    })
}

impl Sandbox {
    /// Converts it to `p.json`.
    #[track_caller]
    pub fn import(&self, export: &Json) -> Finished {
        self.write("export.json", export.to_string());
        self.subcommand(&["import", "export.json", "-o", "p.json"]).succeeds()
    }

    pub fn imported(&self) -> Json {
        exact(&self.read("p.json"))
    }

    #[track_caller]
    pub fn imported_stage(&self, name: &str) -> Json {
        let stages = self.imported()["stages"].as_array().cloned().unwrap();
        stages
            .into_iter()
            .find(|stage| stage["name"] == name)
            .unwrap_or_else(|| panic!("{}", self.read("p.json")))
    }
}
