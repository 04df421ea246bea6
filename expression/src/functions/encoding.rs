//! Functions that encode, escape and hash text.

use base64::{
    Engine, alphabet,
    engine::{
        DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig,
        general_purpose::{STANDARD, URL_SAFE_NO_PAD},
    },
};
use encoding_rs::Encoding;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use pipeline_data::{Fault, HashAlgorithm, Value};

use super::{Call, CallResult, Dependency, Function, ParameterKind, any};
use crate::coerce;

const TEXT: (&str, ParameterKind) = any("text");
const CHARSET: (&str, ParameterKind) = any("charset");
const FORM_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'*').remove(b'_');

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "str:urlEncode",
        &[TEXT, CHARSET],
        "As a web form sends it, with `+` for a space.",
        |call| Ok(percent_encode(&encode(call, 1)?, FORM_ESCAPED).to_string().replace("%20", "+").into()),
    ),
    Function::new("str:urlDecode", &[TEXT, CHARSET], "The reverse of `str:urlEncode`.", |call| {
        decode(&percent_decode_str(&call.text(0).replace('+', " ")).collect::<Vec<u8>>(), call)
    }),
    Function::new("str:escapeXML10", &[TEXT], "With the five special characters of XML escaped.", escape_xml),
    Function::new("str:escapeXML11", &[TEXT], "The same.", escape_xml),
    Function::new("str:unescapeXML", &[TEXT], "With those five, and numeric references, restored.", |call| {
        let text = call.text(0);
        let restored = quick_xml::escape::unescape(&text)
            .map_err(|_| Fault::expression("the text has an unknown XML entity"))?;
        Ok(restored.into_owned().into())
    }),
    Function::new(
        "str:unescapeJava",
        &[TEXT],
        "With backslash escapes such as `\\n` and `\\u00e9` restored.",
        |call| {
            unescape_java(&call.text(0))
                .map(Value::from)
                .ok_or_else(|| Fault::expression("the text has a malformed \\u escape"))
        },
    ),
    Function::new(
        "base64:encodeString",
        &[TEXT, any("urlSafe"), CHARSET],
        "The text in Base64; the URL-safe form has no padding.",
        |call| to_base64(&encode(call, 2)?, call),
    ),
    Function::new("base64:encodeBytes", &[any("bytes"), any("urlSafe")], "The bytes in Base64.", |call| {
        match call.value(0) {
            Value::Bytes(bytes) => to_base64(bytes, call),
            _ => to_base64(call.text(0).as_bytes(), call),
        }
    }),
    Function::new(
        "base64:decodeString",
        &[TEXT, CHARSET],
        "The text that Base64 of either form holds.",
        |call| decode(&from_base64(call)?, call),
    ),
    Function::new("base64:decodeBytes", &[TEXT], "The bytes that it holds.", |call| {
        Ok(Value::Bytes(from_base64(call)?.into()))
    }),
    Function::new(
        "hash:md5",
        &[any("value")],
        "The MD5 of the value's text, in hex; null for null.",
        |call| hash(HashAlgorithm::Md5, call),
    ),
    Function::new("hash:sha1", &[any("value")], "Its SHA-1.", |call| hash(HashAlgorithm::Sha1, call)),
    Function::new("hash:sha256", &[any("value")], "Its SHA-256.", |call| hash(HashAlgorithm::Sha256, call)),
    Function::new("hash:sha512", &[any("value")], "Its SHA-512.", |call| hash(HashAlgorithm::Sha512, call)),
    Function::new(
        "uuid:uuid",
        &[],
        "A random UUID. In a setting that is evaluated once, the run's id.",
        |call| {
            let id = match call.context.records {
                Some(_) => uuid::Uuid::new_v4(),
                None => uuid::Uuid::from_u128(call.context.scope.run_id),
            };
            Ok(id.to_string().into())
        },
    )
    .needs(Dependency::Volatile),
];

fn hash<'a>(algorithm: HashAlgorithm, call: &Call<'_, 'a>) -> CallResult<'a> {
    Ok(algorithm.hash(std::slice::from_ref(call.value(0))))
}

fn escape_xml<'a>(call: &Call<'_, 'a>) -> CallResult<'a> {
    Ok(quick_xml::escape::escape(call.text(0)).into())
}

fn charset(call: &Call<'_, '_>, position: usize) -> Result<&'static Encoding, Fault> {
    Encoding::for_label_no_replacement(call.text(position).as_bytes())
        .ok_or_else(|| Fault::expression("unknown charset"))
}

fn encode(call: &Call<'_, '_>, charset_position: usize) -> Result<Vec<u8>, Fault> {
    let (wanted, text) = (charset(call, charset_position)?, call.text(0));
    match wanted.encode(&text) {
        (bytes, used, false) if used == wanted => Ok(bytes.into_owned()),
        _ => Err(Fault::expression("the text cannot be written in this charset")),
    }
}

fn decode(bytes: &[u8], call: &Call<'_, '_>) -> CallResult<'static> {
    let text = charset(call, 1)?.decode_without_bom_handling_and_without_replacement(bytes);
    text.map(|text| text.into_owned().into())
        .ok_or_else(|| Fault::expression("the bytes are not text in this charset"))
}

fn to_base64(bytes: &[u8], call: &Call<'_, '_>) -> CallResult<'static> {
    Ok(if coerce::boolean(call.value(1))? { URL_SAFE_NO_PAD } else { STANDARD }.encode(bytes).into())
}

fn from_base64(call: &Call<'_, '_>) -> Result<Vec<u8>, Fault> {
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
    );
    let text = call.text(0).replace('-', "+").replace('_', "/").replace(['\r', '\n'], "");
    LENIENT.decode(text).map_err(|_| Fault::expression("the text is not Base64"))
}

fn unescape_java(text: &str) -> Option<String> {
    let (mut units, mut rest) = (Vec::<u16>::new(), text);
    while let Some((before, after)) = rest.split_once('\\') {
        units.extend(before.encode_utf16());
        let octal = after
            .bytes()
            .take(if after.starts_with(['0', '1', '2', '3']) { 3 } else { 2 })
            .take_while(|byte| (b'0'..=b'7').contains(byte))
            .count();
        let (unit, length) = match after.as_bytes().first() {
            Some(b'u') => (Some(u16::from_str_radix(after.get(1..5)?, 16).ok()?), 5),
            Some(_) if octal > 0 => (u16::from_str_radix(&after[..octal], 8).ok(), octal),
            Some(letter) if let Some(index) = b"btnfr\\".iter().position(|known| known == letter) => {
                (Some(b"\x08\t\n\x0c\r\\"[index].into()), 1)
            }
            _ => (None, 0),
        };
        units.extend(unit);
        rest = &after[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16(&units).ok()
}
