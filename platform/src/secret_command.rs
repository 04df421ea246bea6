//! A program that prints a secret, such as the client of a vault.

use std::{
    collections::BTreeMap,
    io::{self, Read},
    process::{Command, ExitStatus, Stdio},
    sync::{Mutex, PoisonError, mpsc},
    time::{Duration, Instant},
};

use crate::ProcessGroup;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 64 << 10;
/// A run opens several connections at once, and one answer serves them all.
const REUSE: Duration = Duration::from_secs(10);

/// The latest answer of each command, and when it came.
static ANSWERS: Mutex<BTreeMap<Vec<String>, (Instant, String)>> = Mutex::new(BTreeMap::new());

/// No message shows the arguments or the output, since either may be secret.
#[derive(Clone)]
pub struct SecretCommand {
    /// What messages call the command.
    setting: &'static str,
    words: Vec<String>,
}

/// Reads a pipe on a thread of its own, since a program's background process may keep it open for good.
fn read_aside(pipe: io::PipeReader) -> impl FnOnce() -> Vec<u8> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let (mut pipe, mut part) = (pipe.take(MAX_BYTES), [0; 4096]);
        while pipe.read(&mut part).is_ok_and(|count| count > 0 && sender.send(part[..count].to_vec()).is_ok())
        {
        }
    });
    move || std::iter::from_fn(|| receiver.recv_timeout(Duration::from_secs(1)).ok()).flatten().collect()
}

impl SecretCommand {
    /// `list` is a JSON list of the program and its arguments. No shell reads it.
    pub fn parse(setting: &'static str, list: &str) -> Result<Self, String> {
        match serde_json::from_str::<Vec<String>>(list) {
            Ok(words) if !words.is_empty() => Ok(Self { setting, words }),
            _ => Err(format!(
                r#"{setting} is a JSON list of a program and its arguments, such as ["vault","read","secret/etl"]"#
            )),
        }
    }

    /// The one line that the program prints.
    pub fn run(&self) -> Result<String, String> {
        let mut answers = ANSWERS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, secret)) = answers.get(&self.words).filter(|(time, _)| time.elapsed() < REUSE) {
            return Ok(secret.clone());
        }
        let failed = |cause: String| {
            format!(
                "the program of {}, `{}`, {cause}",
                self.setting,
                self.words[0].split(' ').next().unwrap_or_default()
            )
        };
        let (status, [output, errors]) = self.output().map_err(|error| {
            failed(format!(
                "cannot be run: {error}; each argument is an element of its own, and no shell reads them"
            ))
        })?;
        let secret =
            match (status, std::str::from_utf8(&output).map(|text| text.trim_end_matches(['\r', '\n']))) {
                (None, _) => Err(format!("gave no answer in {TIME_LIMIT:?}; it must not ask for input")),
                (Some(status), _) if !status.success() => {
                    let errors = String::from_utf8_lossy(&errors);
                    Err(format!(
                        "failed ({status}): {:.500}",
                        errors.split_whitespace().collect::<Vec<_>>().join(" ")
                    ))
                }
                (_, Ok(line)) if !line.is_empty() && !line.contains('\n') => Ok(line.to_owned()),
                _ => Err("must print the secret alone, as one line of text".into()),
            }
            .map_err(failed)?;
        answers.insert(self.words.clone(), (Instant::now(), secret.clone()));
        Ok(secret)
    }

    /// The status is `None` if the program was ended at the time limit.
    fn output(&self) -> io::Result<(Option<ExitStatus>, [Vec<u8>; 2])> {
        let ((output, output_end), (errors, errors_end)) = (io::pipe()?, io::pipe()?);
        let program = ProcessGroup::start(
            Command::new(&self.words[0])
                .args(&self.words[1..])
                .stdin(Stdio::null())
                .stdout(output_end)
                .stderr(errors_end),
        )?;
        let (readers, start) = ([output, errors].map(read_aside), Instant::now());
        let status = program.wait(|| start.elapsed() > TIME_LIMIT)?;
        Ok((status, readers.map(|read| read())))
    }
}
