//! What AWS does and MinIO does not, against a mock on loopback: roles, single sign-on, regions, policies and archives.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
};

use crate::harness::{bucket::Bucket, *};

/// A status, any further header lines, and a body.
type Answer = (u16, &'static str, String);

struct Mock {
    sandbox: Sandbox,
    /// Each request whole, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

fn refusal(status: u16, code: &str) -> Answer {
    (status, "", format!("<Error><Code>{code}</Code><Message>said S3</Message></Error>"))
}

/// A bucket with the one object `in.csv`, which takes any upload.
fn bucket(request: &str) -> Answer {
    let listing = "<ListBucketResult><Contents><Key>in.csv</Key><ETag>\"1\"</ETag><Size>4</Size></Contents></ListBucketResult>";
    match request {
        _ if request.contains("list-type") => (200, "", listing.into()),
        _ if request.starts_with("head") => (404, "", String::new()),
        _ if request.starts_with("get") => (200, "", "a\n1\n".into()),
        _ => (200, "", String::new()),
    }
}

impl Mock {
    fn new(answer: fn(&str) -> Answer, variables: &[(&str, &str)]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let sandbox = Sandbox::new()
            .with_variable("AWS_ENDPOINT_URL", &format!("http://{}", listener.local_addr().unwrap()));
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (mut stream, mut request) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut request).unwrap() > "\r\n".len() {}
                let length = request
                    .to_lowercase()
                    .lines()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut request).unwrap();
                let (status, headers, body) = answer(&request.to_lowercase());
                seen.lock().unwrap().push(request.to_lowercase());
                _ = write!(
                    stream.get_mut(),
                    "HTTP/1.1 {status} X\r\n{headers}connection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
        });
        let sandbox =
            variables.iter().fold(sandbox, |sandbox, (name, value)| sandbox.with_variable(name, value));
        sandbox.pipeline(json!({"stages": [{"type": "file_origin", "path": "s3://east/in.csv"}, {"type": "file_destination", "path": "s3://west/out.csv"}]}));
        Self { sandbox, requests }
    }

    fn uploads(&self) -> Vec<String> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.starts_with("put /west/out.csv"))
            .cloned()
            .collect()
    }

    /// Runs the pipeline, which must fail at its first attempt.
    #[track_caller]
    fn fails_at_once(&self, phrases: &[&str]) {
        assert!(!self.sandbox.run(&[]).fails(phrases).stderr.contains("trying again"));
    }
}

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "secret")];

#[test]
fn each_bucket_is_reached_in_its_own_region() {
    let answer = |request: &str| match request.contains(" /west") && !request.contains("/eu-west-1/s3/") {
        true => (301, "x-amz-bucket-region: eu-west-1\r\n", String::new()),
        false => bucket(request),
    };
    let mock = Mock::new(answer, &KEYS);
    mock.sandbox.run(&[]).succeeds();
    assert!(mock.uploads().last().unwrap().contains("/eu-west-1/s3/"));
    assert!(
        mock.requests
            .lock()
            .unwrap()
            .iter()
            .all(|request| request.contains(" /west") || request.contains("/us-east-1/s3/"))
    );
}

#[test]
fn an_upload_has_the_headers_that_a_bucket_may_demand() {
    let mock = Mock::new(
        bucket,
        &[KEYS[0], KEYS[1], ("PIPELINE_S3_KMS_KEY", "alias/etl"), ("PIPELINE_S3_REQUESTER_PAYS", "true")],
    );
    mock.sandbox.run(&[]).succeeds();
    for header in ["x-amz-server-side-encryption: aws:kms", "aws-kms-key-id: alias/etl", "content-md5: "] {
        assert!(mock.uploads()[0].contains(header), "{header}");
    }
    assert!(
        mock.requests
            .lock()
            .unwrap()
            .iter()
            .all(|request| request.contains("x-amz-request-payer: requester"))
    );
    let mock = Mock::new(bucket, &[KEYS[0], KEYS[1], ("AWS_REQUEST_CHECKSUM_CALCULATION", "when_supported")]);
    mock.sandbox.run(&[]).succeeds();
    assert!(mock.uploads()[0].contains("x-amz-checksum-crc") && !mock.uploads()[0].contains("content-md5"));
}

