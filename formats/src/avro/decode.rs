//! Decodes Avro's binary encoding.

use jiff::{SignedDuration, civil::DateTime};
use pipeline_data::{Decimal, Fault, Value, Zoned, epoch};

use super::schema::{Logical, ROOT, Schema, Shape};

const MAX_DEPTH: usize = 127;
/// Nulls take no bytes, so a few bytes could otherwise stand for any number of values.
const MAX_RECORD_BYTES: usize = 256 << 20;

pub(super) const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Why the bytes that follow cannot be made sense of.
pub(super) type Damage = &'static str;
pub(super) const CUT_SHORT: Damage = "it is cut short, or damaged";

pub(super) fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Result<&'a [u8], Damage> {
    bytes.split_off(..count).ok_or(CUT_SHORT)
}

fn take_array<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N], Damage> {
    take(bytes, N)?.try_into().map_err(|_| CUT_SHORT)
}

#[inline]
pub(super) fn take_long(bytes: &mut &[u8]) -> Result<i64, Damage> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.split_off_first().ok_or(CUT_SHORT)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    Err(CUT_SHORT)
}

pub(super) fn take_count(bytes: &mut &[u8]) -> Result<usize, Damage> {
    take_long(bytes)?.try_into().map_err(|_| CUT_SHORT)
}

pub(super) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Damage> {
    let length = take_count(bytes)?;
    take(bytes, length)
}

/// The number of items in the next block of an array or a map. Zero ends it.
pub(super) fn take_block(bytes: &mut &[u8]) -> Result<u64, Damage> {
    let count = take_long(bytes)?;
    if count < 0 {
        take_long(bytes)?;
    }
    Ok(count.unsigned_abs())
}

fn from_count(logical: Logical, count: i64) -> Option<Value<'static>> {
    let moment = |unit: i64| {
        EPOCH
            .checked_add(SignedDuration::try_from_nanos_i128(i128::from(count) * i128::from(unit))?)
            .ok()
            .filter(|moment| moment.year() >= 1)
    };
    match logical {
        Logical::Date => epoch::from_days(count.try_into().ok()?).map(Value::Date),
        Logical::Time(unit) => moment(unit)
            .filter(|moment| moment.date() == EPOCH.date())
            .map(|moment| Value::Time(moment.time())),
        Logical::Instant(unit) => moment(unit).map(|utc| Value::Zoned(Zoned::from_utc(utc))),
        Logical::LocalTimestamp(unit) => moment(unit).map(Value::DateTime),
        _ => None,
    }
}

fn from_bytes(logical: Logical, bytes: &[u8]) -> Option<Value<'static>> {
    match logical {
        Logical::Decimal { precision, scale } => {
            let sign = -i128::from(bytes.first().is_some_and(|first| *first >= 0x80));
            let units =
                bytes.iter().try_fold(sign, |sum, byte| sum.checked_mul(256)?.checked_add((*byte).into()))?;
            let number = Decimal::new(units, scale.try_into().ok()?)?;
            number.fits(precision.min(Decimal::MAX_DIGITS.into()) as u8).then_some(Value::Decimal(number))
        }
        Logical::Uuid => Some(uuid::Uuid::from_slice(bytes).ok()?.to_string().into()),
        _ => {
            let [months, days, millis] =
                <[[u8; 4]; 3]>::try_from(bytes.as_chunks().0).ok()?.map(u32::from_le_bytes);
            Some(format!("P{months}M{days}DT{}S", Decimal::new(millis.into(), 3)?.trimmed()).into())
        }
    }
}

