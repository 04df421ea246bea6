//! Reading from and writing to S3.

use std::sync::atomic::Ordering::SeqCst;

use crate::harness::{
    bucket::Bucket,
    proxy::{Fault, Proxy},
    *,
};

fn downloading(path: String, retries: u32) -> Json {
    json!({"network": {"retries": retries, "timeout": "2s"}, "stages": [
        {"type": "file_origin", "path": path, "incremental": true, "on_change": "reload"},
        {"type": "file_destination", "path": "out/", "format": "jsonl"},
    ]})
}

#[test]
#[ignore = "needs S3"]
fn every_page_of_a_listing_is_read_and_late_or_changed_objects_after_it() {
    let bucket = Bucket::new();
    (1..=1001).for_each(|id| bucket.put(&format!("in/m {id:04}+é.csv"), numbered_csv([id])));
    ["in/deeper/x.csv", "in/notes.md", "input.csv"]
        .into_iter()
        .for_each(|key| bucket.put(key, numbered_csv([0])));
    let sandbox = Bucket::sandbox(&bucket.endpoint);
    let read = || {
        sandbox.pipeline(downloading(bucket.url("in/*.csv"), 3)).run(&[]).succeeds().report["read"].clone()
    };
    assert_eq!([read(), read()], [1001, 0]);
    bucket.put("in/c.csv", numbered_csv([2000]));
    bucket.put("in/m 0007+é.csv", numbered_csv([2001]));
    assert_eq!([read(), read()], [2, 0]);
    let ids: Vec<Json> = sandbox.records("out").iter().map(|record| record["id"].clone()).collect();
    assert_eq!(ids, (1..=1001).chain([2000, 2001]).map(|id| id.to_string()).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs S3"]
fn a_download_that_breaks_goes_on_from_where_it_was_or_fails() {
    let bucket = Bucket::new();
    bucket.put("in/a.csv", numbered_csv(1..=20_000));
    for (fault, strikes) in [(Fault::CutAfter(50_000), 4), (Fault::StallAfter(50_000), 1)] {
        let proxy = Proxy::new(&bucket.endpoint, fault, 1);
        let sandbox = Bucket::sandbox(&proxy.url);
        sandbox
            .pipeline(downloading(bucket.url("in"), 0))
            .run(&[])
            .fails(&["could not read s3://", "past byte"]);
        assert!(sandbox.files("out").is_empty());

        proxy.faults_left.store(strikes, SeqCst);
        sandbox.pipeline(downloading(bucket.url("in"), 1)).run(&[]).succeeds().says(&["trying again"]);
        assert!(
            sandbox
                .records("out")
                .iter()
                .map(|record| record["id"].as_str().unwrap().parse::<usize>().unwrap())
                .eq(1..=20_000)
        );
    }
}

#[test]
#[ignore = "needs S3"]
fn objects_parts_and_rejects_are_uploaded_whole() {
    let bucket = Bucket::new();
    let rows: String = (1..=900).map(|id| format!("{id},{}\n", "x".repeat(10_000))).collect();
    let write = |name: &str, key: &str| json!({"name": name, "type": "file_destination", "input": "file_origin", "path": bucket.url(key)});
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, write("whole", "all.csv"), write("parts", "parts/")]);
    let sandbox = Bucket::sandbox(&bucket.endpoint);
    sandbox
        .write("in.csv", format!("id,text\n{rows}ragged\n"))
        .pipeline(json!({"errors": {"path": bucket.url("bad/")}, "stages": stages}))
        .run(&[])
        .succeeds();

    assert!(bucket.read("all.csv") == [format!("id,text\n{rows}")]);
    let parts = bucket.read("parts/");
    assert!(
        parts.len() > 1
            && parts.iter().map(|part| part.strip_prefix("id,text\n").unwrap()).collect::<String>() == rows
    );
    assert_eq!(exact(&bucket.read("bad/")[0])["line"], 902);
}

#[test]
#[ignore = "needs S3"]
fn a_missing_bucket_or_missing_credentials_are_named_at_once() {
    let endpoint = Bucket::new().endpoint;
    let file = || downloading("s3://no-such-bucket/*.csv".into(), 3);
    for (sandbox, cause) in [
        (Bucket::sandbox(&endpoint), "NoSuchBucket"),
        (Sandbox::new().with_variable("AWS_ENDPOINT_URL", &endpoint), "AWS_ACCESS_KEY_ID"),
    ] {
        assert!(!sandbox.pipeline(file()).run(&[]).fails(&[cause]).stderr.contains("trying again"));
    }
}

#[test]
fn an_unreachable_server_is_retried_then_named() {
    let sandbox = Sandbox::new()
        .with_variable("AWS_ACCESS_KEY_ID", "id")
        .with_variable("AWS_SECRET_ACCESS_KEY", "CANARY");
    let run = sandbox
        .pipeline(downloading("s3://landing/*.csv".into(), 1))
        .run(&["-v"])
        .fails(&["S3 at 127.0.0.1:1", "after 2 attempts"]);
    assert!(!run.stderr.contains("CANARY"));
}

#[test]
#[ignore = "needs S3"]
fn parquet_goes_to_s3_and_back_and_is_then_archived() {
    let bucket = Bucket::new();
    let sandbox = Bucket::sandbox(&bucket.endpoint);
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "file_destination", "path": bucket.url("in/a +é.parquet")}]);
    sandbox.write("in.csv", numbered_csv(1..=3)).pipeline(json!({"stages": stages})).run(&[]).succeeds();
    let copy = |origin: Json| {
        sandbox
            .pipeline(
                json!({"name": unique_name(), "stages": [origin, {"type": "file_destination", "path": "-"}]}),
            )
            .run(&[])
            .succeeds()
            .stdout
    };
    assert_eq!(
        copy(json!({"type": "file_origin", "path": bucket.url("in/"), "archive": bucket.url("done/")})),
        numbered_csv(1..=3)
    );
    assert_eq!(
        copy(json!({"type": "file_origin", "path": bucket.url("done/a +é.parquet"), "after": "delete"})),
        numbered_csv(1..=3)
    );
    assert!(bucket.read("").is_empty());
}
