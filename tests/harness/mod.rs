//! A temporary folder to run the `pipeline` command in, and assertions on what the command did.
//!
//! | To do this | Use |
//! |---|---|
//! | Run `p.json`, or another file, and wait | [`Sandbox::run`], [`Sandbox::run_file`] |
//! | Run with a mask key, or a changed process | [`Sandbox::run_with_key`], [`Sandbox::run_command`] |
//! | Run `p.json` in the background | [`Sandbox::spawn_run`], and its forms that crash or pause |
//! | Execute any subcommand but `run`, and wait | [`Sandbox::subcommand`], [`Sandbox::subcommand_with_key`] |
//! | Load CSV into a table | [`database::Database::run_csv_load`] |
//! | Write that pipeline without running it | [`database::Database::prepare_csv_load`] |
//!
//! Each `run…` method asks for a report. If the run succeeds, the method checks that the report accounts for
//! every record.

pub mod browser;
pub mod bucket;
pub mod console;
#[macro_use]
pub mod database;
// It uses the macros of `database`.
pub mod clinic;
pub mod http;
pub mod kafka;
pub mod packing;
pub mod place;
pub mod proxy;
pub mod servers;
pub mod service;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

pub use serde_json::{Value as Json, json};

pub const MASK_KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

/// The subfolder of an output folder in which a pipeline keeps its progress.
pub const PROGRESS_FOLDER: &str = ".pipeline_progress";

/// Returns the absolute path of a file in this repository.
pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Returns an environment variable that `scripts/test` sets, such as the URL of a test server.
pub fn server_setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this test with scripts/test"))
}

/// Returns a name that no other test uses, for a database, a table, a bucket or a file.
pub fn unique_name() -> String {
    static COUNT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let number = COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    format!("test{}x{number}", jiff::Timestamp::now().as_microsecond())
}

/// Polls a condition until it holds, and fails the test after two minutes.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Returns CSV with the header `id,name` and a row for each id.
pub fn numbered_csv(ids: impl IntoIterator<Item = usize>) -> String {
    ["id,name\n".to_owned()]
        .into_iter()
        .chain(ids.into_iter().map(|id| format!("{id},name {id}\n")))
        .collect()
}

/// Returns a seeded random number generator. Each call gives a number below its argument.
pub fn dice(mut seed: u64) -> impl FnMut(usize) -> usize {
    move |bound| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) as usize % bound
    }
}

/// Returns a copy of the object `settings`, with the keys of `more` added or replaced.
pub fn with(settings: &Json, more: Json) -> Json {
    let mut settings = settings.clone();
    settings.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    settings
}

