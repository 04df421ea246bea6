//! Finds how deep a file's schema is nested. The `parquet` crate reads a schema by recursion with no limit, so the
//! footer is walked here first. It is in Thrift's compact encoding, and only the counts of children are decoded.

use parquet::{errors::Result, file::reader::ChunkReader};

/// The ids of the field `schema` of the footer, and of the field `num_children` of each of its elements.
const SCHEMA: i64 = 2;
const CHILDREN: i64 = 5;
/// The footer's own structures are nested only a few deep.
const MAX_SKIP_DEPTH: u8 = 16;

/// `None` if the footer is damaged, which its reader then describes.
pub(super) fn schema_depth(file: &impl ChunkReader) -> Result<Option<usize>> {
    let Some(end) = file.len().checked_sub(8) else { return Ok(None) };
    let tail = file.get_bytes(end, 8)?;
    let length = u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]);
    let Some(start) = end.checked_sub(length.into()).filter(|_| tail.ends_with(b"PAR1")) else {
        return Ok(None);
    };
    Ok(Thrift(&file.get_bytes(start, length as usize)?).schema_depth())
}

struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    fn unsigned(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// Moves `id` to the next field of a structure, and returns that field's type, which is 0 at the end.
    fn field(&mut self, id: &mut i64) -> Option<u8> {
        let header = self.byte()?;
        *id = match header >> 4 {
            0 if header == 0 => 0,
            0 => self.signed()?,
            step => id.checked_add(step.into())?,
        };
        Some(header & 15)
    }

    /// A list's length, and the type of its items.
    fn list(&mut self) -> Option<(u64, u8)> {
        let header = self.byte()?;
        Some((if header >> 4 == 15 { self.unsigned()? } else { (header >> 4).into() }, header & 15))
    }

    fn skip(&mut self, kind: u8, depth: u8) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        let bytes = match kind {
            1 | 2 => 0,
            3 => 1,
            4..=6 => return self.unsigned().map(drop),
            7 => 8,
            8 => self.unsigned()?.try_into().ok()?,
            9 | 10 => {
                // A flag takes a byte in a list, and none as a field.
                let (length, item) = self.list()?;
                return (0..length).try_for_each(|_| self.skip(item.max(3), depth));
            }
            12 => {
                while let kind @ 1.. = self.field(&mut 0)? {
                    self.skip(kind, depth)?;
                }
                0
            }
            _ => return None,
        };
        self.0.split_off(..bytes).map(drop)
    }

    fn schema_depth(&mut self) -> Option<usize> {
        let mut id = 0;
        while let kind = self.field(&mut id)?
            && id != SCHEMA
        {
            self.skip(kind, MAX_SKIP_DEPTH)?;
        }
        // The elements come depth first. `open` has, for each group above the next one, how many children are to come.
        let (mut open, mut deepest) = (Vec::<i64>::new(), 0);
        for _ in 0..self.list()?.0 {
            while open.pop_if(|left| *left <= 0).is_some() {}
            open.last_mut().into_iter().for_each(|left| *left -= 1);
            deepest = deepest.max(open.len());
            let mut id = 0;
            while let kind @ 1.. = self.field(&mut id)? {
                if id == CHILDREN { open.push(self.signed()?) } else { self.skip(kind, MAX_SKIP_DEPTH)? }
            }
        }
        Some(deepest)
    }
}
