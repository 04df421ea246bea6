//! Reads a stream on a thread of its own, so that a pause of its writer can be noticed.

use std::{
    io::{self, Cursor, Read},
    sync::mpsc::{Receiver, RecvTimeoutError, sync_channel},
    time::{Duration, Instant},
};

use super::SAMPLE_BYTES;

/// How long a caller waits in all before it is told of a pause, so that a trickle counts as one too.
const PATIENCE: Duration = Duration::from_secs(1);

/// A read fails with [`io::ErrorKind::WouldBlock`] at a pause, and may then be tried again.
pub(super) struct Pipe {
    blocks: Receiver<io::Result<Vec<u8>>>,
    current: Cursor<Vec<u8>>,
    /// The time spent waiting since the last pause, or since the stream last kept up for a block.
    waited: Duration,
}

impl Pipe {
    pub(super) fn open(mut stream: Box<dyn Read + Send>) -> io::Result<Self> {
        let (sender, blocks) = sync_channel(4);
        let mut block = vec![0; SAMPLE_BYTES];
        std::thread::Builder::new().spawn(move || {
            loop {
                let read = match stream.read(&mut block) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    Ok(0) => return,
                    read => read.map(|length| block[..length].to_vec()),
                };
                let has_failed = read.is_err();
                if sender.send(read).is_err() || has_failed {
                    return;
                }
            }
        })?;
        Ok(Self { blocks, current: Cursor::default(), waited: Duration::ZERO })
    }
}

impl Read for Pipe {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.current.position() == self.current.get_ref().len() as u64 {
            let start = Instant::now();
            let block = match self.blocks.recv_timeout(PATIENCE.saturating_sub(self.waited)) {
                Ok(block) => block?,
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
                Err(RecvTimeoutError::Timeout) => {
                    self.waited = Duration::ZERO;
                    return Err(io::ErrorKind::WouldBlock.into());
                }
            };
            self.waited =
                if block.len() == SAMPLE_BYTES { Duration::ZERO } else { self.waited + start.elapsed() };
            self.current = Cursor::new(block);
        }
        self.current.read(out)
    }
}
