//! Files on SFTP and FTP servers, in Azure and Google Cloud, and on the web. The conformance kit has their crashes.

use std::{io::Write, sync::atomic::Ordering::SeqCst, time::Duration};

use crate::harness::{
    packing::zip_of,
    place::Place,
    proxy::{Fault, Proxy},
    *,
};

/// An incremental load into `out/`.
fn loading(path: String, settings: Json) -> Json {
    let origin = json!({"type": "file_origin", "path": path, "incremental": true, "settle": "0s"});
    json!({"network": {"retries": 1, "timeout": "5s"}, "errors": {"path": "bad/"},
        "stages": [with(&origin, settings), {"type": "file_destination", "path": "out/", "format": "jsonl"}]})
}

fn ids(sandbox: &Sandbox) -> Vec<usize> {
    sandbox.records("out").iter().map(|record| record["id"].as_str().unwrap().parse().unwrap()).collect()
}

fn copy_whole(sandbox: &Sandbox, from: &str, to: &str) -> Finished {
    sandbox.subcommand(&["copy", from, to, "--read", "format=whole", "--read", "settle=0s", "--env", "PROD"])
}

fn exchanges_files(place: Place) {
    let sandbox = place.sandbox();
    place.put("in/d1 é+%#&.csv", numbered_csv([1]));
    place.put("in/more/d2.zip", zip_of(&[("a.csv", numbered_csv([2]))]));
    sandbox.pipeline(loading(place.url("in"), json!({"archive": place.url("done")})));
    let read = || sandbox.run(&[]).succeeds().report["read"].clone();
    assert_eq!([read(), read()], [2, 0]);
    assert_eq!((ids(&sandbox), place.get("done/in/d1 é+%#&.csv")), (vec![1, 2], numbered_csv([1]).into()));

    // This is more than one part of an upload, and several pieces of a download.
    let large: Vec<u8> = (0..2_200_000u32).flat_map(u32::to_le_bytes).collect();
    for content in [&[][..], &large] {
        sandbox.write("local.bin", content);
        copy_whole(&sandbox, "local.bin", &place.url("new/folder/a.bin")).succeeds();
        copy_whole(&sandbox, &place.url("new/folder/a.bin"), "back.bin").succeeds();
        assert!(std::fs::read(sandbox.path("back.bin")).unwrap() == content);
    }
    assert!(place.get("new/folder/a.bin") == large);
}

macro_rules! on_each_place {
    ($check:ident: $($place:ident),*) => {
        mod $check {$(
            mod $place {
                #[test]
                #[ignore = "needs the servers of files"]
                fn extra_it_holds() {
                    super::super::$check(super::super::Place::$place());
                }
            }
        )*}
    };
}

on_each_place!(exchanges_files: sftp, sftp_by_password, ftp, ftps, azure, gcs);

#[test]
#[ignore = "needs the servers of files"]
fn extra_a_broken_download_goes_on_from_where_it_was() {
    let content = numbered_csv(1..=20_000);
    let through_proxy = |text: &str| Proxy::new(text, Fault::CutAfter(150_000), 2);
    let web = |folder: &str| {
        let mut place = Place::on("PIPELINE_TEST_HTTP", &[("SSL_CERT_FILE", "PIPELINE_TEST_CA")]);
        place.root = place.root.replacen("/test", &format!("/{folder}test"), 1);
        place
    };
    for (mut place, proxied) in [
        (Place::sftp(), None),
        (web(""), None),
        (web("generated/"), None),
        (Place::azure(), Some(0)),
        (Place::gcs(), Some(0)),
    ] {
        place.put("a.csv", &content);
        let address = match proxied {
            Some(variable) => &mut place.variables[variable].1,
            None => &mut place.root,
        };
        let proxy = through_proxy(address);
        address.clone_from(&proxy.url);
        let sandbox = place.sandbox();
        let mut pipeline = loading(place.url("a.csv"), json!({}));
        pipeline["network"]["retries"] = 3.into();
        sandbox.pipeline(pipeline).run(&[]).succeeds().says(&["trying again"]);
        assert!(ids(&sandbox).into_iter().eq(1..=20_000), "{}", place.root);
        assert_eq!(proxy.faults_left.load(SeqCst), 0);
    }
    // A server without ranges sends it all again, and this FTP server cuts every transfer off.
    let (mut whole, ftp) = (web("no-ranges/"), Place::ftp());
    whole.root = through_proxy(&whole.root).url;
    for place in [whole, ftp] {
        place.put("breaks.csv", &content);
        let sandbox = place.sandbox();
        let mut pipeline = loading(place.url("breaks.csv"), json!({}));
        pipeline["network"]["retries"] = 3.into();
        sandbox.pipeline(pipeline).run(&[]).succeeds().says(&["past byte"]);
        assert!(ids(&sandbox).into_iter().eq(1..=20_000), "{}", place.root);
    }
}

