//! Fits values to a schema, in Avro's binary encoding. A value that would change is a fault.

use pipeline_data::{Conversion, Decimal, Fault, Type, Value, epoch, same_name};

use super::{
    decode::EPOCH,
    schema::{Field, Logical, Node, Schema, Shape},
};

const MAX_DEPTH: usize = 254;

pub(super) fn put_long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)).cast_unsigned();
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

pub(super) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}

fn fault(cause: impl Into<String>) -> Fault {
    Fault::new("avro", cause)
}

/// The place of the entry that gives a field its value.
pub(super) fn place_of<'a>(field: &Field, names: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    (names.clone().position(|name| name == field.name))
        .or_else(|| names.clone().position(|name| field.aliases.iter().any(|alias| alias == name)))
        .or_else(|| names.clone().position(|name| same_name(name, &field.name)))
}

fn to_count(value: &Value<'_>, logical: Logical) -> Option<i64> {
    let (moment, unit) = match (value, logical) {
        (Value::Date(date), _) => return Some(epoch::to_days(*date).into()),
        (Value::Time(time), Logical::Time(unit)) => (epoch::on_epoch_day(*time), unit),
        (Value::Zoned(moment), Logical::Instant(unit)) => (moment.utc(), unit),
        (Value::DateTime(moment), Logical::LocalTimestamp(unit)) => (*moment, unit),
        _ => return None,
    };
    let (nanos, unit) = (moment.duration_since(EPOCH).as_nanos(), i128::from(unit));
    (nanos % unit == 0).then(|| (nanos / unit).try_into().ok())?
}

/// Two's complement, in `size` bytes or else in as few as will do.
fn decimal_bytes(number: Decimal, scale: u64, size: Option<usize>) -> Option<Vec<u8>> {
    let units = number.rescale(scale.try_into().ok()?, None)?.units();
    let needed = (128 - if units < 0 { !units } else { units }.leading_zeros() as usize) / 8 + 1;
    let mut bytes = vec![
        if units < 0 { 0xff } else { 0 };
        size.unwrap_or(needed).checked_sub(needed).filter(|spare| *spare < 1024)?
    ];
    bytes.extend_from_slice(&units.to_be_bytes()[16 - needed..]);
    Some(bytes)
}

fn duration_bytes(text: &str) -> Option<Vec<u8>> {
    let (_, [months, days, seconds]) = regex::regex!(r"^P(\d+)M(\d+)DT([\d.]+)S$").captures(text)?.extract();
    let millis = u32::try_from(Decimal::parse(seconds)?.rescale(3, None)?.units()).ok()?;
    Some([months.parse().ok()?, days.parse().ok()?, millis].map(u32::to_le_bytes).concat())
}

#[derive(Clone, Copy)]
pub(super) struct Fitter<'a> {
    schema: &'a Schema,
    /// The values have been read under another schema, so Avro's rules of resolution apply: a field that this one lacks
    /// is left out, and a symbol that it lacks becomes the default.
    resolves: bool,
    depth: usize,
}

impl<'a> Fitter<'a> {
    pub(super) fn new(schema: &'a Schema, resolves: bool) -> Self {
        Self { schema, resolves, depth: 0 }
    }

    /// `None` stands for a field that the record lacks.
    pub(super) fn field(
        self,
        field: &Field,
        value: Option<&Value<'_>>,
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let encoded = match (value, &field.default) {
            (Some(value), _) => self.value(field.node, value, out),
            (None, Some(default)) => self.default(field.node, Value::from_json(default.clone()), out),
            (None, None) => self.value(field.node, &Value::Null, out),
        };
        encoded.map_err(|cause| fault(format!("`{}`: {}", field.name, cause.cause())))
    }

    /// A default spells bytes as the characters with their numbers.
    fn default(self, node: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let first = if let Shape::Union(branches) = &self.schema.nodes[node].shape {
            branches.first().copied()
        } else {
            None
        };
        match (&self.schema.nodes[first.unwrap_or(node)].shape, &value) {
            (shape @ (Shape::Bytes | Shape::Fixed(_)), Value::String(text)) => {
                out.extend(first.map(|_| 0));
                Self::bytes(shape, &text.chars().map(|character| character as u8).collect::<Vec<_>>(), out)
            }
            (Shape::Int | Shape::Long, Value::Long(count)) => {
                out.extend(first.map(|_| 0));
                put_long(*count, out);
                Ok(())
            }
            _ => self.value(node, &value, out),
        }
    }

    fn bytes(shape: &Shape, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), Fault> {
        match shape {
            Shape::Fixed(size) if *size != bytes.len() => {
                return Err(fault(format!("it does not have {size} bytes")));
            }
            Shape::Fixed(_) => out.extend_from_slice(bytes),
            _ => put_bytes(bytes, out),
        }
        Ok(())
    }

