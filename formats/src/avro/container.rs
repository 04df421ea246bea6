//! The framing of a container file: a header, and then compressed blocks of records.

use std::io::{self, Read, Write};

use pipeline_api::{Result, RunError, format::Compression};
use twox_hash::XxHash3_64;

use super::{
    decode::{CUT_SHORT, Damage, take, take_block, take_bytes, take_count},
    encode::{put_bytes, put_long},
    schema::Schema,
};
use crate::text::{SAMPLE_BYTES, TextBuffer};

const MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: usize = 16;
const MAX_BLOCK_BYTES: usize = 256 << 20;
const TOO_LARGE: &str = "a block has more than 256 MiB, the most that is read";
/// Records of nothing but nulls take no bytes.
const MAX_EMPTY_RECORDS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    const ALL: [(Self, &str); 4] = [
        (Self::Null, "null"),
        (Self::Deflate, "deflate"),
        (Self::Snappy, "snappy"),
        (Self::Zstandard, "zstandard"),
    ];

    /// The default is the one codec that every reader must have.
    pub(super) fn of(compression: Option<Compression>) -> Self {
        match compression {
            Some(Compression::None) => Self::Null,
            None | Some(Compression::Gzip) => Self::Deflate,
            Some(Compression::Zstd) => Self::Zstandard,
        }
    }

    fn decompress(self, bytes: &[u8]) -> Result<Vec<u8>, Damage> {
        let mut stream: Box<dyn Read> = match self {
            Self::Null => return Ok(bytes.to_vec()),
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(bytes)),
            Self::Zstandard => Box::new(zstd::Decoder::with_buffer(bytes).map_err(|_| CUT_SHORT)?),
            Self::Snappy => {
                let (bytes, checksum) = bytes.split_last_chunk().ok_or(CUT_SHORT)?;
                if snap::raw::decompress_len(bytes).is_ok_and(|length| length > MAX_BLOCK_BYTES) {
                    return Err(TOO_LARGE);
                }
                let plain = snap::raw::Decoder::new().decompress_vec(bytes).ok();
                return plain
                    .filter(|plain| crc32fast::hash(plain).to_be_bytes() == *checksum)
                    .ok_or(CUT_SHORT);
            }
        };
        let mut plain = Vec::new();
        stream.by_ref().take(MAX_BLOCK_BYTES as u64 + 1).read_to_end(&mut plain).map_err(|_| CUT_SHORT)?;
        if plain.len() > MAX_BLOCK_BYTES { Err(TOO_LARGE) } else { Ok(plain) }
    }
}

pub(super) fn unreadable(buffer: &TextBuffer, cause: impl std::fmt::Display) -> RunError {
    RunError::new(format!("cannot read {} as Avro: {cause}", buffer.source.name))
        .advise("check that the file is whole, then run again")
}

pub(super) struct Container {
    codec: Codec,
    marker: Vec<u8>,
}

