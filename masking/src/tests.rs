use std::collections::HashSet;

use fake::RngExt;
use pipeline_data::{Decimal, Value};
use rand_chacha::{ChaCha8Rng, rand_core::SeedableRng};

use crate::{detect::luhn_sum, *};

fn key() -> MaskKey {
    MaskKey::parse("000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f").unwrap()
}

fn masked<'a>(mask: &dyn Mask, value: impl Into<Value<'a>>) -> Value<'static> {
    mask.mask(&value.into(), &Value::Null).unwrap()
}

fn text(mask: &dyn Mask, value: &str) -> String {
    masked(mask, value).into_text().into_owned()
}

fn fpe(format: FpeOptions) -> FormatPreserving {
    FormatPreserving::new(&key(), format)
}

#[test]
fn every_code_of_up_to_six_digits_gets_its_own() {
    let mask = fpe(FpeOptions::default());
    for width in 1..=6 {
        let codes = || (0..10u32.pow(width as u32)).map(|code| format!("{code:0width$}"));
        assert!(codes().map(|code| text(&mask, &code)).collect::<HashSet<_>>() == codes().collect());
    }
}

#[test]
fn a_whole_number_masks_as_its_text_and_fits_what_it_fitted() {
    let mask = fpe(FpeOptions::default());
    let fits = |number: i64| {
        let types = [
            i8::try_from(number).is_ok(),
            u8::try_from(number).is_ok(),
            i16::try_from(number).is_ok(),
            u16::try_from(number).is_ok(),
        ];
        (types, i32::try_from(number).is_ok(), u32::try_from(number).is_ok(), number.to_string().len())
    };
    let edges =
        (0..63).flat_map(|bits| (-2..3).flat_map(move |step| [(1i64 << bits) + step, step - (1 << bits)]));
    for number in edges.chain([i64::MIN, i64::MAX]).chain(-300..300) {
        let Value::Long(result) = masked(&mask, number) else { panic!("{number} changed its type") };
        assert_eq!((fits(result), result.to_string()), (fits(number), text(&mask, &number.to_string())));
    }
    let cents = |units| masked(&mask, Decimal::new(units, 2).unwrap()).into_text().into_owned();
    assert_eq!(cents(4200), text(&mask, "42") + ".00");
    assert_eq!((-2000..2000).map(cents).collect::<HashSet<_>>().len(), 4000);
    let trimmed =
        |units| masked(&mask, Decimal::new(units, 2).unwrap().trimmed()).into_text().parse::<f64>().unwrap();
    assert!((0..10_000).all(|units| trimmed(units) == cents(units).parse::<f64>().unwrap()));
    let sparing = fpe(FpeOptions { except: vec!["5.00".into()], ..FpeOptions::default() });
    assert!(
        (1..10).all(|whole| (masked(&sparing, Decimal::new(100 * whole, 2).unwrap()).into_text() == "5.00")
            == (whole == 5))
    );
}

#[test]
fn any_text_keeps_its_classes_and_can_be_reversed() {
    let (mut rng, pool) =
        (ChaCha8Rng::seed_from_u64(7), "0123456789012345abzAZ-. @éЖж漢ß😀".chars().collect::<Vec<_>>());
    let class = |character: char| {
        (
            character.is_ascii_digit(),
            character.is_lowercase(),
            character.is_uppercase(),
            character.is_ascii(),
            (!character.is_alphanumeric()).then_some(character),
        )
    };
    for _ in 0..3000 {
        let (kinds, longest) =
            ([10, pool.len()][rng.random_range(0..2)], [6, 20, 200][rng.random_range(0..3)]);
        let plain: String =
            (0..rng.random_range(1..longest)).map(|_| pool[rng.random_range(0..kinds)]).collect();
        let (keep_prefix, keep_suffix, luhn) = (rng.random_range(0..3), rng.random_range(0..3), rng.random());
        let [forth, back] = [false, true].map(|reverse| {
            fpe(FpeOptions {
                any_script: false,
                keep_prefix,
                keep_suffix,
                luhn,
                reverse,
                except: vec!["1".into()],
            })
        });
        let secret = text(&forth, &plain);
        assert!(secret.chars().map(class).eq(plain.chars().map(class)), "{plain} became {secret}");
        assert_eq!(text(&back, &secret), plain);
        if kinds == 10 && plain.len() > 5 {
            let ends =
                |text: &str| (text[..keep_prefix].to_owned(), text[text.len() - keep_suffix..].to_owned());
            let sum =
                |text: &str| luhn.then(|| luhn_sum(text.chars().filter_map(|digit| digit.to_digit(10))));
            assert_eq!((ends(&secret), sum(&secret)), (ends(&plain), sum(&plain)));
        }
    }
}

#[test]
fn a_change_anywhere_in_long_text_reaches_both_ends() {
    let (mask, plain) = (fpe(FpeOptions::default()), "a".repeat(199));
    let secrets =
        [plain.clone() + "a", plain.clone() + "b", "b".to_owned() + &plain].map(|plain| text(&mask, &plain));
    for part in [0..10, 190..200] {
        assert_eq!(secrets.iter().map(|secret| &secret[part.clone()]).collect::<HashSet<_>>().len(), 3);
    }
}