#[test]
#[ignore = "needs OpenSSH"]
fn extra_a_file_that_is_being_uploaded_is_left_for_the_next_run() {
    let place = Place::sftp();
    let sandbox = place.sandbox();
    place.put("in/d1.csv", numbered_csv([1]));
    place.put("in/d2.csv", numbered_csv([2]) + "3,na");
    place.put("in/d3.csv", numbered_csv([5]));
    place.put("in/d0.csv.filepart", "id,na");
    let append = |text: &str| {
        let file = std::fs::OpenOptions::new().append(true).open(place.path("in/d2.csv"));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    };
    let run_during_upload = |pipeline: Json, text: &str| {
        let mut run = sandbox.pipeline(pipeline).spawn_run(&[]);
        run.wait_for("still being uploaded");
        append(text);
        (run.exit_status(), run.log())
    };
    let mut whole = loading(place.url("in/"), json!({"incremental": false, "settle": "3s"}));
    whole["stages"][1]["path"] = "all.csv".into();
    let (status, log) = run_during_upload(whole, "me 3\n");
    assert!(
        status == Some(1)
            && log.contains("d2.csv is still being written")
            && !sandbox.path("all.csv").exists(),
        "{log}"
    );

    let (status, log) = run_during_upload(
        loading(place.url("in/"), json!({"after": "delete", "settle": "3s"})),
        "4,name 4\n",
    );
    assert_eq!((status, ids(&sandbox)), (Some(0), vec![1]), "{log}");
    // Files that are old are not waited for, whatever the setting says.
    for name in ["in/d2.csv", "in/d3.csv"] {
        let two_days_ago = std::time::SystemTime::now() - Duration::from_secs(48 * 3600);
        std::fs::File::open(place.path(name)).unwrap().set_modified(two_days_ago).unwrap();
    }
    sandbox
        .pipeline(loading(place.url("in/"), json!({"after": "delete", "settle": "10h"})))
        .run(&[])
        .succeeds();
    assert_eq!(ids(&sandbox), [1, 2, 3, 4, 5]);
    assert_eq!(std::fs::read_dir(place.path("in")).unwrap().count(), 1);
}

#[test]
#[ignore = "needs the servers of files"]
fn extra_a_login_that_cannot_work_fails_at_once_with_its_remedy() {
    let other_key = Sandbox::new();
    let known = std::fs::read_to_string(format!("{}.pub", server_setting("PIPELINE_TEST_SSH_KEY"))).unwrap();
    other_key.write("known", format!("[127.0.0.1]:* {known}"));
    let wrong_key = server_setting("PIPELINE_TEST_AZURE").replace("AccountKey=", "AccountKey=AAAA");
    for (place, variable, value, phrase) in [
        (Place::sftp(), "PIPELINE_SFTP_KNOWN_HOSTS", "/dev/null".into(), "ssh-keyscan"),
        (
            Place::sftp_by_password(),
            "PIPELINE_SFTP_KNOWN_HOSTS",
            other_key.path("known").display().to_string(),
            "Host key verification",
        ),
        (Place::sftp(), "PIPELINE_SFTP_KEY", "/dev/null".into(), "Permission denied"),
        (Place::sftp_by_password(), "PIPELINE_SFTP_PASSWORD", "hunter22".into(), "Permission denied"),
        (Place::ftp(), "PIPELINE_FTP_PASSWORD", "hunter22".into(), "530"),
        (Place::ftps(), "SSL_CERT_FILE", server_setting("PIPELINE_TEST_OTHER_CA"), "SSL_CERT_FILE"),
        (Place::https(), "SSL_CERT_FILE", server_setting("PIPELINE_TEST_OTHER_CA"), "SSL_CERT_FILE"),
        (Place::azure(), "AZURE_STORAGE_CONNECTION_STRING", wrong_key, "check the credentials"),
    ] {
        let sandbox = place.sandbox().with_variable(variable, &value);
        let failed = sandbox.pipeline(loading(place.url("a.csv"), json!({}))).run(&[]).fails(&[phrase]);
        assert!(
            !failed.stderr.contains("trying again") && !failed.stderr.contains("hunter22"),
            "{}",
            failed.stderr
        );
    }
}

