use jiff::{SignedDuration, civil::date};
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::{find_zone, repeat};

fn with(conversion: &Conversion, text: &str) -> Result<String, String> {
    let value = conversion.value(text.into()).map_err(|fault| fault.to_string())?;
    Ok(value.into_text().into_owned())
}

fn convert(to: &str, text: &str) -> Result<String, String> {
    with(&Conversion::to(to.parse().unwrap()), text)
}

#[test]
fn reads_every_unambiguous_notation() {
    let cases: [(&str, &str, &[&str]); 9] = [
        ("long", "1234", &["1234", " +1234 ", "01234", "1234.00", "1.234e3", "1 234", "1'234"]),
        ("long", "1234567", &["1,234,567", "1.234.567", "12,34,567"]),
        ("decimal(8,2)", "-1234.50", &["-1234.5", "(1,234.50)", "1.234,5-", "−1\u{a0}234,50", "-1234,5"]),
        ("double", "0.1", &["0.1", ".1", "1e-1", "0,1", "0.10000000000000001"]),
        ("boolean", "true", &["TRUE", "yes", "Y", "1", "on"]),
        ("date", "2024-01-31", &["2024/1/31", "20240131", "31.01.2024", "1/31/2024", "31-JAN-2024"]),
        ("date", "2024-01-31", &["Wednesday, January 31st, 2024", "2024-01-31 00:00:00"]),
        ("time", "21:05:00", &["21:05", "9:05 PM", "9:05:00\u{202f}p.m."]),
        (
            "datetime",
            "2024-01-31 09:05:00",
            &[
                "2024-01-31T09:05",
                "2024-01-31T11:05:00+02:00",
                "Wed Jan 31 09:05:00 UTC 2024",
                "20240131T090500Z",
            ],
        ),
    ];
    for (to, expected, texts) in cases {
        for text in texts {
            assert_eq!(convert(to, text).as_deref(), Ok(expected), "{text}");
        }
    }
    assert_eq!(convert("date", "0007-03-02").unwrap(), "0007-03-02");
    assert_eq!(convert("long", "  ").unwrap(), "");
}

#[test]
fn refuses_to_guess_or_to_change_a_value() {
    for (to, text, cause) in [
        ("long", "12abc", "not a number"),
        ("long", "1,23,4", "not a number"),
        ("long", "1,234", "`locale`"),
        ("long", "12.5", "more digits"),
        ("integer", "3000000000", "out of range"),
        ("decimal(4,2)", "1.005", "more digits"),
        ("decimal(4,2)", "100", "out of range"),
        ("double", "9007199254740993", "more digits"),
        ("double", "1e-400", "more digits"),
        ("boolean", "maybe", "not a boolean"),
        ("date", "03/04/2024", "`format`"),
        ("date", "31/01/24", "two digits"),
        ("date", "2023-02-30", "no such date"),
        ("date", "2024-01-31 09:05", "time of day"),
        ("datetime", "2024-01-31 09:05 EST", "known spelling"),
        ("datetime", "09:05", "time of day alone"),
    ] {
        let message = convert(to, text).unwrap_err();
        assert!(message.contains(cause) && !message.contains(text), "{text}: {message}");
    }
}

#[test]
fn a_locale_decides_the_decimal_mark() {
    let german =
        Conversion { locale: Some(Locale::named("de,DE").unwrap()), ..Conversion::to(Type::Decimal(None)) };
    assert_eq!([with(&german, "1.234"), with(&german, "1,234")], [Ok("1234".into()), Ok("1.234".into())]);
    assert!(with(&german, "1.5").is_err());
}

#[test]
fn daylight_saving_needs_a_rule() {
    let paris = |daylight| Conversion {
        zone: find_zone("Europe/Paris").ok(),
        daylight,
        ..Conversion::to(Type::Zoned)
    };
    for (text, earlier, later) in [
        ("2024-03-31 02:30", "2024-03-31 01:30:00+01:00", "2024-03-31 03:30:00+02:00"),
        ("2024-10-27 02:30", "2024-10-27 02:30:00+02:00", "2024-10-27 02:30:00+01:00"),
    ] {
        assert!(with(&paris(DaylightRule::Reject), text).unwrap_err().contains("daylight saving"));
        assert_eq!(with(&paris(DaylightRule::Earlier), text).unwrap(), earlier);
        assert_eq!(with(&paris(DaylightRule::Later), text).unwrap(), later);
        assert_eq!(convert("datetime", text).unwrap(), format!("{text}:00"));
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_pattern_reads_what_it_prints(
        seconds in -62_000_000_000..253_000_000_000i64,
        day in select(vec!["yyyy-MM-dd", "d/M/yyyy", "yyyyMMdd", "EEE, dd MMM yyyy", "MMMM d yyyy", "yyyy.DDD"]),
        clock in select(vec![" HH:mm:ss", "'T'HHmmss", " h:m:s a", " HH:mm:ss.SSS XXX", " H:mm:ss z"]),
    ) {
        let datetime = date(1970, 1, 1).at(0, 0, 0, 0) + SignedDuration::from_secs(seconds);
        let pattern = DatePattern::for_reading(&format!("{day}{clock}")).unwrap();
        let text = pattern.print(Zoned::from_utc(datetime));
        let conversion = Conversion { formats: vec![pattern], ..Conversion::to(Type::DateTime) };
        prop_assert_eq!(conversion.value(text.as_str().into()), Ok(Value::DateTime(datetime)));
    }

    #[test]
    fn converting_a_column_agrees_with_converting_each_value(
        text in "[0-9]{4}-[01][0-9]-[0-3][0-9] [0-2][0-9]:[0-6][0-9]|[0-9 :T.,é+-]{0,20}",
        to in select(vec![Type::Long, Type::Decimal(Some((6, 2))), Type::DateTime, Type::Date, Type::Double]),
        has_format in any::<bool>(),
    ) {
        let formats = Vec::from_iter(has_format.then(|| DatePattern::for_reading("yyyy-MM-dd HH:mm").unwrap()));
        let conversion = Conversion { formats, ..Conversion::to(to) };
        let converted = conversion.column(&repeat(&text.as_str().into(), 1));
        let by_column = converted.failures.first().map_or_else(|| Ok(Cells::new(&converted.values).get(0)), |failure| Err(failure.fault.clone()));
        prop_assert_eq!(by_column, conversion.value(text.as_str().into()));
    }
}

#[test]
fn a_pattern_reads_a_single_value_as_it_reads_a_column() {
    for (pattern, text) in [("yMMdd", "20240131"), ("yyyy-MM-dd ", "2024-01-31 ")] {
        let formats = vec![crate::DatePattern::for_reading(pattern).unwrap()];
        let conversion = Conversion { formats, ..Conversion::to(Type::DateTime) };
        assert_eq!(conversion.value(text.into()).unwrap().into_text(), "2024-01-31 00:00:00");
    }
}
