//! The page, as a user meets it.

use super::{MARKUP, PEOPLE, SSN, people};
use crate::harness::{browser::*, console::Console, *};

const STAGES: &str = ".node b";

#[track_caller]
fn assert_no_complaint(browser: &Browser) {
    assert_eq!(browser.console_errors(), [""; 0]);
}

/// A request that a save overtakes is refused, which the page ignores but the browser logs.
fn wait_for_the_preview(browser: &Browser) {
    browser.lists("[aria-busy=true]", &[]);
}

#[test]
#[ignore = "needs Chromium"]
fn extra_the_example_is_drawn_previewed_and_run() {
    let sandbox = Sandbox::new();
    sandbox.subcommand(&["init", "demo"]).succeeds();
    let console = Console::start(&sandbox, &["demo"]);
    let browser = Browser::open(&console.link);
    browser.sees(".environment", "DEV");
    browser.sees(".node", "load_us");
    let drawn = browser.evaluate(
        "((boxes) => [boxes.length, document.querySelectorAll('.edge').length, boxes.filter((a) => boxes.some((b) =>
            a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)).length]
        )([...document.querySelectorAll('.node')].map((node) => node.getBoundingClientRect()))",
    );
    assert_eq!(drawn, json!([12, 11, 0]), "stages, edges and overlaps");
    assert!(!browser.evaluate("location.href").to_string().contains(&console.token));

    browser.click(".node", "mask");
    browser.sees(".inspector h2", "mask");
    browser.sees(".records tr:has(.changed)", "withheldxxx-xx-");
    browser.click("[role=tab]", "Documentation");
    browser.sees(".manual dt", "skip_in");
    browser.click("[role=tab]", "Sensitive");
    browser.sees(".card[aria-label=credit_card]", "mask, rule 2 (credit_card)keep_last");
    browser.sees(".card[aria-label=credit_card] li", "load_us as card_numbermasked");

    browser.click("button", "Run for DEV");
    browser.click("dialog button", "Start");
    browser.sees(".status", "succeeded");
    browser.sees(".node .badge", "slowest");
    browser.sees(".chart polyline", "");
    let loaded = rusqlite::Connection::open(sandbox.path("out/dev/eu.db")).unwrap();
    let rows: i64 = loaded.query_row("SELECT count(*) FROM customers", [], |row| row.get(0)).unwrap();
    assert!(rows > 0);
    browser.click("[role=tab]", "History");
    browser.sees(".panel summary", "succeeded");

    let background = || browser.evaluate("getComputedStyle(document.documentElement).backgroundColor");
    let light = background();
    browser.click("[aria-label='Switch between light and dark']", "");
    assert_ne!(background(), light);
    assert_no_complaint(&browser);
}

#[test]
#[ignore = "needs Chromium"]
fn extra_edits_are_checked_previewed_and_saved() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let browser = Browser::open(&console.link);
    browser.click(".node", "greet");
    browser.sees(".records .value", MARKUP);
    browser.lists(".records img, .records .value b", &[]);
    assert!(!browser.evaluate("document.body.innerHTML").to_string().contains(SSN));

    browser.fill("set greeting", "${oops");
    browser.sees(".inspector .member .notice.error", "");
    browser.sees(".node[data-tone=error]", "greet");
    browser.fill("set greeting", "${1 + 41}");
    browser.sees(".records tr:has(.added)", "42");
    browser.lists(".notice.error", &[]);
    wait_for_the_preview(&browser);
    browser.click(".top button", "Save");
    browser.lists(".edited", &["Saved"]);
    assert_eq!(sandbox.read("site/people.json"), PEOPLE.replace("hello", "${1 + 41}"));

    browser.click(".node", "convert");
    browser.click("button", "Add stage");
    browser.click("[role=option]", "trash");
    browser.lists(".chip", &["convert"]);
    browser.drag(".node[title=greet] .port", ".node[title=trash]");
    browser.lists(".chip", &["convert", "greet"]);
    browser.click(".node", "greet");
    browser.click("[aria-label='Remove stage']", "");
    browser.lists(STAGES, &["read", "convert", "trash", "mask", "write"]);
    wait_for_the_preview(&browser);
    browser.click(".top button", "Save");
    browser.lists(".edited", &["Saved"]);
    let run = sandbox.run_file("site/people.json", &[]).succeeds();
    assert_eq!([&run.stage("trash")["in"], &run.stage("write")["in"]], [2, 2]);
    assert_no_complaint(&browser);
}

#[test]
#[ignore = "needs Chromium"]
fn extra_the_keyboard_alone_signs_in_edits_and_follows_a_run() {
    let sandbox = people();
    let console = Console::start(&sandbox, &["site"]);
    let browser = Browser::open(&format!("http://{}/", console.host()));
    browser.sees(".welcome input:focus", "");
    browser.press(format!("{}{ENTER}", console.token));
    browser.lists(STAGES, &["read", "convert", "greet", "mask", "write"]);

    browser.press(format!("{ESCAPE}{DOWN}{DOWN}"));
    browser.sees(".node:focus", "greet");
    browser.press(format!("{DELETE}a"));
    browser.sees("dialog input:focus", "");
    browser.press(format!("filter{ENTER}"));
    browser.sees(".node:focus", "filter");
    browser.press(ENTER);
    browser.sees("[aria-label=name]:focus", "");
    browser.press(format!("{TAB}{TAB}{TAB}"));
    browser.press("${record:value('/id') != 2}");
    browser.sees(".panel", "1 filtered");
    wait_for_the_preview(&browser);
    browser.press_with(CONTROL, 's');
    browser.lists(".edited", &["Saved"]);

    browser.press_with(CONTROL, ENTER);
    browser.sees("dialog button:focus", "Start");
    (0..4).for_each(|_| browser.press_with(SHIFT, TAB));
    browser.sees("dialog .flag:has(:focus)", "Follow");
    browser.press(format!(" {ENTER}"));
    browser.lists(".flow b", &["3", "2", "1", "1"]);
    browser.sees(".node[title=convert]", "1 rejected");
    sandbox.write("b.csv", "id,name,ssn\n4,Di,1\n");
    std::fs::rename(sandbox.path("b.csv"), sandbox.path("in/b.csv")).unwrap();
    browser.lists(".flow b", &["4", "3", "2", "2"]);
    browser.sees(".status", "running");
    browser.press_with(CONTROL, ENTER);
    browser.sees(".top button", "Run for DEV");
    assert_eq!(sandbox.records("out/dev").len(), 2);
    assert_no_complaint(&browser);
}