#[test]
fn an_archived_object_is_named_with_its_remedy() {
    let answer = |request: &str| {
        if request.starts_with("get /east/in.csv") {
            refusal(403, "InvalidObjectState")
        } else {
            bucket(request)
        }
    };
    Mock::new(answer, &KEYS).fails_at_once(&["s3://east/in.csv", "restore"]);
}

#[test]
fn a_key_with_a_line_end_fails_at_once() {
    Mock::new(bucket, &[("AWS_ACCESS_KEY_ID", "id\r"), KEYS[1]]).fails_at_once(&["line end"]);
}

#[test]
fn validate_finds_a_bucket_that_may_not_be_written() {
    let answer = |request: &str| {
        if request.starts_with("post") { refusal(403, "AccessDenied") } else { bucket(request) }
    };
    Mock::new(answer, &KEYS)
        .sandbox
        .subcommand(&["validate", "p.json", "--connect"])
        .fails(&["write s3://west/out.csv", "AccessDenied"]);
}

#[test]
#[ignore = "needs MinIO"]
fn extra_validate_finds_a_wrong_secret_and_leaves_nothing_behind() {
    let bucket = Bucket::new();
    let file = json!({"stages": [{"type": "file_origin", "path": "in.csv"}, {"type": "file_destination", "path": bucket.url("out.csv")}]});
    let validate = |sandbox: Sandbox| {
        sandbox.write("in.csv", "a\n1\n").pipeline(file.clone()).subcommand(&[
            "validate",
            "p.json",
            "--connect",
        ])
    };
    validate(Bucket::sandbox(&bucket.endpoint)).succeeds();
    assert!(bucket.read("").is_empty());
    validate(Bucket::sandbox(&bucket.endpoint).with_variable("AWS_SECRET_ACCESS_KEY", "wrong"))
        .fails(&["SignatureDoesNotMatch"]);
}

fn accounts(request: &str) -> Answer {
    let role = "<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>assumed</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
                <SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>";
    let signed_on = json!({"roleCredentials": {"accessKeyId": "signedon", "secretAccessKey": "s", "sessionToken": "t", "expiration": 32_000_000_000_000_u64}});
    match request {
        _ if request.contains("role%2fdenied") => (403, "", "<ErrorResponse><Error><Code>AccessDenied</Code><Message>said STS</Message></Error></ErrorResponse>".into()),
        _ if request.contains("action=assumerole") => (200, "", role.into()),
        _ if request.contains("/federation/credentials") => (200, "", signed_on.to_string()),
        _ => bucket(request),
    }
}

#[test]
fn a_profile_assumes_a_role_or_signs_on_and_a_refusal_is_final() {
    let with_profile = |profile| {
        let mock =
            Mock::new(accounts, &[("HOME", "."), ("AWS_REGION", "us-east-1"), ("AWS_PROFILE", profile)]);
        let role = |name: &str| {
            format!("[profile {name}]\nrole_arn=arn:aws:iam::111111111111:role/{name}\nsource_profile=base\n")
        };
        let others = "[profile base]\naws_access_key_id=a\naws_secret_access_key=b\n\
                      [profile sso]\nsso_session=s\nsso_account_id=111111111111\nsso_role_name=r\n\
                      [sso-session s]\nsso_start_url=http://127.0.0.1:1/start\nsso_region=us-east-1\n";
        mock.sandbox.write(".aws/config", role("etl") + &role("denied") + others);
        mock
    };
    let assumed = with_profile("etl");
    assumed.sandbox.run(&[]).succeeds();
    assert!(assumed.uploads()[0].contains("credential=assumed/"));
    with_profile("denied").fails_at_once(&["said STS"]);

    let signed_on = with_profile("sso");
    signed_on.fails_at_once(&["aws sso login"]);
    // The cache's file is named by the SHA-1 of the session's name.
    let token = json!({"accessToken": "token", "expiresAt": "2999-01-01T00:00:00Z"});
    signed_on
        .sandbox
        .write(".aws/sso/cache/a0f1490a20d0211c997b44bc357e1972deab8ae3.json", token.to_string())
        .run(&[])
        .succeeds();
    assert!(signed_on.uploads()[0].contains("credential=signedon/"));
}
