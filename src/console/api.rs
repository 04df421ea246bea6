//! What the page can ask for: each is `POST /api/ACTION`, with JSON both ways.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{Path, State},
    http::StatusCode,
    response::Response,
};
use pipeline_api::{RunError, StageType};
use pipeline_engine::StageOutline;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::{
    Console,
    draft::Draft,
    history,
    opened::Opened,
    problem::{Answer, Refusal, respond},
    runs::Flags,
    samples, sources,
    tidy::Layout,
};
use crate::catalog::CATALOG;

/// Each action reads what it needs.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    file: String,
    /// Of the file, when the page opened or saved it.
    version: String,
    /// As text, since JavaScript's own JSON would round numbers and reorder keys.
    draft: String,
    parameter: String,
    value: String,
    flags: Flags,
    /// The environment's name, without which PROD does not run.
    confirm: String,
}

pub(super) async fn answer(
    State(console): State<Arc<Console>>,
    Path(action): Path<String>,
    body: Bytes,
) -> Answer<Response> {
    let request = serde_json::from_slice(&body)
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, format!("the request is malformed: {error}")))?;
    let answer = tokio::task::spawn_blocking(move || perform(&console, &action, &request)).await;
    Ok(respond(StatusCode::OK, &answer.map_err(|_| RunError::internal("a request's thread failed"))??))
}

fn perform(console: &Console, action: &str, request: &Request) -> Answer {
    let open = || Opened::new(console, &request.file);
    let with_file = |work: fn(&Opened<'_>, &Request) -> Answer| {
        let file = open()?.at(&request.version)?;
        work(&file, request).map_err(|Refusal(status, message)| Refusal(status, file.veil.scrub(&message)))
    };
    match action {
        "session" => Ok(session(console)),
        "open" => Ok(open()?.describe()),
        "check" => with_file(check),
        "preview" => with_file(preview),
        "save" => {
            let _alone = console.saving.lock();
            with_file(save)
        }
        "enter" => with_file(enter),
        "start" => with_file(start),
        "stop" => {
            console.runs.stop(&request.file);
            Ok(Json::Null)
        }
        "progress" => Ok(console.runs.progress(&open()?)),
        "history" => with_file(|file, _| history::describe(file)),
        _ => Err(Refusal(StatusCode::NOT_FOUND, "the console has no such action".into())),
    }
}

fn session(console: &Console) -> Json {
    let describe = |kind: &StageType| json!({"name": kind.name, "role": format!("{:?}", kind.role).to_lowercase(), "schema": (kind.schema)()});
    json!({
        "environment": console.invocation.environment.name(),
        "files": console.folder.list(),
        "first": console.folder.first,
        "types": CATALOG.stages().map(describe).collect::<Vec<_>>(),
        "file_schema": pipeline_engine::file_schema(),
        "common_schema": pipeline_engine::common_schema(),
    })
}

fn check(file: &Opened<'_>, request: &Request) -> Answer {
    let draft = Draft::parse(file, &request.draft)?;
    let (definition, problems) = draft.check();
    let promise = |stage: &StageOutline| {
        let guarantee = stage
            .destination
            .as_ref()
            .map(|destination| destination.guarantee.to_string())
            .or(stage.guarantee.clone());
        let location = stage.destination.as_ref().and_then(|contract| contract.location.clone());
        let [guarantee, location] = [guarantee, location].map(|text| text.map(|text| file.veil.scrub(&text)));
        json!({"stage": stage.name, "guarantee": guarantee, "location": location})
    };
    Ok(json!({
        "problems": problems,
        "promises": definition.iter().flat_map(|it| it.stages()).map(promise).collect::<Vec<_>>(),
        "can_follow": definition.as_ref().is_some_and(|it| it.obstacle_to_following().is_none()),
        "text": Layout::of(&file.source.text).write(&draft.json),
    }))
}

fn preview(file: &Opened<'_>, request: &Request) -> Answer {
    let draft = Draft::parse(file, &request.draft)?.without_retries();
    let definition = draft.check().0.ok_or_else(|| Refusal::new("mend the errors to see a preview"))?;
    if let Some(change) = sources::unsaved_change(&file.veil.shown, &draft.json) {
        return Err(Refusal::new(format!(
            "save {change} first: a preview reads only what the saved file does"
        )));
    }
    sources::refuse_standard_input(file)?;
    samples::take(&definition, &file.veil)
}

fn save(file: &Opened<'_>, request: &Request) -> Answer {
    file.save(&Draft::parse(file, &request.draft)?.admit()?)?;
    Ok(Opened::new(file.console, file.name)?.describe())
}

fn enter(file: &Opened<'_>, request: &Request) -> Answer {
    file.enter(&request.parameter, &request.value)?;
    Ok(Opened::new(file.console, file.name)?.describe())
}

fn start(file: &Opened<'_>, request: &Request) -> Answer {
    let environment = file.invocation.environment;
    if environment.is_production() && request.confirm != environment.name() {
        return Err(Refusal::new("a run for PROD must be confirmed"));
    }
    sources::refuse_standard_input(file)?;
    file.console.runs.start(file, request.flags)?;
    Ok(file.console.runs.progress(file))
}