#[test]
#[ignore = "needs the servers of files"]
fn extra_a_secret_in_a_path_is_neither_shown_nor_stored_and_may_change() {
    let password = server_setting("PIPELINE_TEST_PASSWORD");
    let with_password = |url: String| url.replacen("pipeline@", &format!("pipeline:{password}@"), 1);
    let (ftp, sftp, web) = (Place::ftp(), Place::sftp_by_password(), Place::https());
    let web_url = |folder: &str| web.url("a.csv").replacen("/test", &format!("/{folder}/test"), 1);
    for (place, path) in [
        (&ftp, with_password(ftp.url("*.csv"))),
        (&sftp, with_password(sftp.url("*.csv"))),
        (&web, with_password(web_url("private").replace("localhost", "pipeline@localhost"))),
        (&web, format!("{}?day=1&token={password}", web_url("signed"))),
    ] {
        place.put("a.csv", "id,name\n1,a\n2,b,c\n");
        let sandbox = place
            .sandbox()
            .with_variable("PIPELINE_FTP_PASSWORD", "")
            .with_variable("PIPELINE_SFTP_PASSWORD", "");
        let mut pipeline = loading("${SOURCE}".into(), json!({}));
        pipeline["parameters"] = json!({"SOURCE": null});
        let sandbox = sandbox.with_variable("SOURCE", &path);
        let run = sandbox.pipeline(pipeline).run(&["--verbose"]).succeeds();
        let status = sandbox.subcommand(&["status", "p.json"]).succeeds();
        assert_eq!((ids(&sandbox), sandbox.records("bad").len()), (vec![1], 1));
        assert!(![run.stderr, status.stdout, sandbox.read_all("")].concat().contains(&password), "{path}");
    }
    let sandbox = Sandbox::new().with_variable("PIPELINE_FTP_PASSWORD", &password);
    sandbox.pipeline(loading(with_password(ftp.url("*.csv")), json!({})));
    assert_eq!(sandbox.spawn_run_crashing_at("sealed:1", &[]).exit_status(), None);
    sandbox.pipeline(loading(ftp.url("*.csv"), json!({}))).run(&[]).succeeds();
    assert_eq!(ids(&sandbox), [1]);
}

#[test]
#[ignore = "needs nginx"]
fn extra_a_file_on_the_web_is_read_once_and_its_growth_after_that() {
    for folder in ["", "generated/"] {
        let place = Place::https();
        let (sandbox, url) =
            (place.sandbox(), place.url("a.csv?v=1").replacen("/test", &format!("/{folder}test"), 1));
        sandbox.pipeline(loading(url, json!({}))).run(&[]).fails(&["404"]);
        for last in [2, 2, 3] {
            place.put("a.csv", numbered_csv(1..=last));
            sandbox.run(&[]).succeeds();
            assert!(ids(&sandbox).into_iter().eq(1..=last));
        }
        let downgrading = place.url("a.csv").replacen("/test", "/to-plain/test", 1);
        sandbox.pipeline(loading(downgrading, json!({}))).run(&[]).fails(&["away from HTTPS"]);
    }
}

#[test]
fn a_path_that_cannot_work_is_refused_before_anything_connects() {
    let sandbox = Sandbox::new();
    for (path, settings, phrase) in [
        ("https://127.0.0.1:1/*.csv", json!({}), "cannot hold `*`"),
        ("https://127.0.0.1:1/a.csv", json!({"after": "delete"}), "can only be read"),
        ("sftp://me@127.0.0.1:1/in/", json!({"archive": "done/"}), "such as sftp://me@127.0.0.1:1/done/"),
        ("sftp://me@127.0.0.1:in/a.csv", json!({}), "looks like sftp://user@host:22/"),
        ("sftp:/me:hunter22@127.0.0.1:1/a.csv", json!({}), "start a local one with ./"),
        ("me@127.0.0.1:in/a.csv", json!({}), "start a local one with ./"),
        ("sftp://-oProxyCommand/a.csv", json!({}), "looks like sftp://user@host:22/"),
        ("ftp://me:12/hunter22@127.0.0.1:1/a.csv", json!({}), "percent-encode a password"),
    ] {
        let refused = sandbox.pipeline(loading(path.into(), settings)).run(&[]).exits(2, &[phrase]);
        assert!(!refused.stderr.contains("hunter22"));
    }
    sandbox
        .write("a.csv", "id\n")
        .subcommand(&["copy", "a.csv", "https://127.0.0.1:1/a.csv"])
        .exits(2, &["can only be read"]);
}

#[test]
#[ignore = "needs an FTP server"]
fn extra_a_file_is_not_moved_onto_itself_by_another_address() {
    let place = Place::ftp();
    place.put("in/a.pdf", "only copy");
    for overwrite in [false, true] {
        let sandbox = place.sandbox();
        sandbox.pipeline(json!({"stages": [
            {"type": "file_origin", "path": place.url("in/"), "format": "whole", "after": "delete", "settle": "0s"},
            {"type": "file_destination", "path": format!("{}/", place.path("in").display()), "format": "whole", "overwrite": overwrite},
        ]}));
        sandbox.run(&[]).fails(&["may be the very file"]);
        assert_eq!(place.get("in/a.pdf"), b"only copy");
    }
}