#[test]
fn letter_case_and_separators_make_no_difference_to_fpe() {
    let mask = fpe(FpeOptions { keep_prefix: 1, ..FpeOptions::default() });
    assert_eq!(text(&mask, "AB-12cd").to_lowercase(), text(&mask, "ab-12CD").to_lowercase());
    assert_eq!(text(&mask, "901-22-3333").replace('-', ""), text(&mask, "901223333"));
    assert!(mask.mask(&"Գոռ".into(), &Value::Null).is_err());
}

#[test]
fn fakes_fit_and_unique_ones_differ() {
    use FakeKind::*;
    for (kind, locale) in [
        (Email, FakeLocale::JaJp),
        (Email, FakeLocale::En),
        (Name, FakeLocale::ZhCn),
        (City, FakeLocale::DeDe),
        (Text, FakeLocale::En),
    ] {
        for is_unique in [false, true] {
            let max_length = kind.shortest(is_unique) + 3;
            let mask = FakeValues { key: key(), kind, locale, is_unique, max_length };
            let made: HashSet<String> =
                (0..2000).map(|number| text(&mask, &format!("value {number}"))).collect();
            assert!(made.iter().all(|fake| (1..=max_length).contains(&fake.chars().count())));
            assert!(
                kind != Email
                    || made
                        .iter()
                        .all(|fake| PersonalDataKind::Email.find(fake).pop() == Some(0..fake.len())
                            && !fake.contains(".."))
            );
            assert!(!is_unique || made.len() == 2000);
        }
    }
}

#[test]
fn scrubbing_hides_each_kind_of_personal_data_and_nothing_else() {
    let mask = Scrub { kinds: PersonalDataKind::ALL.into(), symbol: 'x' };
    for (plain, scrubbed) in [
        ("to zoë.o'neil@mail.example.com.", "to xxx.x'xxxx@xxxx.xxxxxxx.xxx."),
        ("no. 73 4111 1111 1111 1111, 5500005555555559", "no. 73 xxxx xxxx xxxx xxxx, xxxxxxxxxxxxxxxx"),
        ("pay GB82 WEST 1234 5698 7654 32 now", "pay xxxx xxxx xxxx xxxx xxxx xx now"),
        ("ssn 901-22-3333; 192.0.2.44 or 2001:db8::1", "ssn xxx-xx-xxxx; xxx.x.x.xx or xxxx:xxx::x"),
        ("(212) 555-0100, +44 20 7946 0000", "(xxx) xxx-xxxx, +xx xx xxxx xxxx"),
        (
            "SSN: 901223333, ssn_901-22-3333, a%40mail.example",
            "SSN: xxxxxxxxx, ssn_xxx-xx-xxxx, x%xxxxxx.xxxxxxx",
        ),
        (
            "(212)-555-0100x12; 212–555–0100; 192.000.002.010",
            "(xxx)-xxx-xxxxx12; xxx–xxx–xxxx; xxx.xxx.xxx.xxx",
        ),
        (
            "4111\u{a0}1111 - 1111  1111; DE89-3704-0044-0532-0130-00",
            "xxxx\u{a0}xxxx - xxxx  xxxx; xxxx-xxxx-xxxx-xxxx-xxxx-xx",
        ),
        ("12 Rue des Lilas; 3 main street", "xx xxx xxx xxxxx; x xxxx xxxxxx"),
        ("at 12 Old Mill Road or Ringstraße 4", "at xx xxx xxxx xxxx or xxxxxxxxxx x"),
    ] {
        assert_eq!(text(&mask, plain), scrubbed);
    }
    let harmless = "order 4111111111111112 on 2024-01-31 10:30:00, v1.2.3, 999.1.1.1, 12.50 each";
    assert_eq!(text(&mask, harmless), harmless);
}

#[test]
fn every_locale_fills_its_templates() {
    use {FakeKind::*, FakeLocale::*};
    for locale in [En, DeDe, FrFr, ItIt, JaJp, NlNl, PtBr, PtPt, TrTr, ZhCn] {
        for kind in [Name, FirstName, LastName, Email, Phone, Street, City, Postcode, Company, Text, Ip] {
            let mask = FakeValues { key: key(), kind, locale, is_unique: false, max_length: usize::MAX };
            let mut made = (0..300).map(|number| text(&mask, &number.to_string()));
            assert_eq!(made.find(|fake| fake.is_empty() || fake.contains(['{', '}', '#', '^', '$'])), None);
        }
    }
}

#[test]
fn the_fast_path_for_digits_agrees_with_the_general_path() {
    let (short, long) =
        (fpe(FpeOptions::default()), fpe(FpeOptions { except: vec!["?".into()], ..FpeOptions::default() }));
    let mut rng = ChaCha8Rng::seed_from_u64(7);
    for _ in 0..20_000 {
        let plain: String = (0..rng.random_range(1..26))
            .map(|_| char::from(b"00123456789-. "[rng.random_range(0..14)]))
            .collect();
        assert_eq!(text(&short, &plain), text(&long, &plain), "{plain}");
    }
}