/// A temporary folder that holds one test's files, and in which its commands run.
pub struct Sandbox {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), variables: Vec::new() }
    }

    /// Sets an environment variable for every command of this sandbox.
    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.variables.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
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

    /// Like [`Self::all_files`], without the copies of a pipeline's progress.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let mut files = self.all_files(folder);
        files.retain(|file| !file.parent().unwrap().ends_with(PROGRESS_FOLDER));
        files
    }

    /// Returns the sorted paths of all files below a folder, hidden files included. A missing folder has
    /// none.
    pub fn all_files(&self, folder: &str) -> Vec<PathBuf> {
        fn walk(folder: &Path) -> Vec<PathBuf> {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
            entries.flat_map(|path| if path.is_dir() { walk(&path) } else { vec![path] }).collect()
        }
        let mut files = walk(&self.path(folder));
        files.sort();
        files
    }

    /// Returns the contents of every file below a folder as one text, to search. The folder must hold a file.
    #[track_caller]
    pub fn read_all(&self, folder: &str) -> String {
        let files = self.all_files(folder);
        assert!(!files.is_empty(), "there is no file in {folder}");
        let contents: Vec<Vec<u8>> = files.iter().map(|file| fs::read(file).unwrap()).collect();
        String::from_utf8_lossy(&contents.join(&b'\n')).into_owned()
    }

    /// Returns the records in the published JSON Lines files below a folder.
    pub fn records(&self, folder: &str) -> Vec<Json> {
        let files = self
            .files(folder)
            .into_iter()
            .filter(|path| path.extension().is_some_and(|found| found == "jsonl"));
        let text: String = files.map(|path| fs::read_to_string(path).unwrap()).collect();
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Returns the error records in `bad/` without their ids, which differ from run to run.
    pub fn rejects_without_ids(&self) -> Vec<Json> {
        let mut rejects = self.records("bad");
        rejects.iter_mut().for_each(|reject| _ = reject.as_object_mut().unwrap().shift_remove("id").unwrap());
        rejects
    }

    /// Writes the pipeline file `p.json`. A stage without a name is named after its type.
    pub fn pipeline(&self, mut file: Json) -> &Self {
        for stage in
            file["stages"].as_array_mut().unwrap().iter_mut().filter(|stage| stage.get("name").is_none())
        {
            stage["name"] = stage["type"].clone();
        }
        self.write("p.json", format!("{file:#}"))
    }

    /// Builds a `pipeline` command for this sandbox without starting it, so that the test can change it.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        // The command inherits no environment variable, so that no test can reach a real account.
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

    /// Executes a subcommand other than `run`, and waits for it. The result has no report.
    #[track_caller]
    pub fn subcommand(&self, arguments: &[&str]) -> Finished {
        execute_subcommand(&mut self.command(arguments))
    }

    /// Like [`Self::subcommand`], with [`MASK_KEY`] as the mask key.
    #[track_caller]
    pub fn subcommand_with_key(&self, arguments: &[&str]) -> Finished {
        execute_subcommand(self.command(arguments).env("PIPELINE_MASK_KEY", MASK_KEY))
    }

    /// Runs `p.json`, and waits for the run to end.
    #[track_caller]
    pub fn run(&self, flags: &[&str]) -> Finished {
        self.run_file("p.json", flags)
    }

    /// Like [`Self::run`], for another pipeline file or job file.
    #[track_caller]
    pub fn run_file(&self, file: &str, flags: &[&str]) -> Finished {
        self.run_command(&mut self.command(&[&["run", file], flags].concat()))
    }

    /// Like [`Self::run`], with [`MASK_KEY`] as the mask key.
    #[track_caller]
    pub fn run_with_key(&self, flags: &[&str]) -> Finished {
        let mut command = self.command(&[&["run", "p.json"], flags].concat());
        self.run_command(command.env("PIPELINE_MASK_KEY", MASK_KEY))
    }

    /// Executes a `pipeline run` that the test has built, and whose working folder is this sandbox.
    /// A run that succeeds must write a report that accounts for every record.
    #[track_caller]
    pub fn run_command(&self, command: &mut Command) -> Finished {
        let path = self.path("report.json");
        _ = fs::remove_file(&path);
        let output = command.args(["--report", "report.json"]).output().unwrap();
        let mut finished = Finished::without_report(output);
        if path.exists() {
            finished.report = exact(&self.read("report.json"));
        }
        if finished.status == Some(0) {
            assert!(!finished.report.is_null(), "the run succeeded without a report:\n{}", finished.stderr);
            assert_records_accounted_for(&finished.report);
        }
        finished
    }

    /// Starts a run of `p.json` in the background, with a verbose log and no report.
    pub fn spawn_run(&self, flags: &[&str]) -> Running {
        self.spawn_run_crashing_at("", flags)
    }

    /// Like [`Self::spawn_run`], but the process kills itself at a crash point. `sealed:2` means the second
    /// time that the run passes the point `sealed`.
    pub fn spawn_run_crashing_at(&self, point: &str, flags: &[&str]) -> Running {
        self.spawn_run_with_variable("PIPELINE_CRASH_AT", point, flags)
    }

    /// Like [`Self::spawn_run`], but the process stops at a crash point until it receives `CONT`.
    pub fn spawn_run_pausing_at(&self, point: &str, flags: &[&str]) -> Running {
        self.spawn_run_with_variable("PIPELINE_PAUSE_AT", point, flags)
    }

    fn spawn_run_with_variable(&self, name: &str, value: &str, flags: &[&str]) -> Running {
        let log = self.path(&format!("{}.log", unique_name()));
        let mut command = self.command(&[&["run", "p.json", "--verbose"], flags].concat());
        Running {
            child: command.env(name, value).stderr(fs::File::create(&log).unwrap()).spawn().unwrap(),
            log,
        }
    }
}

#[track_caller]
fn execute_subcommand(command: &mut Command) -> Finished {
    let is_run = command.get_args().next().is_some_and(|name| name == "run");
    assert!(!is_run, "use `Sandbox::run`, which checks the run's report");
    Finished::without_report(command.output().unwrap())
}

