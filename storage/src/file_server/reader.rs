//! Reads a file in pieces, and passes a piece on only once the server has confirmed that the file is unchanged.

use std::io::Read;

use bytes::Bytes;
use pipeline_api::{ErrorKind, FileInfo, Result, RunError};

use super::{
    FileServer, failed,
    session::{self, Reading, Session},
    version_of,
};
use crate::download::Transfer;

const PIECE_BYTES: u64 = 4 << 20;

struct Reader {
    server: FileServer,
    file: FileInfo,
    offset: u64,
    /// `None` once the transfer has ended.
    open: Option<(Box<dyn Reading>, Box<dyn Session>)>,
}

pub(super) fn start(server: &FileServer, file: &FileInfo, offset: u64) -> Result<Transfer> {
    let what = format!("read {}", file.location);
    let mut session = server.session().map_err(failed(&what))?;
    let reading = session.start_reading(&file.location, offset).map_err(failed(&what))?;
    let mut reader =
        Reader { server: server.clone(), file: file.clone(), offset, open: Some((reading, session)) };
    Ok(Box::new(move || reader.next()))
}

impl Reader {
    fn next(&mut self) -> Result<Option<Bytes>> {
        let Some((mut reading, session)) = self.open.take() else { return Ok(None) };
        let left = self.file.size - self.offset;
        // The last piece asks for a byte more, to meet the end of the transfer.
        let wanted = if left > PIECE_BYTES { PIECE_BYTES } else { left + 1 };
        let mut piece = Vec::with_capacity(wanted as usize);
        match (&mut reading).take(wanted).read_to_end(&mut piece) {
            Ok(count) if count as u64 == wanted => self.open = Some((reading, session)),
            Ok(_) => match reading.finish() {
                Ok(()) => session::give_back(&self.server.address.root, session),
                Err(error) if piece.is_empty() && error.kind == ErrorKind::Transient => return Err(error),
                Err(_) => {}
            },
            Err(error) if piece.is_empty() => return Err(RunError::transient(error.to_string())),
            // What came before the break is kept, and the next attempt goes on from there.
            Err(_) => {}
        }
        if version_of(self.server.stat(&self.file.location)?).as_ref() != Some(&self.file.version) {
            return Err(self
                .file
                .changed_while_read()
                .advise("run again when it is complete; if uploads pause for long, raise `settle`"));
        }
        self.offset += piece.len() as u64;
        Ok((!piece.is_empty()).then(|| piece.into()))
    }
}
