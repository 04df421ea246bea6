//! A scratch folder to run the command in, and ways to look at what it did.

pub mod browser;
pub mod bucket;
pub mod console;
#[macro_use]
pub mod database;
pub mod http;
pub mod proxy;
pub mod servers;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

pub use serde_json::{Value as Json, json};

pub const MASK_KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

pub fn server_setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this test with scripts/test"))
}

pub fn unique_name() -> String {
    static COUNT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let number = COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    format!("test{}x{number}", jiff::Timestamp::now().as_microsecond())
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// `id,name` rows for these ids.
pub fn numbered_csv(ids: impl IntoIterator<Item = usize>) -> String {
    ["id,name\n".to_owned()]
        .into_iter()
        .chain(ids.into_iter().map(|id| format!("{id},name {id}\n")))
        .collect()
}

/// A seeded source of numbers below a bound.
pub fn dice(mut seed: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % bound
    }
}

/// The settings, with more of them.
pub fn with(settings: &Json, more: Json) -> Json {
    let mut settings = settings.clone();
    settings.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    settings
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() }
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// Every file below a folder, hidden ones too, by name.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        fn walk(folder: &Path) -> Vec<PathBuf> {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
            entries.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
        }
        let mut files = walk(&self.path(folder));
        files.sort();
        files
    }

    /// The records in the published JSON Lines files of a folder.
    pub fn records(&self, folder: &str) -> Vec<Json> {
        let files = self
            .files(folder)
            .into_iter()
            .filter(|path| path.extension().is_some_and(|found| found == "jsonl"));
        let text: String = files.map(|path| fs::read_to_string(path).unwrap()).collect();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Writes `p.json`. A stage without a name is named after its type.
    pub fn pipeline(&self, mut file: Json) -> &Self {
        for stage in
            file["stages"].as_array_mut().unwrap().iter_mut().filter(|stage| stage.get("name").is_none())
        {
            stage["name"] = stage["type"].clone();
        }
        self.write("p.json", format!("{file:#}"))
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pipeline"));
        // Nothing is inherited, so that no test can reach a real account.
        command
            .env_clear()
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_ENDPOINT_URL", "http://127.0.0.1:1");
        command
            .envs(self.variables.iter().cloned())
            .current_dir(self.folder.path())
            .args(arguments)
            .stdin(Stdio::null());
        command
    }

    pub fn call(&self, arguments: &[&str]) -> Finished {
        Finished::from(self.command(arguments).output().unwrap())
    }

    pub fn call_with_key(&self, arguments: &[&str]) -> Finished {
        Finished::from(self.command(arguments).env("PIPELINE_MASK_KEY", MASK_KEY).output().unwrap())
    }

    pub fn run_file(&self, file: &str, flags: &[&str]) -> Finished {
        _ = fs::remove_file(self.path("report.json"));
        let mut finished = self.call(&[&["run", file, "--report", "report.json"], flags].concat());
        finished.report = fs::read(self.path("report.json"))
            .map_or(Json::Null, |text| serde_json::from_slice(&text).unwrap());
        finished
    }

    pub fn run(&self, flags: &[&str]) -> Finished {
        self.run_file("p.json", flags)
    }

    pub fn start(&self, flags: &[&str]) -> Running {
        self.start_with(flags, ("PIPELINE_CRASH_AT", ""))
    }

    pub fn start_with(&self, flags: &[&str], (variable, value): (&str, &str)) -> Running {
        let log = self.path(&format!("{}.log", unique_name()));
        let mut command = self.command(&[&["run", "p.json", "--verbose"], flags].concat());
        Running {
            child: command.env(variable, value).stderr(fs::File::create(&log).unwrap()).spawn().unwrap(),
            log,
        }
    }
}

/// A process that is killed when the test is done with it.
pub struct Running {
    pub child: Child,
    pub log: PathBuf,
}

