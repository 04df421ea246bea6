//! SFTP.

mod transport;

use std::{
    fs::File,
    io::{self, Read, SeekFrom},
    sync::Arc,
    time::Duration,
};

use pipeline_api::{Location, Network, Result, RunError, Storage};
use russh_sftp::{
    client::{Config, SftpSession, error::Error, fs},
    protocol::{FileAttributes, FileType, StatusCode},
};
use tokio::{
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt},
    process::{Child, Command},
};

use super::{
    FileServer,
    address::Address,
    session::{Entry, Reading, Session},
};
use crate::runtime;

pub(crate) fn open(path: &str, network: &Network) -> Result<Arc<dyn Storage>, String> {
    let address = Arc::new(Address::parse(path, "PIPELINE_SFTP_PASSWORD", network)?);
    Ok(Arc::new(FileServer { address, connect }))
}

struct Sftp {
    session: SftpSession,
    home: String,
    timeout: Duration,
    /// It is killed when it is dropped.
    _ssh: Child,
}

fn connect(address: &Address) -> Result<Box<dyn Session>> {
    let timeout = address.network.storage_timeout();
    let connecting = async {
        let mut ssh =
            Command::from(transport::command(address)).kill_on_drop(true).spawn().map_err(|error| {
                RunError::new(format!("cannot run ssh: {error}")).advise("install OpenSSH's client")
            })?;
        let (Some(input), Some(output), Some(mut errors)) =
            (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take())
        else {
            return Err(RunError::internal("ssh has no pipes"));
        };
        let words = tokio::spawn(async move {
            let mut words = Vec::new();
            _ = errors.read_to_end(&mut words).await;
            String::from_utf8_lossy(&words).into_owned()
        });
        let request_timeout_secs = (address.network.connect_timeout + timeout).as_secs().max(1);
        match SftpSession::new_with_config(
            tokio::io::join(output, input),
            Config { request_timeout_secs, ..Config::default() },
        )
        .await
        {
            Ok(session) => {
                session.set_timeout(timeout.as_secs().max(1));
                let home = session.canonicalize(".").await.map_err(explain)?.to_string();
                Ok(Sftp { session, home, timeout, _ssh: ssh })
            }
            Err(error) => match tokio::time::timeout(Duration::from_secs(2), words).await {
                Ok(Ok(words)) if !words.trim().is_empty() => Err(transport::explain(&words)),
                _ => Err(explain(error)),
            },
        }
    };
    Ok(Box::new(runtime::shared()?.block_on(connecting)?))
}

fn explain(error: Error) -> RunError {
    match error {
        Error::Status(status)
            if !matches!(status.status_code, StatusCode::NoConnection | StatusCode::ConnectionLost) =>
        {
            let words = Some(status.error_message).filter(|words| !words.is_empty());
            RunError::new(words.unwrap_or_else(|| status.status_code.to_string()))
        }
        Error::Timeout => RunError::transient("the server did not answer in time"),
        _ => RunError::transient("the connection was closed"),
    }
}

fn wait<T>(request: impl Future<Output = Result<T, Error>>) -> Result<T> {
    runtime::shared()?.block_on(request).map_err(explain)
}

/// `None` for a link, and where the attributes are not complete.
fn entry_of(attributes: &FileAttributes) -> Option<Entry> {
    attributes.permissions?;
    match attributes.file_type() {
        FileType::Dir => Some(Entry::Folder),
        FileType::File => Some(Entry::File { size: attributes.size?, modified: attributes.mtime?.into() }),
        FileType::Symlink => None,
        FileType::Other => Some(Entry::Other),
    }
}

impl Sftp {
    fn path(&self, location: &Location) -> String {
        Address::path_of(location, &self.home)
    }
}

impl Session for Sftp {
    fn stat(&mut self, location: &Location) -> Result<Option<Entry>> {
        let found = wait(async {
            match self.session.metadata(self.path(location)).await {
                Err(Error::Status(status)) if status.status_code == StatusCode::NoSuchFile => Ok(None),
                found => found.map(Some),
            }
        })?;
        let incomplete = || RunError::new("the server does not tell a file's kind, size and time");
        found.map(|attributes| entry_of(&attributes).ok_or_else(incomplete)).transpose()
    }

    fn list(&mut self, folder: &Location) -> Result<Vec<(String, Option<Entry>)>> {
        let entries = wait(self.session.read_dir(self.path(folder)))?;
        Ok(entries.map(|entry| (entry.file_name().to_string(), entry_of(&entry.metadata()))).collect())
    }

    fn start_reading(&mut self, location: &Location, from: u64) -> Result<Box<dyn Reading>> {
        wait(async {
            let mut file = self.session.open(self.path(location)).await?;
            file.seek(SeekFrom::Start(from)).await?;
            Ok(Box::new(OpenFile { file, timeout: self.timeout }) as _)
        })
    }

    fn write(&mut self, location: &Location, mut content: &File) -> Result<()> {
        let mut file = wait(self.session.create(self.path(location)))?;
        let mut buffer = vec![0; 1 << 20];
        let written = runtime::shared()?.block_on(async {
            while let count @ 1.. = content.read(&mut buffer)? {
                file.write_all(&buffer[..count]).await?;
            }
            // This syncs the file, on a server that can.
            file.flush().await?;
            file.close().await
        });
        // The error does not say whether the server has refused, as for a full disk. If so, it still answers.
        written.map_err(|error| match self.stat(location) {
            Ok(_) if error.kind() != io::ErrorKind::TimedOut => RunError::new(error.to_string()),
            _ => RunError::transient(error.to_string()),
        })
    }

    fn rename(&mut self, from: &Location, to: &Location) -> Result<()> {
        wait(async {
            match self.session.posix_rename(self.path(from), self.path(to)).await? {
                true => Ok(()),
                false => self.session.rename(self.path(from), self.path(to)).await,
            }
        })
    }

    fn remove_file(&mut self, location: &Location) -> Result<()> {
        wait(self.session.remove_file(self.path(location)))
    }

    fn make_folder(&mut self, folder: &Location) -> Result<()> {
        wait(self.session.create_dir(self.path(folder)))
    }

    fn remove_folder(&mut self, folder: &Location) -> Result<()> {
        wait(self.session.remove_dir(self.path(folder)))
    }
}

struct OpenFile {
    file: fs::File,
    timeout: Duration,
}

impl Read for OpenFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = runtime::within(self.timeout, self.file.read(buffer)).map_err(io::Error::other)?;
        read.unwrap_or_else(|| Err(io::Error::other(format!("no data for {:?}", self.timeout))))
    }
}

impl Reading for OpenFile {
    fn finish(self: Box<Self>) -> Result<()> {
        wait(async { Ok(self.file.close().await?) })
    }
}
