//! An input's bytes as UTF-8: decompressed, transcoded, and without a byte-order mark.

use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::compression::decompress;

type Bytes = Box<dyn Read + Send>;

pub(super) struct Utf8Stream {
    /// UTF-8 is passed through unchecked, so that a bad byte can be reported instead of replaced.
    pub bytes: Bytes,
    /// The input was in another encoding, so U+FFFD stands for bytes which that encoding lacks.
    pub is_transcoded: bool,
}

/// Finds the encoding that a text declares in its first bytes.
pub(crate) type Declaration = fn(&[u8]) -> Option<&'static Encoding>;

const DECLARATION_BYTES: u64 = 256;

/// Returns the first bytes, and a stream that still starts with them.
fn peek(mut bytes: Bytes, count: u64) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    bytes.by_ref().take(count).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

pub(super) fn decompressed(bytes: Bytes) -> io::Result<Bytes> {
    let (magic, bytes) = peek(bytes, 4)?;
    decompress(&magic, bytes)
}

/// A byte-order mark overrides `encoding`, which overrides a declaration.
pub(super) fn to_utf8(
    bytes: Bytes,
    encoding: Option<&str>,
    declaration: Option<Declaration>,
) -> io::Result<Utf8Stream> {
    let (start, bytes) = peek(decompressed(bytes)?, declaration.map_or(4, |_| DECLARATION_BYTES))?;
    let encoding =
        encoding.and_then(|name| Encoding::for_label(name.as_bytes())).or_else(|| declaration?(&start));
    let encoding =
        Encoding::for_bom(&start).map(|(marked, _)| marked).or(encoding).filter(|found| *found != UTF_8);
    let bytes =
        DecodeReaderBytesBuilder::new().encoding(encoding).utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(Utf8Stream { bytes: Box::new(bytes), is_transcoded: encoding.is_some() })
}