impl Running {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Returns the log, once it has the text.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        wait_until(text, || self.child.try_wait().unwrap().is_some() || self.log().contains(text));
        assert!(self.log().contains(text), "the run ended without logging `{text}`:\n{}", self.log());
        self.log()
    }

    #[track_caller]
    pub fn wait_until_paused(&mut self) {
        let stat = format!("/proc/{}/stat", self.child.id());
        wait_until("the run pauses", || {
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "the run ended without pausing:\n{}",
                self.log()
            );
            fs::read_to_string(&stat).unwrap().contains(") T ")
        });
    }

    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh")
            .args(["-c", r#"kill -s "$0" "$1""#, name, &self.child.id().to_string()])
            .status();
        assert!(sent.unwrap().success());
    }

    pub fn exit_status(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub report: Json,
}

impl From<std::process::Output> for Finished {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
            report: Json::Null,
        }
    }
}

impl Finished {
    /// Also checks that every stage accounted for every record.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        for stage in self.report["stages"].as_array().into_iter().flatten() {
            let sum = |keys: &[&str]| keys.iter().map(|key| stage[*key].as_u64().unwrap()).sum::<u64>();
            assert_eq!(sum(&["in", "created"]), sum(&["out", "filtered", "rejected"]), "{stage}");
        }
        self
    }

    #[track_caller]
    pub fn exits(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self.says(phrases)
    }

    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Self {
        self.exits(1, phrases)
    }

    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        phrases
            .iter()
            .for_each(|phrase| assert!(self.stderr.contains(phrase), "no `{phrase}` in:\n{}", self.stderr));
        self
    }

    pub fn stage(&self, name: &str) -> &Json {
        self.report["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == name).unwrap()
    }
}

pub struct Transformed {
    pub records: Json,
    pub rejects: Vec<Json>,
}

impl Transformed {
    /// The rejects as `line: cause`.
    pub fn causes(&self) -> Vec<String> {
        self.rejects
            .iter()
            .map(|reject| format!("{}: {}", reject["line"], reject["cause"].as_str().unwrap()))
            .collect()
    }
}

/// Reads `input` with these origin settings, and passes it through `stages`. It does so at three batch sizes,
/// with one worker and with several, and checks that the result is always the same.
#[track_caller]
pub fn transform_with(input: impl AsRef<[u8]>, origin: Json, stages: Json) -> Transformed {
    let mut results = Vec::new();
    for (batch_rows, commit_rows, workers) in [("4096", "100000", 1), ("1", "3", 3), ("7", "100000", 2)] {
        let mut all = vec![json!({"type": "file_origin", "path": "in.csv"})];
        all[0].as_object_mut().unwrap().extend(origin.as_object().cloned().unwrap());
        all.extend(stages.as_array().cloned().unwrap());
        all[1..]
            .iter_mut()
            .filter(|stage| stage.get("workers").is_none())
            .for_each(|stage| stage["workers"] = workers.into());
        all.push(json!({"type": "file_destination", "path": "out/all.jsonl"}));
        let sandbox = Sandbox::new();
        sandbox
            .write(all[0]["path"].as_str().unwrap(), &input)
            .pipeline(json!({"errors": {"path": "bad/"}, "stages": all}));
        sandbox.run(&["--batch-rows", batch_rows, "--commit-rows", commit_rows]).succeeds();
        let mut rejects = sandbox.records("bad");
        rejects.sort_by_key(|reject| reject["line"].as_u64());
        results.push((Json::from(sandbox.records("out")), rejects));
    }
    assert_eq!(results[1], results[0], "batches of 1 differ");
    assert_eq!(results[2], results[0], "batches of 7 differ");
    let (records, rejects) = results.swap_remove(0);
    Transformed { records, rejects }
}

#[track_caller]
pub fn transform(input: impl AsRef<[u8]>, stages: Json) -> Transformed {
    transform_with(input, json!({}), stages)
}

/// JSON from text, which keeps a number's digits as they are written.
pub fn exact(text: &str) -> Json {
    serde_json::from_str(text).unwrap()
}
