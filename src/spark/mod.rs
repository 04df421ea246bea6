//! Runs a pipeline's shards on Spark. Spark places and retries the tasks, but only the state store says what they have
//! done.

mod task_spec;

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use pipeline_api::{Result, RunError, Stop};
use pipeline_engine::{Definition, Ending, Monitor, Report, RunOptions, ShardProgress};
use pipeline_platform::ProcessGroup;
use serde_json::json;

use self::task_spec::OWN_SECRETS;

pub use self::task_spec::TaskSpec;

const DRIVER: &str = include_str!("driver.py");
const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const LOG_LINES_SHOWN: usize = 12;

pub struct Spark {
    program: PathBuf,
    master: String,
    flags: Vec<String>,
}

impl Spark {
    pub fn find(master: String, flags: Vec<String>) -> Result<Self> {
        let home = env::var_os("SPARK_HOME").map(|home| Path::new(&home).join("bin"));
        let folders = home
            .into_iter()
            .chain(env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>());
        let program = folders.map(|folder| folder.join("spark-submit")).find(|program| program.is_file()).ok_or_else(|| {
            RunError::new("Spark is not installed: there is no spark-submit on the PATH, or under SPARK_HOME").advise(
                "install Java 17 and run `pip install 'pyspark[sql]'`, in your cluster's version; without Spark, use `pipeline run --shard`",
            )
        })?;
        Ok(Self { program, master, flags })
    }

    /// Begins a run with this name and `count` shards, or resumes it, and waits until Spark ends.
    pub fn run(
        &self,
        definition: &Definition,
        mut spec: TaskSpec,
        name: Option<&str>,
        count: usize,
        options: &RunOptions,
        monitor: &Monitor,
    ) -> Report {
        let outline = match pipeline_engine::begin_shards(definition, options, name, count) {
            Ok(outline) => outline,
            Err(error) => return Report { ending: Ending::of(error), run_id: None, resumable: false },
        };
        spec.run_id.clone_from(&outline.id);
        let read_progress =
            || pipeline_engine::watch_shards(definition, &options.state, &outline.id, monitor);
        let done = Stop::default();
        let submitted = std::thread::scope(|scope| {
            scope.spawn(|| {
                while !done.comes_within(WATCH_INTERVAL) {
                    _ = read_progress();
                }
            });
            let submitted =
                if outline.has_succeeded { Ok(()) } else { self.submit(definition, &spec, &outline, count) };
            done.request();
            submitted
        });
        let ending = match (read_progress(), submitted) {
            (Ok(now), _) if now.has_succeeded => Ending::Succeeded,
            (_, Err(error)) | (Err(error), _) => Ending::of(error),
            _ => Ending::Failed(
                RunError::new("Spark has ended, and the run has not").advise("submit it again"),
            ),
        };
        monitor.count_shown_tally(definition);
        Report { resumable: !matches!(ending, Ending::Succeeded), ending, run_id: Some(outline.id) }
    }

    fn submit(
        &self,
        definition: &Definition,
        spec: &TaskSpec,
        outline: &ShardProgress,
        count: usize,
    ) -> Result<()> {
        let folder = tempfile::tempdir().map_err(RunError::io("write in", env::temp_dir()))?;
        let path = |name: &str| folder.path().join(name);
        let program = env::current_exe().map_err(RunError::io("find", "this program"))?;
        let spec = serde_json::to_value(spec).map_err(RunError::internal)?;
        let assignment = json!({"program": program.to_string_lossy(), "spec": spec, "shards": count, "phases": outline.unfinished});
        // The assignment holds secrets. Unlike the folder, a temporary file is readable only by its owner from the
        // start.
        let private = tempfile::NamedTempFile::new_in(folder.path())
            .map_err(RunError::io("write in", folder.path()))?;
        fs::write(private.path(), assignment.to_string()).map_err(RunError::io("write", private.path()))?;
        fs::write(path("driver.py"), DRIVER).map_err(RunError::io("write", path("driver.py")))?;
        let log = File::create(path("spark.log")).map_err(RunError::io("write", path("spark.log")))?;
        let output = || {
            if tracing::enabled!(tracing::Level::DEBUG) {
                Ok(Stdio::from(std::io::stderr()))
            } else {
                log.try_clone().map(Stdio::from).map_err(RunError::io("write", path("spark.log")))
            }
        };

        let mut command = Command::new(&self.program);
        let title = format!("pipeline {} for {}", definition.name(), definition.environment());
        command.args(["--name", &title]).args(&self.flags).args([
            "--master",
            &self.master,
            "--deploy-mode",
            "client",
        ]);
        command.arg(path("driver.py")).arg(private.path()).arg(path("failure"));
        for name in OWN_SECRETS.into_iter().chain(["PIPELINE_STATE"]) {
            command.env_remove(name);
        }
        command.stdin(Stdio::null()).stdout(output()?).stderr(output()?);
        tracing::info!(
            "submitting {} tasks to Spark",
            outline.unfinished.iter().map(Vec::len).sum::<usize>()
        );
        let spark = ProcessGroup::start(&mut command).map_err(RunError::io("start", &self.program))?;
        let status = spark
            .wait(|| definition.stop().is_requested())
            .map_err(RunError::io("wait for", &self.program))?;
        match (status.ok_or_else(RunError::stopped)?, fs::read_to_string(path("failure"))) {
            (_, Ok(failure)) => Err(RunError::new(failure)),
            (status, _) if status.success() => Ok(()),
            (status, _) => Err(RunError::new(format!(
                "spark-submit ended with {status}. It needs Java 17 or later, and a Python with pyarrow; --verbose shows all that it says{}",
                log_tail(&fs::read(path("spark.log")).unwrap_or_default())
            ))),
        }
    }
}

/// The end of Spark's log, without its INFO lines and stack frames.
fn log_tail(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let is_informative =
        |line: &&str| !(line.is_empty() || line.starts_with([' ', '\t']) || line.contains(" INFO "));
    let lines: Vec<&str> = log.lines().filter(is_informative).collect();
    lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].iter().map(|line| format!("\n  {line}")).collect()
}