    fn record(
        self,
        fields: &[Field],
        entries: &[(String, Value<'_>)],
        out: &mut Vec<u8>,
    ) -> Result<(), Fault> {
        let mut is_used = vec![self.resolves; entries.len()];
        for (index, field) in fields.iter().enumerate() {
            let usual = entries.get(index).filter(|(name, _)| *name == field.name).map(|_| index);
            let place = usual.or_else(|| place_of(field, entries.iter().map(|(name, _)| name.as_str())));
            place.into_iter().for_each(|place| is_used[place] = true);
            self.field(field, place.map(|place| &entries[place].1), out)?;
        }
        if is_used.contains(&false) { Err(fault("the map has a key that the schema lacks")) } else { Ok(()) }
    }

    /// Takes a branch of the value's own type if there is one, and otherwise the first to which it converts.
    fn union(self, branches: &[usize], value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let shape = |branch: &usize| &self.schema.nodes[*branch].shape;
        let is_own = |branch: &usize| match (value, shape(branch)) {
            (Value::Null, Shape::Null)
            | (Value::List(_), Shape::Array(_))
            | (Value::Map(_), Shape::Map(_) | Shape::Record(_)) => true,
            _ => self.schema.kind(*branch).is_some_and(|kind| kind.name() == value.kind()),
        };
        let numbered = || branches.iter().enumerate();
        let others =
            numbered().filter(|(_, branch)| !is_own(branch) && !matches!(shape(branch), Shape::Null));
        let mut candidates = numbered().filter(|(_, branch)| is_own(branch)).chain(others).peekable();
        // Any record would fit the first of several, if its other fields could be left out.
        let has_choice = branches
            .iter()
            .filter(|branch| matches!(shape(branch), Shape::Record(_) | Shape::Map(_)))
            .count()
            > 1;
        let fitter = Self { resolves: self.resolves && !has_choice, ..self };
        let (start, mut first_fault) = (out.len(), None);
        for (index, branch) in &mut candidates {
            out.truncate(start);
            put_long(index as i64, out);
            match fitter.value(*branch, value, out) {
                Err(cause) => _ = first_fault.get_or_insert(cause),
                done => return done,
            }
        }
        // Blank text converts to null.
        let null = branches.iter().position(|branch| matches!(shape(branch), Shape::Null));
        let null = null.filter(|_| value.as_str().is_some_and(|text| text.trim().is_empty()));
        out.truncate(start);
        put_long(
            null.ok_or_else(|| first_fault.unwrap_or_else(|| fault("it fits no type of the union")))? as i64,
            out,
        );
        Ok(())
    }

    fn scalar(self, node: usize, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        let Node { shape, logical } = &self.schema.nodes[node];
        let misfit = || fault(format!("this {} does not fit its type in the schema", value.kind()));
        let converted = match (self.schema.kind(node).ok_or_else(misfit)?, value) {
            (Type::String, _) if !(self.resolves && matches!(value, Value::Bytes(_))) => {
                value.borrowed().into_text().into()
            }
            (kind, _) => Conversion::to(kind).value(value.borrowed())?,
        };
        let size = if let Shape::Fixed(size) = shape { Some(*size) } else { None };
        match (converted, shape, *logical) {
            (Value::Decimal(number), _, Some(Logical::Decimal { scale, .. })) => {
                return Self::bytes(shape, &decimal_bytes(number, scale, size).ok_or_else(misfit)?, out);
            }
            (Value::String(text), _, Some(Logical::Uuid)) => {
                out.extend(uuid::Uuid::try_parse(&text).map_err(|_| misfit())?.as_bytes())
            }
            (Value::String(text), _, Some(Logical::Duration)) => {
                out.extend(duration_bytes(&text).ok_or_else(misfit)?)
            }
            (moment, _, Some(logical)) => put_long(to_count(&moment, logical).ok_or_else(misfit)?, out),
            (Value::String(text), Shape::Enum { symbols, default }, _) => {
                let place =
                    symbols.iter().position(|symbol| *symbol == text).or(default.filter(|_| self.resolves));
                put_long(place.ok_or_else(|| fault("it is none of the enum's symbols"))? as i64, out);
            }
            (Value::String(text), ..) => put_bytes(text.as_bytes(), out),
            (Value::Bytes(bytes), ..) => return Self::bytes(shape, &bytes, out),
            (Value::Boolean(flag), ..) => out.push(flag.into()),
            (Value::Integer(number), ..) => put_long(number.into(), out),
            (Value::Long(number), ..) => put_long(number, out),
            (Value::Double(number), Shape::Float, _) => {
                let single = number as f32;
                let is_exact = number.is_nan()
                    || f64::from(single) == number
                    || single.to_string().parse() == Ok(number);
                out.extend(is_exact.then_some(single).ok_or_else(misfit)?.to_le_bytes());
            }
            (Value::Double(number), ..) => out.extend(number.to_le_bytes()),
            _ => return Err(misfit()),
        }
        Ok(())
    }

    pub(super) fn value(self, node: usize, value: &Value<'_>, out: &mut Vec<u8>) -> Result<(), Fault> {
        // A default may be a record that needs the same default.
        let inner = Some(Self { depth: self.depth + 1, ..self }).filter(|own| own.depth <= MAX_DEPTH);
        let inner = inner.ok_or_else(|| fault("it is nested too deep"))?;
        match (&self.schema.nodes[node].shape, value) {
            (Shape::Union(branches), _) => return inner.union(branches, value, out),
            (Shape::Null, Value::Null) => return Ok(()),
            (_, Value::Null) => return Err(fault("the schema does not allow null")),
            (Shape::Record(fields), Value::Map(entries)) => return inner.record(fields, entries, out),
            (Shape::Array(item), Value::List(items)) if !items.is_empty() => {
                put_long(items.len() as i64, out);
                items.iter().try_for_each(|value| inner.value(*item, value, out))?;
            }
            (Shape::Map(item), Value::Map(entries)) if !entries.is_empty() => {
                put_long(entries.len() as i64, out);
                for (key, value) in entries {
                    put_bytes(key.as_bytes(), out);
                    inner.value(*item, value, out)?;
                }
            }
            (Shape::Array(_), Value::List(_)) | (Shape::Map(_), Value::Map(_)) => {}
            _ => return self.scalar(node, value, out),
        }
        out.push(0);
        Ok(())
    }
}
