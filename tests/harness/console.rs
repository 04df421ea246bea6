//! A `pipeline ui` server for one test, and a client that sends it the same requests as its web page does.

use std::{cell::RefCell, fs::File};

use super::{
    Json, Running, Sandbox,
    http::{self, Reply},
    json, unique_name, wait_until, with,
};

pub struct Console {
    pub process: Running,
    pub link: String,
    pub port: u16,
    pub token: String,
    /// The bodies of all responses so far.
    pub transcript: RefCell<String>,
}

impl Console {
    pub fn start(sandbox: &Sandbox, arguments: &[&str]) -> Self {
        let log = sandbox.path(&format!("{}.log", unique_name()));
        let (mut command, output) =
            (sandbox.command(&[&["ui"], arguments].concat()), File::create(&log).unwrap());
        let child = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        let mut process = Running { child, log };
        let printed = process.wait_for("Ctrl-C");
        let link = printed.split_whitespace().find(|word| word.starts_with("http:")).unwrap();
        let (port, token) = link.strip_prefix("http://127.0.0.1:").unwrap().split_once("/#token=").unwrap();
        let (port, transcript) = (port.parse().unwrap(), RefCell::default());
        Self { process, link: link.into(), port, token: token.into(), transcript }
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Sends an authorised request to `/api/<action>`.
    pub fn ask(&self, action: &str, request: Json) -> Reply {
        let (host, credentials) = (self.host(), format!("Bearer {}", self.token));
        let headers = [("Host", &*host), ("Authorization", &credentials)];
        let reply =
            http::send(self.port, &format!("POST /api/{action}"), &headers, &request.to_string()).unwrap();
        self.transcript.borrow_mut().push_str(&reply.body);
        reply
    }

    #[track_caller]
    pub fn open(&self, name: &str) -> OpenFile<'_> {
        let opened = self.ask("open", json!({"file": name})).succeeds();
        let draft = serde_json::from_str(opened["text"].as_str().unwrap()).unwrap();
        OpenFile { console: self, opened, draft }
    }
}

/// A file that is open in the console, as it is in the editor of the web page.
pub struct OpenFile<'a> {
    console: &'a Console,
    pub opened: Json,
    /// The unsaved content of the file, which a test may edit.
    pub draft: Json,
}

impl OpenFile<'_> {
    pub fn ask(&self, action: &str) -> Reply {
        self.ask_with(action, json!({}))
    }

    pub fn ask_with(&self, action: &str, more: Json) -> Reply {
        let Self { opened, draft, console } = self;
        let request =
            json!({"file": opened["name"], "version": opened["version"], "draft": draft.to_string()});
        console.ask(action, with(&request, more))
    }

    /// Waits until the run's progress satisfies the condition, and returns that progress.
    #[track_caller]
    pub fn progress_when(&self, what: &str, holds: impl Fn(&Json) -> bool) -> Json {
        let mut progress = Json::Null;
        wait_until(what, || {
            progress = self.ask("progress").succeeds();
            holds(&progress) || progress["status"] == "failed"
        });
        assert!(holds(&progress), "{progress}");
        progress
    }

    /// Starts a run of the file, waits for the run to end, and returns its final progress.
    #[track_caller]
    pub fn run(&self) -> Json {
        self.ask("start").succeeds();
        self.progress_when("the run ends", |run| run["status"] != "running")
    }
}
