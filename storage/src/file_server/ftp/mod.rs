//! FTP, in the clear or over TLS.

mod login;

use std::{
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    sync::Arc,
};

use jiff::{civil::DateTime, tz::Offset};
use pipeline_api::{ErrorKind, Location, Network, Result, RunError, Storage};
use suppaftp::{DataStream, FtpError, FtpResult, RustlsFtpStream, TlsStream, TransferStream};

use super::{
    FileServer,
    address::Address,
    session::{Entry, Reading, Session},
};

pub(crate) fn open(path: &str, network: &Network) -> Result<Arc<dyn Storage>, String> {
    let address = Arc::new(Address::parse(path, "PIPELINE_FTP_PASSWORD", network)?);
    Ok(Arc::new(FileServer { address, connect }))
}

struct Ftp {
    stream: RustlsFtpStream,
    home: String,
    /// The server lists in the standard form of RFC 3659. Any other is asked about each file, since its listing has no
    /// fixed form and gives no seconds.
    has_facts: bool,
}

fn connect(address: &Address) -> Result<Box<dyn Session>> {
    let mut stream = login::log_in(address)?;
    let features = unless_refused(stream.feat())?.unwrap_or_default();
    let has = |feature: &str| features.keys().any(|name| name.eq_ignore_ascii_case(feature));
    if has("UTF8") {
        unless_refused(stream.opts("UTF8", Some("ON")))?;
    }
    let home = stream.pwd().map_err(explain)?;
    Ok(Box::new(Ftp { stream, home, has_facts: has("MLST") }))
}

/// A reply that starts with 5 is final. One that starts with 4 asks to try again.
fn explain(error: FtpError) -> RunError {
    match error {
        FtpError::UnexpectedResponse(reply) => {
            let words = String::from_utf8_lossy(&reply.body).trim().to_owned();
            if words.starts_with('4') { RunError::transient(words) } else { RunError::new(words) }
        }
        FtpError::ConnectionError(error) => match error.kind() {
            io::ErrorKind::WouldBlock => RunError::transient("the server did not answer in time"),
            io::ErrorKind::InvalidInput => RunError::new(error.to_string()),
            _ => RunError::transient(error.to_string()),
        },
        FtpError::BadResponse => RunError::transient("the answer is cut off, or is not FTP; SFTP is sftp://"),
        other => RunError::transient(other.to_string()),
    }
}

fn unless_refused<T>(result: FtpResult<T>) -> Result<Option<T>> {
    match result.map_err(explain) {
        Err(error) if error.kind == ErrorKind::Permanent => Ok(None),
        other => other.map(Some),
    }
}

/// Reads a time in UTC such as `20240102030405.678`, to the second.
fn seconds_of(time: &str) -> Option<i64> {
    let time = DateTime::strptime("%Y%m%d%H%M%S", time.get(..14)?).ok()?;
    Some(Offset::UTC.to_timestamp(time).ok()?.as_second())
}

/// Reads facts such as `type=file;size=7;modify=20240102030405;`. `None` for a link, and if any is missing.
fn entry_of(facts: &str) -> Option<Entry> {
    let facts = facts.to_ascii_lowercase();
    let fact = |name: &str| facts.split(';').find_map(|fact| fact.strip_prefix(name)?.strip_prefix('='));
    match fact("type")? {
        "dir" | "cdir" | "pdir" => Some(Entry::Folder),
        "file" => {
            Some(Entry::File { size: fact("size")?.parse().ok()?, modified: seconds_of(fact("modify")?)? })
        }
        _ => None,
    }
}

impl Ftp {
    fn path(&self, location: &Location) -> String {
        Address::path_of(location, &self.home)
    }
}

impl Session for Ftp {
    fn stat(&mut self, location: &Location) -> Result<Option<Entry>> {
        let path = self.path(location);
        if self.has_facts
            && let Some(line) = unless_refused(self.stream.mlst(Some(&path)))?
            && let Some(entry) = line.split(' ').next().and_then(entry_of)
        {
            return Ok(Some(entry));
        }
        if unless_refused(self.stream.cwd(&path))?.is_some() {
            return Ok(Some(Entry::Folder));
        }
        let Some(size) = unless_refused(self.stream.size(&path))? else { return Ok(None) };
        let time = self.stream.mdtm(&path).map_err(explain)?.strftime("%Y%m%d%H%M%S").to_string();
        let modified =
            seconds_of(&time).ok_or_else(|| RunError::new("the server gives a time that cannot be"))?;
        Ok(Some(Entry::File { size: size as u64, modified }))
    }

    fn list(&mut self, folder: &Location) -> Result<Vec<(String, Option<Entry>)>> {
        // A folder's name would be taken for a pattern if it were the listing's argument.
        self.stream.cwd(self.path(folder)).map_err(explain)?;
        if self.has_facts {
            let lines = self.stream.mlsd(None).map_err(explain)?;
            let entries = lines.iter().filter_map(|line| line.split_once(' '));
            let is_inside = |(facts, _): &(&str, &str)| !regex::regex!("(?i)type=[cp]dir;").is_match(facts);
            return Ok(entries
                .filter(is_inside)
                .map(|(facts, name)| (name.into(), entry_of(facts)))
                .collect());
        }
        match self.stream.nlst(None).map_err(explain) {
            Err(error) if error.message.to_ascii_lowercase().contains("no files") => Ok(Vec::new()),
            names => Ok(names?
                .iter()
                .map(|name| (Location::parse(name.trim_end_matches('/')).name().into(), None))
                .collect()),
        }
    }

    fn start_reading(&mut self, location: &Location, from: u64) -> Result<Box<dyn Reading>> {
        self.stream.resume_transfer(from as usize).map_err(explain)?;
        Ok(Box::new(Download(self.stream.retr_as_stream(self.path(location)).map_err(explain)?)))
    }

    fn write(&mut self, location: &Location, content: &File) -> Result<()> {
        let mut transfer = self.stream.put_with_stream(self.path(location)).map_err(explain)?;
        let sent = io::copy(&mut io::BufReader::with_capacity(1 << 20, content), &mut transfer)
            .and_then(|_| transfer.flush());
        // Under TLS 1.3 the next transfer needs the ticket that the server sends on this one, so this is read to its end.
        if let (Ok(()), DataStream::Ssl(tls)) = (&sent, transfer.get_mut()) {
            let tls = tls.mut_ref();
            tls.conn.send_close_notify();
            _ = tls
                .flush()
                .and_then(|()| tls.sock.shutdown(Shutdown::Write))
                .and_then(|()| io::copy(tls, &mut io::sink()));
        }
        // The server's reply says better why a transfer has failed.
        transfer.finish().and(sent.map_err(FtpError::ConnectionError)).map_err(explain)
    }

    fn rename(&mut self, from: &Location, to: &Location) -> Result<()> {
        self.stream.rename(self.path(from), self.path(to)).map_err(explain)
    }

    fn remove_file(&mut self, location: &Location) -> Result<()> {
        self.stream.rm(self.path(location)).map_err(explain)
    }

    fn make_folder(&mut self, folder: &Location) -> Result<()> {
        self.stream.mkdir(self.path(folder)).map_err(explain)
    }

    fn remove_folder(&mut self, folder: &Location) -> Result<()> {
        self.stream.rmdir(self.path(folder)).map_err(explain)
    }
}

struct Download<T: TlsStream>(TransferStream<T>);

impl<T: TlsStream> Read for Download<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<T: TlsStream + Send> Reading for Download<T> {
    fn finish(self: Box<Self>) -> Result<()> {
        self.0.finish().map_err(explain)
    }
}
