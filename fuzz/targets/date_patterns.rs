//! Any pattern is refused, or reads any text and prints any instant. A column reads as its single value does.

#![no_main]

use jiff::{Timestamp, tz::Offset};
use libfuzzer_sys::fuzz_target;
use pipeline_data::{Cells, ColumnBuilder, Conversion, DatePattern, Type, Value, Zoned};

fn read(formats: Vec<DatePattern>, text: &str) {
    for kind in [Type::Date, Type::Time, Type::DateTime, Type::Zoned] {
        let conversion = Conversion { formats: formats.clone(), ..Conversion::to(kind) };
        let column = conversion.column(&ColumnBuilder::collect(None, [Value::from(text)]));
        assert_eq!(Cells::new(&column.values).get(0), conversion.value(text.into()).unwrap_or_default());
    }
}

fuzz_target!(|input: (i64, i16, &str, &str)| {
    let (micros, offset, pattern, text) = input;
    read(Vec::new(), text);
    let instant = Offset::UTC.to_datetime(Timestamp::from_microsecond(micros >> 6).unwrap_or_default());
    let instant = Zoned::from_utc(instant).at_offset(offset.into());
    let printed = DatePattern::for_printing(pattern).map(|pattern| pattern.print(instant));
    if let Ok(pattern) = DatePattern::for_reading(pattern) {
        read(vec![pattern.clone()], text);
        read(vec![pattern], &printed.unwrap_or_default());
    }
});
