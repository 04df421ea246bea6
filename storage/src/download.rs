//! Reads a remote file as a stream, and after a break asks for the rest of the same version.

use std::{
    error::Error,
    io::{self, Read},
    time::Duration,
};

use bytes::Bytes;
use pipeline_api::{ErrorKind, FileInfo, Network, Result, RunError};

use crate::runtime::{self, root_cause};

/// Gives the next bytes of one request's answer, or `None` at its end. It is not called again after an error.
pub(crate) type Transfer = Box<dyn FnMut() -> Result<Option<Bytes>> + Send>;

/// `start` makes one attempt to get the listed version from a byte on, and fails if the file has another by now.
pub(crate) fn resuming(
    network: &Network,
    file: &FileInfo,
    start: impl FnMut(&FileInfo, u64) -> Result<Transfer> + Send + 'static,
) -> Box<dyn Read + Send> {
    let (network, file) = (network.clone(), file.clone());
    Box::new(Download { network, file, start, transfer: None, received: 0, unread: Bytes::new() })
}

/// Waits for the next bytes of an HTTP body.
pub(crate) fn next_within<E: Error + 'static>(
    limit: Duration,
    next: impl Future<Output = Result<Option<Bytes>, E>>,
) -> Result<Option<Bytes>> {
    runtime::within(limit, next)?
        .ok_or_else(|| RunError::transient(format!("no data for {limit:?}")))?
        .map_err(|error| RunError::transient(root_cause(&error)))
}

struct Download<S> {
    network: Network,
    file: FileInfo,
    start: S,
    transfer: Option<Transfer>,
    received: u64,
    unread: Bytes,
}

impl<S: FnMut(&FileInfo, u64) -> Result<Transfer>> Download<S> {
    /// Makes one attempt at the next bytes. After an error `transfer` is unset, so that the next attempt asks again.
    fn receive(&mut self) -> Result<Bytes> {
        let (FileInfo { location, size, .. }, received) = (&self.file, self.received);
        let mut transfer = self.transfer.take().map_or_else(|| (self.start)(&self.file, received), Ok)?;
        let cause = match transfer() {
            Ok(Some(bytes)) if received + bytes.len() as u64 > *size => {
                return Err(self.file.changed_while_read());
            }
            Ok(Some(bytes)) => {
                self.received += bytes.len() as u64;
                self.transfer = Some(transfer);
                return Ok(bytes);
            }
            Ok(None) => "it ended early".to_owned(),
            Err(error) if error.kind == ErrorKind::Transient => error.message,
            Err(error) => return Err(error),
        };
        Err(RunError::transient(format!("could not read {location} past byte {received} of {size}: {cause}")))
    }
}

impl<S: FnMut(&FileInfo, u64) -> Result<Transfer>> Read for Download<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() && self.received < self.file.size {
            self.unread = self.network.clone().retry(|| self.receive()).map_err(io::Error::other)?;
        }
        let bytes = self.unread.split_to(self.unread.len().min(buffer.len()));
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }
}
