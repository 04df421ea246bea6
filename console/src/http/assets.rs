//! The page's files, which are part of the binary. They hold no data, so they need no token.

use axum::{
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "actions.js",
    "api.js",
    "chart.js",
    "controls.js",
    "dialogs.js",
    "dom.js",
    "editing.js",
    "figures.js",
    "form.css",
    "form.js",
    "frame.css",
    "graph.css",
    "graph.js",
    "header.js",
    "icon.svg",
    "icons.js",
    "index.html",
    "inspector.js",
    "job.js",
    "json.js",
    "keys.js",
    "layout.js",
    "main.js",
    "manual.js",
    "panel.css",
    "panel.js",
    "preview.js",
    "requests.js",
    "running.js",
    "sensitive.js",
    "shapes.js",
    "state.js",
    "theme.css",
    "widgets.js",
    "wiring.js"
];

pub(super) async fn find(uri: Uri) -> Response {
    let wanted = uri.path().strip_prefix('/').filter(|name| !name.is_empty()).unwrap_or("index.html");
    let Some((name, content)) = FILES.iter().find(|(name, _)| *name == wanted) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    ([(CONTENT_TYPE, kind)], *content).into_response()
}
