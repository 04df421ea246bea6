//! Compares a case's output with what the case expects.

use pipeline_api::Batch;
use pipeline_data::{Decimal, Value, did_you_mean};
use pipeline_engine::StageTrace;
use pipeline_expression::Records;
use serde_json::{Value as Json, json};

use super::case_file::{Case, Record};

/// A record that came out of a stage.
struct ActualRecord {
    record: Record,
    /// The names of the record's sensitive fields. They are compared like any other field, but never shown, since a
    /// lookup may have read them from a real file.
    sensitive: Vec<String>,
}

impl ActualRecord {
    fn show(&self, name: &str) -> String {
        match self.record.get(name) {
            None => "(absent)".into(),
            Some(_) if self.sensitive.iter().any(|own| own == name) => "(withheld)".into(),
            Some(value) => value.to_string(),
        }
    }

    fn show_all(&self) -> String {
        let fields: Vec<String> =
            self.record.keys().map(|name| format!("{}:{}", json!(name), self.show(name))).collect();
        format!("{{{}}}", fields.join(","))
    }
}

pub(super) fn faults(case: &Case, traced: &[StageTrace]) -> Result<Vec<String>, String> {
    if case.expect.is_empty() && case.rejects.is_empty() && case.error.is_none() {
        return Err("the case checks nothing; give it `expect`, `rejects` or `error`".into());
    }
    let mut faults = Vec::new();
    match (traced.iter().find_map(|stage| stage.error.as_ref()).map(ToString::to_string), &case.error) {
        (Some(found), Some(wanted)) if found.contains(wanted) => {}
        (Some(found), _) => return Ok(vec![format!("the run fails: {found}")]),
        (None, Some(wanted)) => faults.push(format!("the run doesn't fail with `{wanted}`, or at all")),
        (None, None) => {}
    }
    for (name, expected) in &case.expect {
        let attributes: Vec<&str> =
            expected.iter().flat_map(Record::keys).filter_map(|key| key.strip_prefix('@')).collect();
        let found: Vec<ActualRecord> =
            output(name, traced)?.iter().flat_map(|batch| records(batch, &attributes)).collect();
        faults.extend(differences(&format!("`{name}`"), expected, &found, case.exact));
    }
    let rejects = traced.iter().flat_map(|stage| {
        stage.rejects.iter().filter_map(|reject| {
            let (fault, field) = (&reject.reason.fault, &reject.reason.field);
            let entry = json!({"stage": stage.stage, "record": reject.position, "field": field, "code": fault.code(), "cause": fault.cause()});
            Some(ActualRecord { record: entry.as_object().cloned()?, sensitive: Vec::new() })
        })
    });
    faults.extend(differences("the rejects", &case.rejects, &rejects.collect::<Vec<_>>(), false));
    Ok(faults)
}

fn output<'a>(name: &str, traced: &'a [StageTrace]) -> Result<&'a [Batch], String> {
    let of_stage = |stage: &'a StageTrace| {
        let named = |lane: &Option<String>| {
            lane.as_ref().map_or(stage.stage.clone(), |lane| format!("{}.{lane}", stage.stage))
        };
        stage.outputs.iter().map(move |(lane, batches)| (named(lane), &batches[..]))
    };
    let all: Vec<(String, &[Batch])> = traced.iter().flat_map(of_stage).collect();
    all.iter().find(|(known, _)| known == name).map(|(_, batches)| *batches).ok_or_else(|| {
        if traced.iter().any(|stage| stage.stage == name && !stage.is_reached) {
            format!("`{name}` is not reached: it comes after a failure, or after a destination's lanes")
        } else {
            format!(
                "there is no output `{name}`{}",
                did_you_mean(name, all.iter().map(|(known, _)| &**known))
            )
        }
    })
}

/// The batch's records as a JSON file would hold them, with these header attributes as `@name`.
fn records(batch: &Batch, attributes: &[&str]) -> Vec<ActualRecord> {
    let as_json = |value: Value<'_>| {
        let mut text = Vec::new();
        value.write_json(&mut text);
        serde_json::from_slice(&text).unwrap_or(Json::Null)
    };
    let record = |row| {
        let fields = batch.columns.iter().filter(|column| !column.is_absent(row));
        let fields =
            fields.map(|column| (column.name.to_string(), (column.cells().get(row), column.tag.as_ref())));
        let attributes = attributes.iter().map(|name| (format!("@{name}"), batch.attribute(name, row)));
        let mut found = ActualRecord { record: Record::new(), sensitive: Vec::new() };
        for (name, (value, tag)) in fields.chain(attributes) {
            found.sensitive.extend(tag.map(|_| name.clone()));
            found.record.insert(name, as_json(value));
        }
        found
    };
    (0..batch.len()).map(record).collect()
}

/// Numbers are compared by value, and the keys of a map in any order.
fn is_same(one: &Json, other: &Json) -> bool {
    match (one, other) {
        (Json::Number(one), Json::Number(other)) => {
            match [one, other].map(|number| Decimal::parse(number.as_str())) {
                [Some(one), Some(other)] => one.compare(other).is_eq(),
                _ => one.as_f64() == other.as_f64(),
            }
        }
        (Json::Array(one), Json::Array(other)) => {
            one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Json::Object(one), Json::Object(other)) => unequal_fields(one, other, true).is_empty(),
        _ => one == other,
    }
}

fn unequal_fields<'a>(expected: &'a Record, found: &'a Record, is_exact: bool) -> Vec<&'a String> {
    let wrong =
        expected.iter().filter(|(name, value)| !found.get(*name).is_some_and(|own| is_same(value, own)));
    let extra =
        found.keys().filter(|name| is_exact && !name.starts_with('@') && !expected.contains_key(*name));
    wrong.map(|(name, _)| name).chain(extra).collect()
}

/// Describes the differences, if there are any. `-` marks what was expected, and `+` what was found.
fn differences(subject: &str, expected: &[Record], found: &[ActualRecord], is_exact: bool) -> Option<String> {
    let mut lines = Vec::new();
    if expected.len() == found.len() {
        for (number, (expected, found)) in (1..).zip(expected.iter().zip(found)) {
            for name in unequal_fields(expected, &found.record, is_exact) {
                let (wanted, came) =
                    (expected.get(name).map_or("(absent)".into(), Json::to_string), found.show(name));
                lines.push(format!("  record {number}, {name}:\n    - {wanted}\n    + {came}"));
            }
        }
        return (!lines.is_empty()).then(|| format!("{subject}:\n{}", lines.join("\n")));
    }
    // The counts differ, so records are matched by content. By position, all those after a missing one would seem
    // wrong.
    let mut rest = found;
    let surplus = |found: &ActualRecord| format!("    + {}", found.show_all());
    for record in expected {
        match rest.iter().position(|candidate| unequal_fields(record, &candidate.record, is_exact).is_empty())
        {
            Some(index) => {
                lines.extend(rest[..index].iter().map(surplus));
                rest = &rest[index + 1..];
            }
            None => lines.push(format!("    - {}", Json::from(record.clone()))),
        }
    }
    lines.extend(rest.iter().map(surplus));
    Some(format!("{subject}: {} expected, {} found\n{}", expected.len(), found.len(), lines.join("\n")))
}
