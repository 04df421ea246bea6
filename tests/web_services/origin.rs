use std::sync::{Arc, Mutex};

use super::*;

/// Seven records, three to a page.
fn page_at(start: usize) -> (Json, Option<usize>) {
    (ids(start.min(7)..(start + 3).min(7)), Some(start + 3).filter(|next| *next < 7))
}

#[test]
fn every_kind_of_paging_reads_all_the_pages() {
    let service = Service::start(|request| {
        let (records, next) =
            page_at(request.number("page").map(|page| page * 3 - 3).or(request.number("at")).unwrap_or(0));
        let link = next.map(|next| format!("/items?at={next}"));
        let reply = Reply::json(
            json!({"data": records, "meta": {"next": link, "cursor": next, "has_more": next.is_some()}}),
        );
        link.iter().fold(reply, |reply, link| {
            reply.header("link", format!("</a>; rel=\"prev\", <{link}>; rel=\"next\""))
        })
    });
    for paging in [
        json!({"type": "link"}),
        json!({"type": "link", "field": "/meta/next"}),
        json!({"type": "cursor", "field": "/meta/cursor", "parameter": "at"}),
        json!({"type": "page", "parameter": "page"}),
        json!({"type": "offset", "parameter": "at"}),
        json!({"type": "offset", "parameter": "at", "more": "/meta/has_more"}),
    ] {
        let sandbox = reading(&service, json!({"records": "/data", "paging": paging}));
        sandbox.run(&[]).succeeds();
        assert_eq!(loaded_ids(&sandbox), [0, 1, 2, 3, 4, 5, 6], "{paging}");
    }
}