/// Decodes records, one after another.
pub(super) struct Cursor<'a> {
    schema: &'a Schema,
    pub bytes: &'a [u8],
    /// Roughly the memory that the last record takes.
    pub size: usize,
    /// The first value of the record that could not be converted.
    fault: Option<Fault>,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(schema: &'a Schema, bytes: &'a [u8]) -> Self {
        Self { schema, bytes, size: 0, fault: None }
    }

    /// Puts the values of the next record's fields into `row`. A fault makes it a bad record.
    pub(super) fn record(&mut self, row: &mut Vec<Value<'a>>) -> Result<Option<Fault>, Damage> {
        row.clear();
        self.size = 0;
        let mut first = None;
        let Some(fields) = self.schema.fields() else {
            row.push(self.value(ROOT, 0)?);
            return Ok(self.fault.take());
        };
        for field in fields {
            row.push(self.value(field.node, 1)?);
            if let Some(fault) = self.fault.take() {
                first.get_or_insert(Fault::conversion(format!("`{}`: {}", field.name, fault.cause())));
            }
        }
        Ok(first)
    }

    fn or_fault(&mut self, value: Option<Value<'a>>, cause: &str) -> Value<'a> {
        value.unwrap_or_else(|| {
            self.fault.get_or_insert_with(|| Fault::conversion(cause));
            Value::Null
        })
    }

    fn text(&mut self) -> Result<Value<'a>, Damage> {
        let text = simdutf8::basic::from_utf8(take_bytes(&mut self.bytes)?).ok();
        Ok(self.or_fault(text.map(Value::from), "the text is not UTF-8"))
    }

    fn items<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T, Damage>) -> Result<Vec<T>, Damage> {
        let mut items = Vec::new();
        while let count @ 1.. = take_block(&mut self.bytes)? {
            for _ in 0..count {
                items.push(item(self)?);
            }
        }
        Ok(items)
    }

    fn value(&mut self, node: usize, depth: usize) -> Result<Value<'a>, Damage> {
        self.size += size_of::<Value<'_>>();
        if depth > MAX_DEPTH || self.size > MAX_RECORD_BYTES {
            return Err("a record is nested more than 127 deep, or takes more than 256 MiB");
        }
        let schema = self.schema;
        let (node, bytes) = (&schema.nodes[node], &mut self.bytes);
        Ok(match (&node.shape, node.logical) {
            (Shape::Null, _) => Value::Null,
            (Shape::Boolean, _) => {
                (*[false, true].get(usize::from(take(bytes, 1)?[0])).ok_or(CUT_SHORT)?).into()
            }
            (Shape::Int | Shape::Long, Some(logical)) => {
                let value = from_count(logical, take_long(bytes)?);
                self.or_fault(value, "the date or the time is out of range")
            }
            (Shape::Int, _) => Value::Integer(take_long(bytes)?.try_into().map_err(|_| CUT_SHORT)?),
            (Shape::Long, _) => Value::Long(take_long(bytes)?),
            // Converted by way of text, so that 0.1 stays 0.1.
            (Shape::Float, _) => {
                f32::from_le_bytes(take_array(bytes)?).to_string().parse::<f64>().ok().into()
            }
            (Shape::Double, _) => f64::from_le_bytes(take_array(bytes)?).into(),
            (Shape::String, _) => self.text()?,
            (Shape::Bytes | Shape::Fixed(_), logical) => {
                let own =
                    if let Shape::Fixed(size) = node.shape { take(bytes, size)? } else { take_bytes(bytes)? };
                let value =
                    logical.map_or(Some(Value::Bytes(own.into())), |logical| from_bytes(logical, own));
                self.or_fault(value, "the decimal has more digits than its precision, or than 38")
            }
            (Shape::Enum { symbols, .. }, _) => {
                let symbol = symbols.get(take_count(bytes)?).ok_or(CUT_SHORT)?;
                self.size += symbol.len();
                symbol.as_str().into()
            }
            (Shape::Union(branches), _) => {
                let branch = *branches.get(take_count(bytes)?).ok_or(CUT_SHORT)?;
                self.value(branch, depth)?
            }
            (Shape::Array(item), _) => Value::List(self.items(|own| own.value(*item, depth + 1))?),
            (Shape::Map(item), _) => Value::Map(
                self.items(|own| Ok((own.text()?.into_text().into_owned(), own.value(*item, depth + 1)?)))?,
            ),
            (Shape::Record(fields), _) => {
                self.size += fields.iter().map(|field| field.name.len()).sum::<usize>();
                let entries = fields
                    .iter()
                    .map(|field| Ok::<_, Damage>((field.name.clone(), self.value(field.node, depth + 1)?)));
                Value::Map(entries.collect::<Result<_, _>>()?)
            }
        })
    }
}
