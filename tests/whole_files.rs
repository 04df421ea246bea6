//! The format `whole`, which moves files untouched.

use crate::harness::{packing::zip_of, *};

fn moving(origin: Json, between: &[Json], destination: Json) -> Json {
    let origin =
        with(&json!({"type": "file_origin", "path": "in/", "format": "whole", "incremental": true}), origin);
    let destination =
        with(&json!({"type": "file_destination", "path": "out/", "format": "whole"}), destination);
    json!({"errors": {"path": "bad/"}, "stages": ([&[origin], between, &[destination]].concat())})
}

fn names(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let relative =
        |path: &std::path::PathBuf| path.strip_prefix(sandbox.path(folder)).unwrap().display().to_string();
    sandbox.all_files(folder).iter().map(relative).collect()
}

#[test]
fn every_byte_arrives_under_its_name_through_a_kill_at_any_point() {
    let files = [
        ("a.zip", zip_of(&[("a.csv", "id\n")])),
        ("empty", vec![]),
        ("more/b.pdf", vec![0xff, 0, b'\r']),
        ("more/c.pdf", vec![0xff, 0, b'\r']),
    ];
    for point in ["sealed:2", "file_published:2", "delivered:2", "released:2"] {
        let sandbox = Sandbox::new();
        files.iter().for_each(|(name, content)| _ = sandbox.write(&format!("in/{name}"), content));
        sandbox.pipeline(moving(json!({"after": "delete"}), &[], json!({})));
        assert_eq!(
            sandbox.spawn_run_crashing_at(point, &["--commit-rows", "1"]).exit_status(),
            None,
            "{point}"
        );
        sandbox.run(&[]).succeeds();
        assert_eq!(
            (names(&sandbox, "out"), names(&sandbox, "in")),
            (files.each_ref().map(|file| file.0.to_owned()).into(), vec![])
        );
        assert!(
            files
                .iter()
                .all(|(name, content)| std::fs::read(sandbox.path("out").join(name)).unwrap() == *content)
        );
    }
}

#[test]
fn another_file_of_the_same_name_is_replaced_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in/orders.csv", "monday")
        .pipeline(moving(json!({"after": "delete"}), &[], json!({})))
        .run(&[])
        .succeeds();
    sandbox.write("in/orders.csv", "friday").run(&[]).fails(&["out/orders.csv exists, with other content"]);
    assert_eq!([sandbox.read("in/orders.csv"), sandbox.read("out/orders.csv")], ["friday", "monday"]);
    sandbox.pipeline(moving(json!({"after": "delete"}), &[], json!({"overwrite": true}))).run(&[]).succeeds();
    assert_eq!(sandbox.read("out/orders.csv"), "friday");

    sandbox.write("in/a", "1").write("in/b", "2").pipeline(moving(json!({}), &[], json!({"path": "one"})));
    sandbox.run(&[]).fails(&["two files would be written to one"]);
}

#[test]
fn a_file_is_renamed_by_its_record_and_a_rejected_one_is_kept_and_replayed() {
    let sandbox = Sandbox::new();
    let renaming = |name: &str| {
        let stage = json!({"type": "expression_evaluator", "set": {"name": name}});
        sandbox.pipeline(moving(json!({"after": "delete"}), &[stage], json!({})))
    };
    sandbox.write("in/a.pdf", "content");
    renaming("../${record:value('/name')}").run(&[]).succeeds().says(&["is kept as"]);
    renaming("2024/${record:value('/name')}").subcommand(&["errors", "p.json", "--replay"]).succeeds();
    assert_eq!(
        (names(&sandbox, "out"), sandbox.read("out/2024/a.pdf")),
        (vec!["2024/a.pdf".into()], "content".into())
    );
}

#[test]
fn whole_files_go_nowhere_that_would_lose_or_leak_them() {
    let sandbox = Sandbox::new();
    sandbox
        .write("in/a.csv", "ssn\n901-22-0001\n")
        .write("policy.json", r#"{"columns": {"a.ssn": {"method": "fixed"}}}"#);
    for (pipeline, phrase) in [
        (moving(json!({}), &[], json!({"format": "csv"})), "no destination keeps them"),
        (moving(json!({"format": "csv"}), &[], json!({})), "takes only whole files"),
        (
            moving(json!({"incremental": false}), &[json!({"type": "sort", "by": "size"})], json!({})),
            "cannot pass through it",
        ),
        (moving(json!({}), &[], json!({"path": "in/copies/"})), "would be read as input"),
        (moving(json!({}), &[], json!({"compression": "gzip"})), "copied as it is"),
    ] {
        sandbox.pipeline(pipeline).run(&[]).exits(2, &[phrase]);
    }
    let with_policy = with(&moving(json!({}), &[], json!({})), json!({"policy": "policy.json"}));
    for pipeline in [moving(json!({"sensitive": "ssn"}), &[], json!({})), with_policy] {
        _ = std::fs::remove_dir_all(sandbox.path("out"));
        sandbox.pipeline(pipeline).run(&["--env", "TEST"]).exits(2, &["a whole file cannot be masked"]);
        assert!(!sandbox.path("out").exists());
        sandbox.run(&["--env", "PROD", "--full"]).succeeds();
        assert_eq!(sandbox.read("out/a.csv"), sandbox.read("in/a.csv"));
    }
}
