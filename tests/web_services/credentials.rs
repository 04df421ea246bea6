use super::*;

const SECRET: &str = "hunter2hunter2";

#[track_caller]
pub fn assert_hidden(secret: &str, sandbox: &Sandbox, run: &Finished) {
    let files = sandbox.all_files("").into_iter().filter(|path| !path.ends_with("p.json"));
    let texts = files.map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned());
    for text in texts.chain([run.stdout.clone(), run.stderr.clone()]) {
        assert!(!text.contains(secret), "{text}");
    }
}

#[test]
fn credentials_go_only_to_their_host_and_into_no_log_or_file() {
    let other = Service::start(|_| Reply::json(ids(0..1)));
    let address = other.url.clone();
    let service = Service::start(move |request| {
        Reply::status(302).header("location", format!("{address}{}", request.target))
    });
    for (settings, sent) in [
        (json!({"auth": {"user": "a", "password": SECRET}}), "Basic YTpodW50ZXIyaHVudGVyMg=="),
        (json!({"auth": {"token": SECRET}}), "Bearer hunter2"),
        (json!({"auth": {"headers": {"X-Key": SECRET}}}), "\"x-key\": \"hunter2"),
        (json!({"auth": {"query": {"k": SECRET}}}), "?k=hunter2"),
        (json!({"url": format!("{}/?api_key={SECRET}", service.url)}), "?api_key=hunter2"),
    ] {
        let sandbox = reading(&service, settings);
        assert_hidden(SECRET, &sandbox, &sandbox.run(&["--verbose"]).succeeds());
        let [own, foreign] =
            [&service, &other].map(|service| format!("{:?}", service.requests().pop().unwrap()));
        assert!(own.contains(sent), "{own}");
        assert!(!foreign.contains(SECRET) && !foreign.contains("authorization"), "{foreign}");
    }
}

#[test]
fn a_key_that_the_links_repeat_is_not_saved_with_the_next_page() {
    let service = Service::start(|request| match request.index {
        index @ 0..3 => Reply::json(ids(index..index + 1))
            .header("link", format!("</items?p={index}&k={SECRET}>; rel=next")),
        _ => Reply::status(403),
    });
    let sandbox = reading(&service, json!({"auth": {"query": {"k": SECRET}}}));
    assert_hidden(
        SECRET,
        &sandbox,
        &sandbox.run(&["--verbose", "--commit-rows", "1"]).fails(&["403", "check `auth`"]),
    );
    assert_eq!(service.targets()[1], format!("/items?p=0&k={SECRET}"));
}

#[test]
fn a_link_to_another_host_is_not_followed() {
    let other = Service::start(|_| Reply::json(json!([])));
    let link = format!("<{}/>; rel=next", other.url);
    let service = Service::start(move |_| Reply::json(ids(0..1)).header("link", &link));
    reading(&service, json!({})).run(&[]).fails(&["another host"]);
    assert!(other.requests().is_empty());
}

#[test]
fn a_token_of_oauth_is_kept_until_it_is_refused() {
    let issuer = Service::start(|request| {
        Reply::json(json!({"access_token": format!("t{}", request.index), "expires_in": 3600}))
    });
    let service =
        Service::start(|request| match (request.number("p").unwrap(), &*request.headers["authorization"]) {
            (3.., "Bearer t0") => Reply::status(401),
            (page @ ..5, _) => Reply::json(ids(page..page + 1)),
            _ => Reply::json(json!([])),
        });
    let client =
        json!({"token_url": issuer.url, "client_id": "a", "client_secret": SECRET, "form": {"scope": "x y"}});
    let sandbox =
        reading(&service, json!({"auth": {"oauth2": client}, "paging": {"type": "page", "parameter": "p"}}));
    assert_hidden(SECRET, &sandbox, &sandbox.run(&["--verbose"]).succeeds());
    assert_eq!(loaded_ids(&sandbox), [1, 2, 3, 4]);
    let forms: Vec<_> = issuer.requests().into_iter().map(|request| request.body).collect();
    assert_eq!(forms, ["grant_type=client_credentials&scope=x+y"; 2]);
}
