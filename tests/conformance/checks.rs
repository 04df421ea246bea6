//! The promises that every connector must keep. Each check is given a function that makes a fresh subject.

use std::collections::BTreeMap;

use super::subject::{Record, Subject};
use crate::harness::*;

type NewSubject<'a> = &'a dyn Fn() -> Subject;

/// Several batches in a commit, and several commits in a run.
const SMALL_COMMITS: [&str; 4] = ["--batch-rows", "8", "--commit-rows", "24"];

/// Writes `p.json`: the subject's origin, the stages between, and its destination. Rejects go to `bad/`.
fn write_pipeline(subject: &Subject, origin_settings: Json, between: &[Json]) {
    let origin = with(&with(&subject.origin, json!({"name": "read"})), origin_settings);
    let destination = with(&subject.destination, json!({"name": "write"}));
    let stages = [&[origin], between, &[destination]].concat();
    subject.sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages}));
}

#[track_caller]
fn assert_same(found: &[Record], expected: &[Record], when: &str) {
    let difference = found.iter().zip(expected).find(|(found, expected)| found != expected);
    assert!(
        found == expected,
        "{when}: {} records for {}, first differing in {difference:?}",
        found.len(),
        expected.len()
    );
}

/// The output of a plain run, which must be the subject's input.
fn reference(new_subject: NewSubject<'_>) -> Vec<Record> {
    let subject = new_subject();
    write_pipeline(&subject, json!({}), &[]);
    subject.sandbox.run(&[]).succeeds();
    let mut output = subject.output();
    assert_eq!(output.len(), subject.count, "a plain run has lost or added records");
    if let Some(expected) = &subject.expected {
        assert_same(&output, expected, "after a plain run");
    }
    output.dedup();
    assert_eq!(
        output.len(),
        subject.count,
        "the records must all differ, or a repeated one could hide a lost one"
    );
    output
}

/// A stage that rejects some of the records.
struct Rejecter {
    stage: Json,
    passed: Vec<Record>,
    rejected: usize,
}

impl Rejecter {
    /// It rejects the records whose sensitive field ends like the first record's.
    fn new(subject: &Subject, all: &[Record]) -> Self {
        let field = subject.sensitive_field;
        let ending = all[0][field].chars().last().unwrap();
        let passed: Vec<Record> =
            all.iter().filter(|record| !record[field].ends_with(ending)).cloned().collect();
        assert!(!passed.is_empty(), "the values of `{field}` must not all end alike");
        let condition = format!("${{!str:endsWith(record:value('/{field}'), '{ending}')}}");
        let stage = json!({"name": "check", "type": "filter", "when": true, "preconditions": condition});
        Self { stage, rejected: all.len() - passed.len(), passed }
    }
}

pub fn the_batch_size_changes_nothing(new_subject: NewSubject<'_>) {
    let expected = reference(new_subject);
    for (batch_rows, commit_rows) in [("1", "11"), ("7", "100000")] {
        let subject = new_subject();
        write_pipeline(&subject, json!({}), &[]);
        subject.sandbox.run(&["--batch-rows", batch_rows, "--commit-rows", commit_rows]).succeeds();
        assert_same(&subject.output(), &expected, &format!("in batches of {batch_rows}"));
    }
    if let Some(format) = new_subject().format.clone() {
        let [one, many] = ["1", "4096"].map(|batch_rows| Subject::uneven_round_trip(&format, batch_rows));
        assert_same(&one, &many, "when records with different fields are written one at a time");
    }
}

pub fn every_record_is_accounted_for(new_subject: NewSubject<'_>) {
    let (all, subject) = (reference(new_subject), new_subject());
    let Rejecter { stage, passed, rejected } = Rejecter::new(&subject, &all);
    write_pipeline(&subject, json!({}), &[stage]);
    let run = subject.sandbox.run(&SMALL_COMMITS).succeeds();
    assert_eq!(run.stage("read")["out"], all.len());
    assert_eq!(run.stage("check")["rejected"], rejected);
    assert_eq!(run.stage("write")["out"], passed.len());
    assert_eq!(subject.sandbox.records("bad").len(), rejected);
    assert_same(&subject.output(), &passed, "beside rejects");
}