#[test]
fn what_only_looks_like_the_end_is_an_error() {
    let fails = |answer: fn(&Request) -> Reply, settings: Json, phrase: &str| {
        let sandbox = reading(&Service::start(answer), settings);
        sandbox.run(&["--commit-rows", "1"]).fails(&[phrase]);
        assert!(loaded_ids(&sandbox).is_empty());
    };
    let by_page = || json!({"paging": {"type": "page", "parameter": "p"}});
    fails(|_| Reply::json(ids(0..2)), by_page(), "the same page has come twice");
    fails(|_| Reply::json(ids(0..2)).header("content-length", 999), json!({}), "could not read");
    fails(|_| Reply { body: r#"[{"id": 1},"#.into(), ..Reply::status(200) }, json!({}), "not whole JSON");
    fails(|_| Reply::json(json!({"message": "busy"})), json!({"records": "/data"}), "no records at `data`");
    fails(
        |request| if request.index == 0 { Reply::json(ids(0..2)) } else { Reply::status(404) },
        by_page(),
        "404",
    );
    let more = |_: &Request| Reply::json(json!({"data": ids(0..2), "next_cursor": "a"}));
    fails(more, json!({"records": "/data"}), "more pages follow");
    let misspelt = json!({"type": "cursor", "field": "/nxt", "parameter": "c"});
    fails(more, json!({"records": "/data", "paging": misspelt}), "more pages follow");
}

#[test]
fn a_failed_run_goes_on_at_a_page() {
    let service = Service::start(|request| match request.index {
        3 => Reply::status(400),
        _ => Reply::json(page_at(request.number("at").unwrap()).0),
    });
    let sandbox = reading(&service, json!({"paging": {"type": "offset", "parameter": "at"}}));
    sandbox.run(&["--commit-rows", "1"]).fails(&["400"]);
    sandbox.run(&["--commit-rows", "1"]).succeeds();
    assert_eq!(loaded_ids(&sandbox), [0, 1, 2, 3, 4, 5, 6]);
    assert_ne!(service.targets()[4], "/items?at=0");
}

#[test]
fn an_incremental_read_takes_each_record_once_though_the_service_repeats_the_last() {
    let records = Arc::new(Mutex::new(vec![json!({"id": 1, "at": 9}), json!({"id": 2, "at": 10})]));
    let served = records.clone();
    let service = Service::start(move |request| {
        let is_wanted =
            |record: &&Json| record["at"].as_u64() >= request.number("since").map(|since| since as u64);
        Reply::json(served.lock().unwrap().iter().filter(is_wanted).cloned().collect())
    });
    let sandbox = reading(&service, json!({"incremental": {"field": "at", "parameter": "since"}}));
    for id in [3, 4, 5] {
        sandbox.run(&[]).succeeds();
        records.lock().unwrap().push(json!({"id": id, "at": id + 7}));
    }
    assert_eq!(loaded_ids(&sandbox), [1, 2, 3, 4]);
    assert_eq!(service.targets(), ["/items", "/items?since=10", "/items?since=10"]);
    assert!(sandbox.subcommand(&["status", "p.json"]).succeeds().stdout.contains("`at` = 11"));
}

#[test]
fn requests_keep_to_the_rate_limit_and_to_retry_after() {
    let service = Service::start(|request| match request.index {
        0 => Reply::status(429).header("retry-after", 1),
        _ => Reply::json(page_at(request.number("at").unwrap()).0),
    });
    reading(&service, json!({"rate_limit": 5, "paging": {"type": "offset", "parameter": "at"}}))
        .run(&[])
        .succeeds();
    let arrivals: Vec<_> = service.requests().iter().map(|request| request.arrival).collect();
    assert!((arrivals[1] - arrivals[0]).as_millis() >= 1000);
    assert!((arrivals[4] - arrivals[0]).as_millis() >= 1600);
}

#[test]
fn a_silent_service_times_out() {
    let service = Service::start(|_| {
        std::thread::sleep(std::time::Duration::from_secs(60));
        Reply::json(ids(0..1))
    });
    let sandbox = Sandbox::new();
    let stages =
        json!([{"type": "http_origin", "url": service.url}, {"type": "file_destination", "path": "a.csv"}]);
    sandbox.pipeline(json!({"network": {"retries": 0, "timeout": "1s"}, "stages": stages}));
    sandbox.run(&[]).fails(&["could not read"]);
}

#[test]
fn a_sensitive_field_is_tagged_when_it_first_comes_in_a_later_page() {
    let service = Service::start(|request| match request.number("p") {
        Some(1) => Reply::json(ids(0..1)),
        Some(2) => Reply::json(json!([{"id": 1, "ssn": "901-22-3333"}])),
        _ => Reply::json(json!([])),
    });
    let paging = json!({"type": "page", "parameter": "p"});
    reading(&service, json!({"paging": paging, "sensitive": "ssn?"})).run(&[]).fails(&["unmasked", "ssn"]);
    reading(&service, json!({"paging": paging, "sensitive": "snn"})).run(&[]).fails(&["snn"]);
}

#[test]
fn a_cursor_can_be_the_last_records_id() {
    let service =
        Service::start(|request| Reply::json(page_at(request.number("after").map_or(0, |id| id + 1)).0));
    let sandbox =
        reading(&service, json!({"paging": {"type": "cursor", "last": "id", "parameter": "after"}}));
    sandbox.run(&[]).succeeds();
    assert_eq!(loaded_ids(&sandbox), [0, 1, 2, 3, 4, 5, 6]);
}

#[test]
fn paging_that_skips_or_repeats_records_is_an_error() {
    let service = Service::start(|request| {
        let start = request.number("page").map(|page| page * 3).or(request.number("at")).unwrap_or(0);
        Reply::json(json!({"data": page_at(start).0, "total": 7}))
    });
    let by = |parameter| json!({"records": "data", "paging": {"type": "page", "parameter": parameter}});
    reading(&service, by("page")).run(&[]).fails(&["there are 7 records, and the pages have 4"]);
    reading(&service, by("at")).run(&[]).fails(&["only one record after"]);
    reading(&service, json!({"records": "data"})).run(&[]).fails(&["the pages have 3"]);
    reading(&service, json!({"records": "data", "check_total": false})).run(&[]).succeeds();
    reading(&service, json!({"records": "dat?"})).run(&[]).fails(&["no records at"]);
}

#[test]
fn an_answer_that_tells_of_more_or_of_a_failure_is_not_the_whole() {
    for (sign, phrase) in [
        (json!({"end_of_stream": false}), "more pages"),
        (json!({"a": {"b": {"c": {"pageInfo": {"hasNextPage": true}}}}}), "more pages"),
        (json!({"offset": "itr1/rec2"}), "more pages"),
        (json!({"link": [{"relation": "next"}]}), "more pages"),
        (json!({"hits": {"total": {"value": 9}}}), "there are 9"),
        (json!({"ok": false}), "a failure under `ok`"),
        (json!({"errors": [{"message": "a"}]}), "a failure under `errors`"),
    ] {
        let service = Service::start(move |_| Reply::json(with(&sign, json!({"data": ids(0..2)}))));
        reading(&service, json!({"records": "data?"})).run(&[]).fails(&[phrase]);
    }
}

#[test]
fn a_position_holds_only_for_its_request() {
    let service = Service::start(|request| Reply::json(ids(request.number("since").unwrap_or(0)..3)));
    let sandbox = Sandbox::new();
    let run = |key: &str, state: &str, start: Json| {
        let url = format!("{}/?api_key=${{KEY}}&state=${{STATE}}&until=${{time:now()}}", service.url);
        let origin = json!({"type": "http_origin", "url": url, "incremental": {"field": "id", "parameter": "since", "start": start}});
        let stages = json!([origin, {"type": "file_destination", "path": "out/", "format": "jsonl"}]);
        sandbox.pipeline(json!({"parameters": {"KEY": key, "STATE": state}, "stages": stages})).run(&[])
    };
    run("a", "open", Json::Null).succeeds();
    run("b", "open", Json::Null).succeeds();
    run("b", "any", Json::Null).fails(&["another `url`", "`incremental.start` to \"2\""]);
    run("b", "any", json!("2")).succeeds();
    assert_eq!(loaded_ids(&sandbox), [0, 1, 2]);
}

#[test]
fn a_record_that_changes_behind_the_read_comes_in_the_next_run() {
    let service = Service::start(|request| {
        let record = |id, second| json!({"id": id, "at": format!("2024-01-01T00:00:{second}Z")});
        let records = match (request.index, request.number("p")) {
            (0, _) => json!([record(1, 10)]),
            (1, _) => json!([record(2, 22)]),
            (_, Some(1)) => json!([record(1, 21), record(2, 22)]),
            _ => json!([]),
        };
        Reply::json(records).header("date", format!("Mon, 01 Jan 2024 00:00:{} GMT", 20 + 5 * request.index))
    });
    let paging = json!({"type": "page", "parameter": "p", "steady": true});
    let sandbox =
        reading(&service, json!({"paging": paging, "incremental": {"field": "at", "parameter": "since"}}));
    (0..3).for_each(|_| _ = sandbox.run(&[]).succeeds());
    assert_eq!(loaded_ids(&sandbox), [1, 1, 2]);
}

#[test]
fn adding_incremental_does_not_double_the_records() {
    let service = Service::start(|_| Reply::json(ids(0..2)));
    let sandbox = reading(&service, json!({}));
    sandbox.run(&[]).succeeds();
    let incremental = reading(&service, json!({"incremental": {"field": "id", "parameter": "since"}}));
    sandbox.write("p.json", incremental.read("p.json")).run(&[]).fails(&["would add them again"]);
    std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    sandbox.run(&["--full"]).succeeds();
    sandbox.run(&[]).succeeds();
    assert_eq!(loaded_ids(&sandbox), [0, 1]);
}

#[test]
fn records_that_move_between_numbered_pages_are_neither_missed_nor_repeated() {
    for (kind, deletes, has_total) in
        [("page", true, false), ("page", false, true), ("offset", true, true), ("offset", false, false)]
    {
        for is_interrupted in [false, true] {
            let (all, requests) = (
                std::sync::Mutex::new(Vec::from_iter(10..30)),
                std::sync::Arc::new(std::sync::atomic::AtomicUsize::new(0)),
            );
            let left = requests.clone();
            left.store(if is_interrupted { usize::MAX } else { 2 }, std::sync::atomic::Ordering::Relaxed);
            let service = Service::start(move |request| {
                let mut all = all.lock().unwrap();
                if requests.fetch_sub(1, std::sync::atomic::Ordering::Relaxed) == 1 {
                    _ = all.splice(..2 * usize::from(deletes), (0..2).filter(|_| !deletes));
                }
                let first =
                    request.number("n").map(|number| if kind == "page" { number * 5 - 5 } else { number });
                let data: Json = all
                    .iter()
                    .skip(first.unwrap())
                    .take(5)
                    .map(|id| json!({"id": id, "at": request.index}))
                    .collect();
                Reply::json(json!({"data": data, "total": has_total.then_some(all.len())}))
            });
            let sandbox =
                reading(&service, json!({"records": "/data", "paging": {"type": kind, "parameter": "n"}}));
            if is_interrupted {
                assert_eq!(
                    sandbox.spawn_run_crashing_at("released:1", &["--commit-rows", "5"]).exit_status(),
                    None
                );
                left.store(1, std::sync::atomic::Ordering::Relaxed);
            }
            sandbox.run(&[]).succeeds();
            assert_eq!(loaded_ids(&sandbox), Vec::from_iter(10..30), "{kind} {deletes} {is_interrupted}");
        }
    }
}

#[test]
fn a_record_that_changes_behind_the_read_is_found_without_a_clock() {
    let service = Service::start(|request| {
        // The first record gets version 3 just after the first page, and the last then gets version 4.
        let versions = if request.index == 0 { [1, 2, 2] } else { [3, 2, 4] };
        let since = request.number("since").unwrap_or(0);
        let records = (0..3)
            .filter(|id| versions[*id] >= since)
            .map(|id| json!({"id": id, "v": versions[id], "link": request.index}));
        let (first, rest): (Vec<_>, Vec<_>) = records.partition(|record| record["id"] != 2);
        Reply::json(if request.option("after").is_some() {
            json!({"data": rest})
        } else {
            json!({"data": first, "next": "x"})
        })
    });
    let sandbox = reading(
        &service,
        json!({
            "records": "/data",
            "paging": {"type": "cursor", "field": "/next", "parameter": "after"},
            "incremental": {"field": "v", "parameter": "since", "ignore": "link"},
        }),
    );
    let reads = [(); 3].map(|()| sandbox.run(&[]).succeeds().report["read"].clone());
    assert_eq!((reads, loaded_ids(&sandbox)), ([3, 1, 0].map(Json::from), vec![0, 0, 1, 2]));
}
