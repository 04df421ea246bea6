//! XML, in and out.

use crate::harness::*;

fn read(input: impl AsRef<[u8]>, settings: Json) -> Transformed {
    transform_with(input, with(&json!({"path": "in.xml"}), settings), json!([]))
}

fn run(input: &str, settings: Json) -> Finished {
    let origin = with(&json!({"type": "file_origin", "path": "in.xml"}), settings);
    Sandbox::new().write("in.xml", input).pipeline(json!({"stages": [origin, {"type": "trash"}]})).run(&[])
}

#[test]
fn elements_and_attributes_become_fields() {
    let input = r#"<?xml version="1.0"?><!-- orders -->
        <orders xmlns="urn:a" xmlns:i="http://www.w3.org/2001/XMLSchema-instance">
          <order id="1"><name>A &amp; B&#33;</name><item>x</item><item>y</item><price unit="EUR">1.50</price></order>
          <order id="2"><name><![CDATA[<b>]]></name><item>z</item><price i:nil="true"/><note/></order>
        </orders>"#;
    assert_eq!(
        read(input, json!({"lists": "item"})).records,
        json!([
            {"@id": "1", "name": "A & B!", "item": ["x", "y"], "price": {"@unit": "EUR", "#text": "1.50"}},
            {"@id": "2", "name": "<b>", "item": ["z"], "price": null, "note": null},
        ])
    );
}

#[test]
fn records_are_chosen_by_name_or_path_whatever_their_prefix() {
    let input = r#"<x:a xmlns:x="urn:a" xmlns:y="urn:b"><x:head><x:r n="0"/></x:head><x:body><x:r n="1"><x:id>1</x:id><y:id>2</y:id></x:r></x:body></x:a>"#;
    let settings = json!({"record": "body/r", "attribute_prefix": "", "namespaces": {"other": "urn:b"}});
    assert_eq!(read(input, settings).records, json!([{"n": "1", "id": "1", "other:id": "2"}]));
    let unsettled = read(input, json!({"record": "r"}));
    assert_eq!(unsettled.records, json!([{"@n": "0"}]));
    assert!(unsettled.causes()[0].contains("`namespaces`"));
    run(input, json!({})).fails(&["`head` and `body`", "set `record`"]);
    run(input, json!({"record": "row"})).fails(&["no element is a `row`"]);
    run("<a><body/></a>", json!({"record": "order"})).succeeds();
}

#[test]
fn a_declared_encoding_or_a_byte_order_mark_is_followed() {
    let wide: Vec<u8> = "\u{feff}<a><r>é</r></a>".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = b"<?xml version='1.0' encoding='ISO-8859-1'?><a><r>\xe9</r></a>";
    for input in
        [&wide[..], latin, "<?xml version='1.0' encoding='utf-16'?>\r\n<a><r>é</r></a>\r\n".as_bytes()]
    {
        assert_eq!(read(input, json!({})).records, json!([{"r": "é"}]));
    }
}

#[test]
fn no_entity_is_expanded_and_its_record_is_rejected() {
    let input = "<!DOCTYPE a [<!ENTITY e SYSTEM \"p.json\">]>\n<a>\n<r>&e;</r>\n<r>a & b</r>\n<r>ok</r></a>";
    let result = read(input, json!({}));
    assert_eq!(result.records, json!([{"r": "ok"}]));
    assert!(
        result.causes()[0].starts_with("3: ") && result.causes()[1].starts_with("4: "),
        "{:?}",
        result.causes()
    );
}

#[test]
fn a_document_that_is_not_whole_fails_the_run() {
    let deep = format!("<a>{}", "<r>".repeat(100_000));
    for input in [
        "<a><r>1</r>",
        "<a><r>1</r><r>2",
        "<a><r><b></r></a>",
        "<a/><a/>",
        "id,name\n1,a\n",
        "<a></b>",
        &deep,
    ] {
        run(input, json!({})).fails(&["in.xml: line 1", "well-formed"]);
    }
}

#[test]
fn what_is_written_reads_back_and_a_control_character_is_rejected() {
    let good = json!({"@id": "a\"\n", "text": " <&>\r\n", "empty": "", "none": null, "list": ["1", "2"], "map": {"@k": "v", "#text": "t"}});
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", format!("{good}\n{}\n", json!({"text": "\u{1}"})));
    let stages =
        json!([{"type": "file_origin", "path": "in.jsonl"}, {"type": "file_destination", "path": "out.xml"}]);
    sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": stages})).run(&[]).succeeds();
    assert_eq!(read(sandbox.read("out.xml"), json!({})).records, json!([good]));
    assert_eq!(sandbox.rejects_without_ids().len(), 1);
    sandbox.write("in.jsonl", r#"{"a b": 1}"#).run(&[]).fails(&["`a b`", "rename"]);
}

#[test]
fn a_mask_on_a_part_misses_no_element_that_is_only_text() {
    let input = r#"<r><o><phone t="a">5551112222</phone></o><o><phone>5553334444</phone></o></r>"#;
    for (path, rejects) in [("/phone/#text", 0), ("/phone/@t", 1)] {
        let mask = json!({"type": "field_masker", "rules": [{"fields": [path], "method": "null"}]});
        let result = transform_with(input, json!({"path": "in.xml", "sensitive": [path]}), json!([mask]));
        assert!(
            !result.records.to_string().contains("5553334444") && result.rejects.len() == rejects,
            "{}",
            result.records
        );
    }
}

#[test]
fn a_mask_on_a_childs_text_rejects_an_element_without_children() {
    let input = r#"<r><o><phone><no t="a">5551112222</no></phone></o><o><phone>555-333-4444</phone></o></r>"#;
    let mask = json!({"type": "field_masker", "rules": [{"fields": ["/phone/no/#text"], "method": "null"}]});
    let result =
        transform_with(input, json!({"path": "in.xml", "sensitive": ["/phone/no/#text"]}), json!([mask]));
    assert_eq!(
        (result.records, result.rejects.len()),
        (json!([{"phone": {"no": {"@t": "a", "#text": null}}}]), 1)
    );
}

#[test]
fn a_reject_is_replayed_from_a_document_that_is_one_line() {
    let sandbox = Sandbox::new();
    let pipeline = |refused: &str| {
        let check = format!("${{record:value('/id') != '{refused}'}}");
        sandbox.pipeline(json!({"errors": {"path": "bad/"}, "stages": [
            {"type": "file_origin", "path": "a.xml", "sensitive": "ssn"},
            {"type": "field_remover", "fields": "ssn", "preconditions": check},
            {"type": "file_destination", "path": "out/", "format": "jsonl"},
        ]}))
    };
    let records: String = (1..=4).map(|id| format!("<r><id>{id}</id><ssn>s{id}</ssn></r>")).collect();
    sandbox.write("a.xml", format!("<all>{records}</all>"));
    let flags = ["--batch-rows", "2", "--commit-rows", "2"];
    assert_eq!(pipeline("3").spawn_run_crashing_at("delivered:1", &flags).exit_status(), None);
    sandbox.run(&flags).succeeds();
    assert_eq!(sandbox.records("bad")[0]["line"], 3);
    pipeline("none").subcommand(&["errors", "p.json", "--replay"]).succeeds();
    assert_eq!(sandbox.records("out"), ["1", "2", "4", "3"].map(|id| json!({"id": id})));
}