/// Checks that each stage passed on, filtered or rejected every record that it received or created.
#[track_caller]
fn assert_records_accounted_for(report: &Json) {
    // A job's report holds a report for each pipeline that this run of the job executed.
    if let Some(steps) = report["steps"].as_array() {
        for step in steps.iter().filter(|step| step["report"]["status"] == "succeeded") {
            assert_records_accounted_for(&step["report"]);
        }
        return;
    }
    let stages = report["stages"].as_array().filter(|stages| !stages.is_empty());
    for stage in stages.unwrap_or_else(|| panic!("the report has no stages: {report}")) {
        let sum = |keys: &[&str]| keys.iter().map(|key| stage[*key].as_u64().unwrap()).sum::<u64>();
        assert_eq!(sum(&["in", "created"]), sum(&["out", "filtered", "rejected"]), "{stage}");
    }
}

/// A background process, which is killed when this value is dropped.
pub struct Running {
    pub child: Child,
    pub log: PathBuf,
}

impl Running {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Waits until the log contains the text, and returns the log.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str) -> String {
        wait_until(text, || self.child.try_wait().unwrap().is_some() || self.log().contains(text));
        assert!(self.log().contains(text), "the run ended without logging `{text}`:\n{}", self.log());
        self.log()
    }

    /// Waits until the process has stopped at its crash point.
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

    /// Sends the process a signal, such as `INT`.
    pub fn signal(&self, name: &str) {
        let sent = Command::new("sh")
            .args(["-c", r#"kill -s "$0" "$1""#, name, &self.child.id().to_string()])
            .status();
        assert!(sent.unwrap().success());
    }

    /// Waits for the process to end. Returns its exit status, or `None` if a signal killed it.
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

/// The result of a process that has ended.
pub struct Finished {
    /// The exit status, or `None` if a signal killed the process.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// The report of a `run`. It is null for any other command, and for a run that failed before it began.
    pub report: Json,
}

impl Finished {
    /// Wraps the output of another program, or of a subcommand other than `run`. No accounting is checked.
    pub fn without_report(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
            report: Json::Null,
        }
    }

    /// Asserts that the exit status is 0.
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    /// Asserts the exit status, and that standard error contains each phrase.
    #[track_caller]
    pub fn exits(self, status: i32, phrases: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self.says(phrases)
    }

    /// Asserts that the exit status is 1, and that standard error contains each phrase.
    #[track_caller]
    pub fn fails(self, phrases: &[&str]) -> Self {
        self.exits(1, phrases)
    }

    /// Asserts that standard error contains each phrase. There must be at least one.
    #[track_caller]
    pub fn says(self, phrases: &[&str]) -> Self {
        assert!(!phrases.is_empty(), "name the message that the test expects in:\n{}", self.stderr);
        for phrase in phrases {
            assert!(!phrase.is_empty(), "an empty phrase matches any message");
            assert!(self.stderr.contains(phrase), "no `{phrase}` in:\n{}", self.stderr);
        }
        self
    }

    /// Returns a stage's entry in the run's report.
    pub fn stage(&self, name: &str) -> &Json {
        self.report["stages"].as_array().unwrap().iter().find(|stage| stage["name"] == name).unwrap()
    }
}

/// The output records and the rejected records of [`transform`].
pub struct Transformed {
    pub records: Json,
    pub rejects: Vec<Json>,
}

impl Transformed {
    /// Returns each rejected record as `line: cause`.
    pub fn causes(&self) -> Vec<String> {
        self.rejects
            .iter()
            .map(|reject| format!("{}: {}", reject["line"], reject["cause"].as_str().unwrap()))
            .collect()
    }
}

/// Reads `input` with these origin settings, and passes its records through `stages`. The pipeline runs at
/// three batch sizes, with one worker and with several, and all three results must be equal.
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
        let mut rejects = sandbox.rejects_without_ids();
        rejects.sort_by_key(|reject| reject["line"].as_u64());
        results.push((Json::from(sandbox.records("out")), rejects));
    }
    assert_eq!(results[1], results[0], "batches of 1 differ");
    assert_eq!(results[2], results[0], "batches of 7 differ");
    let (records, rejects) = results.swap_remove(0);
    Transformed { records, rejects }
}

/// Like [`transform_with`], for CSV input with the default settings.
#[track_caller]
pub fn transform(input: impl AsRef<[u8]>, stages: Json) -> Transformed {
    transform_with(input, json!({}), stages)
}

/// Parses JSON text, and keeps each number's digits as they are written.
pub fn exact(text: &str) -> Json {
    serde_json::from_str(text).unwrap()
}

/// `PIPELINE_TEST_BINARY` names a faster build, for long runs.
fn binary() -> std::ffi::OsString {
    std::env::var_os("PIPELINE_TEST_BINARY").unwrap_or_else(|| env!("CARGO_BIN_EXE_pipeline").into())
}
