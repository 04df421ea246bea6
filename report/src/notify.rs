//! Tells an address how a run has ended.

use pipeline_api::{Network, Result, RunError};
use pipeline_engine::{Ending, NotifyOn, NotifySettings};
use pipeline_storage::http::{Http, refusal};
use reqwest::{Method, Url};
use serde_json::{Map, Value as Json};

use crate::FinishedRun;

/// The keys of a report that hold only names from the file, and counts. An error's text may name a file or a record.
const TOLD: [&str; 11] = [
    "pipeline",
    "job",
    "name",
    "environment",
    "run_id",
    "status",
    "seconds",
    "read",
    "delivered",
    "rejected",
    "resumable",
];

fn told(report: &Json) -> Map<String, Json> {
    let mut told: Map<_, _> =
        TOLD.iter().filter_map(|key| Some(((*key).to_owned(), report.get(key)?.clone()))).collect();
    if let Some(steps) = report["steps"].as_array() {
        let step = |step: &Json| {
            self::told(&step["report"]).into_iter().chain(self::told(step)).collect::<Map<_, _>>()
        };
        told.insert("steps".into(), steps.iter().map(step).collect());
    }
    told
}

fn message(report: &Json) -> Json {
    let mut message = told(report);
    let text = |key: &str| report[key].as_str().unwrap_or_default();
    let counts = ["read", "delivered", "rejected"]
        .into_iter()
        .filter_map(|key| Some(format!(", {} {key}", report.get(key)?)));
    let line = format!(
        "{}{} in {}: {}{}",
        text("pipeline"),
        text("job"),
        text("environment"),
        text("status"),
        counts.collect::<String>()
    );
    message.insert("text".into(), line.into());
    message.into()
}

fn send(settings: &NotifySettings, message: &Json) -> Result<()> {
    let url = Url::parse(settings.url.expose())
        .map_err(|error| RunError::new(format!("`notify.url` cannot be used: {error}")))?;
    // A chat's address is its own secret, so only its host is named.
    let what = format!("notify {}", url.origin().ascii_serialization());
    let http = Http::without_redirects(&Network {
        retries: 2,
        timeout: Some(std::time::Duration::from_secs(10)),
        ..Network::default()
    });
    http.network.retry(|| {
        let request = http
            .request(Method::POST, url.clone())?
            .header("content-type", "application/json")
            .body(message.to_string());
        let request =
            settings.token.iter().fold(request, |request, token| request.bearer_auth(token.expose()));
        match http.send(&what, request)?.status() {
            status if status.is_success() => Ok(()),
            status => Err(refusal(status.as_u16(), format!("could not {what}: HTTP status {status}"))),
        }
    })
}

/// A failure to notify is only logged, since it says nothing of the run. A run that a signal has stopped is told of as neither.
pub fn notify(settings: Option<&NotifySettings>, finished: &FinishedRun) {
    let ending = match finished.ending {
        Ending::Succeeded => NotifyOn::Success,
        Ending::Failed(_) => NotifyOn::Failure,
        Ending::Stopped => return,
    };
    let is_wanted = |settings: &&NotifySettings| {
        settings.on.as_ref().map_or(ending == NotifyOn::Failure, |on| on.items().contains(&ending))
    };
    if let Some(Err(error)) =
        settings.filter(is_wanted).map(|settings| send(settings, &message(&finished.documents.report)))
    {
        tracing::warn!("{}", error.message);
    }
}