impl Container {
    /// Returns the schema, the codec's name and the marker.
    fn parse_header<'a>(bytes: &mut &'a [u8]) -> Result<[&'a [u8]; 3], Damage> {
        take(bytes, MAGIC.len())?;
        let (mut schema, mut codec) = (&b""[..], &b"null"[..]);
        while let count @ 1.. = take_block(bytes)? {
            for _ in 0..count {
                match (take_bytes(bytes)?, take_bytes(bytes)?) {
                    (b"avro.schema", value) => schema = value,
                    (b"avro.codec", value) => codec = value,
                    _ => {}
                }
            }
        }
        Ok([schema, codec, take(bytes, MARKER_BYTES)?])
    }

    pub(super) fn read_header(buffer: &mut TextBuffer) -> Result<(Self, Schema)> {
        buffer.fill(SAMPLE_BYTES)?;
        if !buffer.text().starts_with(MAGIC) {
            return Err(unreadable(buffer, "it does not start as a container file does"));
        }
        while Self::parse_header(&mut buffer.text()).is_err() && !buffer.is_last && buffer.grow(0)? {}
        let mut rest = buffer.text();
        let [schema, codec, marker] =
            Self::parse_header(&mut rest).map_err(|cause| unreadable(buffer, cause))?;
        let Some((codec, _)) = Codec::ALL.into_iter().find(|(_, name)| name.as_bytes() == codec) else {
            let error =
                unreadable(buffer, format!("it has the codec `{:.20}`", String::from_utf8_lossy(codec)));
            return Err(error.advise("have it written with deflate, snappy or zstandard"));
        };
        let found = (
            Self { codec, marker: marker.to_vec() },
            Schema::parse_text(schema).map_err(|cause| unreadable(buffer, cause))?,
        );
        buffer.advance(buffer.text().len() - rest.len(), 0);
        Ok(found)
    }

    /// Returns the number of records in the next block, and their bytes.
    pub(super) fn read_block(&self, buffer: &mut TextBuffer) -> Result<Option<(usize, Vec<u8>)>> {
        buffer.fill(SAMPLE_BYTES)?;
        let mut rest = buffer.text();
        if rest.is_empty() {
            return Ok(None);
        }
        let sizes = take_count(&mut rest).and_then(|count| Ok((count, take_count(&mut rest)?)));
        let sizes =
            sizes.and_then(|sizes| if sizes.1 > MAX_BLOCK_BYTES { Err(TOO_LARGE) } else { Ok(sizes) });
        let (count, length) = sizes.map_err(|cause| unreadable(buffer, cause))?;
        let start = buffer.text().len() - rest.len();
        let end = start + length + MARKER_BYTES;
        buffer.fill(end + 1)?;
        let bytes = buffer.text().get(start..end).and_then(|bytes| bytes.strip_suffix(&self.marker[..]));
        let plain = bytes.ok_or(CUT_SHORT).and_then(|bytes| self.codec.decompress(bytes));
        let plain = plain.and_then(|plain| {
            if count > plain.len().max(MAX_EMPTY_RECORDS) { Err(CUT_SHORT) } else { Ok(plain) }
        });
        let plain = plain.map_err(|cause| unreadable(buffer, cause))?;
        buffer.advance(end, 0);
        Ok(Some((count, plain)))
    }

    /// The marker depends on the schema alone, so that the same records give the same file.
    pub(super) fn write_header(schema: &Schema, codec: Codec, out: &mut dyn Write) -> io::Result<Self> {
        let (mut bytes, schema) = (MAGIC.to_vec(), schema.json.to_string());
        let name = Codec::ALL.into_iter().find(|(own, _)| *own == codec).map_or("", |(_, name)| name);
        put_long(2, &mut bytes);
        ["avro.schema", &schema, "avro.codec", name, ""]
            .into_iter()
            .for_each(|text| put_bytes(text.as_bytes(), &mut bytes));
        let marker =
            [1, 2].map(|seed| XxHash3_64::oneshot_with_seed(seed, schema.as_bytes()).to_le_bytes()).concat();
        out.write_all(&[bytes, marker.clone()].concat())?;
        Ok(Self { codec, marker })
    }

    pub(super) fn write_block(&self, count: usize, plain: &[u8], out: &mut dyn Write) -> io::Result<()> {
        let mut compressed = Vec::new();
        match self.codec {
            Codec::Deflate => {
                _ = flate2::bufread::DeflateEncoder::new(plain, flate2::Compression::new(2))
                    .read_to_end(&mut compressed)?
            }
            Codec::Zstandard => compressed = zstd::bulk::compress(plain, 0)?,
            Codec::Null | Codec::Snappy => compressed.extend_from_slice(plain),
        }
        let mut bytes = Vec::new();
        put_long(count as i64, &mut bytes);
        put_bytes(&compressed, &mut bytes);
        out.write_all(&bytes)?;
        out.write_all(&self.marker)
    }
}