pub fn a_kill_at_each_crash_point_changes_nothing(new_subject: NewSubject<'_>) {
    let (all, undisturbed) = (reference(new_subject), new_subject());
    let Rejecter { stage, passed, rejected } = Rejecter::new(&undisturbed, &all);
    let between = [stage];
    write_pipeline(&undisturbed, json!({}), &between);
    let mut run = undisturbed.sandbox.spawn_run(&SMALL_COMMITS);
    assert_eq!(run.exit_status(), Some(0), "{}", run.log());
    let mut passes: BTreeMap<String, usize> = BTreeMap::new();
    for (_, point) in run.log().lines().filter_map(|line| line.split_once("passing the crash point ")) {
        *passes.entry(point.to_owned()).or_default() += 1;
    }
    assert!(
        ["sealed", "delivered", "released"].iter().all(|point| passes.contains_key(*point)),
        "{passes:?}"
    );
    drop(undisturbed);

    for (point, count) in passes {
        // The middle pass has a commit before it to keep, and one after it to make.
        let (subject, at) = (new_subject(), format!("{point}:{}", count.div_ceil(2)));
        write_pipeline(&subject, json!({}), &between);
        let mut run = subject.sandbox.spawn_run_crashing_at(&at, &SMALL_COMMITS);
        assert_eq!(run.exit_status(), None, "no kill at {at}: {}", run.log());
        if !subject.sandbox.subcommand(&["status", "p.json"]).stdout.contains("succeeded") {
            subject.sandbox.run(&SMALL_COMMITS).succeeds();
        }
        assert_same(&subject.output(), &passed, &format!("after a kill at {at}"));
        assert_eq!(subject.sandbox.records("bad").len(), rejected, "after a kill at {at}");
    }
}

pub fn no_sensitive_value_leaks_outside_prod(new_subject: NewSubject<'_>) {
    let (all, subject) = (reference(new_subject), new_subject());
    let field = subject.sensitive_field;
    let secrets: Vec<&String> = all.iter().map(|record| &record[field]).collect();
    let declared = json!({"sensitive": field});
    // Searches the logs, the output, and every file that the runs have made: state, spool, rejects and report.
    let assert_no_leak = |subject: &Subject, run: &Finished| {
        let mut texts = vec![run.stdout.clone(), run.stderr.clone(), format!("{:?}", subject.output())];
        let is_input = |path: &std::path::PathBuf| {
            ["in", "sample"].iter().any(|folder| path.starts_with(subject.sandbox.path(folder)))
        };
        let files = subject.sandbox.files("").into_iter().filter(|path| !is_input(path));
        texts.extend(files.map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned()));
        for text in texts {
            assert!(secrets.iter().all(|secret| !text.contains(*secret)), "a sensitive value is in: {text}");
        }
    };

    write_pipeline(&subject, declared.clone(), &[]);
    let refused = subject.sandbox.run(&["--verbose"]);
    assert_ne!(refused.status, Some(0), "`{field}` was written unmasked in DEV; does the origin tag it?");
    let refused = refused.fails(&["sensitive data would be written unmasked", field]);
    assert_eq!(subject.output(), []);
    assert_no_leak(&subject, &refused);

    let Rejecter { stage, passed, rejected } = Rejecter::new(&subject, &all);
    let masker = json!({"type": "field_masker", "rules": [{"fields": [field], "method": "fixed"}]});
    write_pipeline(&subject, declared.clone(), &[stage, masker]);
    let masked = subject.sandbox.run(&[&SMALL_COMMITS[..], &["--verbose"]].concat()).succeeds();
    assert_eq!((subject.output().len(), subject.sandbox.records("bad").len()), (passed.len(), rejected));
    assert_no_leak(&subject, &masked);

    let production = new_subject();
    write_pipeline(&production, declared, &[]);
    production.sandbox.run(&["--env", "PROD"]).succeeds();
    assert_same(&production.output(), &all, "in PROD");
}
