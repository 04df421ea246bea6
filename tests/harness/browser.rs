//! Headless Chromium, driven through chromedriver. Each assertion on the page retries until it holds.

use std::{
    fs::File,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use super::{Json, Running, http, json, server_setting, wait_until};

pub const CONTROL: char = '\u{e009}';
pub const DELETE: char = '\u{e017}';
pub const DOWN: char = '\u{e015}';
pub const ENTER: char = '\u{e007}';
pub const ESCAPE: char = '\u{e00c}';
pub const SHIFT: char = '\u{e008}';
pub const TAB: char = '\u{e004}';

const TIMEOUT: Duration = Duration::from_secs(60);
const FLAGS: [&str; 10] = [
    "--headless",
    "--window-size=1500,1100",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    port: u16,
    /// The path prefix of this session's WebDriver commands.
    session: String,
    _driver: Running,
    _home: tempfile::TempDir,
}

fn start_driver(home: &Path) -> Option<(Running, u16)> {
    let (log, mut command) = (home.join("driver.log"), Command::new("chromedriver"));
    command.arg("--port=0").env_clear().env("PATH", server_setting("PATH"));
    command.env("HOME", home).env("TMPDIR", home);
    let child = command.stdout(File::create(&log).unwrap()).stderr(Stdio::null()).spawn();
    let child = child.expect("cannot start chromedriver; run `scripts/install-tools --all`");
    let (mut driver, mut port) = (Running { child, log }, None);
    wait_until("chromedriver starts", || {
        let log = driver.log();
        port = log
            .split_once("successfully on port ")
            .and_then(|(_, rest)| rest.split_once('.')?.0.parse().ok());
        port.is_some() || driver.child.try_wait().unwrap().is_some()
    });
    Some((driver, port?))
}

impl Browser {
    pub fn open(link: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        // chromedriver picks a free IPv6 port, and exits if the same IPv4 port is taken.
        let started = (0..5).find_map(|_| start_driver(home.path()));
        let (driver, port) = started.expect("chromedriver does not start");

        // Chromium will not start as root with its sandbox.
        let as_root = rustix::process::geteuid().is_root().then_some("--no-sandbox");
        let flags: Vec<&str> = FLAGS.into_iter().chain(as_root).collect();
        let wanted =
            json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let mut browser = Self { port, session: "/session".into(), _driver: driver, _home: home };
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        browser.session = format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser.go(link);
        browser
    }

    fn send(&self, method: &str, command: &str, body: &str) -> Result<Json, String> {
        let (request, host) =
            (format!("{method} {}{command}", self.session), format!("127.0.0.1:{}", self.port));
        let reply = http::send(self.port, &request, &[("Host", &host)], body).map_err(|it| it.to_string())?;
        let value = serde_json::from_str::<Json>(&reply.body).map_err(|it| it.to_string())?["value"].take();
        if reply.status == 200 { Ok(value) } else { Err(value["message"].to_string()) }
    }

    fn post(&self, command: &str, body: Json) -> Result<Json, String> {
        self.send("POST", command, &body.to_string())
    }

    fn script(&self, body: &str, arguments: Json) -> Result<Json, String> {
        self.post("/execute/sync", json!({"script": body, "args": arguments}))
    }

    /// Repeats `attempt` until it succeeds, and fails the test after the timeout.
    #[track_caller]
    fn retry<T>(&self, what: &str, attempt: impl Fn() -> Result<T, String>) -> T {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match attempt() {
                Ok(value) => return value,
                Err(why) if Instant::now() > deadline => {
                    let page = self.evaluate("document.body.innerText");
                    panic!("{what}: {why}\nThe page says {page}\nIt logged {:?}", self.console_errors())
                }
                Err(_) => std::thread::sleep(Duration::from_millis(20)),
            }
        }
    }

    /// Returns the first visible element that matches the selector and contains the text.
    fn find(&self, selector: &str, text: &str) -> Result<Json, String> {
        let body = "return [...document.querySelectorAll(arguments[0])]
            .find((it) => it.checkVisibility() && it.textContent.includes(arguments[1]))";
        let found = self.script(body, json!([selector, text]))?;
        if found.is_null() { Err(format!("none shows `{text}`")) } else { Ok(found) }
    }

    pub fn go(&self, link: &str) {
        self.post("/url", json!({"url": link})).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Json {
        self.script(&format!("return {expression}"), json!([])).unwrap()
    }

    /// Asserts that a visible element matches the selector and contains the text.
    #[track_caller]
    pub fn sees(&self, selector: &str, text: &str) {
        self.retry(selector, || self.find(selector, text));
    }

    /// Asserts that the elements that match the selector have exactly these texts.
    #[track_caller]
    pub fn lists(&self, selector: &str, texts: &[&str]) {
        self.retry(selector, || {
            let body = "return [...document.querySelectorAll(arguments[0])].map((it) => it.textContent)";
            let found = self.script(body, json!([selector]))?;
            if found == json!(texts) { Ok(()) } else { Err(format!("{found} is not {texts:?}")) }
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str, text: &str) {
        self.retry(selector, || {
            let element = self.find(selector, text)?;
            let id = element.as_object().and_then(|it| it.values().next()?.as_str()).unwrap();
            self.post(&format!("/element/{id}/click"), json!({}))
        });
    }

    #[track_caller]
    pub fn drag(&self, from: &str, to: &str) {
        let over = |selector| {
            let element = self.retry(selector, || self.find(selector, ""));
            json!({"type": "pointerMove", "origin": element, "x": 0, "y": 0})
        };
        let button = |action| json!({"type": action, "button": 0});
        self.act("pointer", vec![over(from), button("pointerDown"), over(to), button("pointerUp")]);
    }

    /// Sends the keys to the element that has the focus.
    pub fn press(&self, keys: impl ToString) {
        let stroke = |key: char| ["keyDown", "keyUp"].map(|action| json!({"type": action, "value": key}));
        self.act("key", keys.to_string().chars().flat_map(stroke).collect());
    }

    pub fn press_with(&self, modifier: char, key: char) {
        let strokes = [("keyDown", modifier), ("keyDown", key), ("keyUp", key), ("keyUp", modifier)];
        self.act("key", strokes.map(|(action, key)| json!({"type": action, "value": key})).into());
    }

    /// Replaces the text of the input that has this label.
    #[track_caller]
    pub fn fill(&self, label: &str, text: &str) {
        self.click(&format!("[aria-label='{label}']"), "");
        self.press_with(CONTROL, 'a');
        self.press(text);
    }

    fn act(&self, device: &str, actions: Vec<Json>) {
        self.post("/actions", json!({"actions": [{"type": device, "id": device, "actions": actions}]}))
            .unwrap();
    }

    /// Returns the errors and warnings in the browser's console since the last call.
    pub fn console_errors(&self) -> Vec<String> {
        let entries = self.post("/se/log", json!({"type": "browser"})).unwrap();
        entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string()).collect()
    }
}

impl Drop for Browser {
    /// Ends the session first, because Chromium would outlive a driver that is killed.
    fn drop(&mut self) {
        _ = self.send("DELETE", "", "");
    }
}
