//! The compression of a whole input or output, whatever its format.

use std::io::{self, BufWriter, Read, Write};

use pipeline_api::format::Compression;

/// What a compression adds to a file's name.
pub(crate) fn suffix(compression: Compression) -> &'static str {
    match compression {
        Compression::None => "",
        Compression::Gzip => ".gz",
        Compression::Zstd => ".zst",
    }
}

/// The compression that a file's name implies.
pub fn compression_of(name: &str) -> Option<Compression> {
    let name = name.to_ascii_lowercase();
    [Compression::Gzip, Compression::Zstd].into_iter().find(|known| name.ends_with(suffix(*known)))
}

/// Decompresses `bytes` if their first four, `magic`, are those of a known compression.
pub(crate) fn decompress(magic: &[u8], bytes: Box<dyn Read + Send>) -> io::Result<Box<dyn Read + Send>> {
    Ok(match magic {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        [0x28, 0xb5, 0x2f, 0xfd] => Box::new(zstd::Decoder::new(bytes)?),
        _ => bytes,
    })
}

/// Compresses into `out` all that `write` writes.
pub(crate) fn compress(
    compression: Compression,
    out: impl Write + Send,
    write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> io::Result<()> {
    match compression {
        Compression::None => buffered(out, write).map(drop),
        Compression::Gzip => {
            buffered(flate2::write::GzEncoder::new(out, Default::default()), write)?.finish().map(drop)
        }
        Compression::Zstd => buffered(zstd::Encoder::new(out, 0)?, write)?.finish().map(drop),
    }
}

fn buffered<W: Write + Send>(
    out: W,
    write: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<()>,
) -> io::Result<W> {
    let mut out = BufWriter::new(out);
    write(&mut out)?;
    out.into_inner().map_err(io::IntoInnerError::into_error)
}
