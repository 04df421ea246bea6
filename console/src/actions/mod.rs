//! What the page can ask for: each is `POST /api/ACTION`, with JSON both ways.

mod history;
mod lineage;
mod preview;

use axum::http::StatusCode;
use pipeline_api::StageType;
use pipeline_engine::StageOutline;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use crate::{
    draft::{Draft, inputs},
    error::{ApiError, ApiResult},
    open_file::OpenFile,
    runs::RunFlags,
    session::Session,
};

/// The body of any request. Each action reads only the fields that it needs.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ActionRequest {
    file: String,
    /// The version of the file when the page opened or saved it.
    version: String,
    /// The draft comes as text, since JavaScript's own JSON would round numbers and reorder keys.
    draft: String,
    parameter: String,
    value: String,
    flags: RunFlags,
    /// The environment's name as the user typed it. A run for PROD does not start without it.
    confirm: String,
}

/// This may block for long, as on a database that doesn't answer.
pub(crate) fn perform(session: &Session, action: &str, request: &ActionRequest) -> ApiResult {
    let open = || OpenFile::new(session, &request.file);
    let with_file = |work: fn(&OpenFile<'_>, &ActionRequest) -> ApiResult| {
        let file = open()?.at_version(&request.version)?;
        work(&file, request)
            .map_err(|ApiError(status, message)| ApiError(status, file.redactor.scrub(&message)))
    };
    match action {
        "session" => Ok(describe_session(session)),
        "open" => Ok(open()?.describe()),
        "check" => with_file(check),
        "preview" => with_file(preview),
        "save" => {
            let _guard = session.save_lock.lock();
            with_file(save)
        }
        "enter" => with_file(enter),
        "start" => with_file(start),
        "stop" => {
            session.runs.stop(&request.file);
            Ok(Json::Null)
        }
        "progress" => Ok(progress(&open()?)),
        "history" => with_file(|file, _| history::describe(file)),
        _ => Err(ApiError(StatusCode::NOT_FOUND, "the console has no such action".into())),
    }
}

fn describe_session(session: &Session) -> Json {
    let describe = |kind: &StageType| json!({"name": kind.name, "role": format!("{:?}", kind.role).to_lowercase(), "schema": (kind.schema)()});
    json!({
        "environment": session.invocation.environment.name(),
        "files": session.folder.list(),
        "first": session.folder.first,
        "types": session.catalog.stages().map(describe).collect::<Vec<_>>(),
        "file_schema": pipeline_engine::file_schema(),
        "common_schema": pipeline_engine::common_schema(),
    })
}

fn check(file: &OpenFile<'_>, request: &ActionRequest) -> ApiResult {
    let draft = Draft::parse(file, &request.draft)?;
    let (definition, problems) = draft.check();
    let describe_guarantee = |stage: &StageOutline| {
        let guarantee = stage
            .destination
            .as_ref()
            .map(|destination| destination.guarantee.to_string())
            .or(stage.guarantee.clone());
        let location = stage.destination.as_ref().and_then(|destination| destination.location.clone());
        let [guarantee, location] =
            [guarantee, location].map(|text| text.map(|text| file.redactor.scrub(&text)));
        json!({"stage": stage.name, "guarantee": guarantee, "location": location})
    };
    Ok(json!({
        "problems": problems,
        "promises": definition.iter().flat_map(|it| it.stages()).map(describe_guarantee).collect::<Vec<_>>(),
        "can_follow": definition.as_ref().is_some_and(|it| it.obstacle_to_following().is_none()),
        "text": file.text_of(&draft.json),
    }))
}

fn preview(file: &OpenFile<'_>, request: &ActionRequest) -> ApiResult {
    let draft = Draft::parse(file, &request.draft)?.without_retries();
    let definition = draft.check().0.ok_or_else(|| ApiError::new("mend the errors to see a preview"))?;
    let (catalog, schemas) = (file.session.catalog, &file.schemas);
    if let Some(change) = inputs::unsaved_change(&file.redactor.redacted_file, &draft.json, catalog, schemas)
    {
        return Err(ApiError::new(format!(
            "save {change} first: a preview reads only what the saved file does"
        )));
    }
    refuse_standard_input(file)?;
    preview::run(&definition, &file.redactor)
}

fn save(file: &OpenFile<'_>, request: &ActionRequest) -> ApiResult {
    file.save(&Draft::parse(file, &request.draft)?.with_secrets()?)?;
    Ok(OpenFile::new(file.session, file.name)?.describe())
}

fn enter(file: &OpenFile<'_>, request: &ActionRequest) -> ApiResult {
    file.enter(&request.parameter, &request.value)?;
    Ok(OpenFile::new(file.session, file.name)?.describe())
}

fn start(file: &OpenFile<'_>, request: &ActionRequest) -> ApiResult {
    let environment = file.invocation.environment;
    if environment.is_production() && request.confirm != environment.name() {
        return Err(ApiError::new("a run for PROD must be confirmed"));
    }
    refuse_standard_input(file)?;
    file.session.runs.start(file.name, request.flags, &file.session.state, |stop| file.definition(stop))?;
    Ok(progress(file))
}

fn progress(file: &OpenFile<'_>) -> Json {
    file.session.runs.progress(file.name, &file.redactor)
}

/// The console's own standard input is a terminal, on which a preview or a run would wait for ever.
fn refuse_standard_input(file: &OpenFile<'_>) -> ApiResult<()> {
    if inputs::reads_standard_input(&file.saved.json, &file.real_scope(), &file.schemas) {
        return Err(ApiError::new(
            "this pipeline reads standard input; use `pipeline preview` or `pipeline run`",
        ));
    }
    Ok(())
}
