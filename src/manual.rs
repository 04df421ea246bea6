//! The manual's reference pages, made from the settings' schemas and the table of functions.

use std::fmt::Write;

use pipeline_api::Role;
use serde_json::Value as Json;

use crate::catalog::CATALOG;

const NOTICE: &str = "<!-- Generated from the code: UPDATE_DOCS=1 cargo test manual -->";

fn alternatives(schema: &Json) -> Vec<&Json> {
    let nested = ["anyOf", "oneOf", "allOf"].iter().filter_map(|key| schema[key].as_array()).flatten();
    [schema].into_iter().chain(nested.flat_map(alternatives)).collect()
}

/// The schema's alternatives, and the schemas of their items or values at any depth. Named settings are not entered.
fn parts(schema: &Json) -> Vec<&Json> {
    let inner = |schema: &'_ Json| -> Vec<&str> {
        ["items", "additionalProperties"].into_iter().filter(|key| schema[key].is_object()).collect()
    };
    alternatives(schema)
        .into_iter()
        .flat_map(|option| {
            [option].into_iter().chain(inner(option).into_iter().flat_map(|key| parts(&option[key])))
        })
        .collect()
}

fn description(schema: &Json) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

fn write_settings(schema: &Json, depth: usize, page: &mut String) {
    let Some(group) = parts(schema).into_iter().find(|part| part["properties"].is_object()) else { return };
    for (key, setting) in group["properties"].as_object().into_iter().flatten() {
        let is_required =
            group["required"].as_array().is_some_and(|keys| keys.contains(&key.as_str().into()));
        let indent = "  ".repeat(depth);
        _ = writeln!(
            page,
            "{indent}- `{key}`{}: {}",
            if is_required { " (required)" } else { "" },
            description(setting)
        );
        // A setting that takes one value or a list has the same choices twice, and they are listed once.
        let mut listed = std::collections::HashSet::new();
        for part in parts(setting) {
            let names = part["enum"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&part["const"]])
                .filter_map(Json::as_str);
            let names = names.map(|name| format!("`\"{name}\"`")).collect::<Vec<_>>().join(", ");
            if names.is_empty() || !listed.insert(names.clone()) {
                continue;
            }
            let text = description(part);
            if !text.is_empty() && part["const"].is_string() {
                _ = writeln!(page, "{indent}  - {names}: {text}");
            } else {
                _ = writeln!(page, "{indent}  - {names}");
            }
        }
        write_settings(setting, depth + 1, page);
    }
}

fn stages() -> String {
    let mut page = format!("{NOTICE}\n# Stages\n\n");
    let roles =
        [(Role::Origin, "Origins"), (Role::Processor, "Processors"), (Role::Destination, "Destinations")];
    let of = |role| CATALOG.stages().filter(move |stage| stage.role == role);
    for (role, title) in roles {
        _ = writeln!(
            page,
            "- {title}: {}",
            of(role).map(|stage| format!("[`{0}`](#{0})", stage.name)).collect::<Vec<_>>().join(", ")
        );
    }
    for (title, schema) in
        [("The file", pipeline_engine::file_schema()), ("Every stage", pipeline_engine::common_schema())]
    {
        _ = write!(page, "\n## {title}\n\n");
        write_settings(&schema, 0, &mut page);
    }
    for (role, title) in roles {
        _ = write!(page, "\n## {title}\n");
        for stage in of(role) {
            let (schema, mut settings) = ((stage.schema)(), String::new());
            write_settings(&schema, 0, &mut settings);
            _ = write!(
                page,
                "\n### {}\n\n{}\n{}{settings}",
                stage.name,
                description(&schema),
                if settings.is_empty() { "" } else { "\n" }
            );
        }
    }
    for (title, schema) in [
        ("A group file", pipeline_engine::group_schema()),
        ("A job file", pipeline_jobs::job_schema()),
        ("A job's step", pipeline_jobs::step_schema()),
    ] {
        _ = write!(page, "\n## {title}\n\n");
        write_settings(&schema, 0, &mut page);
    }
    page
}

fn functions() -> String {
    let mut page = format!(
        "{NOTICE}\n# Functions\n\nArguments are [coerced](expressions.md#coercion) first, so a null text is `''`.\n"
    );
    let all: Vec<_> = pipeline_expression::functions().collect();
    let family = |name: &'static str| name.split_once(':').map_or("Without a prefix", |(prefix, _)| prefix);
    let mut families: Vec<&str> = all.iter().map(|function| family(function.name)).collect();
    families.sort_by_key(|name| name.to_lowercase());
    families.dedup();
    for name in families {
        _ = write!(page, "\n## {name}\n\n| Call | Returns |\n|---|---|\n");
        for function in all.iter().filter(|function| family(function.name) == name) {
            _ = writeln!(page, "| `{}` | {} |", function.signature(), function.summary);
        }
    }
    page
}

#[test]
fn the_reference_pages_of_the_manual_are_current() {
    for (name, page) in [("stages", stages()), ("functions", functions())] {
        let path = format!("{}/docs/{name}.md", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(&path, &page).unwrap();
        }
        assert!(
            std::fs::read_to_string(&path).unwrap() == page,
            "docs/{name}.md is stale; run UPDATE_DOCS=1 cargo test manual"
        );
        assert!(
            !page.lines().any(|line| line.ends_with(": ")),
            "a setting in docs/{name}.md has no description"
        );
    }
}
