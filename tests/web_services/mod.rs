//! The stages that call a web service, and `notify`.

mod credentials;
mod destination;
mod lookup;
mod notify;
mod origin;

use crate::harness::{service::*, *};

fn ids(range: std::ops::Range<usize>) -> Json {
    range.map(|id| json!({"id": id})).collect()
}

/// A pipeline from the service's `/items` to `out/`.
fn reading(service: &Service, settings: Json) -> Sandbox {
    let sandbox = Sandbox::new();
    let origin = with(&json!({"type": "http_origin", "url": format!("{}/items", service.url)}), settings);
    let destination = json!({"type": "file_destination", "path": "out/", "format": "jsonl"});
    sandbox.pipeline(json!({"network": {"retries": 1}, "stages": [origin, destination]}));
    sandbox
}

fn loaded_ids(sandbox: &Sandbox) -> Vec<u64> {
    let mut ids: Vec<_> =
        sandbox.records("out").iter().map(|record| record["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    ids
}
