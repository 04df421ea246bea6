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

/// Returns the first four bytes, and a stream that still starts with them.
fn peek(mut bytes: Bytes) -> io::Result<(Vec<u8>, Bytes)> {
    let mut head = Vec::new();
    bytes.by_ref().take(4).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(bytes))))
}

/// A byte-order mark overrides `encoding`.
pub(super) fn to_utf8(bytes: Bytes, encoding: Option<&str>) -> io::Result<Utf8Stream> {
    let (magic, bytes) = peek(bytes)?;
    let (start, bytes) = peek(decompress(&magic, bytes)?)?;
    let encoding = encoding.and_then(|name| Encoding::for_label(name.as_bytes()));
    let encoding =
        Encoding::for_bom(&start).map(|(marked, _)| marked).or(encoding).filter(|found| *found != UTF_8);
    let bytes =
        DecodeReaderBytesBuilder::new().encoding(encoding).utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(Utf8Stream { bytes: Box::new(bytes), is_transcoded: encoding.is_some() })
}
