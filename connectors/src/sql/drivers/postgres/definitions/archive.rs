//! Reads the table of contents of `pg_dump`'s custom format. Unlike a script, it keeps each object's statements apart,
//! with its section and the objects that it needs.

use std::ops::RangeInclusive;

/// The minor versions of the format that PostgreSQL 12 to 18 write.
const VERSIONS: RangeInclusive<u8> = 14..=16;
const POST_DATA: i64 = 4;

pub(super) struct Entry {
    pub id: i64,
    /// The ids of the object's catalogue and of its row there. Both are `0` for a statement that makes no object.
    pub address: [String; 2],
    pub name: String,
    /// Such as `TABLE` or `FK CONSTRAINT`.
    pub kind: String,
    pub is_post_data: bool,
    pub create: String,
    pub drop: String,
    pub schema: String,
    pub access_method: String,
    pub needs: Vec<i64>,
}

struct Reader<'a> {
    rest: &'a [u8],
    integer_bytes: usize,
}

impl Reader<'_> {
    fn bytes(&mut self, count: usize) -> Option<&[u8]> {
        self.rest.split_off(..count)
    }

    /// A byte for the sign, and then the magnitude with its lowest byte first.
    fn integer(&mut self) -> Option<i64> {
        let (sign, digits) = self.bytes(1 + self.integer_bytes)?.split_first()?;
        let magnitude = digits.iter().rev().fold(0, |sum, byte| sum << 8 | i64::from(*byte));
        Some(if *sign == 0 { magnitude } else { -magnitude })
    }

    /// A null, whose length is negative, is read as empty.
    fn text(&mut self) -> Option<String> {
        let length = self.integer()?.max(0) as usize;
        String::from_utf8(self.bytes(length)?.to_vec()).ok()
    }

    fn entry(&mut self, version: u8, offset_bytes: usize) -> Option<Entry> {
        let (id, _has_data) = (self.integer()?, self.integer()?);
        let (address, name, kind) = ([self.text()?, self.text()?], self.text()?, self.text()?);
        let is_post_data = self.integer()? == POST_DATA;
        let (create, drop, _copy, schema) = (self.text()?, self.text()?, self.text()?, self.text()?);
        let (_tablespace, access_method) = (self.text()?, self.text()?);
        if version >= 16 {
            let _relation_kind = self.integer()?;
        }
        let (_owner, _with_oids) = (self.text()?, self.text()?);
        let mut needs = Vec::new();
        while let Ok(need) = self.text()?.parse() {
            needs.push(need);
        }
        self.bytes(1 + offset_bytes)?;
        Some(Entry { id, address, name, kind, is_post_data, create, drop, schema, access_method, needs })
    }
}

/// The entries in the order in which they are to be made. `None` if the archive has a format that we do not know.
pub(super) fn entries(archive: &[u8]) -> Option<Vec<Entry>> {
    let [1, version, _revision, integer_bytes @ 4, offset_bytes, _format, rest @ ..] =
        archive.strip_prefix(b"PGDMP")?
    else {
        return None;
    };
    VERSIONS.contains(version).then_some(())?;
    let mut reader = Reader { rest, integer_bytes: usize::from(*integer_bytes) };
    let compression_bytes = if *version >= 15 { 1 } else { 1 + reader.integer_bytes };
    let time_bytes = 7 * (1 + reader.integer_bytes);
    reader.bytes(compression_bytes + time_bytes)?;
    let (_database, _server_version, _dump_version) = (reader.text(), reader.text()?, reader.text()?);
    (0..reader.integer()?).map(|_| reader.entry(*version, usize::from(*offset_bytes))).collect()
}
